"""Box arithmetic over whole results at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Literal, get_args

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask

EDGES = ("left", "top", "right", "bottom")
Boxes = Floats
"""Shape (4, n): left, top, right and bottom. A column of NaN is no box."""

Order = Literal["xyxy", "yxyx", "xywh", "cxcywh"]


ORDERS: tuple[Order, ...] = get_args(Order)

Sizes = Floats
"""Shape (2, n): width and height."""

_FAR = 700.0
_SLACK_PIXELS = 3.0
"""Answers are whole numbers, which matters on a target of a few pixels."""


def iou(a: Boxes, b: Boxes) -> Floats:
    """Intersection over union, 0 where either is no box.

    The operations are the harness's, in its order: two-decimal boxes often land exactly on a threshold.
    """
    with np.errstate(all="ignore"):
        shared = np.minimum(a[2:], b[2:])
        shared -= np.maximum(a[:2], b[:2])
        np.maximum(shared, 0.0, out=shared)
        overlap = shared[0] * shared[1]
        overlap /= (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - overlap
    result: Floats = np.fmax(overlap, 0.0)
    return result


def generalized_iou(a: Boxes, b: Boxes) -> Floats:
    """Return IoU less the share of the box around both that neither covers. It is NaN where either is no box."""
    with np.errstate(all="ignore"):
        overlap = iou(a, b)
        union = (sides(a).prod(axis=0) + sides(b).prod(axis=0)) / (1 + overlap)
        hull = (np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).prod(axis=0)
        result: Floats = (overlap - (hull - union) / hull).round(12)
    return result


def closeness(points: Floats, truth: Boxes) -> Floats:
    """1 at a target's centre, about 0.4 at its edge, and 0 far from it. `points` may have leading axes."""
    offsets = points - centres(truth)
    offsets /= sides(truth) / 2 + _SLACK_PIXELS
    with np.errstate(over="ignore"):
        offsets *= offsets
        squares = offsets[..., 0, :] + offsets[..., 1, :]
    # Most points are far from their targets or missing, and `exp` is slow where its result underflows.
    near: Floats = np.exp(-np.fmin(squares, _FAR)) * (squares < _FAR)
    return near


def as_boxes(rows: Sequence[Sequence[float]]) -> Boxes:
    """From four numbers a row."""
    return np.fromiter(chain.from_iterable(rows), float, 4 * len(rows)).reshape(-1, 4).T.copy()


def as_fractions(pixels: Boxes, sizes: Sizes) -> Boxes:
    return (corners(pixels) / sizes).reshape(4, -1)


def as_pixels(fractions: Boxes, sizes: Sizes) -> Boxes:
    return (corners(fractions) * sizes).reshape(4, -1)


def is_box(boxes: Boxes) -> Mask:
    found: Mask = ~np.isnan(boxes[0])
    return found


def corners(boxes: Boxes) -> Floats:
    """A view of shape (2 corners, 2 axes, n), against which `Sizes` broadcast."""
    return boxes.reshape(2, 2, -1)


def centres(boxes: Boxes) -> Sizes:
    return (boxes[:2] + boxes[2:]) / 2


def sides(boxes: Boxes) -> Sizes:
    return boxes[2:] - boxes[:2]


def as_xyxy(numbers: Boxes, order: Order) -> Boxes:
    first, second = numbers[:2], numbers[2:]
    match order:
        case "xyxy":
            return numbers
        case "yxyx":
            return numbers[[1, 0, 3, 2]]
        case "xywh":
            return np.concatenate([first, first + second])
        case "cxcywh":
            return np.concatenate([first - second / 2, first + second / 2])
