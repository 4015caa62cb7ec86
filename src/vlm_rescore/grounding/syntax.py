"""The ways to write four numbers. What the numbers mean is a convention's business.

Every pattern runs in Polars, whose regular expressions take time linear in the text, however odd it is.
"""

from __future__ import annotations

import ast
import warnings
from typing import Literal

import numpy as np
import polars as pl

from vlm_rescore.grounding.boxes import Boxes

Syntax = Literal[
    "Python list",
    "square brackets",
    "named corners",
    "other brackets",
    "corner pairs",
    "numbers in a tag",
    "loc tokens",
    "loc_ tokens",
    "angle tokens",
    "bare numbers",
    "grid cells",
]
FALLBACKS: tuple[Syntax, ...] = (
    *("square brackets", "named corners", "other brackets", "corner pairs", "numbers in a tag"),
    *("loc tokens", "loc_ tokens", "angle tokens", "bare numbers"),
)
"""What is tried, in this order, on an answer that is not in its convention's own syntax."""

_NUMBER = r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
_N = rf"""["']?{_NUMBER}["']?"""
_NEXT = r"(?:\s*[,，]\s*|\s+)"  # noqa: RUF001
_FOUR = _NEXT.join([_N] * 4)
_OPEN, _CLOSE = r"[\[({<（【]\s*", r"\s*,?\s*[\])}>）】]"  # noqa: RUF001
_PAIR = rf"{_OPEN}{_N}{_NEXT}{_N}{_CLOSE}"
_PATTERNS: dict[Syntax, str] = {
    "square brackets": r"\[\s*" + r"\s*,\s*".join([_N] * 4) + r"\s*,?\s*[\];]",
    "other brackets": rf"{_OPEN}{_FOUR}(?:{_CLOSE}|\s*;)",
    "corner pairs": rf"{_PAIR}(?:[\s,;，>→-]*|\s*,?\s*(?:to|and)\s*){_PAIR}",  # noqa: RUF001
    "numbers in a tag": rf">\s*{_FOUR}\s*<",
    "loc tokens": r"<loc([0-9]{4})>\s*" * 4,
    "loc_ tokens": r"<loc_([0-9]+)>\s*" * 4,
    "angle tokens": r"<([0-9]+)>\s*" * 4,
    "bare numbers": rf"(?:^\s*|[:=`\n]\s*|\p{{L}}\s+){_FOUR}(?:\s*$|\.\s|\.$|\s*[`\p{{L}}])",
    "grid cells": r"<patch_index_([0-9]+)>\s*" * 2,
}
_CORNER_KEYS = (
    ("x_?min|min_?x|left", "y_?min|min_?y|top", "x_?max|max_?x|right", "y_?max|max_?y|bottom"),
    ("x_?0", "y_?0", "x_?1", "y_?1"),
    ("x_?1", "y_?1", "x_?2", "y_?2"),
    ("top_left_x", "top_left_y", "bottom_right_x", "bottom_right_y"),
)
_SIZE_KEYS = ("x|left|x_?min", "y|top|y_?min", "w|width", "h|height")
_CORNER_POINTS = ("(?:top|upper)[-_ ]?left", "(?:bottom|lower)[-_ ]?right")
_KEY = r"""(?i:(?:^|[^\w])(?:{}))\\?["']?\s*[:=>]\s*"""
# All that Python could evaluate to a list of four numbers, and little else: only this reaches its parser.
_GAP = r"(?:[\s\\()]|#[^\r\n]*)*"
_ITEM = rf"{_GAP}[-+]?{_GAP}[0-9A-Za-z_.]+(?:[-+][0-9_]+)?{_GAP}"
_MAYBE_LITERAL = rf"^{_GAP}\[{_ITEM},{_ITEM},{_ITEM},{_ITEM},?{_GAP}\]{_GAP}$"
_DECIMAL = r"(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,30})?"
_PLAIN = rf"^\[{_DECIMAL}, {_DECIMAL}, {_DECIMAL}, {_DECIMAL}\]$"
NUMBER_LIST = r"[\[(]\s*-?[0-9.]+(?:\s*,\s*-?[0-9.]+)*\s*,?\s*[\])]|(?:<(?:loc_?|patch_index_)?[0-9]+>\s*)+"
POINT = rf"""(?i)<points?\b|{_KEY.format("x")}{_N}\W+y["']?\s*[:=]\s*{_N}"""


def first_box(texts: pl.Series, syntax: Syntax) -> Boxes:
    """The four numbers of each text's first complete box in this syntax, as written. Named corners come as xyxy."""
    if syntax == "Python list":
        return _literals(texts)
    if syntax == "named corners":
        return _named(texts)
    found = extract(texts, _PATTERNS[syntax])
    return _cell_boxes(found) if syntax == "grid cells" else found


def conclusions(texts: pl.Series) -> pl.Series:
    """Reasoning comes first, and may hold other boxes."""
    after = texts.str.split("</think>").list.last()
    for mark in ("<answer>", "<|begin_of_box|>"):
        if after.str.contains(mark, literal=True).any():
            marked = after.str.splitn(mark, 2).struct.field("field_1")
            # Some models put the tag in a label, after their box.
            after = marked.zip_with(marked.str.contains("(?:[0-9]+[^0-9]{1,20}){3}[0-9]").fill_null(False), after)
    return after


def extract(texts: pl.Series, pattern: str) -> Boxes:
    groups = texts.str.extract_groups(pattern).struct.unnest().cast(pl.Float64, strict=False)
    return groups.to_numpy(writable=True).T


def plain_numbers(texts: pl.Series) -> Boxes:
    """NaN for an answer that is not plain. The others are lines of CSV, which parses twice as fast as a pattern."""
    lines = texts.set(~texts.str.contains(_PLAIN), ",,,").str.join("\n").item().encode().translate(None, b"[] ")
    return pl.read_csv(lines, has_header=False, schema=dict.fromkeys("ltrb", pl.Float64)).to_numpy(writable=True).T


def enclosing_boxes(texts: pl.Series) -> Boxes:
    """For `[a,b,c,d;e,f,g,h]`, the box around all of them. NaN where the first bracket holds a single box."""
    four = r"\s*,\s*".join([_NUMBER] * 4)
    listed = texts.str.extract(rf"\[\s*{four}(?:\s*;\s*{four})*\s*\]", 0).str.extract_all(_NUMBER)
    boxes = np.full((4, len(texts)), np.nan)
    for row in (listed.list.len() > 4).arg_true():
        several = listed[row].cast(pl.Float64).to_numpy().reshape(-1, 4)
        boxes[:, row] = *several[:, :2].min(axis=0), *several[:, 2:].max(axis=0)
    return boxes


def _named(texts: pl.Series) -> Boxes:
    def values(keys: tuple[str, ...], value: str = _N) -> Boxes:
        return np.concatenate([extract(keyed, _KEY.format(key) + value) for key in keys])

    numbers = np.full((4, len(texts)), np.nan)
    rows = texts.str.contains(r"(?i)(?:[xy](?:_?[01]|_?min)?|left)\W{0,3}\s*[:=>]").arg_true()
    if (keyed := texts.gather(rows)).len():
        sized = values(_SIZE_KEYS)
        sized[2:] += sized[:2]
        for found in (sized, values(_CORNER_POINTS, _PAIR), *map(values, reversed(_CORNER_KEYS))):  # the last wins
            whole = ~np.isnan(found).any(axis=0)
            numbers[:, rows.to_numpy()[whole]] = found[:, whole]
    return numbers


def _literals(texts: pl.Series) -> Boxes:
    """The slow route: the harness hands each answer to Python's parser, so the doubtful ones go there too."""
    numbers = np.full((4, len(texts)), np.nan)
    rows = texts.str.contains(_MAYBE_LITERAL).arg_true()
    with warnings.catch_warnings(action="ignore"):  # the parser warns of text such as "1if"
        for row, text in zip(rows, texts.gather(rows), strict=True):
            try:
                value = ast.literal_eval(text)
                if type(value) is list and all(isinstance(number, int | float) for number in value):
                    numbers[:, row] = [float(min(max(number, -1e9), 1e9)) for number in value]
            except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                continue
    return numbers


def _cell_boxes(cells: Boxes) -> Boxes:
    """Kosmos-2 names two cells of a 32 x 32 grid: their centres, or outer edges if they share a row or column."""
    with np.errstate(invalid="ignore"):
        rows, columns = np.divmod(np.where(cells < 1024, cells, 32 * 99), 32)
    inset = np.where((rows[0] == rows[1]) | (columns[0] == columns[1]), 0.0, 0.5)
    boxes = np.array([columns[0] + inset, rows[0] + inset, columns[1] + 1 - inset, rows[1] + 1 - inset])
    return np.where(np.isnan(cells[0]), np.nan, boxes)
