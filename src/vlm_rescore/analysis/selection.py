"""Selects results and scores by the patterns that a user gives, in the same way for every command.

A parameter called `flag` is the option that a pattern came from. It is used only in error messages.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from vlm_rescore.analysis.cell_names import printed_name
from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.labels import Label, with_labels
from vlm_rescore.analysis.name_patterns import match_pattern, matching, no_match_error
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.metric_keys import MetricKey, parse_metric_key
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.storage.store.store import Store

Space = Literal["official", "image"]


@dataclass(frozen=True)
class Selection:
    """The patterns that select runs, benchmarks and metrics. An empty list selects everything."""

    runs: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    metrics: Sequence[str] = ()
    space: Space = "official"
    labels: Sequence[Label] = ()


class ResultScore(NamedTuple):
    """One result's score on one metric."""

    outcome: ResultOutcome
    score: MetricScore
    in_image: MetricScore | None
    """The same metric in image space, if the benchmark has one."""

    def in_space(self, space: Space) -> MetricScore:
        """Return the score in `space`, or the official score if there is none in that space."""
        return self.in_image if space == "image" and self.in_image else self.score


def has_two_spaces(outcome: ResultOutcome) -> bool:
    """Return whether a result's benchmark has scores in image space as well as official ones."""
    return "image_hit" in BENCHMARKS[outcome.benchmark].columns


def select_results(outcomes: Collection[ResultOutcome], selection: Selection) -> list[ResultOutcome]:
    """Return the results that match the selection's runs and benchmarks, with its labels applied."""
    selected = match_results("--run", selection.runs, outcomes)
    selected = matching(
        "--benchmark", selection.benchmarks, selected, lambda outcome: (outcome.benchmark, outcome.dataset)
    )
    return with_labels(selected, selection.labels)


def match_one_run(flag: str, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results that `pattern` matches, or raise a usage error if they belong to several runs."""
    return _require_one_run(flag, pattern, match_results(flag, [pattern], outcomes))


def _require_one_run(flag: str, pattern: str, matches: list[ResultOutcome]) -> list[ResultOutcome]:
    runs = sorted({outcome.run for outcome in matches})
    if len(runs) > 1:
        raise UsageError(f"{flag}: {pattern} matches {count(len(runs), 'run')}. Name one: {abbreviate(runs, 8)}.")
    return matches


def match_one_model(flag: str, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results of the one run that `pattern` matches. A training run's name selects its last checkpoint."""
    return pick_one_model(flag, pattern, match_results(flag, [pattern], outcomes))


def pick_one_model(flag: str, pattern: str, matches: list[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results of one run among the `matches` of `pattern`, or raise a usage error if that is ambiguous.

    If the matches are the checkpoints of one training run, the last checkpoint is chosen.
    """
    training_runs = {(outcome.root, training_run_of(outcome)) for outcome in matches}
    if len(training_runs) == 1:
        last = max(matches, key=step_or_final)
        of_other_runs = [outcome for outcome in matches if outcome.run != last.run]
        is_tied_for_last = any(step_or_final(outcome) == step_or_final(last) for outcome in of_other_runs)
        if not is_tied_for_last:
            return [outcome for outcome in matches if (outcome.run, outcome.step) == (last.run, last.step)]
    return _require_one_run(flag, pattern, matches)


def require_scored(flag: str, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Check that `pattern` matches a result with a current score, and then return all scored results, unfiltered."""
    matches = match_results(flag, [pattern], outcomes)
    if not any(outcome.is_scored for outcome in matches):
        first = matches[0]
        raise UsageError(f"{flag}: {first.title} has no current score. It is {first.state}: {first.reason}.")
    return [outcome for outcome in outcomes if outcome.is_scored]


def select_scores(store: Store, outcomes: Collection[ResultOutcome], selection: Selection) -> list[ResultScore]:
    """Return the scores of `outcomes` on the selected metrics.

    A space is a way of scoring: by the official protocol, or on the original image. A metric pattern is matched in the
    selected space first, and in image space if it matches nothing there. A run that was evaluated twice with the same
    answers counts once.
    """
    repeated = repeated_evaluations(outcomes)
    distinct = [outcome for outcome in outcomes if outcome not in repeated]
    in_order = sorted(distinct, key=lambda outcome: outcome.identity)
    by_id = {outcome.score_id: outcome for outcome in in_order if outcome.score_id}
    # All official scores are read. In image space, the main metrics (headlines) suffice unless others may be selected.
    needs_all_image_metrics = bool(selection.metrics) or selection.space == "image"
    scores = store.scores(by_id, "official", "image", only_headlines_of=None if needs_all_image_metrics else "image")

    # If a scored result has no stored scores, the store has lost a file.
    for score_id in by_id.keys() - {score.score_id for score in scores}:
        if by_id[score_id].is_scored:
            store.missing.add(f"a file of {store.at}/scores")

    official, in_image = _separate_spaces(scores, by_id)
    if selection.space == "image":  # a benchmark without an image space keeps its official scores
        with_image_space = {result_score.outcome for result_score in in_image}
        official_only = [result_score for result_score in official if result_score.outcome not in with_image_space]
        return _match_metrics(selection.metrics, in_image + official_only, fallback=[])
    return _match_metrics(selection.metrics, official, fallback=in_image)


def _separate_spaces(
    scores: Sequence[MetricScore], by_id: Mapping[str, ResultOutcome]
) -> tuple[list[ResultScore], list[ResultScore]]:
    """Return the scores by the official protocol, and those computed on the original image.

    Each official score is linked to its counterpart on the original image. `by_id` has the results by `score_id`.
    """
    image_scores: dict[tuple[str, str], MetricScore] = {}
    in_image = []
    for score in scores:
        if score.view == "image":
            image_scores |= {(score.score_id, name): score for name in _aliases(score.key, score.headline)}
            in_image.append(ResultScore(by_id[score.score_id], score, score))
    official = [
        ResultScore(by_id[score.score_id], score, image_scores.get((score.score_id, score.metric)))
        for score in scores
        if score.view == "official"
    ]
    return official, in_image


def _match_metrics(
    patterns: Sequence[str], preferred: list[ResultScore], fallback: list[ResultScore]
) -> list[ResultScore]:
    """Return the scores that the `--metric` patterns match, or all of `preferred` if there are no patterns.

    A pattern is tried on `fallback` only if it matches nothing in `preferred`.
    """
    if not patterns:
        return preferred
    candidates = preferred + fallback
    selected: set[MetricScore] = set()
    for pattern in patterns:
        matches = match_pattern(pattern, preferred, _names_of_metric)
        if not matches:
            matches = match_pattern(pattern, fallback, _names_of_metric)
        if not matches:
            raise no_match_error("--metric", pattern, [result_score.score.metric for result_score in candidates])
        selected.update(result_score.score for result_score in matches)
    return [result_score for result_score in candidates if result_score.score in selected]


def repeated_evaluations(outcomes: Iterable[ResultOutcome]) -> dict[ResultOutcome, ResultOutcome]:
    """Map each result that has the same answers as another evaluation of its run to that other evaluation."""
    first_by_answers: dict[Hashable, ResultOutcome] = {}
    repeats = {}
    copyable = [outcome for outcome in outcomes if outcome.answers_id and outcome.is_scored]
    # An evaluation with reported scores sorts first, so that it counts. Without them, `published_matches` is None.
    for outcome in sorted(copyable, key=lambda outcome: (outcome.published_matches is None, outcome.identity)):
        first = first_by_answers.setdefault((outcome.root, outcome.run, outcome.answers_id), outcome)
        if first is not outcome:
            repeats[outcome] = first
    return repeats


def parts_of_path(outcome: ResultOutcome) -> list[str]:
    """Return the folder and file names that can tell a result from the others of its run."""
    return [*outcome.folder.split("/"), outcome.name.removesuffix(f"_{outcome.dataset}")]


def match_results(flag: str, patterns: Sequence[str], outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results that any of `patterns` matches, or all if there are none.

    Each pattern is tried in four ways, until one matches: as a label from a table, such as `run (folder/file)`; as a
    training run's name; as a run's name, which may be a glob or incomplete; and as a run's short name. A pattern that
    matches nothing raises a usage error that names the option `flag`.
    """
    if not patterns:
        return list(outcomes)
    selected: set[ResultOutcome] = set()
    for pattern in patterns:
        labelled = [outcome for outcome in outcomes if _has_label(outcome, pattern.strip())]
        matches = (
            labelled
            or _checkpoints_of(pattern, outcomes)
            or match_pattern(pattern, list(outcomes), _names_of_run)
            or _with_short_name(pattern, outcomes)
        )
        if not matches:
            raise no_match_error(flag, pattern, [outcome.run for outcome in outcomes])
        selected.update(matches)
    return [outcome for outcome in outcomes if outcome in selected]


def _with_short_name(name: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    runs = ShortNames(outcome.run for outcome in outcomes).runs_named(name)
    return [outcome for outcome in outcomes if outcome.run in runs]


def _checkpoints_of(name: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the checkpoints of the training run called `name`, unless that is also the name of a run."""
    name = name.strip().rstrip("/")
    if any(name in _names_of_run(outcome) for outcome in outcomes):
        return []
    return [outcome for outcome in outcomes if training_run_of(outcome) == name]


def _has_label(outcome: ResultOutcome, label: str) -> bool:
    """Return whether `label` refers to this result in the form that tables use: `run (folder/file)`."""
    opening = f"{outcome.run} ("
    if not (label.startswith(opening) and label.endswith(")")):
        return False
    return set(label[len(opening) : -1].split("/")) <= set(parts_of_path(outcome))


def _names_of_run(outcome: ResultOutcome) -> tuple[str, ...]:
    return outcome.run, outcome.result, outcome.folder, outcome.title, *filter(None, [outcome.name])


def _names_of_metric(result_score: ResultScore) -> tuple[str, ...]:
    """Return every name by which `--metric` can select a score."""
    score = result_score.score
    if score.cell:  # a part of a total, such as ScreenSpot's web icons, which `accuracy` and the split must not select
        return score.metric, score.key.subset, printed_name(score)
    is_main_metric = score.headline
    is_image_headline = is_main_metric and score.view == "image"
    names = _spellings(score.key, is_image_headline, score.split)
    if is_main_metric and not score.key.subset:  # a benchmark's total also goes by its heading in printed tables
        return (*names, printed_name(score))
    return names


# These two run once for every score, of which a store can hold a million. A call takes 3 to 6 µs without the cache.
@cache
def _spellings(key: MetricKey, is_image_headline: bool, split: str | None) -> tuple[str, ...]:
    """Return a metric's names, such as `accuracy@0.5__RefCOCO`, `accuracy@0.5`, `RefCOCO` and `refcoco_val`.

    `is_image_headline` marks a main metric that is computed on the original image, whose threshold may be left out.
    """
    names = list(_aliases(key, is_image_headline))
    keys = list(map(parse_metric_key, names))
    names += [spelling.quantity for spelling in keys]
    if key.subset:
        names.append(key.subset)
    if split:
        shortest_key = keys[-1]
        names += [split, str(shortest_key._replace(subset=split))]  # such as `accuracy__refcoco_val`
    return tuple(names)


@cache
def _aliases(key: MetricKey, is_image_headline: bool) -> tuple[str, ...]:
    """Return a metric's name and, if `is_image_headline`, also that name without its threshold.

    `is_image_headline` marks a main metric that is computed on the original image, such as `accuracy@0.5`. Its
    counterpart in the official protocol is called `accuracy`.
    """
    if is_image_headline and key.threshold:
        return str(key), str(key._replace(threshold=""))
    return (str(key),)
