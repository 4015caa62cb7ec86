"""The paired difference of every two results, by their old scores and by their new.

A paired standard error is the distance between two vectors with an entry for each image. So each result is read once,
and results on the same examples are compared as the rows of one matrix.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.analysis.pairing import (
    StoredRows,
    content_keys,
    covers_whole_splits,
    metrics_by_key,
    pair_by_content,
    pool_of,
)
from vlm_rescore.analysis.selection import ResultScore
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import NothingShared, PartlyShared, RowsAreGone
from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import OLD, Metric, Side, sides
from vlm_rescore.storage.store.store import Store


class Differences(NamedTuple):
    """For each pair: its two scores, and the test of the first minus the second. NaN where there is none."""

    first: Floats
    second: Floats
    margins: Floats
    p_values: Floats


class PairTests(NamedTuple):
    """The tests of one metric, on one set of examples."""

    figure: ResultScore
    """Of one of the results, for the metric's name and units."""
    pairs: list[tuple[ResultOutcome, ResultOutcome]]
    examples: int
    old: Differences
    new: Differences


@dataclass
class _Block:
    """Results whose rows are the same examples in the same order."""

    labels: pl.DataFrame
    """All rows of the first result."""
    truth: pl.DataFrame | None
    columns: list[str]
    figures: dict[str, ResultScore] = field(default_factory=dict)
    outcomes: list[ResultOutcome] = field(default_factory=list)
    values: list[pl.DataFrame] = field(default_factory=list)

    @cached_property
    def keys(self) -> pl.DataFrame | None:
        """The key of each example's content. It is worked out once, since a block is paired with every other."""
        return None if self.truth is None else content_keys(self.truth)

    @property
    def splits(self) -> set[str | None]:
        return {figure.score.split for figure in self.figures.values()}


class PairTester:
    def __init__(self, store: Store) -> None:
        self._store, self._stored = store, StoredRows(store)
        self.warnings: list[ComparisonWarning] = []

    def tests(
        self, results: Mapping[ResultOutcome, Sequence[ResultScore]], against: Collection[Identity] = ()
    ) -> Iterator[PairTests]:
        """Test every two results that share examples or, with `against`, those pairs that have one of them."""
        pools: dict[str, dict[ResultOutcome, Sequence[ResultScore]]] = defaultdict(dict)
        for outcome, figures in results.items():
            pools[pool_of(outcome)][outcome] = figures
        for own in pools.values():
            for ours, theirs in combinations_with_replacement(self._blocks(own) if len(own) > 1 else [], 2):
                places = [
                    (one, other)
                    for one, first in enumerate(ours.outcomes)
                    for other, second in enumerate(theirs.outcomes)
                    if (ours is not theirs or one < other)
                    and (not against or (first.identity in against) != (second.identity in against))
                ]
                if places and (ours.splits & theirs.splits or None in ours.splits | theirs.splits):
                    yield from self._between(ours, theirs, places)

    def _blocks(self, results: Mapping[ResultOutcome, Sequence[ResultScore]]) -> list[_Block]:
        blocks: dict[Hashable, _Block] = {}
        for outcome, figures in results.items():
            key: Hashable = outcome.benchmark, outcome.truth_id
            if key in blocks:  # its labels are known, so a column or two is all that must be read
                rows = self._store.columns(outcome.benchmark, outcome.score_id or "", blocks[key].columns)
            elif (rows := self._stored.rows(outcome)) is not None:
                truth = self._stored.truth(outcome)
                if truth is None:  # the rows themselves must then tell which results have the same examples
                    rows = rows.sort("id")
                    key = outcome.benchmark, rows.select("id", "cluster").write_csv()
                if key not in blocks:
                    blocks[key] = _Block(rows, truth, _columns_of_metrics(outcome, rows))
            if rows is None:
                self.warnings.append(RowsAreGone(outcome.title, "other runs"))
                continue
            block = blocks[key]
            block.outcomes.append(outcome)
            block.values.append(_with_old_values(rows.select(block.columns)))
            block.figures = {figure.score.metric: figure for figure in figures} | block.figures
        return list(blocks.values())

    def _between(self, ours: _Block, theirs: _Block, places: Sequence[tuple[int, int]]) -> Iterator[PairTests]:
        our_rows, their_rows = _shared_rows(ours, theirs)
        if not len(our_rows):
            if ours.splits & theirs.splits:
                self.warnings.append(NothingShared(ours.outcomes[0].title, theirs.outcomes[0].title))
            return
        labels, first = ours.labels[our_rows], ours.outcomes[0]
        is_whole = labels.height == ours.labels.height == theirs.labels.height
        usable = {key: metric for key, metric in metrics_by_key(first, labels).items() if is_whole or metric.by_row}
        wanted = {
            figure: usable[figure.score.view, figure.score.metric]
            for figure in ours.figures.values()
            if (figure.score.view, figure.score.metric) in usable
            and all(term.column in theirs.columns for term in usable[figure.score.view, figure.score.metric].terms)
            and (figure.score.split is None or theirs.splits & {figure.score.split, None})
        }
        if not wanted:
            return
        if not is_whole and not all(covers_whole_splits(labels, block.labels) for block in (ours, theirs)):
            one, other = ours.outcomes[places[0][0]], theirs.outcomes[places[0][1]]
            sizes = ours.labels.height, theirs.labels.height, labels.height
            self.warnings.append(PartlyShared(one.title, other.title, *sizes))
        values = [own[our_rows] for own in ours.values]
        offset = 0 if ours is theirs else len(values)
        values += [] if ours is theirs else [own[their_rows] for own in theirs.values]
        firsts, seconds = np.array(places).T
        pairs = [(ours.outcomes[one], theirs.outcomes[other]) for one, other in places]
        evaluated = zip(*sides(labels, values, list(wanted.values())), strict=True)
        for (figure, metric), results in zip(wanted.items(), evaluated, strict=True):
            old, new = (_differences(own, metric, firsts, seconds + offset) for own in zip(*results, strict=True))
            yield PairTests(figure, pairs, int(max(side.counts.sum() for _, side in results)), old, new)


def _columns_of_metrics(outcome: ResultOutcome, rows: pl.DataFrame) -> list[str]:
    metrics = [metric for metric in BENCHMARKS[outcome.benchmark].metrics(rows) if metric.view == "official"]
    columns = sorted({term.column for metric in metrics for term in metric.terms})
    return [name for column in columns for name in (column, OLD + column) if name in rows]


def _with_old_values(values: pl.DataFrame) -> pl.DataFrame:
    """A result with no earlier scores keeps its new ones as its old, as it does in `compare`."""
    empty = [column.name for column in values if column.name.startswith(OLD) and column.null_count() == len(column)]
    return values.with_columns(pl.col(name.removeprefix(OLD)).alias(name) for name in empty)


def _shared_rows(ours: _Block, theirs: _Block) -> tuple[Indices, Indices]:
    if ours is theirs:
        return np.arange(ours.labels.height), np.arange(ours.labels.height)
    if ours.keys is None or theirs.keys is None:
        left, right = (block.labels.select(pl.col("id", "cluster").cast(pl.String)) for block in (ours, theirs))
        pairs = left.with_row_index("row").join(right.with_row_index("their_row"), on=["id", "cluster"])
    else:
        pairs = pair_by_content(ours.keys, theirs.keys, loosely=ours.outcomes[0].source != theirs.outcomes[0].source)
    return pairs["row"].to_numpy(), pairs["their_row"].to_numpy()


def _differences(results: Sequence[Side], metric: Metric, firsts: Indices, seconds: Indices) -> Differences:
    values = np.array([side.value for side in results], float)
    has_examples = np.any([side.counts > 0 for side in results], axis=0)
    influences = np.array([side.influence[has_examples] for side in results])
    errors = statistics.paired_errors(influences, firsts, seconds) if metric.by_row else np.full(len(firsts), np.nan)
    deltas = np.round(values[firsts] - values[seconds], statistics.TIE_DECIMALS + 2)
    errors[np.isnan(deltas)] = np.nan
    clusters = np.full(len(firsts), float(influences.shape[1]))
    margins, p_values = statistics.margins(errors, clusters), statistics.p_values(deltas, errors, clusters)
    return Differences(values[firsts], values[seconds], margins, p_values)
