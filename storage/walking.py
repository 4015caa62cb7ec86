"""The one tree walker. It lists many folders at once, because on Lustre or S3 each listing is a round trip."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import BrokenLink, NotSearched, SameFolder, SymlinkLoop
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import Folder, Tree


@dataclass
class Walk:
    folders: list[tuple[Location, Folder]] = field(default_factory=list)
    """Each folder that holds files or is wanted by name, after the start that it was reached from."""
    unreachable: list[Location] = field(default_factory=list)
    """Folders that cannot be listed, and links to what is absent or empty, as an unmounted volume is."""
    skipped: list[Location] = field(default_factory=list)
    warnings: list[BatchWarning] = field(default_factory=list)


def walk(
    tree: Tree, starts: Iterable[Location], skips: Callable[[Location], bool], named: Container[str | None] = ()
) -> Walk:
    """Every folder under `starts`, once. Symlinks wait until last, so a folder goes by its real name if it can."""
    return _Walker(tree, skips, named).walk(starts)


class _Visit(NamedTuple):
    start: Location
    at: Location
    real: Location
    is_link: bool = False

    def __str__(self) -> str:
        return str(self.at)


class _Walker:
    def __init__(self, tree: Tree, skips: Callable[[Location], bool], named: Container[str | None]) -> None:
        self._tree, self._skips, self._named = tree, skips, named
        self._found = Walk()
        self._names: dict[str, str] = {}
        """What each real folder was first reached as."""
        self._skipped_paths: set[str] = set()
        self._links: list[tuple[Location, Location]] = []
        """Those not yet followed, each after its start."""

    def walk(self, starts: Iterable[Location]) -> Walk:
        level = [_Visit(start, start, start.real()) for start in starts]
        while level:
            level = list(filter(self._is_new, level))
            deeper = []
            for visit, folder in zip(level, catch_refusals(self._look, level, self._tree.timeout), strict=True):
                if isinstance(folder, Refusal):
                    self._found.unreachable.append(visit.at)
                    self._found.warnings.append(NotSearched(str(visit.at), folder.detail))
                else:
                    self._keep(visit, folder)
                    deeper += self._subfolders(visit, folder)
            level = deeper or self._followed_links()
        return self._found

    def _is_new(self, visit: _Visit) -> bool:
        name, real = str(visit.at), str(visit.real)
        if real not in self._names:
            self._names[real] = name
            return True
        if self._names[real] != name:
            self._found.warnings.append(SameFolder(name, self._names[real]))
        return False

    def _look(self, visit: _Visit) -> Folder:
        if visit.at == visit.start or not self._skips(visit.at):
            return self._tree[visit.at]
        self._found.skipped.append(visit.at)
        self._skipped_paths.add(visit.real.path)
        return Folder(visit.at)

    def _keep(self, visit: _Visit, folder: Folder) -> None:
        if visit.real.path in self._skipped_paths:
            return
        if folder.files or folder.broken_links or visit.at.name in self._named:
            self._found.folders.append((visit.start, folder))
        else:
            self._tree.drop_fileless(visit.at)
        if visit.is_link and not (folder.files or folder.folders):
            self._found.unreachable.append(visit.at)
        for name in folder.broken_links:
            self._found.unreachable.append(visit.at / name)
            self._found.warnings.append(BrokenLink(str(visit.at / name)))

    def _subfolders(self, visit: _Visit, folder: Folder) -> list[_Visit]:
        visits = []
        for name, is_link in folder.folders.items():
            child = visit.at / name
            if is_link:
                self._links.append((visit.start, child))
            else:
                visits.append(_Visit(visit.start, child, child if visit.real == visit.at else visit.real / name))
        return visits

    def _followed_links(self) -> list[_Visit]:
        visits = []
        for start, link in self._links:
            real = link.real()
            if link.parent.real().below(real) or start.real().below(real):
                self._found.warnings.append(SymlinkLoop(str(link)))
            elif not any(folder.path in self._skipped_paths for folder in real.ancestors()):
                visits.append(_Visit(start, link, real, is_link=True))
        self._links.clear()
        return visits
