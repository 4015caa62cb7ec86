"""Time spans as a kind of target: an answer is correct if its first span has enough IoU with some true span.

A span is kept as a box of height 1, on an image as wide as its video is long. The box's IoU is then the span's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.grounding.answers import ParsedNumbers
from vlm_rescore.grounding.audit import span_units
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate, Sample
from vlm_rescore.grounding.boxes import Boxes, Sizes, iou, is_box, sides
from vlm_rescore.grounding.conventions import CONVENTIONS, Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import WHOLE_VIDEO
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.grading import NO_ANSWER, Matching, TargetNouns
from vlm_rescore.grounding.list_kinds import ListKind, ListMetric
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.shapes import Shapes, match_greedily, pairs
from vlm_rescore.grounding.span_syntax import all_spans
from vlm_rescore.grounding.syntax import Found, Numbers

_THRESHOLDS = (0.3, 0.5, 0.7)
_MOSTLY_INSIDE = 0.8
_MAX_FRACTION = 10**9


@dataclass
class SpanKind(ListKind):
    """The kind of target whose answers and ground truth are time spans in a video."""

    threshold: float = 0.5
    name = "span"
    benchmark = "spans"
    words = TargetNouns("span", "time spans", "IoU", "video")
    drawn_as = "bar"
    misses = (NO_ANSWER, "a later span hits", "too long", "too short", "early or late", "elsewhere")
    whole_frame = Frame(WHOLE_VIDEO)
    is_spatial = False
    any_syntax = native_convention = CONVENTIONS["seconds"]
    nearby_distance = 0.5
    metrics = (
        ListMetric("accuracy", ["hit"]),
        ListMetric("accuracy@0.3", ["hit_30"]),
        ListMetric("accuracy@0.7", ["hit_70"]),
        ListMetric("mean_iou", ["iou"]),
        ListMetric("union_iou", ["union_iou"]),
    )
    flags = ("hit", "hit_30", "hit_70")
    reported_columns = (*flags, "iou")
    edges = (0, 2)
    nothing_found = AnswerProblem.NO_SPAN

    def with_threshold(self, threshold: float) -> SpanKind:
        return SpanKind(threshold)

    def can_use(self, decoding: Decoding) -> bool:
        """Return whether a decoding applies to times: seconds or a numeric scale, with no image resize or padding."""
        convention = decoding.convention
        is_a_unit = convention.name == "seconds" or convention.name.isdecimal()
        has_no_resize = decoding.limits.choices.keys() <= {"scale_factor"}  # which converts frame numbers to seconds
        return is_a_unit and has_no_resize and decoding.frame in (None, self.whole_frame)

    def find_all(self, text: str, convention: Convention) -> list[Found] | None:
        """Return each span in the text as a box of height 1, with its syntax, or None if the text has no answer."""
        parsed = all_spans(text)
        if parsed is None:
            return None
        spans, syntax = parsed
        return [((start, 0.0, end, 1.0), syntax) for start, end in spans]

    def as_shapes(self, lists: Sequence[Sequence[float]]) -> list[Numbers] | None:
        """Return [start, end] lists as boxes of height 1, or None if they are not all spans.

        A third number is ignored, and a reversed span becomes empty.
        """
        spans: list[Numbers] = [
            (times[0], 0.0, max(times[0], times[1]), 1.0) for times in lists if 2 <= len(times) <= 3
        ]
        return spans if spans and len(spans) == len(lists) else None

    def as_reported(self, hit: Mask, overlap: Floats | None) -> Mapping[str, Floats | Mask]:
        return {"hit": hit} | ({} if overlap is None else _by_overlap(overlap))

    def in_words(self, pixels: Sequence[float]) -> str:
        return f"the span from {pixels[0]:.1f} to {pixels[2]:.1f} s"

    def untrimmed(self, parsed: ParsedNumbers, decoding: Decoding, seen_size: Sizes) -> Boxes:
        """Convert the start and end of each span to fractions of its video."""
        fractions = decoding.to_fractions(parsed.numbers, seen_size, parsed.are_percentages).copy()
        # A span is kept as the box (start, 0, end, 1), so its y values must not be scaled.
        fractions[1::2] = parsed.numbers[1::2]
        return fractions

    def trim(self, untrimmed: Boxes, convention: Convention) -> Boxes:
        """Return NaN for empty or reversed spans. Like the official scorers, this does not cut a span to its video."""
        return np.where((untrimmed[0] < untrimmed[2]) & (untrimmed[2] < _MAX_FRACTION), untrimmed, np.nan)

    def matching(self, predicted: Shapes, truth: Shapes, was_read: Mask) -> Matching:
        """Grade each answer's first span against the ground-truth span that it overlaps most, and classify the misses.

        All spans are also matched one to one, which shows whether a later span of the answer would have hit.
        """
        first = predicted.at(predicted.index_of_first())
        overlaps = span_iou(first[:, truth.rows], truth.boxes)
        nearest = truth.index_of_first(ranks=-overlaps)
        best_iou, target = overlaps[nearest], truth.at(nearest)
        is_matched, is_found = match_greedily(predicted, truth, span_iou, self.threshold)
        has_several_targets = truth.counts.max(initial=0) > 1
        columns: dict[str, Floats | Mask] = {
            "hit": best_iou >= self.threshold,
            **_by_overlap(best_iou),
            "union_iou": _union_iou(predicted, truth) if has_several_targets else np.full_like(best_iou, np.nan),
        }
        shared_time = np.minimum(first[2], target[2]) - np.maximum(first[0], target[0])  # 0 is the start, 2 the end
        length, true_length = sides(first)[0], sides(target)[0]
        # A wrong span is too long if it covers most of the target, and too short if it lies mostly inside it.
        is_too_long, is_too_short = shared_time >= _MOSTLY_INSIDE * true_length, shared_time >= _MOSTLY_INSIDE * length
        any_span_hits = predicted.count(is_matched) > 0
        # These are in the order of the names in `self.misses`, whose last entry applies if none of them holds.
        conditions = [~was_read, any_span_hits, is_too_long, is_too_short, best_iou > 0]
        misses = np.select(conditions, list(range(len(conditions))), default=len(conditions))
        return Matching(predicted, is_matched, is_found, best_iou, columns, misses)

    def other_criteria(self, matching: Matching, truth: Shapes) -> Mapping[str, Mask]:
        """Return the hits under each criterion that an evaluation script may have used, by its description."""
        predicted, best_of_all = matching.predicted, np.zeros(len(truth.counts))
        for predictions, targets in pairs(predicted, truth):
            pair_overlaps = span_iou(predicted.boxes[:, predictions], truth.boxes[:, targets])
            np.maximum.at(best_of_all, truth.rows[targets], pair_overlaps)
        overlaps = {
            "IoU": matching.overlap,
            "union IoU": _union_iou(predicted, truth),
            "the best span's IoU": best_of_all,
            "IoU with the first ground-truth span": span_iou(
                predicted.at(predicted.index_of_first()), truth.at(truth.index_of_first())
            ),
        }
        return {
            f"{name} of at least {threshold}": values >= threshold
            for name, values in overlaps.items()
            for threshold in _THRESHOLDS
        }

    def plain_decodings(self) -> list[Decoding]:
        return span_units.PLAIN_UNITS

    def fit(self, pixels: Boxes, truth: Boxes) -> Floats:
        return np.maximum(iou(pixels, truth) - 0.25, 0.0) / 0.75

    def usual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        return span_units.span_candidates(sample, in_use)

    def other_formats(self, decoding: Decoding) -> list[Decoding]:
        return span_units.other_units(decoding)

    def drift(self, candidate: Candidate) -> DriftEstimate:
        return span_units.shift_of_spans(candidate)


def span_iou(a: Boxes, b: Boxes) -> Floats:
    """Return the IoU of spans, which are kept as boxes (start, 0, end, 1).

    The arithmetic is that of the official scorers, since round times often land exactly on a threshold.
    """
    with np.errstate(all="ignore"):
        shared = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
        overlap: Floats = np.fmax(shared / (np.maximum(a[2], b[2]) - np.minimum(a[0], b[0])), 0.0)
    return overlap


def _by_overlap(overlap: Floats) -> dict[str, Floats | Mask]:
    """Return the per-row scores that follow from the IoU, other than the hit itself."""
    return {"hit_30": overlap >= 0.3, "hit_70": overlap >= 0.7, "iou": overlap}


def _union_iou(predicted: Shapes, truth: Shapes) -> Floats:
    """Return the IoU of all predicted time with all true time, by counting the spans that are open at each moment."""
    examples = len(truth.counts)
    is_valid = is_box(predicted.boxes)
    spans = np.concatenate([predicted.boxes[0::2, is_valid], truth.boxes[0::2]], axis=1)  # the starts, and the ends
    span_rows = np.concatenate([predicted.rows[is_valid], truth.rows])
    is_true_span = np.arange(len(span_rows)) >= np.count_nonzero(is_valid)

    # Sort all starts and ends by row, and by time within a row. NumPy sorts small integer types faster.
    times, rows = spans.ravel(), np.tile(span_rows, 2)
    by_time = np.argsort(times)
    order = by_time[np.argsort(rows[by_time].astype(np.min_scalar_type(examples)), kind="stable")]
    steps = np.repeat([1, -1], len(span_rows))[order]  # a start opens a span, and an end closes one
    is_true_step = np.tile(is_true_span, 2)[order]

    # The interval from each time to the next is covered by a side if at least one of that side's spans is open.
    lengths, interval_rows = np.diff(times[order]), rows[order][:-1]
    is_predicted = np.cumsum(steps * ~is_true_step)[:-1] > 0
    is_target = np.cumsum(steps * is_true_step)[:-1] > 0
    shared = np.bincount(interval_rows, weights=lengths * (is_predicted & is_target), minlength=examples)
    union = np.bincount(interval_rows, weights=lengths * (is_predicted | is_target), minlength=examples)
    overlap: Floats = shared / np.where(union > 0, union, 1)
    return overlap
