"""The search for the rule that reproduces a file's per-row scores, for answers that are lists.

Unlike the rules of `reproduction.py`, which move one prediction a row, these grade whole lists.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vlm_rescore.benchmarks.localization.differences import (
    Differences,
    causes_if_reproduced,
    describe_convention,
    is_too_little_evidence,
    unreadable_formats,
)
from vlm_rescore.core.arrays import Mask
from vlm_rescore.core.audit_records import DisagreementCause
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import Grades
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.shapes import Shapes, match_greedily
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_SAME_PREDICTION = 0.9
"""The IoU from which two predictions count as the same. Scripts round theirs, and cut them off at the edge."""
_ROUNDING = 0.006
"""An overlap this near to the threshold may fall on its other side once it is rounded."""


class _Rule(NamedTuple):
    """The predictions and the criterion that a script may have used, and how well they reproduce its scores."""

    grades: Grades
    """The grades of the predictions that the script may have had."""
    criterion: str
    hits: Mask
    unread: Mask
    """The rows whose answers the script did not read."""
    errors: int
    """The number of rows whose reported score it does not reproduce."""


def explain_list_differences(kind: ListKind, saved: SavedAnswers, ours: Grades) -> Differences:
    """Return the cause for each row whose reported score differs from our grade.

    The evaluation script's rule is taken to be the one that best reproduces the reported scores. Each difference is
    then traced to a part of that rule, such as its criterion for a hit or the units in which it read the answers.
    """
    reported, predictions = saved.reported, saved.script_predictions
    assert reported
    differing = np.flatnonzero(reported.hit != ours.correct).tolist()
    if not differing:
        return Differences()
    rule = min(_rules(kind, saved, ours), key=lambda rule: rule.errors)
    if predictions is None and is_too_little_evidence(reported.hit, rule.errors):
        return Differences(dict.fromkeys(differing, "unexplained"))
    # A row shows which units the script used if decoding its answer in those units gives the script's predictions.
    is_in_our_units = _are_among(kind, rule.grades, ours)
    in_other_units = {
        decoding.convention.name: _are_among(kind, rule.grades, grades) & ~is_in_our_units
        for decoding, grades in _grade_in_common_units(kind, saved)
    }
    likeliest_units = max(in_other_units, key=lambda name: in_other_units[name].sum())
    is_on_the_threshold = np.abs(rule.grades.overlap - kind.threshold) <= _ROUNDING
    needs_perfect_match = kind.threshold >= 1  # as for sets of boxes

    def cause(row: int) -> DisagreementCause:
        """Change the script's rule into ours one part at a time, and return the part that changes this row's score."""
        if rule.hits[row] != reported.hit[row]:
            return "rounding" if is_on_the_threshold[row] and not needs_perfect_match else "unexplained"
        if rule.unread[row]:
            return "unread_answer"
        if rule.grades.correct[row] == ours.correct[row]:
            return "other_metric"
        if is_in_our_units[row]:
            return "rounding" if _differ_only_by_rounding(ours, rule.grades, row) else "other_answer"
        return "other_frame" if in_other_units[likeliest_units][row] else "unexplained"

    details: dict[DisagreementCause, str] = {
        "other_metric": f"{rule.criterion} instead of {kind.criterion}",
        "other_frame": describe_convention(likeliest_units),
    }
    return causes_if_reproduced({row: cause(row) for row in differing}, details, rule.errors, len(reported.hit))


def predictions_follow_the_text(kind: ListKind, saved: SavedAnswers, likeliest: Decoding | None) -> bool:
    """Return whether the predictions that an evaluation script saved can be found in the model's text.

    They can if, under one decoding, the text gives them in at least half of the rows that have a saved prediction. The
    decodings tried are the common units and `likeliest`, which is the one that fits the ground truth best.
    """
    text_grades = [grades for _, grades in _grade_in_common_units(kind, saved)]
    # Grading needs a known coordinate frame, and answers that can be converted to the ground truth's units.
    if likeliest and likeliest.frame and saved.can_place(likeliest):
        text_grades.append(kind.grade(saved.answers, likeliest, saved.examples.targets))
    for theirs in _grade_saved_predictions(kind, saved):
        half_of_their_rows = np.count_nonzero(theirs.predictions.was_read) / 2
        if any(np.count_nonzero(_are_among(kind, theirs, ours)) >= half_of_their_rows for ours in text_grades):
            return True
    return False


def _rules(kind: ListKind, saved: SavedAnswers, ours: Grades) -> Iterator[_Rule]:
    """Yield each way in which the evaluation script may have scored the answers, with those most like ours first.

    A rule pairs predictions with a criterion for a hit, and counts the rows in which it contradicts the script's
    reported hits. The predictions are those that the script saved or, if there are none, the answers as we decode them
    and as they decode in each common unit.
    """
    reported, truth = saved.reported, saved.examples.targets.members
    assert reported
    assert truth

    def hits_by_criterion(grades: Grades) -> dict[str, Mask]:
        assert grades.matching
        return {kind.criterion: grades.correct, **kind.other_criteria(grades.matching, truth)}

    def rule(grades: Grades, criterion: str, hits: Mask, unread: Mask) -> _Rule:
        return _Rule(grades, criterion, hits, unread, errors=int(np.count_nonzero(hits != reported.hit)))

    if script_grades := list(_grade_saved_predictions(kind, saved)):
        for grades in script_grades:
            assert grades.matching
            # If the script saved an empty list where we find numbers, it failed to parse the answer. It still scored
            # that empty list, so the hits stand.
            failed_to_parse = (grades.matching.predicted.counts == 0) & ours.predictions.parsed.found
            unread = ~grades.predictions.was_read | failed_to_parse
            for criterion, hits in hits_by_criterion(grades).items():
                yield rule(grades, criterion, hits, unread)
        return
    for grades in [ours, *(grades for _, grades in _grade_in_common_units(kind, saved))]:
        for criterion, hits in hits_by_criterion(grades).items():
            # Only the reported hits show which formats the script could not parse, and those rows are misses.
            unread = ~grades.predictions.was_read | unreadable_formats(saved, hits)
            yield rule(grades, criterion, hits & ~unread, unread)


def _grade_saved_predictions(kind: ListKind, saved: SavedAnswers) -> Iterator[Grades]:
    """Yield the grades of the script's saved predictions, under each decoding that they may be in."""
    predictions = saved.script_predictions
    if not predictions:
        return
    for decoding in filter(saved.can_place, predictions.decodings):
        yield kind.grade(predictions.answers, decoding, saved.examples.targets)


def _grade_in_common_units(kind: ListKind, saved: SavedAnswers) -> Iterator[tuple[Decoding, Grades]]:
    """Yield each of the common units, with the grades of the answers in those units."""
    for decoding in filter(saved.can_place, kind.plain_decodings()):
        yield decoding, kind.grade(saved.answers, decoding, saved.examples.targets)


def _differ_only_by_rounding(ours: Grades, theirs: Grades, row: int) -> bool:
    """Return whether both have as many predictions in `row`, and about the same overlap with the ground truth."""
    assert ours.matching
    assert theirs.matching
    has_as_many = ours.matching.predicted.counts[row] == theirs.matching.predicted.counts[row]
    overlap_lost_to_rounding = 1 - _SAME_PREDICTION
    return bool(has_as_many and abs(ours.overlap[row] - theirs.overlap[row]) < overlap_lost_to_rounding)


def _are_among(kind: ListKind, theirs: Grades, ours: Grades) -> Mask:
    """Return the rows in which `theirs` was read, and each of its predictions is also a prediction of `ours`."""
    assert theirs.matching
    assert ours.matching
    predicted: Shapes = theirs.matching.predicted
    is_ours, _ = match_greedily(predicted, ours.matching.predicted, kind.overlap, _SAME_PREDICTION)
    has_no_other: Mask = predicted.count(is_ours) == predicted.counts
    return theirs.predictions.was_read & has_no_other
