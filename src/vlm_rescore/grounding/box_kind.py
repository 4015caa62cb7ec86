"""Boxes as a kind of target. An answer is correct if its IoU with the ground-truth box reaches a threshold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.grounding import box_answers
from vlm_rescore.grounding.answers import Answers, ParsedNumbers
from vlm_rescore.grounding.audit import alternatives
from vlm_rescore.grounding.audit.box_drift import drift_of_boxes
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate, Sample
from vlm_rescore.grounding.boxes import Boxes, Sizes, centres, iou, sides
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import NO_ANSWER, TargetKind, TargetNouns
from vlm_rescore.grounding.predictions import Predictions

_MAX_SIZE_BIAS = 1.25
_MOSTLY_INSIDE = 0.8
"""A box lies mostly inside another if they share this much of its area."""
_NEAR_IOU = 0.1
"""A miss with this IoU is near its target."""


class BoxShapedKind(TargetKind):
    """The conversion and audit of boxes, which single boxes and sets of boxes share."""

    def untrimmed(self, parsed: ParsedNumbers, decoding: Decoding, seen_size: Sizes) -> Boxes:
        return box_answers.untrimmed_boxes(parsed, decoding, seen_size)

    def trim(self, untrimmed: Boxes, convention: Convention) -> Boxes:
        return box_answers.trim(untrimmed, convention)

    def fit(self, pixels: Boxes, truth: Boxes) -> Floats:
        return box_fit(pixels, truth)

    def usual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        return alternatives.usual_box_candidates(sample, in_use)

    def unusual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        return alternatives.unusual_box_candidates(sample, in_use)

    def drift(self, candidate: Candidate) -> DriftEstimate | None:
        return drift_of_boxes(candidate)


@dataclass
class BoxKind(BoxShapedKind):
    """The kind of target whose answers and ground truth are single boxes."""

    threshold: float = 0.5
    name = "box"
    benchmark = "boxes"
    words = TargetNouns("box", "boxes", "IoU")
    misses = (NO_ANSWER, "another annotated object", "too large", "too small", "near but off", "elsewhere")
    audit_thresholds = (0.5, 0.9)

    def with_threshold(self, threshold: float) -> BoxKind:
        return BoxKind(threshold)

    def parse(self, answers: Answers, convention: Convention) -> ParsedNumbers:
        return answers.parsed(convention)

    def read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
        return box_answers.read_boxes(answers, decoding, seen_size)

    def overlap(self, predicted: Boxes, truth: Boxes) -> Floats:
        return iou(predicted, truth)

    def count_with_several(self, answers: Answers, convention: Convention) -> int:
        return 0 if convention.merges else answers.count_with_several_boxes(convention)

    def hits(self, pixels: Boxes, truth: Boxes, slack: int) -> Mask:
        return iou(pixels, truth) >= self.threshold - 0.01 * slack

    def kinds_of_misses(self, predicted: Boxes, truth: Boxes, sizes: Sizes, is_another_object: Mask) -> list[str]:
        """Return the first kind of error that applies to each box, by how it overlaps its target."""
        shared = np.maximum(np.minimum(predicted[2:], truth[2:]) - np.maximum(predicted[:2], truth[:2]), 0).prod(axis=0)
        area, true_area = sides(predicted).prod(axis=0), sides(truth).prod(axis=0)
        is_too_large = (shared >= _MOSTLY_INSIDE * true_area) & (area > true_area)
        is_too_small = (shared >= _MOSTLY_INSIDE * area) & (area < true_area)
        conditions = [is_another_object, is_too_large, is_too_small, iou(predicted, truth) >= _NEAR_IOU]
        # `misses` is "no answer", then a name for each of these conditions, and last "elsewhere".
        _no_answer, *condition_names, elsewhere = self.misses
        kinds: list[str] = np.select(conditions, condition_names, default=elsewhere).tolist()
        return kinds


def box_fit(boxes: Boxes, truth: Boxes) -> Floats:
    """Return each box's accuracy, averaged over IoU thresholds from 0.25 to 1. A poor box gets almost nothing.

    Many models draw every box a little large, which would favour any decoding that shrinks boxes. So all boxes are
    first resized about their centres, to remove the median size error of the hits.
    """
    overlap = iou(boxes, truth)
    # The size error is estimated from at most 1,000 hits, and is left uncorrected if there are fewer than 10.
    hits = (overlap >= 0.5).nonzero()[0][:1000]
    if len(hits) >= 10:
        middle, extent = centres(boxes), sides(boxes)
        ratios = np.sort(extent.take(hits, axis=1) / sides(truth.take(hits, axis=1)))
        # This is the median, which `np.median` takes longer to compute than all the rest of this function.
        bias = (ratios[:, (len(hits) - 1) // 2, None] + ratios[:, len(hits) // 2, None]) / 2
        bounded_bias = np.minimum(np.maximum(bias, 1 / _MAX_SIZE_BIAS), _MAX_SIZE_BIAS)
        half_sides = np.divide(extent, 2 * bounded_bias, out=extent)
        overlap = iou(np.concatenate([middle - half_sides, middle + half_sides]), truth)
    return np.maximum(overlap - 0.25, 0.0) / 0.75
