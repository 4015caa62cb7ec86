"""What the rows of a dump or a log state about their examples, before they are matched to a standard set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.datasets.box_formats import BoxFormat
from vlm_rescore.datasets.true_shapes import TrueShapes
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.storage.location import File

_TEXTS = ("id", "own_id", "sample", "image", "expression", "subset", "group", "element")


class Origins(NamedTuple):
    """The file and the line that each row was read from, for messages."""

    files: Sequence[File]
    file_of_row: Indices
    lines: Indices

    @classmethod
    def of_one_file(cls, file: File, lines: Sequence[int]) -> Origins:
        return cls([file], np.zeros(len(lines), np.intp), np.array(lines, np.intp))

    def of_rows(self, rows: Indices) -> Origins:
        return Origins(self.files, self.file_of_row[rows], self.lines[rows])

    def file(self, row: int) -> File:
        return self.files[int(self.file_of_row[row])]

    def refusal(self, cause: Cause, row: int, detail: str, remedy: str, kind: type[Refusal] = Refusal) -> Refusal:
        """Return a refusal that names the file and the line of a row."""
        return kind(cause, self.file(row), f"line {self.lines[row]}: {detail}", remedy)


@dataclass(frozen=True, eq=False)
class ExampleRows:
    """The examples as their rows describe them, with repeats still included."""

    table: pl.DataFrame
    """The ids, images, expressions, labels and sizes, as `labels_table` returns them."""
    origins: Origins
    shapes: TrueShapes | None = None
    """The rows' own targets, if they have any."""
    declared: BoxFormat = field(default_factory=BoxFormat)
    """The order and units of the targets, as far as a flag or a field's name declares them."""
    name: str = ""
    """Text that may name their standard set, such as the end of the file's path."""
    are_clicks: bool = False
    is_osworld: bool = False
    list_kind: ListKind | None = None
    """The kind of target if each example has a list of targets, and otherwise None."""

    @cached_property
    def keys(self) -> Indices:
        """A number for each row, equal for rows with the same id in the file, image, expression, subset and target."""
        columns = self.table.select("own_id", "image", "expression", "subset")
        if self.shapes:
            target_coordinates = pl.DataFrame(np.nan_to_num(self.shapes.numbers).T, orient="row")
            columns = columns.hstack(target_coordinates)
        return columns.to_struct().hash().rank("dense").to_numpy().astype(np.intp)


def labels_table(rows: int, **columns: pl.Series | None) -> pl.DataFrame:
    """Return a table with all columns of `ExampleRows.table`. Columns that are not given are null.

    `id` is the id that we give a row, and `own_id` the one in the file. `group` is a platform or an application, which
    serves as the subset of clicks that have no other. `element` is `text` or `icon`.
    """
    types = {**dict.fromkeys(_TEXTS, pl.String()), "width": pl.Float64(), "height": pl.Float64()}
    given = {name: column for name, column in columns.items() if column is not None}
    table = pl.DataFrame(
        given[name].cast(kind).alias(name) if name in given else pl.Series(name, dtype=kind).clear(rows)
        for name, kind in types.items()
    )
    return table.with_columns(table["subset"].fill_null(""))
