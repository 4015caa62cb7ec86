"""The files of a store: its format, listing and writing them, and reading them while noting any that are damaged."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import TypeVar

import msgspec
import polars as pl
import pyarrow as pa

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import NotFound, Refusal
from vlm_rescore.core.records import Record
from vlm_rescore.storage import migration, parquet
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store.cached_tables import CachedTable
from vlm_rescore.storage.tree import list_folder
from vlm_rescore.storage.writes import write_below

R = TypeVar("R", bound=Record)

FORMAT = 4
_LARGE_FILE_BYTES = 2**18
_SMALL_FILES_AT_A_TIME = 32
DECODING_ERRORS = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    msgspec.DecodeError,
    OSError,
    ValueError,
)
"""The errors that decoding a damaged file can raise."""


class FormatMarker(msgspec.Struct):
    """The content of `store.json`."""

    format: int


class StoreFiles:
    """Access to the files in a store's folder, whatever their table."""

    def __init__(self, at: Location) -> None:
        self.at = at
        self.cache = Cache(at)
        self.damaged: dict[str, Location] = {}
        """The files that could not be decoded and were left out, by path."""
        self.missing: set[str] = set()
        """The files that were needed and not found."""

    def format(self) -> int | None:
        """Return the store's format: None if there is no store, and 0 if `store.json` is lost or damaged.

        A store whose format is newer than this release's is refused.
        """
        marker = self.at / "store.json"
        try:
            stored_format = msgspec.json.decode(marker.read(), type=FormatMarker).format
        except NotFound:
            return 0 if self.files("outcomes") else None
        except msgspec.DecodeError:
            return 0
        if stored_format > FORMAT:
            detail = f"it has format {stored_format}, and this version of vlm-rescore reads only formats up to {FORMAT}"
            raise Refusal(
                Cause.STORE_IS_TOO_NEW, marker, detail, "Upgrade vlm-rescore, or choose another store with --store."
            )
        return stored_format

    def files(self, table: str) -> dict[str, File]:
        """Return a table's files by their stems, in order. Batch ids start with their time, so the oldest is first."""
        return {file.stem: file for file in list_folder(self.at / table).ending(".parquet", ".json")}

    def put(self, path: str, data: bytes) -> None:
        """Write a file atomically, at a path relative to the store."""
        write_below(self.at, path, data)

    def records(self, record: type[R], files: Iterable[Location]) -> list[R]:
        """Return the rows of `files` as records, leaving out the files that are missing or damaged."""
        return parquet.to_records(self.table(record, files), record)

    def table(self, record: type[Record], files: Iterable[Location]) -> pl.DataFrame:
        """Return the rows of `files` in the schema of `record`, leaving out the files that are missing or damaged."""
        files = list(files)
        if len(files) > 1:
            # Converting the files together is many times faster, but works only if all are intact and have one schema.
            with contextlib.suppress(NotFound, *DECODING_ERRORS):
                arrow_tables = map(parquet.read_arrow, concurrently(Location.read, files))
                return migration.to_current_format(pl.DataFrame(pa.concat_tables(arrow_tables)), record)
        tables = (self._read(file, record) for file in files)
        return pl.concat([parquet.empty_table(record), *(table for table in tables if table is not None)])

    def slices(self, record: type[Record], files: Sequence[File]) -> Iterator[pl.DataFrame]:
        """Yield the rows of the readable `files` in slices, which takes far less memory than one table.

        A large file is read one row group at a time, and consecutive small files are read several at a time.
        """
        for is_large, group in groupby(files, key=lambda file: file.size > _LARGE_FILE_BYTES):
            neighbours = list(group)
            if is_large:
                yield from chain.from_iterable(self._row_groups(file, record) for file in neighbours)
            else:
                for start in range(0, len(neighbours), _SMALL_FILES_AT_A_TIME):
                    yield self.table(record, neighbours[start : start + _SMALL_FILES_AT_A_TIME])

    def _row_groups(self, file: File, record: type[Record]) -> Iterator[pl.DataFrame]:
        """Yield the row groups of one file. If it is damaged, add it to `damaged` and yield none."""
        try:
            data = Location.read(file)
            parquet.verify(data)
            for rows in parquet.row_groups(data):
                yield migration.to_current_format(rows, record)
        except NotFound:
            return
        except DECODING_ERRORS:
            self.damaged[str(file)] = file

    def _read(
        self, file: Location, record: type[Record] | None = None, columns: Sequence[str] | None = None
    ) -> pl.DataFrame | None:
        """Return the rows of one file, or None if it is missing or damaged. A damaged file is added to `damaged`."""
        try:
            table = parquet.read(Location.read(file), columns)
            return migration.to_current_format(table, record) if record else table
        except NotFound:
            return None
        except DECODING_ERRORS:
            self.damaged[str(file)] = file
            return None

    def _cached_table(self, name: str, record: type[Record]) -> CachedTable:
        """Return the table that is cached under `name`, or an empty one."""
        return CachedTable.decode(self.cache.get(name), parquet.empty_table(record))
