"""A table in the store's cache.

It is saved as Arrow IPC, so that a user's glob for Parquet files does not find its rows twice. It is saved in slices,
because Polars is slow to give back the memory that it has used for a large table.
"""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec
import polars as pl
from msgspec import Struct

from vlm_rescore.storage.location import File

_SLICE_BYTES = 2**20


class CachedTable(Struct):
    """A compressed table, with the versions of the files that it was made from."""

    sources: set[str]
    """The versions of those files, as `versions_of` gives them."""
    encoded_slices: list[bytes]
    """The table's slices, of which there is at least one."""

    @classmethod
    def of(cls, tables: Iterable[pl.DataFrame], sources: Iterable[str]) -> CachedTable:
        """Return the concatenation of `tables`, compressed in slices of about a megabyte.

        `sources` are the versions of the files that the tables were read from.
        """
        table = cls(sources=set(sources), encoded_slices=[])
        table.extend(tables)
        return table

    @classmethod
    def decode(cls, data: bytes | None, empty: pl.DataFrame) -> CachedTable:
        """Decode a saved table. If there is none, or its schema is not that of `empty`, return an empty table."""
        with contextlib.suppress(msgspec.DecodeError):
            cached = msgspec.msgpack.decode(data or b"", type=cls)
            if pl.read_ipc_schema(io.BytesIO(cached.encoded_slices[0])) == empty.schema:
                return cached
        return cls.of([empty], ())

    def encode(self) -> bytes:
        """Return the bytes to save in the cache."""
        return msgspec.msgpack.encode(self)

    def was_made_from(self, file: File) -> bool:
        """Return whether this version of `file` is among the table's sources."""
        return _version(file) in self.sources

    def extend(self, tables: Iterable[pl.DataFrame]) -> None:
        """Append the rows of `tables`."""
        slices = _merge_small_slices(chain.from_iterable(map(_split_large_table, tables)))
        self.encoded_slices += [rows.rechunk().write_ipc(None, compression="zstd").getvalue() for rows in slices]

    def slice(self, index: int, columns: Sequence[str] | None) -> pl.DataFrame:
        """Decode one slice, with the named columns or with all."""
        return pl.read_ipc(self.encoded_slices[index], columns=list(columns) if columns else None)

    def slices(self, columns: Sequence[str] | None) -> Iterator[pl.DataFrame]:
        """Decode the slices one at a time, with the named columns or with all."""
        return (self.slice(index, columns) for index in range(len(self.encoded_slices)))


def versions_of(files: Iterable[File]) -> set[str]:
    """Return a text for each file that changes whenever the file does, but not when its folder is renamed."""
    return set(map(_version, files))


def _version(file: File) -> str:
    return f"{file.name}:{file.size}:{file.stamp}"


def _split_large_table(table: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Split a table into slices of about `_SLICE_BYTES` each."""
    if table.estimated_size() <= _SLICE_BYTES:
        return [table]
    rows_per_slice = math.ceil(table.height * _SLICE_BYTES / table.estimated_size())
    return table.iter_slices(rows_per_slice)


def _merge_small_slices(slices: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join neighbouring slices up to the full size, so that each night's few rows do not stay a slice of their own."""
    pending, size = [], 0.0
    for rows in slices:
        pending.append(rows)
        size += rows.estimated_size()
        if size >= _SLICE_BYTES:
            yield pl.concat(pending)
            pending, size = [], 0.0
    if pending:
        yield pl.concat(pending)
