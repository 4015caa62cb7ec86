"""Matches the names, globs and parts of names that a user gives against a list of items."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.words import abbreviate

T = TypeVar("T")


def matching(flag: str, patterns: Sequence[str], items: list[T], names_of: Callable[[T], tuple[str, ...]]) -> list[T]:
    """Return the items that any of `patterns` matches, or all if there are none. A pattern must match some item.

    `names_of` gives the names that an item goes by, and `flag` is the command-line option that the error names.
    """
    if not patterns:
        return items
    selected: set[tuple[str, ...]] = set()
    for pattern in patterns:
        matches = match_pattern(pattern, items, names_of)
        if not matches:
            raise no_match_error(flag, pattern, [names_of(item)[0] for item in items])
        selected.update(map(names_of, matches))
    return [item for item in items if names_of(item) in selected]


def match_pattern(pattern: str, items: list[T], names_of: Callable[[T], tuple[str, ...]]) -> list[T]:
    """Return the items that a pattern matches: exactly, or else as a glob, or else as part of their first name.

    Exact matches come first because names may contain brackets, which a glob would misread. A glob is tried on the
    items' first names before their other names. Spaces around the pattern and slashes at its end are ignored, unless
    it consists of nothing else.
    """
    items_with_names = [(names_of(item), item) for item in items]
    all_names = {names for names, _ in items_with_names}
    trimmed = pattern.strip().rstrip("/") or pattern
    matches = (
        {names for names in all_names if pattern in names or trimmed in names}
        or {names for names in all_names if fnmatchcase(names[0], trimmed)}
        or {names for names in all_names if any(fnmatchcase(name, trimmed) for name in names)}
        or {names for names in all_names if trimmed in names[0]}
    )
    return [item for names, item in items_with_names if names in matches]


def no_match_error(flag: str, pattern: str, names: Iterable[str]) -> UsageError:
    """Return the error for a pattern that matches none of `names`, with suggestions."""
    known, most_to_list = sorted(set(names)), 8
    near = difflib.get_close_matches(pattern, known) if len(known) > most_to_list else []
    hint = f"The nearest names are {abbreviate(near)}." if near else f"The names are {abbreviate(known, most_to_list)}."
    return UsageError(f"{flag}: nothing matches {pattern}. {hint if known else 'There is nothing to choose from.'}")
