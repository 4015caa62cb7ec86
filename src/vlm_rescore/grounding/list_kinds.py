"""The base of the kinds of target whose answers and ground truth are lists, such as sets of boxes and time spans."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.grounding.answers import NOT_FOUND, Answers, ParsedNumbers
from vlm_rescore.grounding.boxes import Boxes, Sizes, iou, is_box
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import Grades, Matching, TargetKind
from vlm_rescore.grounding.predictions import Predictions
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.grounding.syntax import SYNTAXES, Found, Numbers
from vlm_rescore.grounding.targets import Targets

MAX_ITEMS_PER_ANSWER = 500
"""An answer with more items is not read. Real ones that loop until they are cut off have about a hundred."""


class ListMetric(NamedTuple):
    """A metric of a kind whose answers are lists."""

    key: str
    columns: Sequence[str]
    """The per-row scores whose means it combines. The metric is left out if they are all NaN."""
    combine: Callable[[Floats], float] | None = None
    headline: bool = True
    """Whether the metric is shown by default."""


class _Listed(NamedTuple):
    """All items that the answers list, as they were written."""

    shapes: Shapes
    parsed: ParsedNumbers
    """The numbers of `shapes`, with their syntaxes."""
    declines: Mask
    """Which answers say that there is no target."""
    has_too_many: Mask


class ListKind(TargetKind):
    """A kind whose answers are lists. `grade` compares all items, while the audit uses one item of each side."""

    metrics: ClassVar[Sequence[ListMetric]]
    """The kind's metrics, of which the first is `accuracy`."""
    flags: ClassVar[Sequence[str]]
    """The columns of the metrics that are true or false."""
    reported_columns: ClassVar[Sequence[str]] = ("hit",)
    """The columns that can be derived from a file's own per-row scores."""
    edges: ClassVar[Sequence[int]] = (0, 1, 2, 3)
    """The edges of a box that users write and see."""
    nothing_found: ClassVar[AnswerProblem]
    """The reason that is given for an answer without any item."""

    @abstractmethod
    def find_all(self, text: str, convention: Convention) -> list[Found] | None:
        """Return the items in the final part of a reply: an empty list if it declines, or None if it has no answer."""

    @abstractmethod
    def as_shapes(self, lists: Sequence[Sequence[float]]) -> list[Numbers] | None:
        """Return the boxes that a table's lists of numbers stand for, or None if they are not of this kind."""

    @abstractmethod
    def matching(self, predicted: Shapes, truth: Shapes, was_read: Mask) -> Matching:
        """Match the predictions of each example with its targets, and grade it. An invalid prediction is NaN."""

    @abstractmethod
    def other_criteria(self, matching: Matching, truth: Shapes) -> Mapping[str, Mask]:
        """Return the hits under the other criteria that evaluation scripts use, by their descriptions."""

    @abstractmethod
    def plain_decodings(self) -> list[Decoding]:
        """Return the units that scripts take numbers to be in, with the ground truth's usual ones first."""

    def as_reported(self, hit: Mask, overlap: Floats | None) -> Mapping[str, Floats | Mask]:
        """Return those of `reported_columns` that a file's own per-row scores give."""
        return {"hit": hit}

    def representatives(self, shapes: Shapes) -> Indices:
        """Return the index of the one box of each example that the audit uses."""
        return shapes.index_of_first()

    def parse(self, answers: Answers, convention: Convention) -> ParsedNumbers:
        """Return the numbers of one box or span of each answer, since the audit compares only one per example."""
        listed = self.listed(answers, convention)
        indices = self.representatives(listed.shapes)
        syntaxes = np.append(listed.parsed.syntaxes, np.int8(NOT_FOUND))  # an answer without items has the index -1
        return ParsedNumbers(listed.shapes.at(indices), syntaxes[indices])

    def listed(self, answers: Answers, convention: Convention) -> _Listed:
        """Return all boxes or spans that the answers list. The result is cached on `answers` for each syntax."""

        def parse_all() -> _Listed:
            lists_by_row = [self.find_all(answers.final_part(row), convention) for row in range(len(answers))]
            usable = [items if items and len(items) <= MAX_ITEMS_PER_ANSWER else [] for items in lists_by_row]
            shapes = Shapes.of_lists([[numbers for numbers, _ in items] for items in usable])
            syntaxes = np.array([SYNTAXES.index(name) for _, name in chain.from_iterable(usable)], np.int8)
            # An empty list means that the answer says there is no target, and None that it has no answer.
            declines = np.array([items == [] for items in lists_by_row], bool)
            has_too_many = np.array([len(items or ()) > MAX_ITEMS_PER_ANSWER for items in lists_by_row], bool)
            return _Listed(shapes, ParsedNumbers(shapes.boxes, syntaxes), declines, has_too_many)

        return answers.derived.get((self.name, convention.syntax), parse_all)

    def read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
        return self._read(answers, decoding, seen_size)[0]

    def overlap(self, predicted: Boxes, truth: Boxes) -> Floats:
        return iou(predicted, truth)

    def hits(self, pixels: Boxes, truth: Boxes, slack: int) -> Mask:
        return iou(pixels, truth) >= 0.5 - 0.01 * slack

    def grade(self, answers: Answers, decoding: Decoding, targets: Targets) -> Grades:
        """Decode all items of the answers, and match them with the targets in pixels of the original image."""
        assert targets.members  # all ground-truth boxes or spans of each example
        frame = decoding.known_frame
        predictions, in_frame = self._read(answers, decoding, targets.seen_size(decoding))
        origins = np.tile(targets.canvas_origin(frame)[:, in_frame.rows], (2, 1))
        sizes = np.tile(targets.canvas_size(frame)[:, in_frame.rows], (2, 1))
        # Rounding undoes the error of converting to fractions and back, which could move an IoU across a threshold.
        predicted = Shapes((in_frame.boxes * sizes + origins).round(9), in_frame.counts)
        matching = self.matching(predicted, targets.members, predictions.was_read)
        in_image = targets.to_image(predictions.in_frame, frame)
        return Grades(predictions, in_image, matching.overlap, matching.columns["hit"].astype(bool), matching)

    def overlap_on_all_rows(
        self, answers: Answers, decoding: Decoding, targets: Targets, pixels: Boxes | None
    ) -> Floats:
        """Return each answer's overlap by grading its whole list. `pixels` holds one box per answer, so is unused."""
        return self.grade(answers, decoding, targets).overlap

    def _read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> tuple[Predictions, Shapes]:
        """Return one representative prediction per answer, and all listed boxes as fractions of the frame.

        An answer counts as read if it lists a valid box or says that there is no target. For the others, the
        predictions give the problem. `seen_size` is the size at which the model saw each image.
        """
        convention = decoding.convention
        listed, representatives = self.listed(answers, convention), self.parse(answers, convention)
        boxes = self.trim(self.untrimmed(listed.parsed, decoding, seen_size[:, listed.shapes.rows]), convention)
        in_frame = Shapes(boxes, listed.shapes.counts)
        was_read = listed.declines | (in_frame.count(is_box(boxes)) > 0)
        problems = {}
        for row in np.flatnonzero(~was_read).tolist():
            left, top, right, bottom = representatives.numbers[:, row]
            if listed.has_too_many[row]:
                problems[row] = AnswerProblem.TOO_MANY_NUMBERS
            elif not in_frame.counts[row]:
                problems[row] = answers.reply_problem(row) or self.nothing_found
            elif convention.order in ("xyxy", "yxyx") and (left >= right or top >= bottom):
                problems[row] = AnswerProblem.EMPTY_OR_REVERSED
            else:
                problems[row] = AnswerProblem.OUT_OF_RANGE
        untrimmed = self.untrimmed(representatives, decoding, seen_size)
        trimmed = self.trim(untrimmed, convention)
        predictions = Predictions(trimmed, problems, representatives, convention, untrimmed, was_read)
        return predictions, in_frame
