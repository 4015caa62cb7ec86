"""Which of its checkpoints stand for a training run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from statistics import fmean, median_high
from typing import Literal

from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, results_named
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.stats.statistics import TIE_DECIMALS

Checkpoints = Literal["last", "best", "all"]


def of_checkpoints(
    figures: Sequence[ResultScore], which: Checkpoints, selection: Selection, outcomes: Collection[ResultOutcome]
) -> list[ResultScore]:
    """Keep the scores of each training run's last or best checkpoint.

    The choice is made within what each `--run` pattern names among `outcomes`, so a step that is named is kept.
    """
    if which == "all":
        return list(figures)
    named = [results_named("--run", [pattern], outcomes) for pattern in selection.runs] or [list(outcomes)]
    kept: set[Identity] = set()
    for results in named:
        identities = {outcome.identity for outcome in results}
        own = without_small_results([figure for figure in figures if figure.outcome.identity in identities])
        chosen = _last(own, _series) if which == "last" else _best(own, selection.space, _on_a_benchmark)
        kept |= {figure.outcome.identity for figure in chosen}
    return [figure for figure in figures if figure.outcome.identity in kept]


def of_one_step(figures: Sequence[ResultScore], which: Checkpoints, space: Space) -> list[ResultScore]:
    """Keep each training run's last or best checkpoint, the same one on all benchmarks."""
    large = without_small_results(figures)
    return _best(large, space, _training_run) if which == "best" else _last(large, _training_run)


def without_small_results(figures: Sequence[ResultScore]) -> list[ResultScore]:
    """Leave out each checkpoint that has under half of its run's usual examples, as a debugging run does."""
    sizes: dict[Hashable, list[int]] = defaultdict(list)
    for figure in figures:
        sizes[_series(figure), figure.score.metric].append(figure.score.n)
    usual = {series: median_high(own) for series, own in sizes.items()}
    return [figure for figure in figures if 2 * figure.score.n >= usual[_series(figure), figure.score.metric]]


def _training_run(figure: ResultScore) -> Hashable:
    return figure.outcome.root, training_run_of(figure.outcome)


def _on_a_benchmark(figure: ResultScore) -> Hashable:
    return _training_run(figure), pool_of(figure.outcome)


def _series(figure: ResultScore) -> Hashable:
    return _training_run(figure), figure.score.split or figure.outcome.dataset


def _last(figures: Sequence[ResultScore], within: Callable[[ResultScore], Hashable]) -> list[ResultScore]:
    in_order = sorted(figures, key=lambda figure: step_or_final(figure.outcome))
    last = {within(figure): figure.outcome.step for figure in in_order}
    return [figure for figure in figures if figure.outcome.step == last[within(figure)]]


def _best(figures: Sequence[ResultScore], space: Space, within: Callable[[ResultScore], Hashable]) -> list[ResultScore]:
    """Choose one step for several splits, by the mean of its main scores. A tie goes to the later."""
    runs: dict[Hashable, dict[float, list[ResultScore]]] = defaultdict(lambda: defaultdict(list))
    for figure in figures:
        runs[within(figure)][step_or_final(figure.outcome)].append(figure)

    def merit(own: Sequence[ResultScore]) -> tuple[int, float, float]:
        main = [figure for figure in own if figure.score.headline] or own
        scores = [figure.in_space(space) for figure in main]
        mean = fmean((score.new or 0) * (-1 if score.lower_is_better else 1) for score in scores)
        # A step that was evaluated on the easiest split alone must not win.
        return len(set(map(_series, main))), round(mean, TIE_DECIMALS), step_or_final(own[0].outcome)

    return [figure for steps in runs.values() for figure in max(steps.values(), key=merit)]
