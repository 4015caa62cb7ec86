"""Naming runs and metrics, in one way for every command."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple, TypeVar

from vlm_rescore.analysis.cells import printed_name
from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.labels import Label, with_labels
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.metric_keys import MetricKey, parse_metric_key
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.storage.store.store import Store

T = TypeVar("T")

Space = Literal["official", "image"]


@dataclass(frozen=True)
class Selection:
    """Patterns, of which none means all."""

    runs: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    metrics: Sequence[str] = ()
    space: Space = "official"
    labels: Sequence[Label] = ()


class ResultScore(NamedTuple):
    """One metric of one result."""

    outcome: ResultOutcome
    score: MetricScore
    in_image: MetricScore | None
    """The same in image space, where there is such a thing."""

    def in_space(self, space: Space) -> MetricScore:
        return self.in_image if space == "image" and self.in_image else self.score


def has_two_spaces(outcome: ResultOutcome) -> bool:
    return "image_hit" in BENCHMARKS[outcome.benchmark].columns


def select_results(outcomes: Collection[ResultOutcome], selection: Selection) -> list[ResultOutcome]:
    chosen = results_named("--run", selection.runs, outcomes)
    chosen = matching("--benchmark", selection.benchmarks, chosen, lambda outcome: (outcome.benchmark, outcome.dataset))
    return with_labels(chosen, selection.labels)


def one_run(what: str, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """The results that `pattern` names, which must all be of one run."""
    return _of_one_run(what, pattern, results_named(what, [pattern], outcomes))


def _of_one_run(what: str, pattern: str, chosen: list[ResultOutcome]) -> list[ResultOutcome]:
    runs = sorted({outcome.run for outcome in chosen})
    if len(runs) > 1:
        raise UsageError(f"{what}: {pattern} matches {count(len(runs), 'run')}. Name one: {abbreviate(runs, 8)}.")
    return chosen


def one_model(what: str, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """`one_run`, where a training run's name stands for its last checkpoint."""
    return one_model_among(what, pattern, results_named(what, [pattern], outcomes))


def one_model_among(what: str, pattern: str, chosen: list[ResultOutcome]) -> list[ResultOutcome]:
    """`one_model`, from the results that `pattern` has been found to name."""
    if len({(outcome.root, training_run_of(outcome)) for outcome in chosen}) == 1:
        last = max(chosen, key=step_or_final)
        if all(step_or_final(outcome) < step_or_final(last) for outcome in chosen if outcome.run != last.run):
            return [outcome for outcome in chosen if (outcome.run, outcome.step) == (last.run, last.step)]
    return _of_one_run(what, pattern, chosen)


def scored_among(what: str, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results that have a current score, or say why `pattern` names none of them."""
    named = results_named(what, [pattern], outcomes)
    if not any(outcome.is_scored for outcome in named):
        first = named[0]
        raise UsageError(f"{what}: {first.title} has no current score. It is {first.state}: {first.reason}.")
    return [outcome for outcome in outcomes if outcome.is_scored]


def select_scores(store: Store, outcomes: Collection[ResultOutcome], selection: Selection) -> list[ResultScore]:
    """A metric is looked for in the space that was asked for, and then among those of image space."""
    repeated = repeated_evaluations(outcomes)
    in_order = sorted(
        (outcome for outcome in outcomes if outcome not in repeated), key=lambda outcome: outcome.identity
    )
    by_id = {outcome.score_id: outcome for outcome in in_order if outcome.score_id}
    wants_image_metrics = bool(selection.metrics) or selection.space == "image"
    scores = store.scores(by_id, "official", "image", only_headlines_of=None if wants_image_metrics else "image")

    for score_id in by_id.keys() - {score.score_id for score in scores}:
        if by_id[score_id].is_scored:
            store.missing.add(f"a file of {store.at}/scores")
    twins: dict[tuple[str, str], MetricScore] = {}
    in_image = []
    for score in scores:
        if score.view == "image":
            twins |= {(score.score_id, name): score for name in _aliases(score.key, score.headline)}
            in_image.append(ResultScore(by_id[score.score_id], score, score))
    official = [
        ResultScore(by_id[score.score_id], score, twins.get((score.score_id, score.metric)))
        for score in scores
        if score.view == "official"
    ]
    preferred, others = official, in_image
    if selection.space == "image":  # a benchmark without boxes has only its own figures
        with_boxes = {figure.outcome for figure in in_image}
        preferred, others = in_image + [figure for figure in official if figure.outcome not in with_boxes], []
    if not selection.metrics:
        return preferred

    chosen: set[MetricScore] = set()
    for pattern in selection.metrics:
        found = named_by(pattern, preferred, names_of_metric) or named_by(pattern, others, names_of_metric)
        if not found:
            raise _no_match("--metric", pattern, [figure.score.metric for figure in preferred + others])
        chosen.update(figure.score for figure in found)
    return [figure for figure in preferred + others if figure.score in chosen]


def repeated_evaluations(outcomes: Iterable[ResultOutcome]) -> dict[ResultOutcome, ResultOutcome]:
    """Each result that only repeats an earlier evaluation of its run, with that evaluation."""
    firsts: dict[Hashable, ResultOutcome] = {}
    found = {}
    copyable = [outcome for outcome in outcomes if outcome.answers_id and outcome.is_scored]
    for outcome in sorted(copyable, key=lambda outcome: (outcome.published_matches is None, outcome.identity)):
        first = firsts.setdefault((outcome.root, outcome.run, outcome.answers_id), outcome)
        if first is not outcome:
            found[outcome] = first
    return found


def parts_of_path(outcome: ResultOutcome) -> list[str]:
    """What a label may add to a run's name."""
    return [*outcome.folder.split("/"), outcome.name.removesuffix(f"_{outcome.dataset}")]


def results_named(what: str, patterns: Sequence[str], outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    if not patterns:
        return list(outcomes)
    chosen: set[ResultOutcome] = set()
    for pattern in patterns:
        labelled = [outcome for outcome in outcomes if _has_label(outcome, pattern.strip())]
        named = (
            labelled
            or _checkpoints_of(pattern, outcomes)
            or named_by(pattern, list(outcomes), _names_of_run)
            or _with_short_name(pattern, outcomes)
        )
        if not named:
            raise _no_match(what, pattern, [outcome.run for outcome in outcomes])
        chosen.update(named)
    return [outcome for outcome in outcomes if outcome in chosen]


def _with_short_name(name: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    runs = ShortNames(outcome.run for outcome in outcomes).runs_named(name)
    return [outcome for outcome in outcomes if outcome.run in runs]


def _checkpoints_of(name: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Of the training run of that very name, unless a run has the name too."""
    name = name.strip().rstrip("/")
    if any(name in _names_of_run(outcome) for outcome in outcomes):
        return []
    return [outcome for outcome in outcomes if training_run_of(outcome) == name]


def _has_label(outcome: ResultOutcome, label: str) -> bool:
    """As tables call one of a run's several results: `run (part/part)`."""
    opening = f"{outcome.run} ("
    if not (label.startswith(opening) and label.endswith(")")):
        return False
    return set(label[len(opening) : -1].split("/")) <= set(parts_of_path(outcome))


def matching(what: str, patterns: Sequence[str], items: list[T], names_of: Callable[[T], tuple[str, ...]]) -> list[T]:
    if not patterns:
        return items
    chosen: set[tuple[str, ...]] = set()
    for pattern in patterns:
        found = named_by(pattern, items, names_of)
        if not found:
            raise _no_match(what, pattern, [names_of(item)[0] for item in items])
        chosen.update(map(names_of, found))
    return [item for item in items if names_of(item) in chosen]


def named_by(pattern: str, items: list[T], names_of: Callable[[T], tuple[str, ...]]) -> list[T]:
    """The items that a pattern names: exactly if it can (names hold brackets), else as a glob, else as a part."""
    named = [(names_of(item), item) for item in items]
    everything, trimmed = {names for names, _ in named}, pattern.strip().rstrip("/") or pattern
    found = (
        {names for names in everything if pattern in names or trimmed in names}
        or {names for names in everything if fnmatchcase(names[0], trimmed)}
        or {names for names in everything if any(fnmatchcase(name, trimmed) for name in names)}
        or {names for names in everything if trimmed in names[0]}
    )
    return [item for names, item in named if names in found]


def _no_match(what: str, pattern: str, names: Iterable[str]) -> UsageError:
    known = sorted(set(names))
    near = difflib.get_close_matches(pattern, known) if len(known) > 8 else []
    hint = f"The nearest names are {abbreviate(near)}." if near else f"The names are {abbreviate(known, 8)}."
    return UsageError(f"{what}: nothing matches {pattern}. {hint if known else 'There is nothing to choose from.'}")


def _names_of_run(outcome: ResultOutcome) -> tuple[str, ...]:
    return outcome.run, outcome.result, outcome.folder, outcome.title, *filter(None, [outcome.name])


def names_of_metric(figure: ResultScore) -> tuple[str, ...]:
    score = figure.score
    if score.cell:  # `accuracy` and the split's name mean the whole
        return score.metric, score.key.subset, printed_name(score)
    names = _spellings(score.key, score.view == "image" and score.headline, score.split)
    return (*names, printed_name(score)) if score.headline and not score.key.subset else names


@cache
def _spellings(key: MetricKey, is_image_headline: bool, split: str | None) -> tuple[str, ...]:
    """As `accuracy@0.5__RefCOCO`, `accuracy__RefCOCO`, `accuracy@0.5`, `RefCOCO` or `refcoco_val`."""
    names = list(_aliases(key, is_image_headline))
    keys = list(map(parse_metric_key, names))
    names += [spelling.quantity for spelling in keys]
    if key.subset:
        names.append(key.subset)
    if split:
        names += [split, str(keys[-1]._replace(subset=split))]
    return tuple(names)


@cache
def _aliases(key: MetricKey, is_image_headline: bool) -> tuple[str, ...]:
    """An image-space figure at its benchmark's own threshold also goes by the official figure's name."""
    if is_image_headline and key.threshold:
        return str(key), str(key._replace(threshold=""))
    return (str(key),)
