"""Checks that a decoding holds for every image size. A wrong resize can be right for the commonest size by chance."""

from __future__ import annotations

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices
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

    The best scale is sought for each size. If their gains in fit add up to a large enough share of all rows, the scale
    that gains most is returned.
    """
    sample = candidate.sample
    predicted, true = centres(candidate.pixels), centres(sample.targets.boxes)
    usable = np.flatnonzero(((predicted > 0) & (true > 0)).all(axis=0))  # a scale is a ratio of positive coordinates
    per_row = np.array([predicted, true, sample.tolerance])
    _, size_of_row, counts = np.unique(sample.targets.size_groups[usable], return_inverse=True, return_counts=True)
    scales_and_gains = []
    for size in np.flatnonzero(counts >= _MIN_ROWS):
        rows = usable[size_of_row == size]
        if found := _best_scale_and_gain(*per_row.take(rows, axis=2)):
            scales_and_gains.append(found)
    if sum(gain for _, gain in scales_and_gains) <= _MIN_AFFECTED_SHARE * len(sample.targets):
        return None
    (across, down), _ = max(scales_and_gains, key=lambda scale_and_gain: scale_and_gain[1])
    return Drift(scale_xy=(across, down), offset_xy=(0.0, 0.0))


def _best_scale_and_gain(predicted: Floats, true: Floats, tolerance: Floats) -> tuple[tuple[float, ...], float] | None:
    """Return the x and y scale by which predicted centres are off the true ones, and the gain in fit from undoing it.

    A scale's fit is a soft count of the rows whose centres agree once it is undone. None is returned unless the best
    fit exceeds `_TIMES_BETTER` times the unscaled fit by more than 1. `tolerance` is how many pixels a good prediction
    may be off. All three arrays have the shape (2, rows), for x and y.
    """
    # Each row suggests the scale `predicted / true`, most precisely where the tolerance is small beside the coordinate.
    most_precise_rows = np.argsort((tolerance / true).max(axis=0))[:_MAX_SCALES]
    scales = np.concatenate([np.ones((1, 2)), (predicted / true).T[most_precise_rows]])  # The first is no scaling.
    squared_errors = ((predicted / scales[:, :, None] - true) / tolerance) ** 2  # The shape is (scales, 2, rows).
    # A row adds 1 for an exact centre, and less with distance. The cap of 50 keeps `exp` from underflowing.
    fits = np.exp(-np.minimum(squared_errors[:, 0] + squared_errors[:, 1], 50)).sum(axis=1)
    fits[1:] -= 1  # A scale gets no credit for the row that suggested it.
    unscaled_fit, best_fit = fits[0], fits.max()
    if best_fit > _TIMES_BETTER * unscaled_fit + 1:
        return tuple(scales[fits.argmax()].tolist()), best_fit - unscaled_fit
    return None
