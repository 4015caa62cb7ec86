"""The benchmarks whose answers are lists, such as sets of boxes or time spans."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from vlm_rescore.benchmarks.localization.benchmark import Localization
from vlm_rescore.benchmarks.localization.grading import Grading
from vlm_rescore.benchmarks.scored import FLAG, REAL, TEXT
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.datasets.listed_targets import as_lists
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.stats.metrics import OLD, Mean, Metric


class Lists(Localization):
    """A localization benchmark whose answers are lists. Its kind of target defines the metrics."""

    kind: ListKind

    def __init__(self, kind: ListKind, harnesses: Sequence[Harness]) -> None:
        # With `overall=""`, the score over all subsets has no subset name in its key.
        super().__init__(kind.benchmark, harnesses, kind, overall="")
        names = [*(name for metric in kind.metrics for name in metric.columns), self._overlap_column]
        values = {name: FLAG if name in kind.flags else REAL for name in names}
        self.columns = {  # type: ignore[misc]  # this class serves several kinds
            **dict.fromkeys(("reason", "split", "answer", "error"), TEXT),
            **values,
            **{OLD + name: values[name] for name in kind.reported_columns},
            "predictions": pl.List(pl.List(pl.Float32())),
            "matched": pl.List(FLAG),
            "found": pl.List(FLAG),
        }

    @property
    def _overlap_column(self) -> str:
        """Return the name of the column that holds each row's overlap."""
        return str(self.kind.words.overlap).lower()

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return those of the kind's metrics that the rows have values for, and the accuracy of each subset."""
        metrics = [
            Metric(key, list(map(Mean, columns)), combine, fraction=True, headline=headline)
            for key, columns, combine, headline in self.kind.metrics
            if rows[columns[0]].null_count() < rows.height
        ]
        subsets = sorted(set(rows["subset"].unique()) - {""})
        keys = {metric.key for metric in metrics}
        subset_metrics = [Metric(accuracy_key(name), [Mean("hit", name)], fraction=True) for name in subsets]
        return metrics + [metric for metric in subset_metrics if metric.key not in keys]

    def kind_columns(self, grading: Grading) -> dict[str, object]:
        """Return the per-example columns to store: the scores, the kind of error, the predictions and their matches.

        `matched` says for each prediction whether it matches a target, and `found` the same for each target.
        """
        matching, truth = grading.matching, grading.saved.examples.targets.members
        assert matching  # Both are always set for a benchmark whose answers are lists.
        assert truth
        values = {**matching.columns, self._overlap_column: matching.overlap}
        if reported := grading.saved.reported:  # The result's own per-row scores are stored as the old ones.
            old = self.kind.as_reported(reported.hit, reported.overlap)
            values |= {OLD + name: column for name, column in old.items()}
        error_names, error_index_by_row = self.kind.misses, matching.misses
        errors = pl.Series(error_names).gather(error_index_by_row)
        errors = errors.scatter(grading.official.hit.nonzero()[0], None)  # a hit has no kind of error
        predicted = matching.predicted
        coordinates = predicted.boxes[list(self.kind.edges)].T  # A time span uses only two of a box's four edges.
        return {
            **{name: pl.Series(column, nan_to_null=True).cast(self.columns[name]) for name, column in values.items()},
            "error": errors,
            "predictions": as_lists(coordinates, predicted.counts),
            "matched": as_lists(matching.is_matched, predicted.counts),
            "found": as_lists(matching.is_found, truth.counts),
        }
