"""Uncertainty when examples come in correlated clusters, such as the ten or so expressions about one image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices

SIGNIFICANT = 0.05
TIE_DECIMALS = 10
"""Scores are equal if they agree to this many decimals. Summing in another order changes the last bits."""
_NEGLIGIBLE_ERROR = 1e-12
"""A standard error below this is taken to be zero."""


def standard_error(influence: Floats, clusters: int) -> float | None:
    """Return the cluster-robust (CR1) standard error, from each cluster's contribution to the estimate's error."""
    return math.sqrt(clusters / (clusters - 1) * float(influence @ influence)) if clusters > 1 else None


def paired_error(differences: Floats, clusters: Indices) -> float:
    """Return the cluster-robust standard error of the mean of `differences`, or infinity if there is only one cluster.

    `clusters` holds the number of each difference's cluster, counted from 0.
    """
    mean = differences.sum() / len(differences)
    influence = np.bincount(clusters, weights=differences - mean) / len(differences)
    error = standard_error(influence, len(influence))
    return math.inf if error is None else error


def paired_errors(influences: Floats, firsts: Indices, seconds: Indices) -> Floats:
    """Return the cluster-robust standard error of the difference between the scores of each pair of results.

    `influences` has the shape (results, clusters), and holds each cluster's contribution to the error of a result's
    score. `firsts` and `seconds` are the indices of each pair's two results.
    """
    clusters = influences.shape[1]
    if clusters < 2:
        return np.full(len(firsts), np.nan)
    squares = np.empty(len(firsts))
    for first in np.unique(firsts):
        has_this_first = firsts == first
        differences = influences[seconds[has_this_first]] - influences[first]
        squares[has_this_first] = np.einsum("ij,ij->i", differences, differences)
    errors: Floats = np.sqrt(clusters / (clusters - 1) * squares)
    return errors


def margins(errors: Floats, clusters: Floats) -> Floats:
    """Return half the width of each 95% interval, from Student's t with one degree of freedom fewer than clusters."""
    from scipy.special import stdtrit  # imported here, so that workers do not spend time importing SciPy

    freedoms, inverse = np.unique(np.maximum(clusters - 1, 1), return_inverse=True)
    return np.asarray(stdtrit(freedoms, 0.975)[inverse] * errors)


def margin(error: float, clusters: int) -> float:
    """Return half the width of one 95% interval."""
    return float(margins(np.array([error]), np.array([float(clusters)]))[0])


def p_values(deltas: Floats, errors: Floats, clusters: Floats) -> Floats:
    """Return the two-sided p-value of each difference, or NaN where its standard error is NaN."""
    from scipy.special import stdtr

    with np.errstate(all="ignore"):
        student = 2 * stdtr(np.maximum(clusters - 1, 1), -np.abs(deltas) / errors)
    # If all clusters have the same difference, t is infinite, so the p-value of the sign test is used instead.
    sign_test = np.minimum(1.0, 2.0 ** (1 - clusters))
    p = np.where(errors < _NEGLIGIBLE_ERROR, sign_test, student)
    p = np.where(deltas == 0, 1.0, p)
    return np.where(np.isnan(errors), np.nan, p)


def p_value(delta: float, error: float, clusters: int) -> float:
    """Return the two-sided p-value of one difference."""
    return float(p_values(np.array([delta]), np.array([error]), np.array([float(clusters)]))[0])


def holm(p: Floats) -> Floats:
    """Return the p-values after Holm's correction. A NaN stays NaN, and does not count as a test."""
    test_count = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:test_count]  # NaNs sort last, so this leaves them out.
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.minimum(1.0, np.maximum.accumulate(p[order] * np.arange(test_count, 0, -1)))
    return corrected


class Test(NamedTuple):
    """The outcome of a t-test."""

    margin: float | None
    """Half the width of the 95% interval."""
    p: float | None


def welch(first: Sequence[float], second: Sequence[float]) -> Test:
    """Compare the means of two groups by Welch's t-test. It is undefined for a group of one, or if neither varies."""
    if min(len(first), len(second)) < 2:
        return Test(None, None)
    sizes = np.array([len(first), len(second)])
    variances = np.array([np.var(first, ddof=1), np.var(second, ddof=1)]) / sizes
    if variances.sum() < _NEGLIGIBLE_ERROR**2:
        return Test(None, None)
    # `margins` and `p_values` take arrays, so these three are arrays of one element.
    error = np.sqrt(variances.sum(keepdims=True))
    freedom = variances.sum(keepdims=True) ** 2 / (variances**2 / (sizes - 1)).sum()
    delta = np.array([np.mean(first) - np.mean(second)])
    clusters = freedom + 1  # `margins` and `p_values` subtract one to get the degrees of freedom
    return Test(margin=float(margins(error, clusters)[0]), p=float(p_values(delta, error, clusters)[0]))
