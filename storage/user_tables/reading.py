"""Reading a table from a file: all of its rows, or only enough to see what it holds."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
import polars as pl
import pydantic_core

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.storage.archives import expansion_limit
from vlm_rescore.storage.location import MAX_FILE_BYTES, File
from vlm_rescore.storage.user_tables import cells
from vlm_rescore.storage.user_tables.json_rows import is_json_lines, read_json_rows, read_single_list
from vlm_rescore.storage.user_tables.table import RowTest, Table

MOST_ROWS = 2_000_000
LARGEST_WORKBOOK_BYTES = 64 * 2**20
_ENDINGS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".parquet")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_FIRST_PARQUET_ROWS = 64
_MOST_FIRST_LINE_BYTES = 2**20


def may_be_a_table(name: str) -> bool:
    """Return whether a file's name ends like that of a format that we read."""
    return name.lower().removesuffix(".gz").endswith(_ENDINGS)


def read_rows(
    file: File,
    headers: Collection[str],
    is_row: RowTest,
    keys: Collection[str] | None = None,
    undecoded: Collection[str] = (),
) -> Table:
    """Return all rows of a file. With `keys`, other columns may be left out.

    In CSV or a workbook, the header is the line with the most of `headers`. In JSON, `is_row` recognizes the rows, and
    the keys in `undecoded` may be left for `decode_cells`.
    """
    with _refuse_if_unreadable(file):
        if file.name.lower().endswith(".parquet"):
            return _read_parquet(file, keys)
        if file.name.lower().endswith(".xlsx"):
            return cells.read_workbook(file, headers)
        data = _gunzip(file) if file.name.lower().endswith(".gz") else file.read()
        if not _is_json(file, data):
            return cells.read_csv(data.decode("utf-8-sig"), headers, file)
        data = _as_utf8(data, errors="strict")
        is_named_jsonl = _is_named_json_lines(file, data)
        # The usual layout, one list of rows, has a faster reader. It returns None for any other layout.
        if keys is not None and (table := read_single_list(data, is_row, keys, undecoded, lines=is_named_jsonl)):
            return table
        return read_json_rows(data, file, is_row, keys, lines=is_named_jsonl or is_json_lines(data))


def decode_cells(cells: list[Any], file: File) -> list[Any]:
    """Return the values of cells that `read_rows` left as JSON text. `file` is named if they cannot be decoded."""
    with _refuse_if_unreadable(file):
        json_array = msgspec.json.encode(cells)  # An undecoded cell is a `msgspec.Raw`, whose text is copied as it is.
        return msgspec.json.decode(json_array, type=list)


def read_first_rows(file: File, length: int, headers: Collection[str], row_tests: Sequence[RowTest]) -> Table:
    """Return the complete rows in the first `length` bytes. Parquet and workbooks are read without that limit.

    In a gzip file, those bytes are expanded to at most four times `length`. In CSV or a workbook, the header is the
    line with the most of `headers`. In JSON, `row_tests` are tried until one finds rows.
    """
    with _refuse_if_unreadable(file):
        if file.name.lower().endswith(".parquet"):
            return file.retrying("read", lambda: _first_parquet_rows(file))
        if file.name.lower().endswith(".xlsx"):
            return cells.read_workbook(file, headers)
        data, reached_the_end = file.head(length), file.size <= length
        if file.name.lower().endswith(".gz"):
            stream = zlib.decompressobj(wbits=31)  # 31 selects the gzip format.
            data = stream.decompress(data, max_length=4 * length)
            reached_the_end = stream.eof
        if not _is_json(file, data):
            # `is_whole=False` accepts malformed rows, even in a short file. `read_rows` is the one that refuses them.
            table = cells.read_csv(_as_utf8(data, errors="replace").decode(), headers, file, is_whole=False)
        else:
            table = _first_json_rows(file, _as_utf8(data, errors="replace"), row_tests)
    if reached_the_end:
        return table
    # The last row may have been cut off.
    return Table({key: values[:-1] for key, values in table.columns.items()}, table.lines[:-1], table.heading)


def _first_json_rows(file: File, start: bytes, row_tests: Sequence[RowTest]) -> Table:
    """Return the rows in the `start` of a JSON file, by the first of `row_tests` that finds any, or an empty table."""
    is_jsonl = _is_named_json_lines(file, start) or is_json_lines(start)
    # The start may end in the middle of a value, so its complete values are encoded again as one valid document.
    document = msgspec.json.encode(_complete_values(start, lines=is_jsonl))
    tables = (read_json_rows(document, file, is_row, keys=None, lines=False) for is_row in row_tests)
    return next((table for table in tables if table.lines), Table({}, []))


@contextlib.contextmanager
def _refuse_if_unreadable(file: File) -> Iterator[None]:
    """Refuse a pickle, and turn the errors of the parsing libraries into a refusal that names the file."""
    if file.name.lower().removesuffix(".gz").endswith(_PICKLES):
        raise Refusal(Cause.PICKLED_TABLE, file, "a pickle could run code, and is never loaded", "Save it as JSON.")
    try:
        yield
    except (ValueError, csv.Error, OSError, EOFError, RecursionError, zlib.error, pl.exceptions.PolarsError) as error:
        raise Refusal(Cause.UNREADABLE_TABLE, file, str(error), "Save it as CSV in UTF-8, JSON or Parquet.") from None


def _is_json(file: File, data: bytes) -> bool:
    """Return whether a file is JSON or JSON Lines, by its extension or, if that is unknown, by its first byte."""
    name = file.name.lower().removesuffix(".gz")
    if name.endswith(_ENDINGS):
        return name.endswith((".json", ".jsonl", ".ndjson"))
    return data[:1] in b"[{"


def _is_named_json_lines(file: File, data: bytes) -> bool:
    """Return whether the file's name says JSON Lines, and its first line does not contradict that."""
    if not file.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return False
    first_line = data.lstrip()[:_MOST_FIRST_LINE_BYTES].partition(b"\n")[0].rstrip()
    # An opening bracket, or a brace alone on its line, is taken for the start of one JSON document.
    return first_line[:1] != b"[" and first_line != b"{"


def _as_utf8(data: bytes, errors: str) -> bytes:
    encoding = json.detect_encoding(data)
    return data if (encoding, errors) == ("utf-8", "strict") else data.decode(encoding, errors).encode()


def _complete_values(start: bytes, *, lines: bool) -> object:
    """Decode the start of a JSON file, leaving out the value that is cut off at its end.

    `lines` says that the file is JSON Lines. A lone string or number has no rows, so it gives an empty list.
    """
    if lines:
        # JSON Lines become one array, by a comma before each line that opens an object. `allow_partial` closes it.
        start = b"[" + b",\n{".join(part for part in start.strip().split(b"\n{") if part.strip())
    value = pydantic_core.from_json(start, allow_partial=True, cache_strings="keys")
    return value if isinstance(value, dict | list) else []


def _gunzip(file: File) -> bytes:
    """Return the content of a gzip file, or refuse one that expands beyond the limit."""
    data = file.read()
    stream, limit = gzip.GzipFile(fileobj=io.BytesIO(data)), min(MAX_FILE_BYTES, expansion_limit(file))
    if stream.seek(limit + 1) > limit:  # Seeking keeps nothing in memory.
        detail = f"it expands beyond {limit:,} bytes, which is the limit for a file of its size"
        raise Refusal(Cause.FILE_TOO_LARGE, file, detail, "Check that this is the right file. If it is, unzip it.")
    return gzip.decompress(data)


def _read_parquet(file: File, keys: Collection[str] | None) -> Table:
    scan = pl.scan_parquet(file.read())
    rows = scan.select(pl.len()).collect().item()
    if rows > MOST_ROWS:
        detail = f"it has {rows:,} rows, and the limit is {MOST_ROWS:,}"
        raise Skipped(Cause.FILE_TOO_LARGE, file, detail, "Save each evaluation in a file of its own.")
    wanted = [name for name in scan.collect_schema() if keys is None or name in keys]
    return Table(scan.select(wanted).collect().to_dict(as_series=False), range(1, rows + 1))


def _first_parquet_rows(file: File) -> Table:
    """Return the first rows of a Parquet file without reading all of it. Binary columns are left out."""
    import pyarrow.parquet

    with file.fs.open(file.path, "rb") as stream:
        parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        names = [field.name for field in parquet.schema_arrow if "binary" not in str(field.type)]
        first = next(parquet.iter_batches(_FIRST_PARQUET_ROWS, columns=names), None)
    columns = first.to_pydict() if first else {name: [] for name in names}
    return Table(columns, range(1, len(first or ()) + 1))
