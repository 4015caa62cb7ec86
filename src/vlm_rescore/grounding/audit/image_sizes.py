"""Checks that a decoding holds for every image size. A wrong resize can be right for the commonest size by chance."""

from __future__ import annotations

import numpy as np

from vlm_rescore.core.arrays import Indices
from vlm_rescore.grounding.audit.candidates import Candidate
from vlm_rescore.grounding.audit.findings import Drift
from vlm_rescore.grounding.boxes import Sizes, centres

_MIN_AFFECTED_SHARE = 0.005
"""The share of all rows that must be affected for a difference between image sizes to count."""
_TIMES_BETTER = 2
_MIN_ROWS = 3
_MAX_SCALES = 96


def lags_on_some_sizes(candidate: Candidate) -> bool:
    """Return whether the predictions fit their targets much worse on the largest or smallest images than on the rest.

    That is the sign of a wrong resize limit, such as `max_pixels`, which affects only those images.
    """
    targets, rows = candidate.sample.targets, len(candidate.fit)
    counts = np.arange(1, rows)
    for order in targets.derived.get("orders by size", lambda: _orders_by_size(targets.sizes)):
        # For each n, compare the total fit of the first n rows with what the mean of the other rows predicts.
        totals = np.cumsum(candidate.fit[order])
        observed, expected = totals[:-1], (totals[-1] - totals[:-1]) / (rows - counts) * counts
        # They lag if they reach under 60% of that, and lose more than one perfect row and a set share of all rows.
        is_lagging = (observed < 0.6 * expected) & (expected - observed > max(1, _MIN_AFFECTED_SHARE * rows))
        # At least a tenth of the rows must remain to compare with.
        if is_lagging[: int(0.9 * rows)].any():
            return True
    return False


def _orders_by_size(sizes: Sizes) -> list[Indices]:
    """Return the rows by rising area, by falling area, and by falling longest side."""
    by_area = np.argsort(sizes[0] * sizes[1], kind="stable")
    return [by_area, by_area[::-1], np.argsort(-sizes.max(axis=0), kind="stable")]


def drift_of_some_sizes(candidate: Candidate) -> Drift | None:
    """Return an error of scale in x and y that the predictions show on images of one size, or None.

    For each size, scales are tried by how close they bring the predicted centres to the targets' centres. If enough
    rows gain over all sizes, the scale that gains most is returned.
    """
    sample = candidate.sample
    positions = np.array([centres(candidate.pixels), centres(sample.targets.boxes), sample.tolerance])
    usable = np.flatnonzero((positions[:2] > 0).all(axis=(0, 1)))
    _, size_of_row, counts = np.unique(sample.targets.size_groups[usable], return_inverse=True, return_counts=True)
    gains = {}
    for size in np.flatnonzero(counts >= _MIN_ROWS):
        predicted, expected, tolerance = positions.take(usable[size_of_row == size], axis=2)
        # Try no scale at all, and the scale of each row whose target is small for its distance from the origin.
        most_exact = np.argsort((tolerance / expected).max(axis=0))[:_MAX_SCALES]
        scales = np.concatenate([np.ones((1, 2)), (predicted / expected).T[most_exact]])
        squares = ((predicted / scales[:, :, None] - expected) / tolerance) ** 2
        # A row adds 1 for an exact centre, and less with distance. The cap of 50 keeps `exp` from underflowing.
        fits = np.exp(-np.minimum(squares[:, 0] + squares[:, 1], 50)).sum(axis=1)
        fits[1:] -= 1  # each scale fits the row that it was taken from
        if fits.max() > _TIMES_BETTER * fits[0] + 1:
            gains[tuple(scales[fits.argmax()].tolist())] = fits.max() - fits[0]
    if sum(gains.values()) <= _MIN_AFFECTED_SHARE * len(sample.targets):
        return None
    across, down = max(gains, key=lambda scale: gains[scale])
    return Drift((across, down), (0.0, 0.0))
