"""The records of a batch: what the store keeps of it, and what it returns."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import field

from vlm_rescore.core.outcomes import Identity, Problem, ResultOutcome
from vlm_rescore.core.records import Record


class BatchRecord(Record, frozen=True, kw_only=True):
    """What the store keeps of every batch, even one that changed nothing."""

    batch: str
    """The batch's id."""
    time: datetime
    finished: bool = False
    searched: tuple[str, ...] = ()
    """The folders that it searched for results."""
    unreachable: tuple[str, ...] = ()
    """The folders, among those searched, that could not be listed."""
    results: int = 0
    problems: tuple[Problem, ...] = ()
    """The refusals that belong to no single result."""
    outcomes: tuple[str, ...] = ()
    """A short hash of each result whose outcome it stored. If the outcomes file is lost, these show what it held."""
    unannounced: bool = False
    """Whether it finished without publishing its summary. The next batch then reports its changes too."""

    @property
    def is_announced(self) -> bool:
        """Whether it finished and published its summary."""
        return self.finished and not self.unannounced


class BatchResult(Record, frozen=True, kw_only=True, gc=True):
    """What a batch did. Iterating over it gives the outcome of each result."""

    id: str
    """The batch's id, which starts with the time at which it began."""
    dry_run: bool
    """Whether the batch only planned its work, and wrote nothing."""
    outcomes: tuple[ResultOutcome, ...] = ()
    """The outcome of each result, with its state and, if it has no score, the reason."""
    done: tuple[str, ...] = ()
    """Messages that say what the steps other than scoring did, or would do in a dry run."""
    warnings: tuple[str, ...] = ()
    """The messages of the warnings about the runs root and the store. A result's warnings are in its outcome."""
    unread: tuple[str, ...] = ()
    """Those of `warnings` that name a place which could not be read, and so may hold a result."""
    problems: tuple[Problem, ...] = ()
    """The refusals that belong to no single result."""
    changed: dict[Identity, ResultOutcome | None] = field(default_factory=dict)
    """For each result whose score or state changed, the outcome that was last reported, or None if it is new."""
    store: Any = None
    """The location of the store, whose `str()` is its path or URL."""
    report: str | None = None
    """The path of the HTML report, if one was written."""
    finished: bool = True
    """Whether the batch ran to its end. Only a batch that is read back from the store can be unfinished."""

    def __iter__(self) -> Iterator[ResultOutcome]:
        return iter(self.outcomes)

    def __len__(self) -> int:
        return len(self.outcomes)

    def is_news(self, outcome: ResultOutcome) -> bool:
        """Return whether a result is anything other than current and already reported."""
        return outcome.state != "current" or outcome.identity in self.changed

    @property
    def ok(self) -> bool:
        """Whether the batch has no problem and no blocked or failed result, so that the command would exit 0."""
        return not self.problems and not any(outcome.is_blocked_or_failed for outcome in self.outcomes)
