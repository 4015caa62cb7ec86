"""A place to keep values that are derived from an object, for as long as that object lives."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_ENTRIES = 256
"""Some keys hold a number that was fitted to one result, so their count would otherwise grow with the batch."""


class Memo:
    """Values that are computed on first use and then looked up by key."""

    def __init__(self, max_entries: int = _MAX_ENTRIES) -> None:
        """Start empty. When `max_entries` values are kept and another is needed, all of them are dropped."""
        self._max_entries = max_entries
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value for `key`, calling `compute` if there is none yet. Callers must not modify the value."""
        value: T | None = self._values.get(key)
        if value is None:
            if len(self._values) >= self._max_entries:
                self._values.clear()
            value = self._values[key] = compute()
        return value
