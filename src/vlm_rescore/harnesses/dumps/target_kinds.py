"""Deciding whether a dump's targets are single boxes, sets of boxes, or of a kind that is not supported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple, replace

from vlm_rescore.datasets.example_sets import prepare_once
from vlm_rescore.datasets.listed_targets import targets_in
from vlm_rescore.datasets.true_shapes import plain_boxes
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.set_kind import BoxSetKind
from vlm_rescore.harnesses.dumps import field_names as names
from vlm_rescore.harnesses.dumps.field_samples import FieldSample
from vlm_rescore.harnesses.dumps.rows import read_dump_rows
from vlm_rescore.harnesses.dumps.undecoded import digest_of_column
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import File, UnhashedFile

_FEWEST_NULLS, _LEAST_SHARE_OF_NULLS = 3, 0.02
"""How many null targets mean "no such object". Fewer are probably damage, and a majority are missing labels."""


def are_sets(truths: Sequence[Any]) -> bool:
    """Return whether any example has several ground-truth boxes, or deliberately has none."""
    # To save parsing, skip the values that are plainly one box: four numbers, of which at least one is positive.
    boxes = plain_boxes(truths)  # Its shape is (4, examples). It is all NaN unless every value is four numbers.
    is_single_box = boxes.max(axis=0, initial=0) > 0
    others = [truths[row] for row in np.flatnonzero(~is_single_box).tolist()]
    # Nulls mean "no such object" unless they are so few as to be damage, or so many as to be missing labels.
    if max(_FEWEST_NULLS, _LEAST_SHARE_OF_NULLS * len(truths)) <= others.count(None) <= len(truths) / 2:
        return True
    target_lists = (targets_in(BoxSetKind(), value) for value in others if value not in (None, ""))
    return any(targets is not None and len(targets) != 1 for targets in target_lists)


def with_kind_of_whole_file(schema: DumpSchema, file: File) -> DumpSchema:
    """Return the schema, changed from boxes to sets if any row of the whole file shows that it holds sets.

    The first rows of a file of sets may all have exactly one box by chance. The kind decides the benchmark and how
    files are grouped, so it must be known before the result is scored.
    """
    truth = schema.get("ground truth")
    if truth is None or KINDS[schema.kind] != BoxKind():
        return schema
    only_the_truth = replace(schema, roles=(("ground truth", truth),), evaluation_fields=())

    def holds_sets(dump: File) -> bool:
        truths = read_dump_rows([dump], only_the_truth).values["ground truth"]
        # Files with the same ground truth share one cached answer.
        return prepare_once((are_sets, digest_of_column(truths)), lambda: are_sets(truths))

    same_file_unhashed = UnhashedFile(*astuple(file))  # No score depends on this read, so its hash is not recorded.
    answer_or_refusal = catch_refusal(holds_sets, same_file_unhashed)
    # If the file is refused, its kind stays as it is, and scoring reports the refusal.
    return replace(schema, kind=BoxSetKind.name) if answer_or_refusal is True else schema


def with_kind_of_truth_files(schema: DumpSchema, of_truth_files: Sequence[DumpSchema]) -> DumpSchema:
    """Return a dump's schema, changed to sets of boxes or time spans if its separate ground-truth files hold those.

    `of_truth_files` has the schemas of those files. The dump's schema stays as it is if they disagree on the kind of
    target, or if the dump does not need them.
    """
    is_screenspot = bool(schema.screens)  # ScreenSpot's ground truth ships with this package.
    if schema.has("ground truth") or is_screenspot:
        return schema
    kinds = {truth_schema.kind for truth_schema in of_truth_files if truth_schema.has("ground truth")}
    if len(kinds) != 1:
        return schema
    truth_kind = KINDS[kinds.pop()]
    if not truth_kind.is_spatial:  # A time span looks like a point, so spans replace whatever kind was inferred.
        return replace(schema, kind=truth_kind.name)
    if isinstance(truth_kind, BoxSetKind) and KINDS[schema.kind] == BoxKind():  # Only single boxes can become sets.
        return replace(schema, kind=truth_kind.name)
    return schema


def unsupported_target(fields: Sequence[FieldSample], truth: FieldSample | None, *, are_points: bool) -> str | None:
    """Return a description of the ground truth if it is masks, rotated boxes or 3D boxes, and otherwise None.

    `truth` is the one of the dump's `fields` that was taken for the ground truth, if any. `are_points` says whether the
    answers are points.
    """
    not_from_model = [field for field in fields if field.filled and not field.has_word_in(names.MODEL)]
    if truth and (angle := _nonzero_box_angle(not_from_model)):
        return f"{angle.name} is the angle of a rotated box"
    # A 3D box has six numbers for its position and size, followed by zero, one or three angles.
    if truth and not are_points and truth.numbers in (6, 7, 9) and not truth.has_several_items:
        return f"{truth.name} has {truth.numbers} numbers, which suggests a 3D box"
    # A mask beside a ground-truth box is ignored if the answers are boxes. Points would be scored against the mask.
    possible_targets = not_from_model if truth is None or are_points else [truth]
    for field in possible_targets:
        if (field is truth or _is_named_only_as_target(field)) and (kind := _unsupported_kind_in_name(field)):
            return f"{field.name} holds {kind}"
    return None


def _nonzero_box_angle(fields: Sequence[FieldSample]) -> FieldSample | None:
    """Return the first field that is named as the angle of a box or of the ground truth, and is not always zero."""
    for field in fields:
        is_box_angle = field.has_word_in(names.ANGLE) and field.has_word_in(names.MAYBE_TRUE | names.BOX)
        if is_box_angle and any(map(_is_not_zero, field.filled)):
            return field
    return None


def _is_named_only_as_target(field: FieldSample) -> bool:
    """Return whether a field's name has nothing but words for a target, as `gt_mask` and `mask_path` do."""
    return field.words <= names.GENERIC | names.OF_UNSUPPORTED


def _unsupported_kind_in_name(field: FieldSample) -> str | None:
    """Return the unsupported kind of target that a field's name mentions, such as "masks" for `gt_rle`, or None."""
    for kind, spellings in names.UNSUPPORTED.items():
        if any(words_of_spelling <= field.words for words_of_spelling in spellings):
            return kind
    return None


def _is_not_zero(value: object) -> bool:
    return bool(str(value).strip("0.-[], "))
