"""Walks a tree of folders. It lists many folders at once, because on Lustre or S3 each listing is a round trip."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import BrokenLink, NotSearched, SameFolder, SymlinkLoop
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import Folder, Tree


@dataclass
class Walk:
    """What a walk found."""

    folders: list[tuple[Location, Folder]] = field(default_factory=list)
    """A pair of start and listing for each folder that holds files or has a wanted name."""
    unreachable: list[Location] = field(default_factory=list)
    """The folders that cannot be listed, and the links to something absent or empty, such as an unmounted volume."""
    skipped: list[Location] = field(default_factory=list)
    """The folders that the caller chose not to enter."""
    warnings: list[BatchWarning] = field(default_factory=list)


def walk(
    tree: Tree,
    starts: Iterable[Location],
    should_skip: Callable[[Location], bool],
    wanted_names: Container[str | None] = (),
) -> Walk:
    """List every folder under `starts` once. A folder without files is reported only if it is in `wanted_names`.

    Symlinks are followed last, so a folder that can be reached in both ways is reported under its real path.
    """
    return _Walker(tree, should_skip, wanted_names).walk(starts)


class _Visit(Struct, gc=False):
    """A folder that is to be listed."""

    start: Location
    """The start of the walk that it was reached from."""
    at: Location
    """The path by which it was reached."""
    real: Location
    """Its path with symlinks resolved."""
    is_link: bool = False

    def __str__(self) -> str:
        return str(self.at)


class _Walker:
    """The state of one breadth-first walk."""

    def __init__(
        self, tree: Tree, should_skip: Callable[[Location], bool], wanted_names: Container[str | None]
    ) -> None:
        self._tree, self._should_skip, self._wanted_names = tree, should_skip, wanted_names
        self._result = Walk()
        self._first_paths: dict[str, str] = {}
        """For each real path, the path by which that folder was first reached."""
        self._skipped_real_paths: set[str] = set()
        self._pending_links: list[tuple[Location, Location]] = []
        """A pair of start and link for each symlink to a folder that has not been followed yet."""

    def walk(self, starts: Iterable[Location]) -> Walk:
        """List the folders one level at a time, and return what was found."""
        level = [_Visit(start, start, start.real()) for start in starts]
        while level:
            level = list(filter(self._is_first_visit, level))
            next_level = []
            for visit, folder in zip(level, catch_refusals(self._list, level, self._tree.timeout), strict=True):
                if isinstance(folder, Refusal):
                    self._result.unreachable.append(visit.at)
                    self._result.warnings.append(NotSearched(str(visit.at), folder.detail))
                else:
                    self._add_to_result(visit, folder)
                    next_level += self._subfolders(visit, folder)
            level = next_level or self._follow_links()
        return self._result

    def _is_first_visit(self, visit: _Visit) -> bool:
        """Return whether the folder has not been reached before. Warn if it has been, by another path."""
        path = str(visit.at)
        real_path = path if visit.real is visit.at else str(visit.real)  # Most folders then need only one string.
        if real_path not in self._first_paths:
            self._first_paths[real_path] = path
            return True
        if self._first_paths[real_path] != path:
            self._result.warnings.append(SameFolder(path, self._first_paths[real_path]))
        return False

    def _list(self, visit: _Visit) -> Folder:
        """Return the folder's listing, or an empty one if the folder is to be skipped. A start is never skipped."""
        if visit.at is visit.start or not self._should_skip(visit.at):
            return self._tree[visit.at]
        self._result.skipped.append(visit.at)
        self._skipped_real_paths.add(visit.real.path)
        return Folder(visit.at)

    def _add_to_result(self, visit: _Visit, folder: Folder) -> None:
        """Add a folder and its broken links to the result, unless the walk has skipped that folder.

        A folder with no files is added only if it has broken links or a wanted name. A symlink to an empty folder may
        lead to an unmounted volume, so it is recorded as unreachable, like a broken link.
        """
        was_skipped = visit.real.path in self._skipped_real_paths
        if was_skipped:  # Its listing is only an empty placeholder, which must not be taken for an empty folder.
            return
        if folder.files or folder.broken_links or visit.at.name in self._wanted_names:
            self._result.folders.append((visit.start, folder))
        else:
            self._tree.mark_without_files(visit.at)
        if visit.is_link and not (folder.files or folder.folders):
            self._result.unreachable.append(visit.at)
        for name in folder.broken_links:
            self._result.unreachable.append(visit.at / name)
            self._result.warnings.append(BrokenLink(str(visit.at / name)))

    def _subfolders(self, visit: _Visit, folder: Folder) -> list[_Visit]:
        """Return the visits to a folder's real subfolders, and set its symlinks aside to be followed later."""
        visits = []
        for name, is_link in folder.folders.items():
            child = visit.at / name
            if is_link:
                self._pending_links.append((visit.start, child))
            else:
                real = child if visit.real.path == visit.at.path else visit.real / name
                visits.append(_Visit(visit.start, child, real))
        return visits

    def _follow_links(self) -> list[_Visit]:
        """Return the visits to the pending symlinks, except those that form a loop or lead into a skipped folder."""
        visits = []
        for start, link in self._pending_links:
            real = link.real()
            # A link to a folder above itself, or above the start, would lead back here.
            if link.parent.real().below(real) or start.real().below(real):
                self._result.warnings.append(SymlinkLoop(str(link)))
            elif not any(folder.path in self._skipped_real_paths for folder in real.ancestors()):
                visits.append(_Visit(start, link, real, is_link=True))
        self._pending_links.clear()
        return visits
