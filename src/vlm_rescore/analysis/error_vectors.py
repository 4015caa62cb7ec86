"""Reduces each score to a vector, from which the report page computes any two results' paired interval.

The standard error of a paired difference is proportional to the distance between two vectors that have an entry for
each cluster of examples. One vector for each result therefore replaces a table of all pairs.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vlm_rescore.analysis.pairing import StoredRows, metrics_by_key
from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore, View
from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import Mean, influences, label_codes
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.store.store import Store


class Vector(NamedTuple):
    """One score's value for each cluster of examples."""

    examples: str
    """A key that is equal for vectors whose entries refer to the same clusters."""
    entries: NDArray[Any]
    """Each cluster's contribution to the score's error or, if `sizes` is given, the sum of its per-row scores."""
    sizes: Indices | None = None
    """The number of examples in each cluster."""


class Block(NamedTuple):
    """The vectors of results on the same examples.

    The margin of b minus a is `scales[b] * norm(vectors[b] - vectors[a])`.
    """

    members: list[int]
    """The index of each result among the scores that were given to `make_blocks`."""
    vectors: NDArray[np.uint8] | NDArray[np.float32]
    scales: list[float]
    sizes: Indices | None
    """The size of each cluster, if the vectors hold counts of hits, which take far less space.

    The difference of the two scores times `sizes` must then be subtracted before taking the norm.
    """
    critical_t: float
    """The number of standard errors in a margin."""


def read_vectors(
    store: Store, wanted: Sequence[tuple[ResultOutcome, Sequence[MetricScore]]]
) -> dict[MetricScore, Vector]:
    """Return a vector for each wanted score, with an entry for each cluster of examples, such as one image's.

    The standard error of a paired difference is computed from two such vectors. A score has none if its rows are gone
    or it has no standard error.
    """
    stored_rows, by_truth = StoredRows(store), defaultdict(list)
    vectors: dict[MetricScore, Vector] = {}
    for outcome, scores in wanted:
        with_errors = [score for score in scores if score.se is not None]
        by_truth[outcome.benchmark, outcome.truth_id].append((outcome, with_errors))
    for (_, truth_id), results in by_truth.items():
        if truth_id:  # results on the same ground truth have their rows in one order, which allows a faster way
            vectors.update(_sum_vectors(store, stored_rows, results))
        else:
            vectors.update(_influence_vectors(stored_rows, results))
    return vectors


def make_blocks(scores: Sequence[MetricScore], vectors: dict[MetricScore, Vector]) -> Iterator[Block]:
    """Yield, for each set of examples that two or more scores share, the data for their paired 95% intervals.

    `scores` are several results' scores on one metric. Their `vectors` have an entry for each cluster of examples, and
    the standard error of a difference is proportional to the distance between two vectors.

    Counts of hits take only a byte each, so they are yielded as they are, with their clusters' sizes. Other vectors are
    rotated into fewer dimensions to save space.
    """
    by_examples: dict[str, list[int]] = defaultdict(list)
    for index, score in enumerate(scores):
        if score in vectors:
            by_examples[vectors[score].examples].append(index)
    for members in by_examples.values():
        if len(members) < 2:
            continue
        first = scores[members[0]]
        sizes = vectors[first].sizes  # only vectors of sums have the number of examples in each cluster
        matrix = np.array([vectors[scores[index]].entries for index in members])
        clusters = np.array([scores[index].clusters for index in members], float)
        # A scale turns a distance into half an interval: Student's t times the correction for few clusters.
        scales = statistics.margins(np.sqrt(clusters / (clusters - 1)), clusters)
        critical_t = float(statistics.margins(np.ones(1), clusters[:1])[0])
        are_hit_counts = sizes is not None and matrix.dtype == np.uint8
        if are_hit_counts:  # these remain sums, so their scales also divide by `n`, the number of examples
            yield Block(members, matrix, (scales / first.n).tolist(), sizes, critical_t)
            continue
        if sizes is not None:  # turn each cluster's sum into its contribution to the error of the mean
            matrix = (matrix - matrix.sum(axis=1, keepdims=True) * sizes / first.n) / first.n
        # A rotation keeps all distances, and leaves no more entries than there are results.
        rotated = np.asarray(np.linalg.qr(matrix.T, mode="r"), np.float32).T
        yield Block(members, rotated, scales.tolist(), sizes=None, critical_t=critical_t)


def _influence_vectors(
    stored_rows: StoredRows, results: Sequence[tuple[ResultOutcome, list[MetricScore]]]
) -> Iterator[tuple[MetricScore, Vector]]:
    """Yield each score with its clusters' contributions to its error. This works for any metric, but reads all rows."""
    for outcome, scores in results:
        rows = stored_rows.rows(outcome)
        if rows is not None:
            # Two vectors can be compared only if they have this key in common: the same examples in the same clusters.
            key = hashlib.sha256(rows.select("id", "cluster").sort("id").write_csv().encode()).hexdigest()
            metrics = metrics_by_key(outcome, rows)
            scores = [score for score in scores if (score.view, score.metric) in metrics]
            shares = influences(rows, [metrics[score.view, score.metric] for score in scores])
            yield from ((score, Vector(key, share)) for score, share in zip(scores, shares, strict=True))


class _SumPlan(NamedTuple):
    """How to sum one metric's column by cluster, for any result on one ground truth."""

    column: str
    rows: Indices
    """The rows that the metric covers, sorted by cluster."""
    starts: Indices
    """The position in `rows` at which each cluster starts."""
    empty_vector: Vector
    """A vector with no entries yet, but with their type."""


def _sum_vectors(
    store: Store, stored_rows: StoredRows, results: Sequence[tuple[ResultOutcome, list[MetricScore]]]
) -> Iterator[tuple[MetricScore, Vector]]:
    """Yield each score with its vector of one entry per cluster of examples, for results that share one ground truth.

    If a metric is simply the mean of one column, only that column is read, and the entries are its sums over each
    image. For other metrics, the entries are the contributions to the score's error.
    """
    first, _ = results[0]
    truth = stored_rows.truth(first)
    # All these results list the same examples in the same order, so one result's rows show the layout of all.
    rows_of_each_result = (stored_rows.rows(outcome) for outcome, _ in results)
    any_rows = next((rows for rows in rows_of_each_result if rows is not None), None)
    if truth is None or any_rows is None:  # they are no longer in the store
        return
    simple_means = _simple_means(first, any_rows)
    for outcome, scores in results:
        if other_scores := [score for score in scores if (score.view, score.metric) not in simple_means]:
            yield from _influence_vectors(stored_rows, [(outcome, other_scores)])
    # `truth` has each example's `image` name and a key for its target `object`. Harnesses agree only on the latter,
    # so each image is identified by the smallest key of its objects.
    images = truth.select(pl.col("object").min().over("image")).to_series()
    score_by_metric = {(score.view, score.metric): score for _, scores in results for score in scores}
    plans = {
        key: _plan_sum(score, simple_means[key], any_rows, images)
        for key, score in score_by_metric.items()
        if key in simple_means
    }
    yield from _read_image_sums(store, results, plans)


def _read_image_sums(
    store: Store,
    results: Sequence[tuple[ResultOutcome, list[MetricScore]]],
    plans: Mapping[tuple[View, str], _SumPlan],
) -> Iterator[tuple[MetricScore, Vector]]:
    """Yield each score whose metric is in `plans`, with a vector of the sums of its per-row scores over each image.

    `plans` says, for each view and metric, which column to read and which of its rows belong to each image. Results
    whose rows are no longer in the store are skipped.
    """
    names = sorted({plan.column for plan in plans.values()})

    def read_sums(result: tuple[ResultOutcome, list[MetricScore]]) -> list[tuple[MetricScore, Vector]]:
        outcome, scores = result
        table = store.columns(outcome.benchmark, outcome.score_id or "", names)
        if table is None:
            return []
        values = {name: table[name].to_numpy() for name in names}
        vectors = []
        for score in scores:
            if (score.view, score.metric) in plans:
                column, rows, starts, empty_vector = plans[score.view, score.metric]
                sums = np.add.reduceat(values[column][rows], starts, dtype=empty_vector.entries.dtype)
                vectors.append((score, empty_vector._replace(entries=sums)))
        return vectors

    for vectors in concurrently(read_sums, results):
        yield from vectors


def _simple_means(outcome: ResultOutcome, rows: pl.DataFrame) -> dict[tuple[str, str], Mean]:
    """Return, by view and name, the result's metrics that are the mean of one column of `rows` that has no nulls."""
    simple_means = {}
    for key, metric in metrics_by_key(outcome, rows).items():
        means = metric.terms  # Each metric is computed from the means of some columns.
        if len(means) == 1 and not rows[means[0].column].has_nulls():
            simple_means[key] = means[0]
    return simple_means


def _plan_sum(score: MetricScore, mean: Mean, any_rows: pl.DataFrame, images: pl.Series) -> _SumPlan:
    """Return the row order and offsets with which `np.add.reduceat` sums the column of `mean` over each image.

    `any_rows` holds the rows of any one result on this ground truth, and `images` identifies each row's image. An empty
    vector is returned with them, for the sums to be put into.
    """
    # A mean covers either one group of examples, such as a subset, or all of them.
    rows = np.flatnonzero((any_rows[mean.by] == mean.group).to_numpy()) if mean.group else np.arange(any_rows.height)
    _, image_of_row = label_codes(images.gather(rows))
    sizes = np.bincount(image_of_row)
    sums_fit_a_byte = any_rows[mean.column].dtype == pl.Boolean and sizes.max() < 256
    dtype = np.uint8 if sums_fit_a_byte else np.float64
    # Only vectors with equal keys are compared, so the key covers the examples and the number in each image.
    key = f"{score.example_set} {hash(sizes.tobytes())}"
    empty_vector = Vector(key, entries=np.empty(0, dtype), sizes=sizes)
    starts = sizes.cumsum() - sizes
    return _SumPlan(mean.column, rows=rows[image_of_row.argsort()], starts=starts, empty_vector=empty_vector)
