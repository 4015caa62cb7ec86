"""The backfill and metadata steps by themselves, as the commands `backfill` and `build-metadata` run them."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.actions import MetadataIsBuilt
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import Problem, ResultOutcome
from vlm_rescore.runs.results import Backfill
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks import metadata
from vlm_rescore.tasks.backfill import backfill
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discovered import Discovery
from vlm_rescore.tasks.planner import new_outcome
from vlm_rescore.tasks.record import remove_temporary_files
from vlm_rescore.tasks.rescore import with_warnings


def backfill_only(batch: Batch, discovery: Discovery, datasets: Sequence[str]) -> BatchResult:
    """Write the transform files of the discovered results, or only of those in `datasets`, and score nothing."""
    results = discovery.results
    if datasets:
        results = [
            discovered
            for discovered in results
            if discovered.result.dataset in datasets or discovered.benchmark_name in datasets
        ]
    if discovery.results and not results:
        available = ", ".join(
            sorted({discovered.result.dataset or discovered.benchmark_name for discovered in discovery.results})
        )
        raise UsageError(
            f"--datasets: the tree has no result for {', '.join(datasets)}. It has results for {available}."
        )
    if not batch.dry_run:
        remove_temporary_files(discovery.tree.temporary_files())
    backfilled = backfill(batch, results, discovery.tree)
    with_transforms = [discovered for discovered in results if discovered.identity in backfilled.by_result]
    return BatchResult(
        id=batch.id,
        dry_run=batch.dry_run,
        outcomes=tuple(
            _backfilled_outcome(new_outcome(batch, discovered), backfilled.by_result[discovered.identity])
            for discovered in with_transforms
        ),
        done=tuple(map(str, [*backfilled.written, backfilled.summary])),
        warnings=tuple(map(str, discovery.warnings)),
        problems=tuple(discovery.problems),
    )


def _backfilled_outcome(outcome: ResultOutcome, transform: Backfill | Refusal) -> ResultOutcome:
    """Return the outcome of a result that was only backfilled: `framed`, or refused if its frame is unknown."""
    if isinstance(transform, Refusal):
        return outcome.refused(transform)
    if transform.refusal:
        return outcome.refused(transform.refusal)
    return with_warnings(outcome.replace(state="framed"), transform.warnings)


def metadata_only(batch: Batch, requested: Sequence[str], suffix: str) -> BatchResult:
    """Write `metadata-full-<suffix>.json` for the `requested` datasets, except those that --exclude matches.

    If none is requested, those whose folders have files are built. If all the folders are empty, every one is tried.
    """
    folders = {name: batch.truth_folder(name) for name, benchmark in BENCHMARKS.items() if benchmark.has_metadata}
    if unknown := [name for name in requested if name not in folders]:
        raise UsageError(f"--datasets: no metadata can be built for {', '.join(unknown)}. Use {', '.join(folders)}.")
    listings = Tree()  # Indexing it lists a folder, and it remembers each listing.
    present = [name for name, folder in folders.items() if folder and listings[folder].files]
    if not batch.dry_run:
        remove_temporary_files(listings.temporary_files())  # Interrupted writes leave these in the listed folders.
    chosen = requested or present or list(folders)
    datasets = [
        metadata.Dataset(name, folder, batch, suffix)
        for name, folder in sorted(folders.items())
        if folder and name in chosen and not (batch.excludes(folder) or batch.excludes(folder.parent))
    ]
    done, problems = [], []
    for dataset, checked in zip(datasets, catch_refusals(metadata.build, datasets, batch.timeout), strict=True):
        if isinstance(checked, Refusal):
            problems.append(Problem.of(checked))
        else:
            done.append(str(checked.action or MetadataIsBuilt(dataset.benchmark)))
    return BatchResult(id=batch.id, dry_run=batch.dry_run, done=tuple(done), problems=tuple(problems))
