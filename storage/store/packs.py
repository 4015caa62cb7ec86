"""Packs: files that hold many scores, since on Lustre a file costs far more than its bytes.

A pack is named after the batch that wrote it, so later ones sort last. Formats 1 and 2 had a file for each score, named
by its id. Those are packs of one, and sort first. Where two files hold a score, the last one counts.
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

_PREFIX = "pack-"


class ScoreTables(NamedTuple):
    """What is kept of one scoring of one result."""

    scores: Sequence[StoredScore]
    rows: pl.DataFrame
    flips: Sequence[Flip]


def name_of(batch_id: str, score_ids: Sequence[str]) -> str:
    return f"{_PREFIX}{batch_id}-{hashlib.sha256(' '.join(score_ids).encode()).hexdigest()[:12]}.parquet"


def ids_in(file: File, memory: Memory) -> list[str]:
    """Raises what the file's decoding does."""
    if not file.name.startswith(_PREFIX):
        return [file.stem]

    def read() -> list[str]:
        ids: list[str] = parquet.checked_table(Location.read(file), ["score_id"])["score_id"].unique().to_pylist()
        return ids

    return memory.recall("scores in", [file], list[str], read)


def joined_rows(results: Sequence[ScoreTables], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """In `schema`, except that a column of labels stays encoded if all results encode it alike."""
    ids, heights = [result.scores[0].score_id for result in results], [result.rows.height for result in results]
    tables = [result.rows.to_dict() for result in results]
    columns = {"score_id": pl.Series(ids, dtype=pl.Enum(ids)).gather(np.repeat(np.arange(len(ids)), heights))}
    for name, kind in schema.items():
        if name not in columns:
            parts = [
                table[name] if name in table else pl.Series(dtype=kind).clear(height)
                for table, height in zip(tables, heights, strict=True)
            ]
            first = parts[0].dtype
            is_encoded_alike = first == pl.Enum and all(part.dtype == first for part in parts)
            columns[name] = pl.concat(parts if is_encoded_alike else [_as_kind(part, kind) for part in parts])
    return pl.DataFrame(columns)


def _as_kind(column: pl.Series, kind: pl.DataType) -> pl.Series:
    return column if column.dtype == kind else column.cast(kind)
