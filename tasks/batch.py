"""What every step of a batch is given: the batch's options, its workers and its log."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Protocol, TypeVar

from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.location import Location

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_TIMEOUT = 3600.0
log = logging.getLogger("vlm_rescore")
"""The log of progress. The command line prints it, and the Python API is quiet unless logging is set to INFO."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One run of a flow, and what it was asked to do."""

    roots: Sequence[Location] = ()
    dataset_root: Location | None = None
    only: str | None = None
    """The folder or run that `--try-one` names."""
    exclude: Sequence[str] = ()
    """Globs of folders to leave alone."""
    suffix: str = "v2"
    """Scores are written to `metrics_<suffix>.json`."""
    force: bool = False
    dry_run: bool = False
    store_only: bool = False
    """Whether to write only in the store, and nothing in the runs roots or the dataset root."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that the work on one folder or result may take."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @cached_property
    def id(self) -> str:
        """The batch's id, which sorts by its start time."""
        return f"{self.time:%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{secrets.token_hex(2)}"

    def excludes(self, location: Location) -> bool:
        """Return whether an --exclude glob matches the location's name, its path below a root, or its whole path.

        The roots are the runs roots or, in a batch that has none, the dataset root.
        """
        if not self.exclude:
            return False
        roots = self.roots or filter(None, [self.dataset_root])
        spellings = [location.name, str(location), *filter(None, map(location.below, roots))]
        globs = (glob.strip().removeprefix("./").rstrip("/") for glob in self.exclude)
        return any(glob == name or fnmatchcase(name, glob) for glob in globs for name in spellings)

    def truth_folder(self, benchmark: str) -> Location | None:
        """Return the folder of a benchmark's ground truth, or None if the batch has no dataset root."""
        return self.dataset_root and self.dataset_root / f"datasets/{benchmark}"


class Workers(Protocol):
    """The threads or processes that do a batch's heavy work."""

    @property
    def size(self) -> int:
        """How many pieces of work they can do at once."""

    def start(self, jobs: int) -> None:
        """Start enough workers for about `jobs` pieces of work."""

    def map(self, action: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R | Refusal]]:
        """Apply `action` to each item, and yield each item with its result or refusal as soon as it is done."""

    def call(self, action: Callable[[], R]) -> R:
        """Return the result of `action`, run in this process. Stop waiting for it if the batch is stopped."""
