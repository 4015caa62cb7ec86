"""A user's table in memory, whatever its format was."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

LIST_NAME = "name of the list"
"""The name of a column that we add to JSON rows. It holds the keys that lead to the row's list."""
ROW_KEY = "key of the row"
"""The name of a column that we add if the rows are the values of a JSON object. It holds each row's key."""

RowTest = Callable[[Collection[str]], bool]
"""A function that says whether a JSON object with these keys is a row."""


class Table(NamedTuple):
    """The rows of a file, as columns."""

    columns: dict[str, list[Any]]
    """The decoded values, which are text in CSV files and workbooks, and of any type otherwise."""
    lines: Sequence[int]
    """Each row's line in a text table, or its position counted from 1, for messages."""
    heading: Mapping[str, object] = {}
    """The single values that stand beside the rows, such as an overall accuracy, under dotted names."""
    undecoded: Collection[str] = ()
    """The columns whose cells are still JSON text, as `msgspec.Raw`, because the caller asked for that."""

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]], heading: Mapping[str, object]) -> Table:
        keys = dict.fromkeys(chain.from_iterable(rows))
        return cls({key: [row.get(key) for row in rows] for key in keys}, range(1, len(rows) + 1), heading)


@lru_cache(maxsize=4096)
def plain(header: str) -> str:
    """Return a column's name in lower case, with underscores between its words."""
    return "_".join(header.lower().replace("-", " ").split())
