"""Systematic error in points. Each screen size is tested by itself: a wrong pixel limit shows only on large screens."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate
from vlm_rescore.grounding.audit.findings import Drift
from vlm_rescore.grounding.boxes import Boxes, centres, closeness, sides
from vlm_rescore.grounding.targets import Targets

_FEWEST_ROWS = 12
_FEWEST_NEAR = 15
_MOST_CANDIDATES = 32
_NO_SCALE = np.ones((1, 2))


class _Half(NamedTuple):
    """Half of the examples of one screen size."""

    rows: Indices
    boxes: Boxes
    telling: Indices
    """The positions in `rows` of targets that are small and far from the origin, so that they show a scale well."""
    telling_centres: Floats

    @classmethod
    def of(cls, targets: Targets, rows: Indices) -> _Half:
        boxes = targets.boxes.take(rows, axis=1)
        telling = np.flatnonzero((centres(boxes) > 4 * sides(boxes)).all(axis=0))
        return cls(rows, boxes, telling, centres(boxes).take(telling, axis=1))


def drift_of_points(candidate: Candidate) -> DriftEstimate | None:
    """A scale for each size is chosen on half of its rows and tried on the others, so that luck gains nothing."""
    targets = candidate.sample.targets
    points = targets.to_image(candidate.untrimmed, candidate.frame)[:2]
    as_read = closeness(points, targets.boxes)
    undone, worst_scale, worst_gain = as_read.copy(), np.ones(2), 0.0
    for half, other_half in targets.derived.get("halves", lambda: _halves_of_each_size(targets)):
        scale = _best_scale(points.take(half.rows, axis=1), half)
        if scale is None:
            continue
        rows = other_half.rows
        undone[rows] = closeness(points[:, rows] / scale[:, None], other_half.boxes)
        gain = float((undone[rows] - as_read[rows]).sum())
        if gain > worst_gain:
            worst_scale, worst_gain = scale, gain
    if np.count_nonzero(np.maximum(undone, as_read) > 0.3) < _FEWEST_NEAR:
        return None
    overall = candidate.sample.gain(undone, as_read)
    drift = Drift((worst_scale.item(0), worst_scale.item(1)), (0.0, 0.0))
    return DriftEstimate(drift, overall, chi_square=max(overall.z, 0.0) ** 2)


def _halves_of_each_size(targets: Targets) -> list[tuple[_Half, _Half]]:
    """Split the rows of each common screen size in two by their images, and return each pair in both orders."""
    sizes, is_odd, pairs = targets.size_groups, targets.images % 2 == 1, []
    for size in np.flatnonzero(np.bincount(sizes) >= _FEWEST_ROWS):
        odd, even = (_Half.of(targets, np.flatnonzero((sizes == size) & is_in)) for is_in in (is_odd, ~is_odd))
        pairs += [(odd, even), (even, odd)]
    return pairs


def _best_scale(points: Floats, half: _Half) -> Floats | None:
    """Return the scale of whichever single example explains the others clearly better than no scale does, if any."""
    telling = points.take(half.telling, axis=1)
    is_usable = (telling > 0) & (telling < 1e9)
    scales = (telling / half.telling_centres).T[is_usable[0] & is_usable[1]][:_MOST_CANDIDATES]
    if not len(scales):
        return None
    candidates: Floats = np.concatenate([_NO_SCALE, scales])
    fits = closeness(points / candidates[:, :, None], half.boxes).sum(axis=1)
    fits[0] += 1.5  # each of the others explains its own example
    return candidates[best] if (best := fits.argmax()) else None
