"""Builds the data of the report's training curves, each with the score of its baseline."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

from vlm_rescore.analysis.curve_records import Curve, Panel
from vlm_rescore.analysis.curves import PanelMaker
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.selection import ResultScore, match_one_model, require_scored
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.reports import curve_tables
from vlm_rescore.reports.page.contents import Contents

_BASELINE_WORDS = re.compile(r"(?i)(?<![a-z])(base|baseline|original|pretrained|zero-?shot|untuned)(?![a-z])")
_MAX_BASELINES = 2


def build_curves(contents: Contents, baseline: str | None) -> list[dict[str, Any]]:
    """Return the data for drawing each training run's main scores against its steps, with its baselines.

    Each run is drawn on its own examples, so that a run with few examples does not reduce those of the others. Unless
    `baseline` names a run, the baselines are the nearest runs whose names suggest one.
    """
    main_scores = [
        result_score
        for result_score in contents.result_scores.values()
        if result_score.outcome.is_scored and result_score.score.headline
    ]
    checkpoints_by_run: dict[str, list[ResultScore]] = defaultdict(list)
    for result_score in main_scores:
        if result_score.outcome.step is not None:
            checkpoints_by_run[training_run_of(result_score.outcome)].append(result_score)
    unscored_by_run: dict[str, list[ResultOutcome]] = defaultdict(list)
    for outcome in contents.outcomes:
        if outcome.is_present and not outcome.is_scored:
            unscored_by_run[training_run_of(outcome)].append(outcome)
    candidates_by_split = _baseline_candidates(contents, main_scores, baseline)
    stored_rows = StoredRows(contents.store)
    drawn = []
    for run, checkpoints in checkpoints_by_run.items():
        panel_maker = PanelMaker(stored_rows, "official", copies=contents.copies)
        # A panel holds the curves of one metric on one split.
        for panel in panel_maker.panels(checkpoints, unscored_by_run[run]):
            candidates = candidates_by_split[_split_key(panel.score)]
            if not baseline:
                candidates = _nearest_candidates(checkpoints[0].outcome, candidates)
            baseline_scores = _baseline_scores(contents, stored_rows, panel, checkpoints, candidates)
            baselines = list(islice(baseline_scores, _MAX_BASELINES))
            drawn += [_curve(contents, run, panel, curve, baselines) for curve in panel.curves if len(curve.points) > 1]
    return drawn


def _split_key(score: MetricScore) -> Hashable:
    """Return a key that is equal for scores of the same metric on the same split."""
    return (score.split, score.key.quantity) if score.split else (score.example_set, score.metric)


def _baseline_candidates(
    contents: Contents, result_scores: Sequence[ResultScore], baseline: str | None
) -> dict[Hashable, list[ResultScore]]:
    """Return, by split, the scores of the `baseline` run or else of the runs whose names suggest a baseline."""
    if baseline:
        scored = require_scored("--baseline", baseline, contents.outcomes)
        baselines = set(match_one_model("--baseline", baseline, scored))
    else:
        baselines = {
            outcome
            for outcome in contents.outcomes
            if outcome.step is None and _BASELINE_WORDS.search(outcome.run.rpartition("/")[2])
        }
    candidates: dict[Hashable, list[ResultScore]] = defaultdict(list)
    for result_score in result_scores:
        if result_score.outcome in baselines:
            candidates[_split_key(result_score.score)].append(result_score)
    return candidates


def _nearest_candidates(checkpoint: ResultOutcome, candidates: Sequence[ResultScore]) -> list[ResultScore]:
    """Return those candidate baselines that are in the nearest folder above the checkpoint that has any."""
    above = [
        candidate
        for candidate in candidates
        if checkpoint.run.startswith(_folder(candidate)) and candidate.outcome.root == checkpoint.root
    ]
    nearest = max(map(_folder, above), key=len, default="")
    return [result_score for result_score in above if _folder(result_score) == nearest]


def _folder(result_score: ResultScore) -> str:
    """Return the folder that holds a score's run, with a trailing slash."""
    return posixpath.join(posixpath.dirname(result_score.outcome.run), "")


def _baseline_scores(
    contents: Contents,
    stored_rows: StoredRows,
    panel: Panel,
    checkpoints: Sequence[ResultScore],
    baselines: Sequence[ResultScore],
) -> Iterator[dict[str, Any]]:
    """Yield each baseline's score on the examples of the curves in `panel`, if it has all of those examples.

    Nothing is yielded unless all `checkpoints` on the curves have the same examples. Of baselines with identical
    answers, only the first is yielded.
    """
    split = _split_key(panel.score)
    on_split = [checkpoint for checkpoint in checkpoints if _split_key(checkpoint.score) == split]
    with_most_examples = max(on_split, key=lambda checkpoint: checkpoint.score.n)
    most_examples, shared_by_checkpoints = with_most_examples.score.n, panel.examples
    checkpoints_have_same_examples = shared_by_checkpoints == most_examples
    # The order is reversed so that the first of several copies is the one that the dictionary keeps.
    first_by_answers = {contents.copies.answers(baseline.outcome): baseline for baseline in reversed(baselines)}
    for baseline in sorted(first_by_answers.values(), key=lambda result_score: result_score.outcome.run):
        shared = SharedExamples.of(stored_rows, [with_most_examples, baseline], "official")
        if shared and checkpoints_have_same_examples:
            estimate = shared.estimate(baseline)
            if estimate.n == most_examples:
                yield {"run": baseline.outcome.run, "value": estimate.new}


def _curve(contents: Contents, run: str, panel: Panel, curve: Curve, baselines: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the data from which the page draws one curve."""
    return {
        "trainingRun": run,
        "name": contents.names.of_training_run(run) + curve.run.removeprefix(run),
        "title": f"{curve_tables.title(panel, paper_name)}: {curve_tables.quantity(panel)}",
        "isFraction": panel.score.fraction,
        "steps": [(point.step, point.value, point.ci_low, point.ci_high) for point in curve.points],
        "gaps": curve.gaps,
        "baselines": baselines,
        "caption": f"{curve_tables.describe_examples(panel)} {curve_tables.describe_best_step(panel, curve)}",
    }
