"""Step 1: make the store fit for this batch, and read what earlier ones left."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store import editing, upkeep
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.tree import Tree, list_folder
from vlm_rescore.tasks.batch import Batch, log


@dataclass(frozen=True)
class StoreSnapshot:
    """The store as the batch found it."""

    store: Store
    leftovers: list[File]
    exists: bool
    previous: Mapping[Identity, ResultOutcome]
    unannounced: Mapping[Identity, ResultOutcome | None]
    """Where `previous` is of a batch that was stopped before its summary was published, the outcome before that."""
    whole: frozenset[str]
    """The scores that have both figures and rows, and the truths that are there."""
    warnings: list[BatchWarning]
    cache: Cache


def open_store(batch: Batch, at: Location) -> StoreSnapshot:
    store = Store(at)
    exists = store.format() is not None
    files = _checked_files(store, dry_run=batch.dry_run) if exists else _no_files(at)
    for root in filter(None, (*batch.roots, batch.dataset_root)):
        store.roots.claim(root)
    previous = store.recorded()
    warnings = files.warnings
    if not batch.dry_run:
        warnings += [upkeep.set_aside(store, file) for file in store.damaged.values()]
    cache = Cache(at, writable=not batch.dry_run)
    unannounced = store.unannounced(previous) if exists else {}
    return StoreSnapshot(store, files.leftovers, exists, previous, unannounced, files.whole, warnings, cache)


class _Files(NamedTuple):
    leftovers: list[File]
    whole: frozenset[str]
    warnings: list[BatchWarning]


def _no_files(at: Location) -> _Files:
    """A first batch may have been killed as it began the store."""
    return _Files(list_folder(at).leftovers(), frozenset(), [])


def _checked_files(store: Store, *, dry_run: bool) -> _Files:
    """Set the damaged ones aside, and upgrade the others."""
    tree, warnings = Tree(), []
    upkeep.check_writable(store, tree)
    damaged = upkeep.damaged_files(store, tree)
    if not dry_run:
        warnings = [upkeep.set_aside(store, file) for file in damaged]
        was_upgraded = upgrade(store)
        if was_upgraded:
            log.info("Migrated the store's files to the current format.")
        if editing.finish_forgetting(store) or was_upgraded or damaged:
            tree = Tree()

    tables = upkeep.tables(store, tree)
    ids = {}
    for table, files in {**upkeep.of_scores(tables), "truths": tables["truths"]}.items():
        ids[table] = set(chain.from_iterable(store.holdings(set(files).difference(damaged)).values()))
    with_rows = set().union(*(held for table, held in ids.items() if table.startswith("examples/")))
    whole = (ids["scores"] & with_rows) | ids["truths"]
    return _Files(tree.leftovers(), frozenset(whole), warnings)


def upgrade(store: Store) -> bool:
    return upkeep.upgrade(store, {name: benchmark.columns for name, benchmark in BENCHMARKS.items()})
