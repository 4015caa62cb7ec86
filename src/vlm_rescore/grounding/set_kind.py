"""Sets of boxes as a kind of target. An answer is correct if every predicted and every ground-truth box is matched."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.box_kind import BoxShapedKind
from vlm_rescore.grounding.boxes import generalized_iou, iou
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import NO_ANSWER, Matching, TargetNouns
from vlm_rescore.grounding.list_kinds import ListKind, ListMetric
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.shapes import Shapes, match_greedily
from vlm_rescore.grounding.syntax import Found, Numbers

_DECLINES = re.compile(
    r"""\[\s*+\]|\A\W*+(?:no|none|null|n/a|nothing|absent)\W*+\Z|[:=>]\s*+["']?(?:none|null)\b"""
    r"|\bthere(?: is|'s| are| was| were)(?: no|n't| not| none)\b|\bno[ _-](?:such|target|match|object|one\b|instance)"
    r"|(?:\bnot|n't|\bcannot|\bunable to)(?: be)? (?:found|find|present|visible|exist|appear|see|locate|detect|contain)"
    r"|\bnot in (?:the|this) (?:image|picture)"
    r"|\bno \w++(?: \w++)? (?:(?:is|are|was|were) )?(?:found|present|visible|detected)",
    re.IGNORECASE,
)


def _harmonic_mean(means: Floats) -> float:
    return float(2 * means.prod() / means.sum()) if means.any() else 0.0


@dataclass
class BoxSetKind(BoxShapedKind, ListKind):
    """The kind of target whose answers and ground truth have any number of boxes, including none."""

    iou_threshold: float = 0.5
    name = "boxes"
    benchmark = "sets"
    words = TargetNouns("boxes", "sets of boxes", "F1")
    threshold = 1.0
    audit_thresholds = (1.0,)
    misses = (
        NO_ANSWER,
        "no target, but boxes",
        "declined wrongly",
        "extra boxes",
        "missing boxes",
        "some wrong",
        "all wrong",
    )
    metrics = (
        ListMetric("accuracy", ["hit"]),
        ListMetric("accuracy_giou", ["hit_by_giou"]),
        ListMetric("precision", ["precision"], headline=False),
        ListMetric("recall", ["recall"], headline=False),
        ListMetric("f1", ["precision", "recall"], _harmonic_mean),
        ListMetric("accuracy__no_target", ["hit_without_target"]),
    )
    flags = ("hit", "hit_by_giou", "hit_without_target")
    nothing_found = AnswerProblem.NO_BOX

    @property
    def criterion(self) -> str:
        return "matching every box by IoU"

    def with_threshold(self, threshold: float) -> BoxSetKind:
        return BoxSetKind(threshold)

    def find_all(self, text: str, convention: Convention) -> list[Found] | None:
        """Return the boxes of a reply: an empty list if it says that there is no target, or None if it has no answer.

        A box of four zeros stands for no object, and is dropped.
        """
        boxes = syntax.all_boxes(text, convention.syntax)
        if boxes:
            return [box for box in boxes if any(box[0])]
        # A reply with coordinates has not declined, even if they are no box and whatever else it says.
        return [] if _DECLINES.search(text) and not syntax.first_point_or_box(text) else None

    def as_shapes(self, lists: Sequence[Sequence[float]]) -> list[Numbers] | None:
        """Return the boxes that a table's lists of numbers stand for, or None if any list is not a box.

        A fifth number is taken to be an angle, and must be 0. A box with no positive number stands for no target, and
        is dropped.
        """
        if any(len(numbers) != 4 and list(numbers[4:]) != [0] for numbers in lists):
            return None
        return [tuple(numbers[:4]) for numbers in lists if max(numbers) > 0]

    def representatives(self, shapes: Shapes) -> Indices:
        """Return the box nearest the top left of each set, which is the same box in nearly any order and scale."""
        return shapes.index_of_first(shapes.boxes[0] + shapes.boxes[1])

    def matching(self, predicted: Shapes, truth: Shapes, was_read: Mask) -> Matching:
        """Match the boxes greedily by IoU, score each row, and classify the misses.

        `was_read` marks the rows whose answer could be parsed. Such a row is a hit if no box on either side is left
        over. Rightly saying that there is no target has a precision, recall and F1 of 1.
        """
        is_matched, is_found = match_greedily(predicted, truth, iou, self.iou_threshold)
        is_matched_by_giou, _ = match_greedily(predicted, truth, generalized_iou, self.iou_threshold)
        matches, matches_by_giou = predicted.count(is_matched), predicted.count(is_matched_by_giou)
        predicted_counts, true_counts = predicted.counts, truth.counts
        boxes_on_both_sides = predicted_counts + true_counts
        declined_rightly = was_read & (boxes_on_both_sides == 0)
        hit = was_read & (2 * matches == boxes_on_both_sides)
        f1 = 2 * matches / np.maximum(boxes_on_both_sides, 1) + declined_rightly
        columns: dict[str, Floats | Mask] = {
            "hit": hit,
            "hit_by_giou": was_read & (2 * matches_by_giou == boxes_on_both_sides),
            "precision": matches / np.maximum(predicted_counts, 1) + declined_rightly,
            "recall": matches / np.maximum(true_counts, 1) + declined_rightly,
            "hit_without_target": np.where(true_counts == 0, hit, np.nan),
        }
        # A miss is classified by the first condition that holds, as an index into the names in `self.misses`.
        conditions = [
            ~was_read,  # no answer
            true_counts == 0,  # no target, but boxes
            predicted_counts == 0,  # declined wrongly
            matches == true_counts,  # extra boxes
            matches == predicted_counts,  # missing boxes
            matches > 0,  # some wrong
        ]
        all_wrong = len(conditions)
        misses = np.select(conditions, list(range(len(conditions))), default=all_wrong)
        return Matching(predicted, is_matched, is_found, f1, columns, misses)

    def other_criteria(self, matching: Matching, truth: Shapes) -> Mapping[str, Mask]:
        """Return the hits under the other criteria that evaluation scripts use, by their descriptions."""
        predicted, hit = matching.predicted, matching.columns["hit"].astype(bool)
        firsts = (shapes.at(shapes.index_of_first()) for shapes in (predicted, truth))
        return {
            "generalized IoU": matching.columns["hit_by_giou"].astype(bool),
            "a test that needs only one matching box": hit | (predicted.count(matching.is_matched) > 0),
            "recall alone": matching.columns["recall"] == 1,
            "the IoU of the first boxes only": iou(*firsts) >= self.iou_threshold,
            "a test that fails every example without a target": hit & (truth.counts > 0),
        }

    def plain_decodings(self) -> list[Decoding]:
        return [Decoding.named("resize-naive", scale) for scale in ("pixels", "1000", "1")]
