"""Finding the resize that maps the numbers in answers to known positions on the original images.

The positions are either the centres of the ground truth or the predictions that a script saved. Many rows may match no
resize at all. A coarse search over each family finds the rough values, and least squares on the matching rows refines
them. Whether a row counts as correct plays no part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.grounding.boxes import Sizes
from vlm_rescore.grounding.pixel_limits import PixelLimits
from vlm_rescore.grounding.resize_families import FAMILIES, Parameter, ResizeFamily

_MIN_MATCHES = 5
_MAX_COORDINATE = 1e6
_COARSE_ROWS, _FINE_ROWS = 500, 1600
_COARSE_STEP = 0.02
"""The step in scale of the coarse search, which widens each row's tolerance to this share of its position."""
_FINE_WINDOWS = (0.04, 0.003)
_FINE_VALUES = 64
_SHARE_OF_THE_BEST = 0.8
"""Rough fits that match fewer rows than this share of the best one's are not refined."""
_CHI_SQUARE_CLOSE, _CHI_SQUARE_PLAUSIBLE = 4.0, 9.0
_CHI_SQUARE_OF_A_ROW = 8.0
"""The most that a single row contributes, so that one lucky match cannot rule out a familiar value."""
_NEGLIGIBLE_SHIFT = 0.25
"""Two values are equivalent if no prediction moves by more than this many tolerances between them."""
_MODEL_SCALE_ERROR = 0.004
"""Real models that point have a scale error of this size. A familiar value within it is preferred."""
_MAX_ALTERNATIVES = 12

_Values = tuple[float, ...]


class FittedResize(NamedTuple):
    """A resize that was fitted to the answers."""

    limits: PixelLimits
    is_familiar: bool
    """Whether all of its values are in common use."""
    alternatives: tuple[PixelLimits, ...]
    """The same resize with other values that the rows do not rule out."""


class _RoughFit(NamedTuple):
    """The result of the coarse search in one family."""

    family: ResizeFamily
    values: _Values
    matches: float
    """About how many rows these values fit."""


class _TriedValues(NamedTuple):
    """The values that were tried for one parameter, and how well each fits."""

    values: Floats
    chi_square: Floats
    predicts_like_the_best: Mask

    def that_fit(self, among: ArrayLike, max_chi_square: float) -> list[float]:
        """Return the values in `among` that are within `max_chi_square` or predict like the best one, best first."""
        fits = (self.chi_square <= max_chi_square) | self.predicts_like_the_best
        indices = np.flatnonzero(np.isin(self.values, among) & fits)
        return [float(self.values[index]) for index in indices[self.chi_square[indices].argsort(kind="stable")]]

    def sample_of_plausible(self) -> list[float]:
        """Return an evenly spaced sample of the values that their chi-square does not rule out."""
        plausible = self.values[self.chi_square <= _CHI_SQUARE_PLAUSIBLE]
        positions = np.linspace(0, len(plausible) - 1, _MAX_ALTERNATIVES).astype(np.intp)
        sample: list[float] = np.unique(plausible[positions]).tolist()
        return sample


class _Rows:
    """The positions in the answers and on the original images, in units of each row's tolerance."""

    def __init__(self, answered: Floats, expected: Floats, tolerance: Floats, sizes: Sizes) -> None:
        """Hold the `answered` and `expected` positions in units of `tolerance`, and each distinct image size once."""
        self.tolerance = tolerance
        # An answer's position on the original image is `answered * sizes`, divided by the size that the model saw.
        self._answered_times_size, self.expected = answered * sizes / tolerance, expected / tolerance
        # One complex number for each size lets `np.unique` compare both sides at once.
        _, first, self._size_of_row = np.unique(sizes[0] + 1j * sizes[1], return_index=True, return_inverse=True)
        self._sizes = sizes[:, first]
        # These 32-bit copies, with an axis for the tried values, make `closeness` faster.
        self._answered_times_size_float32, self._expected_float32 = (
            part[:, :, None].astype(np.float32) for part in (self._answered_times_size, self.expected)
        )

    def errors(self, family: ResizeFamily, values: _Values, index: int, tried: Floats, rows: Indices) -> Floats:
        """Return how far the answers of `rows` land from their expected positions, in tolerances.

        The resize has the parameters `values`, with each of `tried` in turn at `index`. The shape is (tried, 2, rows).
        """
        seen_by_row = self._seen_sizes(family, values, index, tried).take(self._size_of_row[rows], axis=2)
        # An answer's position on the original image is answer * original size / seen size, here in tolerances.
        errors: Floats = np.divide(self._answered_times_size.take(rows, axis=1), seen_by_row, out=seen_by_row)
        errors -= self.expected.take(rows, axis=1)
        return errors

    def closeness(self, family: ResizeFamily, values: _Values, index: int, tried: Floats) -> Floats:
        """Return exp(-error²) for each row and tried resize, in the shape (rows, tried). Errors are in tolerances.

        The resize has the parameters `values`, with each of `tried` in turn at `index`. An axis whose scale is not yet
        known is ignored. The search spends most of its time here, hence 32-bit numbers and operations in place.
        """
        seen = self._seen_sizes(family, values, index, tried).transpose(1, 2, 0).astype(np.float32, order="C")
        seen_by_row = seen.take(self._size_of_row, axis=1)  # in the shape (2, rows, tried)
        # An answer's position on the original image is answer * original size / seen size, here in tolerances.
        errors = np.divide(self._answered_times_size_float32, seen_by_row, out=seen_by_row)
        errors -= self._expected_float32
        errors *= errors
        is_axis_unknown = np.isnan(seen[:, 0, 0])
        errors[is_axis_unknown] = 0
        squares = errors[0] + errors[1]
        # The cap keeps the exponential from underflowing.
        np.minimum(squares, 50, out=squares)
        closeness: Floats = np.exp(np.negative(squares, out=squares), out=squares)
        return closeness

    def _seen_sizes(self, family: ResizeFamily, values: _Values, index: int, tried: Floats) -> Floats:
        """Return each distinct image size after the resize, for each tried value."""
        seen = family.resize(self._sizes, *values[:index], tried[:, None, None], *values[index + 1 :])
        return np.broadcast_to(seen, (len(tried), *self._sizes.shape))


def fit_resizes(answered: Floats, expected: Floats, tolerance: Floats, sizes: Sizes) -> list[FittedResize]:
    """Return the resizes that map `answered` to within about `tolerance` pixels of `expected` on the most rows.

    `answered` is in pixels of the resized image, and `expected` in pixels of the original, whose size is in `sizes`.
    All have the shape (2, rows). Resizes with values in common use come first, and then those with fewer settings.
    """
    is_in_range = (answered > 0) & (answered < _MAX_COORDINATE) & (expected > 0) & (expected < _MAX_COORDINATE)
    usable = np.flatnonzero(is_in_range.all(axis=0))
    if len(usable) < _MIN_MATCHES:
        return []

    def sampled(count: int, tolerances: Floats) -> _Rows:
        rows = usable[np.linspace(0, len(usable) - 1, min(count, len(usable))).astype(np.intp)]
        return _Rows(*(array.take(rows, axis=1) for array in (answered, expected, tolerances, sizes)))

    # The coarse search takes large steps in scale, so it widens the tolerance by the error of one step.
    coarse = sampled(_COARSE_ROWS, np.hypot(tolerance, _COARSE_STEP * expected))
    fine = sampled(_FINE_ROWS, tolerance)
    rough = _best_of([fit for family in FAMILIES for fit in _rough_fits(coarse, family, _whole_range)])
    # The coarse search misses a size limit that changes the images by only a percent or two. So the families whose
    # parameters are a pair of optional size limits are searched again on the fine rows, with the values in common use.
    with_limits = (family for family in FAMILIES if len(family.parameters) > 1 and family.parameters[0].is_optional)
    rough += _best_of([fit for family in with_limits for fit in _rough_fits(fine, family, _familiar_values)])
    refined = [_refine(fine, fit) for fit in rough]
    # Comparing limits ignores `defaults`, which tells Qwen's resize from a plain shrink, so the key adds it.
    distinct = {(fit.limits, fit.limits.defaults): fit for fit in refined if fit}
    return sorted(distinct.values(), key=lambda fit: (not fit.is_familiar, len(fit.limits.choices)))


def _best_of(fits: list[_RoughFit]) -> list[_RoughFit]:
    """Return the fits that match nearly as many rows as the best one."""
    best = max((fit.matches for fit in fits), default=0)
    return [fit for fit in fits if fit.matches >= _SHARE_OF_THE_BEST * best]


def _whole_range(parameter: Parameter) -> Floats:
    """Return values that cover the parameter's range, each changing the image's scale by one coarse step."""
    lowest, highest = math.log(parameter.lowest), math.log(parameter.highest)
    log_step = _COARSE_STEP * parameter.power  # `power` is 2 for an area, and 1 for a length
    values: Floats = np.exp(np.arange(lowest, highest, log_step))
    return values


def _familiar_values(parameter: Parameter) -> Floats:
    return np.array(parameter.familiar)


def _rough_fits(rows: _Rows, family: ResizeFamily, values_of: Callable[[Parameter], Floats]) -> Iterator[_RoughFit]:
    """Fit a resize's parameters in turn, and yield a fit after each one that makes more rows match.

    `values_of` gives the values to try for a parameter. No fit is yielded while a required parameter is still NaN.
    """
    values = tuple(parameter.unset for parameter in family.parameters)
    for index, parameter in enumerate(family.parameters):
        tried = values_of(parameter)
        if parameter.is_optional:
            tried = np.append(tried, parameter.unset)
        matches = rows.closeness(family, values, index, tried).sum(axis=0)
        # The last tried value leaves the parameter unset, and setting it must gain at least one row.
        if parameter.is_optional and matches.max() < matches[-1] + 1:
            continue
        values = _with_value(values, index, tried[matches.argmax()])
        if not any(map(math.isnan, values)):
            yield _RoughFit(family, values, float(matches.max()))


def _refine(rows: _Rows, rough: _RoughFit) -> FittedResize | None:
    """Refine each parameter of a coarsely fitted resize, or return None if too few rows match it.

    A first pass, from the last parameter back, moves each that is set to its best-fitting value. A second prefers a
    value in common use or a round one, and collects the other values that the rows allow.
    """
    family, values = rough.family, rough.values
    indices = [index for index, parameter in enumerate(family.parameters) if values[index] != parameter.unset]
    for index in reversed(indices):
        values = _with_value(values, index, _closest_value(rows, family, values, index))
    other_values = []
    for index in indices:
        estimate = _estimate_parameter(rows, family, values, index)
        if estimate is None:
            return None
        value, others = estimate
        values = _with_value(values, index, value)
        other_values += [(index, other) for other in others]
    is_familiar = all(values[index] in family.parameters[index].familiar for index in indices)
    alternatives = tuple(_as_pixel_limits(family, _with_value(values, index, other)) for index, other in other_values)
    return FittedResize(_as_pixel_limits(family, values), is_familiar, alternatives)


def _closest_value(rows: _Rows, family: ResizeFamily, values: _Values, index: int) -> float:
    """Return the best-fitting value of parameter `index`, among those near its present value or in common use."""
    parameter = family.parameters[index]
    tried = np.concatenate([_values_around(parameter, values[index], _FINE_WINDOWS[0]), parameter.familiar])
    return float(tried[rows.closeness(family, values, index, tried).sum(axis=0).argmax()])


def _estimate_parameter(
    rows: _Rows, family: ResizeFamily, values: _Values, index: int
) -> tuple[float, list[float]] | None:
    """Return an estimate of parameter `index` and the alternatives that the rows allow, or None if too few rows match.

    Of the values that fit, a familiar one (one in common use) is preferred, then a round one, and last the best fit.
    """
    parameter = family.parameters[index]
    tried, round_values_by_step = _values_to_try(parameter, values[index])
    closeness = rows.closeness(family, values, index, tried)
    closest = closeness.sum(axis=0).argmax()
    # A closeness above 0.1 is an error of less than about 1.5 tolerances.
    matching = np.flatnonzero(closeness[:, closest] > 0.1)
    if len(matching) < _MIN_MATCHES:
        return None
    errors = rows.errors(family, values, index, tried, matching)
    chi_square = _chi_square(errors, rows.tolerance[:, matching], int(closest))
    best = chi_square.argmin()
    # This is how far each prediction moves from where the best value puts it, in the shape (tried, 2, rows).
    shifts = np.abs(errors - errors[best])
    candidates = _TriedValues(tried, chi_square, predicts_like_the_best=shifts.max(axis=(1, 2)) <= _NEGLIGIBLE_SHIFT)

    familiar = candidates.that_fit(parameter.familiar, _CHI_SQUARE_PLAUSIBLE)
    has_close_familiar_fit = bool(candidates.that_fit(parameter.familiar, _CHI_SQUARE_CLOSE))
    if has_close_familiar_fit:  # That is seldom chance, so only the other familiar values remain as alternatives.
        return familiar[0], familiar[1:_MAX_ALTERNATIVES]

    # Real models have a small scale error of their own, so a familiar value within that error is accepted too.
    scale_errors = (shifts / rows.expected[:, matching]).max(axis=(1, 2))
    familiar += tried[(scale_errors <= _MODEL_SCALE_ERROR) & np.isin(tried, parameter.familiar)].tolist()
    round_values = [
        value for multiples in round_values_by_step for value in candidates.that_fit(multiples, _CHI_SQUARE_CLOSE / 2)
    ]
    by_preference = [*familiar, *round_values, float(tried[best])]
    return by_preference[0], candidates.sample_of_plausible()


def _values_to_try(parameter: Parameter, value: float) -> tuple[Floats, list[Floats]]:
    """Return the values to try in place of `value`: nearby, familiar and round ones, if they are positive.

    Also return the round values alone, as one array for each step that they are multiples of, the roundest first.
    """
    near = np.concatenate([_values_around(parameter, value, window) for window in _FINE_WINDOWS])
    round_values_by_step = [_round_to_multiples(near, step) for step in parameter.round_steps]
    tried = np.unique(np.concatenate([near, parameter.familiar, *round_values_by_step]))
    return tried[tried > 0], round_values_by_step


def _chi_square(errors: Floats, tolerance: Floats, closest: int) -> Floats:
    """Return how much worse each tried value fits than the best one.

    `errors` has the shape (tried, 2, rows), and the noise is estimated from the tried value at index `closest`. A model
    may aim a little to one side, by some pixels or by a share of its target. That offset is removed first, since the
    scale would otherwise absorb it.
    """
    squares = np.zeros((len(errors), errors.shape[2]))
    for axis in range(2):
        # Errors are in tolerances, so an offset by a share of the target is constant, and one in pixels is not.
        offset_basis = np.stack([np.ones_like(tolerance[axis]), 1 / tolerance[axis]])
        fitted_offsets = errors[:, axis] @ np.linalg.pinv(offset_basis) @ offset_basis
        squares += (errors[:, axis] - fitted_offsets) ** 2
    # Five values were fitted: two offsets on each axis, and the parameter. The floor is for an exact fit.
    variance = max(squares[closest].sum() / (2 * squares.shape[1] - 5), 0.01)
    # Each row's part is capped, so that one lucky match cannot rule out a value.
    chi_square: Floats = np.minimum((squares - squares[closest]) / variance, _CHI_SQUARE_OF_A_ROW).sum(axis=1)
    chi_square -= chi_square.min()
    return chi_square


def _values_around(parameter: Parameter, value: float, window: float) -> Floats:
    """Return valid values near `value`, which change the image's scale by up to the share `window` either way."""
    # `power` is 2 for an area, which changes with the square of the scale, and 1 for a length.
    values = value * np.exp(np.linspace(-window, window, _FINE_VALUES) * parameter.power)
    return np.unique(_round_to_multiples(values, parameter.unit))


def _round_to_multiples(values: Floats, step: float) -> Floats:
    """Round to multiples of `step`, and then to three decimals to remove the floating-point error."""
    multiples: Floats = np.round(np.round(values / step) * step, 3)
    return multiples


def _with_value(values: _Values, index: int, value: float) -> _Values:
    """Return the values with one of them replaced."""
    return (*values[:index], float(value), *values[index + 1 :])


def _as_pixel_limits(family: ResizeFamily, values: _Values) -> PixelLimits:
    """Return the pixel limits that these values of the family stand for."""
    arguments: list[float | None] = []
    for parameter, value in zip(family.parameters, values, strict=True):
        if value == parameter.unset:
            arguments.append(None)
        else:
            # Only a parameter with steps below 1, such as a scale factor, is not a whole number of pixels.
            arguments.append(value if parameter.unit < 1 else round(value))
    return family.limits(*arguments)
