"""Reads results' per-row scores, and lines two results up on the examples that they share."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.stats.metrics import OLD, Metric
from vlm_rescore.storage.store.packs import ROW_LABELS
from vlm_rescore.storage.store.store import Store


class Paired(NamedTuple):
    """Two results' rows side by side, with the total number of examples that each result has."""

    rows: pl.DataFrame
    ours: int
    theirs: int

    @property
    def is_whole(self) -> bool:
        """Whether the two results have exactly the same examples."""
        return self.rows.height == self.ours == self.theirs


class StoredRows:
    """Reads results' per-row scores and ground truth from the store.

    Statistics need neither the answers nor the predicted coordinates, which are about half of the data. They are read
    only if `with_answers` is set.
    """

    def __init__(self, store: Store, *, with_answers: bool = False) -> None:
        self._store, self._with_answers = store, with_answers
        self._truth = cache(store.truth)  # hundreds of results share a few tables of ground truth

    def rows(self, outcome: ResultOutcome) -> pl.DataFrame | None:
        """Return a result's per-row scores, or None if they were pruned or are damaged."""
        columns = BENCHMARKS[outcome.benchmark].columns
        if not self._with_answers:  # statistics need neither answers nor predictions, which are about half of the data
            columns = {name: kind for name, kind in columns.items() if not name.startswith(("answer", "predict"))}
        return self._store.rows(outcome.benchmark, outcome.score_id or "", columns)

    def truth(self, outcome: ResultOutcome) -> pl.DataFrame | None:
        """Return a result's table of ground truth, or None if the store has none."""
        return self._truth(outcome.truth_id)

    def paired(self, ours: ResultOutcome, theirs: ResultOutcome) -> Paired | None:
        """Return our rows on the shared examples, with the other result's values added as `old_<column>`.

        Rows are paired by position if the results have the same ground truth, by id if either's ground truth is missing
        from the store, and otherwise by their object and wording. Return None if the rows of either result are gone.
        """
        rows, their_rows = self.rows(ours), self.rows(theirs)
        if rows is None or their_rows is None:
            return None
        value_columns = [name for name in rows.columns if name not in ROW_LABELS and not name.startswith(OLD)]
        our_side = rows.select(*ROW_LABELS, *value_columns)
        their_side = their_rows.select(pl.col("id", *value_columns).name.prefix(OLD))
        truth, their_truth = self.truth(ours), self.truth(theirs)
        if ours.truth_id == theirs.truth_id and truth is not None:
            shared = our_side.hstack(their_side)
        elif truth is None or their_truth is None:
            # `cluster` is the group that an example belongs to, usually its image, and must match too.
            keyed = their_side.with_columns(id=their_rows["id"], cluster=their_rows["cluster"])
            shared = our_side.join(keyed, on=["id", "cluster"], maintain_order="left")
        else:
            # Rows that ask for the same object in the same words are paired in the order of their scores.
            quality = "iou" if "iou" in rows else "hit"
            keys, their_keys = content_keys(truth, rows[quality]), content_keys(their_truth, their_rows[quality])
            harnesses_differ = ours.source != theirs.source  # Their wording of an expression may then differ too.
            pairs = pair_by_content(keys, their_keys, loosely=harnesses_differ)
            shared = our_side[pairs["row"]].hstack(their_side[pairs["their_row"]])
        return Paired(shared, rows.height, their_rows.height)


def covers_whole_splits(shared: pl.DataFrame, all_rows: pl.DataFrame) -> bool:
    """Return whether `shared` has every row that `all_rows` has of the standard splits in `shared`.

    Harnesses divide the splits into files differently, so two results can share whole splits and still differ in size.
    """
    if "split" not in shared or shared["split"].has_nulls():
        return False
    splits = shared["split"].unique().to_list()
    return int(all_rows["split"].cast(pl.String).is_in(splits).sum()) == shared.height


def content_keys(truth: pl.DataFrame, quality: pl.Series | None = None) -> pl.DataFrame:
    """Return each example's `row`, `group`, `object` and `key`. The same example has the same key in every result.

    `group` is the split or else the subset, `object` identifies the image and the target, and `key` is a hash of both
    and the wording. Nothing tells apart two rows that ask for one object in the same words. They are numbered in the
    order of `quality`, such as their IoU, so that equal answers meet each other. Without it they are numbered in the
    order of the rows.
    """
    words = pl.col("expression").fill_null("").str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]", "")
    content = truth.with_row_index("row").select("row", "object", words, group=pl.coalesce("split", "subset"))
    ordered = content if quality is None else content.sort(quality, maintain_order=True)
    # An example whose object or group is unknown matches nothing.
    keys = ordered.drop_nulls().select("row", "group", "object", key=_numbered_key("group", "object", "expression"))
    return keys.sort("row")


def pair_by_content(ours: pl.DataFrame, theirs: pl.DataFrame, *, loosely: bool) -> pl.DataFrame:
    """Return `row` and `their_row` of the examples that two tables of `content_keys` share.

    Harnesses spell some expressions differently (`2ND`, `second`). So if `loosely` is set, or no wording matches,
    an object's remaining rows are also paired in their order, provided that both sides have equally many.
    """
    pairs = _join_on_key(ours, theirs)
    if not (loosely or pairs.is_empty()):
        return pairs
    remaining = _key_by_object(ours, pairs["row"]), _key_by_object(theirs, pairs["their_row"])
    return pl.concat([pairs, _join_on_key(*remaining)]).sort("row")


def _numbered_key(*columns: str) -> pl.Expr:
    """Hash the columns into a 64-bit key, numbering the rows that would otherwise have the same one."""
    return pl.concat_str(*columns, pl.int_range(pl.len()).over(columns), separator="\x1f").hash()


def _key_by_object(keys: pl.DataFrame, paired_rows: pl.Series) -> pl.DataFrame:
    """Return the rows that are not yet paired, with keys that ignore their wording."""
    unpaired = keys.filter(~pl.col("row").is_in(paired_rows.implode()))
    # The count is part of the key, so an object's rows pair up only if both results have equally many left.
    counted = unpaired.with_columns(rows_of_object=pl.len().over("group", "object"))
    return counted.select("row", key=_numbered_key("group", "object", "rows_of_object"))


def _join_on_key(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Return `row` and `their_row` for each key that both tables have, in the order of `ours`."""
    # NumPy takes half the time of a Polars join.
    _, in_ours, in_theirs = np.intersect1d(ours["key"], theirs["key"], assume_unique=True, return_indices=True)
    order = in_ours.argsort()
    rows, their_rows = ours["row"].to_numpy()[in_ours[order]], theirs["row"].to_numpy()[in_theirs[order]]
    return pl.DataFrame({"row": rows, "their_row": their_rows})


def pool_of(outcome: ResultOutcome) -> str:
    """Return the name of a result's pool. Only results in the same pool can have examples in common."""
    return BENCHMARKS[outcome.benchmark].pool(outcome.dataset)


def metrics_by_key(outcome: ResultOutcome, rows: pl.DataFrame) -> dict[tuple[str, str], Metric]:
    """Return the metrics that the result's benchmark defines for `rows`, by view (such as `image`) and name."""
    return {(metric.view, metric.key): metric for metric in BENCHMARKS[outcome.benchmark].metrics(rows)}
