"""Tests the paired difference between every two results, by their old scores and by their new ones.

A paired standard error is proportional to the distance between two vectors with an entry for each image. So each result
is read once, and results on the same examples are compared as the rows of one matrix.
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
from vlm_rescore.stats.metrics import OLD, Metric, MetricValue, old_and_new_values
from vlm_rescore.storage.store.store import Store


class Differences(NamedTuple):
    """Arrays with each pair's two scores and the test of the first minus the second. A missing value is NaN."""

    first: Floats
    second: Floats
    margins: Floats
    p_values: Floats


class PairTests(NamedTuple):
    """The tests of one metric, on one set of examples."""

    result_score: ResultScore
    """The score of one of the results, which gives the metric's name and units."""
    pairs: list[tuple[ResultOutcome, ResultOutcome]]
    examples: int
    old: Differences
    new: Differences


@dataclass
class _Block:
    """Results whose rows are the same examples in the same order."""

    labels: pl.DataFrame
    """All rows of the first result, which give every example's cluster and subset."""
    truth: pl.DataFrame | None
    columns: list[str]
    """The columns of per-row scores that the metrics use."""
    result_scores: dict[str, ResultScore] = field(default_factory=dict)
    """For each metric, the score of the first result that has it."""
    outcomes: list[ResultOutcome] = field(default_factory=list)
    values: list[pl.DataFrame] = field(default_factory=list)
    """Those columns for each of `outcomes`."""

    @cached_property
    def keys(self) -> pl.DataFrame | None:
        """The key of each example's content. It is worked out once, since a block is paired with every other."""
        return None if self.truth is None else content_keys(self.truth)

    @property
    def splits(self) -> set[str | None]:
        """The standard splits of the block's scores. None stands for examples outside the standard splits."""
        return {result_score.score.split for result_score in self.result_scores.values()}


class PairTester:
    """Runs the paired tests, and collects warnings about results that share few or no examples."""

    def __init__(self, store: Store) -> None:
        self._store, self._stored = store, StoredRows(store)
        self.warnings: list[ComparisonWarning] = []

    def tests(
        self, results: Mapping[ResultOutcome, Sequence[ResultScore]], base_ids: Collection[Identity] = ()
    ) -> Iterator[PairTests]:
        """Yield the paired tests of every two results that share examples.

        With `base_ids`, only those baselines are tested against all the others. A pool holds results that can have
        examples in common, and a block those that have exactly the same examples.
        """
        pools: dict[str, dict[ResultOutcome, Sequence[ResultScore]]] = defaultdict(dict)
        for outcome, result_scores in results.items():
            pools[pool_of(outcome)][outcome] = result_scores
        for pool in pools.values():
            if len(pool) < 2:
                continue
            for ours, theirs in combinations_with_replacement(self._read_blocks(pool), 2):
                # A split of None stands for examples outside the standard splits, which may overlap with any others.
                has_unknown_split = None in ours.splits or None in theirs.splits
                may_share_examples = has_unknown_split or not ours.splits.isdisjoint(theirs.splits)
                index_pairs = _pairs_to_test(ours, theirs, base_ids)
                if index_pairs and may_share_examples:
                    yield from self._test_blocks(ours, theirs, index_pairs)

    def _read_blocks(self, results: Mapping[ResultOutcome, Sequence[ResultScore]]) -> list[_Block]:
        """Read the results' per-row scores, and group them into blocks of results with the same examples.

        A result whose rows are gone is left out with a warning.
        """
        blocks: dict[Hashable, _Block] = {}
        for outcome, result_scores in results.items():
            block_and_rows = self._find_or_add_block(outcome, blocks)
            if block_and_rows is None:
                self.warnings.append(RowsAreGone(outcome.title, "other runs"))
                continue
            block, rows = block_and_rows
            block.outcomes.append(outcome)
            block.values.append(_with_old_values(rows.select(block.columns)))
            by_metric = {result_score.score.metric: result_score for result_score in result_scores}
            block.result_scores = by_metric | block.result_scores  # each metric keeps its first result's score
        return list(blocks.values())

    def _find_or_add_block(
        self, outcome: ResultOutcome, blocks: dict[Hashable, _Block]
    ) -> tuple[_Block, pl.DataFrame] | None:
        """Return the block of results with the same examples as this one, and this result's per-row scores.

        The block is added to `blocks` if it is new. Return None if the result's rows are gone from the store.
        """
        truth_key = outcome.benchmark, outcome.truth_id
        if truth_key in blocks:  # The block already has the ids, images and subsets, so only the scores are read.
            block = blocks[truth_key]
            scores = self._store.columns(outcome.benchmark, outcome.score_id or "", block.columns)
            return None if scores is None else (block, scores)
        rows = self._stored.rows(outcome)
        if rows is None:
            return None
        truth = self._stored.truth(outcome)
        if truth is None:  # Without stored ground truth, examples are identified by their ids and images (`cluster`).
            rows = rows.sort("id")
            key: Hashable = outcome.benchmark, rows.select("id", "cluster").write_csv()
        else:
            key = truth_key
        if key not in blocks:
            blocks[key] = _Block(_with_coded_clusters(rows), truth, _columns_of_metrics(outcome, rows))
        return blocks[key], rows

    def _test_blocks(self, ours: _Block, theirs: _Block, index_pairs: Sequence[tuple[int, int]]) -> Iterator[PairTests]:
        """Yield each metric's paired tests, before and after rescoring, on the examples that two blocks share.

        A block holds results with the same examples. Each index pair selects one result of `ours` and one of `theirs`.
        A warning is recorded if the blocks share only part of a split, or nothing of a split that both are on.
        """
        our_rows, their_rows = _shared_rows(ours, theirs)
        if not len(our_rows):
            if ours.splits & theirs.splits:
                self.warnings.append(NothingShared(ours.outcomes[0].title, theirs.outcomes[0].title))
            return
        labels = ours.labels[our_rows]  # These give the image, split and subset of each shared example.
        is_whole = labels.height == ours.labels.height == theirs.labels.height
        metrics = _shared_metrics(ours, theirs, labels, is_whole=is_whole)
        if not metrics:
            return
        pairs = [(ours.outcomes[our_index], theirs.outcomes[their_index]) for our_index, their_index in index_pairs]
        if not is_whole and not all(covers_whole_splits(labels, block.labels) for block in (ours, theirs)):
            sizes = ours.labels.height, theirs.labels.height, labels.height
            our_result, their_result = pairs[0]
            self.warnings.append(PartlyShared(our_result.title, their_result.title, *sizes))

        # `tables` has each result's per-row scores on the shared examples. `firsts` and `seconds` index into it.
        tables = [table[our_rows] for table in ours.values]
        firsts, seconds = np.array(index_pairs).T
        if theirs is not ours:
            tables += [table[their_rows] for table in theirs.values]
            seconds = seconds + len(ours.values)
        values_by_result = list(old_and_new_values(labels, tables, list(metrics.values())))
        for metric_index, (result_score, metric) in enumerate(metrics.items()):
            old, new = zip(*(values[metric_index] for values in values_by_result), strict=True)
            examples = int(max(value.counts.sum() for value in new))
            old_tests = _test_differences(old, metric, firsts, seconds)
            new_tests = _test_differences(new, metric, firsts, seconds)
            yield PairTests(result_score, pairs, examples, old_tests, new_tests)


def _pairs_to_test(ours: _Block, theirs: _Block, base_ids: Collection[Identity]) -> list[tuple[int, int]]:
    """Return each pair of results once, as an index into the `outcomes` of each side.

    With `base_ids`, only the pairs in which exactly one result is a baseline are returned.
    """
    return [
        (our_index, their_index)
        for our_index, first in enumerate(ours.outcomes)
        for their_index, second in enumerate(theirs.outcomes)
        if (ours is not theirs or our_index < their_index)
        and (not base_ids or (first.identity in base_ids) != (second.identity in base_ids))
    ]


def _shared_metrics(ours: _Block, theirs: _Block, labels: pl.DataFrame, *, is_whole: bool) -> dict[ResultScore, Metric]:
    """Return the metric of each of our scores that both sides can compute on their shared rows, `labels`.

    `is_whole` says that the shared rows are all the rows of both sides.
    """
    available = metrics_by_key(ours.outcomes[0], labels)
    shared = {}
    for result_score in ours.result_scores.values():
        score = result_score.score
        metric = available.get((score.view, score.metric))
        # A score of the whole corpus cannot be computed again on a part of the rows.
        if metric is None or not (is_whole or metric.by_row):
            continue
        has_columns = all(term.column in theirs.columns for term in metric.terms)
        # A split of None stands for examples outside the standard splits, which may overlap with any others.
        may_have_split = score.split is None or not theirs.splits.isdisjoint({score.split, None})
        if has_columns and may_have_split:
            shared[result_score] = metric
    return shared


def _columns_of_metrics(outcome: ResultOutcome, rows: pl.DataFrame) -> list[str]:
    """Return the names of the columns that the official metrics use, with their old versions."""
    metrics = [metric for metric in BENCHMARKS[outcome.benchmark].metrics(rows) if metric.view == "official"]
    columns = sorted({term.column for metric in metrics for term in metric.terms})
    return [name for column in columns for name in (column, OLD + column) if name in rows]


def _with_coded_clusters(rows: pl.DataFrame) -> pl.DataFrame:
    """Turn the clusters' names into an enum, so that they are not sorted again for every pairing of the block."""
    clusters = rows["cluster"].cast(pl.String)
    return rows.with_columns(clusters.cast(pl.Enum(clusters.unique().sort())))


def _with_old_values(values: pl.DataFrame) -> pl.DataFrame:
    """Fill each empty column of old scores with the new scores, as `compare` does for a result that had none."""
    empty = [column.name for column in values if column.name.startswith(OLD) and column.null_count() == len(column)]
    return values.with_columns(pl.col(name.removeprefix(OLD)).alias(name) for name in empty)


def _shared_rows(ours: _Block, theirs: _Block) -> tuple[Indices, Indices]:
    """Return the row numbers, on each side, of the examples that both have.

    Examples are matched by content or, without stored ground truth, by id and image (`cluster`). Results of different
    harnesses are matched loosely, since harnesses spell some expressions differently.
    """
    if ours is theirs:
        return np.arange(ours.labels.height), np.arange(ours.labels.height)
    if ours.keys is None or theirs.keys is None:
        left, right = (block.labels.select(pl.col("id", "cluster").cast(pl.String)) for block in (ours, theirs))
        pairs = left.with_row_index("row").join(right.with_row_index("their_row"), on=["id", "cluster"])
    else:
        pairs = pair_by_content(ours.keys, theirs.keys, loosely=ours.outcomes[0].source != theirs.outcomes[0].source)
    return pairs["row"].to_numpy(), pairs["their_row"].to_numpy()


def _test_differences(results: Sequence[MetricValue], metric: Metric, firsts: Indices, seconds: Indices) -> Differences:
    """Return the paired tests of `results[firsts]` minus `results[seconds]`.

    The standard errors are clustered. A result's `influence` is each cluster's contribution to the error of its score.
    """
    values = np.array([result.value for result in results], float)
    has_examples = np.any([result.counts > 0 for result in results], axis=0)
    influences = np.array([result.influence[has_examples] for result in results])
    # A score of the whole corpus (one that is not `by_row`) has no standard error.
    errors = statistics.paired_errors(influences, firsts, seconds) if metric.by_row else np.full(len(firsts), np.nan)
    # Rounding removes floating-point noise, so that equal scores differ by exactly 0.
    deltas = np.round(values[firsts] - values[seconds], statistics.TIE_DECIMALS + 2)
    errors[np.isnan(deltas)] = np.nan
    clusters = np.full(len(firsts), float(influences.shape[1]))
    margins, p_values = statistics.margins(errors, clusters), statistics.p_values(deltas, errors, clusters)
    return Differences(values[firsts], values[seconds], margins, p_values)
