"""Finding how an evaluation script got its saved predictions from the model's text, by comparing the two."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.grounding import script_decoding
from vlm_rescore.grounding.answers import Answers, ParsedNumbers, final_part
from vlm_rescore.grounding.boxes import Boxes, Sizes, as_pixels, as_xyxy, centres, is_box
from vlm_rescore.grounding.conventions import ANY_SYNTAX
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.harnesses.saved_answers import SavedAnswers, ScriptPredictions

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_TOLERANCE = 1.5
"""How many pixels a matching prediction may be off, since scripts round their predictions."""
_NEARLY_ALL = 0.95
_LONGEST_SEARCHED = 20_000

_Conversion = Callable[[Boxes, Indices], Boxes]
"""A function that converts the numbers of some rows to pixels."""


@dataclass(frozen=True)
class ScriptParsing:
    """Which numbers of each reply a script took, and how it converted them to its saved predictions."""

    pixels: Boxes
    """The script's predictions, in pixels of the original image."""
    same_numbers: Mask
    """The rows for which it took the numbers that we take."""
    earlier_numbers: Mask
    """The rows for which it took numbers that stand before the final answer, such as a draft in the reasoning."""
    later_numbers: Mask
    """The rows for which it took other numbers that stand in or after the final answer."""
    conversion: Decoding | None
    """The known decoding that it applied, if it did anything to the numbers."""

    @property
    def follows_the_text(self) -> bool:
        """Whether nearly all saved predictions come from the reply's final answer, or from numbers before it.

        This is false for a method that crops and asks again, or that votes among several replies.
        """
        # A box without any positive coordinate, such as all zeros, counts as no prediction.
        has_prediction = is_box(self.pixels) & (self.pixels.max(axis=0) > 0)
        from_the_text = has_prediction & (self.same_numbers | self.earlier_numbers)
        return bool(np.count_nonzero(from_the_text) >= _NEARLY_ALL * np.count_nonzero(has_prediction))


class _Attempt(NamedTuple):
    """A conversion that was tried on the numbers that we take from each reply."""

    decoding: Decoding | None
    convert: _Conversion
    is_match: Mask
    """The rows for which it gives the script's saved prediction."""


class _SavedPredictions:
    """The predictions that a script saved, in pixels of the original image, for comparison with converted numbers."""

    def __init__(self, kind: TargetKind, predictions: ScriptPredictions, targets: Targets) -> None:
        """Convert the predictions to pixels, and set how many pixels a match may be off in each row."""
        self.pixels = pixels = _on_the_image(kind, predictions, targets)
        # A point is stored as a box whose two corners are equal.
        self.are_points = bool((pixels[:2] == pixels[2:])[:, is_box(pixels)].all())
        self._tolerance = np.full(len(targets), _TOLERANCE)
        if predictions.are_fractions:  # rounding these to three decimals moves them by up to 0.0005 of the image
            self._tolerance += 0.0006 * targets.sizes.max(axis=0)
        self._far_corners = np.tile(targets.sizes, (2, 1))

    def matches(self, convert: _Conversion, numbers: Boxes, rows: Indices) -> Mask:
        """Return whether each set of numbers, once converted, is its row's saved prediction, both cut to the image."""
        converted = convert(numbers, rows)
        if self.are_points:
            converted = np.tile(centres(converted), (2, 1))
        expected, sizes = self.pixels.take(rows, axis=1), self._far_corners.take(rows, axis=1)
        errors = np.abs(converted.clip(0, sizes) - expected.clip(0, sizes))
        is_near: Mask = (errors <= self._tolerance[rows]).all(axis=0)
        return is_near


def find_script_parsing(kind: TargetKind, saved: SavedAnswers) -> ScriptParsing | None:
    """Return which numbers of each reply the evaluation script took, and how it converted them to its predictions.

    The first conversion that accounts for nearly all predictions is returned. Failing that, the result has the matches
    of the best one, and its `conversion` is None.

    None is returned if the file lacks the replies or the predictions, or saves a list of predictions for each row.
    """
    predictions = saved.script_predictions or (saved.reported and saved.reported.predictions)
    if not predictions or not saved.has_text or predictions.listed:
        return None
    final_answers = kind.parse(saved.answers, ANY_SYNTAX)
    expected = _SavedPredictions(kind, predictions, saved.examples.targets)
    attempts = _try_conversions(final_answers, expected, saved)

    # Where even the best conversion does not match, the script may have taken other numbers of the reply.
    unmatched_rows = np.flatnonzero(is_box(expected.pixels) & ~attempts[0].is_match)
    other_numbers = _NumbersInTexts(saved.answers, final_answers, unmatched_rows)
    parsings = []
    for attempt in attempts:
        parsing = _match_other_numbers(attempt, other_numbers, expected)
        if parsing.follows_the_text:
            return parsing
        parsings.append(parsing)
    return replace(parsings[0], conversion=None)


def _try_conversions(final_answers: ParsedNumbers, expected: _SavedPredictions, saved: SavedAnswers) -> list[_Attempt]:
    """Try conversions on the final answers until one reproduces 98% of a script's saved predictions.

    Return all the attempts, starting with the one that reproduces the most.
    """
    all_rows, attempts = np.arange(len(saved.examples.targets)), []
    for decoding, convert in _conversions(final_answers, expected.pixels, saved, are_points=expected.are_points):
        is_match = expected.matches(convert, final_answers.numbers, all_rows)
        attempts.append(_Attempt(decoding, convert, is_match))
        if np.count_nonzero(is_match) >= 0.98 * np.count_nonzero(is_box(expected.pixels)):
            break
    return sorted(attempts, key=lambda attempt: -np.count_nonzero(attempt.is_match))


def _match_other_numbers(attempt: _Attempt, runs: _NumbersInTexts, expected: _SavedPredictions) -> ScriptParsing:
    """Return which numbers of each reply give the script's saved prediction under the attempt's conversion.

    `runs` lists runs of consecutive numbers in the replies, several for each row. The final answer takes precedence,
    then a run that starts before it, and then any later run.
    """
    decoding, convert, from_final_answer = attempt
    run_matches = expected.matches(convert, runs.numbers, runs.rows) & ~from_final_answer[runs.rows]
    from_earlier, from_later = np.zeros((2, len(from_final_answer)), bool)
    from_earlier[runs.rows[run_matches & runs.is_earlier]] = True
    from_later[runs.rows[run_matches & ~runs.is_earlier]] = True
    return ScriptParsing(expected.pixels, from_final_answer, from_earlier, from_later & ~from_earlier, decoding)


def _on_the_image(kind: TargetKind, predictions: ScriptPredictions, targets: Targets) -> Boxes:
    """Return the predictions in pixels, in whichever of their possible formats overlaps the ground truth most."""
    placements = [
        _as_conversion(decoding, targets.sizes)(predictions.numbers, np.arange(len(targets)))
        for decoding in predictions.decodings
    ]
    if len(placements) == 1:
        return placements[0]
    return max(placements, key=lambda pixels: kind.overlap(pixels, targets.boxes).sum())


def _conversions(
    parsed: ParsedNumbers, pixels: Boxes, saved: SavedAnswers, *, are_points: bool
) -> Iterator[tuple[Decoding | None, _Conversion]]:
    """Yield the ways in which a script may have converted the numbers to `pixels`, each with its decoding if any.

    The likeliest come first: no change, the known decoding that reproduces the most, scaling from 0..1000 or 0..1, and
    factors estimated for each image size.
    """
    targets = saved.examples.targets
    yield None, lambda numbers, _: numbers
    known = script_decoding.conversion(parsed, centres(pixels) if are_points else pixels, targets, saved.hints.model)
    decodings = [known.decoding] if known and not known.decoding.is_in_image_pixels else []
    for decoding in (*decodings, Decoding.named("resize-naive", "1000"), Decoding.named("resize-naive", "1")):
        yield decoding, _as_conversion(decoding, targets.sizes)
    scales = _scales_by_image_size(parsed.numbers, pixels, targets, are_points=are_points)
    yield None, lambda numbers, rows: numbers * np.tile(scales[:, rows], (2, 1))


def _as_conversion(decoding: Decoding, sizes: Sizes) -> _Conversion:
    """Return the conversion that applies this decoding on the whole image."""

    def convert(numbers: Boxes, rows: Indices) -> Boxes:
        if (order := decoding.convention.order) != "xyxy":
            # A point has no width and height to convert, so it changes only if the order swaps its axes.
            is_point = (numbers[:2] == numbers[2:]).all(axis=0)
            is_unchanged = is_point & (order != "yxyx")
            numbers = np.where(is_unchanged, numbers, as_xyxy(numbers, order))
        if decoding.is_in_image_pixels and not decoding.limits.choices:  # no scale factor is set
            return numbers
        image_sizes = sizes.take(rows, axis=1)
        seen_sizes = decoding.limits.resize(image_sizes)
        fractions = decoding.to_fractions(numbers, seen_sizes, are_percentages=np.zeros(len(rows), bool))
        return as_pixels(fractions, image_sizes)

    return convert


def _scales_by_image_size(answered: Boxes, pixels: Boxes, targets: Targets, *, are_points: bool) -> Floats:
    """Return each row's x and y factors by which a script scaled the `answered` numbers to its `pixels`.

    Images of one size share their factors, which are NaN if there are too few numbers to estimate them.
    """
    if are_points:
        answered, pixels = centres(answered), pixels[:2]
    scales, groups = np.full(targets.sizes.shape, np.nan), targets.size_groups
    rows_by_size, group_ends = np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))
    for rows in np.split(rows_by_size, group_ends[:-1]):
        for axis in (0, 1):
            before, after = answered[axis::2, rows].ravel(), pixels[axis::2, rows].ravel()
            is_usable = (before > 0) & (after > 0)
            before, after = before[is_usable], after[is_usable]
            if len(before) > 1:  # a single number fits any factor
                # The median ratio is weighted by magnitude, because rounding affects large numbers less.
                order = np.argsort(after / before)
                middle = order[np.searchsorted(np.cumsum(before[order]), before.sum() / 2)]
                scales[axis, rows] = after[middle] / before[middle]
    return scales


class _NumbersInTexts:
    """Every run of two or four consecutive numbers in some of the answers, and whether it precedes the final answer."""

    def __init__(self, answers: Answers, parsed: ParsedNumbers, rows: Indices) -> None:
        """Collect every run of two or four numbers in these rows' replies, as a point or box that a script may take.

        Each run has its four coordinates in `numbers`, its row in `rows`, and in `is_earlier` whether it starts before
        the final answer.
        """
        windows: list[tuple[float, ...]] = []
        for row in rows.tolist():
            text = answers.texts[row][-_LONGEST_SEARCHED:]
            numbers, first_pair = list(map(float, _NUMBER.findall(text))), parsed.numbers[:2, row].tolist()
            # `final` is the position among `numbers` at which the final answer starts: the last place where the parsed
            # coordinates occur, or else the start of the final part of the reply.
            starts = [start for start in range(len(numbers)) if numbers[start : start + 2] == first_pair]
            final = starts[-1] if starts else len(numbers) - len(_NUMBER.findall(final_part(text)))
            for start in range(len(numbers) - 1):
                two, four = numbers[start : start + 2], numbers[start : start + 4]
                # A point is written as a box, with its two numbers twice.
                windows += [(row, start < final, *window) for window in (two * 2, four) if len(window) == 4]
        table = np.array(windows, float).reshape(-1, 6).T  # the row, whether it is earlier, and four coordinates
        self.rows, self.is_earlier, self.numbers = table[0].astype(np.intp), table[1].astype(bool), table[2:]
