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

from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.grounding.boxes import Sizes
from vlm_rescore.grounding.pixel_limits import PixelLimits
from vlm_rescore.grounding.resize_families import FAMILIES, Parameter, ResizeFamily

_FEWEST_MATCHES = 5
_COARSE_ROWS, _FINE_ROWS = 500, 1600
_COARSE_STEP = 0.02
"""In scale. The coarse search widens each row's tolerance to this share of its position."""
_FINE_WINDOWS = (0.04, 0.003)
_FINE_VALUES = 64
_SHARE_OF_THE_BEST = 0.8
"""Rough fits that match fewer rows than this share of the best one's are not refined."""
_CHI_SQUARE_CLOSE, _CHI_SQUARE_PLAUSIBLE = 4.0, 9.0
_CHI_SQUARE_OF_A_ROW = 8.0
"""The most that a single row contributes, so that one lucky match cannot rule out a familiar value."""
_NEGLIGIBLE_SHIFT = 0.25
"""In tolerances."""
_OWN_SCALE_ERROR = 0.004
"""Real models that point are off by this much in scale by themselves. A familiar value as near as this is kept."""
_MOST_ALTERNATIVES = 12

_Values = tuple[float, ...]


class FittedResize(NamedTuple):
    limits: PixelLimits
    is_familiar: bool
    """Whether all of its values are in common use."""
    alternatives: tuple[PixelLimits, ...]
    """The same with other values, which the rows do not rule out."""


class _RoughFit(NamedTuple):
    family: ResizeFamily
    values: _Values
    matches: float


class _Rows:
    """Positions as the answers give them and on the original image, each in the shape (2, rows)."""

    def __init__(self, said: Floats, meant: Floats, tolerance: Floats, sizes: Sizes) -> None:
        self.tolerance = tolerance
        self._said, self.meant = said * sizes / tolerance, meant / tolerance
        _, first, self._size_of_row = np.unique(sizes[0] + 1j * sizes[1], return_index=True, return_inverse=True)
        self._sizes = sizes[:, first]
        self._rough_said, self._rough_meant = (part[:, :, None].astype(np.float32) for part in (self._said, self.meant))

    def errors(self, family: ResizeFamily, values: _Values, place: int, tried: Floats, rows: Indices) -> Floats:
        """Returns the errors in tolerances, in the shape (tried, 2, rows), with each tried value at `place`."""
        errors = self._seen_sizes(family, values, place, tried).take(self._size_of_row[rows], axis=2)
        np.divide(self._said.take(rows, axis=1), errors, out=errors)
        errors -= self.meant.take(rows, axis=1)
        return errors

    def closeness(self, family: ResizeFamily, values: _Values, place: int, tried: Floats) -> Floats:
        """Return 1 for a row with no error and about 0 for a far one, in the shape (rows, tried).

        An axis whose scale is not yet known is ignored. The search spends most of its time here, hence 32-bit numbers.
        """
        seen = self._seen_sizes(family, values, place, tried).transpose(1, 2, 0).astype(np.float32, order="C")
        errors = seen.take(self._size_of_row, axis=1)
        np.divide(self._rough_said, errors, out=errors)
        errors -= self._rough_meant
        errors *= errors
        errors[np.isnan(seen[:, 0, 0])] = 0
        squares = np.add(*errors)
        np.minimum(squares, 50, out=squares)
        closeness: Floats = np.exp(np.negative(squares, out=squares), out=squares)
        return closeness

    def _seen_sizes(self, family: ResizeFamily, values: _Values, place: int, tried: Floats) -> Floats:
        seen = family.resize(self._sizes, *values[:place], tried[:, None, None], *values[place + 1 :])
        return np.broadcast_to(seen, (len(tried), *self._sizes.shape))


def fit_resizes(said: Floats, meant: Floats, tolerance: Floats, sizes: Sizes) -> list[FittedResize]:
    """Returns the resizes that map `said` to within about `tolerance` pixels of `meant` on the most rows.

    All arrays have the shape (2, rows). Resizes with familiar values come first, and then those with fewer settings.
    """
    usable = np.flatnonzero(((said > 0) & (said < 1e6) & (meant > 0) & (meant < 1e6)).all(axis=0))
    if len(usable) < _FEWEST_MATCHES:
        return []

    def sampled(most: int, tolerances: Floats) -> _Rows:
        rows = usable[np.linspace(0, len(usable) - 1, min(most, len(usable))).astype(np.intp)]
        return _Rows(*(array.take(rows, axis=1) for array in (said, meant, tolerances, sizes)))

    coarse = sampled(_COARSE_ROWS, np.hypot(tolerance, _COARSE_STEP * meant))
    fine = sampled(_FINE_ROWS, tolerance)
    rough = _best_of([fit for family in FAMILIES for fit in _rough_fits(coarse, family, _whole_range)])
    # A limit that changes the images by a percent or two escapes the coarse search, unless its value is familiar.
    with_limits = (family for family in FAMILIES if len(family.parameters) > 1 and family.parameters[0].is_optional)
    rough += _best_of([fit for family in with_limits for fit in _rough_fits(fine, family, _familiar)])
    refined = [_refined(fine, fit) for fit in rough]
    distinct = {(fit.limits, fit.limits.defaults): fit for fit in refined if fit}
    return sorted(distinct.values(), key=lambda fit: (not fit.is_familiar, len(fit.limits.choices)))


def _best_of(fits: list[_RoughFit]) -> list[_RoughFit]:
    most = max((fit.matches for fit in fits), default=0)
    return [fit for fit in fits if fit.matches >= _SHARE_OF_THE_BEST * most]


def _whole_range(parameter: Parameter) -> Floats:
    lowest, highest = math.log(parameter.lowest), math.log(parameter.highest)
    values: Floats = np.exp(np.arange(lowest, highest, _COARSE_STEP * parameter.power))
    return values


def _familiar(parameter: Parameter) -> Floats:
    return np.array(parameter.familiar)


def _rough_fits(rows: _Rows, family: ResizeFamily, values_of: Callable[[Parameter], Floats]) -> Iterator[_RoughFit]:
    """Yields a fit for each parameter that matches more rows, given the parameters before it."""
    values = tuple(parameter.unset for parameter in family.parameters)
    for place, parameter in enumerate(family.parameters):
        tried = values_of(parameter)
        if parameter.is_optional:
            tried = np.append(tried, parameter.unset)
        matches = rows.closeness(family, values, place, tried).sum(axis=0)
        if parameter.is_optional and matches.max() < matches[-1] + 1:
            continue
        values = _with(values, place, tried[matches.argmax()])
        if not any(map(math.isnan, values)):
            yield _RoughFit(family, values, float(matches.max()))


def _refined(rows: _Rows, rough: _RoughFit) -> FittedResize | None:
    family, values = rough.family, rough.values
    places = [place for place, parameter in enumerate(family.parameters) if values[place] != parameter.unset]
    for place in places[::-1]:
        values = _with(values, place, _closest(rows, family, values, place))
    doubts = []
    for place in places:
        estimate = _estimate(rows, family, values, place)
        if estimate is None:
            return None
        value, others = estimate
        values = _with(values, place, value)
        doubts += [(place, other) for other in others]
    is_familiar = all(values[place] in family.parameters[place].familiar for place in places)
    alternatives = tuple(_limits(family, _with(values, place, other)) for place, other in doubts)
    return FittedResize(_limits(family, values), is_familiar, alternatives)


def _closest(rows: _Rows, family: ResizeFamily, values: _Values, place: int) -> float:
    """Returns the value near the present one that brings the rows closest."""
    parameter = family.parameters[place]
    tried = np.concatenate([_around(parameter, values[place], _FINE_WINDOWS[0]), parameter.familiar])
    return float(tried[rows.closeness(family, values, place, tried).sum(axis=0).argmax()])


def _estimate(rows: _Rows, family: ResizeFamily, values: _Values, place: int) -> tuple[float, list[float]] | None:
    """Returns the simplest value that the rows cannot tell from the best one, and the others that they allow."""
    parameter = family.parameters[place]
    near = np.concatenate([_around(parameter, values[place], window) for window in _FINE_WINDOWS])
    rounded = [np.round(np.round(near / step) * step, 3) for step in parameter.round_steps]
    tried = np.unique(np.concatenate([near, parameter.familiar, *rounded]))
    tried = tried[tried > 0]
    closeness = rows.closeness(family, values, place, tried)
    closest = closeness.sum(axis=0).argmax()
    matching = np.flatnonzero(closeness[:, closest] > 0.1)
    if len(matching) < _FEWEST_MATCHES:
        return None
    errors = rows.errors(family, values, place, tried, matching)
    chi_square = _chi_square(errors, rows.tolerance[:, matching], int(closest))
    best = chi_square.argmin()
    shifts = np.abs(errors - errors[best])
    is_like_the_best = shifts.max(axis=(1, 2)) <= _NEGLIGIBLE_SHIFT

    def among(allowed: ArrayLike, most: float) -> list[float]:
        places = np.flatnonzero(np.isin(tried, allowed) & ((chi_square <= most) | is_like_the_best))
        return [float(tried[place]) for place in places[chi_square[places].argsort(kind="stable")]]

    familiar = among(parameter.familiar, _CHI_SQUARE_PLAUSIBLE)
    if among(parameter.familiar, _CHI_SQUARE_CLOSE):  # which would be a coincidence if the value were arbitrary
        return familiar[0], familiar[1:_MOST_ALTERNATIVES]
    is_within_own_error = (shifts / rows.meant[:, matching]).max(axis=(1, 2)) <= _OWN_SCALE_ERROR
    familiar += tried[is_within_own_error & np.isin(tried, parameter.familiar)].tolist()
    plausible = tried[chi_square <= _CHI_SQUARE_PLAUSIBLE]
    others = np.unique(plausible[np.linspace(0, len(plausible) - 1, _MOST_ALTERNATIVES).astype(np.intp)])
    round_values = [value for multiples in rounded for value in among(multiples, _CHI_SQUARE_CLOSE / 2)]
    return [*familiar, *round_values, float(tried[best])][0], others.tolist()


def _chi_square(errors: Floats, tolerance: Floats, closest: int) -> Floats:
    """Returns how much worse each tried value fits than the best one.

    A model may aim a little to one side, by some pixels or by a share of its target. That offset is removed first,
    since the scale would otherwise absorb it.
    """
    squares = np.zeros((len(errors), errors.shape[2]))
    for axis in range(2):
        offsets = np.stack([np.ones_like(tolerance[axis]), 1 / tolerance[axis]])
        squares += (errors[:, axis] - errors[:, axis] @ np.linalg.pinv(offsets) @ offsets) ** 2
    variance = max(squares[closest].sum() / (2 * squares.shape[1] - 5), 0.01)
    chi_square: Floats = np.minimum((squares - squares[closest]) / variance, _CHI_SQUARE_OF_A_ROW).sum(axis=1)
    chi_square -= chi_square.min()
    return chi_square


def _around(parameter: Parameter, value: float, window: float) -> Floats:
    values = value * np.exp(np.linspace(-window, window, _FINE_VALUES) * parameter.power)
    return np.unique(np.round(np.round(values / parameter.unit) * parameter.unit, 3))


def _with(values: _Values, place: int, value: float) -> _Values:
    return (*values[:place], float(value), *values[place + 1 :])


def _limits(family: ResizeFamily, values: _Values) -> PixelLimits:
    pairs = zip(family.parameters, values, strict=True)
    return family.limits(
        *(None if value == one.unset else value if one.unit < 1 else round(value) for one, value in pairs)
    )
