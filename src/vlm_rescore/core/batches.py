"""The records of a batch: what the store keeps of it, and what it returns."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import field

from vlm_rescore.core.outcomes import Identity, Problem, ResultOutcome
from vlm_rescore.core.records import Record


class BatchRecord(Record, frozen=True, kw_only=True):
    """What the store keeps of every batch, also of one that changed nothing."""

    batch: str
    time: datetime
    finished: bool = False
    searched: tuple[str, ...] = ()
    unreachable: tuple[str, ...] = ()
    """Folders among those searched that could not be looked into."""
    results: int = 0
    problems: tuple[Problem, ...] = ()
    outcomes: tuple[str, ...] = ()
    """The `mark` of each result whose outcome it stored. They tell what is lost if that file is."""
    unannounced: bool = False
    """Whether it finished, and its summary has not been published. The next batch then reports its news too."""

    @property
    def is_announced(self) -> bool:
        return self.finished and not self.unannounced


class BatchResult(Record, frozen=True, kw_only=True, gc=True):
    """What a batch did. Iterating over it gives each result's outcome."""

    id: str
    dry_run: bool
    outcomes: tuple[ResultOutcome, ...] = ()
    done: tuple[str, ...] = ()
    """What the steps other than rescoring did, or would do."""
    warnings: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """Those of the `notices` that tell of a place which could not be read, and so may hold a result."""
    problems: tuple[Problem, ...] = ()
    """Faults that belong to no single result."""
    changed: dict[Identity, ResultOutcome | None] = field(default_factory=dict)
    """For each result whose score or state changed, what was last announced of it."""
    store: Any = None
    """Its location, whose `str()` is the path or URL."""
    report: str | None = None
    finished: bool = True
    """False only of a batch that is read back from the store, and was stopped or is still at work."""

    def __iter__(self) -> Iterator[ResultOutcome]:
        return iter(self.outcomes)

    def __len__(self) -> int:
        return len(self.outcomes)

    def is_news(self, outcome: ResultOutcome) -> bool:
        return outcome.state != "current" or outcome.identity in self.changed

    @property
    def ok(self) -> bool:
        """Whether the command line would exit 0."""
        return not self.problems and not any(outcome.is_blocked_or_failed for outcome in self.outcomes)
