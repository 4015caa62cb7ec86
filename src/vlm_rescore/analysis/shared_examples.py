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
        self._shared_ids: pl.Series | None = None
        """The first result's ids of the shared examples, or None if all its examples are shared."""
        self._estimates: dict[Identity, Estimate] = {}

    @classmethod
    def of(cls, stored_rows: StoredRows, result_scores: Sequence[ResultScore], space: Space) -> SharedExamples | None:
        """Return the results' scores on the examples that all of them have.

        Return None if they share no example, if rows that are needed are gone, or if a score cannot be computed.
        """
        first = result_scores[0]
        shared = cls(stored_rows, first, space)
        with_other_examples = [
            result_score for result_score in result_scores if not _has_the_same_examples(result_score, first)
        ]
        for result_score in with_other_examples:
            shares_examples = shared._narrow_to_examples_of(result_score)
            if not shares_examples:
                return None
        # If all of the first result's examples are shared, the results with exactly those keep their stored scores.
        recompute_all = shared._omits_examples_of_first()
        for result_score in result_scores:
            if recompute_all or result_score in with_other_examples:
                estimated = shared._estimate_of(shared._rows(result_score))
            else:
                estimated = result_score.in_space(space)
            if estimated is None or estimated.new is None:
                return None
            shared._estimates[result_score.outcome.identity] = estimated
        return shared

    def _narrow_to_examples_of(self, result_score: ResultScore) -> bool:
        """Keep only the shared examples that this result has too. Return False if it has none or its rows are gone."""
        rows_on_shared_examples = self._rows(result_score)
        if rows_on_shared_examples is None or rows_on_shared_examples.is_empty():
            return False
        self._shared_ids = rows_on_shared_examples["id"]
        return True

    def _omits_examples_of_first(self) -> bool:
        """Return whether the first result has examples that are not among the shared ones."""
        if self._shared_ids is None:  # The examples were never narrowed.
            return False
        first_rows = self._stored_rows.rows(self._first.outcome)
        return first_rows is not None and len(self._shared_ids) != first_rows.height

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
        """Return a result's current scores on the shared examples, or None if the stored rows are gone.

        The table has a row for each example. Its columns are the first result's labels for the example (`ROW_LABELS`,
        such as `id`) and this result's values, such as `hit`.
        """
        truth_id = result_score.outcome.truth_id
        has_same_truth = truth_id and truth_id == self._first.outcome.truth_id
        are_all_shared = self._shared_ids is None
        if are_all_shared and has_same_truth:  # The rows are in the first result's order, so they need no pairing.
            result_rows = self._stored_rows.rows(result_score.outcome)
            columns_before_rescoring = f"^{OLD}.*$"
            return None if result_rows is None else result_rows.select(pl.exclude(columns_before_rescoring))
        paired = self._stored_rows.paired(ours=self._first.outcome, theirs=result_score.outcome)
        if paired is None:
            return None
        rows = paired.rows
        if self._shared_ids is not None:
            rows = rows.filter(pl.col("id").is_in(self._shared_ids.implode()))
        # A paired row has each current value twice: the first result's as `hit`, and this result's as `old_hit`.
        value_names = [name for name in rows.columns if name not in ROW_LABELS and not name.startswith(OLD)]
        values_of_this_result = (pl.col(OLD + name).alias(name) for name in value_names)
        return rows.select(*ROW_LABELS, *values_of_this_result)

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
