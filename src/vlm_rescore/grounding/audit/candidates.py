"""Trying a decoding on a sample of a result, and telling whether one candidate beats another."""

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
"""How far beyond its frame an answer reaches before it counts as having left it."""
_MOST_OUTSIDE = 0.15


class Gain(NamedTuple):
    """How much better one set of boxes fits than another, with its standard error, clustered by image."""

    size: float
    error: float

    @property
    def z(self) -> float:
        return self.size / max(self.error, 1e-9)


class _InFrame:
    """The sample's answers in 0..1 of a frame."""

    def __init__(self, kind: TargetKind, untrimmed: Boxes, convention: Convention) -> None:
        self._kind, self.untrimmed, self._convention = kind, untrimmed, convention
        outside = np.count_nonzero(np.maximum(untrimmed[2], untrimmed[3]) > 1 + _OUTSIDE)
        self.is_possible = bool(outside <= _MOST_OUTSIDE * np.count_nonzero(is_box(untrimmed)))

    @cached_property
    def trimmed(self) -> Boxes:
        return self._kind.trim(self.untrimmed, self._convention)


@dataclass(frozen=True)
class Sample:
    kind: TargetKind
    answers: Answers
    targets: Targets
    _decoded: Memo = field(default_factory=Memo, init=False)

    def parsed(self, convention: Convention = ANY_SYNTAX) -> ParsedNumbers:
        return self.kind.parse(self.answers, convention)

    def in_frame(self, decoding: Decoding) -> _InFrame:
        """Return the answers in 0..1 of the decoding's frame. Unless they are pixels, all frames share the result."""
        convention = decoding.convention

        def decode() -> _InFrame:
            untrimmed = self.kind.untrimmed(self.parsed(convention), decoding, self.targets.seen_size(decoding))
            return _InFrame(self.kind, untrimmed, convention)

        return self._decoded.get(decoding if convention.is_in_pixels else convention, decode)

    @cached_property
    def tolerance(self) -> Sizes:
        """How many pixels a good answer's centre may be from its target's, on each axis."""
        return np.abs(sides(self.targets.boxes)) * self.kind.tolerance + 3

    def gain(self, fit: Floats, over: Floats) -> Gain:
        gains = fit - over
        return Gain(float(gains.sum()) / len(gains), paired_error(gains, self.targets.images))


@dataclass(frozen=True, eq=False)
class Candidate:
    sample: Sample
    decoding: Decoding
    is_fitted: bool = False
    """Whether a number in it was estimated from these very answers."""
    alternatives: tuple[Decoding, ...] = ()
    """The same with other values of that number, which the answers do not rule out."""

    @property
    def is_fitted_resize(self) -> bool:
        return self.is_fitted and self.decoding.convention.is_in_pixels

    @property
    def frame(self) -> Frame:
        return self.decoding.known_frame

    @cached_property
    def _in_frame(self) -> _InFrame:
        return self.sample.in_frame(self.decoding)

    @property
    def untrimmed(self) -> Boxes:
        return self._in_frame.untrimmed

    @property
    def is_possible(self) -> bool:
        """From the answers alone. A decoding that keeps putting them outside the frame is not, whatever it scores."""
        return self._in_frame.is_possible

    @cached_property
    def pixels(self) -> Boxes:
        return self.sample.targets.to_image(self._in_frame.trimmed, self.frame)

    @cached_property
    def fit(self) -> Floats:
        return self.sample.kind.fit(self.pixels, self.sample.targets.boxes)

    @cached_property
    def mean_fit(self) -> float:
        return float(self.fit.sum()) / len(self.fit)

    def gain_over(self, other: Candidate) -> Gain:
        return self.sample.gain(self.fit, other.fit)

    @cached_property
    def gain_over_chance(self) -> Gain:
        """Over giving each example the answer to another: what knowing only where objects tend to be would earn."""
        targets = self.sample.targets
        shuffled = self.sample.parsed(self.decoding.convention).of_rows(targets.shuffled_rows)
        pixels = self.sample.kind.in_image(shuffled, self.decoding, targets)
        return self.sample.gain(self.fit, self.sample.kind.fit(pixels, targets.boxes))

    def share_within(self, pixels: float, other: Candidate) -> float:
        """The share of rows on which two candidates give nearly the same box, or none."""
        neither = np.isnan(self.pixels[0]) & np.isnan(other.pixels[0])
        is_near = np.abs(self.pixels - other.pixels).max(axis=0) <= pixels
        return int(np.count_nonzero(is_near | neither)) / len(is_near)

    def share_nearby(self, other: Candidate) -> float:
        return self.share_within(self.sample.kind.nearby, other)

    def gives_the_same_boxes(self, other: Candidate) -> bool:
        return (
            abs(self.mean_fit - other.mean_fit) < 0.1 and self.share_within(self.sample.kind.nearby / 15, other) >= 0.98
        )


class DriftEstimate(NamedTuple):
    drift: Drift
    gain: Gain
    """From undoing it."""
    chi_square: float
    """Of its four numbers, against no drift at all."""
