"""The first step of a batch: it checks and upgrades the store, and reads what earlier batches left in it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store import editing, upgrading, upkeep
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.tree import Tree, list_folder
from vlm_rescore.tasks.batch import Batch, log


@dataclass(frozen=True)
class StoreSnapshot:
    """The store as the batch found it."""

    store: Store
    temporary_files: list[File]
    """The files that interrupted writes have left in it."""
    exists: bool
    previous: Mapping[Identity, ResultOutcome]
    """Each result's last stored outcome."""
    unannounced: Mapping[Identity, ResultOutcome | None]
    """For each result whose last outcome no published summary has reported, the last one that was reported."""
    intact_ids: frozenset[str]
    """The ids of the scores whose metrics and rows are both stored, and of the stored tables of ground truth."""
    warnings: list[BatchWarning]
    cache: Cache
    """The store's cache, which is read-only in a dry run."""


class _CheckedFiles(NamedTuple):
    """What checking the store's files found. The fields are those of `StoreSnapshot`."""

    temporary_files: list[File]
    intact_ids: frozenset[str]
    warnings: list[BatchWarning]


def open_store(batch: Batch, at: Location) -> StoreSnapshot:
    """Prepare the store for a batch, and return what it holds. A store that does not exist is not created yet.

    Unless this is a dry run, the store is upgraded and its damaged files are set aside, each with a warning.
    """
    store = Store(at)
    exists = store.format() is not None
    if exists:
        files = _check_files(store, dry_run=batch.dry_run)
    else:  # A first batch may have been killed while it was creating the store.
        files = _CheckedFiles(list_folder(at).temporary_files(), intact_ids=frozenset(), warnings=[])
    for root in filter(None, (*batch.roots, batch.dataset_root)):
        store.roots.register(root)  # The store names its roots, so that it can follow one that has moved.
    previous = store.recorded()
    warnings = files.warnings
    if not batch.dry_run:  # Reading the outcomes may have revealed more damaged files.
        warnings += [upkeep.set_aside(store, file) for file in store.damaged.values()]
    return StoreSnapshot(
        store=store,
        temporary_files=files.temporary_files,
        exists=exists,
        previous=previous,
        unannounced=store.unannounced(previous) if exists else {},
        intact_ids=files.intact_ids,
        warnings=warnings,
        cache=Cache(at, writable=not batch.dry_run),
    )


def create_or_upgrade(store: Store) -> bool:
    """Create the store or bring it to the current format, and return whether any existing file was rewritten."""
    return upgrading.create_or_upgrade(store, {name: benchmark.columns for name, benchmark in BENCHMARKS.items()})


def _check_files(store: Store, *, dry_run: bool) -> _CheckedFiles:
    """Return the store's temporary files, the ids of its intact scores and ground truths, and any warnings of damage.

    A store that this account cannot write in raises a failure. Unless this is a dry run, the damaged files are first
    set aside, and the others are upgraded.
    """
    tree, warnings = Tree(), []
    upkeep.check_writable(store, tree)
    damaged = upkeep.damaged_files(store, tree)
    if not dry_run:
        warnings = [upkeep.set_aside(store, file) for file in damaged]
        was_upgraded = create_or_upgrade(store)
        if was_upgraded:
            log.info("Migrated the store's files to the current format.")
        forgotten = editing.finish_forgetting(store)  # A `forget` command may have been interrupted.
        if forgotten or was_upgraded or damaged:
            tree = Tree()  # The files have changed, so they are listed again.
    intact_ids = _ids_of_intact_data(store, tree, damaged)
    return _CheckedFiles(tree.temporary_files(), intact_ids, warnings)


def _ids_of_intact_data(store: Store, tree: Tree, damaged: Collection[File]) -> frozenset[str]:
    """Return the ids of the scores and ground truths that the store holds in full, leaving out the `damaged` files.

    A score needs both its metrics (the table `scores`) and its per-example rows (a table `examples/*`).
    """
    files_by_table = upkeep.list_tables(store, tree)
    score_tables = upkeep.packed_tables(files_by_table)  # Each of their files holds the scores of many results.
    ids_by_table = {}
    for table in (*score_tables, "truths"):
        intact_files = set(files_by_table[table]).difference(damaged)
        ids_by_table[table] = set(chain.from_iterable(store.ids_by_file(intact_files).values()))
    ids_with_rows = set().union(*(ids for table, ids in ids_by_table.items() if table.startswith("examples/")))
    return frozenset((ids_by_table["scores"] & ids_with_rows) | ids_by_table["truths"])
