"""Format counts, lists and paths for messages."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice


def abbreviate(items: Collection[object], most: int = 3, longest: int = 120) -> str:
    """Return the first `most` items, each cut to `longest` characters, as in 'a, b, c and 7 more'."""
    shown = ", ".join(str(item)[:longest] for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in '1 row' or '2,000 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def natural_order(name: str) -> list[tuple[float, str]]:
    """Return a sort key that compares runs of digits as numbers, so that step 500 comes before step 1000."""
    return [(float(part), "") if part.isdecimal() else (-1.0, part) for part in re.split(r"(\d+)", name)]


def shortest_endings(paths: Sequence[str]) -> list[str]:
    """Return each path shortened to as few of its last components as distinguish it from the others."""

    def ending(path: str, depth: int) -> str:
        return "/".join(path.split("/")[-depth:])

    depth = 1
    endings = {path: ending(path, depth) for path in paths}
    while len(set(endings.values())) < len(endings):
        depth += 1
        uses = Counter(endings.values())
        endings = {path: ending(path, depth) if uses[short] > 1 else short for path, short in endings.items()}
    return [endings[path] for path in paths]
