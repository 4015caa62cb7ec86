"""The one tree walker. It lists many folders at once, because on Lustre or S3 each listing is a round trip."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from vlm_rescore.errors import NotFound, Refusal
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.writes import TEMPORARY

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 32


def concurrently(action: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map`, which turns to threads once it mostly waits. On a fast disk they would only fight over the GIL."""
    done: list[R] = []
    began, cpu_began = time.perf_counter(), time.thread_time()
    for item in items:
        done.append(action(item))
        working = time.thread_time() - cpu_began
        if time.perf_counter() - began - working > max(working, 0.001):
            break
    if not (rest := items[len(done) :]):
        return done
    size = -(-len(rest) // (IO_THREADS * 4))  # a future costs as much as a listing, so each takes several items
    with ThreadPoolExecutor(IO_THREADS) as threads:
        slices = [rest[start : start + size] for start in range(0, len(rest), size)]
        return done + [each for part in threads.map(lambda part: list(map(action, part)), slices) for each in part]


@dataclass(frozen=True, slots=True)
class Folder:
    """One listing, sorted by name."""

    at: Location
    files: dict[str, File] = field(default_factory=dict)
    folders: dict[str, bool] = field(default_factory=dict)
    """Each subfolder, and whether it is a symlink."""
    broken_links: list[str] = field(default_factory=list)

    def pick(self, *names: str) -> tuple[File, ...]:
        return tuple(self.files[name] for name in names if name in self.files)

    def ending(self, *suffixes: str) -> tuple[File, ...]:
        return tuple(file for name, file in self.files.items() if name.endswith(suffixes) and name[0] != ".")


def list_folder(at: Location) -> Folder:
    """What is in a folder now. One that does not exist is empty."""
    folder = Folder(at)
    try:
        entries = at.attempt("list", lambda: at.fs.ls(at.path, detail=True))
    except NotFound:
        return folder
    for info in sorted(entries, key=lambda info: info["name"]):
        path, link = info["name"].rstrip("/"), bool(info.get("islink"))
        if path == at.path:  # `at` is a file, or this is an object store's marker for the folder itself
            continue
        entry = at / path.rpartition("/")[2]
        if link:
            try:
                info = entry.attempt("follow", partial(entry.fs.info, entry.path))
            except Refusal:
                folder.broken_links.append(entry.name)
                continue
        if info["type"] == "directory":
            folder.folders[entry.name] = link
        elif info["type"] == "file":
            folder.files[entry.name] = entry.described(info)
    return folder


@dataclass
class Walk:
    folders: list[tuple[Location, Folder]] = field(default_factory=list)
    """Each folder, after the start that it was reached from."""
    unreadable: list[Location] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Tree:
    """Listings, each fetched once."""

    def __init__(self) -> None:
        self._listings: dict[str, Folder] = {}

    def __getitem__(self, at: Location) -> Folder:
        return self._listings.get(str(at)) or self._listings.setdefault(str(at), list_folder(at))

    def notice(self, target: Location) -> None:
        """Bring the listings up to date about one file that was just written."""
        if file := target.as_file():
            self[target.parent].files[target.name] = file

    def forget(self, at: Location) -> None:
        self._listings.pop(str(at), None)

    def leftovers(self) -> list[File]:
        """The temporary files, in the folders seen so far, of writes that were cut short."""
        return [
            file
            for folder in self._listings.values()
            for name, file in folder.files.items()
            if name.endswith(TEMPORARY)
        ]

    def walk(self, starts: Iterable[Location], skip: Callable[[Location], bool]) -> Walk:
        """Every folder under `starts`, once. Symlinks wait until last, so a folder goes by its real name if it can."""
        walk = Walk()
        seen: dict[str, Location] = {}
        skipped: list[Location] = []
        links: list[tuple[Location, Location]] = []

        def is_new(at: Location, real: Location) -> bool:
            first = seen.setdefault(str(real), at)
            if first != at:
                walk.notices.append(f"{at} is the same folder as {first}, and is counted once")
            return first is at

        level = [(start, start, real) for start in starts if is_new(start, real := start.real())]
        while level or links:
            if not level:
                for start, link in links:
                    real = link.real()
                    if link.parent.real().below(real) or start.real().below(real):
                        walk.notices.append(f"{link} is a symlink loop, and was not followed")
                    elif not any(real.below(folder) for folder in skipped) and is_new(link, real):
                        level.append((start, link, real))
                links.clear()
            listed, level = zip(level, concurrently(self._try, [at for _, at, _ in level]), strict=True), []
            for (start, at, real), folder in listed:
                if isinstance(folder, Refusal):
                    walk.unreadable.append(at)
                    walk.notices.append(f"{at} was not searched: {folder.detail}")
                    continue
                walk.folders.append((start, folder))
                walk.notices += [f"{at / name} is a symlink that leads nowhere" for name in folder.broken_links]
                for name, is_link in folder.folders.items():
                    if skip(child := at / name):
                        skipped.append(real / name)
                    elif is_link:
                        links.append((start, child))
                    elif is_new(child, real / name):
                        level.append((start, child, real / name))
        return walk

    def _try(self, at: Location) -> Folder | Refusal:
        try:
            return self[at]
        except Refusal as refusal:
            return refusal
