"""Two results' rows side by side, on the examples that they share."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import polars as pl

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.stats.metrics import OLD, Metric
from vlm_rescore.storage.store.store import ROW_LABELS, Store


class Paired(NamedTuple):
    rows: pl.DataFrame
    ours: int
    theirs: int
    """How many examples each result has in all."""

    @property
    def is_whole(self) -> bool:
        return self.rows.height == self.ours == self.theirs


class StoredRows:
    """Reads each result's rows and truth from the store, and keeps the last few."""

    def __init__(self, store: Store) -> None:
        self._rows = lru_cache(maxsize=5)(lambda name, score_id: store.rows(name, score_id, BENCHMARKS[name].columns))
        self._truth = cache(store.truth)

    def rows(self, outcome: ResultOutcome) -> pl.DataFrame | None:
        """None if they were pruned, or are damaged."""
        return self._rows(outcome.benchmark, outcome.score_id)

    def truth(self, outcome: ResultOutcome) -> pl.DataFrame | None:
        return self._truth(outcome.truth_id)

    def paired(self, ours: ResultOutcome, theirs: ResultOutcome) -> Paired | None:
        """Our rows, with their values as `old_<column>`."""
        rows, others = self.rows(ours), self.rows(theirs)
        if rows is None or others is None:
            return None
        values = [name for name in rows.columns if name not in ROW_LABELS and not name.startswith(OLD)]
        mine, other = rows.select(*ROW_LABELS, *values), others.select(pl.col("id", *values).name.prefix(OLD))
        truth, their_truth = self.truth(ours), self.truth(theirs)
        if ours.truth_id == theirs.truth_id and truth is not None:
            shared = mine.hstack(other)
        elif truth is None or their_truth is None:
            keyed = other.with_columns(id=others["id"], cluster=others["cluster"])
            shared = mine.join(keyed, on=["id", "cluster"], maintain_order="left")
        else:
            merit = "iou" if "iou" in rows else "hit"
            sides = (truth.with_columns(iou=rows[merit]), their_truth.with_columns(iou=others[merit]))
            pairs = pair_by_content(*sides, loosely=ours.source != theirs.source)
            shared = mine[pairs["row"]].hstack(other[pairs["their_row"]])
        return Paired(shared, rows.height, others.height)


def covers_whole_splits(shared: pl.DataFrame, all_rows: pl.DataFrame) -> bool:
    """Return whether `shared` has every row that `all_rows` has of the standard splits in `shared`.

    Harnesses divide the splits into files differently, so two results can share whole splits and still differ in size.
    """
    if "split" not in shared or shared["split"].has_nulls():
        return False
    splits = shared["split"].unique().to_list()
    return int(all_rows["split"].cast(pl.String).is_in(splits).sum()) == shared.height


def pair_by_content(ours: pl.DataFrame, theirs: pl.DataFrame, *, loosely: bool) -> pl.DataFrame:
    """`row` and `their_row` of the examples that ask for the same object of the same split in the same words.

    Harnesses spell some expressions differently (`2ND`, `second`). So, `loosely`, an object's remaining rows are also
    paired, in their order, if both sides have as many. So are those of files that word every prompt differently.
    """
    left, right = _content(ours, "row"), _content(theirs, "their_row")
    # Nothing tells two rows of the same words apart. By their IoU, equal answers at least meet each other.
    pairs = _in_order(left.sort("iou"), right.sort("iou"), "group", "object", "expression")
    if loosely or pairs.is_empty():
        left, right = _unpaired(left, pairs, "row"), _unpaired(right, pairs, "their_row")
        pairs = pl.concat([pairs, _in_order(left, right, "group", "object", "rows_of_object")])
    return pairs.sort("row")


def _content(examples: pl.DataFrame, index: str) -> pl.DataFrame:
    words = pl.col("expression").fill_null("").str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]", "")
    return examples.with_row_index(index).select(index, "object", "iou", words, group=pl.coalesce("split", "subset"))


def _unpaired(content: pl.DataFrame, pairs: pl.DataFrame, index: str) -> pl.DataFrame:
    rest = content.join(pairs, on=index, how="anti", maintain_order="left")
    return rest.with_columns(rows_of_object=pl.len().over("group", "object"))


def pool_of(outcome: ResultOutcome) -> str:
    return BENCHMARKS[outcome.benchmark].pool(outcome.dataset)


def _in_order(left: pl.DataFrame, right: pl.DataFrame, *keys: str) -> pl.DataFrame:
    nth = pl.int_range(pl.len()).over(keys).alias("nth")
    return left.with_columns(nth).join(right.with_columns(nth), on=[*keys, "nth"]).select("row", "their_row")


def metrics_by_key(outcome: ResultOutcome, rows: pl.DataFrame) -> dict[tuple[str, str], Metric]:
    return {(metric.view, metric.key): metric for metric in BENCHMARKS[outcome.benchmark].metrics(rows)}
