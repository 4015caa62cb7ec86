"""Packs: files that hold the scores of many results, since on Lustre a file costs far more than its bytes.

A pack is named after the batch that wrote it, so later packs sort last. Formats 1 and 2 had a file for each score,
named by its id, and those files sort first. Where two files hold the same score, the last one counts.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.scores import StoredScore
from vlm_rescore.storage import parquet
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.memory import Memory

Columns = Mapping[str, pl.DataType]

ROW_LABELS = ("id", "subset", "cluster", "status")
"""The text columns that the rows of every benchmark have."""
_PREFIX = "pack-"


class ScoreTables(NamedTuple):
    """What the store keeps of one scoring of one result: its metrics, its rows and the examples to draw."""

    scores: Sequence[StoredScore]
    rows: pl.DataFrame
    flips: Sequence[Flip]


def row_schema(columns: Columns) -> Columns:
    """Return all columns of a benchmark's table of examples, given those that the benchmark declares."""
    return {**dict.fromkeys(("score_id", *ROW_LABELS), pl.String()), **columns}


def pack_name(batch_id: str, score_ids: Sequence[str]) -> str:
    """Return the file name of the pack that holds these scores."""
    return f"{_PREFIX}{batch_id}-{hashlib.sha256(' '.join(score_ids).encode()).hexdigest()[:12]}.parquet"


def ids_in(file: File, index: Memory) -> list[str]:
    """Return the ids of the scores in a file. A pack holds many scores, and any other file is named by its only id."""
    if not file.name.startswith(_PREFIX):
        return [file.stem]
    return index.recall("ids in", [file], list[str], lambda: parquet.distinct_values(Location.read(file), "score_id"))


def concatenate_rows(results: Sequence[ScoreTables], schema: Columns) -> pl.DataFrame:
    """Concatenate the results' rows into one table with the columns of `schema`.

    A column of labels stays dictionary-encoded if all results encode it alike, which is faster to write.
    """
    ids = [result.scores[0].score_id for result in results]
    heights = [result.rows.height for result in results]
    tables = [result.rows.to_dict() for result in results]
    result_of_row = np.repeat(np.arange(len(ids)), heights)
    columns = {"score_id": pl.Series(ids, dtype=pl.Enum(ids)).gather(result_of_row)}
    for name, dtype in schema.items():
        if name not in columns:
            columns[name] = _concatenate_column([table.get(name) for table in tables], heights, dtype)
    return pl.DataFrame(columns)


def _concatenate_column(parts: Sequence[pl.Series | None], heights: Sequence[int], dtype: pl.DataType) -> pl.Series:
    """Concatenate one column of several results. Where a result lacks the column, its rows are null."""
    make_nulls = pl.Series(dtype=dtype).clear  # `clear(n)` returns a series of n nulls.
    filled = [make_nulls(height) if part is None else part for part, height in zip(parts, heights, strict=True)]
    try:
        joined = pl.concat(filled)
    except (pl.exceptions.SchemaError, pl.exceptions.InvalidOperationError):  # The results' types differ.
        return pl.concat([part.cast(dtype) for part in filled])
    # A dictionary-encoded column is not cast, because it is faster to write as it is.
    return joined if joined.dtype == pl.Enum else joined.cast(dtype)


def split_by_score(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Split the rows of a pack by their score's id, without copying them. Each score's rows are adjacent."""
    by_score, start = {}, 0
    for length, score_id in rows["score_id"].rle().struct.unnest().iter_rows():
        by_score[score_id] = rows.slice(start, length)
        start += length
    return by_score
