"""Which kind of target a dump's true boxes are: single boxes, sets of boxes, or something that is not supported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from vlm_rescore.datasets.listed_targets import targets_in
from vlm_rescore.datasets.true_shapes import plain_boxes
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.set_kind import BoxSetKind
from vlm_rescore.harnesses.dumps import field_names as names
from vlm_rescore.harnesses.dumps.field_samples import FieldSample
from vlm_rescore.harnesses.dumps.rows import read_dump_rows
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import File

_FEWEST_NULLS, _LEAST_SHARE_OF_NULLS = 3, 0.02
"""Fewer true boxes that are null are more likely damage, and a majority more likely lacks its labels."""


def are_sets(truths: Sequence[Any]) -> bool:
    """Return whether any example has several true boxes, or none on purpose."""
    others = [truths[row] for row in (~(plain_boxes(truths).max(axis=0, initial=0) > 0)).nonzero()[0].tolist()]
    if max(_FEWEST_NULLS, _LEAST_SHARE_OF_NULLS * len(truths)) <= others.count(None) <= len(truths) / 2:
        return True
    found = (targets_in(BoxSetKind(), value) for value in others if value not in (None, ""))
    return any(targets is not None and len(targets) != 1 for targets in found)


def with_kind_of_whole_file(schema: DumpSchema, file: File) -> DumpSchema:
    """Return the schema with the kind that the whole file has. Its first rows may each have one box by chance."""
    truth = schema.get("ground truth")
    if truth is None or KINDS[schema.kind] != BoxKind():
        return schema
    only_the_truth = replace(schema, roles=(("ground truth", truth),), evaluation_fields=())
    rows = catch_refusal(lambda own: read_dump_rows([own], only_the_truth), file)  # scoring reports any fault
    is_of_sets = not isinstance(rows, Exception) and are_sets(rows.values["ground truth"])
    return replace(schema, kind=BoxSetKind.name) if is_of_sets else schema


def with_kind_of_truth_files(schema: DumpSchema, of_truth_files: Sequence[DumpSchema]) -> DumpSchema:
    """Return the schema of answers whose ground truth is in another file, which may show that they are lists."""
    kinds = {own.kind for own in of_truth_files if own.has("ground truth")}
    if schema.has("ground truth") or schema.screens or len(kinds) != 1:
        return schema
    kind = KINDS[kinds.pop()]
    is_possible = KINDS[schema.kind] == BoxKind() or not kind.has_frames  # a span passes for a point
    return replace(schema, kind=kind.name) if is_possible and isinstance(kind, ListKind) else schema


def unsupported_target(fields: Sequence[FieldSample], truth: FieldSample | None, *, are_points: bool) -> str | None:
    """Return what the ground truth is, if the fields show it to be masks, rotated boxes or 3D boxes.

    A box that stands beside a mask is the target of an answer that is a box, and not of a point.
    """
    others = [field for field in fields if field.filled and not field.has_word_in(names.MODEL)]
    angles = [
        field for field in others if field.has_word_in(names.ANGLE) and field.has_word_in(names.MAYBE_TRUE | names.BOX)
    ]
    if truth and (angle := next((field for field in angles if any(map(_is_not_zero, field.filled))), None)):
        return f"{angle.name} is the angle of a rotated box"
    if truth and not are_points and truth.numbers in (6, 7, 9) and not truth.has_several_items:
        return f"{truth.name} has {truth.numbers} numbers, as a 3D box has"
    for field in others if truth is None or are_points else [truth]:
        is_a_target = field is truth or field.words <= names.GENERIC | names.OF_UNSUPPORTED
        for what, spellings in names.UNSUPPORTED.items():
            if is_a_target and any(spelling <= field.words for spelling in spellings):
                return f"{field.name} holds {what}"
    return None


def _is_not_zero(value: object) -> bool:
    return bool(str(value).strip("0.-[], "))
