"""Step 4: bring each dataset's metadata up to date with its images, once for all of its results."""

from __future__ import annotations

import contextlib
import hashlib
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import msgspec

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.actions import Action, MetadataWritten
from vlm_rescore.core.errors import Refusal
from vlm_rescore.datasets.metadata import V2
from vlm_rescore.runs.results import Metadata, ResultFiles
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.writes import check_writable, write
from vlm_rescore.tasks.batch import Batch, Workers
from vlm_rescore.tasks.discovered import Discovery


@dataclass(frozen=True)
class Dataset:
    benchmark: str
    place: Location
    batch: Batch
    suffix: str = "v2"
    cache: Cache = Cache()  # noqa: RUF009

    def __str__(self) -> str:
        return str(self.place)


@dataclass(frozen=True)
class CheckedMetadata:
    written: Location | None = None
    unwritten: Location | None = None
    """A file that is absent or out of date, and that this batch may not write. Workers then do without it."""
    images_digest: str | None = None
    done: Action | None = None

    @property
    def is_as_planned(self) -> bool:
        return not (self.written or self.unwritten)

    def applied(self, result: ResultFiles) -> ResultFiles:
        truth = tuple(file for file in result.truth if not self.unwritten or file.path != self.unwritten.path)
        return replace(result, truth=truth, images_digest=self.images_digest)


Checked = Mapping[str, CheckedMetadata | Refusal]
"""By benchmark."""


class _LastLook(msgspec.Struct):
    """The cache entry that spares an idle night from opening the metadata and the images."""

    paths: list[str]
    stamps: str
    unwritten: str | None
    images_digest: str


def build_all(batch: Batch, discovery: Discovery, cache: Cache, workers: Workers) -> Checked:
    """For each benchmark that has results which need it."""
    datasets = []
    for name in dict.fromkeys(found.benchmark_name for found in discovery.results if found.result.needs_metadata):
        if place := batch.truth_place(name):
            datasets.append(Dataset(name, place, batch, cache=cache))
    checked = {dataset.benchmark: answer for dataset, answer in workers.map(build, datasets)}
    for dataset in datasets:  # also where it was another batch that wrote the file, since we listed its folder
        discovery.tree.refresh(dataset.place / V2)
    return checked


def actions(checked: Checked) -> list[Action]:
    answers = (checked[name] for name in sorted(checked))
    return [answer.done for answer in answers if isinstance(answer, CheckedMetadata) and answer.done]


def build(dataset: Dataset) -> CheckedMetadata:
    batch = dataset.batch
    last = None if batch.force else _unchanged(dataset)
    if last and not last.unwritten:
        return CheckedMetadata()
    if last and last.unwritten and batch.store_only:
        return _without(dataset.place / last.unwritten, last.images_digest)
    metadata = BENCHMARKS[dataset.benchmark].metadata(dataset.place, dataset.suffix)
    if metadata is None:
        return CheckedMetadata()
    checked = _write(batch, metadata)
    looked_at = dict(metadata.looked_at)
    if checked.written:
        looked_at[checked.written] = checked.written.as_file()
    unwritten = checked.unwritten.name if checked.unwritten else None
    last = _LastLook([at.path for at in looked_at], _stamps(looked_at.values()), unwritten, metadata.images_digest)
    dataset.cache.put(_cache_name(dataset), zlib.compress(msgspec.json.encode(last), 1), str(dataset.place))
    return checked


def _write(batch: Batch, metadata: Metadata) -> CheckedMetadata:
    new = metadata.new_file
    if new is None:
        return CheckedMetadata()
    if metadata.optional:
        with contextlib.suppress(Refusal):
            if not (batch.dry_run or batch.store_only) and write(new.target, new.content):
                return CheckedMetadata(written=new.target)
        return CheckedMetadata()
    if batch.store_only:
        return _without(new.target, metadata.images_digest)
    check_writable(new.target)
    done = MetadataWritten(str(new.target), follows_its_inputs=new.replaces, dry_run=batch.dry_run)
    if batch.dry_run:
        return replace(_without(new.target, metadata.images_digest), done=done)
    is_ours = write(new.target, new.content, replace=new.replaces)
    return CheckedMetadata(written=new.target, done=done if is_ours else None)


def _without(file: Location, images_digest: str) -> CheckedMetadata:
    return CheckedMetadata(unwritten=file, images_digest=images_digest)


def _unchanged(dataset: Dataset) -> _LastLook | None:
    if data := dataset.cache.get(_cache_name(dataset), str(dataset.place)):
        last = msgspec.json.decode(zlib.decompress(data), type=_LastLook)
        with contextlib.suppress(Refusal):
            files = concurrently(Location.as_file, list(map(dataset.place.with_path, last.paths)))
            return last if _stamps(files) == last.stamps else None
    return None


def _stamps(files: Iterable[File | None]) -> str:
    return hashlib.sha256(repr([file and (file.size, file.stamp) for file in files]).encode()).hexdigest()


def _cache_name(dataset: Dataset) -> str:
    return f"metadata-{dataset.benchmark}.bin"
