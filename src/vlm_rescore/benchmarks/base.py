"""The extension point (docs/adding-a-benchmark.md). A benchmark reads files; it never writes one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Generic, TypeVar

import polars as pl

from vlm_rescore.benchmarks.scored import Scored
from vlm_rescore.benchmarks.submissions import Packing
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.words import abbreviate
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.runs.configs import CONFIG_FILES
from vlm_rescore.runs.results import Backfill, Metadata, ResultFiles, RunFiles
from vlm_rescore.stats.metrics import Metric
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

T = TypeVar("T")


class Benchmark(ABC, Generic[T]):
    name: str
    looks_for: str
    """What marks a result folder, for the message when none is found."""
    kind: TargetKind | None = None
    """For a benchmark of localization, its kind of target."""
    folder_name: str | None = None
    """The name of a result's folder, if that holds only subfolders. `find` sees no other folder without files."""
    columns: ClassVar[Mapping[str, pl.DataType]]
    """The per-example values that the store keeps."""
    protocol = 1
    """Raise it with any change that could alter a stored figure: every result is then rescored."""
    has_metadata = False
    """Whether `build-metadata` has anything to do for it."""
    tolerance = 1e-9
    """The relative difference within which a published figure counts as reproduced."""

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """The results in a folder, going by names alone."""
        return []

    def recognizes(self, result: ResultFiles) -> bool:
        """A look at the content, where names do not settle it. An unchanged result is not asked about again."""
        return True

    def knows_by_name(self, file: File, tree: Tree) -> bool:
        """Whether `score` takes a file for this benchmark's without being told."""
        folder = Folder(file.real().parent, tree[file.real().parent].files)
        return any(result.has_file(file.real()) and self.recognizes(result) for result in self.find(folder, tree))

    def strays(self, folder: Folder) -> list[BatchWarning]:
        """What to tell the user of a folder in which no result was found, though it seems to hold one."""
        return []

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """The result that a user means by `path` in `score`."""
        if not path.is_folder():
            return ResultFiles(path.parent, (path.file(),))
        found = self.find(tree[path], tree)
        if len(found) != 1:
            what = f"several: {abbreviate([result.name for result in found])}" if found else f"no {self.looks_for}"
            raise Refusal(Cause.NOT_ONE_RESULT, path, f"it holds {what}", "Name the predictions themselves.")
        return found[0]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """The files that scoring may read in `place`: DATA/datasets/<name>, or what `--truth` names."""
        return ()

    def image_folders(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        """The folders in `place` whose images scoring may open."""
        return ()

    def completed(self, result: ResultFiles, place: Location | None, tree: Tree) -> ResultFiles:
        """The result with every file that `load` may read."""
        truth, images = self.truth(result, place, tree), self.image_folders(result, place, tree)
        digest = "".join(map(tree.digest, images)) or None
        return replace(
            result, truth=truth, run_files=self.run_files(result, tree), image_folders=images, images_digest=digest
        )

    def metadata(self, place: Location, suffix: str) -> Metadata | None:
        """Check the truth in `place` against its images, once for all results that have `needs_metadata`."""
        return None

    def run_files(self, result: ResultFiles, tree: Tree) -> RunFiles:
        """The configs, transform and pins that bear on a result."""
        return RunFiles(tuple(file for run in result.runs for file in tree.lookup(run, *CONFIG_FILES)))

    def backfill(self, result: ResultFiles) -> Backfill | None:
        """None for a result that has no use for an `image_transform.json`."""
        return None

    def check_choices(self, chosen: Mapping[str, object]) -> None:
        """Refuse the flags of `score` that mean nothing here."""
        if chosen:
            raise UsageError(f"{self.name} has no frame, answer convention or columns to choose.")

    def pool(self, dataset: str) -> str:
        """Results of one pool may share examples, and are compared on those that they do."""
        return dataset

    def protocol_of(self, result: ResultFiles) -> int:
        return self.protocol

    @abstractmethod
    def load(self, result: ResultFiles) -> T:
        """Read and check a result and its truth."""

    def shared_decoding(self, checkpoints: Sequence[ResultFiles]) -> Decoding | None:
        """What the results of one training run suggest together, where nothing declares how they are decoded."""
        return None

    @abstractmethod
    def score(self, loaded: T) -> Scored: ...

    @abstractmethod
    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """How rows aggregate into the summary. The rows may come from the store, and may be a part of the whole."""

    def published(self, result: ResultFiles, scored: Scored) -> Mapping[str, object]:
        """The summary that the original scorer left, if any."""
        return {}

    def example(self, loaded: T, example_id: str | None) -> DrawnExample:
        """One example to draw."""
        raise UsageError(f"`show` draws boxes and points, and {self.name} has none.")

    def as_saved(self, result: ResultFiles) -> pl.DataFrame:
        """What the store leaves out: each example's `id`, whole `answer`, `source_id`, and any `labels`."""
        raise UsageError(f"`examples` lists boxes and points, and {self.name} has none.")

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        """All that a leaderboard would reject in a submission. Of a folder, all that would stop `pack`."""
        raise UsageError(f"{self.name} has no submission format to validate. Try `score`.")

    def packing(self, folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
        """A folder of predictions as the leaderboard takes it."""
        raise UsageError(f"{self.name} has no leaderboard that takes a zip. Try `validate` or `score`.")
