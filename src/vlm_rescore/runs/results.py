"""The files of a result, which discovery hands to a benchmark, and the files that a benchmark may ask to write."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Role
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import File, Location

Where = tuple[tuple[str, str], ...]
"""Pairs of a field and the value that it must have."""


@dataclass(frozen=True)
class RunFiles:
    """The files that say how a run's answers are to be decoded."""

    configs: tuple[File, ...] = ()
    transform: File | None = None
    log: File | None = None
    """A harness's own record of the model and its arguments."""
    pins: tuple[tuple[File, ...], ...] = ()
    """The pin files, nearest first. Several are equally near if several runs have the result's model id."""


@dataclass(frozen=True)
class ResultFiles:
    """One model's saved predictions on one dataset, with the other files that its score depends on."""

    folder: Location
    predictions: tuple[File, ...]
    name: str = ""
    """The name that distinguishes the result from the others in its folder."""
    dataset: str = ""
    source: str | None = None
    """The harness that saved the result, if its benchmark has several."""
    published: tuple[File, ...] = ()
    """The files that hold the scores that the harness reported."""
    run: Location | None = None
    """The run's folder. A folder further up that has a config takes its place."""
    model_id: str = ""
    """The model's id, if the layout gives it. Then `run` is final, and None stands for the run with this id."""
    needs_metadata: bool = False
    """Whether the benchmark's `metadata` step must run before the result is scored."""
    schema: DumpSchema | None = None
    """A dump's schema, if discovery has worked it out."""
    where: Where = ()
    """The field values that select this result from a file with several evaluations."""
    missing_shards: tuple[str, ...] = ()
    """The names of the files that are missing from its numbered series of shards."""
    is_one_file: bool = False
    """Whether the user named this file, and so wants it scored without any other shards."""

    # The pipeline fills in the rest before `load`.
    runs: tuple[Location, ...] = ()
    """The folders whose configs apply to the result."""
    run_files: RunFiles = RunFiles()
    truth: tuple[File, ...] = ()
    image_folders: tuple[Location, ...] = ()
    images_digest: str | None = None
    """A hash of what the ground truth takes from the images, if no ground truth file holds that."""
    chosen: Mapping[str, object] = field(default_factory=dict)
    """The decoding flags of `score`, which take precedence over any pin."""
    run_decoding: Decoding | None = None
    """The decoding that the checkpoints of its training run suggest together."""
    cache: Cache = field(default_factory=Cache)
    turn: int | None = None
    """If examples are repeated for no known reason, the index of the one answer to use for each."""
    with_labels: bool = False
    """Whether to also read the fields that scoring does not need, by which examples can be grouped."""

    def inputs(self) -> list[tuple[Role, File]]:
        """Return every file that the score depends on, with its role."""
        run_files = self.run_files
        roles: dict[Role, Iterable[File | None]] = {
            "predictions": self.predictions,
            "published": self.published,
            "metadata": self.truth,
            "config": (*run_files.configs, run_files.log),
            "transform": (run_files.transform,),
            "pin": chain.from_iterable(run_files.pins),
        }
        return [(role, file) for role, files in roles.items() for file in files if file]

    def has_file(self, location: Location) -> bool:
        """Return whether `location` is one of the predictions files."""
        return any(file.path == location.path for file in self.predictions)


@dataclass(frozen=True)
class NewFile:
    """A file that a benchmark asks to have written."""

    target: Location
    content: bytes
    replaces: bool
    """Whether it replaces a file that we wrote earlier."""


@dataclass(frozen=True)
class Metadata:
    """The part of a dataset's ground truth that comes from its images."""

    images_digest: str
    looked_at: Mapping[Location, File | None]
    """The files that it was derived from. It stays valid for as long as they do not change."""
    new_file: NewFile | None = None
    optional: bool = False
    """Whether the existing file is good enough if the new one cannot be written."""


@dataclass(frozen=True)
class Backfill:
    """The `image_transform.json` that a result's config calls for, if any."""

    new_file: NewFile | None
    policy: str | None
    refusal: Refusal | None = None
    """Why the result has no frame, if it has none."""
    warnings: Sequence[ResultWarning] = ()
