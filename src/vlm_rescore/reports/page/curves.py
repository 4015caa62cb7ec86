"""The data of the report's training curves, each with the level of its baseline."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

from vlm_rescore.analysis.curves import Curve, Panel, PanelMaker
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.selection import ResultScore, one_model, scored_among
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.reports import curve_tables
from vlm_rescore.reports.page.contents import Contents

_NAMES_A_BASELINE = re.compile(r"(?i)(?<![a-z])(base|baseline|original|pretrained|zero-?shot|untuned)(?![a-z])")
_MOST_BASELINES = 2


def curves(contents: Contents, baseline: str | None) -> list[dict[str, Any]]:
    """Return each training run's curves. Each run is by itself, so one on a few examples takes none from others."""
    headlines = [figure for figure in contents.figures.values() if figure.outcome.is_scored and figure.score.headline]
    by_run: dict[str, list[ResultScore]] = defaultdict(list)
    for figure in headlines:
        if figure.outcome.step is not None:
            by_run[training_run_of(figure.outcome)].append(figure)
    unscored: dict[str, list[ResultOutcome]] = defaultdict(list)
    for outcome in contents.outcomes:
        if outcome.is_present and not outcome.is_scored:
            unscored[training_run_of(outcome)].append(outcome)
    candidates = _candidates(contents, headlines, baseline)
    drawn, rows = [], StoredRows(contents.store)
    for run, checkpoints in by_run.items():
        for panel in PanelMaker(rows, "official", copies=contents.copies).panels(checkpoints, unscored[run]):
            on_its_split = [own for own in checkpoints if _split_of(own.score) == _split_of(panel.score)]
            alike = candidates[_split_of(panel.score)]
            bases = alike if baseline else _beside(checkpoints[0].outcome, alike)
            levels = list(
                islice(
                    _levels(contents, rows, panel, max(on_its_split, key=lambda own: own.score.n), bases),
                    _MOST_BASELINES,
                )
            )
            drawn += [_curve(contents, run, panel, curve, levels) for curve in panel.curves if len(curve.points) > 1]
    return drawn


def _split_of(score: MetricScore) -> Hashable:
    return (score.split, score.key.quantity) if score.split else (score.example_set, score.metric)


def _candidates(
    contents: Contents, figures: Sequence[ResultScore], baseline: str | None
) -> dict[Hashable, list[ResultScore]]:
    """Return the scores of the run that was named, or else of those whose names call them a baseline."""
    if baseline:
        named = set(one_model("--baseline", baseline, scored_among("--baseline", baseline, contents.outcomes)))
    else:
        named = {
            one
            for one in contents.outcomes
            if one.step is None and _NAMES_A_BASELINE.search(one.run.rpartition("/")[2])
        }
    candidates: dict[Hashable, list[ResultScore]] = defaultdict(list)
    for figure in figures:
        if figure.outcome in named:
            candidates[_split_of(figure.score)].append(figure)
    return candidates


def _beside(checkpoint: ResultOutcome, candidates: Sequence[ResultScore]) -> list[ResultScore]:
    """Return the candidates in the nearest folder above the checkpoint that has any."""
    above = [
        one for one in candidates if checkpoint.run.startswith(_folder(one)) and one.outcome.root == checkpoint.root
    ]
    nearest = max(map(_folder, above), key=len, default="")
    return [figure for figure in above if _folder(figure) == nearest]


def _folder(figure: ResultScore) -> str:
    return posixpath.join(posixpath.dirname(figure.outcome.run), "")


def _levels(
    contents: Contents, rows: StoredRows, panel: Panel, checkpoint: ResultScore, bases: Sequence[ResultScore]
) -> Iterator[dict[str, Any]]:
    """Yield the score on the curve's examples of each baseline that has them all. Copies have one between them."""
    distinct = {contents.copies.answers(figure.outcome): figure for figure in reversed(bases)}
    for base in sorted(distinct.values(), key=lambda figure: figure.outcome.run):
        shared = SharedExamples.of(rows, [checkpoint, base], "official")
        if shared and shared.estimate(base).n == checkpoint.score.n == panel.examples:
            yield {"run": base.outcome.run, "value": shared.estimate(base).new}


def _curve(contents: Contents, run: str, panel: Panel, curve: Curve, levels: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "trainingRun": run,
        "name": contents.names.of_training_run(run) + curve.run.removeprefix(run),
        "title": f"{curve_tables.title(panel, paper_name)}: {curve_tables.quantity(panel)}",
        "isFraction": panel.score.fraction,
        "steps": [(point.step, point.value, point.ci_low, point.ci_high) for point in curve.points],
        "gaps": curve.gaps,
        "baselines": levels,
        "caption": f"{curve_tables.examples_used(panel)} {curve_tables.best_step(panel, curve)}",
    }
