"""Validation of the ground truth and the sizes that a caller gives to `Grader`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.errors import BadArgument
from vlm_rescore.core.words import count
from vlm_rescore.grounding.boxes import Boxes, Sizes
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.grounding.syntax import Numbers
from vlm_rescore.grounding.targets import Targets

_OVERHANG = 0.05
"""How far a ground-truth box may reach beyond its image, as a share of the image's side."""


def listed_targets(kind: ListKind, truths: Sequence[Any], sizes: Any, answers: int) -> Targets:
    """Check ground truth that has a list of boxes or of time spans for each answer, and return it as targets.

    `sizes` has each image's width and height, or each video's duration. `answers` is the number of answers.
    """
    if len(truths) != answers:
        raise BadArgument(
            f"Each answer needs its ground truth, but {len(truths)} were given for {count(answers, 'answer')}."
        )
    all_boxes = Shapes.of_lists(_as_box_lists(kind, truths))
    if kind.is_spatial:
        sizes = as_columns(sizes, answers, numbers=2, what="image size")
        answer_of_each_box = all_boxes.rows
        box_targets(all_boxes.boxes, sizes[:, answer_of_each_box], answer_of_each_box)  # called only to check the boxes
    else:
        # A time span is treated as a box of height 1, in an image as wide as the video is long.
        sizes = as_columns([[duration, 1] for duration in sizes], answers, numbers=2, what="duration")
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        raise BadArgument(f"Each {kind.words.source} needs a size or a duration above 0.")
    # Grading uses all boxes of each example, but the audit of the decoding uses only one.
    boxes_for_audit = all_boxes.at(kind.representatives(all_boxes))
    return Targets(boxes_for_audit, sizes, images=np.arange(answers), members=all_boxes)


def _as_box_lists(kind: ListKind, truths: Sequence[Any]) -> list[list[Numbers]]:
    """Return each answer's ground truth as a list of boxes. A time span becomes a box of height 1.

    A ground truth may be a list of boxes or spans, a single one, or None for an empty list. This raises an error
    unless its numbers are finite and valid for `kind`.
    """
    box_lists = []
    for row, truth in enumerate(truths):
        try:
            numbers = np.array([] if truth is None else truth, float, ndmin=2)  # one row for each box or span
            number_lists = numbers.tolist() if numbers.size else []
            boxes_if_valid = kind.as_shapes(number_lists) if np.isfinite(numbers).all() else None
        except (TypeError, ValueError):
            boxes_if_valid = None
        if boxes_if_valid is None:
            raise BadArgument(
                f"The ground truth of answer {row} is {truth!r}, which is not valid for {kind.words.several}."
            )
        box_lists.append(boxes_if_valid)
    return box_lists


def as_columns(rows: Any, answers: int, numbers: int, what: str) -> Floats:
    """Return the rows as an array in the shape (numbers, answers). `what` names a row in error messages."""
    try:
        table = np.array(rows if hasattr(rows, "ndim") and rows.ndim == 2 else list(rows), float)
    except (TypeError, ValueError):
        raise BadArgument(f"Each {what} must be {numbers} numbers.") from None
    is_empty_batch = answers == 0 and table.size == 0
    if table.shape != (answers, numbers) and not is_empty_batch:
        raise BadArgument(
            f"Each answer needs one {what} of {numbers} numbers, "
            f"but an array of shape {table.shape} was given for {count(answers, 'answer')}."
        )
    return table.reshape(answers, numbers).T


def box_targets(boxes: Boxes, sizes: Sizes, rows: Iterable[int] | None = None) -> Targets:
    """Check that each box lies in its image, and return the targets. `rows` gives each box's answer, for messages."""
    rows = range(boxes.shape[1]) if rows is None else rows
    for row, box, size in zip(rows, boxes.T.tolist(), sizes.T.tolist(), strict=True):
        if _is_valid_box(*box, *size):
            continue
        given = f"The ground-truth box {box} of answer {row} is not a valid box on an image of size {size}."
        raise BadArgument(
            f"{given} Give left, top, right and bottom in pixels inside the image, and the image's width and height."
        )
    return Targets(boxes, sizes, np.arange(boxes.shape[1]))


def _is_valid_box(left: float, top: float, right: float, bottom: float, width: float, height: float) -> bool:
    """Return whether a box is in pixels and inside its image. NaN fails, as does a box that seems to be fractions."""
    fits_across = -_OVERHANG * width <= left < right <= (1 + _OVERHANG) * width < math.inf
    fits_down = -_OVERHANG * height <= top < bottom <= (1 + _OVERHANG) * height < math.inf
    return fits_across and fits_down and max(right, bottom) > 1
