"""A result as files: what discovery hands to a benchmark, and the files that a benchmark may ask to have written."""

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
"""Fields, each with the value that it must have."""


@dataclass(frozen=True)
class RunFiles:
    """What a run says of itself."""

    configs: tuple[File, ...] = ()
    transform: File | None = None
    log: File | None = None
    """A harness's own record of the model and its arguments."""
    pins: tuple[tuple[File, ...], ...] = ()
    """Nearest first. Several are equally near where several runs have a result's model id."""


@dataclass(frozen=True)
class ResultFiles:
    """One model's saved predictions on one dataset, with the other files that its score depends on."""

    folder: Location
    predictions: tuple[File, ...]
    name: str = ""
    """Tells it from the other results in its folder."""
    dataset: str = ""
    source: str | None = None
    """The harness that saved it, where a benchmark has several."""
    published: tuple[File, ...] = ()
    run: Location | None = None
    """Its run's folder, unless a folder above it has a config."""
    model_id: str = ""
    """Where the layout names the model, `run` is final, and None means the run whose config has this id."""
    needs_metadata: bool = False
    """Whether its benchmark's `metadata` step must come first."""
    schema: DumpSchema | None = None
    """Of a dump that a search found."""
    where: Where = ()
    """Of a file with several evaluations: what selects the rows of this one."""
    missing_shards: tuple[str, ...] = ()
    """The names of the files that its numbered series lacks."""
    is_one_file: bool = False
    """Whether a user named this file, and so means it without any other shards."""

    # The pipeline fills in the rest before `load`.
    runs: tuple[Location, ...] = ()
    """The folders whose configs speak for it."""
    run_files: RunFiles = RunFiles()
    truth: tuple[File, ...] = ()
    image_folders: tuple[Location, ...] = ()
    images_digest: str | None = None
    """A hash of what the truth takes from images, where no truth file holds that."""
    chosen: Mapping[str, object] = field(default_factory=dict)
    """The flags of `score`, which go before any pin."""
    run_decoding: Decoding | None = None
    """What the checkpoints of its training run suggest together."""
    cache: Cache = field(default_factory=Cache)
    turn: int | None = None
    """Where examples are answered several times with no sign of why: take only each one's nth answer, from 0."""
    with_labels: bool = False
    """Whether to read the fields that scoring does not need, by which its examples can be grouped."""

    def inputs(self) -> list[tuple[Role, File]]:
        """Every file that its score depends on."""
        own = self.run_files
        roles: dict[Role, Iterable[File | None]] = {
            "predictions": self.predictions,
            "published": self.published,
            "metadata": self.truth,
            "config": (*own.configs, own.log),
            "transform": (own.transform,),
            "pin": chain.from_iterable(own.pins),
        }
        return [(role, file) for role, files in roles.items() for file in files if file]

    def has_file(self, location: Location) -> bool:
        return any(file.path == location.path for file in self.predictions)


@dataclass(frozen=True)
class NewFile:
    target: Location
    content: bytes
    replaces: bool
    """Whether a file is there, which we wrote."""


@dataclass(frozen=True)
class Metadata:
    """What a dataset's truth takes from its images."""

    images_digest: str
    looked_at: Mapping[Location, File | None]
    """While these are as they were, there is no need to look again."""
    new_file: NewFile | None = None
    optional: bool = False
    """Whether the file that is there will do if the new one cannot be written."""


@dataclass(frozen=True)
class Backfill:
    """A result's `image_transform.json`, as its config calls for it."""

    new_file: NewFile | None
    policy: str | None
    refusal: Refusal | None = None
    """Why the result has no frame."""
    warnings: Sequence[ResultWarning] = ()
