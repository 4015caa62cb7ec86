"""A column of a JSON dump that is decoded only if it is used.

Most dumps repeat the examples of one that was read a moment ago. The JSON text of their columns is enough to see that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

from vlm_rescore.datasets.example_sets import digest_of
from vlm_rescore.harnesses.dumps.field_samples import without_lists_of_one_text
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.reading import decode_cells


class UndecodedColumn(Sequence[Any]):
    """The values of one field in several files. It behaves like the list of its decoded values."""

    def __init__(self, cells_of_files: Sequence[tuple[File, list[Any]]]) -> None:
        """Take each file with its cells, which are `msgspec.Raw` or already decoded. No file may be without cells."""
        self._cells_of_files = cells_of_files

    @cached_property
    def json_of_files(self) -> list[bytes]:
        """The JSON text of each file's cells, which takes no decoding."""
        return [msgspec.json.encode(cells) for _, cells in self._cells_of_files]

    def __len__(self) -> int:
        return sum(len(cells) for _, cells in self._cells_of_files)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __contains__(self, value: object) -> bool:
        """Return whether the column has the value. JSON text without `null` rules out None with no decoding."""
        if value is None and not any(b"null" in text for text in self.json_of_files):
            return False
        return value in self._values

    def __getitem__(self, index: Any) -> Any:
        """Return the decoded value or slice. Any index but -1 decodes the whole column."""
        if index == -1:  # Every dump's last row is read, to check whether it holds totals instead of an answer.
            file, cells = self._cells_of_files[-1]
            [last_value] = without_lists_of_one_text(decode_cells(cells[-1:], file))
            return last_value
        return self._values[index]

    @cached_property
    def _values(self) -> Sequence[Any]:
        decoded = [value for file, cells in self._cells_of_files for value in decode_cells(cells, file)]
        return without_lists_of_one_text(decoded)


def digest_of_column(values: Sequence[Any]) -> bytes:
    """Return a hash of a column's values, without decoding a column that is still JSON text."""
    return digest_of(values.json_of_files if isinstance(values, UndecodedColumn) else values)
