"""A harness finds its results by their files' names, and reads one into `SavedAnswers`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.harnesses.saved_answers import SavedAnswers
from vlm_rescore.runs.pins import pins_above
from vlm_rescore.runs.results import Backfill, Metadata, ResultFiles, RunFiles
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree


class Harness(ABC):
    """Only `find` and `load` are required. Each method means what `Benchmark`'s does, for this harness."""

    name: str
    looks_for: str
    has_metadata = False
    follows_its_run = False
    """Whether a run's config or transform file declares the frame of its results."""
    protocol = 0
    """Raise it with a change that could alter only this harness's figures."""

    @abstractmethod
    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]: ...

    @abstractmethod
    def load(self, result: ResultFiles) -> SavedAnswers: ...

    def recognizes(self, result: ResultFiles) -> bool:
        return True

    def strays(self, folder: Folder) -> list[BatchWarning]:
        return []

    def given(self, path: Location, tree: Tree) -> list[ResultFiles]:
        """The results that a user may mean by `path`."""
        if path.is_folder():
            return self.find(tree[path], tree)
        file = path.file().real()
        folder = Folder(file.parent, tree[file.parent].files)  # a copy that `run` would pass over is still meant
        return [result for result in self.find(folder, tree) if result.has_file(file)]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        return ()

    def image_folders(self, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        return ()

    def metadata(self, place: Location, suffix: str) -> Metadata | None:
        return None

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        return RunFiles(configs, pins=pins_above(result, tree))

    def backfill(self, result: ResultFiles) -> Backfill | None:
        return None

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        return {}
