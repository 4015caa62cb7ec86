"""Where the items of a list go in a picture: boxes on their image, and spans on a timeline. Matched ones are filled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.kinds import KINDS

Box = Sequence[float]
Layer = Sequence[tuple[Box, bool]]
"""The ground truth or one run's predictions: each as a box, with whether it is matched."""

_TIMELINE_WIDTH, _LANE, _BAR = 800, 80, 52


class Drawing(NamedTuple):
    size: tuple[float, float]
    layers: Sequence[Layer]
    seconds: float | None = None
    """The time at the right end of a timeline. It is None for a drawing on an image."""


def laid_out(kind: TargetKind, size: tuple[float, float], layers: Sequence[Layer]) -> Drawing:
    """Return the drawing of the layers, without predictions that could not count. A size of 0 is unknown."""
    layers = [[(box, is_matched) for box, is_matched in layer if not math.isnan(box[0])] for layer in layers]
    right, bottom = (max((box[edge] for layer in layers for box, _ in layer), default=1) for edge in (2, 3))
    if kind.mark != "bar":
        return Drawing((size[0] or 1.1 * right, size[1] or 1.1 * bottom), layers)
    seconds = max(size[0], right)

    def bar(box: Box, lane: int) -> Box:
        top = lane * _LANE + (_LANE - _BAR) / 2
        return box[0] / seconds * _TIMELINE_WIDTH, top, box[2] / seconds * _TIMELINE_WIDTH, top + _BAR

    lanes = [[(bar(box, lane), is_matched) for box, is_matched in layer] for lane, layer in enumerate(layers)]
    return Drawing((_TIMELINE_WIDTH, _LANE * len(layers)), lanes, seconds)


def drawing_of(example: DrawnExample) -> Drawing | None:
    """Return an example's ground truth and its predictions, if those are lists."""
    if example.lists is None:
        return None
    lists = example.lists
    layers = [
        [(numbers[4 * place : 4 * place + 4], is_matched) for place, is_matched in enumerate(matched)]
        for numbers, matched in ((lists.targets, lists.found), (lists.predictions, lists.matched))
    ]
    return laid_out(KINDS[example.kind], (example.width, example.height), layers)
