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
from vlm_rescore.grounding.list_kinds import ListKind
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
    """Return the schema, changed to sets or spans if the dump's separate ground-truth files hold those."""
    kinds = {truth_schema.kind for truth_schema in of_truth_files if truth_schema.has("ground truth")}
    # `screens` is set if the rows seem to come from ScreenSpot.
    if schema.has("ground truth") or schema.screens or len(kinds) != 1:
        return schema
    kind = KINDS[kinds.pop()]
    is_sets_or_spans, is_spans = isinstance(kind, ListKind), not kind.is_spatial
    # Only boxes can become sets. Any kind can become spans, since a span looks like a point.
    can_change = is_spans or KINDS[schema.kind] == BoxKind()
    return replace(schema, kind=kind.name) if is_sets_or_spans and can_change else schema


def unsupported_target(fields: Sequence[FieldSample], truth: FieldSample | None, *, are_points: bool) -> str | None:
    """Return a description of the ground truth if it is masks, rotated boxes or 3D boxes, and otherwise None.

    `truth` is the one of the dump's `fields` that was taken for the ground truth, if any. `are_points` says whether the
    answers are points.
    """
    not_from_model = [field for field in fields if field.filled and not field.has_word_in(names.MODEL)]
    for field in not_from_model:
        is_box_angle = field.has_word_in(names.ANGLE) and field.has_word_in(names.MAYBE_TRUE | names.BOX)
        if truth and is_box_angle and any(map(_is_not_zero, field.filled)):
            return f"{field.name} is the angle of a rotated box"
    # A 3D box has a position and a size, and then no angle, one or three.
    if truth and not are_points and truth.numbers in (6, 7, 9) and not truth.has_several_items:
        return f"{truth.name} has {truth.numbers} numbers, which suggests a 3D box"
    # A mask beside a ground-truth box is ignored if the answers are boxes. Points would be scored against the mask.
    possible_targets = not_from_model if truth is None or are_points else [truth]
    for field in possible_targets:
        # Another field counts only if its name has nothing but words for a target, as `gt_mask` and `mask_path` do.
        is_a_target = field is truth or field.words <= names.GENERIC | names.OF_UNSUPPORTED
        for kind, word_sets in names.UNSUPPORTED.items():
            if is_a_target and any(words <= field.words for words in word_sets):
                return f"{field.name} holds {kind}"
    return None


def _is_not_zero(value: object) -> bool:
    return bool(str(value).strip("0.-[], "))
