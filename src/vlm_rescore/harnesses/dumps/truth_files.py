"""Joining a dump to a separate table of ground truth. Rows are matched by an id, and never by their position."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl
from msgspec import structs

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.examples import ExamplesUnanswered, TruthJoined
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets import image_lookup
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.harnesses.dumps.field_names import COLUMNS
from vlm_rescore.harnesses.dumps.recognition import read_schema
from vlm_rescore.harnesses.dumps.rows import ANSWER_ROLES, DumpRows, read_dump_rows
from vlm_rescore.runs.dump_schema import DumpField, DumpSchema, Role
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.table import LIST_NAME
from vlm_rescore.storage.user_tables.text_columns import as_text

_DUMP_ONLY_ROLES: tuple[Role, ...] = (*ANSWER_ROLES, "sample")
"""The roles that are never taken from a ground-truth file."""


class JoinedRows(NamedTuple):
    """A dump's rows and schema, with the fields of its ground-truth file added."""

    rows: DumpRows
    schema: DumpSchema
    warnings: Sequence[ResultWarning] = ()


def truth_tables(result: ResultFiles) -> list[File]:
    """Return the result's ground-truth files that are tables, leaving out annotations in COCO's format."""
    return [file for file in result.truth if not image_lookup.is_coco(file)]


def columns_of_truth_file(chosen: Mapping[str, str], field_names: Sequence[str]) -> dict[str, str]:
    """Return the user's `--column COLUMN=FIELD` choices that must refer to a ground-truth file.

    These name a field that is not among the dump's `field_names`, for a column that such a file can provide.
    """
    roles = {column: COLUMNS.get(column) for column in chosen}
    return {
        column: name
        for column, name in chosen.items()
        if name not in field_names and roles[column] not in _DUMP_ONLY_ROLES
    }


def with_truth_file(rows: DumpRows, schema: DumpSchema, result: ResultFiles, chosen: Mapping[str, str]) -> JoinedRows:
    """Return the rows with ground truth added from the dataset's annotations, or else from a table with their ids.

    `rows` must have all columns. `chosen` holds the fields of the ground-truth table that the user named.
    """
    if not schema.has("ground truth") and "annotation id" in rows.values:
        images, boxes = image_lookup.objects_of(as_text(rows.values["annotation id"]).to_list(), result)
        if any(boxes):
            box = DumpField("its annotation", (), "numbers", format=("xywh",))
            values = {**rows.values, "image": images, "ground truth": boxes}
            return JoinedRows(
                replace(rows, values=values), structs.replace(schema, roles=(*schema.roles, ("ground truth", box)))
            )
    return _with_truth_table(rows, schema, result, chosen)


def _with_truth_table(rows: DumpRows, schema: DumpSchema, result: ResultFiles, chosen: Mapping[str, str]) -> JoinedRows:
    """Return the rows joined to the ground-truth table that has their ids, or unchanged if there is no such table.

    This refuses if several tables have the ids but disagree, or if the rows need a table and each was rejected.
    `chosen` holds the fields of the table that the user named.
    """
    joins, refusals = {}, []
    for file in truth_tables(result):
        try:
            joins[file] = _join_truth_file(rows, schema, file, chosen)
        except Skipped as refusal:
            refusals.append(refusal)
    targets = {str(joined.rows.values.get("ground truth")) for joined in joins.values()}
    if len(targets) > 1:
        detail = f"{abbreviate([file.name for file in joins])} all contain its ids, but give different ground truth"
        raise Skipped(
            Cause.AMBIGUOUS_TRUTH,
            result.predictions[0],
            detail,
            "Keep only one of them, or name the right one with --truth.",
        )
    if joins:
        return next(iter(joins.values()))
    # Rows that have their own ground truth, or that come from ScreenSpot (`screens`), need no such file.
    if refusals and not (schema.has("ground truth") or schema.screens):
        raise refusals[0]
    return JoinedRows(rows, schema)


def _join_truth_file(rows: DumpRows, schema: DumpSchema, file: File, chosen: Mapping[str, str]) -> JoinedRows:
    """Return the rows with the fields of `file` added, or raise `Skipped` if that file does not cover them.

    `chosen` holds the fields of `file` that the user named. A role is what a field holds, such as the image's name.
    """
    answers = rows.origins.files[0]
    truth_schema, _ = read_schema(file, chosen, as_spans=not KINDS[schema.kind].is_spatial)
    truth_roles = {role: field for role, field in truth_schema.roles if role not in _DUMP_ONLY_ROLES}
    has_truth_or_sizes = bool(truth_roles.keys() & {"ground truth", "width", "size", "duration"})
    if not has_truth_or_sizes:
        detail = f"it has no ground truth, and no field of {file.name} holds boxes"
        raise Skipped(Cause.NO_TRUTH, answers, detail, "Name that field with --column box=FIELD")
    truth = read_dump_rows([file], structs.replace(truth_schema, roles=tuple(truth_roles.items())), all_columns=True)

    key, positions = _choose_join(rows, truth, file)
    matched = truth.of_rows(positions.to_numpy())
    dump_roles = dict(schema.roles)
    both_name_images = "image" in dump_roles and "image" in truth_roles
    if both_name_images and _file_names(rows.values["image"]) != _file_names(matched.values["image"]):
        detail = f"its rows match those of {file.name} by {key}, but name other images"
        raise Skipped(Cause.UNKNOWN_IDS, answers, detail, "Provide the ground truth of the examples that it answers.")

    # The dump keeps a role that it has, unless the ground-truth file has a field of the same name for it.
    added = {
        role: field
        for role, field in truth_roles.items()
        if role not in dump_roles or dump_roles[role].name == field.name
    }
    values = {**rows.values, **{role: matched.values[role] for role in added}}
    is_osworld = schema.is_osworld or truth_schema.is_osworld
    warnings: list[ResultWarning] = [TruthJoined(file.name, key)]
    if unanswered := len(truth) - positions.n_unique():
        warnings.append(ExamplesUnanswered(unanswered, len(truth)))
    return JoinedRows(
        replace(rows, values=values, others={**matched.others, **rows.others}),
        structs.replace(schema, roles=tuple((dump_roles | added).items()), is_osworld=is_osworld),
        warnings,
    )


def _choose_join(rows: DumpRows, truth: DumpRows, file: File) -> tuple[str, pl.Series]:
    """Return the key that matches every row to a row of `truth`, read from `file`, and those rows' positions.

    This refuses if no key does, or if several keys match the rows in different ways.
    """
    answers = rows.origins.files[0]
    joins = dict(_possible_joins(rows, truth))
    complete = {key: positions for key, positions in joins.items() if not positions.has_nulls()}
    if not complete:
        detail = f"it has no ground truth, and no field that it shares with {file.name} identifies the rows"
        if joins:
            key = min(joins, key=lambda key: joins[key].null_count())
            unmatched = joins[key].is_null().arg_true()
            line = rows.origins.lines[unmatched[0]]
            detail = f"{file.name} has no matching {key} for {len(unmatched):,} of its rows, first on line {line}"
        raise Skipped(Cause.UNKNOWN_IDS, answers, detail, "Give both files a field with each row's id.")
    (key, positions), *others = complete.items()
    if not all(positions.equals(other) for _, other in others):
        shared = abbreviate(complete)
        detail = f"it and {file.name} share {shared}, and these fields match up the rows in different ways"
        raise Refusal(Cause.CONFLICTING_IDS, answers, detail, "Rename the field that is not an id.")
    return key, positions


def _possible_joins(rows: DumpRows, truth: DumpRows) -> Iterator[tuple[str, pl.Series]]:
    """Yield each key that identifies the rows of `truth`, with the matching row of `truth` for each of `rows`.

    A key is a field that both have. If no single field is unique, it is all shared fields together. Failing that, it is
    each side's id field, whatever its name.
    """
    # `LIST_NAME` is no field of the file. It holds the JSON keys that lead to the list that a row is in.
    shared = [name for name in rows.others if name in truth.others and name != LIST_NAME]
    ours, theirs = (pl.DataFrame([as_text(side.others[name]).alias(name) for name in shared]) for side in (rows, truth))
    keys = [[name] for name in shared if _is_unique_key(theirs.select(name))]
    if not keys and shared and _is_unique_key(theirs):
        keys = [shared]
    for key in keys:
        yield ", ".join(key), _matching_rows(ours.select(key), theirs.select(key))
    if not keys and "id" in rows.values.keys() & truth.values.keys():
        ours, theirs = (as_text(side.values["id"]).to_frame("id") for side in (rows, truth))
        if _is_unique_key(theirs):
            yield "id", _matching_rows(ours, theirs)


def _is_unique_key(key: pl.DataFrame) -> bool:
    return key.drop_nulls().n_unique() == key.height


def _matching_rows(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.Series:
    """Return, for each row of `ours`, the position of the equal row of `theirs`, or null."""
    return ours.join(theirs.with_row_index(LIST_NAME), ours.columns, "left", maintain_order="left")[LIST_NAME]


def _file_names(images: Sequence[Any]) -> list[str | None]:
    return as_text(images).str.replace(r"^.*[/\\]", "").to_list()
