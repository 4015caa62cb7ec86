"""Listings of folders, and a cache that fetches each listing only once in a batch."""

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
from vlm_rescore.storage.writes import TEMPORARY_SUFFIX

_BY_NAME = itemgetter("name")


class Folder(Struct, gc=False):
    """The listing of one folder, sorted by name."""

    at: Location
    files: dict[str, File] = {}
    """The files, by name. A symlink to a file counts as that file."""
    folders: dict[str, bool] = {}
    """For each subfolder's name, whether it is a symlink."""
    broken_links: tuple[str, ...] = ()
    """The names of the symlinks whose target cannot be reached."""
    linked_files: tuple[str, ...] = ()
    """The names of those of `files` that are symlinks."""

    def pick(self, *names: str) -> tuple[File, ...]:
        """Return those of the named files that exist."""
        return tuple([self.files[name] for name in names if name in self.files])

    def inputs(self, *names: str) -> tuple[File, ...]:
        """Return those of the named files that exist, and refuse if one is a broken symlink.

        This is for files that a score depends on, where treating an unreachable file as absent would change the score.
        """
        for name in self.broken_links:
            if name in names:
                detail = "it is a symlink to something that cannot be reached"
                raise Refusal(Cause.OUT_OF_REACH, self.at / name, detail, "Mount its target, or remove the link.")
        return self.pick(*names)

    def input(self, name: str) -> File | None:
        """Return the named file, or None if it does not exist. Refuse if it is a broken symlink."""
        return next(iter(self.inputs(name)), None)

    def matching(self, pattern: re.Pattern[str]) -> tuple[File, ...]:
        """Return the files whose whole name matches `pattern`."""
        return tuple([file for name, file in self.files.items() if pattern.fullmatch(name)])

    def ending(self, *suffixes: str) -> tuple[File, ...]:
        """Return the files whose name ends with one of `suffixes`, except hidden files."""
        return tuple([file for name, file in self.files.items() if name.endswith(suffixes) and name[0] != "."])

    def temporary_files(self) -> list[File]:
        """Return the temporary files that interrupted writes have left."""
        return [file for name, file in self.files.items() if name.endswith(TEMPORARY_SUFFIX)]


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
        name = intern(path.rpartition("/")[2])  # Most names recur in every run, so sharing them saves memory.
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
            folder.files[name] = (at / name).file_from_info(info)
            if is_link:
                folder.linked_files += (name,)
    return folder


class Tree:
    """The folders that a batch has listed. `tree[location]` gives a listing, and fetches it only the first time."""

    def __init__(self, timeout: float | None = None, memory: Memory | None = None) -> None:
        self.timeout = timeout
        """The seconds that the work on one folder may take."""
        self.memory = memory or Memory()
        """What this batch and earlier ones have learned by opening the tree's files."""
        self.memo: dict[str, Any] = {}
        """Values that other modules compute from these listings, and want to compute only once."""
        self._listings: dict[str, Folder] = {}
        self._without_files: set[str] = set()
        """The paths of the folders that have no files, and whose listings were dropped."""
        self._lookups: dict[str, Folder] = {}
        """The files that were looked up by name in folders that were not listed."""
        self._digests: dict[str, str] = {}
        """For each folder, the hash of its files' names, sizes and times."""

    def __getitem__(self, at: Location) -> Folder:
        key = at.prefix + at.path
        # `setdefault`, because another thread may list the same folder in the meantime.
        return self._listings.get(key) or self._listings.setdefault(key, list_folder(at))

    def mark_without_files(self, at: Location) -> None:
        """Remember that a folder has no files, and drop its listing. In a large tree, most folders have none."""
        key = at.prefix + at.path
        self._listings.pop(key, None)
        self._without_files.add(key)

    def lookup(self, at: Location, *names: str) -> tuple[File, ...]:
        """Return those of the named files that exist in a folder, and refuse if one is a broken symlink.

        A folder that has not been listed is not listed now, since it may be huge, or this account may not list it.
        """
        path = at.prefix + at.path
        if listing := self._listings.get(path):
            return listing.inputs(*names)
        if path in self._without_files:
            return ()
        key = "/".join((path, *names))
        if key not in self._lookups:
            files = {name: file for name in names if (file := (at / name).as_file())}
            links = [name for name in names if name not in files and at.is_local and at.fs.islink((at / name).path)]
            self._lookups[key] = Folder(at, files, broken_links=tuple(links))
        return self._lookups[key].inputs(*names)

    def digest(self, at: Location) -> str:
        """Return a hash of the names, sizes and times of a folder's files."""
        if str(at) not in self._digests:
            files = [(file.name, file.size, file.modified) for file in self[at].files.values()]
            self._digests[str(at)] = hashlib.sha256(ascii(files).encode()).hexdigest()[:16]
        return self._digests[str(at)]

    def refresh(self, target: Location) -> None:
        """Update its folder's listing for one file that may just have been written."""
        if file := target.as_file():
            self[target.parent].files[target.name] = file

    def clear(self) -> None:
        """Drop the listings and all that was computed from them. Those of a large tree take a hundred megabytes."""
        for cached in (self._listings, self._without_files, self._lookups, self._digests, self.memo):
            cached.clear()

    def temporary_files(self) -> list[File]:
        """Return the temporary files that interrupted writes have left in the folders listed so far."""
        return [file for folder in self._listings.values() for file in folder.temporary_files()]
