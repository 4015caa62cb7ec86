"""Estimation of an unknown scale of the answers, such as 1120, from the ground truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.audit.candidates import Candidate, Sample
from vlm_rescore.grounding.boxes import Boxes, Order, as_xyxy, centres, iou, sides
from vlm_rescore.grounding.conventions import convention_named, scale_name
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.targets import Targets

_USUAL_SCALES = (
    224, 256, 336, 384, 448, 500, 512, 640, 672, 768, 800, 896, 1008, 1024, 1120, 1280, 1344, 1536, 2000, 2048,
)  # fmt: skip
_FITTED_ORDERS: tuple[Order, ...] = ("xyxy", "yxyx", "xywh")
MIN_UNFAMILIAR_CHANGE = 0.18
"""The smallest change in log scale that a fitted resize with unfamiliar values must make.

A model's own answers can drift by several percent, and a fitted resize must not hide that.
"""
_MIN_PLAUSIBLE_SCALE, _MAX_PLAUSIBLE_SCALE = 2, 10**6
_RATIO_WINDOW = 0.06
_ROWS_FOR_A_START = 500
"""About how many rows give the first estimate of the scale of boxes, which is then refined on all rows."""


class CentredBoxes(NamedTuple):
    """Boxes with their centres, from which a scale is fitted."""

    boxes: Boxes
    centres: Floats
    distances: Floats
    """The sum of each centre's x and y."""

    @classmethod
    def of(cls, boxes: Boxes) -> CentredBoxes:
        """Return the boxes with their centres, and with each centre's x + y, on which scales are compared."""
        middle = centres(boxes)
        return cls(boxes, centres=middle, distances=middle[0] + middle[1])


ScaleFinder = Callable[[CentredBoxes, CentredBoxes], float | None]
"""A function from the answers' numbers and the ground truth in fractions to the scale at which most of them match."""


def fitted_scales(sample: Sample, frames: list[Frame], find_scale: ScaleFinder) -> Iterator[Candidate]:
    """Yield a candidate for each frame and coordinate order, with the scale at which most answers hit.

    The scale is the number that stands for a whole side of the frame, such as 1000.
    """
    for order in _FITTED_ORDERS:
        with np.errstate(all="ignore"):
            numbers = CentredBoxes.of(as_xyxy(sample.parsed().numbers, order))
        for frame in frames:
            scale = find_scale(numbers, _projected(sample.targets, frame))
            if not scale or not _MIN_PLAUSIBLE_SCALE < scale < _MAX_PLAUSIBLE_SCALE:
                continue
            is_padded = frame.name == "pad-bottom-right" and order == "xyxy"
            # A padded square that is clearly smaller than every image means that the images were shrunk to that longest
            # side. That case is left to the search for resizes.
            if is_padded and _is_clearly_below_every_longest_side(scale, sample.targets):
                continue
            convention = convention_named(scale_name(_round_scale(scale), order))
            yield Candidate(sample, Decoding(frame, convention), is_fitted=True)


def _is_clearly_below_every_longest_side(scale: float, targets: Targets) -> bool:
    """Return whether every image's longest side exceeds `scale` by more than a model's own drift could explain."""
    longest_sides = targets.sizes.max(axis=0)
    return bool(np.log(longest_sides.min() / scale) > MIN_UNFAMILIAR_CHANGE)


def _projected(targets: Targets, frame: Frame) -> CentredBoxes:
    """Return the ground truth as fractions of a frame, with its centres."""
    return targets.derived.get((CentredBoxes, frame), lambda: CentredBoxes.of(targets.clamped_to_frame(frame)))


def _round_scale(scale: float) -> int:
    """Return a usual scale if one is very near, or else the nearest whole number."""
    nearest = min(_USUAL_SCALES, key=lambda usual_scale: abs(usual_scale - scale))
    return nearest if abs(nearest / scale - 1) < 0.006 else round(scale)


def _commonest_log_ratios(numbers: CentredBoxes, truth: CentredBoxes, step: int = 1) -> Floats | None:
    """Return the densest cluster of the log ratios of answers to ground truth, sorted, or None for under 15 ratios.

    Each ratio compares x + y of the two centres. Correct answers cluster at the scale that the model writes in. Only
    every `step`-th row is used.
    """
    with np.errstate(all="ignore"):
        log_ratios: Floats = np.log(numbers.distances[::step] / truth.distances[::step])
    ordered = np.sort(log_ratios.compress(np.isfinite(log_ratios)))
    if len(ordered) < 15:
        return None
    # A window of fixed width starts at each ratio, and the one that holds the most ratios wins.
    starts, ends = np.arange(len(ordered)), ordered.searchsorted(ordered + _RATIO_WINDOW)
    start = int((ends - starts).argmax())
    return ordered[start : ends[start]]


def scale_of_points(numbers: CentredBoxes, truth: CentredBoxes) -> float | None:
    """Return the scale that points are written in, as the commonest ratio of answers to ground truth in fractions.

    Return None if there are no grounds for an unusual scale: the answers are too few, or the scale is within 1% of the
    usual 1000. So small a gap is the model's own error.
    """
    ratios = _commonest_log_ratios(numbers, truth)
    if ratios is None:
        return None
    scale = float(np.exp(np.median(ratios)))
    return scale if scale and abs(scale - 1000) >= 10 else None


def scale_of_boxes(numbers: CentredBoxes, truth: CentredBoxes) -> float | None:
    """Return the scale that the answers are written in, such as 1120, or None if too few of them hit at it.

    It starts from the commonest ratio of answers to ground truth (in fractions), and is refined twice on the centres of
    the answers that then hit.
    """
    row_count = len(truth.distances)
    log_ratios = _commonest_log_ratios(numbers, truth, step=max(1, row_count // _ROWS_FOR_A_START))
    if log_ratios is None:
        return None
    with np.errstate(all="ignore"):
        ratio = np.exp(log_ratios[0] + _RATIO_WINDOW / 2)  # the middle of the window that holds the commonest ratios
        for _ in range(2):
            hits = (iou(numbers.boxes / ratio, truth.boxes) >= 0.5).nonzero()[0]
            if len(hits) < max(10, 0.03 * row_count):
                return None
            answered, true = numbers.centres.take(hits, axis=1), truth.centres.take(hits, axis=1)
            # This is a weighted least-squares slope. Larger boxes weigh less, since their centres are less exact. The
            # term with 0.05 bounds the weight of a tiny box.
            weights = true / (sides(truth.boxes.take(hits, axis=1)) + 0.05 * true.max()) ** 2
            ratio = np.vdot(weights, answered) / np.vdot(weights, true)
    return float(ratio)
