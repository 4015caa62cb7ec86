"""The base class of benchmarks (see docs/adding-a-benchmark.md). A benchmark reads files, and never writes one."""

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
    """Finds, loads and scores the results of one benchmark. `T` is what `load` passes to `score`."""

    name: str
    looks_for: str
    """A description of the files that make up a result, for the message when none is found."""
    kind: TargetKind | None = None
    """The kind of target, if this is a localization benchmark."""
    folder_name: str | None = None
    """The name of a result's folder, if that holds only subfolders. `find` is given no other folder without files."""
    columns: ClassVar[Mapping[str, pl.DataType]]
    """The per-row columns that the store keeps, with their types."""
    protocol = 1
    """The version of the scoring rules. Raise it whenever a stored score could change, and all results are rescored."""
    has_metadata = False
    """Whether `build-metadata` has anything to do for this benchmark."""
    tolerance = 1e-9
    """The relative difference within which a published score counts as reproduced."""

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return the results in a folder, judging by file names alone."""
        return []

    def recognizes(self, result: ResultFiles) -> bool:
        """Return whether a result's content is of this benchmark. An unchanged result is not checked again."""
        return True

    def knows_by_name(self, file: File, tree: Tree) -> bool:
        """Return whether `score` can tell from a file's name and folder that it belongs to this benchmark."""
        parent = file.real().parent
        without_subfolders = Folder(parent, files=tree[parent].files)
        results = self.find(without_subfolders, tree)
        return any(result.has_file(file.real()) and self.recognizes(result) for result in results)

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return warnings about files that look like a result, in a folder in which no result was found."""
        return []

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """Return the result that `score` is given as `path`, which is a file or a folder with exactly one result."""
        if not path.is_folder():
            return ResultFiles(path.parent, (path.file(),))
        results = self.find(tree[path], tree)
        if len(results) != 1:
            names = abbreviate([result.name for result in results])
            detail = f"it holds several results: {names}" if results else f"it holds no {self.looks_for}"
            raise Refusal(Cause.NOT_ONE_RESULT, path, detail, "Give the path of one file of predictions.")
        return results[0]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the ground-truth files in `place`, which is DATA/datasets/<name> or what `--truth` names."""
        return ()

    def image_folders(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        """Return the folders in `place` whose images scoring may open."""
        return ()

    def completed(self, result: ResultFiles, place: Location | None, tree: Tree) -> ResultFiles:
        """Return the result with the other files that `load` may read: ground truth, run settings and image folders.

        `place` is where the ground truth is. The image folders' listings are hashed, so that a change can be noticed.
        """
        truth, images = self.truth(result, place, tree), self.image_folders(result, place, tree)
        digest = "".join(map(tree.digest, images)) or None
        return replace(
            result, truth=truth, run_files=self.run_files(result, tree), image_folders=images, images_digest=digest
        )

    def metadata(self, place: Location, suffix: str) -> Metadata | None:
        """Check the ground truth in `place` against its images, once for all results that have `needs_metadata`."""
        return None

    def run_files(self, result: ResultFiles, tree: Tree) -> RunFiles:
        """Return the configs, the transform and the pins that apply to a result."""
        return RunFiles(tuple(file for run in result.runs for file in tree.lookup(run, *CONFIG_FILES)))

    def backfill(self, result: ResultFiles) -> Backfill | None:
        """Return the `image_transform.json` to write for a result, or None if it needs none."""
        return None

    def check_choices(self, chosen: Mapping[str, object]) -> None:
        """Refuse those of the decoding flags given to `score` (`chosen`) that do not apply. By default, none apply."""
        if chosen:
            raise UsageError(
                f"The flags for frames, conventions and fields do not apply to {self.name}. Leave them out."
            )

    def pool(self, dataset: str) -> str:
        """Return the name of a dataset's pool. Results in one pool are compared on the examples that they share."""
        return dataset

    def protocol_of(self, result: ResultFiles) -> int:
        """Return the version of the scoring rules that apply to this result."""
        return self.protocol

    @abstractmethod
    def load(self, result: ResultFiles) -> T:
        """Read and check a result and its ground truth."""

    def shared_decoding(self, checkpoints: Sequence[ResultFiles]) -> Decoding | None:
        """Return the decoding that a training run's checkpoints suggest together, for when none is declared."""
        return None

    @abstractmethod
    def score(self, loaded: T) -> Scored:
        """Return the per-row scores of a loaded result."""

    @abstractmethod
    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the metrics that summarize these rows. The rows may come from the store, and may be a subset."""

    def published(self, result: ResultFiles, scored: Scored) -> Mapping[str, object]:
        """Return the scores that the original scorer saved, if any."""
        return {}

    def example(self, loaded: T, example_id: str | None) -> DrawnExample:
        """Return the example with this id for drawing, or an informative one if the id is None."""
        raise UsageError(f"`show` draws only localization results, and {self.name} is not a localization benchmark.")

    def as_saved(self, result: ResultFiles) -> pl.DataFrame:
        """Read each example's `id`, whole `answer`, `source_id` and any `labels` from the result's own files.

        The store does not keep these details. Only localization benchmarks override this method, and the rest refuse.
        """
        raise UsageError(
            f"`examples` lists only localization results, and {self.name} is not a localization benchmark."
        )

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        """Return everything that a leaderboard would reject in a submission, or that would stop `pack` in a folder."""
        raise UsageError(f"{self.name} has no submission format to validate. To score a result, use `score`.")

    def packing(self, folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
        """Return a folder of predictions arranged as the leaderboard takes it."""
        raise UsageError(f"{self.name} has no leaderboard that takes a zip file. Use `validate` or `score` instead.")
