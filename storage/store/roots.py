"""Tracks where each runs root and dataset root is, when trees are moved or mounted in several places.

A root's name in the store is the path that it had when the store first saw it. Stored paths start with that name, and
are translated to the root's present path when they are read. So a move rewrites nothing, and the history continues.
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

DEFAULT_NAME = ".vlm-rescore"
"""The name of a store's folder under its runs root, unless the user puts the store elsewhere."""
_MOST_LANDMARKS = 20


class Root(Record, frozen=True):
    """The stored record of a runs root or a dataset root."""

    name: str
    """The path that it had when the store first saw it."""
    path: str
    """The path at which it was last seen."""
    store: str
    """Where the store was when the root was at `path`. It is empty if that is unknown."""
    landmarks: tuple[str, ...]
    """Some of its subfolders, by which it is recognized after a move."""

    @property
    def file(self) -> str:
        """The path of this record's file, relative to the store."""
        return f"roots/{hashlib.sha256(self.name.encode()).hexdigest()[:16]}.json"


class Roots:
    """The roots that a store knows, and where each is now."""

    def __init__(self, store: Location, known: Iterable[Root]) -> None:
        self._store = store.real()
        self.known = {root.name: root for root in known}
        """The stored records, by name."""
        self.paths = {name: root.path for name, root in self.known.items()}
        """Where each root is now, by name."""
        for name, root in self.known.items():
            new_path = self._path_if_moved_with_store(root)
            if new_path and new_path not in self.paths.values():  # A path can belong to only one root.
                self.paths[name] = new_path

    def _path_if_moved_with_store(self, root: Root) -> str | None:
        """Return the root's new path if the store has moved, and a known subfolder of the root has moved with it."""
        if not root.store or root.store == str(self._store) or _scheme(root.path) != _scheme(root.store):
            return None
        relative = posixpath.relpath(root.path, root.store)
        candidate = self._store.with_path(posixpath.normpath(f"{self._store.path}/{relative}"))
        landmarks = (candidate if name == "." else candidate / name for name in root.landmarks)
        with contextlib.suppress(Refusal):
            if any(landmark.is_folder() for landmark in landmarks):
                return str(candidate)
        return None

    def name_of(self, path: str) -> str | None:
        """Return the name of the root that is now at `path`, or None if there is none."""
        names = [name for name, root_path in self.paths.items() if root_path == path]
        names = names or [name for name, root_path in self.paths.items() if _is_same_folder(root_path, path)]
        return names[0] if names else None

    def register(self, folder: Location) -> str:
        """Note that a root is at `folder`, and return its name. A root that is not known yet gets a new name."""
        name = self.name_of(str(folder))
        if name is None:
            name = str(folder)
            while name in self.paths:  # Another tree was once at this path, and has moved.
                name += "~"
        self.paths[name] = str(folder)
        return name

    def record_for(self, folder: Location, subfolders: Iterable[str]) -> Root:
        """Return the record to store for a searched folder, with some `subfolders` to recognize it by after a move.

        If none are given, the record keeps those that were stored before.
        """
        name = self.register(folder)
        landmarks = tuple(sorted(set(subfolders))[:_MOST_LANDMARKS])
        if not landmarks and name in self.known:
            landmarks = self.known[name].landmarks
        return Root(name, str(folder), str(self._store), landmarks)

    @cached_property
    def gone(self) -> set[str]:
        """The paths of the local roots that no longer exist.

        It is empty for a store that was copied away from all of its roots, so that the copy shows the scores it has.
        """
        gone = {path for path in self.paths.values() if not _scheme(path) and not os.path.isdir(path)}
        is_copy = all(root.store != str(self._store) for root in self.known.values())
        return set() if is_copy and gone == set(self.paths.values()) else gone

    def to_present(self) -> PathTranslation:
        """Return the translation from stored paths to present ones."""
        return PathTranslation(self.paths)

    def to_stored(self) -> PathTranslation:
        """Return the translation from present paths to stored ones."""
        return PathTranslation({path: name for name, path in self.paths.items()})


class PathTranslation:
    """Replaces the prefixes of paths, wherever a record holds one."""

    def __init__(self, new_prefixes: Mapping[str, str]) -> None:
        """Prepare to replace each key of `new_prefixes` with its value, wherever a path in a text starts with it."""
        self._new_prefixes = new_prefixes
        self._changes_anything = any(old != new for old, new in new_prefixes.items())
        longest_first = "|".join(map(re.escape, sorted(new_prefixes, key=len, reverse=True)))
        starts_path = r"(?<![^\s(])"  # The text starts here, or a space or "(" comes before.
        ends_name = r"(?![^/\s,:;)])"  # The text ends here, or a slash, a space or punctuation follows.
        self._pattern = re.compile(f"{starts_path}(?:{longest_first}){ends_name}")

    def text(self, text: str) -> str:
        """Translate every path in a text."""
        if not self._changes_anything:
            return text
        return self._pattern.sub(lambda match: self._new_prefixes[match[0]], text)

    def batch(self, batch: BatchRecord) -> BatchRecord:
        """Translate the paths in a batch's record."""
        searched, unreachable = map(self.text, batch.searched), map(self.text, batch.unreachable)
        return batch.replace(searched=tuple(searched), unreachable=tuple(unreachable))

    def outcome(self, outcome: ResultOutcome) -> ResultOutcome:
        """Translate the paths in an outcome, including those in its messages and its suggested command."""
        if not self._changes_anything:
            return outcome
        if problem := outcome.problem:
            problem = problem.replace(file=self.text(problem.file), detail=self.text(problem.detail))
        outcome = outcome.replace(
            root=self.text(outcome.root),
            inputs=tuple(stored.replace(file=self.text(stored.file)) for stored in outcome.inputs),
            problem=problem,
            warnings=tuple(map(self.text, outcome.warnings)),
        )
        if not outcome.pin_path:
            return outcome
        # The outcome suggests a `pin` command for this path, which is built anew.
        return outcome.with_pin_suggestion(self.text(outcome.pin_path))


def _scheme(path: str) -> str:
    """Return the scheme of a URL, such as `s3`, or empty text for a local path."""
    return path.partition("://")[0] if "://" in path else ""


def _is_same_folder(first: str, second: str) -> bool:
    """Return whether two paths lead to one folder, as they do under two mounts of one file system."""
    with contextlib.suppress(OSError):
        return os.path.samefile(first, second)
    return False
