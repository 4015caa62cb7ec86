"""What `reproduction.py` does, for answers that are lists: the rules are graded whole, and not box by box."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vlm_rescore.benchmarks.localization.differences import (
    Differences,
    if_reproduced,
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
"""In IoU. Scripts round their predictions, and cut them off at the edge."""
_ROUNDING = 0.006


class _Rule(NamedTuple):
    grades: Grades
    """Of what the script may have taken each answer to be."""
    test: str
    hits: Mask
    unread: Mask
    errors: int


def explain_list_differences(kind: ListKind, saved: SavedAnswers, ours: Grades) -> Differences:
    reported, predictions = saved.reported, saved.script_predictions
    assert reported
    differing = np.flatnonzero(reported.hit != ours.correct).tolist()
    if not differing:
        return Differences()
    rule = min(_rules(kind, saved, ours), key=lambda rule: rule.errors)
    if predictions is None and is_too_little_evidence(reported.hit, rule.errors):
        return Differences(dict.fromkeys(differing, "unexplained"))
    is_in_our_units = _are_among(kind, rule.grades, ours)
    in_other_units = {
        decoding.convention.name: _are_among(kind, rule.grades, grades) & ~is_in_our_units
        for decoding, grades in _in_plain_units(kind, saved)
    }
    units = max(in_other_units, key=lambda name: in_other_units[name].sum())
    is_on_the_edge = np.abs(rule.grades.overlap - kind.threshold) <= _ROUNDING

    def cause(row: int) -> DisagreementCause:
        if rule.hits[row] != reported.hit[row]:
            return "rounding" if is_on_the_edge[row] and kind.threshold < 1 else "unexplained"
        if rule.unread[row]:
            return "unread_answer"
        if rule.grades.correct[row] == ours.correct[row]:
            return "other_metric"
        if is_in_our_units[row]:
            assert ours.matching
            assert rule.grades.matching
            has_as_many = ours.matching.predicted.counts[row] == rule.grades.matching.predicted.counts[row]
            is_alike = has_as_many and abs(ours.overlap[row] - rule.grades.overlap[row]) < 1 - _SAME_PREDICTION
            return "rounding" if is_alike else "other_answer"
        return "other_frame" if in_other_units[units][row] else "unexplained"

    scale = f"on the scale {units}" if units.isdecimal() else f"as {units}"
    details: dict[DisagreementCause, str] = {
        "other_metric": f"{rule.test} instead of {kind.test}",
        "other_frame": f"the numbers {scale}",
    }
    return if_reproduced({row: cause(row) for row in differing}, details, rule.errors, len(reported.hit))


def predictions_follow_the_text(kind: ListKind, saved: SavedAnswers, likeliest: Decoding | None) -> bool:
    """Return whether most of a script's predictions are among the numbers of the text, in some units."""
    of_the_text = [grades for _, grades in _in_plain_units(kind, saved)]
    if likeliest and likeliest.frame and saved.can_place(likeliest):
        of_the_text.append(kind.grade(saved.answers, likeliest, saved.examples.targets))
    return any(
        2 * np.count_nonzero(_are_among(kind, theirs, ours)) >= np.count_nonzero(theirs.predictions.was_read)
        for theirs in _of_the_script(kind, saved)
        for ours in of_the_text
    )


def _rules(kind: ListKind, saved: SavedAnswers, ours: Grades) -> Iterator[_Rule]:
    """Yield the rules that a script may have followed, with those most like ours first."""
    reported, truth = saved.reported, saved.examples.targets.members
    assert reported
    assert truth
    of_the_script = list(_of_the_script(kind, saved))
    for grades in of_the_script or [ours, *(grades for _, grades in _in_plain_units(kind, saved))]:
        assert grades.matching
        for test, hits in {kind.test: grades.correct, **kind.other_tests(grades.matching, truth)}.items():
            unread = ~grades.predictions.was_read
            if of_the_script:  # an empty list is also what a script saves where it read nothing
                unread |= (grades.matching.predicted.counts == 0) & ours.predictions.parsed.found
            else:
                unread |= unreadable_formats(saved, hits)
            own = hits if of_the_script else hits & ~unread
            yield _Rule(grades, test, own, unread, int(np.count_nonzero(own != reported.hit)))


def _of_the_script(kind: ListKind, saved: SavedAnswers) -> Iterator[Grades]:
    predictions = saved.script_predictions
    for decoding in filter(saved.can_place, predictions.decodings if predictions else ()):
        assert predictions
        yield kind.grade(predictions.answers, decoding, saved.examples.targets)


def _in_plain_units(kind: ListKind, saved: SavedAnswers) -> Iterator[tuple[Decoding, Grades]]:
    for decoding in filter(saved.can_place, kind.plain_decodings()):
        yield decoding, kind.grade(saved.answers, decoding, saved.examples.targets)


def _are_among(kind: ListKind, theirs: Grades, ours: Grades) -> Mask:
    """Return the rows for which they have predictions, and each of them is also one of ours."""
    assert theirs.matching
    assert ours.matching
    predicted: Shapes = theirs.matching.predicted
    is_ours, _ = match_greedily(predicted, ours.matching.predicted, kind.overlap, _SAME_PREDICTION)
    has_no_other: Mask = predicted.count(is_ours) == predicted.counts
    return theirs.predictions.was_read & has_no_other
