"""Step 2 of reading a dump: read the rows of its files, decoding only the fields that its schema uses."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.datasets.example_rows import Origins
from vlm_rescore.harnesses.dumps.field_names import HEADERS
from vlm_rescore.harnesses.dumps.field_samples import values_at
from vlm_rescore.harnesses.dumps.undecoded import UndecodedColumn
from vlm_rescore.runs.dump_schema import DumpField, DumpSchema, Role
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.reading import read_rows
from vlm_rescore.storage.user_tables.table import LIST_NAME, ROW_KEY, Table, plain
from vlm_rescore.storage.user_tables.text_columns import as_text

_MAIN_ROLES: tuple[Role, ...] = ("answer", "prediction", "ground truth")
ANSWER_ROLES: tuple[Role, ...] = ("answer", "prediction", "correct", "iou")
"""The roles that describe an answer. All others describe its example."""


@dataclass(frozen=True)
class DumpRows:
    """The rows of a dump's files, as columns."""

    values: Mapping[Role, Sequence[Any]]
    """The decoded values of the field that has each role."""
    others: Mapping[str, Sequence[Any]]
    """More columns by name: the evaluation fields, the name of each row's list and, on request, all others."""
    ids: Sequence[int | str]
    """Each row's line number or, for several files, its position in all of them together."""
    origins: Origins
    headings: Sequence[Mapping[str, object]]
    """For each file, the top-level values that stand beside its rows."""

    def __len__(self) -> int:
        return len(self.ids)

    def text(self, role: Role) -> pl.Series | None:
        """Return the values of a role as text, or None if no field has that role."""
        return as_text(self.values[role]) if role in self.values else None

    def of_rows(self, rows: Indices) -> DumpRows:
        """Return only the rows at the given positions."""
        positions = rows.tolist()
        return DumpRows(
            {role: [values[row] for row in positions] for role, values in self.values.items()},
            {name: [values[row] for row in positions] for name, values in self.others.items()},
            [self.ids[row] for row in positions],
            self.origins.of_rows(rows),
            self.headings,
        )


def read_dump_rows(files: Sequence[File], schema: DumpSchema, *, all_columns: bool = False) -> DumpRows:
    """Return the rows of all `files`, one file after another, without any lines of totals or summaries.

    Only the schema's fields are read, unless `all_columns` is set. A row's id is its line number or, for several files,
    its position in all of them together.
    """
    undecoded = set() if all_columns else _keys_to_leave_undecoded(schema)
    tables = [_read_file(file, schema, all_columns, undecoded) for file in files]
    lines = [np.fromiter(table.lines, np.intp) for table in tables]
    file_of_each_row = np.repeat(np.arange(len(files)), list(map(len, lines)))
    origins = Origins(files, file_of_each_row, np.concatenate(lines))
    keys = dict.fromkeys(chain.from_iterable(table.columns for table in tables))
    columns = {key: _column_of_all_files(key, files, tables) for key in keys}
    # Also keep what tells apart several evaluations in one file: the name of a row's list, and fields such as `model`.
    others: dict[str, Sequence[Any]] = {
        key: values for key, values in columns.items() if all_columns or key == LIST_NAME
    }
    others |= {field.name: values_at(columns, field.paths) for field in schema.evaluation_fields}
    ids = tables[0].lines if len(files) == 1 else range(1, len(origins.lines) + 1)
    values = {role: _values_of(field, columns) for role, field in schema.roles}
    rows = DumpRows(values, others, ids, origins, [table.heading for table in tables])
    return _without_totals(_without_summaries(rows))


def one_row_for_each_sample(rows: DumpRows, schema: DumpSchema) -> DumpRows:
    """Return a row for each sample, where a row holds a list of several sampled answers.

    A row's samples are numbered from 1, so the row with the id 7 becomes 7.1, 7.2 and so on. A script's predictions and
    per-row scores are kept only if it saved one for each sample.
    """
    samples_by_row = next((rows.values[role] for role, field in schema.roles if field.type == "samples"), None)
    if samples_by_row is None:
        return rows
    counts = [max(1, len(value)) if isinstance(value, list) else 1 for value in samples_by_row]
    repeated = rows.of_rows(np.repeat(np.arange(len(rows)), counts))
    values = {role: column for role, column in repeated.values.items() if role not in ANSWER_ROLES}
    for role in rows.values.keys() & ANSWER_ROLES:
        lists = [value if isinstance(value, list) and value else [value] for value in rows.values[role]]
        if list(map(len, lists)) == counts:
            values[role] = list(chain.from_iterable(lists))
    numbers = [number for samples in counts for number in range(1, samples + 1)]
    ids = [f"{row_id}.{number}" for row_id, number in zip(repeated.ids, numbers, strict=True)]
    return replace(repeated, values={**values, "sample": numbers}, ids=ids)


def _keys_to_leave_undecoded(schema: DumpSchema) -> set[str]:
    """Return the keys of a row whose values can stay JSON text until they are used.

    Such a key's whole value is one fact about the example, such as the image's name. Most dumps have the same examples
    as a dump that was already read. A hash of the JSON text detects that, so these values often need no decoding.
    """
    can_wait: set[str] = set()
    needed_now = {str(path[0]) for field in schema.evaluation_fields for path in field.paths}
    for role, field in schema.roles:
        keys = {str(path[0]) for path in field.paths}
        is_whole_value = len(field.paths) == 1 and len(field.paths[0]) == 1
        if is_whole_value and role not in ANSWER_ROLES:
            can_wait |= keys
        else:
            needed_now |= keys
    return can_wait - needed_now - {LIST_NAME, ROW_KEY}


def _column_of_all_files(key: str, files: Sequence[File], tables: Sequence[Table]) -> Sequence[Any]:
    """Return one column of the files' tables, end to end. It is None in the rows of a file that lacks it.

    If any file's values are still JSON text, the column decodes them when it is first used.
    """
    parts = [table.columns.get(key) or [None] * len(table.lines) for table in tables]
    if any(key in table.undecoded for table in tables):
        return UndecodedColumn(list(zip(files, parts, strict=True)))
    return list(chain.from_iterable(parts))


def _values_of(field: DumpField, columns: Mapping[str, Sequence[Any]]) -> Sequence[Any]:
    """Return a field's value in each row, without decoding a column that is still JSON text."""
    column = columns.get(str(field.paths[0][0]))
    return column if isinstance(column, UndecodedColumn) else values_at(columns, field.paths)


def _read_file(file: File, schema: DumpSchema, all_columns: bool, undecoded: Collection[str]) -> Table:
    """Return one file's rows, or refuse a file that has none or lacks the schema's main field.

    The main field is the answer, or else the prediction, or else the ground truth. The keys in `undecoded` may be left
    as JSON text. Without `all_columns`, only the schema's fields are read.
    """
    fields = [*(field for _, field in schema.roles), *schema.evaluation_fields]
    # A field's path starts with a top-level key of the row, which is a column's name in a table.
    added_by_reader = {LIST_NAME, ROW_KEY}
    schema_keys = {str(path[0]) for field in fields for path in field.paths} - added_by_reader
    main_field = next(filter(None, map(schema.get, _MAIN_ROLES)), None)
    keys_marking_a_row = {main_field.paths[0][0]} if main_field else schema_keys
    header_names = HEADERS | set(map(plain, schema_keys))  # These identify the header line in CSV or a workbook.

    def is_row(keys_of_json_object: Collection[str]) -> bool:
        return not keys_marking_a_row.isdisjoint(keys_of_json_object)

    try:
        table = read_rows(file, header_names, is_row, keys=None if all_columns else schema_keys, undecoded=undecoded)
    except Refusal as refusal:
        if refusal.cause == Cause.FILE_TOO_LARGE:  # Unlike other refusals, a skipped file does not fail the batch.
            raise Skipped(refusal.cause, refusal.file, refusal.detail, refusal.remedy) from None
        raise
    if not table.lines:
        raise Refusal(Cause.NO_ROWS, file, "it has no rows", "Save the answers again.")
    if keys_marking_a_row.isdisjoint(table.columns):
        detail = f"it lacks the field {next(iter(keys_marking_a_row))}, which the other shards have"
        raise Refusal(
            Cause.WRONG_COLUMNS, file, detail, "Restore it, or move it away if it is not a shard of this result."
        )
    return table


def _without_totals(rows: DumpRows) -> DumpRows:
    """Return the rows without a spreadsheet's last line of totals, whose sums could be mistaken for a target."""
    labels = (rows.values[role][-1] for role in ("id", "image") if role in rows.values and len(rows) > 1)
    is_total = any(str(label).strip().lower() in ("total", "sum", "mean", "average") for label in labels)
    return rows.of_rows(np.arange(len(rows) - 1)) if is_total else rows


def _without_summaries(rows: DumpRows) -> DumpRows:
    """Return the rows that have an answer, a target or a name. A JSON Lines file often ends with a summary."""
    roles: tuple[Role, ...] = (*_MAIN_ROLES, "id", "image", "expression")
    columns = [rows.values[role] for role in roles if role in rows.values]
    if not columns or any(None not in values for values in columns):
        return rows
    is_row = [any(value is not None for value in values) for values in zip(*columns, strict=True)]
    return rows if all(is_row) else rows.of_rows(np.flatnonzero(is_row))
