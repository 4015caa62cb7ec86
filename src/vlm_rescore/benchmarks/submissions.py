"""The content of a leaderboard's zip file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol


class Members(Protocol):
    """The files of a zip, or of one that has yet to be written, so that one validator can check both."""

    @property
    def members(self) -> Collection[str]:
        """Return the names of the files."""

    def read(self, name: str) -> bytes:
        """Return the bytes of a file."""


@dataclass
class Packing:
    """A folder of predictions in the form that its leaderboard takes."""

    members: Mapping[str, Callable[[], bytes]]
    """A function for each file of the zip, which returns its bytes. The files are large, so they are made on demand."""
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What was left out, or could not be checked."""

    def read(self, name: str) -> bytes:
        """Return the bytes of a file of the zip."""
        return self.members[name]()
