"""The systematic error of boxes, as the scale and offset on each axis from the ground truth to the predictions."""

from __future__ import annotations

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate
from vlm_rescore.grounding.audit.findings import Drift
from vlm_rescore.grounding.boxes import Boxes, centres, corners, iou, sides

_MAX_STARTS = 96
_START_ROWS = 300
_ROUNDS = 4
_MIN_HITS = 15
_ABSURD_SIDE = 1e6
_EDGE_MARGIN = 0.02
_NO_SCALE, _NO_OFFSET = np.ones((2, 1)), np.zeros((2, 1))


def drift_of_boxes(candidate: Candidate) -> DriftEstimate | None:
    """Estimate the systematic scale and offset of a candidate decoding's boxes, and the gain from undoing them.

    On each axis, a line is fitted from the true centres to the predicted ones, since a box that is drawn too large
    keeps its centre. Each round refits on the hits: the boxes that reach an IoU of 0.4 after the last correction.
    Return None if there are too few hits, or if a scale is near or below zero.
    """
    # Both arrays have the shape (4, examples), and hold left, top, right and bottom as fractions of the model's frame.
    truth = candidate.sample.targets.clamped_to_frame(candidate.frame)
    boxes = _without_degenerate_sides(candidate.untrimmed)
    predicted, true, extent = centres(boxes), centres(truth), sides(truth)
    is_inner = (truth[:2] > _EDGE_MARGIN) & (truth[2:] < 1 - _EDGE_MARGIN)

    scale, offset = _initial_drift(boxes, truth)
    earlier_hits = np.empty(0, np.intp)
    for _ in range(_ROUNDS):
        hits = np.flatnonzero(iou(_undo_drift(boxes, scale, offset), truth) >= 0.4)
        if len(hits) < _MIN_HITS:
            return None
        if np.array_equal(hits, earlier_hits):
            break
        earlier_hits = hits
        lines = []
        for axis in range(2):
            # The frame's edge cuts a box off and moves its centre, so such boxes are left out if enough others remain.
            inner_hits = hits[is_inner[axis, hits]]
            rows = inner_hits if len(inner_hits) >= max(_MIN_HITS, len(hits) / 5) else hits
            lines.append(_fit_line(true[axis, rows], predicted[axis, rows], extent[axis, rows]))
        scale, offset, chi_square = np.array(lines).T[:, :, None]  # each has the shape (2, 1), for x and y
        # A scale near or below zero means that the predictions do not follow the ground truth.
        if not (scale > 0.01).all():
            return None

    fit_of = candidate.sample.kind.fit  # It scores each box against its ground truth, from 0 to 1.
    uncorrected = _undo_drift(boxes, _NO_SCALE, _NO_OFFSET)  # this only cuts the boxes to the frame
    corrected = _undo_drift(boxes, scale, offset)
    gain = candidate.sample.gain(fit_of(corrected, truth), over=fit_of(uncorrected, truth))
    drift = Drift(scale_xy=(scale.item(0), scale.item(1)), offset_xy=(offset.item(0), offset.item(1)))
    return DriftEstimate(drift, gain, float(chi_square.sum()))


def _without_degenerate_sides(boxes: Boxes) -> Boxes:
    """Return the boxes with NaN for both coordinates of an axis on which a box is empty, reversed or absurdly large."""
    has_size = (sides(boxes) > 0) & (sides(boxes) < _ABSURD_SIDE)
    by_corner_and_axis = np.where(has_size, corners(boxes), np.nan)
    return by_corner_and_axis.reshape(4, -1)


def _undo_drift(boxes: Boxes, scale: Floats, offset: Floats) -> Boxes:
    """Return the boxes without the drift, cut to the frame. `scale` and `offset` have the shape (2, 1)."""
    return np.minimum(np.maximum((corners(boxes) - offset) / scale, 0), 1).reshape(4, -1)


def _initial_drift(boxes: Boxes, truth: Boxes) -> tuple[Floats, Floats]:
    """Return the scale and offset, from ground truth to predictions, at which the fit starts.

    That is the identity if over 30% of the boxes have an IoU of at least 0.7. Otherwise each of some examples proposes
    its own scale and offset, and the one whose correction gives the most IoU above 0.4 wins.
    """
    rows = np.flatnonzero(~np.isnan(boxes).any(axis=0) & (sides(truth) > 0).all(axis=0))
    rows = rows[:: max(1, len(rows) // _START_ROWS)]
    boxes, truth = boxes[:, rows], truth[:, rows]
    identity = (_NO_SCALE, _NO_OFFSET)
    if not len(rows) or np.mean(iou(boxes, truth) >= 0.7) > 0.3:
        return identity
    scales = sides(boxes) / sides(truth)
    offsets = centres(boxes) - scales * centres(truth)
    proposals = [(scales[:, [row]], offsets[:, [row]]) for row in range(min(_MAX_STARTS - 1, len(rows)))]

    def total_excess_iou(scale_and_offset: tuple[Floats, Floats]) -> float:
        corrected = _undo_drift(boxes, *scale_and_offset)
        return float(np.maximum(iou(corrected, truth) - 0.4, 0).sum())

    return max([identity, *proposals], key=total_excess_iou)


def _fit_line(true: Floats, predicted: Floats, extent: Floats) -> tuple[float, float, float]:
    """Fit predicted to true centres, and return the slope, the intercept and a chi-square against the identity.

    `extent` is each true box's side as a fraction of the frame. Larger boxes weigh less, being less exact, and the 0.05
    that is added bounds the weight of a tiny one.
    """
    design = np.array([true, np.ones_like(true)])
    weighted = design * (1 / (extent + 0.05) ** 2)
    # The small diagonal terms here and below keep the matrices invertible, as when all centres are equal.
    inverse = np.linalg.inv(weighted @ design.T + 1e-9 * np.eye(2))
    drift = inverse @ (weighted @ (predicted - true))  # the slope less 1, and the intercept
    # The sandwich estimate of the covariance holds even if the weights are not the true precisions.
    residuals = weighted * (predicted - true - drift @ design)
    covariance = inverse @ (residuals @ residuals.T) @ inverse + 1e-12 * np.eye(2)
    return 1 + drift[0], drift[1], float(drift @ np.linalg.solve(covariance, drift))
