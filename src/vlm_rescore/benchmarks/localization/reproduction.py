"""The search for the rule that reproduces a file's per-row scores, which explains why they differ from ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vlm_rescore.benchmarks.localization.differences import (
    Differences,
    causes_if_reproduced,
    describe_convention,
    is_too_little_evidence,
    unreadable_formats,
)
from vlm_rescore.benchmarks.localization.list_reproduction import explain_list_differences
from vlm_rescore.benchmarks.localization.script_predictions import ScriptParsing
from vlm_rescore.core.arrays import Mask
from vlm_rescore.core.audit_records import DisagreementCause
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.boxes import Boxes, as_boxes, as_pixels, as_xyxy, centres, is_box
from vlm_rescore.grounding.conventions import ANY_SYNTAX
from vlm_rescore.grounding.grading import Grades, TargetKind
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_THRESHOLDS = (0.5, 0.25, 0.3, 0.7, 0.75, 0.9, 0.1, 0.4, 0.6, 0.8)
_LONGEST_SEARCHED = 20_000
_STRICTER, _EXACT, _MORE_LENIENT = -1, 0, 1
"""The values of the slack with which a criterion for a hit is applied."""


class _Placement(NamedTuple):
    """The positions on the image that a script may have given the answers."""

    pixels: Boxes
    name: str
    """The description of this placement, for messages."""
    uses_other_numbers: Mask
    """The rows for which it uses other numbers of the reply than we do."""
    is_from_reply: Mask
    """The rows for which the numbers are known to come from the reply."""


class _Criterion(NamedTuple):
    """A criterion by which a script may have counted hits."""

    name: str
    hits: Callable[[Boxes, int], Mask]
    """A function from predictions and a slack to hits. A slack of -1 is slightly stricter, and 1 more lenient."""


class _Rule(NamedTuple):
    """A placement and a criterion, and how well they reproduce the reported scores."""

    placement: _Placement
    criterion: _Criterion
    unread: Mask
    """The rows whose answers the script did not read."""
    hits: Mask
    is_rounded: Mask
    """The rows that it gets wrong only because they are on the threshold."""
    errors: int
    """The number of other rows that it gets wrong."""


def explain_differences(
    kind: TargetKind, saved: SavedAnswers, our_grades: Grades, script: ScriptParsing | None
) -> Differences:
    """Return the cause for each row whose reported score differs from our grade.

    The causes come from the scoring rule that best reproduces the evaluation script's hits. If the evidence for that
    rule is weak, every such row is `unexplained`.
    """
    if isinstance(kind, ListKind):
        return explain_list_differences(kind, saved, our_grades)
    reported, targets = saved.reported, saved.examples.targets
    assert reported
    differing = np.flatnonzero(reported.hit != our_grades.correct).tolist()
    if not differing:
        return Differences()
    rule = _best_rule(kind, saved, our_grades, script)
    has_saved_predictions = script is not None or saved.script_predictions is not None
    if not has_saved_predictions and is_too_little_evidence(reported.hit, rule.errors):
        return Differences(dict.fromkeys(differing, "unexplained"))
    causes = _causes_by_row(differing, rule, reported.hit, kind, targets, our_grades)
    details: dict[DisagreementCause, str] = {
        "other_metric": f"{rule.criterion.name} instead of {kind.criterion}",
        "other_frame": rule.placement.name,
    }
    return causes_if_reproduced(causes, details, rule.errors, len(targets))


def _causes_by_row(
    rows: list[int], rule: _Rule, reported_hits: Mask, kind: TargetKind, targets: Targets, our_grades: Grades
) -> dict[int, DisagreementCause]:
    """Return why an evaluation script scored each of `rows` differently from us, if `rule` is how it scored.

    The cause is the first step at which the script departs from us: reading the answer, choosing its numbers, testing
    for a hit, or converting the numbers to pixels.
    """
    script_pixels = rule.placement.pixels
    script_hits_by_our_test = kind.overlap_in_image(script_pixels, targets) >= kind.threshold
    is_within_a_pixel_of_ours = np.abs(centres(script_pixels) - centres(our_grades.in_image)).max(axis=0) <= 1

    def cause(row: int) -> DisagreementCause:
        if rule.hits[row] != reported_hits[row]:  # The rule fails to reproduce this row.
            return "rounding" if rule.is_rounded[row] else "unexplained"
        if rule.unread[row]:
            return "unread_answer"
        if rule.placement.uses_other_numbers[row]:
            return "other_answer"
        if script_hits_by_our_test[row] == our_grades.correct[row]:  # With our test, the script would agree with us.
            return "other_metric"
        # What remains is the prediction's position. That shows another frame only if it came from the reply's numbers.
        if not rule.placement.is_from_reply[row]:
            return "unexplained"
        return "rounding" if is_within_a_pixel_of_ours[row] else "other_frame"

    return {row: cause(row) for row in rows}


def _best_rule(kind: TargetKind, saved: SavedAnswers, our_grades: Grades, script: ScriptParsing | None) -> _Rule:
    """Return the scoring rule that best reproduces the reported hits. Between equals, the one most like ours wins."""
    best = None
    for rule in _rules(kind, saved, our_grades, script):
        # Of two rules that are both within rounding, the one that needs less of it is the script's.
        if best is None or (rule.errors, rule.is_rounded.sum()) < (best.errors, best.is_rounded.sum()):
            best = rule
        if not best.errors and not best.is_rounded.any():
            break
    assert best
    return best


def _rules(kind: TargetKind, saved: SavedAnswers, our_grades: Grades, script: ScriptParsing | None) -> Iterator[_Rule]:
    """Yield each scoring rule that the evaluation script may have used, starting with those most like ours.

    A rule combines a placement, which gives each answer's position in pixels, with a criterion for a hit.
    """
    for placement in _placements(kind, saved, our_grades, script):
        for criterion in _criteria(kind, saved):
            yield _try_rule(placement, criterion, saved, script)


def _try_rule(placement: _Placement, criterion: _Criterion, saved: SavedAnswers, script: ScriptParsing | None) -> _Rule:
    """Grade the placed answers by `criterion`, and return how well that reproduces an evaluation script's hits.

    An answer that the script did not read is a miss. A mismatch with the reported hits is an error, unless rounding
    explains it.
    """
    reported = saved.reported
    assert reported
    unread = ~is_box(placement.pixels)
    if reported.unread is not None:
        unread |= reported.unread
    if script:
        unread |= ~is_box(script.pixels)
    hits = criterion.hits(placement.pixels, _EXACT) & ~unread
    if script is None and saved.script_predictions is None:
        # Without saved predictions, only the reported hits show which formats the script could not parse.
        unread = unread | unreadable_formats(saved, hits)
        hits &= ~unread
    is_mismatch = hits != reported.hit
    is_read_mismatch = is_mismatch & ~unread
    is_rounded = np.zeros_like(is_mismatch)
    if is_read_mismatch.any():
        # A mismatch is due to rounding if a slightly more lenient and a slightly stricter test disagree.
        is_borderline = criterion.hits(placement.pixels, _MORE_LENIENT) != criterion.hits(placement.pixels, _STRICTER)
        is_rounded = is_read_mismatch & is_borderline
    errors = int(np.count_nonzero(is_mismatch & ~is_rounded))
    return _Rule(placement, criterion, unread, hits, is_rounded, errors)


def _placements(
    kind: TargetKind, saved: SavedAnswers, our_grades: Grades, script: ScriptParsing | None
) -> Iterator[_Placement]:
    """Yield each way in which the evaluation script may have converted the answers to pixels of the image.

    These are its saved predictions, ours, and the answers' numbers on each common scale. If it saved no predictions,
    the first numbers of each whole reply, including its reasoning, are tried too.
    """
    targets = saved.examples.targets
    all_rows, no_rows = np.ones(len(targets), bool), np.zeros(len(targets), bool)
    final_numbers = kind.parse(saved.answers, ANY_SYNTAX).numbers
    if script:
        # The script may have taken other numbers than our final answer: earlier ones, such as a draft, or later ones.
        # Later ones count only if nearly all of its predictions can be traced to the text.
        uses_other_numbers = script.earlier_numbers | (script.later_numbers & script.follows_the_text)
        name = _describe_conversion(script, final_numbers)
        yield _Placement(script.pixels, name, uses_other_numbers, is_from_reply=script.same_numbers)
    # Our own conversion needs no description, so its name is empty.
    yield _Placement(our_grades.in_image, name="", uses_other_numbers=no_rows, is_from_reply=all_rows)
    for name, pixels in _on_each_scale(final_numbers, targets):
        yield _Placement(pixels, name, uses_other_numbers=no_rows, is_from_reply=all_rows)
    if script is None and saved.script_predictions is None:
        yield from _placements_of_first_numbers(saved, final_numbers, our_grades.in_image)


def _placements_of_first_numbers(saved: SavedAnswers, final: Boxes, our_pixels: Boxes) -> Iterator[_Placement]:
    """Yield the boxes that a script would have scored if it took the first numbers of a reply for its answer.

    Those numbers are often a draft in the reasoning. `final` has the numbers of the real answers, and `our_pixels` the
    boxes that we made of them. The first numbers are converted with our scale, and then with each common scale.
    """
    matches = (syntax.first_point_or_box(text[:_LONGEST_SEARCHED]) for text in saved.answers.texts)
    first = as_boxes([match[0] if match else syntax.NO_NUMBERS for match in matches])
    is_other = is_box(first) & (first != final).any(axis=0)
    if not is_other.any():
        return
    with np.errstate(all="ignore"):
        our_scale = np.tile(centres(our_pixels) / centres(final), (2, 1))
        scaled_as_ours = np.where(is_other, first * our_scale, our_pixels)
    all_rows = np.ones(len(is_other), bool)
    # Our own scale needs no description, so its name is empty.
    for name, pixels in [("", scaled_as_ours), *_on_each_scale(first, saved.examples.targets)]:
        yield _Placement(pixels, name, is_other, all_rows)


def _describe_conversion(script: ScriptParsing, numbers: Boxes) -> str:
    """Return the words that complete "the evaluation script took ...", for how it converted the answers' `numbers`."""
    if script.conversion:
        convention = script.conversion.convention.name
        if convention == "pixels":  # Pixels of the original image would have needed no conversion.
            return "the coordinates to be pixels of a resized image"
        return describe_convention(convention)
    # The script applied no known decoding, so it either kept the numbers or scaled them in some other way.
    shifts_in_pixels = np.abs(centres(script.pixels) - centres(numbers))[:, script.same_numbers]
    kept_the_numbers = shifts_in_pixels.max(initial=0) <= 1.5  # Scripts round their predictions.
    return describe_convention("pixels") if kept_the_numbers else "the coordinates to be on another scale"


def _on_each_scale(numbers: Boxes, targets: Targets) -> Iterator[tuple[str, Boxes]]:
    """Yield the numbers converted to pixels from each common scale, with the description of that scale."""
    yield describe_convention("pixels"), numbers
    yield describe_convention("1"), as_pixels(numbers, targets.sizes)
    yield describe_convention("1000"), as_pixels(numbers / 1000, targets.sizes)


def _criteria(kind: TargetKind, saved: SavedAnswers) -> Iterator[_Criterion]:
    """Yield our criterion for a hit, and then the others that evaluation scripts use.

    Those are IoU at other thresholds, a point in the target, and our own test against misread ground truth.
    """
    targets = saved.examples.targets

    def in_target(pixels: Boxes, slack: int) -> Mask:
        """Return whether each point is in its target. A `slack` tests for near misses and for narrow hits."""
        if slack == _EXACT:  # The exact test also handles targets that are polygons or absent from the image.
            return PointKind().overlap_in_image(pixels, targets) > 0
        return PointKind().hits(pixels, targets.boxes, slack)  # The slack slightly grows or shrinks the target's box.

    box_kinds = [BoxKind(threshold) for threshold in _THRESHOLDS]
    criteria = [_criterion_of_kind(box_kind.criterion, box_kind, targets.boxes) for box_kind in box_kinds]
    criteria.append(_Criterion(PointKind().criterion, in_target))
    our_name = kind.criterion
    yield from (criterion for criterion in criteria if criterion.name == our_name)
    yield from (criterion for criterion in criteria if criterion.name != our_name)
    for mistake, boxes in _misread_ground_truth(targets).items():
        yield _criterion_of_kind(f"a test that reads {mistake}", kind, boxes)


def _misread_ground_truth(targets: Targets) -> dict[str, Boxes]:
    """Return the boxes that a script gets if it mistakes the format of the ground truth, by the mistake."""
    as_xywh = np.concatenate([targets.boxes[:2], targets.boxes[2:] - targets.boxes[:2]])
    mistaken = {
        "xyxy ground truth as xywh": as_xyxy(targets.boxes, "xywh"),
        "xywh ground truth as xyxy": as_xywh,
    }
    if targets.polygons:
        written = targets.boxes.copy()
        for row, polygon in targets.polygons.items():
            written[:, row] = polygon[:, :2].T.reshape(4)  # its first two corners
        is_polygon = np.isin(np.arange(len(targets)), list(targets.polygons))
        mistaken["polygons as xyxy boxes"] = written
        mistaken["polygons as xywh boxes"] = np.where(is_polygon, as_xyxy(written, "xywh"), written)
    return mistaken


def _criterion_of_kind(name: str, kind: TargetKind, truth: Boxes) -> _Criterion:
    """Return the criterion of a kind of target against these ground-truth boxes."""
    return _Criterion(name, lambda pixels, slack: kind.hits(pixels, truth, slack))
