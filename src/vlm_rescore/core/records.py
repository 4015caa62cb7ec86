"""The records that pass between layers. The store derives its Parquet schemas from them (see docs/store.md).

A field that is added needs a default, which is what older files then read as.
"""

from __future__ import annotations

from sys import intern
from typing import Self

from msgspec import Struct, structs


class Record(Struct, frozen=True, gc=False):
    def replace(self, **changes: object) -> Self:
        return structs.replace(self, **changes)

    def _share(self, *fields: str) -> None:
        """For text that many results, or the store and the tree, have in common: it then takes room once."""
        for field in fields:
            structs.force_setattr(self, field, intern(getattr(self, field)))
