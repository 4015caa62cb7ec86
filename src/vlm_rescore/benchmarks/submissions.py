"""What goes into a leaderboard's zip."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol


class Members(Protocol):
    """The files of a zip, or of one that is yet to be written. One validator serves both."""

    @property
    def members(self) -> Collection[str]: ...

    def read(self, name: str) -> bytes: ...


@dataclass
class Packing:
    """A folder of predictions as its leaderboard takes it. The files are large, so each is made when it is read."""

    members: Mapping[str, Callable[[], bytes]]
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What was left out, or could not be checked."""

    def read(self, name: str) -> bytes:
        return self.members[name]()
