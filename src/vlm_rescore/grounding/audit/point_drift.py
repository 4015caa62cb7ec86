"""The systematic error of points. Each screen size is tested separately, since a limit affects only large screens."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate
from vlm_rescore.grounding.audit.findings import Drift
from vlm_rescore.grounding.boxes import Boxes, centres, closeness, sides
from vlm_rescore.grounding.targets import Targets

_MIN_ROWS = 12
_MIN_NEAR = 15
_MAX_CANDIDATES = 32
_NO_SCALE = np.ones((1, 2))


class _Half(NamedTuple):
    """Half of the examples of one screen size."""

    rows: Indices
    boxes: Boxes
    informative: Indices
    """The positions in `rows` of targets that are small and far from the origin, so that they show a scale well."""
    informative_centres: Floats
    """The centres of those targets."""

    @classmethod
    def of(cls, targets: Targets, rows: Indices) -> _Half:
        """Return these rows as one half of a screen size's examples, noting the targets that reveal a scale error."""
        boxes = targets.boxes.take(rows, axis=1)
        # Such a target is over 4 times its own size from the origin, so a small scale error moves a point off it.
        informative = np.flatnonzero((centres(boxes) > 4 * sides(boxes)).all(axis=0))
        return cls(rows, boxes, informative, centres(boxes).take(informative, axis=1))


def drift_of_points(candidate: Candidate) -> DriftEstimate | None:
    """Estimate the scale by which the predicted points are off, or return None if too few are near their targets.

    For each screen size, a scale is fitted on half of the rows and undone on the other half, so that luck gains
    nothing. The estimate has the one scale whose undoing helped most, and the gain from undoing all of them.
    """
    targets = candidate.sample.targets
    predicted_boxes = targets.to_image(candidate.untrimmed, candidate.frame)
    points = predicted_boxes[:2]  # A point is held as a box, whose first two coordinates are its x and y.
    uncorrected = closeness(points, targets.boxes)
    corrected = uncorrected.copy()
    most_helpful_scale, largest_gain = np.ones(2), 0.0
    for fitting_half, test_half in targets.derived.get("halves", lambda: _halves_of_each_size(targets)):
        scale = _best_scale(points.take(fitting_half.rows, axis=1), fitting_half)
        if scale is None:
            continue
        rows = test_half.rows
        corrected[rows] = closeness(points[:, rows] / scale[:, None], test_half.boxes)
        gain = float((corrected[rows] - uncorrected[rows]).sum())
        if gain > largest_gain:
            most_helpful_scale, largest_gain = scale, gain
    # Closeness is about 0.4 at a target's edge, so above 0.3 a point is on its target or just outside it.
    if np.count_nonzero(np.maximum(corrected, uncorrected) > 0.3) < _MIN_NEAR:
        return None
    overall_gain = candidate.sample.gain(corrected, over=uncorrected)
    drift = Drift(scale_xy=(most_helpful_scale.item(0), most_helpful_scale.item(1)), offset_xy=(0.0, 0.0))
    # The square of the gain's z-score serves as the evidence for the drift. A loss counts as no evidence.
    return DriftEstimate(drift, overall_gain, chi_square=max(overall_gain.z, 0.0) ** 2)


def _halves_of_each_size(targets: Targets) -> list[tuple[_Half, _Half]]:
    """Split the rows of each common screen size in two by their images, and return each pair in both orders.

    A scale is fitted on the first half of a pair and tested on the second, and no image is in both.
    """
    size_of_row, is_odd_image = targets.size_groups, targets.images % 2 == 1
    pairs = []
    for size in np.flatnonzero(np.bincount(size_of_row) >= _MIN_ROWS):
        has_size = size_of_row == size
        odd = _Half.of(targets, np.flatnonzero(has_size & is_odd_image))
        even = _Half.of(targets, np.flatnonzero(has_size & ~is_odd_image))
        pairs += [(odd, even), (even, odd)]
    return pairs


def _best_scale(points: Floats, half: _Half) -> Floats | None:
    """Return the x and y scale by which the points seem to be off, or None if no scale fits clearly better than 1.

    `points` are the predictions for the examples in `half`. Each small target far from the origin gives one candidate
    scale: its predicted point divided by its centre.
    """
    informative = points.take(half.informative, axis=1)
    is_usable = (informative > 0) & (informative < 1e9)
    scales = (informative / half.informative_centres).T[is_usable[0] & is_usable[1]][:_MAX_CANDIDATES]
    if not len(scales):
        return None
    candidates: Floats = np.concatenate([_NO_SCALE, scales])
    fits = closeness(points / candidates[:, :, None], half.boxes).sum(axis=1)
    # A scale of 1 gets a head start, since every other scale gains up to 1 from the example that it was taken from.
    fits[0] += 1.5
    best = fits.argmax()
    return candidates[best] if best else None  # the first candidate is no scale
