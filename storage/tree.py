"""Listings of folders, each fetched once."""

from __future__ import annotations

import hashlib
import re
from functools import partial
from operator import itemgetter
from sys import intern
from typing import Any

from msgspec import Struct

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import NotFound, Refusal
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.writes import TEMPORARY

_BY_NAME = itemgetter("name")


class Folder(Struct, gc=False):
    """One listing, sorted by name."""

    at: Location
    files: dict[str, File] = {}
    folders: dict[str, bool] = {}
    """Each subfolder, and whether it is a symlink."""
    broken_links: tuple[str, ...] = ()
    linked_files: tuple[str, ...] = ()

    def pick(self, *names: str) -> tuple[File, ...]:
        return tuple([self.files[name] for name in names if name in self.files])

    def inputs(self, *names: str) -> tuple[File, ...]:
        """`pick`, for files whose absence would change a score. One that is only out of reach is not absent."""
        for name in self.broken_links:
            if name in names:
                detail = "it is a symlink to something that cannot be reached"
                raise Refusal(Cause.OUT_OF_REACH, self.at / name, detail, "Mount its target, or remove the link.")
        return self.pick(*names)

    def input(self, name: str) -> File | None:
        return next(iter(self.inputs(name)), None)

    def matching(self, pattern: re.Pattern[str]) -> tuple[File, ...]:
        return tuple(file for name, file in self.files.items() if pattern.fullmatch(name))

    def ending(self, *suffixes: str) -> tuple[File, ...]:
        return tuple(file for name, file in self.files.items() if name.endswith(suffixes) and name[0] != ".")

    def leftovers(self) -> list[File]:
        """The temporary files of writes that were cut short."""
        return [file for name, file in self.files.items() if name.endswith(TEMPORARY)]


def list_folder(at: Location) -> Folder:
    """Return what is in a folder now. A folder that does not exist is empty."""
    folder = Folder(at)
    try:
        entries = at.retrying("list", partial(at.fs.ls, at.path, detail=True))
    except NotFound:
        return folder
    for info in sorted(entries, key=_BY_NAME):
        path = info["name"].rstrip("/")
        if path == at.path:  # `at` is a file, or this is an object store's marker for the folder itself.
            continue
        name = intern(path.rpartition("/")[2])  # Most names recur in every run.
        is_link = info["type"] == "link" or bool(info.get("islink"))
        if is_link:
            try:
                info = (at / name).retrying("follow", partial(at.fs.info, (at / name).path))
            except Refusal:
                folder.broken_links += (name,)
                continue
        if info["type"] == "directory":
            folder.folders[name] = is_link
        elif info["type"] == "file":
            folder.files[name] = (at / name).described(info)
            if is_link:
                folder.linked_files += (name,)
    return folder


class Tree:
    """Listings, each fetched once."""

    def __init__(self, timeout: float | None = None, memory: Memory | None = None) -> None:
        self.timeout = timeout
        self.memory = memory or Memory()
        self._listings: dict[str, Folder] = {}
        self._without_files: set[str] = set()

        self._lookups: dict[str, Folder] = {}
        self._digests: dict[str, str] = {}
        self.memo: dict[str, Any] = {}
        """For what others work out from these listings."""

    def __getitem__(self, at: Location) -> Folder:
        key = intern(str(at))
        if key not in self._listings:
            self._listings.setdefault(key, list_folder(at))  # another thread may have been first
        return self._listings[key]

    def drop_fileless(self, at: Location) -> None:
        """Keep of this folder only that it has no file. Most folders of a large tree are such."""
        self._listings.pop(str(at), None)
        self._without_files.add(str(at))

    def lookup(self, at: Location, *names: str) -> tuple[File, ...]:
        """`Folder.inputs`, with no listing of a folder that is not listed already: it may be huge, or closed to us."""
        if listing := self._listings.get(str(at)):
            return listing.inputs(*names)
        if str(at) in self._without_files:
            return ()
        key = "/".join((str(at), *names))
        if key not in self._lookups:
            found = filter(None, ((at / name).as_file() for name in names))
            files = {file.name: file for file in found}
            links = [name for name in names if name not in files and at.is_local and at.fs.islink((at / name).path)]
            self._lookups[key] = Folder(at, files, broken_links=tuple(links))
        return self._lookups[key].inputs(*names)

    def digest(self, at: Location) -> str:
        """A hash of a folder's listing."""
        if str(at) not in self._digests:
            files = [(file.name, file.size, file.modified) for file in self[at].files.values()]
            self._digests[str(at)] = hashlib.sha256(ascii(files).encode()).hexdigest()[:16]
        return self._digests[str(at)]

    def refresh(self, target: Location) -> None:
        """Bring the listings up to date about one file that may just have been written."""
        if file := target.as_file():
            self[target.parent].files[target.name] = file

    def leftovers(self) -> list[File]:
        """Those of all folders seen so far."""
        return [file for folder in self._listings.values() for file in folder.leftovers()]
