"""Keeps the store in order: sets damaged files aside, and removes scores that are stored twice."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping
from itertools import chain, compress

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, NotFound
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import SetAside
from vlm_rescore.storage import parquet
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store.files import DECODING_ERRORS
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.store.upgrading import RECORD_OF_TABLE
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.writes import remove

FilesByTable = Mapping[str, tuple[File, ...]]


def list_tables(store: Store, tree: Tree) -> FilesByTable:
    """Return the files of each table. The other folders are listed too, so that `tree` sees any temporary files."""
    for folder in (store.at, store.at / "cache", store.at / "roots", store.at / "reports", store.at / "forgetting"):
        tree[folder]  # Looking a folder up makes the tree list it.
    names = [*RECORD_OF_TABLE, "truths", *(f"examples/{name}" for name in tree[store.at / "examples"].folders)]
    return {name: tree[store.at / name].ending(".parquet") for name in names}


def packed_tables(tables: FilesByTable) -> FilesByTable:
    """Return the tables whose files are packs, each of which holds the scores of many results."""
    return {name: files for name, files in tables.items() if name not in ("batches", "outcomes", "truths")}


def drop_duplicate_scores(store: Store) -> None:
    """Keep each score only in the last file that holds it, so that a query over all files does not count it twice.

    Duplicates come from --force, from a batch that was killed, and from two batches that ran at once. Every process
    agrees on which file is the last, so no lock is needed.
    """
    for files in packed_tables(list_tables(store, Tree())).values():
        in_later_files: set[str] = set()
        for file, ids in reversed(store.ids_by_file(files).items()):
            duplicates = in_later_files.intersection(ids)
            if duplicates and len(duplicates) == len(ids):
                remove(file)
            elif duplicates:
                drop_scores(store, file, duplicates)
            in_later_files.update(ids)


def drop_scores(store: Store, pack: File, ids: Collection[str]) -> None:
    """Rewrite a pack without the scores that have these ids."""
    with contextlib.suppress(NotFound):  # Another process has removed the pack.
        store.put(pack.below(store.at) or "", parquet.without_rows(Location.read(pack), "score_id", ids))


def check_writable(store: Store, tree: Tree) -> None:
    """Raise a failure if this account cannot write in a local store.

    A batch checks this before it writes in the tree, so that the tree never has scores that the store lacks.
    """
    if not store.at.is_local:
        return
    for folder in (store.at, *(store.at / name for name in ("examples", "roots", *list_tables(store, tree)))):
        if os.path.isdir(folder.path) and not os.access(folder.path, os.W_OK | os.X_OK):
            remedy = "Ask its owner to share it (see docs/store.md), or choose a store of your own with --store."
            raise Failure(Cause.PERMISSION_DENIED, folder, "this account cannot write in the store", remedy)


def damaged_files(store: Store, tree: Tree) -> list[File]:
    """Return the damaged files of the store's tables. An intact file is read only once after each change to it."""
    files, index = list(chain(*list_tables(store, tree).values())), store.file_index

    def is_damaged(file: File) -> bool:
        try:
            # This runs the check, which raises on damage, unless the index records that this version passed it.
            index.recall("is undamaged", [file], shape=None, compute=lambda: parquet.verify(Location.read(file)))
        except NotFound:  # It was pruned in the meantime.
            return False
        except DECODING_ERRORS:
            return True
        return False

    return list(compress(files, concurrently(is_damaged, files)))


def set_aside(store: Store, file: Location) -> BatchWarning:
    """Move a damaged file to `damaged/`, where no query over a table finds it, and return a warning that says so."""
    new_path = f"damaged/{(file.below(store.at) or '').replace('/', '-')}.damaged"
    with contextlib.suppress(NotFound):  # Another batch has already moved it.
        store.put(new_path, Location.read(file))
        remove(file)
    return SetAside(str(file), str(store.at / new_path))
