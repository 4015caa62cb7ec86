"""Aggregation of per-row scores into metrics with standard errors, for every benchmark.

A metric is a smooth function of the means of some columns. That covers accuracy (one mean), Sherlock (a mean of
means) and BLEU (a product of ratios of means), and it lets one piece of code give each its standard error, by the
delta method, with no resampling. Where rows also have `old_<column>`, the same code gives the paired change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.core.scores import Estimate, View
from vlm_rescore.stats.statistics import standard_error

OLD = "old_"
_RELATIVE_STEP, _SMALLEST_MAGNITUDE = 1e-6, 1e-3
"""A slope is measured over this fraction of a mean. A mean near zero is taken to have the smallest magnitude."""


class Mean(NamedTuple):
    """The mean of `column` over the rows whose `by` is `group` (or over all), leaving out nulls."""

    column: str
    group: str | None = None
    by: str = "subset"


@dataclass(frozen=True)
class Metric:
    """The definition of one score, as a function of the means of some columns."""

    key: str
    terms: Sequence[Mean]
    combine: Callable[[Floats], float] | None = None
    """The function from the means of the terms to the metric's value. The default is their average."""
    scale: float = 1.0
    """The factor by which the value is multiplied."""
    digits: int | None = None
    """The number of decimals to which the official scorer rounds, if it does."""
    view: View = "official"
    lower_is_better: bool = False
    fraction: bool = False
    """Whether the value lies between 0 and 1, and is shown as a percentage."""
    headline: bool = True
    """Whether the metric is shown by default."""
    by_row: bool = True
    """False for a score of the whole corpus that each row merely repeats. Such a score has no standard error."""
    split: str | None = None
    """The standard split that all of its examples are in."""
    cell: bool = False
    """Whether it is a part of another score that papers print beside it, such as icons on the web in ScreenSpot."""


class MetricValue(NamedTuple):
    """The value of one metric, computed from either the old or the new per-row scores."""

    value: float | None
    influence: Floats
    """Each cluster's contribution to the error of the value."""
    counts: Floats
    """The number of rows that the metric covers in each cluster."""


class _Grouping(NamedTuple):
    """The groups that one column of labels divides the rows into."""

    names: list[str]
    groups: Indices
    """The index in `names` of each row's group."""
    cells: Indices
    """The index of each row in a flattened table of groups by clusters."""
    counts: Floats
    """The number of rows, as a table of groups by clusters."""


class Groups:
    """The clusters and groups of some rows. Results on the same examples can share them."""

    def __init__(self, clusters: pl.Series) -> None:
        names, self._clusters = label_codes(clusters)
        self.cluster_count = len(names)
        self._groupings: dict[str, _Grouping] = {}

    def by(self, labels: pl.Series) -> _Grouping:
        """Return the rows grouped by a column of labels, such as their subset. This is cached by the column's name."""
        if labels.name not in self._groupings:
            names, groups = label_codes(labels)
            # This is each row's position in a flattened table of groups by clusters (such as images).
            cells = groups * self.cluster_count + self._clusters
            counts = self.sum(cells, weights=None, groups=len(names))
            self._groupings[labels.name] = _Grouping(names.to_list(), groups, cells, counts)
        return self._groupings[labels.name]

    def sum(self, cells: Indices, weights: Floats | None, groups: int) -> Floats:
        """Return a table of groups (such as subsets) by clusters (such as images), with the sum of the rows' weights.

        `cells` has each row's position in the flattened table. Without weights, the rows are counted.
        """
        sums = np.bincount(cells, weights, minlength=groups * self.cluster_count)
        return sums.astype(float, copy=False).reshape(groups, self.cluster_count)


def estimate(rows: pl.DataFrame, metrics: Sequence[Metric], groups: Groups | None = None) -> list[Estimate]:
    """Return each metric's old and new value, with their standard errors. `groups` must be those of these rows."""
    totals = _Totals(rows.to_dict(), groups)
    return [_estimate(totals, metric) for metric in metrics]


def influences(rows: pl.DataFrame, metrics: Sequence[Metric]) -> list[Floats]:
    """Return each cluster's contribution to each metric's error, with the clusters in the order of their names."""
    totals = _Totals(rows.to_dict())
    return [_evaluate(totals, metric).influence for metric in metrics]


def old_and_new_values(
    labels: pl.DataFrame, results: Iterable[pl.DataFrame], metrics: Sequence[Metric]
) -> Iterator[list[tuple[MetricValue, MetricValue]]]:
    """Yield the old and new value of each metric for each of `results`, which have the same rows as `labels`."""
    groups = Groups(labels["cluster"])
    for values in results:
        totals = _Totals(labels.to_dict() | values.to_dict(), groups)
        old_and_new = []
        for metric in metrics:
            new = _evaluate(totals, metric)
            old = _evaluate(totals, metric, prefix=OLD) if totals.has_old_scores(metric) else new
            old_and_new.append((old, new))
        yield old_and_new


def influence_of_the_change(rows: pl.DataFrame, metric: Metric) -> dict[str, float]:
    """Return each cluster's contribution to the error of new minus old, by the cluster's name."""
    totals = _Totals(rows.to_dict())
    new, old = _evaluate(totals, metric), _evaluate(totals, metric, prefix=OLD)
    names, _ = label_codes(rows["cluster"])
    shares = zip(names, (new.influence - old.influence).tolist(), new.counts, strict=True)
    return {name: share for name, share, examples in shares if examples}


def example_set(rows: pl.DataFrame, metric: Metric) -> str:
    """Return a hash of the ids of the rows that a metric covers."""
    covered = (
        pl.col(column).is_not_null() & (pl.col(by) == group if group else True) for column, group, by in metric.terms
    )
    ids = rows.select(pl.col("id").filter(pl.any_horizontal(covered)).sort().str.join("\n")).item()
    return hashlib.sha256(ids.encode()).hexdigest()[:12]


def summary(estimates: Sequence[Estimate], view: View = "official", *, old: bool = False) -> dict[str, float | None]:
    """Return the new values of one view's metrics by their keys, or the old values if `old` is true."""
    return {score.metric: score.old if old else score.new for score in estimates if score.view == view}


def _estimate(totals: _Totals, metric: Metric) -> Estimate:
    """Return a metric's new value and, if the rows have old scores, its old value and the paired change."""
    new = _evaluate(totals, metric)
    paired = totals.has_old_scores(metric)
    old = _evaluate(totals, metric, prefix=OLD) if paired else new
    clusters = int(np.count_nonzero(new.counts))
    # A score of the whole corpus, which is not computed row by row, has no standard error.
    has_error = metric.by_row and new.value is not None
    has_change = has_error and paired and old.value is not None
    is_single_mean = len(metric.terms) == 1
    rows_risen, rows_fallen = totals.count_changes(metric.terms[0]) if has_change and is_single_mean else (None, None)
    return Estimate(
        view=metric.view,
        metric=metric.key,
        old=old.value,
        new=new.value,
        n=int(new.counts.sum()),
        clusters=clusters,
        se=standard_error(new.influence, clusters) if has_error else None,
        delta_se=standard_error(new.influence - old.influence, clusters) if has_change else None,
        gained=rows_fallen if metric.lower_is_better else rows_risen,
        lost=rows_risen if metric.lower_is_better else rows_fallen,
        lower_is_better=metric.lower_is_better,
        fraction=metric.fraction,
        headline=metric.headline,
        split=metric.split,
        cell=metric.cell,
    )


def _evaluate(totals: _Totals, metric: Metric, prefix: str = "") -> MetricValue:
    """Return a metric's value, and each cluster's contribution to its error, which is called its influence.

    A metric is a function of its terms, which are means of columns. With the prefix `OLD`, the old scores are read.
    """
    terms = [totals.mean(prefix + column, group, by) for column, group, by in metric.terms]
    means = [term.value for term in terms if term.value is not None]
    if len(means) < len(terms):  # A term has no rows, so the metric has no value and covers no rows.
        return MetricValue(None, terms[0].influence, counts=np.zeros_like(terms[0].counts))
    if metric.combine is None:  # The metric is the average of its terms.
        value, slopes = sum(means) / len(means), [1 / len(means)] * len(means)
    else:
        point = np.array(means)
        value = float(metric.combine(point))
        # The delta method needs the metric's slope in each mean, which is found by a small step.
        small_steps = np.diag(_RELATIVE_STEP * np.maximum(abs(point), _SMALLEST_MAGNITUDE))
        slopes = [(metric.combine(point + step) - value) / step.sum() for step in small_steps]
    term_influences = [metric.scale * slope * term.influence for slope, term in zip(slopes, terms, strict=True)]
    influence = reduce(np.add, term_influences)
    # Terms over the same rows count those rows once.
    by_rows = {(mean.by, mean.group): term.counts for mean, term in zip(metric.terms, terms, strict=True)}
    counts = reduce(np.add, by_rows.values())
    value *= metric.scale
    return MetricValue(value if metric.digits is None else round(value, metric.digits), influence, counts)


class _Totals:
    """The sums and counts of a result's columns for each group and cluster. Each is computed once."""

    def __init__(self, rows: Mapping[str, pl.Series], groups: Groups | None = None) -> None:
        self.columns = rows
        self._groups = groups or Groups(rows["cluster"])
        self._tables: dict[tuple[str, str], tuple[Floats, Floats]] = {}
        self._arrays: dict[str, Floats] = {}
        self._change_counts: dict[tuple[str, str], Indices] = {}

    def has_old_scores(self, metric: Metric) -> bool:
        """Return whether the rows have an old score for every term of the metric."""
        return all(OLD + term.column in self.columns for term in metric.terms)

    def mean(self, column: str, group: str | None, by: str) -> MetricValue:
        """Return the mean of `column` over the rows whose label in the column `by` is `group`, or over all if None.

        With it come each cluster's contribution to the error of the mean, and each cluster's number of rows.
        """
        names = self._grouping(by).names
        sums, counts = self._sums_and_counts(column, by)
        if not group:
            sums, counts = sums.sum(axis=0), counts.sum(axis=0)
        elif group in names:
            sums, counts = sums[names.index(group)], counts[names.index(group)]
        else:
            sums = counts = np.zeros(self._groups.cluster_count)
        examples = counts.sum()
        if not examples:
            return MetricValue(None, sums, counts)
        mean = float(sums.sum() / examples)
        return MetricValue(mean, (sums - mean * counts) / examples, counts)

    def _sums_and_counts(self, column: str, by: str) -> tuple[Floats, Floats]:
        """Return the sum and the number of a column's non-null values, for each label in `by` and each cluster.

        Both are arrays of the shape (labels, clusters). A cluster is a set of correlated rows, such as one image's.
        """
        if (column, by) not in self._tables:
            grouping = self._grouping(by)
            names, cells, counts = grouping.names, grouping.cells, grouping.counts
            values = self._values(column)
            if values.dtype != bool and np.isnan(values).any():
                is_present = ~np.isnan(values)
                values = np.where(is_present, values, 0.0)
                counts = self._groups.sum(cells, is_present.astype(float), len(names))
            self._tables[column, by] = self._groups.sum(cells, values, len(names)), counts
        return self._tables[column, by]

    def _values(self, column: str) -> Floats:
        """Return a column as an array, with NaN for null."""
        if column not in self._arrays:
            series = self.columns[column]
            self._arrays[column] = (series.cast(pl.Float64) if series.has_nulls() else series).to_numpy()
        return self._arrays[column]

    def count_changes(self, term: Mean) -> tuple[int, int]:
        """Return how many of the rows that `term` averages have a higher new score than old one, and how many lower."""
        column, group, by = term
        grouping = self._grouping(by)
        names, groups = grouping.names, grouping.groups
        if (column, by) not in self._change_counts:
            new, old = self._values(column), self._values(OLD + column)
            rises_and_falls = [
                np.bincount(groups.compress(rows), minlength=len(names)) for rows in (new > old, new < old)
            ]
            self._change_counts[column, by] = np.array(rises_and_falls)
        table = self._change_counts[column, by]
        rose, fell = table.sum(axis=1) if group is None else table[:, names.index(group)]
        return int(rose), int(fell)

    def _grouping(self, by: str) -> _Grouping:
        return self._groups.by(self.columns[by])


def label_codes(labels: pl.Series) -> tuple[pl.Series, Indices]:
    """Return the distinct labels, and the index of each row's label among them."""
    if isinstance(kind := labels.dtype, pl.Enum):
        return kind.categories, labels.to_physical().to_numpy().astype(np.intp)
    return labels.unique().sort(), labels.rank("dense").to_numpy().astype(np.intp) - 1
