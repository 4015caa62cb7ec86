"""What it takes to give any two results' paired interval later, without their rows.

A paired standard error is the distance between two vectors, each of which has an entry for every cluster. So one vector
a result stands in for a table of all pairs.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vlm_rescore.analysis.pairing import StoredRows, metrics_by_key
from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import influences, label_codes
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.store.store import Store


class Vector(NamedTuple):
    examples: str
    """Equal for vectors whose entries are of the same clusters."""
    entries: NDArray[Any]
    """Each cluster's share of the figure's error or, with `sizes`, its sum over the cluster's examples."""
    sizes: Indices | None = None


class Block(NamedTuple):
    """Results on the same examples. The margin of b minus a is `scales[b] * norm(vectors[b] - vectors[a])`."""

    members: list[int]
    """Their places among the scores that were given."""
    vectors: NDArray[np.uint8] | NDArray[np.float32]
    scales: list[float]
    sizes: Indices | None
    """With these the vectors count hits, which takes far less room. `difference * sizes` is then taken off first."""
    critical_t: float
    """A margin is this many standard errors."""


def vectors_of(
    store: Store, wanted: Sequence[tuple[ResultOutcome, Sequence[MetricScore]]]
) -> dict[MetricScore, Vector]:
    """A score whose rows are gone, or that has no error, has no vector."""
    rows, by_truth = StoredRows(store), defaultdict(list)
    found: dict[MetricScore, Vector] = {}
    for outcome, scores in wanted:
        with_errors = [score for score in scores if score.se is not None]
        by_truth[outcome.benchmark, outcome.truth_id].append((outcome, with_errors))
    for (_, truth_id), results in by_truth.items():
        found.update(_sums(store, rows, results) if truth_id else _influences(rows, results))
    return found


def blocks(scores: Sequence[MetricScore], vectors: dict[MetricScore, Vector]) -> Iterator[Block]:
    """`scores` are several results' on one metric."""
    alike: dict[str, list[int]] = defaultdict(list)
    for place, score in enumerate(scores):
        if score in vectors:
            alike[vectors[score].examples].append(place)
    for members in alike.values():
        if len(members) < 2:
            continue
        first, matrix = scores[members[0]], np.array([vectors[scores[place]].entries for place in members])
        clusters, sizes = np.array([scores[place].clusters for place in members], float), vectors[first].sizes
        scales = statistics.margins(np.sqrt(clusters / (clusters - 1)), clusters)
        critical_t = float(statistics.margins(np.ones(1), clusters[:1])[0])
        if sizes is not None and matrix.dtype == np.uint8:
            yield Block(members, matrix, (scales / first.n).tolist(), sizes, critical_t)
            continue
        if sizes is not None:
            matrix = (matrix - matrix.sum(axis=1, keepdims=True) * sizes / first.n) / first.n
        # A rotation keeps all distances, and leaves no more entries than there are results.
        rotated = np.asarray(np.linalg.qr(matrix.T, mode="r"), np.float32).T
        yield Block(members, rotated, scales.tolist(), None, critical_t)


def _influences(
    stored: StoredRows, results: Sequence[tuple[ResultOutcome, list[MetricScore]]]
) -> Iterator[tuple[MetricScore, Vector]]:
    for outcome, scores in results:
        rows = stored.rows(outcome)
        if rows is not None:
            examples = hashlib.sha256(rows.select("id", "cluster").sort("id").write_csv().encode()).hexdigest()
            metrics = metrics_by_key(outcome, rows)
            scores = [score for score in scores if (score.view, score.metric) in metrics]
            shares = influences(rows, [metrics[score.view, score.metric] for score in scores])
            yield from ((score, Vector(examples, share)) for score, share in zip(scores, shares, strict=True))


def _sums(
    store: Store, stored: StoredRows, results: Sequence[tuple[ResultOutcome, list[MetricScore]]]
) -> Iterator[tuple[MetricScore, Vector]]:
    """Results on one truth have their rows in one order, so only a column or two of each is read."""
    first, scores = results[0]
    truth = stored.truth(first)
    all_rows = (stored.rows(outcome) for outcome, _ in results)
    labels = next((rows for rows in all_rows if rows is not None), None)
    if truth is None or labels is None or not scores:
        return
    # Harnesses name an image differently. By their objects, which all name alike, images come in one order.
    images = truth.select(pl.col("object").min().over("image")).to_series()
    metrics, plans = metrics_by_key(first, labels), {}
    plain = {key for key, one in metrics.items() if len(one.terms) == 1 and not labels[one.terms[0].column].has_nulls()}
    others = [(outcome, [one for one in own if (one.view, one.metric) not in plain]) for outcome, own in results]
    yield from _influences(stored, [result for result in others if result[1]])
    for score in (one for one in scores if (one.view, one.metric) in plain):
        column, group, by = metrics[score.view, score.metric].terms[0]
        chosen = np.flatnonzero((labels[by] == group).to_numpy()) if group else np.arange(labels.height)
        clusters = label_codes(images.gather(chosen))[1]
        sizes, by_cluster = np.bincount(clusters), chosen[clusters.argsort()]
        kind = np.uint8 if labels[column].dtype == pl.Boolean and sizes.max() < 256 else np.float64
        alike = Vector(f"{score.example_set} {hash(sizes.tobytes())}", np.empty(0, kind), sizes)
        plans[score.view, score.metric] = column, by_cluster, sizes.cumsum() - sizes, alike
    names = sorted({column for column, *_ in plans.values()})

    def read(result: tuple[ResultOutcome, list[MetricScore]]) -> list[tuple[MetricScore, Vector]]:
        outcome, own = result
        table = store.columns(outcome.benchmark, outcome.score_id or "", names)
        if table is None:
            return []
        values, vectors = {name: table[name].to_numpy() for name in names}, []
        for score in (one for one in own if (one.view, one.metric) in plain):
            column, by_cluster, starts, alike = plans[score.view, score.metric]
            sums = np.add.reduceat(values[column][by_cluster], starts, dtype=alike.entries.dtype)
            vectors.append((score, alike._replace(entries=sums)))
        return vectors

    for vectors in concurrently(read, results):
        yield from vectors
