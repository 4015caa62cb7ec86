"""Chooses the checkpoints that represent a training run: its last, its best or all of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from statistics import fmean, median_high
from typing import Literal

from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, match_results
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.stats.statistics import TIE_DECIMALS

Checkpoints = Literal["last", "best", "all"]


def select_checkpoints(
    result_scores: Sequence[ResultScore], which: Checkpoints, selection: Selection, outcomes: Collection[ResultOutcome]
) -> list[ResultScore]:
    """Return only the scores of each training run's last or best checkpoint, or all scores if `which` is `all`.

    The last checkpoint is chosen for each split, and the best for each benchmark. Results with unusually few examples
    are skipped. Each `--run` pattern gets its own choice among the `outcomes` that it matches, so a step that the user
    names is always included.
    """
    if which == "all":
        return list(result_scores)
    results_by_pattern = [match_results("--run", [pattern], outcomes) for pattern in selection.runs] or [list(outcomes)]
    chosen_results: set[Identity] = set()
    for results in results_by_pattern:
        identities = {outcome.identity for outcome in results}
        candidates = without_small_results(
            [result_score for result_score in result_scores if result_score.outcome.identity in identities]
        )
        if which == "last":
            selected = _keep_last_step(candidates, _split_key)
        else:
            selected = _keep_best_step(candidates, selection.space, _benchmark_key)
        chosen_results |= {result_score.outcome.identity for result_score in selected}
    return [result_score for result_score in result_scores if result_score.outcome.identity in chosen_results]


def select_one_step(result_scores: Sequence[ResultScore], which: Checkpoints, space: Space) -> list[ResultScore]:
    """Return only the scores of each training run's last or best checkpoint, choosing one step for all benchmarks."""
    large = without_small_results(result_scores)
    if which == "best":
        return _keep_best_step(large, space, _training_run_key)
    return _keep_last_step(large, _training_run_key)


def without_small_results(result_scores: Sequence[ResultScore]) -> list[ResultScore]:
    """Return the scores without those that have under half of their run's usual examples, such as a debugging run's."""
    sizes: dict[Hashable, list[int]] = defaultdict(list)
    for result_score in result_scores:
        sizes[_split_key(result_score), result_score.score.metric].append(result_score.score.n)
    usual = {series: median_high(series_sizes) for series, series_sizes in sizes.items()}
    return [
        result_score
        for result_score in result_scores
        if 2 * result_score.score.n >= usual[_split_key(result_score), result_score.score.metric]
    ]


def _training_run_key(result_score: ResultScore) -> Hashable:
    return result_score.outcome.root, training_run_of(result_score.outcome)


def _benchmark_key(result_score: ResultScore) -> Hashable:
    """Return a key that is equal for the checkpoints of one training run on one benchmark."""
    return _training_run_key(result_score), pool_of(result_score.outcome)


def _split_key(result_score: ResultScore) -> Hashable:
    """Return a key that is equal for the checkpoints of one training run on one split."""
    return _training_run_key(result_score), result_score.score.split or result_score.outcome.dataset


def _keep_last_step(
    result_scores: Sequence[ResultScore], group_key: Callable[[ResultScore], Hashable]
) -> list[ResultScore]:
    """Return the scores of the last step in each group of scores with the same `group_key`."""
    in_order = sorted(result_scores, key=lambda result_score: step_or_final(result_score.outcome))
    last = {group_key(result_score): result_score.outcome.step for result_score in in_order}
    return [
        result_score for result_score in result_scores if result_score.outcome.step == last[group_key(result_score)]
    ]


def _keep_best_step(
    result_scores: Sequence[ResultScore], space: Space, group_key: Callable[[ResultScore], Hashable]
) -> list[ResultScore]:
    """Return the scores of the best step in each group of scores with the same `group_key`.

    The best step has the highest mean of its main scores over the splits. A tie goes to the later step.
    """
    runs: dict[Hashable, dict[float, list[ResultScore]]] = defaultdict(lambda: defaultdict(list))
    for result_score in result_scores:
        runs[group_key(result_score)][step_or_final(result_score.outcome)].append(result_score)

    def rank_key(step_scores: Sequence[ResultScore]) -> tuple[int, float, float]:
        main = [result_score for result_score in step_scores if result_score.score.headline] or step_scores
        scores = [result_score.in_space(space) for result_score in main]
        mean = fmean((score.new or 0) * (-1 if score.lower_is_better else 1) for score in scores)
        # The number of splits comes first, so that a step that was evaluated on the easiest split alone cannot win.
        split_count = len(set(map(_split_key, main)))
        return split_count, round(mean, TIE_DECIMALS), step_or_final(step_scores[0].outcome)

    return [result_score for steps in runs.values() for result_score in max(steps.values(), key=rank_key)]
