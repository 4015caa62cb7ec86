"""Conversion of answers to boxes, with the reason for each answer that gives none."""

from __future__ import annotations

import numpy as np

from vlm_rescore.core.arrays import Mask
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.answers import Answers, ParsedNumbers
from vlm_rescore.grounding.boxes import Boxes, Sizes, as_xyxy
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.predictions import Predictions
from vlm_rescore.grounding.problems import AnswerProblem

_OVERSHOOT = 1.0
"""How far a box may reach beyond its frame and still be trimmed to it, in sides of the frame."""


def read_boxes(answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
    """Return the predicted boxes. `seen_size` is the size in pixels at which the model saw each frame."""
    convention = decoding.convention
    parsed = answers.parsed(convention)
    untrimmed = untrimmed_boxes(parsed, decoding, seen_size)
    boxes = trim(untrimmed, convention)
    problems = {}
    if unread := np.isnan(boxes[0]).nonzero()[0].tolist():
        is_in_range, has_numbers = _is_in_range(untrimmed, convention), parsed.found
        for row in unread:
            if is_in_range[row]:
                problems[row] = AnswerProblem.EMPTY_OR_REVERSED
            elif has_numbers[row]:
                problems[row] = AnswerProblem.OUT_OF_RANGE
            else:
                problems[row] = answers.reply_problem(row) or _why_no_numbers(answers.final_part(row), convention)
    return Predictions(boxes, problems, parsed, convention, untrimmed)


def untrimmed_boxes(parsed: ParsedNumbers, decoding: Decoding, seen_size: Sizes) -> Boxes:
    """Convert parsed numbers to xyxy boxes in fractions of the frame, which the model saw at `seen_size` pixels."""
    numbers, order = parsed.numbers, decoding.convention.order
    # An answer that names its coordinates is parsed with x first, so it is not reordered.
    if order != "xyxy":
        with np.errstate(invalid="ignore", over="ignore"):
            numbers = np.where(parsed.are_named, numbers, as_xyxy(numbers, order))
    return decoding.to_fractions(numbers, seen_size, parsed.are_percentages)


def trim(boxes: Boxes, convention: Convention) -> Boxes:
    """Cut boxes to the frame, and return NaN for those that are out of range, empty or reversed."""
    inside = boxes.clip(0.0, 1.0)
    is_valid = _is_in_range(boxes, convention) & (inside[0] < inside[2]) & (inside[1] < inside[3])
    np.copyto(inside, np.nan, where=~is_valid)
    return inside


def _is_in_range(boxes: Boxes, convention: Convention) -> Mask:
    """Return which boxes are inside the frame, or near enough to be trimmed if the convention allows that."""
    slack = 0.0 if convention.is_strict else _OVERSHOOT
    inside: Mask = (boxes.min(axis=0) >= -slack) & (boxes.max(axis=0) <= 1 + slack)
    return inside


def _why_no_numbers(text: str, convention: Convention) -> AnswerProblem:
    """Return the reason why the final part of a reply gave no box."""
    listed = syntax.numbers_in_first_list(text)
    # A box written as two corners has four numbers, although its first list has only two.
    if listed == 2 and syntax.first_box(text, "corner pairs"):
        listed = 4
    if listed > 4:
        return AnswerProblem.TOO_MANY_NUMBERS
    if listed == 2 or (listed == 0 and syntax.names_a_point(text)):
        return AnswerProblem.A_POINT
    if 0 < listed < 4:
        return AnswerProblem.TOO_FEW_NUMBERS
    if listed == 4 and convention.is_strict:
        return AnswerProblem.NOT_A_BARE_LIST
    return AnswerProblem.NO_BOX
