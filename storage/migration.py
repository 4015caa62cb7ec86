"""Converts what earlier releases wrote to the current format, so that no other module has to know about it.

| Format | Commit | Differs from the next format in |
|---|---|---|
| 1 | 10402f0 | No records of batches or roots, no ground truth, and no config |
| 2 | 0e4338f | A file for each score; no warning codes, pin paths, training runs or `decided_by` |
| 3 | 7a1940a | `frame_source`, `is_point`; crops scored against clamped boxes; secrets kept; no file checksums |
| | | Two warning codes |

Readers convert in memory. The next batch writes the converted files back, with `store.upgrading.create_or_upgrade`.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Collection, Iterator
from itertools import starmap

import polars as pl

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.outcomes import ConfigField, ResultOutcome
from vlm_rescore.core.records import Record
from vlm_rescore.core.steps import checkpoint_of
from vlm_rescore.storage import image_names
from vlm_rescore.storage.cache import CACHE_FILE
from vlm_rescore.storage.config_filter import allowed_fields
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.parquet import conform, to_frame, to_records
from vlm_rescore.storage.store.roots import DEFAULT_NAME, Root
from vlm_rescore.storage.tree import list_folder

FORMER_COLUMNS = frozenset({"frame_source", "is_point"})
_DECIDED_BY = {"assumed": "default", "script": "inferred", "checkpoints": "inferred", "convention": "pin"}
_SOURCES = {"refcoco": "vlm-evaluation", "ocid-ref": "vlm-evaluation", "boxes": "table"}
_CAUSES = {
    "their script read no answer": "unread_answer",
    "their script read other numbers of the reply": "other_answer",
    "another frame": "other_frame",
    "another metric": "other_metric",
    "rounding at the threshold": "rounding",
}
_WARNING_CODES = {"ScriptPointsScored": "SavedPredictionsScored", "TruthInThousandths": "TruthUnitsInferred"}
_CLAMPED = "an earlier release clamped the ground truth to the crop, which inflates the score"


def to_current_format(table: pl.DataFrame, record: type[Record]) -> pl.DataFrame:
    """Return a stored table of any format with the columns and the meaning that `record` has today."""
    # Only tables of older formats have the columns `frame_source` and `is_point`.
    if record is ResultOutcome and "frame_source" in table:
        outcomes = map(_convert_outcome, to_records(table, ResultOutcome), table["frame_source"])
        return to_frame(list(outcomes), ResultOutcome)
    if record is Flip and "is_point" in table:
        table = table.with_columns(kind=pl.when("is_point").then(pl.lit("point")).otherwise(pl.lit("box")))
    if record is Flip:
        table = with_storable_images(table)
    return conform(table, record)


def with_storable_images(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows without the logins and signatures that formats 1 to 3 kept in the names of images."""
    # The `cluster` column, by which standard errors are clustered, may also hold the names of images.
    for column in {"image", "cluster"}.intersection(rows.columns):
        names = image_names.storable(rows[column])
        # An object's id starts with the name of its image, so it must change too.
        if "object" in rows and not names.equals(rows[column]):
            starts_with_name = pl.col("object").str.starts_with(pl.col(column))
            renamed = pl.lit(names) + pl.col("object").str.strip_prefix(pl.col(column))
            rows = rows.with_columns(object=pl.when(starts_with_name).then(renamed).otherwise("object"))
        rows = rows.with_columns(names)
    return rows


def _convert_outcome(old: ResultOutcome, frame_source: str | None) -> ResultOutcome:
    """Convert an outcome of formats 1 to 3. `frame_source` is its value in the column of that name, now gone."""
    source = old.source or _SOURCES.get(old.benchmark)
    # These scores were inflated by clamping the ground truth to the crop, so they are marked as outdated.
    was_clamped = old.score_id and (source, old.frame) == ("vlm-evaluation", "resize-crop")
    config = allowed_fields({field.key: field.value for field in old.config})
    return old.replace(
        source=source,
        config=tuple(starmap(ConfigField, config.items())),
        decided_by=old.decided_by or _DECIDED_BY.get(frame_source or "", frame_source),
        outdated=_CLAMPED if was_clamped else None,
        file=old.file or next((file.name for file in old.files("predictions")), None),
        training_run=old.training_run or checkpoint_of(old.run).training_run,
        # The suggestion is a whole `pin` command, whose third word is the path.
        pin_path=old.pin_path or (shlex.split(old.suggestion)[2] if old.suggestion else None),
        # Formats 1 and 2 had no codes. The text stands in, so that warnings with the same text are grouped.
        warning_codes=tuple(_WARNING_CODES.get(code, code) for code in old.warning_codes) or old.warnings,
        disagreements=tuple(entry.replace(cause=_CAUSES.get(entry.cause, entry.cause)) for entry in old.disagreements),
    )


def obsolete_files(stored_format: int | None, store: Location) -> list[Location]:
    """Return the reports and caches to remove from a store of formats 1 to 3.

    They were made from tables that may have held secrets, and this release cannot use those caches.
    """
    if stored_format not in (1, 2, 3):
        return []
    reports = list_folder(store / "reports").ending(".html")
    return [store / "report.html", *reports, *list_folder(store / "cache").matching(CACHE_FILE)]


def unrecorded_batches(outcomes: pl.DataFrame) -> list[BatchRecord]:
    """Return a record for each batch of format 1, which left only its outcomes."""
    batches = outcomes.group_by("batch", "time").len().rows()
    return [BatchRecord(batch=batch, time=time, finished=True, results=results) for batch, time, results in batches]


def unrecorded_roots(outcomes: pl.DataFrame, known: Collection[str], store: Location) -> Iterator[Root]:
    """Yield a record for each runs root that a store of format 1 names in its outcomes, unless it is `known`."""
    for (name,), rows in outcomes.filter(~pl.col("root").is_in(list(known))).group_by("root", maintain_order=True):
        # A store with the default name is taken to have been inside the root. Otherwise its place is unknown.
        store_path = f"{name}/{DEFAULT_NAME}" if store.name == DEFAULT_NAME else ""
        # The landmarks are a few result folders, by which the root is recognized after a move.
        yield Root(name, path=name, store=store_path, landmarks=tuple(rows["result"].head(20)))


def pin_values(values: object) -> object:
    """Return a pin's values without `as_found`, a key that earlier releases wrote and that has no effect now."""
    return {key: value for key, value in values.items() if key != "as_found"} if isinstance(values, dict) else values


def metadata_as_signed_by_0_2(body: bytes) -> bytes:
    """Return `metadata-full-v2.json` as version 0.2 wrote it: with a 64-bit checksum as spaces and tabs."""
    bits = format(int.from_bytes(hashlib.sha256(body).digest()[:8]), "064b")
    return body + b"\n" + bits.replace("0", " ").replace("1", "\t").encode() + b"\n"
