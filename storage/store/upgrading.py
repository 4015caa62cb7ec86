"""Creates a store, or rewrites the files of an older one in the current format."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import partial

import msgspec

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.errors import NotFound, Refusal
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.records import Record
from vlm_rescore.core.scores import StoredScore
from vlm_rescore.storage import migration, parquet, parquet_checksum
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store.files import FORMAT, FormatMarker
from vlm_rescore.storage.store.packs import Columns, row_schema
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.writes import make_folder, remove

RECORD_OF_TABLE: dict[str, type[Record]] = {
    "batches": BatchRecord,
    "outcomes": ResultOutcome,
    "scores": StoredScore,
    "flips": Flip,
}
_STORE_CONTENTS = (
    ".gitignore", "store.json", "columns.json", "report.html", "batches/", "outcomes/", "scores/", "examples/",
    "truths/", "flips/", "forgetting/", "roots/", "reports/", "damaged/", "cache/",
)  # fmt: skip


def create_or_upgrade(store: Store, columns_by_benchmark: Mapping[str, Columns]) -> bool:
    """Create the store or bring all of its files to the current format, and return whether any file was rewritten.

    Afterwards, one glob reads all files of a table. Each file is replaced atomically, and readers accept a mix of
    formats. `columns.json` lists the tables' columns, and no table is rewritten while it is up to date. It is written
    last, so the next batch finishes what a killed one began.
    """
    stored_format = store.format()
    for file in migration.obsolete_files(stored_format, store.at):
        remove(file)
    if stored_format != FORMAT:
        # This comes before any table, so that a release which cannot read the new files says so.
        make_folder(store.at)
        store.put("store.json", msgspec.json.encode(FormatMarker(FORMAT)) + b"\n")
    _write_gitignore(store)

    schemas: dict[str, Columns] = {name: parquet.empty_table(record).schema for name, record in RECORD_OF_TABLE.items()}
    schemas |= {f"examples/{name}": row_schema(columns) for name, columns in columns_by_benchmark.items()}
    type_names = {table: {name: str(dtype) for name, dtype in schema.items()} for table, schema in schemas.items()}
    columns_json = msgspec.json.format(msgspec.json.encode(type_names)) + b"\n"
    with contextlib.suppress(Refusal):
        if (store.at / "columns.json").read() == columns_json:
            return False
    were_rewritten = []
    for table in (*schemas, "truths"):  # The table of ground truth has no declared schema.
        upgrade_file = partial(_upgrade_file, store, table, schemas.get(table))
        were_rewritten += concurrently(upgrade_file, list(store.files(table).values()))
    store.put("columns.json", columns_json)
    return any(were_rewritten)


def _write_gitignore(store: Store) -> None:
    """Write a `.gitignore` that names only the store's own files, since --store may hold the user's files too."""
    if not (store.at / ".gitignore").info():
        store.put(".gitignore", "".join(f"/{name}\n" for name in _STORE_CONTENTS).encode())


def _upgrade_file(store: Store, table: str, schema: Columns | None, file: File) -> bool:
    """Rewrite one file of `table` in the current format if necessary, and return whether it was rewritten.

    The current format has a checksum, the columns of `schema` if there is one, and no logins in the names of images.
    """
    try:
        stored = Location.read(file)
    except NotFound:
        return False
    rows = parquet.read(stored)
    has_unknown_columns = schema and rows.schema.keys() - schema.keys() - migration.FORMER_COLUMNS
    if has_unknown_columns:
        return False  # A later release added columns to it, which must not be dropped.
    record = RECORD_OF_TABLE.get(table)
    if record:
        current = migration.to_current_format(rows, record)
    else:
        current = parquet.select_or_null(rows, schema) if schema else rows
        current = migration.with_storable_images(current)
    if current.schema == rows.schema and current.equals(rows) and parquet_checksum.is_present(stored):
        return False
    data = parquet.encode_records(parquet.to_records(current, record)) if record else parquet.encode_rows(current)
    store.put(f"{table}/{file.name}", data)
    return True
