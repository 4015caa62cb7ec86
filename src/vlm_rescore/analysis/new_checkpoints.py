"""Compares each new checkpoint with the previous one of its training run, and with the best earlier one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vlm_rescore.analysis.checkpoints import without_small_results
from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.leads import assess_lead
from vlm_rescore.analysis.pairing import StoredRows, pool_of
from vlm_rescore.analysis.selection import ResultScore
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.stats import statistics
from vlm_rescore.storage.store.store import Store


@dataclass
class Difference:
    """A new checkpoint's score minus an earlier one's, on the examples that they share."""

    other: ResultScore
    delta: float
    examples: int
    p_value: float | None
    """The p-value after Holm's correction over all new checkpoints.

    A test against the best earlier checkpoint is also corrected for the number that it was chosen from.
    """

    @property
    def is_significant(self) -> bool:
        """Whether the corrected p-value is below 0.05."""
        return self.p_value is not None and self.p_value < statistics.SIGNIFICANT

    @property
    def is_worse(self) -> bool:
        """Whether the new checkpoint scores worse than the earlier one."""
        return self.delta > 0 if self.other.score.lower_is_better else self.delta < 0


@dataclass
class NewCheckpoint:
    """A new checkpoint's score, with its differences from earlier checkpoints."""

    result_score: ResultScore
    from_previous: Difference
    from_best: Difference
    """The difference from the best earlier checkpoint. It is `from_previous` itself if that one is the best."""

    @property
    def differences(self) -> list[Difference]:
        """The distinct differences, of which there are one or two."""
        return [self.from_previous] if self.from_best is self.from_previous else [self.from_previous, self.from_best]


def new_checkpoints(
    store: Store, result_scores: Iterable[ResultScore], added: Container[Identity]
) -> list[NewCheckpoint]:
    """Compare each `added` checkpoint with earlier ones, and apply Holm's correction over all of these tests.

    If a whole training run is new, only its last checkpoint is compared.
    """
    by_series: dict[Hashable, list[ResultScore]] = defaultdict(list)
    for result_score in result_scores:
        outcome, score, _ = result_score
        metric = (score.split, score.key.quantity) if score.split else (outcome.dataset, score.metric)
        # A series is one training run's scores on one metric. Only results in one pool can have examples in common.
        by_series[outcome.root, training_run_of(outcome), pool_of(outcome), metric].append(result_score)
    stored_rows = StoredRows(store)
    # Results on one dataset share the store's files, so in this order each file is decoded about once.
    by_dataset = sorted(by_series.values(), key=lambda series: series[0].outcome.dataset)
    checkpoints = [checkpoint for series in by_dataset for checkpoint in _compare_in_series(stored_rows, series, added)]
    tests = [difference for checkpoint in checkpoints for difference in checkpoint.differences]
    corrected = statistics.holm(np.array([test.p_value for test in tests], float))
    for test, p_value in zip(tests, corrected.tolist(), strict=True):
        test.p_value = None if math.isnan(p_value) else p_value
    return checkpoints


def _compare_in_series(
    stored_rows: StoredRows, series: Sequence[ResultScore], added: Container[Identity]
) -> Iterator[NewCheckpoint]:
    """Yield each added checkpoint's difference from the previous checkpoint, and from the best earlier one.

    `series` holds one training run's scores on one metric. If all of them are new, only the last is compared. A
    result with far fewer examples than usual, such as a debugging run's, does not count as an earlier checkpoint.
    """
    in_order = sorted(series, key=lambda checkpoint: step_or_final(checkpoint.outcome))
    new = [checkpoint for checkpoint in in_order if checkpoint.outcome.identity in added]
    if not new:
        return
    if len(new) == len(in_order):
        new = new[-1:]
    full_size = without_small_results(in_order)
    for checkpoint in new:
        earlier = [other for other in full_size if step_or_final(other.outcome) < step_or_final(checkpoint.outcome)]
        if not earlier:
            continue
        previous = earlier[-1]
        from_previous = _test_difference(stored_rows, checkpoint, previous, alternatives=1)
        if from_previous is None:  # they share no example
            continue
        # Scores on different examples cannot show which checkpoint is the best.
        comparable = [other for other in earlier if other.score.example_set == checkpoint.score.example_set]
        best = _best_of(comparable, lower_is_better=checkpoint.score.lower_is_better) if comparable else previous
        from_best = None
        if best is not previous:
            from_best = _test_difference(stored_rows, checkpoint, best, alternatives=len(comparable))
        yield NewCheckpoint(checkpoint, from_previous, from_best=from_best or from_previous)


def _best_of(checkpoints: Sequence[ResultScore], *, lower_is_better: bool) -> ResultScore:
    """Return the checkpoint with the best score. A tie goes to the later one."""
    sign = -1 if lower_is_better else 1
    return max(reversed(checkpoints), key=lambda other: round(sign * (other.score.new or 0), statistics.TIE_DECIMALS))


def _test_difference(
    stored_rows: StoredRows, result_score: ResultScore, other: ResultScore, alternatives: int
) -> Difference | None:
    """Return the paired difference from `other`, or None if they share no example.

    `alternatives` is the number of checkpoints that `other` was chosen from, for which the p-value is corrected.
    """
    shared = SharedExamples.of(stored_rows, [result_score, other], "official")
    if shared is None:
        return None
    ours, theirs = shared.estimate(result_score), shared.estimate(other)
    lead = assess_lead((ours.new or 0) - (theirs.new or 0), shared.difference(result_score, other), alternatives)
    return Difference(other, lead.delta, ours.n, lead.p_value)
