"""Arithmetic on arrays of boxes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Literal, get_args

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask

EDGES = ("left", "top", "right", "bottom")
Boxes = Floats
"""An array in the shape (4, n), whose rows are left, top, right and bottom. A column of NaN means no box."""

Order = Literal["xyxy", "yxyx", "xywh", "cxcywh"]


ORDERS: tuple[Order, ...] = get_args(Order)

Sizes = Floats
"""An array in the shape (2, n), whose rows are width and height."""

_FAR = 700.0
"""A squared distance beyond which closeness is 0."""
_SLACK_PIXELS = 3.0
"""An allowance for answers being whole numbers, which matters on a target of a few pixels."""


def iou(a: Boxes, b: Boxes) -> Floats:
    """Return the intersection over union of each pair of boxes, or 0 where either is missing.

    The operations are the harness's, in the same order, because two-decimal boxes often land exactly on a threshold.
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
    """Return each pair's IoU less the share of their enclosing box that neither covers, rounded to 12 decimals.

    It is NaN where either box is missing.
    """
    with np.errstate(all="ignore"):
        overlap = iou(a, b)
        # The two areas add up to the union plus the intersection, which is the union times (1 + IoU).
        union = (sides(a).prod(axis=0) + sides(b).prod(axis=0)) / (1 + overlap)
        hull = (np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).prod(axis=0)
        result: Floats = (overlap - (hull - union) / hull).round(12)
    return result


def closeness(points: Floats, truth: Boxes) -> Floats:
    """Return 1 for a point at its target's centre, about 0.4 at its edge and 0 far away.

    `points` has the shape (2, n), and may have further axes in front.
    """
    offsets = points - centres(truth)
    offsets /= sides(truth) / 2 + _SLACK_PIXELS
    with np.errstate(over="ignore"):
        offsets *= offsets
        squares = offsets[..., 0, :] + offsets[..., 1, :]
    # Most points are far from their targets or missing, and `exp` is slow where its result underflows.
    near: Floats = np.exp(-np.fmin(squares, _FAR)) * (squares < _FAR)
    return near


def as_boxes(rows: Sequence[Sequence[float]]) -> Boxes:
    """Convert rows of four numbers to an array of boxes."""
    return np.fromiter(chain.from_iterable(rows), float, 4 * len(rows)).reshape(-1, 4).T.copy()


def as_fractions(pixels: Boxes, sizes: Sizes) -> Boxes:
    """Convert boxes from pixels to fractions of their images."""
    return (corners(pixels) / sizes).reshape(4, -1)


def as_pixels(fractions: Boxes, sizes: Sizes) -> Boxes:
    """Convert boxes from fractions of their images to pixels."""
    return (corners(fractions) * sizes).reshape(4, -1)


def is_box(boxes: Boxes) -> Mask:
    """Return which columns hold a box, and not NaN."""
    has_box: Mask = ~np.isnan(boxes[0])
    return has_box


def corners(boxes: Boxes) -> Floats:
    """Return a view in the shape (2 corners, 2 axes, n), against which `Sizes` broadcast."""
    return boxes.reshape(2, 2, -1)


def centres(boxes: Boxes) -> Sizes:
    """Return the x and y of each box's centre."""
    return (boxes[:2] + boxes[2:]) / 2


def sides(boxes: Boxes) -> Sizes:
    """Return the width and height of each box."""
    return boxes[2:] - boxes[:2]


def as_xyxy(numbers: Boxes, order: Order) -> Boxes:
    """Convert boxes from this order to left, top, right and bottom."""
    match order:
        case "xyxy":
            return numbers
        case "yxyx":
            return numbers[[1, 0, 3, 2]]  # x and y are swapped in each corner
        case "xywh":
            top_left, size = numbers[:2], numbers[2:]
            return np.concatenate([top_left, top_left + size])
        case "cxcywh":
            centre, size = numbers[:2], numbers[2:]
            return np.concatenate([centre - size / 2, centre + size / 2])
