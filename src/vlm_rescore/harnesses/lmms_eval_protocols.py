"""Parse answers as lmms-eval does, to reproduce its reported scores. An answer that fails to parse is four zeros."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from vlm_rescore.grounding.boxes import Boxes, Sizes, as_boxes, as_pixels, iou
from vlm_rescore.harnesses.logs import captured_numbers

_NUMBER = r"(-?\d+(?:\.\d+)?)"
_BBOX_REC = r"\[\s*" + r",\s*".join([_NUMBER] * 4) + r"\s*\]"
_ANY_FOUR = re.compile(r"(?<![\d.])" + r"(?:\s*,\s*|\s+)".join([_NUMBER] * 4))
_BOX_KEYS = ("bbox_2d", "bbox", "box", "coordinates", "coord", "location", "position")
_SAFE_FLOAT_LIMIT = 1e300
"""A JSON integer may be too large to convert to a float. One below this limit never is."""


def bbox_rec_boxes(answers: pl.Series) -> Boxes:
    """Return the first four numbers in square brackets of each answer, which the task takes as fractions."""
    return np.nan_to_num(captured_numbers(answers, _BBOX_REC))


def grounding_boxes(answers: pl.Series, truth: Boxes, sizes: Sizes) -> Boxes:
    """Return each answer's box that is nearest to the ground truth, in pixels.

    As in the harness, every box in the answer is tried both as pixels and as thousandths.
    """
    row_boxes = [(row, box) for row, answer in enumerate(answers) for box in _boxes_in(answer)]
    # Each box gives two candidates: itself, and then itself converted from thousandths to pixels.
    rows = np.repeat(np.array([row for row, _ in row_boxes], np.intp), 2)
    candidates = np.repeat(as_boxes([box for _, box in row_boxes]), 2, axis=1)
    in_thousandths = slice(1, None, 2)
    candidates[:, in_thousandths] = as_pixels(candidates[:, in_thousandths] / 1000, sizes[:, rows[in_thousandths]])

    nearest = np.zeros_like(truth)
    worst_first = np.argsort(iou(candidates, truth[:, rows]), kind="stable")
    # The last assignment to a row wins, which is its best box.
    nearest[:, rows[worst_first]] = candidates[:, worst_first]
    return nearest


def _boxes_in(answer: str) -> list[list[float]]:
    """Return the boxes in an answer's JSON or, if there are none, every run of four numbers."""
    return list(_json_boxes(_first_json(answer))) or [list(map(float, four)) for four in _ANY_FOUR.findall(answer)]


def _first_json(answer: str) -> object:
    """Return the first of these that parses as JSON: a fenced block, the whole answer, its widest [...] or {...}."""
    texts = [answer]
    if answer.count("```") >= 2:
        texts.insert(0, answer.split("```")[1].strip().removeprefix("json"))
    texts += [answer[answer.find(opening) : answer.rfind(closing) + 1] for opening, closing in ("[]", "{}")]
    for text in texts:
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _json_boxes(value: object) -> Iterator[list[float]]:
    """Yield every box in a JSON value, in the order in which they are written."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            if box := _keyed_box(value):
                yield box
            else:
                stack += reversed(value.values())
        elif isinstance(value, list):
            if len(value) == 4 and all(
                isinstance(item, int | float) and abs(item) < _SAFE_FLOAT_LIMIT for item in value
            ):
                yield list(map(float, value))
            stack += reversed(value)


def _keyed_box(members: Mapping[str, Any]) -> list[float] | None:
    """Return the box under one of an object's usual keys, or None."""
    for key in _BOX_KEYS:
        if isinstance(members.get(key), list) and len(members[key]) == 4:
            try:
                return list(map(float, members[key]))
            except (TypeError, ValueError, OverflowError):
                return None
    return None
