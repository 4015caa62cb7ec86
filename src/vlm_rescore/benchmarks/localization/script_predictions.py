"""How a script got its saved predictions from the model's text, told by comparing the two."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
"""In pixels. Scripts round their predictions."""
_NEARLY_ALL = 0.95
_LONGEST_SEARCHED = 20_000

_Conversion = Callable[[Boxes, Indices], Boxes]
"""From the numbers of some rows to pixels."""


@dataclass(frozen=True)
class ScriptUse:
    pixels: Boxes
    """The script's predictions on the image."""
    same_numbers: Mask
    """The rows for which it took the numbers that we take."""
    earlier_numbers: Mask
    """The rows for which it took numbers that stand before the final answer, such as a draft in the reasoning."""
    later_numbers: Mask
    conversion: Decoding | None
    """The known decoding that it applied, if it did anything to the numbers."""

    @property
    def follows_the_text(self) -> bool:
        """Whether the text holds the final answer. It does not where a method crops and asks again, or votes."""
        has_prediction = is_box(self.pixels) & (self.pixels.max(axis=0) > 0)
        from_the_text = has_prediction & (self.same_numbers | self.earlier_numbers)
        return bool(np.count_nonzero(from_the_text) >= _NEARLY_ALL * np.count_nonzero(has_prediction))


def script_use(kind: TargetKind, saved: SavedAnswers) -> ScriptUse | None:
    """Return None unless the file has both the model's text and the script's predictions, one for each row."""
    predictions, targets = (
        saved.script_predictions or (saved.reported and saved.reported.predictions),
        saved.examples.targets,
    )
    if not predictions or not saved.has_text or predictions.listed:
        return None
    parsed, pixels = kind.parse(saved.answers, ANY_SYNTAX), _on_the_image(kind, predictions, targets)
    are_points = bool((pixels[:2] == pixels[2:])[:, is_box(pixels)].all())
    tolerance = _TOLERANCE + (
        0.0006 * targets.sizes.max(axis=0) if predictions.are_fractions else np.zeros(len(targets))
    )
    far_corners = np.tile(targets.sizes, (2, 1))

    def matches(convert: _Conversion, numbers: Boxes, rows: Indices) -> Mask:
        ours, theirs, sizes = convert(numbers, rows), pixels.take(rows, axis=1), far_corners.take(rows, axis=1)
        if are_points:
            ours = np.tile(centres(ours), (2, 1))
        is_near: Mask = (np.abs(ours.clip(0, sizes) - theirs.clip(0, sizes)) <= tolerance[rows]).all(axis=0)
        return is_near

    everyone, uses, elsewhere = np.arange(len(targets)), [], None
    for decoding, convert in _conversions(parsed, pixels, saved, are_points=are_points):
        same = matches(convert, parsed.numbers, everyone)
        uses.append((np.count_nonzero(same), decoding, convert, same))
        if uses[-1][0] >= 0.98 * np.count_nonzero(is_box(pixels)):
            break
    found = []
    for _, decoding, convert, same in sorted(uses, key=lambda use: -use[0]):
        elsewhere = elsewhere or _NumbersInTexts(saved.answers, parsed, np.flatnonzero(is_box(pixels) & ~same))
        is_theirs = matches(convert, elsewhere.numbers, elsewhere.rows) & ~same[elsewhere.rows]
        earlier, later = np.zeros((2, len(targets)), bool)
        earlier[elsewhere.rows[is_theirs & elsewhere.is_earlier]] = True
        later[elsewhere.rows[is_theirs & ~elsewhere.is_earlier]] = True
        found.append(ScriptUse(pixels, same, earlier, later & ~earlier, decoding))
        if found[-1].follows_the_text:
            return found[-1]
    return ScriptUse(pixels, found[0].same_numbers, found[0].earlier_numbers, found[0].later_numbers, None)


def _on_the_image(kind: TargetKind, predictions: ScriptPredictions, targets: Targets) -> Boxes:
    """Return the predictions in pixels. The formats that they may be in differ so much that the right one is plain."""
    placements = [
        _applying(decoding, targets.sizes)(predictions.numbers, np.arange(len(targets)))
        for decoding in predictions.decodings
    ]
    return (
        max(placements, key=lambda pixels: kind.overlap(pixels, targets.boxes).sum())
        if len(placements) > 1
        else placements[0]
    )


def _conversions(
    parsed: ParsedNumbers, pixels: Boxes, saved: SavedAnswers, *, are_points: bool
) -> Iterator[tuple[Decoding | None, _Conversion]]:
    """Yield what a script may have done to the numbers, the likeliest first."""
    targets = saved.examples.targets
    yield None, lambda numbers, _: numbers
    known = script_decoding.conversion(parsed, centres(pixels) if are_points else pixels, targets, saved.hints.model)
    decodings = [known.decoding] if known and not known.decoding.is_in_image_pixels else []
    for decoding in (*decodings, Decoding.named("resize-naive", "1000"), Decoding.named("resize-naive", "1")):
        yield decoding, _applying(decoding, targets.sizes)
    scales = _scales_by_image_size(parsed.numbers, pixels, targets, are_points=are_points)
    yield None, lambda numbers, rows: numbers * np.tile(scales[:, rows], (2, 1))


def _applying(decoding: Decoding, sizes: Sizes) -> _Conversion:
    def convert(numbers: Boxes, rows: Indices) -> Boxes:
        if (order := decoding.convention.order) != "xyxy":
            is_point = (numbers[:2] == numbers[2:]).all(axis=0) & (order != "yxyx")
            numbers = np.where(is_point, numbers, as_xyxy(numbers, order))
        if decoding.is_in_image_pixels and not decoding.limits.choices:
            return numbers
        image_sizes = sizes.take(rows, axis=1)
        fractions = decoding.to_fractions(numbers, decoding.limits.resize(image_sizes), np.zeros(len(rows), bool))
        return as_pixels(fractions, image_sizes)

    return convert


def _scales_by_image_size(said: Boxes, pixels: Boxes, targets: Targets, *, are_points: bool) -> Floats:
    """Return the factors by which a script scaled each axis, which are the same for images of one size."""
    if are_points:
        said, pixels = centres(said), pixels[:2]
    scales, groups = np.full(targets.sizes.shape, np.nan), targets.size_groups
    for rows in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        for axis in (0, 1):
            before, after = said[axis::2, rows].ravel(), pixels[axis::2, rows].ravel()
            is_usable = (before > 0) & (after > 0)
            before, after = before[is_usable], after[is_usable]
            if len(before) > 1:  # a single number fits any factor
                order = np.argsort(after / before)
                middle = order[np.searchsorted(np.cumsum(before[order]), before.sum() / 2)]  # large ones are more exact
                scales[axis, rows] = after[middle] / before[middle]
    return scales


class _NumbersInTexts:
    """Every two and every four numbers in a row, in some of the answers."""

    def __init__(self, answers: Answers, parsed: ParsedNumbers, rows: Indices) -> None:
        found: list[tuple[float, ...]] = []
        for row in rows.tolist():
            text = answers.texts[row][-_LONGEST_SEARCHED:]
            numbers, ours = list(map(float, _NUMBER.findall(text))), parsed.numbers[:2, row].tolist()
            places = [place for place in range(len(numbers)) if numbers[place : place + 2] == ours]
            final = places[-1] if places else len(numbers) - len(_NUMBER.findall(final_part(text)))
            for place in range(len(numbers) - 1):
                two, four = numbers[place : place + 2], numbers[place : place + 4]
                found += [(row, place < final, *window) for window in (two * 2, four) if len(window) == 4]
        table = np.array(found, float).reshape(-1, 6).T
        self.rows, self.is_earlier, self.numbers = table[0].astype(np.intp), table[1].astype(bool), table[2:]
