"""From the text of a result's answers to boxes, a column at a time.

Every pattern runs in Polars, whose regular expressions take time linear in the text, however odd it is.
"""

from __future__ import annotations

import ast
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from vlm_rescore.grounding.boxes import Boxes, Mask, Sizes
from vlm_rescore.grounding.conventions import Convention, Syntax

MAX_ANSWER_BYTES = 2**20
OVERSHOOT = 0.05
"""How far beyond its frame a box may reach and be trimmed to it. `strict` allows nothing."""
REASONS = (
    "no box",
    "too few numbers",
    "too many numbers",
    "not a bare list",
    "out of range",
    "empty or reversed",
    "too long",
)

_DECIMAL = r"(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,30})?"
_PLAIN = rf"^\[{_DECIMAL}, {_DECIMAL}, {_DECIMAL}, {_DECIMAL}\]$"
_N = r"""\s*["']?([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)["']?\s*"""
_PATTERNS: dict[Syntax, str] = {
    "brackets": rf"\[{_N},{_N},{_N},{_N},?\s*[\];]",
    "any brackets": rf"[\[(<]{_N},{_N},{_N},{_N},?\s*[\])>;]",
    "pairs": rf"\({_N},{_N}\)\s*,\s*\({_N},{_N}\)",
    "loc": r"<loc([0-9]{4})>\s*" * 4,
    "loc_": r"<loc_([0-9]+)>\s*" * 4,
    "angles": r"<([0-9]+)>\s*" * 4,
    "cells": r"<patch_index_([0-9]+)>\s*" * 2,
}
# All that Python could evaluate to a list of four numbers, and little else: only this reaches its parser.
_GAP = r"(?:[\s\\()]|#[^\r\n]*)*"
_ITEM = rf"{_GAP}[-+]?{_GAP}[0-9A-Za-z_.]+(?:[-+][0-9_]+)?{_GAP}"
_MAYBE_LITERAL = rf"^{_GAP}\[{_ITEM},{_ITEM},{_ITEM},{_ITEM},?{_GAP}\]{_GAP}$"
_NUMBER_LIST = r"[\[(]\s*-?[0-9.]+(?:\s*,\s*-?[0-9.]+)*\s*,?\s*[\])]|(?:<(?:loc_?|patch_index_)?[0-9]+>\s*)+"


@dataclass(frozen=True)
class ReadAnswers:
    boxes: Boxes
    reasons: pl.Series

    def warnings(self) -> list[str]:
        too_long = (self.reasons == "too long").sum()
        return [f"{too_long:,} answers are over the limit of {MAX_ANSWER_BYTES:,} bytes, and invalid"] * bool(too_long)


class Answers:
    """One result's answers. Each syntax is parsed at most once, however many conventions share it."""

    def __init__(self, texts: pl.Series) -> None:
        self.texts = texts.fill_null("")
        # Most results are all "[0.1, 0.2, 0.3, 0.4]". Those rows are done here, for every syntax.
        is_plain = self.texts.str.contains(_PLAIN)
        self._plain, self._rest = _plain_numbers(self.texts, is_plain), np.flatnonzero(~is_plain.to_numpy())
        self._plain[:, self._rest] = np.nan
        rest = self.texts.gather(self._rest)
        self._too_long = rest.str.len_bytes() > MAX_ANSWER_BYTES
        self._rest_texts = rest.set(self._too_long, "")
        self._parsed: dict[Syntax, Boxes] = {}

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def plain_share(self) -> float:
        return 1 - len(self._rest) / len(self)

    def numbers(self, syntax: Syntax) -> Boxes:
        """The four numbers of each answer's first complete box, as written."""
        if syntax not in self._parsed:
            takes_plain = syntax in ("literal", "brackets", "any brackets")
            numbers = self._plain.copy() if takes_plain else np.full_like(self._plain, np.nan)
            if syntax == "literal":
                numbers[:, self._rest] = _literals(self._rest_texts)
            else:
                found = _extract(self._conclusions, _PATTERNS[syntax])
                numbers[:, self._rest] = _cell_boxes(found) if syntax == "cells" else found
            self._parsed[syntax] = numbers
        return self._parsed[syntax]

    def boxes(self, convention: Convention, canvas: Sizes) -> Boxes:
        """xyxy in 0..1 of the frame, NaN where the answer is invalid."""
        return valid_boxes(self.numbers(convention.syntax), convention, canvas)

    def excerpts(self) -> pl.Series:
        return self.texts.str.tail(60)

    def read(self, convention: Convention, canvas: Sizes) -> ReadAnswers:
        boxes = self.boxes(convention, canvas)
        return ReadAnswers(boxes, self.reasons(convention, canvas, boxes))

    def reasons(self, convention: Convention, canvas: Sizes, boxes: Boxes) -> pl.Series:
        """Why each invalid answer among `boxes` is invalid, and null for the others."""
        codes = np.full(len(self), -1, dtype=np.int8)
        rows = np.flatnonzero(np.isnan(boxes[0]))
        written = self.numbers(convention.syntax)[:, rows]
        texts = _after_reasoning(self.texts.gather(rows))
        listed = texts.str.extract(_NUMBER_LIST, 0).str.count_matches("[0-9.]+").fill_null(0).to_numpy()
        faults = {
            "too long": (self.texts.gather(rows).str.len_bytes() > MAX_ANSWER_BYTES).to_numpy(),
            "empty or reversed": _in_range(convention.normalize(written, canvas[:, rows]), convention),
            "out of range": ~np.isnan(written[0]),
            "too many numbers": listed > 4,
            "too few numbers": (listed > 0) & (listed < 4),
            "not a bare list": (listed == 4) & (convention.syntax == "literal"),
        }
        codes[rows] = np.select(list(faults.values()), [REASONS.index(reason) for reason in faults])
        return pl.Series([None, *REASONS], dtype=pl.Enum(REASONS)).gather(codes + 1)

    @cached_property
    def _conclusions(self) -> pl.Series:
        return _after_reasoning(self._rest_texts)


def valid_boxes(numbers: Boxes, convention: Convention, canvas: Sizes) -> Boxes:
    boxes = convention.normalize(numbers, canvas)
    valid = _in_range(boxes, convention)
    boxes = np.clip(boxes, 0.0, 1.0)
    valid &= (boxes[0] < boxes[2]) & (boxes[1] < boxes[3])
    boxes[:, np.flatnonzero(~valid)] = np.nan
    return boxes


def _in_range(boxes: Boxes, convention: Convention) -> Mask:
    slack = 0.0 if convention.syntax == "literal" else OVERSHOOT
    inside: Mask = (boxes.min(axis=0) >= -slack) & (boxes.max(axis=0) <= 1 + slack)
    return inside


def _after_reasoning(texts: pl.Series) -> pl.Series:
    return texts.str.split("</think>").list.last()


def _plain_numbers(texts: pl.Series, is_plain: pl.Series) -> Boxes:
    """Without their brackets, plain answers are lines of CSV, which parses twice as fast as a pattern captures."""
    lines = texts.set(~is_plain, "0,0,0,0").str.join("\n").item().encode().translate(None, b"[] ")
    return pl.read_csv(lines, has_header=False, schema=dict.fromkeys("ltrb", pl.Float64)).to_numpy(writable=True).T


def _extract(texts: pl.Series, pattern: str) -> Boxes:
    groups = texts.str.extract_groups(pattern).struct.unnest().cast(pl.Float64, strict=False)
    return groups.to_numpy(writable=True).T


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
        rows, columns = np.divmod(np.where(cells < 1024, cells, 2048), 32)
    inset = np.where((rows[0] == rows[1]) | (columns[0] == columns[1]), 0.0, 0.5)
    boxes = np.array([columns[0] + inset, rows[0] + inset, columns[1] + 1 - inset, rows[1] + 1 - inset])
    return np.where(np.isnan(cells[0]), np.nan, boxes)
