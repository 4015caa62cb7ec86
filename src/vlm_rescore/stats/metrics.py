"""From rows to figures, for every benchmark.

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


class Mean(NamedTuple):
    """The mean of `column` over the rows whose `by` is `group` (or over all), leaving out nulls."""

    column: str
    group: str | None = None
    by: str = "subset"


@dataclass(frozen=True)
class Metric:
    key: str
    terms: Sequence[Mean]
    combine: Callable[[Floats], float] | None = None
    """From the terms' values to the metric's. The default is their average."""
    scale: float = 1.0
    digits: int | None = None
    """Where the official scorer rounds."""
    view: View = "official"
    lower_is_better: bool = False
    fraction: bool = False
    """Lies in 0..1, and is shown as a percentage."""
    headline: bool = True
    """Is shown without being asked for."""
    by_row: bool = True
    """False for a figure of the whole corpus that each row merely repeats. It has no error."""
    split: str | None = None
    """The standard split that all of its examples are in."""
    cell: bool = False


class Side(NamedTuple):
    """One metric by the old scores or by the new."""

    value: float | None
    influence: Floats
    """Each cluster's share of the value's error."""
    counts: Floats


class _Grouping(NamedTuple):
    names: list[str]
    groups: Indices
    """Each row's place in `names`."""
    cells: Indices
    """Each row's place in a flat table of groups by clusters."""
    counts: Floats


class Groups:
    """The clusters and groups of some rows. Results on the same examples can share them."""

    def __init__(self, clusters: pl.Series) -> None:
        names, self._clusters = label_codes(clusters)
        self.width = len(names)
        self._groupings: dict[str, _Grouping] = {}

    def by(self, labels: pl.Series) -> _Grouping:
        """Return the groups of a column of labels. They are computed once for each name of a column."""
        if labels.name not in self._groupings:
            names, groups = label_codes(labels)
            cells = groups * self.width + self._clusters
            counts = self.sum(cells, None, len(names))
            self._groupings[labels.name] = _Grouping(names.to_list(), groups, cells, counts)
        return self._groupings[labels.name]

    def sum(self, cells: Indices, weights: Floats | None, groups: int) -> Floats:
        """Return the sum of the weights, or the number of rows, as a table of groups by clusters."""
        return np.bincount(cells, weights, groups * self.width).astype(float, copy=False).reshape(groups, self.width)


def estimate(rows: pl.DataFrame, metrics: Sequence[Metric], groups: Groups | None = None) -> list[Estimate]:
    totals = _Totals(rows.to_dict(), groups)
    return [_estimate(totals, metric) for metric in metrics]


def influences(rows: pl.DataFrame, metrics: Sequence[Metric]) -> list[Floats]:
    """For each metric, each cluster's share of its error, with the clusters in the order of their names."""
    totals = _Totals(rows.to_dict())
    return [_evaluate(totals, metric, "").influence for metric in metrics]


def sides(
    labels: pl.DataFrame, results: Iterable[pl.DataFrame], metrics: Sequence[Metric]
) -> Iterator[list[tuple[Side, Side]]]:
    """Yield each metric's old and new side for each of `results`, which hold values for the rows of `labels`."""
    groups = Groups(labels["cluster"])
    for values in results:
        totals = _Totals(labels.to_dict() | values.to_dict(), groups)
        new = [_evaluate(totals, metric, "") for metric in metrics]
        yield [
            (_evaluate(totals, metric, OLD) if all(OLD + term.column in values for term in metric.terms) else now, now)
            for metric, now in zip(metrics, new, strict=True)
        ]


def influence_of_the_change(rows: pl.DataFrame, metric: Metric) -> dict[str, float]:
    """By name, each cluster's share of the error of new minus old."""
    totals = _Totals(rows.to_dict())
    new, old = _evaluate(totals, metric, ""), _evaluate(totals, metric, OLD)
    names, _ = label_codes(rows["cluster"])
    shares = zip(names, (new.influence - old.influence).tolist(), new.counts, strict=True)
    return {name: share for name, share, examples in shares if examples}


def example_set(rows: pl.DataFrame, metric: Metric) -> str:
    """A hash of the ids of the rows that a metric covers."""
    covered = (
        pl.col(column).is_not_null() & (pl.col(by) == group if group else True) for column, group, by in metric.terms
    )
    ids = rows.select(pl.col("id").filter(pl.any_horizontal(covered)).sort().str.join("\n")).item()
    return hashlib.sha256(ids.encode()).hexdigest()[:12]


def summary(estimates: Sequence[Estimate], view: View = "official", *, old: bool = False) -> dict[str, float | None]:
    return {figure.metric: figure.old if old else figure.new for figure in estimates if figure.view == view}


def _estimate(totals: _Totals, metric: Metric) -> Estimate:
    new = _evaluate(totals, metric, "")
    paired = all(OLD + term.column in totals.columns for term in metric.terms)
    old = _evaluate(totals, metric, OLD) if paired else new
    clusters = int(np.count_nonzero(new.counts))
    has_error = metric.by_row and new.value is not None
    has_change = has_error and paired and old.value is not None
    gained, lost = totals.moved(metric.terms[0]) if has_change and len(metric.terms) == 1 else (None, None)
    return Estimate(
        view=metric.view,
        metric=metric.key,
        old=old.value,
        new=new.value,
        n=int(new.counts.sum()),
        clusters=clusters,
        se=standard_error(new.influence, clusters) if has_error else None,
        delta_se=standard_error(new.influence - old.influence, clusters) if has_change else None,
        gained=lost if metric.lower_is_better else gained,
        lost=gained if metric.lower_is_better else lost,
        lower_is_better=metric.lower_is_better,
        fraction=metric.fraction,
        headline=metric.headline,
        split=metric.split,
        cell=metric.cell,
    )


def _evaluate(totals: _Totals, metric: Metric, prefix: str) -> Side:
    terms = [totals.mean(prefix + column, group, by) for column, group, by in metric.terms]
    means = [term.value for term in terms if term.value is not None]
    if len(means) < len(terms):
        return Side(None, terms[0].influence, terms[0].counts * 0)
    if metric.combine is None:
        value, slopes = sum(means) / len(means), [1 / len(means)] * len(means)
    else:
        at = np.array(means)
        value = float(metric.combine(at))
        small_steps = np.diag(1e-6 * np.maximum(abs(at), 1e-3))
        slopes = [(metric.combine(at + step) - value) / step.sum() for step in small_steps]
    influence = reduce(
        np.add, [metric.scale * slope * term.influence for slope, term in zip(slopes, terms, strict=True)]
    )
    # Terms over the same rows count those rows once.
    by_rows = {(mean.by, mean.group): term.counts for mean, term in zip(metric.terms, terms, strict=True)}
    counts = reduce(np.add, by_rows.values())
    value *= metric.scale
    return Side(value if metric.digits is None else round(value, metric.digits), influence, counts)


class _Totals:
    """Sums and counts for each group and cluster, one pass a column."""

    def __init__(self, rows: Mapping[str, pl.Series], groups: Groups | None = None) -> None:
        self.columns = rows
        self._groups = groups or Groups(rows["cluster"])
        self._tables: dict[tuple[str, str], tuple[Floats, Floats]] = {}
        self._arrays: dict[str, Floats] = {}
        self._moves: dict[tuple[str, str], Indices] = {}

    def mean(self, column: str, group: str | None, by: str) -> Side:
        names = self._grouping(by).names
        sums, counts = self._table(column, by)
        if not group:
            sums, counts = sums.sum(axis=0), counts.sum(axis=0)
        elif group in names:
            sums, counts = sums[names.index(group)], counts[names.index(group)]
        else:
            sums = counts = np.zeros(self._groups.width)
        examples = counts.sum()
        if not examples:
            return Side(None, sums, counts)
        mean = float(sums.sum() / examples)
        return Side(mean, (sums - mean * counts) / examples, counts)

    def _table(self, column: str, by: str) -> tuple[Floats, Floats]:
        """The sum and the number of a column's values, as groups by clusters."""
        if (column, by) not in self._tables:
            names, _, cells, counts = self._grouping(by)
            values = self._values(column)
            if values.dtype != bool and np.isnan(values).any():
                is_present = ~np.isnan(values)
                values = np.where(is_present, values, 0.0)
                counts = self._groups.sum(cells, is_present.astype(float), len(names))
            self._tables[column, by] = self._groups.sum(cells, values, len(names)), counts
        return self._tables[column, by]

    def _values(self, column: str) -> Floats:
        """Null is NaN."""
        if column not in self._arrays:
            series = self.columns[column]
            self._arrays[column] = (series.cast(pl.Float64) if series.has_nulls() else series).to_numpy()
        return self._arrays[column]

    def moved(self, term: Mean) -> tuple[int, int]:
        """How many of a term's rows rose, and how many fell."""
        column, group, by = term
        names, groups, _, _ = self._grouping(by)
        if (column, by) not in self._moves:
            new, old = self._values(column), self._values(OLD + column)
            moves = [np.bincount(groups.compress(rows), minlength=len(names)) for rows in (new > old, new < old)]
            self._moves[column, by] = np.array(moves)
        table = self._moves[column, by]
        rose, fell = table.sum(axis=1) if group is None else table[:, names.index(group)]
        return int(rose), int(fell)

    def _grouping(self, by: str) -> _Grouping:
        return self._groups.by(self.columns[by])


def label_codes(labels: pl.Series) -> tuple[pl.Series, Indices]:
    """The distinct labels, and each row's place among them."""
    if isinstance(kind := labels.dtype, pl.Enum):
        return kind.categories, labels.to_physical().to_numpy().astype(np.intp)
    return labels.unique().sort(), labels.rank("dense").to_numpy().astype(np.intp) - 1
