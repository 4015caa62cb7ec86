"""How a new checkpoint compares with the previous one of its training run, and with the highest-scoring earlier one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vlm_rescore.analysis.checkpoints import without_small_results
from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.leads import lead_of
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
    """After Holm's correction over all new checkpoints. Against the highest, it also allows for that choice."""

    @property
    def is_significant(self) -> bool:
        return self.p_value is not None and self.p_value < statistics.SIGNIFICANT

    @property
    def is_worse(self) -> bool:
        return self.delta > 0 if self.other.score.lower_is_better else self.delta < 0


@dataclass
class NewCheckpoint:
    figure: ResultScore
    previous: Difference
    highest: Difference
    """The very same object as `previous` where that is also the highest."""

    @property
    def differences(self) -> list[Difference]:
        return [self.previous] if self.highest is self.previous else [self.previous, self.highest]


def new_checkpoints(store: Store, figures: Iterable[ResultScore], added: Container[Identity]) -> list[NewCheckpoint]:
    """Compare each added checkpoint with earlier ones. Of a training run that is new as a whole, only the last."""
    by_series: dict[Hashable, list[ResultScore]] = defaultdict(list)
    for figure in figures:
        outcome, score, _ = figure
        what = (score.split, score.key.quantity) if score.split else (outcome.dataset, score.metric)
        by_series[outcome.root, training_run_of(outcome), pool_of(outcome), what].append(figure)
    rows = StoredRows(store)
    found = [checkpoint for series in by_series.values() for checkpoint in _of_a_series(rows, series, added)]
    tests = [difference for checkpoint in found for difference in checkpoint.differences]
    corrected = statistics.holm(np.array([test.p_value for test in tests], float))
    for test, p_value in zip(tests, corrected.tolist(), strict=True):
        test.p_value = None if math.isnan(p_value) else p_value
    return found


def _of_a_series(
    rows: StoredRows, series: Sequence[ResultScore], added: Container[Identity]
) -> Iterator[NewCheckpoint]:
    in_order = sorted(series, key=lambda figure: step_or_final(figure.outcome))
    new = [figure for figure in in_order if figure.outcome.identity in added]
    sound = without_small_results(in_order) if new else []
    for figure in new[-1:] if len(new) == len(in_order) else new:
        earlier = [other for other in sound if step_or_final(other.outcome) < step_or_final(figure.outcome)]
        # Scores on other examples cannot say which checkpoint is the highest.
        alike = [other for other in earlier if other.score.example_set == figure.score.example_set] or earlier[-1:]
        previous = _difference(rows, figure, earlier[-1], rivals=1) if earlier else None
        if previous:
            sign = -1 if figure.score.lower_is_better else 1
            top = max(reversed(alike), key=lambda other: round(sign * (other.score.new or 0), statistics.TIE_DECIMALS))
            highest = None if top is earlier[-1] else _difference(rows, figure, top, rivals=len(alike))
            yield NewCheckpoint(figure, previous, highest or previous)


def _difference(rows: StoredRows, figure: ResultScore, other: ResultScore, rivals: int) -> Difference | None:
    shared = SharedExamples.of(rows, [figure, other], "official")
    if shared is None:
        return None
    ours, theirs = shared.estimate(figure), shared.estimate(other)
    lead = lead_of((ours.new or 0) - (theirs.new or 0), shared.difference(figure, other), rivals)
    return Difference(other, lead.delta, ours.n, lead.p_value)
