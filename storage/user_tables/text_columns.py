"""Reading tables with fixed column names, such as a benchmark's submission file, into Polars data frames."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import NoneType
from typing import Any

import msgspec
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.reading import read_rows
from vlm_rescore.storage.user_tables.table import plain

LINE = "line in the file"


def read_as_text(file: File, headers: Collection[str]) -> pl.DataFrame:
    """Return every column of a file as text, and each row's line number in the column `LINE`.

    `headers` are the expected column names, by which the header line or the JSON rows are found.
    """
    table = read_rows(file, headers, lambda keys: any(plain(key) in headers for key in keys))
    columns = (as_text(values).alias(name) for name, values in table.columns.items() if name != LINE)
    return pl.DataFrame([pl.Series(LINE, table.lines, pl.Int64), *columns])


def read_table(file: File, numbers: Sequence[str], texts: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
    """Return each row's line number (`LINE`) and the named columns, which are found whatever their case and order.

    Refuse the file if a column of `numbers` or `texts` is missing, or if any of the named columns occurs twice.
    """
    required = [*numbers, *texts]
    table = read_as_text(file, required)
    lines = table[LINE]
    names = [name for name in table.columns if name != LINE]
    columns = []
    for wanted in (*required, *optional):
        matches = [name for name in names if plain(name) == wanted]
        if len(matches) > 1 or (not matches and wanted in required):
            detail = f"it has {len(matches)} columns named {wanted}, among {abbreviate(names, 12)}"
            raise Refusal(
                Cause.WRONG_COLUMNS, file, detail, f"It needs exactly one column for each of {', '.join(required)}."
            )
        if matches:
            column = table[matches[0]].alias(wanted)
            columns.append(as_numbers(column, lines.to_list(), file) if wanted in numbers else column)
    return pl.DataFrame([lines, *columns])


def as_text(values: Sequence[Any]) -> pl.Series:
    """Return the values as a column of text. A value that is neither text nor None is written as JSON."""
    if not {str, NoneType}.issuperset(map(type, values)):
        encode = msgspec.json.Encoder(enc_hook=str).encode
        values = [value if value is None or type(value) is str else encode(value).decode() for value in values]
    return pl.Series(list(values), dtype=pl.String)


def as_numbers(column: pl.Series, lines: Sequence[int], file: File) -> pl.Series:
    """Return a column of text as numbers, or refuse the first cell that is no number. An empty cell is null."""
    text = column.str.strip_chars().replace("", None)
    # A decimal comma is taken as one, unless every comma in the column could as well mark thousands, as in 1,234.
    has_decimal_comma = text.str.contains(",", literal=True) & ~text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
    with_points = text.str.replace(",", ".", literal=True) if has_decimal_comma.any() else text
    values = with_points.cast(pl.Float64, strict=False)
    is_bad = (values.is_null() & text.is_not_null()) | ~values.is_finite()
    if is_bad.any():
        row = is_bad.arg_true()[0]
        detail = f"line {lines[row]}: {column.name} is {text[row][:40]!r}"
        remedy = "Write plain numbers, such as 1234.5, with no grouping or unit."
        raise Refusal(Cause.NOT_A_NUMBER, file, detail, remedy)
    return values
