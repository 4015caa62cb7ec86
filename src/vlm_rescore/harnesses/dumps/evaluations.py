"""Separating the evaluations in a file that holds several, by a field such as `model`, `step` or `lang`."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets import splits
from vlm_rescore.harnesses.dumps.field_names import NAMES_A_MODEL, words_of
from vlm_rescore.harnesses.dumps.rows import DumpRows
from vlm_rescore.runs.dump_schema import Role
from vlm_rescore.runs.results import Where
from vlm_rescore.storage.user_tables.table import LIST_NAME
from vlm_rescore.storage.user_tables.text_columns import as_text

_SAME_TARGETS = 0.95
"""The share of their targets that two evaluations have in common. A label that varies by row stays well below."""
_LONGEST_LABEL = 40


def row_hashes(rows: DumpRows, roles: Iterable[Role]) -> pl.Series:
    """Return a hash for each row, which is equal for rows that have the same values for `roles`.

    Roles that no field has are ignored. If that leaves none, the rows' ids are hashed.
    """
    columns = {role: as_text(rows.values[role]) for role in roles if role in rows.values}
    return pl.DataFrame(columns or {"row": as_text(rows.ids)}).hash_rows()


def target_hashes(rows: DumpRows) -> pl.Series:
    """Return a hash of each row's target. Expressions are left out if possible, as they change with the prompt."""
    if "ground truth" in rows.values:
        return row_hashes(rows, ("image", "ground truth"))
    return row_hashes(rows, ("id",) if "id" in rows.values else ("image", "expression"))


def evaluations_in(rows: DumpRows, field_names: Iterable[str]) -> list[Where]:
    """Return the field values that select each evaluation's rows. A single evaluation gives one empty selection.

    A field tells evaluations apart if it varies and either is named like a model or repeats the same targets under each
    of its values.
    """
    table = pl.DataFrame([as_text(rows.others[name]).fill_null("").alias(name) for name in field_names])
    varying = [column for column in table if column.n_unique() > 1 and not _names_splits(column)]
    if not varying:
        return [()]
    targets, identifying = target_hashes(rows), list[pl.Series]()
    for column in varying:
        if identifying:
            groups_so_far = pl.DataFrame(identifying).n_unique()
            if pl.DataFrame([*identifying, column]).n_unique() == groups_so_far:
                continue  # This field separates no rows that the earlier fields leave together.
        if words_of(column.name) & NAMES_A_MODEL or _repeats_the_targets(column, targets):
            identifying.append(column)
    if not identifying:
        return [()]
    return sorted(tuple(values.items()) for values in pl.DataFrame(identifying).unique().to_dicts())


def selected(rows: DumpRows, where: Where) -> DumpRows:
    """Return the rows that have the field values in `where`, or refuse if there are none."""
    if not where:
        return rows
    is_selected = np.ones(len(rows), bool)
    for name, value in where:
        if name not in rows.others:
            detail = f"it has no field {name} that identifies an evaluation"
            raise Refusal(Cause.WRONG_COLUMNS, rows.origins.files[0], detail, f"Add --column evaluation={name}")
        values = as_text(rows.others[name]).fill_null("")
        is_selected &= (values == value).to_numpy()
        if not is_selected.any():
            detail = f"no row has {name}={value}. Its values are {abbreviate(values.unique().sort().to_list(), 8)}"
            raise Refusal(Cause.NO_ROWS, rows.origins.files[0], detail, "Use one of those values with --where.")
    return rows.of_rows(np.flatnonzero(is_selected))


def label_of(where: Where) -> str:
    """Return a selection as text that can be part of a file's name, such as `.step=100`."""
    labels = []
    for name, value in where:
        safe = re.sub(r"[^\w.+-]+", "-", value)
        if safe != value or len(safe) > _LONGEST_LABEL:  # A checksum keeps altered values distinct.
            safe = f"{safe[-_LONGEST_LABEL:]}-{zlib.crc32(value.encode(errors='replace')) % 2**16:04x}"
        if name == LIST_NAME:  # The value is the JSON key of the rows' list, and belongs to no field of the dump.
            labels.append(safe)
        else:
            safe_name = re.sub(r"[^A-Za-z0-9_.]+", "-", name)
            labels.append(f"{safe_name}={safe}")
    return "".join(f".{label}" for label in labels)


def _names_splits(column: pl.Series) -> bool:
    """Return whether the column holds the JSON keys of the rows' lists, and each key names another split of RefCOCO.

    RefCOCO and RefCOCO+ share their objects, so such lists would otherwise look like several evaluations.
    """
    if column.name != LIST_NAME:
        return False
    names = column.unique().to_list()
    named_splits = {splits.split_mentioned(name) or splits.family_named(name) for name in names}
    are_all_different = len(named_splits) == len(names)
    return len(names) > 1 and are_all_different and all(map(splits.family_named, names))


def _repeats_the_targets(column: pl.Series, targets: pl.Series) -> bool:
    """Return whether the values of `column` cover the same targets again and again, as evaluations do.

    The targets must occur under at least 1.2 values on average. One value may have targets of its own, since the other
    evaluations may be incomplete.
    """
    pairs = pl.DataFrame({"value": column, "target": targets}).unique()
    shares = pairs.with_columns(is_shared=pl.col("target").is_duplicated()).group_by("value").agg(pl.mean("is_shared"))
    return bool((shares["is_shared"] < _SAME_TARGETS).sum() <= 1 and pairs.height >= 1.2 * targets.n_unique())
