"""Reading the ground truth in a table's cells, each of which holds four numbers, a polygon, or nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.examples import PolygonsRepaired
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.boxes import Boxes
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.grounding.syntax import FALLBACKS

_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_ONLY_NUMBERS = re.compile(r"""[-+\d\s.,;eE\[\]()"']*""")
_INNERMOST_LIST = re.compile(r"""[\[(][-+\d\s.,;eE"']*[\])]""")
_NUMPY_TYPE = re.compile(r"(?:np\.(?:float|int)\d+|tensor|array)\(([^()]*)\)")

NOT_SUPPORTED = "Rotated boxes, 3D boxes and masks are not supported. To leave the file out, use --exclude."
_SCORE_SETS = "Score it as sets of boxes, with `score sets`."

Refuse = Callable[[Cause, int, str, str, type[Refusal]], Refusal]
"""A function that makes a refusal which names a row's file and line, such as `Origins.refusal`."""


@dataclass(frozen=True)
class TrueShapes:
    """The targets of some rows, with their numbers as written."""

    numbers: Boxes
    """Each row's box, or NaN if it has none."""
    polygons: Mapping[int, Floats] = field(default_factory=dict)
    absent: Sequence[int] = ()
    """The rows that deliberately have no target."""
    warnings: Sequence[ResultWarning] = ()
    members: Shapes | None = None
    """All targets of each row, for sets and spans. `numbers` then has only one of each row's targets."""


def number_lists(value: Any) -> list[list[float]] | None:
    """Return the innermost lists of a value that holds only numbers, and None for any other value.

    Text is parsed, as in `"[1, 2, 3, 4]"`. Of an object such as `{"mug": [[1, 2, 3, 4]]}`, the values are taken.
    """
    if isinstance(value, str):
        text = _NUMPY_TYPE.sub(r"\1", value) if "(" in value else value
        if not _ONLY_NUMBERS.fullmatch(text):
            return None
        lists = (list(map(float, _NUMBER.findall(part))) for part in _INNERMOST_LIST.findall(text) or [text])
        return [numbers for numbers in lists if numbers]
    if isinstance(value, int | float):
        return None if isinstance(value, bool) else [[value]]
    if not isinstance(value, list | tuple | dict):
        return None
    items = list(value.values()) if isinstance(value, dict) else value
    if {int, float}.issuperset(map(type, items)):
        return [list(items)] if items else []
    inner = [number_lists(item) for item in items]
    if None in inner:
        return None
    innermost = [numbers for lists in inner for numbers in lists or ()]
    # Single numbers, as in ["1", "2"], form one list.
    if innermost and all(len(numbers) == 1 for numbers in innermost):
        return [[numbers[0] for numbers in innermost]]
    return innermost


def box_in_text(text: str) -> list[float] | None:
    """Return a box that is written like a model's answer, as ground truth is in training data, or None."""
    return next((list(box) for name in FALLBACKS if (box := syntax.first_box(text, name))), None)


def read_shapes(values: Sequence[Any], name: str, refuse: Refuse, *, are_clicks: bool) -> TrueShapes:
    """Return the ground-truth target in each value of the field `name`, or refuse the first row with no valid one.

    A target is one box. If the model's answers are clicks, it may also be a polygon or be absent. Polygons that a
    script has wrongly converted from xywh are repaired, with a warning.
    """
    # A column of plain boxes is converted at once, to shape (4, rows). Rows that this leaves NaN are parsed one by one.
    boxes = plain_boxes(values)
    polygons, absent_rows = {}, []
    for row in np.flatnonzero(~np.isfinite(boxes).all(axis=0)).tolist():
        lists = _lists_of(values[row])
        numbers = [number for listed in lists or () for number in listed]
        if lists and len(lists) > 1 and {len(listed) for listed in lists} <= {4, 5}:  # Several boxes, plain or rotated.
            for box in lists:
                refuse_if_unsupported(box, row, name, refuse)
            remedy = "A click has one target. Keep the one that is meant." if are_clicks else _SCORE_SETS
            raise refuse(Cause.SEVERAL_TRUE_BOXES, row, f"{name} holds {len(lists)} boxes", remedy, Skipped)
        if len(numbers) == 4 or (len(numbers) == 5 and numbers[4] == 0):  # A box, perhaps with an angle of 0.
            boxes[:, row] = numbers[:4]
        elif are_clicks and len(numbers) >= 6 and len(numbers) % 2 == 0:  # The x and y of three or more corners.
            polygons[row] = np.reshape(numbers, (-1, 2)).T.astype(float)
        elif are_clicks and lists == [] and values[row] != "":  # An empty list means no target. A blank is refused.
            absent_rows.append(row)
        else:
            refuse_if_unsupported(numbers, row, name, refuse)
            detail = f"{name} is {str(values[row] or '')[:40]!r}, which is not a box"
            raise refuse(Cause.BAD_TRUE_BOX, row, detail, "Write its four numbers, or remove the line.", Refusal)

    is_placeholder = (boxes <= 0).all(axis=0)  # A box such as [-1, -1, -1, -1] also means no target.
    absent_rows += np.flatnonzero(is_placeholder).tolist()
    if absent_rows and not are_clicks:
        raise refuse(Cause.BAD_TRUE_BOX, absent_rows[0], f"{name} says that there is no target", _SCORE_SETS, Refusal)
    boxes[:, absent_rows] = np.nan

    repaired_polygons = _undo_xywh_conversion(polygons)  # This is empty if they need no repair.
    warnings = [PolygonsRepaired(len(repaired_polygons))] if repaired_polygons else []
    return TrueShapes(boxes, repaired_polygons or polygons, sorted(absent_rows), warnings)


def refuse_if_unsupported(numbers: Sequence[float], row: int, name: str, refuse: Refuse) -> None:
    """Refuse a row whose target has the numbers of a rotated box, a 3D box or a mask's outline."""
    if len(numbers) > 4 and list(numbers[4:]) != [0]:  # A rotated box with an angle of 0 is a plain box.
        what = {5: "a rotated box", 8: "a rotated box", 6: "a 3D box", 7: "a 3D box", 9: "a 3D box"}
        detail = f"{name} has {len(numbers)} numbers, which suggests {what.get(len(numbers), 'the outline of a mask')}"
        raise refuse(Cause.UNSUPPORTED_TARGET, row, detail, NOT_SUPPORTED, Skipped)


def plain_boxes(values: Sequence[Any]) -> Boxes:
    """Return the boxes if every value is a list of four numbers, and otherwise NaN for every row."""
    numbers = as_number_rows(values)
    return numbers.T.copy() if numbers is not None and numbers.shape[1] == 4 else np.full((4, len(values)), np.nan)


def as_number_rows(values: Sequence[Any]) -> Floats | None:
    """Return a two-dimensional array if all values are equally long lists of numbers, and otherwise None."""
    if not {list, tuple}.issuperset(map(type, values)) or len(set(map(len, values))) != 1:
        return None
    try:
        return np.fromiter(chain.from_iterable(values), float).reshape(len(values), len(values[0]))
    except (ValueError, TypeError, OverflowError):
        return None


def _lists_of(value: Any) -> list[list[float]] | None:
    """Return the lists of numbers in one row's value, which may be text that has words around them, or None."""
    lists = number_lists(value)
    if lists is None and isinstance(value, str):
        lists = [parsed[0] for part in _INNERMOST_LIST.findall(value) if (parsed := number_lists(part))]
        # Unless the text lists several boxes, it is searched for one box in any syntax.
        if sum(len(numbers) == 4 for numbers in lists) < 2:
            box = box_in_text(value)
            return [box] if box else None
    return lists


def _undo_xywh_conversion(polygons: Mapping[int, Floats]) -> dict[int, Floats]:
    """Return the polygons repaired if a script has damaged them, and otherwise an empty dict.

    Some scripts convert every target from xywh, which adds a polygon's first corner to its second. That shows in
    outlines that become much shorter when it is undone: over 70% of them must shrink to under 70% of their length.
    """

    def outline(polygon: Floats) -> float:
        return float(np.hypot(*(polygon - np.roll(polygon, 1, axis=1))).sum())

    repaired = {row: polygon.copy() for row, polygon in polygons.items()}
    for polygon in repaired.values():
        polygon[:, 1] -= polygon[:, 0]
    much_shorter = sum(outline(repaired[row]) < 0.7 * outline(polygons[row]) for row in polygons)
    return repaired if much_shorter > 0.7 * len(polygons) else {}
