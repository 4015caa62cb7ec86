"""The ways to say no. Each names a file, what was wrong with it and what to do."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice


class Refusal(Exception):
    """No trustworthy number can be given. It stops one result, never a batch.

    `cause` and `remedy` describe the kind of fault, so that results can be grouped by them. `file` and `detail`
    describe this instance.
    """

    state = "blocked"

    def __init__(self, cause: str, file: object, detail: str, remedy: str) -> None:
        self.cause, self.file, self.detail, self.remedy = cause, str(file), detail, remedy
        super().__init__(cause, self.file, detail, remedy)

    def __str__(self) -> str:
        return f"{self.cause}: {self.file}: {self.detail}\n{self.remedy}"


class Failure(Refusal):
    """The inputs may be sound, but the file system or a process let us down."""

    state = "failed"


class NotFound(Refusal):
    """A file or folder does not exist."""


class Skipped(Refusal):
    """The truth or an optional extra is not installed. That alone does not fail a batch."""

    state = "skipped"


class UsageError(Exception):
    """The command or its parameters are wrong, and nothing was attempted."""


def some(items: Collection[object], most: int = 3) -> str:
    """A few of `items` for a message: 'a, b, c and 7 more'."""
    shown = ", ".join(str(item)[:120] for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
