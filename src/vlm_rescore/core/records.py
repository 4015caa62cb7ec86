"""The base class of the records that pass between layers. The store derives its Parquet schemas from them.

A new field needs a default, which is the value that it gets when an older file is read.
"""

from __future__ import annotations

from typing import Self

from msgspec import Struct, structs


class Record(Struct, frozen=True, gc=False):
    """An immutable record that can be stored as one row of a table.

    A subclass with text that thousands of records repeat interns it in `__post_init__`, to hold it in memory only once.
    """

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed."""
        return structs.replace(self, **changes)
