"""Reading CSV files and workbooks. A title or other text may stand above the header."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.archives import open_zip
from vlm_rescore.storage.location import MAX_FILE_BYTES, File
from vlm_rescore.storage.user_tables.table import Table, plain

_HEADER_LINES = 20
_MOST_CELLS = 20_000_000
_MOST_COLUMN_LETTERS = 8
"""A column with this many letters is far beyond `_MOST_CELLS`, so further letters need not be read."""
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*?\s)?r=["']([A-Za-z]+)(\d{1,12})["'][^>]*(?<!/)>""")


class _Header(NamedTuple):
    """A line that may be the header."""

    known_columns: int
    line: int
    sheet: int = 0
    separator: str = ""


def read_csv(text: str, known: Collection[str], file: File, *, is_whole: bool = True) -> Table:
    """Return the rows of a CSV file. `is_whole` is false if `text` is only the start of the file.

    The header is the first of the lines that have the most `known` column names, and it also shows the separator.
    A whole file is refused if a row ends before a known column, or has text beyond the last column.
    """
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    lines = io.StringIO(text, newline="").readlines() or [""]
    candidates = []
    for number, line in enumerate(lines[:_HEADER_LINES]):
        # The most frequent separator comes first, so that it wins a tie.
        for separator in sorted("\t,;|", key=line.count, reverse=True):
            candidates.append(_Header(_known_columns(line.split(separator), known), number, separator=separator))
    best = max(candidates, key=lambda header: header.known_columns)

    reader = csv.reader(lines[best.line :], delimiter=best.separator, skipinitialspace=True, strict=is_whole)
    header = next(reader, [])
    rows = {}
    for row in filter(_has_text, reader):
        number = best.line + reader.line_num
        rows[number] = row
        lacks_a_column = any(plain(name) in known for name in header[len(row) :])
        if is_whole and (lacks_a_column or _has_text(row[len(header) :])):
            detail = f"line {number} has {len(row)} cells, but the header has {len(header)}"
            remedy = f"Complete the line, and quote cells that hold {best.separator!r}."
            raise Refusal(Cause.RAGGED_TABLE, file, detail, remedy)
    return _as_table(header, rows)


def read_workbook(file: File, known: Collection[str]) -> Table:
    """Return the rows of the sheet whose header has the most `known` column names."""
    sheets = _read_sheets(file.read(), file)
    candidates = []
    for number, sheet in enumerate(sheets):
        for line, row in enumerate(sheet.head(_HEADER_LINES).rows()):
            candidates.append(_Header(_known_columns(row, known), line, sheet=number))
    if not candidates:
        return _as_table([], {})
    best = max(candidates, key=lambda header: header.known_columns)
    tied_sheets = {header.sheet for header in candidates if header.known_columns == best.known_columns}
    if len(tied_sheets) > 1:
        raise Refusal(Cause.AMBIGUOUS_TABLE, file, "several of its sheets have the same columns", "Keep one of them.")
    header, *rows = sheets[best.sheet].slice(best.line).rows()
    # A sheet numbers its lines from 1, and the rows start on the line after the header.
    return _as_table(header, {number: row for number, row in enumerate(rows, best.line + 2) if _has_text(row)})


def _read_sheets(data: bytes, file: File) -> list[pl.DataFrame]:
    """Return every sheet of a workbook, with all cells as text."""
    import fastexcel

    with open_zip(file) as workbook:
        for name in workbook.members:
            if name.lower().endswith(".xml"):
                _check_extent(workbook.read(name), file)
    try:
        book = fastexcel.read_excel(data)
        sheets = [book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names]
        return [sheet.to_polars().fill_null("") for sheet in sheets]
    except fastexcel.FastExcelError as error:
        detail = str(error).splitlines()[0]
        raise Refusal(Cause.UNREADABLE_TABLE, file, detail, "Restore it, or save it again.") from None


def _check_extent(sheet: bytes, file: File) -> None:
    """Refuse a sheet with a very distant cell. The reader allocates every cell up to it, and aborts if it cannot."""
    filled = _FILLED_CELL.findall(sheet)
    if not filled:
        return
    last_column = max({column.upper() for column, _ in filled}, key=lambda letters: (len(letters), letters)).decode()
    last_row = max(int(row) for _, row in filled)
    last_column = last_column[:_MOST_COLUMN_LETTERS]  # This many letters are already far beyond the limit.
    column_count = 0
    for letter in last_column:  # Column A is 1, Z is 26, and AA is 27.
        column_count = 26 * column_count + ord(letter) - ord("A") + 1
    if column_count * last_row > _MOST_CELLS:
        detail = f"a sheet reaches to {last_column}{last_row}, and the limit is {_MOST_CELLS:,} cells"
        raise Refusal(
            Cause.FILE_TOO_LARGE, file, detail, "Delete any cell that is far from the table, or save it as .tsv."
        )


def _known_columns(cells: Sequence[str], known: Collection[str]) -> int:
    """Return how many of the `known` column names occur among the cells."""
    return len({plain(cell.strip().strip('"')) for cell in cells}.intersection(known))


def _has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def _as_table(header: Sequence[str], rows_by_line: Mapping[int, Sequence[str]]) -> Table:
    """Return rows of cells as columns. An empty cell becomes None."""
    columns: dict[str, list[Any]] = {}
    for index, name in enumerate(header):
        while name in columns:  # A repeated name gets a trailing space, which `plain` ignores.
            name += " "
        cells = (row[index] if index < len(row) else "" for row in rows_by_line.values())
        columns[name] = [cell or None for cell in cells]
    return Table(columns, list(rows_by_line))
