"""Grading of one result in three ways: on the original images, by the official protocol, and as its harness did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.localization.differences import Differences
from vlm_rescore.benchmarks.localization.reproduction import explain_differences
from vlm_rescore.benchmarks.localization.resolved import ResolvedDecoding
from vlm_rescore.benchmarks.localization.script_predictions import find_script_parsing
from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.decoding import AnswersTooLong, CallsFailed, RepliesCutOff, ScalesAreMixed
from vlm_rescore.core.warnings.examples import RowsAmbiguous, RowsUnidentified
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.grounding.answers import MAX_ANSWER_BYTES, Answers
from vlm_rescore.grounding.audit.findings import (
    AnswersCopyGroundTruth,
    FailedCalls,
    FurtherFinding,
    LostWithoutCause,
    ScoredAsSaved,
    SizesUnknown,
)
from vlm_rescore.grounding.boxes import Boxes
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_NEGLIGIBLE_SHARE = 0.002


class RowScores(NamedTuple):
    """The overlap of each row, and whether it is a hit."""

    overlap: Floats
    hit: Mask


class Grading:
    """The per-row scores of one result under its resolved decoding."""

    def __init__(self, kind: TargetKind, saved: SavedAnswers, resolved: ResolvedDecoding) -> None:
        """Grade the answers, keep the old scores beside the new ones, and explain where reported scores differ."""
        if resolved.uses_saved_predictions:  # The script's predictions are graded in place of the model's replies.
            saved = saved.with_predictions_as_answers()
        self.kind, self.saved, self.resolved = kind, saved, resolved
        self.decoding = decoding = resolved.decoding
        self.frame = decoding.known_frame
        grades = kind.grade(saved.answers, decoding, saved.examples.targets)
        self.predictions, self.predicted_pixels = grades.predictions, grades.in_image
        self.matching = grades.matching
        self.in_image = RowScores(grades.overlap, grades.correct)
        """The scores on the original images."""
        self.official = self.in_image
        """The scores by the benchmark's protocol, which for vlm-evaluation compares boxes in the model's frame."""
        self.clamped: RowScores | None = None
        """For a crop, the scores of the original scripts, which clamp each ground-truth box to the crop."""
        if saved.examples.official_boxes is not None:  # Only results of the vlm-evaluation harness have these.
            self.official = self.score_boxes(self.predictions.in_frame, self.true_boxes)
            if self.frame.crops:
                clamped_boxes = saved.examples.official_targets.clamped_to_frame(self.frame)
                self.clamped = self.score_boxes(self.predictions.in_frame, clamped_boxes)
        self.old = self._old_scores()
        """The scores before rescoring."""
        self.differences = Differences()
        if saved.reported:
            # How the script parsed the replies is relevant only if we graded those replies too.
            script_parsing = None if resolved.uses_saved_predictions else resolved.script
            self.differences = explain_differences(kind, saved, grades, script_parsing)
        self._check_ambiguous_rows()

    def _old_scores(self) -> RowScores:
        """Return the per-row scores that the result's file reports, or else those of the boxes that its harness scored.

        A result with neither has no earlier scores, so the new ones stand in for them.
        """
        if reported := self.saved.reported:
            # If the file saved no overlaps, a hit counts as 1.
            overlap = reported.hit.astype(float) if reported.overlap is None else reported.overlap
            return RowScores(overlap, reported.hit)
        if self.saved.harness_boxes:
            return self.score_boxes(*self.saved.harness_boxes)
        return self.official

    @cached_property
    def true_boxes(self) -> Boxes:
        """Return the boxes that the answers are scored against, as fractions of the frame."""
        examples, frame = self.saved.examples, self.frame
        return examples.targets.derived.get(("true boxes", frame), lambda: _true_boxes_in_frame(examples, frame))

    def score_boxes(self, predicted: Boxes, truth: Boxes) -> RowScores:
        """Return the scores of predictions against ground-truth boxes in the same units."""
        overlap = self.kind.overlap(predicted, truth)
        return RowScores(overlap, overlap >= self.kind.threshold)

    def recomputed(self) -> dict[str, float]:
        """Return the harness's accuracy over all rows of its log, which is what it published.

        Without such a log, return the scores that were recomputed from the per-row scores in the result's file.
        """
        logged = self.saved.logged_rows
        if logged is None:
            return dict(self.saved.recomputed)
        hits = pl.DataFrame({"subset": logged.subsets, "hit": self.score_boxes(*logged.boxes).hit})
        return {accuracy_key(subset): accuracy for subset, accuracy in hits.group_by("subset").mean().rows()}

    def causes(self, rows: Mask) -> dict[str, float]:
        """Return the change in accuracy on these rows, split by its cause, or {} if the harness's boxes are unknown.

        `by_reading` comes from parsing the answers in the model's coordinate convention, and `by_frame` from placing
        the ground truth in the model's frame. `by_clamping` is always 0, since the new score does not clamp to a crop.
        """
        if self._hits_in_harness_frame is None:
            return {}
        old = np.count_nonzero(self.old.hit & rows)
        reread = np.count_nonzero(self._hits_in_harness_frame & rows)
        official = np.count_nonzero(self.official.hit & rows)
        examples = np.count_nonzero(rows)
        return {
            "by_reading": float((reread - old) / examples),
            "by_frame": float((official - reread) / examples),
            "by_clamping": 0.0,
        }

    def warnings(self) -> Iterator[ResultWarning]:
        """Yield warnings about failed calls, replies that are cut off or too long, and mixed scales."""
        if failed := self.predictions.rows_with(AnswerProblem.FAILED_CALL):
            rest = np.delete(self.official.hit, failed)
            yield CallsFailed(len(failed), len(self.official.hit), float(rest.mean()) if len(rest) else None)
        if cut_off := self.predictions.rows_with(AnswerProblem.CUT_OFF):
            yield RepliesCutOff(len(cut_off), len(self.official.hit))
        too_long = len(self.predictions.rows_with(AnswerProblem.TOO_LONG))
        if too_long:
            yield AnswersTooLong(too_long, MAX_ANSWER_BYTES)
        if self.predictions.mixed_scales:
            yield ScalesAreMixed(*self.predictions.mixed_scales)

    def further_findings(self) -> Iterator[FurtherFinding]:
        """Yield the findings that keep the audit from confirming this result, however well its decoding fits."""
        if failed := self.predictions.rows_with(AnswerProblem.FAILED_CALL):
            yield FailedCalls(len(failed))
        if self.saved.are_the_truth:
            yield AnswersCopyGroundTruth()
        if self.resolved.decided_by == "saved":
            yield ScoredAsSaved()
        elif self.saved.examples.units_if_unsized:
            yield SizesUnknown()
        # These rows were hits for the evaluation script and are misses now, for no known reason.
        causes = self.differences.causes
        lost = [row for row, cause in causes.items() if cause == "unexplained" and self.old.hit[row]]
        if len(lost) > _NEGLIGIBLE_SHARE * len(self.old.hit):
            yield LostWithoutCause(len(lost))

    @cached_property
    def _hits_in_harness_frame(self) -> Mask | None:
        """Return the hits against the harness's own ground truth, with the answers parsed in the model's convention."""
        if self.saved.harness_boxes is None:
            return None
        return self.score_boxes(self.predictions.in_frame, self.saved.harness_boxes.truth).hit

    def _check_ambiguous_rows(self) -> None:
        """Refuse the result if rows that cannot be told apart are graded differently."""
        for rows, refusal in self.saved.ambiguous_rows:
            if len({(self.official.hit[row], self.old.hit[row]) for row in rows}) > 1:
                raise refusal


def _true_boxes_in_frame(examples: Examples, frame: Frame) -> Boxes:
    """Return the ground-truth boxes that answers are scored against, as fractions of `frame`.

    The vlm-evaluation harness has boxes of its own. They are converted with its arithmetic, whose rounding decides an
    IoU that is exactly on the threshold, and are clamped to any frame but a crop. Other boxes are never clamped.
    """
    targets = examples.official_targets
    is_vlm_evaluation = examples.official_boxes is not None
    if not is_vlm_evaluation:
        return targets.in_frame(frame)
    # Both of these conversions use vlm-evaluation's arithmetic.
    if frame.crops:
        return frame.project_unclamped(targets.boxes, targets.sizes)
    return targets.clamped_to_frame(frame)


def without_undecidable_rows(grading: Grading) -> Grading:
    """Return the grading without the rows that may be any of several examples, and whose grade depends on which.

    One warning counts the rows that are dropped, and another the ambiguous rows that are kept.
    """
    saved, decoding = grading.saved, grading.decoding
    if saved.other_targets is None:
        return grading
    # A row is listed once for each target that it may have.
    rows, targets = saved.other_targets
    answers = Answers([saved.answers.texts[row] for row in rows.tolist()])
    other_hits = grading.kind.grade(answers, decoding, targets).correct
    undecidable = np.unique(rows[other_hits != grading.official.hit[rows]])
    warnings = list(saved.warnings)
    if kept_count := len(np.unique(rows)) - len(undecidable):
        warnings.append(RowsAmbiguous(kept_count))
    if len(undecidable):
        warnings.append(RowsUnidentified(len(undecidable), len(saved.texts)))
        saved = saved.of_rows(np.setdiff1d(np.arange(len(saved.texts)), undecidable))
    resolved = replace(grading.resolved, script=find_script_parsing(grading.kind, saved))
    return Grading(grading.kind, replace(saved, warnings=warnings, other_targets=None), resolved)
