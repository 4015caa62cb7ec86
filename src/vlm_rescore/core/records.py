"""The base class of the records that pass between layers. The store derives its Parquet schemas from them.

A new field needs a default, which is the value that it gets when an older file is read.
"""

from __future__ import annotations

from sys import intern
from typing import Self

from msgspec import Struct, structs


class Record(Struct, frozen=True, gc=False):
    """An immutable record that can be stored as one row of a table."""

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed."""
        return structs.replace(self, **changes)

    def _intern(self, *fields: str) -> None:
        """Intern these string fields, so that text which thousands of records repeat is in memory only once."""
        for field in fields:
            structs.force_setattr(self, field, intern(getattr(self, field)))
