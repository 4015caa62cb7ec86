"""The public `Grader`, which grades answers in memory by the same rules as a batch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.core.errors import BadArgument
from vlm_rescore.grounding import grading
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.boxes import centres
from vlm_rescore.grounding.chats import text_of
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import normalize_name
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.grader_targets import as_columns, box_targets, listed_targets
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.model_names import model_named


class Grade(NamedTuple):
    """The grade of one answer. Coordinates are pixels of the original image."""

    correct: bool
    """Whether the answer is correct."""
    iou: float | None
    """The IoU with the ground truth. It is 0 for an answer that could not be read, and None for points and sets."""
    box_xyxy: tuple[float, ...] | None
    """The predicted box as left, top, right and bottom. It is None unless the answer was read as a single box."""
    point_xy: tuple[float, ...] | None
    """The predicted point, or the centre of the predicted box. It is None for sets, spans and unreadable answers."""
    problem: str | None
    """A short code, such as `no box`, that says why the answer could not be read. It is None if it was read."""
    score: float
    """A reward from 0 to 1: IoU for a box or a span, 1 or 0 for a point, and F1 for a set of boxes."""
    predictions: tuple[tuple[float, ...], ...]
    """For sets and spans, every valid prediction that the answer lists. A span is its start and end in seconds."""


class Grades(NamedTuple):
    """The grades of several answers. Each field has a row for each answer, and NaN where `Grade` has no number."""

    correct: Mask
    """Whether each answer is correct."""
    iou: Floats
    """The IoU of each answer with its ground truth."""
    box_xyxy: Floats
    """The predicted boxes in pixels of the original image, in the shape (answers, 4)."""
    point_xy: Floats
    """The predicted points, or the centres of the predicted boxes, in the shape (answers, 2)."""
    problem: NDArray[np.object_]
    """For each answer, the reason why it could not be read, or None."""
    score: Floats
    """For each answer, the reward from 0 to 1."""
    predictions: Sequence[tuple[tuple[float, ...], ...]]
    """For sets and spans, the valid predictions of each answer."""


class Grader:
    """Grades answers in memory by the rules of `run`, for example as the reward function of a training loop.

    A grader holds no state, so it may be pickled, and shared by threads.

    Args:
        answers: How the model writes coordinates: a family such as `qwen2.5-vl`, a model's id such as
            `Qwen/Qwen3-VL-8B-Instruct`, a scale such as `1000`, or `seconds`.
        frame: The frame that the coordinates refer to, such as `letterbox`. The default is the frame of the model's
            family, or else the whole image.
        min_pixels: The smallest area of Qwen's resize in this run. The default is that of the model's makers.
        max_pixels: The largest area of Qwen's resize. With `answers="pixels"`, it is the area to which screenshots
            were shrunk.
        target: What an answer predicts: a `box`, a `point` that must lie inside the ground-truth box, a set of any
            number of `boxes`, or a time `span` in a video.
        threshold: The lowest IoU at which a box or a span matches its ground truth.
        longest_side: The number of pixels to which the longest side of a larger screenshot was shrunk.
        screen: The size to which every screenshot was stretched, such as `1366x768`.
        scale_factor: The number of image pixels for each unit of an answer, such as 2 for a Retina display.

    Raises:
        ValueError: An argument is unknown or out of range, or does not go with the others.
    """

    def __init__(
        self,
        answers: str | int,
        frame: str | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        target: Literal["box", "point", "boxes", "span"] = "box",
        *,
        threshold: float = 0.5,
        longest_side: int | None = None,
        screen: str | None = None,
        scale_factor: float | None = None,
    ) -> None:
        if target not in KINDS:
            raise BadArgument(f"target is {target!r}, and must be one of {', '.join(KINDS)}.")
        if not 0 < threshold <= 1:
            raise BadArgument(f"threshold is {threshold!r}, and must be above 0 and at most 1.")
        self._kind = KINDS[target].with_threshold(threshold)
        # If `answers` is a model's id, it is replaced by the name of the convention in which that model answers.
        model_decoding = model_named(answers) if isinstance(answers, str) else None
        if model_decoding and self._kind.is_spatial:
            answers, frame = model_decoding.convention.name, frame or str(model_decoding.frame)
        elif model_decoding:  # all known models give times in seconds
            answers = self._kind.native_convention.name
        try:
            decoding = Decoding.named(
                frame=frame and normalize_name(frame),
                answers=normalize_name(str(answers)),
                min_pixels=min_pixels,
                max_pixels=max_pixels,
                longest_side=longest_side,
                screen=screen,
                scale_factor=scale_factor,
            )
            decoding.check_limits()
        except ValueError as error:
            raise BadArgument(f"{error}.") from None
        if not self._kind.can_use(decoding):
            usable = '"pixels" or "1000"' if self._kind.is_spatial else '"seconds" or "100"'
            targets = self._kind.words.several
            raise BadArgument(
                f"The decoding {decoding.choices} does not apply to {targets}. Give one such as {usable}."
            )
        default_name = decoding.convention.default_frame
        default_frame = Frame(default_name) if default_name else self._kind.whole_frame
        self._decoding = decoding.with_frame(decoding.frame or default_frame)

    def __repr__(self) -> str:
        choices = {**self._decoding.choices, "target": self._kind.name}
        return f"Grader({', '.join(f'{name}={value!r}' for name, value in choices.items())})"

    def __call__(self, answer: object, truth_xyxy: ArrayLike, image_wh: ArrayLike) -> Grade:
        """Grade one answer. An answer that cannot be read is incorrect, and never raises an error.

        Args:
            answer: The model's reply, as a text or as a list of chat messages.
            truth_xyxy: The ground-truth box as left, top, right and bottom, in pixels of the original image. For
                `boxes` it is a list of boxes, which may be empty. For `span` it is `[start, end]` in seconds, or a list
                of those.
            image_wh: The original image's width and height. For `span` it is the video's duration in seconds.

        Returns:
            The answer's grade.

        Raises:
            ValueError: The ground truth or the size is not valid.
        """
        kind, grades = self._kind, self._grade([answer], [truth_xyxy], [image_wh])
        overlap, problem = grades.overlap.item(), grades.predictions.problems.get(0)
        left, top, right, bottom = box = tuple(grades.in_image.ravel().tolist())
        is_list, is_point = grades.matching is not None, kind.words.overlap is None
        has_one_prediction = not (problem or is_list)
        return Grade(
            correct=bool(grades.correct[0]),
            iou=overlap if kind.words.overlap == "IoU" else None,
            box_xyxy=box if has_one_prediction and not is_point else None,
            point_xy=((left + right) / 2, (top + bottom) / 2) if has_one_prediction else None,
            problem=problem and str(problem),
            score=min(overlap, 1.0),
            predictions=_listed_predictions(kind, grades)[0],
        )

    def many(self, answers: Iterable[object], truths_xyxy: Any, images_wh: Any) -> Grades:
        """Grade several answers at once, which is several times faster than one call for each.

        Args:
            answers: The model's replies, each as a text or as a list of chat messages.
            truths_xyxy: The ground truth of each answer, in the form that a single call takes.
            images_wh: The width and height of each answer's image, or the duration of its video.

        Returns:
            The grades, as arrays with a row for each answer.

        Raises:
            ValueError: A ground truth or a size is not valid, or their number differs from that of the answers.
        """
        if isinstance(answers, str):
            raise BadArgument("`many` takes a list of answers. To grade a single answer, call the grader itself.")
        kind, grades = self._kind, self._grade(answers, truths_xyxy, images_wh)
        problems = np.full(len(grades.correct), None, object)
        problems[list(grades.predictions.problems)] = list(map(str, grades.predictions.problems.values()))
        missing = np.full((4, len(grades.correct)), np.nan)
        is_list, is_point = grades.matching is not None, kind.words.overlap is None
        boxes = missing if is_list else grades.in_image
        return Grades(
            correct=grades.correct,
            iou=grades.overlap if kind.words.overlap == "IoU" else missing[0],
            box_xyxy=(missing if is_point else boxes).T,
            point_xy=centres(boxes).T,
            problem=problems,
            score=grades.overlap.clip(0, 1),
            predictions=_listed_predictions(kind, grades),
        )

    def _grade(self, answers: Iterable[object], truths_xyxy: Any, images_wh: Any) -> grading.Grades:
        kind, texts = self._kind, [answer if type(answer) is str else text_of(answer) for answer in answers]
        if isinstance(kind, ListKind):
            targets = listed_targets(kind, list(truths_xyxy), images_wh, len(texts))
        else:
            boxes = as_columns(truths_xyxy, len(texts), 4, "ground-truth box")
            targets = box_targets(boxes, as_columns(images_wh, len(texts), 2, "image size"))
        return kind.grade(Answers(texts), self._decoding, targets)


def _listed_predictions(kind: TargetKind, grades: grading.Grades) -> list[tuple[tuple[float, ...], ...]]:
    """Return the valid predictions of each answer as tuples. They are empty unless the answers are lists."""
    lists: list[tuple[tuple[float, ...], ...]] = [()] * len(grades.correct)
    if grades.matching and isinstance(kind, ListKind):
        predicted = grades.matching.predicted
        coordinates = predicted.boxes[list(kind.edges)]  # all four edges of a box, or the start and end of a span
        items = zip(predicted.rows.tolist(), coordinates.T.tolist(), strict=True)
        for row, row_items in groupby(items, key=lambda item: item[0]):
            lists[row] = tuple(tuple(numbers) for _, numbers in row_items if not math.isnan(numbers[0]))
    return lists
