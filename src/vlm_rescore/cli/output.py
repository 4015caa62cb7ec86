"""Print a command's lines and warnings, with any control characters in users' text made visible."""

import sys
from collections.abc import Iterable

from vlm_rescore.reports import text
from vlm_rescore.reports.escaping import terminal


def print_lines(*lines: str) -> None:
    """Print each line on stdout."""
    print(*map(terminal, lines), sep="\n")


def print_warnings(warnings: Iterable[str]) -> None:
    """Print each distinct warning on stderr."""
    for warning in dict.fromkeys(warnings):
        print(text.wrapped(f"Warning: {warning}"), file=sys.stderr)
