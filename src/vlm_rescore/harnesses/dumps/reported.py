"""Reading what a lab's script saved beside the answers: its predictions, per-row scores and overall score."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Mask
from vlm_rescore.datasets.true_shapes import as_number_rows, number_lists
from vlm_rescore.grounding.boxes import Boxes
from vlm_rescore.harnesses.saved_answers import ReportedScores
from vlm_rescore.storage.user_tables.table import plain
from vlm_rescore.storage.user_tables.text_columns import as_text

_UNPARSED = "wrong_format"
_HITS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "correct", "right", "hit", "success"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "wrong", "incorrect", "miss", "fail", "error", "", _UNPARSED), False),
}
_OVERALL_SCORE = re.compile(
    r"(?:(?:metrics?|summary|overall|results?|scores?|stats)\.)*(?:overall_|action_)?acc(?:uracy)?(?:\W?0\.50?)?"
)


def as_hit(value: object) -> bool | None:
    """Return whether a per-row score means a hit, or None if it means neither a hit nor a miss."""
    return _HITS.get("" if value is None else str(value).strip().lower())


def predicted_numbers(values: Sequence[Any]) -> Boxes:
    """Return each row's first box or point, as written. A point is a box of no size, and NaN means none."""
    numbers = as_number_rows(values)
    if numbers is None or numbers.shape[1] not in (2, 4):
        numbers = np.array(list(map(_first_box_or_point, values)), float).reshape(-1, 4)
    repeats = 4 // numbers.shape[1]  # A point (x, y) is repeated to give the box (x, y, x, y).
    boxes: Boxes = np.tile(numbers, (1, repeats)).T.copy()
    boxes[:, (boxes == 0).all(axis=0) | ~np.isfinite(boxes).all(axis=0)] = np.nan  # Scripts write zeros for no answer.
    return boxes


def listed_predictions(values: Sequence[Any]) -> pl.Series:
    """Return each row's predictions as the text of a JSON list. A row without any prediction gets empty text."""

    def as_json(lists: list[list[float]] | None) -> str:
        return "" if lists is None else json.dumps([[round(number, 4) for number in numbers] for numbers in lists])

    return pl.Series([as_json(number_lists(value)) if value != "" else "" for value in values], dtype=pl.String)


def _first_box_or_point(value: Any) -> Sequence[float]:
    """Return the four edges of the first box or point in one saved value, or NaN if it holds neither.

    Two pairs are the corners of one box, a point becomes a box of no size, and a fifth number is ignored.
    """
    lists = number_lists(value) or [[]]
    is_two_corners = len(lists) == 2 and len(lists[0]) == 2
    first = lists[0] + lists[1] if is_two_corners else lists[0]
    if len(first) == 2:
        return first * 2
    return first[:4] if len(first) in (4, 5) else [np.nan] * 4


def reported_scores(
    correct: Sequence[Any] | None, ious: Sequence[Any] | None, threshold: float
) -> ReportedScores | None:
    """Return the per-row scores that an evaluation script saved, or None if they cannot be read.

    `correct` and `ious` are its columns of hits and of IoU, if it has them. Without readable hits, a row whose IoU
    reaches `threshold` is a hit. The result's `unread` marks the answers that the script says it could not parse.
    """
    overlap = None
    if ious is not None:
        numbers = as_text(ious).cast(pl.Float64, strict=False).fill_nan(None)
        if numbers.is_not_null().any() and numbers.is_between(0, 1.0001).all():  # Rounding can lift an IoU above 1.
            overlap = numbers.fill_null(0).to_numpy()
    if correct is not None:
        is_zeros_and_ones = {int, bool}.issuperset(map(type, correct)) and {0, 1}.issuperset(correct)
        if is_zeros_and_ones:
            return ReportedScores(np.array(correct, bool), overlap, unread=np.zeros(len(correct), bool))
        # Other values are read as words, such as `correct` or `wrong_format`. A missing value is a miss.
        texts = list(map(str, correct))
        meanings = {text: as_hit(text) for text in set(texts)} | {"None": False}
        if None not in meanings.values():
            hits = np.fromiter(map(meanings.get, texts), bool)
            return ReportedScores(hits, overlap, unread=np.array(texts) == _UNPARSED)
    return None if overlap is None else ReportedScores(overlap >= threshold, overlap)


def overall_score(heading: Mapping[str, object], hits: Mask | None) -> float | None:
    """Return the accuracy that a file reports, as a fraction, or None.

    `heading` holds the file's top-level values. Of several accuracies, the one with the shortest name counts. If it is
    the mean of the per-row `hits` after rounding, the exact mean is returned.
    """
    names = [name for name in heading if "acc" in name.lower() and _OVERALL_SCORE.fullmatch(plain(name))]
    written = str(heading[min(names, key=len)]).strip() if names else ""
    number = written.rstrip("%")
    if not re.fullmatch(r"\d+(\.\d+)?%?", written) or float(number) > 100:
        return None
    value, decimals = float(number), len(number.partition(".")[2])
    if hits is not None and len(hits):
        # Rounding moves a number by up to half of its last digit. A little more allows for floating-point error.
        tolerance = max(0.5001 * 10.0**-decimals, 1e-9)
        for unit in (1, 100):  # The number may be a fraction or a percentage.
            if abs(value - unit * hits.mean()) <= tolerance:
                return float(hits.mean())
    return value / 100 if value > 1 or written.endswith("%") else value
