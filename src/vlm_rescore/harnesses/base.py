"""The interface of a harness, which finds the results that one evaluation tool saved and reads them."""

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
    """The reader of one evaluation tool's files.

    A subclass must implement `find` and `load`. The other methods have the same meaning as those of `Benchmark`.
    """

    name: str
    looks_for: str
    """A description of its files, for the message that no result was found."""
    has_metadata = False
    follows_its_run = False
    """Whether a run's config or transform file declares the frame of its results."""
    protocol = 0
    """Increase this with any change that could alter the scores of this harness alone."""

    @abstractmethod
    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return the results in a folder, going by the names of its files."""

    @abstractmethod
    def load(self, result: ResultFiles) -> SavedAnswers:
        """Read a result's answers and examples."""

    def recognizes(self, result: ResultFiles) -> bool:
        """Return whether the content of a result that `find` returned really is this harness's."""
        return True

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return warnings about files that look like this harness's, but are not part of any result."""
        return []

    def given(self, path: Location, tree: Tree) -> list[ResultFiles]:
        """Return the results in the folder `path` or, if `path` is a file, the results that include it."""
        if path.is_folder():
            return self.find(tree[path], tree)
        file = path.file().real()
        # `find` may skip a file that has a copy in a subfolder. The user asked for this file, so subfolders are hidden.
        without_subfolders = Folder(file.parent, files=tree[file.parent].files)
        return [result for result in self.find(without_subfolders, tree) if result.has_file(file)]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the files at `place` that hold the result's ground truth."""
        return ()

    def image_folders(self, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        """Return the folders at `place` from which the sizes of images can be read."""
        return ()

    def metadata(self, place: Location, suffix: str) -> Metadata | None:
        """Return the state of the v2 metadata at `place`, or None if this harness has no metadata."""
        return None

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        """Return the configs, pins and other files that say how the result's answers are to be decoded."""
        return RunFiles(configs, pins=pins_above(result, tree))

    def backfill(self, result: ResultFiles) -> Backfill | None:
        """Return the transform file to write beside the result, or None if this harness has none."""
        return None

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """Return the scores that the harness itself reported, by metric."""
        return {}
