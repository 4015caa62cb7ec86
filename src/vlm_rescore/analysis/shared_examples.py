"""Several results' figures on the examples that all of them have."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from vlm_rescore.analysis.pairing import StoredRows, metrics_by_key
from vlm_rescore.analysis.selection import ResultScore, Space
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.core.scores import Estimate
from vlm_rescore.stats.metrics import OLD, estimate
from vlm_rescore.storage.store.store import ROW_LABELS


class SharedExamples:
    """Every result is paired with the first, whose rows and metric then stand for all."""

    def __init__(self, stored: StoredRows, first: ResultScore, space: Space) -> None:
        self._stored, self._first, self._space = stored, first, space
        self._ids: pl.Series | None = None
        """Of the first result's examples, those that are shared. None where that is known to be all."""
        self._estimates: dict[Identity, Estimate] = {}

    @classmethod
    def of(cls, stored: StoredRows, figures: Sequence[ResultScore], space: Space) -> SharedExamples | None:
        """None if they share no example, or the rows of one are gone."""
        first = figures[0]
        shared = cls(stored, first, space)
        unlike = [figure for figure in figures if not _has_the_same_examples(figure, first)]
        for figure in unlike:
            rows = shared._rows(figure)
            if rows is None or rows.is_empty():
                return None
            shared._ids = rows["id"]
        first_rows = stored.rows(first.outcome) if unlike else None
        is_whole = first_rows is None or shared._ids is None or len(shared._ids) == first_rows.height
        for figure in figures:
            if is_whole and figure not in unlike:
                estimated: Estimate | None = figure.in_space(space)
            else:
                estimated = shared._estimate_of(shared._rows(figure))
            if estimated is None or estimated.new is None:
                return None
            shared._estimates[figure.outcome.identity] = estimated
        return shared

    def estimate(self, figure: ResultScore) -> Estimate:
        return self._estimates[figure.outcome.identity]

    def difference(self, figure: ResultScore, other: ResultScore) -> Estimate | None:
        """With `other` as the old side."""
        ours, theirs = self._rows(figure), self._rows(other)
        if ours is None or theirs is None:
            return None
        return self._estimate_of(ours.hstack(theirs.drop(ROW_LABELS).select(pl.all().name.prefix(OLD))))

    def _rows(self, figure: ResultScore) -> pl.DataFrame | None:
        """Its values on the shared examples, under the first result's ids and labels."""
        if self._ids is None and figure.outcome.truth_id and figure.outcome.truth_id == self._first.outcome.truth_id:
            own = self._stored.rows(figure.outcome)  # results with one ground truth have their rows in one order
            return None if own is None else own.select(pl.exclude(f"^{OLD}.*$"))
        paired = self._stored.paired(self._first.outcome, figure.outcome)
        if paired is None:
            return None
        rows = paired.rows if self._ids is None else paired.rows.filter(pl.col("id").is_in(self._ids.implode()))
        values = [name for name in rows.columns if name not in ROW_LABELS and not name.startswith(OLD)]
        return rows.select(*ROW_LABELS, *(pl.col(OLD + name).alias(name) for name in values))

    def _estimate_of(self, rows: pl.DataFrame | None) -> Estimate | None:
        if rows is None:
            return None
        score = self._first.in_space(self._space)
        metric = metrics_by_key(self._first.outcome, rows).get((score.view, score.metric))
        if metric is None or not (metric.by_row or rows.height == score.n):
            return None
        return estimate(rows, [metric])[0]


def _has_the_same_examples(figure: ResultScore, other: ResultScore) -> bool:
    return figure.score.example_set is not None and figure.score.example_set == other.score.example_set
