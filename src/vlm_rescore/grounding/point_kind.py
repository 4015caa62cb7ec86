"""Points as a kind of target. An answer is correct if it lies inside the target. A box stands for its centre."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.grounding.answers import Answers, ParsedNumbers
from vlm_rescore.grounding.audit import alternatives
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate, Sample
from vlm_rescore.grounding.audit.point_drift import drift_of_points
from vlm_rescore.grounding.boxes import Boxes, Sizes, as_xyxy, centres, closeness
from vlm_rescore.grounding.conventions import Convention, convention_named
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import NO_ANSWER, TargetKind, TargetNouns
from vlm_rescore.grounding.predictions import Predictions
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.targets import Targets

_FLOAT_ERROR = 1e-6
"""A point on an edge counts as inside, even if converting it to a fraction and back has moved it by this much."""
_MAX_FRACTION = 2.0
"""A coordinate above this many times the frame's side must be on another scale."""
_OUTWARDS = np.array([[-1.0], [-1.0], [1.0], [1.0]])
_DISTANCE_LIMITS = (0.01, 0.05, 0.2)
"""The limits between kinds of miss, as the distance from the target's edge divided by the screen's diagonal."""
_DISTANCES = ("off by under 1%", "off by 1 to 5%", "off by 5 to 20%", "off by over 20%")
_UNKNOWN_DISTANCE, _NOT_DECLINED = "off by an unknown share", "no target to click"


class PointKind(TargetKind):
    """The kind of target whose answers are points, such as clicks on a screen."""

    name = "point"
    benchmark = "points"
    words = TargetNouns("point", "points", None)
    threshold = 1.0
    drawn_as = "dot"
    size_limits = (0.0001, 0.0005, 0.002, 0.01)
    misses = (NO_ANSWER, *_DISTANCES, _UNKNOWN_DISTANCE, _NOT_DECLINED)
    has_outlines = True
    any_syntax = convention_named("1")
    tolerance = 0.5

    @property
    def criterion(self) -> str:
        return "point-in-box"

    def parse(self, answers: Answers, convention: Convention) -> ParsedNumbers:
        return answers.points_or_boxes

    def untrimmed(self, parsed: ParsedNumbers, decoding: Decoding, seen_size: Sizes) -> Boxes:
        """Convert each point, or each box's centre, to a box of no size in fractions of the frame."""
        numbers, order = parsed.numbers, decoding.convention.order
        with np.errstate(invalid="ignore", over="ignore"):
            if order == "yxyx":
                # Named coordinates, such as `x=3, y=4`, are already parsed with x first.
                numbers = np.where(parsed.are_named, numbers, as_xyxy(numbers, order))
            elif order in ("xywh", "cxcywh"):
                # Named coordinates need no conversion, and neither do points, which have no width or height.
                numbers = np.where(parsed.are_named | parsed.are_points, numbers, as_xyxy(numbers, order))
            points = decoding.to_fractions(centres(numbers), seen_size, parsed.are_percentages)
        return np.concatenate([points, points])

    def trim(self, untrimmed: Boxes, convention: Convention) -> Boxes:
        """Return the points, with NaN for those that are not finite or lie far to the right of or below the frame.

        Negative points are kept, since a model uses them to say that the target is absent.
        """
        is_in_range = (untrimmed <= _MAX_FRACTION) & np.isfinite(untrimmed)
        return np.where(is_in_range[0] & is_in_range[1], untrimmed, np.nan)

    def read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
        """Return each answer's point in fractions of the frame, and the problem of each answer that gives none."""
        parsed = answers.points_or_boxes
        points = self.trim(self.untrimmed(parsed, decoding, seen_size), decoding.convention)
        problems = {}
        for row in np.isnan(points[0]).nonzero()[0].tolist():
            if not math.isnan(parsed.numbers[0, row]):
                problems[row] = AnswerProblem.OUT_OF_RANGE
            else:
                problems[row] = answers.reply_problem(row) or AnswerProblem.NO_POINT
        # A point is kept or dropped but never cut to the frame, so it is its own untrimmed value.
        return Predictions(points, problems, parsed, decoding.convention, untrimmed=points)

    def overlap(self, predicted: Boxes, truth: Boxes) -> Floats:
        """Return 1 for each point inside its ground-truth box, and 0 for the others."""
        points = centres(predicted)
        is_inside = (points >= truth[:2] - _FLOAT_ERROR) & (points <= truth[2:] + _FLOAT_ERROR)
        hits: Floats = (is_inside[0] & is_inside[1]).astype(float)
        return hits

    def overlap_in_image(self, pixels: Boxes, targets: Targets) -> Floats:
        """Return 1 for each hit, and 0 for each miss.

        A target with a polygon must contain the point. If the target is absent from the image, the right answer is a
        point with two negative coordinates.
        """
        hits = self.overlap(pixels, targets.boxes)
        for row, polygon in targets.polygons.items():
            if hits[row]:
                hits[row] = _is_in_polygon(pixels[:2, row], polygon)
        if len(targets.absent):
            hits[targets.absent] = (pixels[:2, targets.absent] < 0).all(axis=0)
        return hits

    def fit(self, pixels: Boxes, truth: Boxes) -> Floats:
        return closeness(pixels[:2], truth)

    def hits(self, pixels: Boxes, truth: Boxes, slack: int) -> Mask:
        return self.overlap(pixels, truth + slack * _OUTWARDS) > 0

    def is_close_match(self, pixels: Boxes, truth: Boxes) -> Mask:
        return self.fit(pixels, truth) >= 0.8

    def in_words(self, pixels: Sequence[float]) -> str:
        return f"the point {tuple(map(round, pixels[:2]))}"

    def numbers_to_compare(self, numbers: Boxes) -> Floats:
        return centres(numbers)

    def usual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        return alternatives.usual_point_candidates(sample, in_use)

    def unusual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        return alternatives.unusual_point_candidates(sample, in_use)

    def drift(self, candidate: Candidate) -> DriftEstimate | None:
        return drift_of_points(candidate)

    def kinds_of_misses(self, predicted: Boxes, truth: Boxes, sizes: Sizes, is_another_object: Mask) -> list[str]:
        """Return the kind of error of each point, by its distance from the target as a share of the diagonal.

        A target of four zeros is absent from the image, so the error there is that the model did not decline.
        """
        gaps = np.maximum(np.maximum(truth[:2] - predicted[:2], predicted[:2] - truth[2:]), 0)
        shares = np.hypot(*gaps) / np.hypot(*sizes)
        by_distance = np.array(_DISTANCES)[np.digitize(shares, _DISTANCE_LIMITS)]
        has_no_target = ~truth.any(axis=0)
        kinds: list[str] = np.select(
            [has_no_target, np.isnan(shares)], [_NOT_DECLINED, _UNKNOWN_DISTANCE], default=by_distance
        ).tolist()
        return kinds


def _is_in_polygon(point: Floats, polygon: Floats) -> bool:
    """Return whether a point lies on a polygon's outline or inside it. `polygon` has a column (x, y) for each corner.

    The point is inside if a horizontal ray from it to the right crosses an odd number of edges.
    """
    # These are the vectors from the point to the two ends of each edge.
    starts = polygon - point[:, None]
    ends = np.roll(starts, -1, axis=1)
    cross_products = starts[0] * ends[1] - starts[1] * ends[0]
    dot_products = (starts * ends).sum(axis=0)
    # The point is on an edge if the two vectors are collinear and point in opposite directions.
    is_on_an_edge = (np.abs(cross_products) <= _FLOAT_ERROR) & (dot_products <= _FLOAT_ERROR)
    if is_on_an_edge.any():
        return True
    crosses_line_of_ray = (starts[1] > 0) != (ends[1] > 0)
    # An edge meets that line at x = cross product / change in y, which is positive if the two have the same sign.
    is_to_the_right = (cross_products > 0) == (ends[1] > starts[1])
    return bool(np.count_nonzero(crosses_line_of_ray & is_to_the_right) % 2)
