"""What the kinds of target share whose answers and ground truth are lists, such as sets of boxes and time spans."""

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

MOST_IN_AN_ANSWER = 500
"""An answer with more is not read. Real ones that loop until they are cut off have about a hundred."""


class ListMetric(NamedTuple):
    key: str
    columns: Sequence[str]
    """The per-example values whose means it is made of. It is left out where they are all NaN."""
    combine: Callable[[Floats], float] | None = None
    headline: bool = True


class _Listed(NamedTuple):
    """Everything that the answers list, as they wrote it."""

    shapes: Shapes
    parsed: ParsedNumbers
    """The same numbers, with their syntaxes."""
    declines: Mask
    has_too_many: Mask


class ListKind(TargetKind):
    """The audit compares one prediction of each answer with one target, and `grade` compares them all."""

    metrics: ClassVar[Sequence[ListMetric]]
    """The first is `accuracy`."""
    flags: ClassVar[Sequence[str]]
    """Those of the metrics' columns that are true or false."""
    reported_columns: ClassVar[Sequence[str]] = ("hit",)
    edges: ClassVar[Sequence[int]] = (0, 1, 2, 3)
    """Those of a box that users write."""
    nothing_found: ClassVar[AnswerProblem]

    @abstractmethod
    def find_all(self, text: str, convention: Convention) -> list[Found] | None:
        """Return what the final part of a reply lists. That is empty if it declines, and None if it does neither."""

    @abstractmethod
    def as_shapes(self, lists: Sequence[Sequence[float]]) -> list[Numbers] | None:
        """Return the boxes that a table's lists of numbers stand for, or None if they are not of this kind."""

    @abstractmethod
    def matching(self, predicted: Shapes, truth: Shapes, was_read: Mask) -> Matching:
        """Grade each example. A prediction that cannot count is NaN."""

    @abstractmethod
    def other_tests(self, matching: Matching, truth: Shapes) -> Mapping[str, Mask]:
        """Return the hits under the other tests that scripts use, by their names in words."""

    @abstractmethod
    def plain_decodings(self) -> list[Decoding]:
        """Return the units that scripts take numbers to be in, with the ground truth's usual ones first."""

    def as_reported(self, hit: Mask, overlap: Floats | None) -> Mapping[str, Floats | Mask]:
        """Return those of `reported_columns` that a file's own per-row scores give."""
        return {"hit": hit}

    def representatives(self, shapes: Shapes) -> Indices:
        """Return the place of the one box of each example that the audit goes by."""
        return shapes.one_each()

    def parse(self, answers: Answers, convention: Convention) -> ParsedNumbers:
        listed = self.listed(answers, convention)
        places = self.representatives(listed.shapes)
        return ParsedNumbers(listed.shapes.at(places), np.append(listed.parsed.syntaxes, np.int8(NOT_FOUND))[places])

    def listed(self, answers: Answers, convention: Convention) -> _Listed:
        def parse_all() -> _Listed:
            found = [self.find_all(answers.conclusion(row), convention) for row in range(len(answers))]
            kept = [own if own and len(own) <= MOST_IN_AN_ANSWER else [] for own in found]
            shapes = Shapes.of_lists([[numbers for numbers, _ in own] for own in kept])
            syntaxes = np.array([SYNTAXES.index(name) for _, name in chain.from_iterable(kept)], np.int8)
            declines = np.array([own == [] for own in found], bool)
            has_too_many = np.array([len(own or ()) > MOST_IN_AN_ANSWER for own in found], bool)
            return _Listed(shapes, ParsedNumbers(shapes.boxes, syntaxes), declines, has_too_many)

        return answers.derived.get((self.name, convention.syntax), parse_all)

    def read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
        return self._read(answers, decoding, seen_size)[0]

    def overlap(self, predicted: Boxes, truth: Boxes) -> Floats:
        return iou(predicted, truth)

    def hits(self, pixels: Boxes, truth: Boxes, slack: int) -> Mask:
        return iou(pixels, truth) >= 0.5 - 0.01 * slack

    def grade(self, answers: Answers, decoding: Decoding, targets: Targets) -> Grades:
        assert targets.members
        frame = decoding.known_frame
        predictions, in_frame = self._read(answers, decoding, targets.seen_size(decoding))
        origins, sizes = (
            np.tile(part[:, in_frame.rows], (2, 1))
            for part in (targets.canvas_origin(frame), targets.canvas_size(frame))
        )
        # The way through fractions must not move an IoU that is exactly on a threshold.
        predicted = Shapes((in_frame.boxes * sizes + origins).round(9), in_frame.counts)
        matching = self.matching(predicted, targets.members, predictions.was_read)
        in_image = targets.to_image(predictions.in_frame, frame)
        return Grades(predictions, in_image, matching.overlap, matching.columns["hit"].astype(bool), matching)

    def overlap_of_all(self, answers: Answers, decoding: Decoding, targets: Targets, pixels: Boxes | None) -> Floats:
        return self.grade(answers, decoding, targets).overlap

    def _read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> tuple[Predictions, Shapes]:
        """Return the predictions, and all of their boxes in 0..1 of the frame."""
        convention = decoding.convention
        listed, parsed = self.listed(answers, convention), self.parse(answers, convention)
        boxes = self.trim(self.untrimmed(listed.parsed, decoding, seen_size[:, listed.shapes.rows]), convention)
        in_frame = Shapes(boxes, listed.shapes.counts)
        was_read = listed.declines | (in_frame.count(is_box(boxes)) > 0)
        problems = {}
        for row in np.flatnonzero(~was_read).tolist():
            left, top, right, bottom = parsed.numbers[:, row]
            if listed.has_too_many[row]:
                problems[row] = AnswerProblem.TOO_MANY_NUMBERS
            elif not in_frame.counts[row]:
                problems[row] = answers.why_no_answer(row) or self.nothing_found
            elif convention.order in ("xyxy", "yxyx") and (left >= right or top >= bottom):
                problems[row] = AnswerProblem.EMPTY_OR_REVERSED
            else:
                problems[row] = AnswerProblem.OUT_OF_RANGE
        untrimmed = self.untrimmed(parsed, decoding, seen_size)
        return Predictions(
            self.trim(untrimmed, convention), problems, parsed, convention, untrimmed, was_read
        ), in_frame
