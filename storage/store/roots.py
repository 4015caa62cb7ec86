"""Which tree a stored path is in, when trees are moved and mounted in several places.

A root keeps the name that it first had in the store: its path at the time. Stored paths start with that name, and are
translated to where the root is now when they are read. So a move rewrites nothing, and the history goes on.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.records import Record
from vlm_rescore.storage.location import Location


class Root(Record, frozen=True):
    """A runs root or a dataset root."""

    name: str
    path: str
    store: str
    """Where the store was when the root was at `path`. Empty if unknown."""
    landmarks: tuple[str, ...]
    """Some of its subfolders, to know it by."""

    @property
    def file(self) -> str:
        return f"roots/{hashlib.sha256(self.name.encode()).hexdigest()[:16]}.json"


class Roots:
    def __init__(self, store: Location, known: Iterable[Root]) -> None:
        self._store = store.real()
        self.known = {root.name: root for root in known}
        self.paths = {name: root.path for name, root in self.known.items()}
        """Where each root is now, by name."""
        for name, root in self.known.items():
            moved = self._moved_with_store(root)
            if moved and moved not in self.paths.values():
                self.paths[name] = moved

    def _moved_with_store(self, root: Root) -> str | None:
        """The place that lies to the store as the root once did, if the root's folders are there."""
        if not root.store or root.store == str(self._store) or _scheme(root.path) != _scheme(root.store):
            return None
        relative = posixpath.relpath(root.path, root.store)
        beside = self._store.with_path(posixpath.normpath(f"{self._store.path}/{relative}"))
        with contextlib.suppress(Refusal):
            if any((beside if name == "." else beside / name).is_folder() for name in root.landmarks):
                return str(beside)
        return None

    def name_of(self, path: str) -> str | None:
        names = [name for name, known in self.paths.items() if known == path]
        names = names or [name for name, known in self.paths.items() if _same_folder(known, path)]
        return names[0] if names else None

    def claim(self, folder: Location) -> str:
        """The name of the root that is at `folder`, or a new name."""
        name = self.name_of(str(folder))
        if name is None:
            name = str(folder)
            while name in self.paths:  # a tree that once was here, and has moved
                name += "~"
        self.paths[name] = str(folder)
        return name

    def seen(self, folder: Location, landmarks: Iterable[str]) -> Root:
        """What to remember of a root that a batch has searched."""
        name = self.claim(folder)
        before = self.known[name].landmarks if name in self.known else ()
        return Root(name, str(folder), str(self._store), tuple(sorted(set(landmarks))[:20]) or before)

    @cached_property
    def gone(self) -> set[str]:
        """The local roots that do not exist. A store that was copied away from all of them is read as it stood."""
        gone = {path for path in self.paths.values() if not _scheme(path) and not os.path.isdir(path)}
        is_copy = all(root.store != str(self._store) for root in self.known.values())
        return set() if is_copy and gone == set(self.paths.values()) else gone

    def to_present(self) -> Translation:
        return Translation(self.paths)

    def to_stored(self) -> Translation:
        return Translation({path: name for name, path in self.paths.items()})


class Translation:
    """Replaces the starts of paths, wherever a record holds one."""

    def __init__(self, starts: Mapping[str, str]) -> None:
        self._starts = starts
        self._changes = any(old != new for old, new in starts.items())
        longest_first = "|".join(map(re.escape, sorted(starts, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![^\s(])(?:{longest_first})(?![^/\s,:;)])")

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._starts[match[0]], text) if self._changes else text

    def batch(self, batch: BatchRecord) -> BatchRecord:
        searched, unreachable = map(self.text, batch.searched), map(self.text, batch.unreachable)
        return batch.replace(searched=tuple(searched), unreachable=tuple(unreachable))

    def outcome(self, outcome: ResultOutcome) -> ResultOutcome:
        if not self._changes:
            return outcome
        if problem := outcome.problem:
            problem = problem.replace(file=self.text(problem.file), detail=self.text(problem.detail))
        outcome = outcome.replace(
            root=self.text(outcome.root),
            inputs=tuple(stored.replace(file=self.text(stored.file)) for stored in outcome.inputs),
            problem=problem,
            warnings=tuple(map(self.text, outcome.warnings)),
        )
        return outcome.suggesting(self.text(outcome.pin_path)) if outcome.pin_path else outcome


def _scheme(path: str) -> str:
    return path.partition("://")[0] if "://" in path else ""


def _same_folder(first: str, second: str) -> bool:
    """As under two mounts of one file system."""
    with contextlib.suppress(OSError):
        return os.path.samefile(first, second)
    return False
