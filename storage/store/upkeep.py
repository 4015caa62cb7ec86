"""What a batch does to the store before it scores: create it, set damaged files aside, and bring it up to date."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping
from functools import partial
from itertools import chain, compress

import msgspec

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, NotFound, Refusal
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import SetAside
from vlm_rescore.storage import migration, parquet
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store.store import FORMAT, RECORDS, UNDECODABLE, Columns, Marker, Store, row_schema
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.writes import make_folder, remove

_OWN_FILES = (
    ".gitignore", "store.json", "columns.json", "report.html", "batches/", "outcomes/", "scores/", "examples/",
    "truths/", "flips/", "forgetting/", "roots/", "reports/", "damaged/", "cache/",
)  # fmt: skip


def tables(store: Store, tree: Tree) -> dict[str, tuple[File, ...]]:
    """The files of each table. Listing through `tree` also shows it the store's leftovers."""
    for folder in (store.at, store.at / "cache", store.at / "roots", store.at / "reports", store.at / "forgetting"):
        tree[folder]
    names = [*RECORDS, "truths", *(f"examples/{name}" for name in tree[store.at / "examples"].folders)]
    return {name: tree[store.at / name].ending(".parquet") for name in names}


def of_scores(listed: Mapping[str, tuple[File, ...]]) -> dict[str, tuple[File, ...]]:
    """Those of `tables` whose files are packs."""
    return {name: files for name, files in listed.items() if name not in ("batches", "outcomes", "truths")}


def drop_repeats(store: Store, listed: Mapping[str, tuple[File, ...]]) -> None:
    """Leave each score only in the last file that holds it, or a query over all files would count it twice.

    Repeats come of --force, of a batch that was killed, and of two at once. All agree on which file is the last.
    """
    for files in of_scores(listed).values():
        in_later_files: set[str] = set()
        for file, ids in reversed(store.holdings(files).items()):
            if repeated := in_later_files.intersection(ids):
                drop_scores(store, file, repeated, are_all=len(repeated) == len(ids))
            in_later_files.update(ids)


def drop_scores(store: Store, file: File, ids: Collection[str], *, are_all: bool) -> None:
    if are_all:
        remove(file)
        return
    with contextlib.suppress(NotFound):  # another process was first
        store.put(file.below(store.at) or "", parquet.without(Location.read(file), "score_id", ids))


def check_writable(store: Store, tree: Tree) -> None:
    """Before anything is written in the tree, which would otherwise say what the store does not."""
    if not store.at.is_local:
        return
    for folder in (store.at, *(store.at / name for name in ("examples", "roots", *tables(store, tree)))):
        if os.path.isdir(folder.path) and not os.access(folder.path, os.W_OK | os.X_OK):
            remedy = "Ask its owner to share it (see docs/nightly.md), or name a --store of your own."
            raise Failure(Cause.PERMISSION_DENIED, folder, "this account cannot write in the store", remedy)


def damaged_files(store: Store, tree: Tree) -> list[File]:
    """Return the damaged files of the store's tables. A file is read only once after each change to it."""
    files, memory = list(chain(*tables(store, tree).values())), store.pack_memory

    def is_damaged(file: File) -> bool:
        try:
            memory.recall("is undamaged", [file], None, lambda: parquet.verify(Location.read(file)))
        except NotFound:  # It was pruned in the meantime.
            return False
        except UNDECODABLE:
            return True
        return False

    return list(compress(files, concurrently(is_damaged, files)))


def set_aside(store: Store, file: Location) -> BatchWarning:
    """Move a damaged file to where no recipe's glob finds it, and say so."""
    kept = f"damaged/{(file.below(store.at) or '').replace('/', '-')}.damaged"
    try:
        store.put(kept, Location.read(file))
        remove(file)
    except NotFound:  # another batch was first
        pass
    return SetAside(str(file), str(store.at / kept))


def upgrade(store: Store, benchmarks: Mapping[str, Columns]) -> bool:
    """Create the store, or bring all of its files to the current format, so that one glob reads them as one table.

    Each file is replaced atomically, and reading does not mind a mix. `columns.json` is written last, so the next batch
    finishes what a killed one began. The answer is whether an existing file was rewritten.
    """
    found_format = store.format()
    for file in migration.files_that_may_hold_secrets(found_format, store.at):
        remove(file)
    if found_format != FORMAT:  # before any table, so that a release that cannot read the new files says so
        make_folder(store.at)
        store.put("store.json", msgspec.json.encode(Marker(FORMAT)) + b"\n")
    _keep_out_of_git(store)
    rows = {f"examples/{name}": row_schema(columns) for name, columns in benchmarks.items()}
    schemas = {**{name: parquet.empty_table(record).schema for name, record in RECORDS.items()}, **rows}
    named = {table: {name: str(kind) for name, kind in schema.items()} for table, schema in schemas.items()}
    declared = msgspec.json.format(msgspec.json.encode(named)) + b"\n"
    try:
        if (store.at / "columns.json").read() == declared:
            return False
    except Refusal:
        pass
    rewritten = []
    for table in (*schemas, "truths"):
        rewritten += concurrently(
            partial(_rewrite, store, table, schemas.get(table)), list(store.files(table).values())
        )
    store.put("columns.json", declared)
    return any(rewritten)


def _keep_out_of_git(store: Store) -> None:
    """Name only our own files, since --store may be a folder that holds the user's too."""
    if not (store.at / ".gitignore").info():
        store.put(".gitignore", "".join(f"/{name}\n" for name in _OWN_FILES).encode())


def _rewrite(store: Store, table: str, schema: Columns | None, file: File) -> bool:
    try:
        stored = Location.read(file)
    except NotFound:
        return False
    rows = parquet.read(stored)
    if schema and not rows.schema.keys() <= schema.keys() | migration.FORMER_COLUMNS:
        return False  # a later version's columns are not dropped
    record = RECORDS.get(table)
    if record:
        current = migration.as_current(rows, record)
    else:
        current = migration.with_storable_images(parquet.with_columns(rows, schema) if schema else rows)
    if current.schema == rows.schema and current.equals(rows) and parquet.has_file_checksum(stored):
        return False
    data = parquet.encode_records(parquet.to_records(current, record)) if record else parquet.encode_rows(current)
    store.put(f"{table}/{file.name}", data)
    return True
