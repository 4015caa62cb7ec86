"""Candidate decodings, applied to a sample of a result's answers and compared with each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.answers import Answers, ParsedNumbers
from vlm_rescore.grounding.audit.findings import Drift
from vlm_rescore.grounding.boxes import Boxes, Sizes, is_box, sides
from vlm_rescore.grounding.conventions import ANY_SYNTAX, Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.memo import Memo
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.stats.statistics import paired_error

_OUTSIDE = 0.05
"""How far an answer may reach beyond its frame before it counts as outside, as a share of the frame's side."""
_MAX_SHARE_OUTSIDE = 0.15


class Gain(NamedTuple):
    """How much better one set of predictions fits than another, with its standard error, clustered by image."""

    size: float
    error: float

    @property
    def z(self) -> float:
        """Return the gain in standard errors."""
        return self.size / max(self.error, 1e-9)


class _InFrame:
    """The sample's answers as fractions of a frame."""

    def __init__(self, kind: TargetKind, untrimmed: Boxes, convention: Convention) -> None:
        """Hold predictions given as fractions of a frame, and note whether few enough overshoot it to be possible."""
        self._kind, self.untrimmed, self._convention = kind, untrimmed, convention
        right, bottom = untrimmed[2], untrimmed[3]
        outside_count = np.count_nonzero(np.maximum(right, bottom) > 1 + _OUTSIDE)
        self.is_possible = bool(outside_count <= _MAX_SHARE_OUTSIDE * np.count_nonzero(is_box(untrimmed)))

    @cached_property
    def trimmed(self) -> Boxes:
        """Return the predictions as they are graded."""
        return self._kind.trim(self.untrimmed, self._convention)


@dataclass(frozen=True)
class Sample:
    """The rows of a result on which the audit compares candidates."""

    kind: TargetKind
    answers: Answers
    targets: Targets
    _decoded: Memo = field(default_factory=Memo, init=False)

    def parsed(self, convention: Convention = ANY_SYNTAX) -> ParsedNumbers:
        """Return the numbers of the sampled answers, as they were written."""
        return self.kind.parse(self.answers, convention)

    def in_frame(self, decoding: Decoding) -> _InFrame:
        """Return the answers as fractions of the decoding's frame, computed once and then cached."""
        convention = decoding.convention

        def decode() -> _InFrame:
            untrimmed = self.kind.untrimmed(self.parsed(convention), decoding, self.targets.seen_size(decoding))
            return _InFrame(self.kind, untrimmed, convention)

        # Only pixels depend on the frame's size. On a fixed scale such as 1000, every frame gives the same fractions.
        cache_key = decoding if convention.is_in_pixels else convention
        return self._decoded.get(cache_key, decode)

    @cached_property
    def tolerance(self) -> Sizes:
        """Return how many pixels a good answer's centre may be from its target's centre, on each axis."""
        return np.abs(sides(self.targets.boxes)) * self.kind.tolerance + 3

    def gain(self, fit: Floats, over: Floats) -> Gain:
        """Return how much better the per-row `fit` is than `over`."""
        gains = fit - over
        return Gain(float(gains.sum()) / len(gains), paired_error(gains, self.targets.images))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A decoding that the audit tries on the sample. Its predictions and its fit are computed on first use."""

    sample: Sample
    decoding: Decoding
    is_fitted: bool = False
    """Whether a number in the decoding was estimated from these same answers."""
    alternatives: tuple[Decoding, ...] = ()
    """The same decoding with other values of that number, which the answers do not rule out."""

    @property
    def is_fitted_resize(self) -> bool:
        """Return whether the fitted number is a setting of a resize, and not a scale."""
        return self.is_fitted and self.decoding.convention.is_in_pixels

    @property
    def frame(self) -> Frame:
        """Return the decoding's frame."""
        return self.decoding.known_frame

    @cached_property
    def _in_frame(self) -> _InFrame:
        return self.sample.in_frame(self.decoding)

    @property
    def untrimmed(self) -> Boxes:
        """Return the predictions as fractions of the frame, before they are cut to it."""
        return self._in_frame.untrimmed

    @property
    def is_possible(self) -> bool:
        """Return whether most predictions lie inside the frame. If not, the decoding is wrong whatever it scores."""
        return self._in_frame.is_possible

    @cached_property
    def pixels(self) -> Boxes:
        """Return the predictions in pixels of the original image."""
        return self.sample.targets.to_image(self._in_frame.trimmed, self.frame)

    @cached_property
    def fit(self) -> Floats:
        """Return how well each prediction fits its target, from 0 to 1."""
        return self.sample.kind.fit(self.pixels, self.sample.targets.boxes)

    @cached_property
    def mean_fit(self) -> float:
        """Return the mean of `fit`."""
        return float(self.fit.sum()) / len(self.fit)

    def gain_over(self, other: Candidate) -> Gain:
        """Return how much better this candidate fits than another."""
        return self.sample.gain(self.fit, other.fit)

    @cached_property
    def gain_over_chance(self) -> Gain:
        """Return how much better the answers fit their own targets than they do when shuffled across the rows.

        Shuffled answers score as well as a model that knows only where targets usually are.
        """
        targets = self.sample.targets
        shuffled = self.sample.parsed(self.decoding.convention).of_rows(targets.shuffled_rows)
        pixels = self.sample.kind.in_image(shuffled, self.decoding, targets)
        return self.sample.gain(self.fit, self.sample.kind.fit(pixels, targets.boxes))

    def share_within(self, distance: float, other: Candidate) -> float:
        """Return the share of rows on which two candidates' predictions are within `distance`, or both missing."""
        neither = np.isnan(self.pixels[0]) & np.isnan(other.pixels[0])
        is_near = np.abs(self.pixels - other.pixels).max(axis=0) <= distance
        return int(np.count_nonzero(is_near | neither)) / len(is_near)

    def share_nearby(self, other: Candidate) -> float:
        """Return the share of rows on which two candidates give nearly the same prediction."""
        return self.share_within(self.sample.kind.nearby_distance, other)

    def has_same_predictions(self, other: Candidate) -> bool:
        """Return whether two candidates give the same predictions to about a pixel, on nearly all rows.

        `nearby_distance` is 15 pixels, so a fifteenth of it is one pixel. For time spans, that comes to 1/30 of a
        second. The mean fits, which run from 0 to 1, must be close too.
        """
        return (
            abs(self.mean_fit - other.mean_fit) < 0.1
            and self.share_within(self.sample.kind.nearby_distance / 15, other) >= 0.98
        )


class DriftEstimate(NamedTuple):
    """A systematic error of the predictions, and the evidence for it."""

    drift: Drift
    gain: Gain
    """The gain in fit from undoing the drift."""
    chi_square: float
    """The chi-square of the drift's scales and offsets, against no drift at all."""
