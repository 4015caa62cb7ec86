"""Computes several results' scores on the examples that all of them have."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from vlm_rescore.analysis.pairing import StoredRows, metrics_by_key
from vlm_rescore.analysis.selection import ResultScore, Space
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.core.scores import Estimate
from vlm_rescore.stats.metrics import OLD, estimate
from vlm_rescore.storage.store.packs import ROW_LABELS


class SharedExamples:
    """The scores of several results on their shared examples.

    Every result is paired with the first, whose ids, labels and metric are then used for all.
    """

    def __init__(self, stored_rows: StoredRows, first: ResultScore, space: Space) -> None:
        self._stored_rows, self._first, self._space = stored_rows, first, space
        self._ids: pl.Series | None = None
        """The first result's ids of the shared examples, or None if all its examples are shared."""
        self._estimates: dict[Identity, Estimate] = {}

    @classmethod
    def of(cls, stored_rows: StoredRows, result_scores: Sequence[ResultScore], space: Space) -> SharedExamples | None:
        """Return the results' scores on the examples that all of them have.

        Return None if they share no example, if rows that are needed are gone, or if a score cannot be computed.
        """
        first = result_scores[0]
        shared = cls(stored_rows, first, space)
        on_other_examples = [
            result_score for result_score in result_scores if not _has_the_same_examples(result_score, first)
        ]
        # Intersect the results' examples. `_rows` returns only rows that are in `_ids`, so each pass narrows `_ids`.
        for result_score in on_other_examples:
            rows = shared._rows(result_score)
            if rows is None or rows.is_empty():
                return None
            shared._ids = rows["id"]
        first_lost_examples = False
        if shared._ids is not None:
            first_rows = stored_rows.rows(first.outcome)
            first_lost_examples = first_rows is not None and len(shared._ids) != first_rows.height
        for result_score in result_scores:
            if first_lost_examples or result_score in on_other_examples:
                estimated = shared._estimate_of(shared._rows(result_score))
            else:  # The stored score is already on exactly the shared examples.
                estimated = result_score.in_space(space)
            if estimated is None or estimated.new is None:
                return None
            shared._estimates[result_score.outcome.identity] = estimated
        return shared

    def estimate(self, result_score: ResultScore) -> Estimate:
        """Return one result's score on the shared examples."""
        return self._estimates[result_score.outcome.identity]

    def difference(self, result_score: ResultScore, other: ResultScore) -> Estimate | None:
        """Return the paired estimate that has `result_score` as its new value and `other` as its old one."""
        ours, theirs = self._rows(result_score), self._rows(other)
        if ours is None or theirs is None:
            return None
        return self._estimate_of(ours.hstack(theirs.drop(ROW_LABELS).select(pl.all().name.prefix(OLD))))

    def _rows(self, result_score: ResultScore) -> pl.DataFrame | None:
        """Return a result's per-row scores on the shared examples, with the first result's ids and labels.

        Its scores from before rescoring are left out. Return None if the stored rows are gone.
        """
        truth_id = result_score.outcome.truth_id
        has_same_truth = truth_id and truth_id == self._first.outcome.truth_id
        if self._ids is None and has_same_truth:  # the rows are in the same order, so they need no pairing
            result_rows = self._stored_rows.rows(result_score.outcome)
            return None if result_rows is None else result_rows.select(pl.exclude(f"^{OLD}.*$"))
        paired = self._stored_rows.paired(self._first.outcome, result_score.outcome)
        if paired is None:
            return None
        rows = paired.rows if self._ids is None else paired.rows.filter(pl.col("id").is_in(self._ids.implode()))
        # Pairing reuses the prefix `OLD` for this result's current values. The plain columns are the first result's.
        values = [name for name in rows.columns if name not in ROW_LABELS and not name.startswith(OLD)]
        return rows.select(*ROW_LABELS, *(pl.col(OLD + name).alias(name) for name in values))

    def _estimate_of(self, rows: pl.DataFrame | None) -> Estimate | None:
        """Return the first result's metric on `rows`, or None if it cannot be computed on them."""
        if rows is None:
            return None
        score = self._first.in_space(self._space)
        metric = metrics_by_key(self._first.outcome, rows).get((score.view, score.metric))
        # A score of the whole corpus (one that is not `by_row`) cannot be computed again on a part of the rows.
        if metric is None or not (metric.by_row or rows.height == score.n):
            return None
        return estimate(rows, [metric])[0]


def _has_the_same_examples(result_score: ResultScore, other: ResultScore) -> bool:
    return result_score.score.example_set is not None and result_score.score.example_set == other.score.example_set
