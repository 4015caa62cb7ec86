"""Find what would cost points, or the whole submission, in a Toloka `answer.csv`."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence

import polars as pl

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.grounding.boxes import EDGES
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.table import plain
from vlm_rescore.storage.user_tables.text_columns import LINE, read_as_text, read_table

IMAGE_NAME = pl.col("image").str.strip_chars().str.extract(r"([^/\\?]*)(?:\?.*)?$").fill_null("")
"""The file name in the `image` column, which may also hold a path or a URL."""
_COLUMNS = ("image", *EDGES)


def faults(file: File, question_files: Sequence[File]) -> list[str]:
    """Return every fault of the file. This is stricter than scoring, which also accepts what a spreadsheet saves."""
    try:
        table = read_as_text(file, _COLUMNS)
    except Refusal as refusal:
        return [f"{refusal.detail}. {refusal.remedy}"]
    # `read_as_text` accepts other layouts too, so the first line is read again as plain CSV.
    header = next(csv.reader(io.StringIO(file.head(4096).decode("utf-8-sig", "replace"), newline="")), [])
    header_faults = []
    if any(header.count(name) != 1 for name in _COLUMNS):
        header_faults.append(
            f"the first line must name each of {','.join(_COLUMNS)} once, in lower case and with commas"
        )
    columns = {plain(name): name for name in table.columns}
    if not columns.keys() >= {*_COLUMNS}:
        return header_faults
    rows = table.select(LINE, *(pl.col(columns[name]).alias(name) for name in _COLUMNS)).with_columns(
        IMAGE_NAME, pl.col(EDGES).str.strip_chars().cast(pl.Float64, strict=False)
    )
    return [*header_faults, *_row_faults(rows), *_coverage_faults(rows, question_files)]


def _row_faults(rows: pl.DataFrame) -> Iterator[str]:
    """Yield each kind of fault in the rows, with its line numbers."""
    left, top, right, bottom = map(pl.col, EDGES)
    is_box = pl.all_horizontal(pl.col(EDGES).is_finite().fill_null(False))
    has_extension = pl.col("image").str.contains(".", literal=True)
    tests = {
        "no image's file name or URL": ~has_extension,
        "an image that an earlier line has": ~pl.col("image").is_first_distinct(),
        "a coordinate that is not a plain number like 12.5": ~is_box,
        "an empty or reversed box": is_box & ((left >= right) | (top >= bottom)),
    }
    for fault, test in tests.items():
        if lines := rows.filter(test)[LINE].to_list():
            yield f"{count(len(lines), 'line')} with {fault}: {abbreviate(lines, 10)}"
    if rows.is_empty():
        yield "it has a header and nothing else"
    elif rows.select((pl.max_horizontal(EDGES) <= 1).all(ignore_nulls=False)).item():
        yield "every coordinate is between 0 and 1, but boxes must be in pixels"


def _coverage_faults(rows: pl.DataFrame, files: Sequence[File]) -> Iterator[str]:
    """Yield the missing and the unknown images, compared with the questions file that fits best."""
    answered = {*rows["image"]} - {""}
    splits = {file: {*read_table(file, [], ["image"]).select(IMAGE_NAME)["image"]} for file in files}
    if splits:
        file = max(splits, key=lambda candidate: len(splits[candidate] & answered))
        if missing := sorted(splits[file] - answered):
            yield f"no answer for {count(len(missing), 'image')} of {file.name}: {abbreviate(missing)}"
        if unknown := sorted(answered - splits[file]):
            yield f"{file.name} lacks {count(len(unknown), 'image')}: {abbreviate(unknown)}"
