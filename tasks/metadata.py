"""The step that brings each dataset's metadata file up to date with its images, once for all of its results."""

from __future__ import annotations

import contextlib
import hashlib
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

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
    """A dataset whose metadata is to be brought up to date."""

    benchmark: str
    folder: Location
    """The folder that holds its metadata files."""
    batch: Batch
    suffix: str = "v2"
    """The file to write is `metadata-full-<suffix>.json`."""
    cache: Cache = field(default_factory=Cache)

    def __str__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class CheckedMetadata:
    """What was found out about one dataset's metadata. With every field empty, it was already up to date."""

    written_file: Location | None = None
    """The metadata file, if it has just been written."""
    outdated_file: Location | None = None
    """The metadata file, if it is absent or outdated and this batch may not write it. Workers then read the images."""
    images_digest: str | None = None
    """A hash of the images' sizes, which takes the place of the unwritten file among a score's inputs."""
    action: Action | None = None
    """What to tell the user was done."""

    @property
    def changes_the_plan(self) -> bool:
        """Whether the dataset's results have other inputs now than the first plan saw."""
        return bool(self.written_file or self.outdated_file)

    def apply_to(self, result: ResultFiles) -> ResultFiles:
        """Return the result with this check's `images_digest`, and without any metadata file that was left outdated.

        That hash of the images' sizes stands in for the outdated file. If the file is up to date, the hash is None.
        """
        outdated_path = self.outdated_file.path if self.outdated_file else None
        truth = tuple(file for file in result.truth if file.path != outdated_path)
        return replace(result, truth=truth, images_digest=self.images_digest)


MetadataByBenchmark = Mapping[str, CheckedMetadata | Refusal]


class _CachedCheck(msgspec.Struct):
    """The last check of a dataset. While its files are unchanged, a batch need not open the metadata or the images."""

    paths: list[str]
    """The metadata files and the images that were checked."""
    versions_hash: str
    """A hash of those files' sizes and stamps."""
    outdated_file_name: str | None
    """The name of the metadata file, if it was outdated and was not written."""
    images_digest: str


def build_all(batch: Batch, discovery: Discovery, cache: Cache, workers: Workers) -> MetadataByBenchmark:
    """Update the metadata of each benchmark that has results which need it, in the workers."""
    benchmarks = (discovered.benchmark_name for discovered in discovery.results if discovered.result.needs_metadata)
    datasets = []
    for name in dict.fromkeys(benchmarks):
        if folder := batch.truth_folder(name):
            datasets.append(Dataset(name, folder, batch, cache=cache))
    by_benchmark = {dataset.benchmark: checked for dataset, checked in workers.map(build, datasets)}
    for dataset in datasets:
        # Even if this batch did not write the file, another one may have done so since the folder was listed.
        metadata_file = dataset.folder / V2
        discovery.tree.refresh(metadata_file)
    return by_benchmark


def actions(by_benchmark: MetadataByBenchmark) -> list[Action]:
    """Return what was done to the metadata files, in the order of their benchmarks' names."""
    in_order = (by_benchmark[name] for name in sorted(by_benchmark))
    return [checked.action for checked in in_order if isinstance(checked, CheckedMetadata) and checked.action]


def build(dataset: Dataset) -> CheckedMetadata:
    """Check one dataset's metadata against its images, and write it if it is absent or outdated.

    The last check is reused if its files are unchanged and it leaves this batch nothing to write. An empty record means
    that nothing needed to be written.
    """
    batch = dataset.batch
    cached = None if batch.force else _cached_check(dataset)
    if cached:
        outdated_file_name = cached.outdated_file_name
        if not outdated_file_name:
            return CheckedMetadata()
        if batch.store_only:  # It may not write the file, so a new check would gain nothing.
            return CheckedMetadata(
                outdated_file=dataset.folder / outdated_file_name, images_digest=cached.images_digest
            )
    metadata = BENCHMARKS[dataset.benchmark].metadata(dataset.folder, dataset.suffix)
    if metadata is None:  # This benchmark has no metadata file.
        return CheckedMetadata()
    checked = _write_if_allowed(batch, metadata)
    _save_check(dataset, metadata, checked)
    return checked


def _write_if_allowed(batch: Batch, metadata: Metadata) -> CheckedMetadata:
    """Write the new metadata file, if there is one and the batch may write in the dataset root.

    A dry run and a batch with `--store-only` may not. If they need the new file, the returned record has its path as
    `outdated_file`, and a hash of the images' sizes to stand in for it. If the old file is good enough, the new one is
    written only where possible. An empty record means that the old file stays in use.
    """
    new_file = metadata.new_file
    if new_file is None:
        return CheckedMetadata()
    old_file_is_good_enough = metadata.optional  # For example, it lacks only a checksum.
    if old_file_is_good_enough:
        may_write = not (batch.dry_run or batch.store_only)
        with contextlib.suppress(Refusal):  # A failure to write is no error here.
            if may_write and write(new_file.target, new_file.content):
                return CheckedMetadata(written_file=new_file.target)
        return CheckedMetadata()

    left_outdated = CheckedMetadata(outdated_file=new_file.target, images_digest=metadata.images_digest)
    if batch.store_only:
        return left_outdated
    check_writable(new_file.target)
    action = MetadataWritten(str(new_file.target), follows_its_inputs=new_file.replaces, dry_run=batch.dry_run)
    if batch.dry_run:
        return replace(left_outdated, action=action)
    # If the file is new, another batch may create it first. It is then up to date, but there is no action to report.
    was_written_by_us = write(new_file.target, new_file.content, replace=new_file.replaces)
    return CheckedMetadata(written_file=new_file.target, action=action if was_written_by_us else None)


def _save_check(dataset: Dataset, metadata: Metadata, checked: CheckedMetadata) -> None:
    """Cache the outcome of a check, with the versions of the files that it depends on."""
    files = dict(metadata.looked_at)
    if checked.written_file:
        files[checked.written_file] = checked.written_file.as_file()
    check = _CachedCheck(
        paths=[location.path for location in files],
        versions_hash=_hash_versions(files.values()),
        outdated_file_name=checked.outdated_file.name if checked.outdated_file else None,
        images_digest=metadata.images_digest,
    )
    dataset.cache.put(_cache_name(dataset), zlib.compress(msgspec.json.encode(check), 1), str(dataset.folder))


def _cached_check(dataset: Dataset) -> _CachedCheck | None:
    """Return the dataset's last check, or None if there is none or one of its files has changed."""
    if data := dataset.cache.get(_cache_name(dataset), str(dataset.folder)):
        with contextlib.suppress(Refusal, msgspec.ValidationError):
            check = msgspec.json.decode(zlib.decompress(data), type=_CachedCheck)
            files = concurrently(Location.as_file, list(map(dataset.folder.with_path, check.paths)))
            return check if _hash_versions(files) == check.versions_hash else None
    return None


def _hash_versions(files: Iterable[File | None]) -> str:
    """Return a hash of the files' sizes and stamps. None stands for a file that does not exist."""
    return hashlib.sha256(repr([file and (file.size, file.stamp) for file in files]).encode()).hexdigest()


def _cache_name(dataset: Dataset) -> str:
    return f"metadata-{dataset.benchmark}.bin"
