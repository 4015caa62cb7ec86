"""The extension point (docs/adding-a-benchmark.md). A benchmark reads files; it never writes one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import polars as pl

from vlm_rescore.analysis.metrics import Metric
from vlm_rescore.errors import Refusal, Skipped, UsageError, some
from vlm_rescore.grounding.readings import Reading
from vlm_rescore.records import Audit, Example
from vlm_rescore.storage.cache import ArrayCache
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

T = TypeVar("T")

TEXT, FLAG, REAL, WHOLE = pl.String(), pl.Boolean(), pl.Float64(), pl.Int32()


@dataclass(frozen=True)
class Result:
    """One model's saved predictions on one dataset."""

    folder: Location
    predictions: tuple[File, ...]
    name: str = ""
    """Tells it from the other results in its folder."""
    dataset: str = ""
    published: tuple[File, ...] = ()
    run: Location | None = None
    """None for a result that is kept apart from its run, which `model_id` then identifies."""
    model_id: str = ""

    # The pipeline fills in the rest before `load`.
    truth: tuple[File, ...] = ()
    reading: Reading = field(default_factory=lambda: Reading(None))
    cache: ArrayCache = field(default_factory=ArrayCache)


@dataclass(frozen=True)
class Scored:
    rows: pl.DataFrame
    """id, subset, cluster, status, and the benchmark's `columns`."""
    dataset: str
    """Results are ranked against those of the same dataset."""
    warnings: Sequence[str] = ()
    audit: Audit | None = None
    flips: Sequence[Example] = ()
    examples: bytes | None = None
    """The JSON for `examples` in the metrics file, where that is not simply the rows."""


class FrameUnknown(Refusal):
    """Raised by `score` when nothing names a frame. It carries what the answers themselves suggest."""

    def __init__(self, file: Location, audit: Audit) -> None:
        super().__init__("unknown frame", file, f"no frame is known; the audit says: {audit.reason}", "Name a --frame.")
        self.audit = audit


class Benchmark(ABC, Generic[T]):
    name: str
    looks_for: str
    """What marks a result folder, for the message when none is found."""
    columns: ClassVar[Mapping[str, pl.DataType]]
    """The per-example values that the store keeps."""
    protocol = 1
    """Raise it with any change that could alter a stored figure: every result is then rescored."""
    framed = False
    """Whether answers are boxes in a model's frame, so that configs, transforms and pins apply."""
    tolerance = 1e-9
    """The relative difference within which a published figure counts as reproduced."""

    def overrides(self, method: str) -> bool:
        """Whether this benchmark takes part in an optional step, such as `derive`."""
        return getattr(type(self), method) is not getattr(Benchmark, method)

    def find(self, folder: Folder, tree: Tree) -> list[Result]:
        """The results in a folder, going by names alone."""
        return []

    def recognizes(self, result: Result) -> bool:
        """A look at the content, where names do not settle it. An unchanged result is not asked about again."""
        return True

    def given(self, path: Location, tree: Tree) -> Result:
        """The result that a user means by `path` in `score`."""
        if not path.is_folder():
            return Result(path.parent, (path.file(),))
        found = self.find(tree[path], tree)
        if len(found) != 1:
            what = f"several: {some([result.name for result in found])}" if found else f"no {self.looks_for}"
            raise Refusal("not one result", path, f"it holds {what}", "Name the predictions themselves.")
        return found[0]

    def truth(self, result: Result, place: Location, tree: Tree) -> tuple[File, ...]:
        """The files that scoring may read in `place`: DATA/datasets/<name>, or what `--truth` names."""
        return ()

    def derive(self, place: Location, suffix: str) -> tuple[Location, bytes] | None:
        """A file that `place` lacks, to be built once for all of its results."""
        return None

    @abstractmethod
    def load(self, result: Result) -> T:
        """Read and check a result and its truth."""

    @abstractmethod
    def score(self, loaded: T) -> Scored: ...

    @abstractmethod
    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """How rows aggregate into the summary. The rows may come from the store, and may be a part of the whole."""

    def published(self, result: Result, scored: Scored) -> Mapping[str, object]:
        """The summary that the original scorer left, if any."""
        return {}

    def example(self, loaded: T, example_id: str | None) -> Example:
        """One example to draw."""
        raise UsageError(f"`show` draws box answers, and {self.name} has none.")

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        """All that a leaderboard would reject in a submission."""
        raise UsageError(f"{self.name} has no submission format to validate. Try `score`.")


def truth_files(place: Location, tree: Tree, suffix: str, what: str) -> tuple[File, ...]:
    """`place` itself if it is a file, else the files of one kind in it."""
    found = tree[place].ending(suffix) or tuple(filter(None, [place.as_file()]))
    if not found:
        raise Skipped("no truth", place, f"it holds no {suffix} file", f"Put {what} there.")
    return found


def choose_truth(result: Result, agreement: Callable[[File], float], what: str) -> File:
    """The truth file that best covers the predictions. Between equals, the one that the result's path names."""
    shares = {file: agreement(file) for file in result.truth}
    best = [file for file, share in shares.items() if share == max(shares.values()) and share >= 0.5]
    first = result.predictions[0]
    if not best:
        detail = f"its ids or sizes are not those of {some([str(file) for file in shares])}"
        raise Skipped("no truth", first, detail, f"Provide {what} for this dataset and split.")
    named = [file for file in best if file.stem in first.path.split("/")]
    if len(named or best) > 1:
        detail = f"{some([str(file) for file in best])} fit it equally well"
        raise Refusal(
            "ambiguous truth", first, detail, "Keep one, or name a folder above the result as its truth file."
        )
    return (named or best)[0]


def rows_of(ids: Sequence[object] | pl.Series, subset: object = "all", **columns: object) -> pl.DataFrame:
    """Rows from columns. Unless told otherwise, each is its own cluster, and its status is `scored`."""
    labels = (ids if isinstance(ids, pl.Series) else pl.Series([str(each) for each in ids])).cast(pl.String)
    return pl.DataFrame({"id": labels, "subset": subset, "cluster": labels, "status": "scored"} | columns)
