"""Reading a user's table (CSV, JSON Lines or Parquet), as a script or a spreadsheet saved it."""

from __future__ import annotations

import csv
import gzip
import io
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from vlm_rescore.errors import Refusal, some
from vlm_rescore.storage.formats import decode_json
from vlm_rescore.storage.location import MAX_FILE_BYTES, File

LINE = "line in the file"


def read_table(file: File, numbers: Sequence[str], texts: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
    """The named columns, whatever their case and order, and `LINE` for messages. An empty cell is null."""
    required, name, data = [*numbers, *texts], file.name.lower(), file.read()
    try:
        if name.endswith(".gz"):
            name, data = name.removesuffix(".gz"), gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise Refusal("file too large", file, "it expands beyond 2 GiB", "Check that this is the right file.")
        if name.endswith(".parquet"):
            table = pl.read_parquet(data).with_row_index(LINE, 1)
        elif name.endswith((".jsonl", ".ndjson")):
            table = _json_lines(data, file)
        else:
            table = _csv(data.decode("utf-8-sig"), required, file)
    except (UnicodeDecodeError, csv.Error, OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        raise Refusal("unreadable table", file, str(error), "Save it as CSV in UTF-8, JSON Lines or Parquet.") from None
    columns = {}
    for wanted in (*required, *optional):
        found = [column for column in table.columns if _plain(column) == wanted]
        if len(found) > 1 or (not found and wanted in required):
            detail = f"it has {len(found)} columns named {wanted}, among {some(table.drop(LINE).columns, 12)}"
            raise Refusal("wrong columns", file, detail, f"Give it one each of {', '.join(required)}.")
        if found and table[found[0]].dtype.is_nested():
            raise Refusal("wrong columns", file, f"{wanted} holds lists", "Give each cell one number or text.")
        if found:
            column = table[found[0]].alias(wanted)
            columns[wanted] = _numbers(column, table[LINE], file) if wanted in numbers else column.cast(pl.String)
    return pl.DataFrame({LINE: table[LINE], **columns})


def _plain(header: str) -> str:
    return "_".join(header.lower().replace("-", " ").split())


def _json_lines(data: bytes, file: File) -> pl.DataFrame:
    lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip(b" \t\xef\xbb\xbf")]
    rows = [decode_json(line, dict[str, Any], f"{file}, line {number}") for number, line in lines]

    def text(value: object) -> str | None:
        return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()

    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: pl.Series([text(row.get(key)) for row in rows], dtype=pl.String) for key in keys}
    return pl.DataFrame({LINE: [number for number, _ in lines], **columns})


def _csv(text: str, required: Sequence[str], file: File) -> pl.DataFrame:
    """The header is the line that names most of the columns. It also tells which separator the file uses."""
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    lines = io.StringIO(text, newline="").readlines() or [""]
    _, start, separator = min(
        (-len({_plain(cell.strip().strip('"')) for cell in line.split(separator)} & {*required}), start, separator)
        for start, line in enumerate(lines[:20])
        for separator in ",;\t|"
    )
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    header = next(reader, [])
    numbered = [(start + reader.line_num, row) for row in reader if "".join(row).strip()]
    for line, row in numbered:
        if "".join(row[len(header) :]).strip() or any(_plain(name) in required for name in header[len(row) :]):
            detail = f"line {line} has {len(row)} cells under {len(header)} headers"
            raise Refusal("ragged table", file, detail, f"Complete the line, and quote cells that hold {separator!r}.")
    columns = {
        name + " " * header[:index].count(name): pl.Series(
            [row[index] or None if index < len(row) else None for _, row in numbered], dtype=pl.String
        )
        for index, name in enumerate(header)
    }
    return pl.DataFrame({LINE: [line for line, _ in numbered], **columns})


def _numbers(column: pl.Series, lines: pl.Series, file: File) -> pl.Series:
    text = column.cast(pl.String).str.strip_chars().replace("", None)
    # A decimal comma is taken as one, unless every comma in the column could as well mark thousands, as in 1,234.
    comma = text.str.contains(",", literal=True) & ~text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
    values = (text.str.replace(",", ".", literal=True) if comma.any() else text).cast(pl.Float64, strict=False)
    if (bad := (values.is_null() & text.is_not_null()) | ~values.is_finite()).any():
        row = bad.arg_true()[0]
        detail = f"line {lines[row]}: {column.name} is {text[row][:40]!r}"
        raise Refusal("not a number", file, detail, "Write plain numbers, such as 1234.5, with no grouping or unit.")
    return values
