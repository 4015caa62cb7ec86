"""From the text of a result's answers to the numbers in them. The truth never helps to choose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlm_rescore.core.arrays import Indices, Mask
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.boxes import Boxes, as_boxes, is_box
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.failed_calls import is_failed_call
from vlm_rescore.grounding.memo import Memo
from vlm_rescore.grounding.plain_replies import parse_plain_replies
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.reasoning import conclusion
from vlm_rescore.grounding.syntax import (
    FALLBACKS,
    NAMED_SYNTAXES,
    PERCENT_SYNTAXES,
    POINT_SYNTAXES,
    SYNTAXES,
    Found,
    Syntax,
)

MAX_ANSWER_BYTES = 2**20
NOT_FOUND = -1


_IN_SQUARE_BRACKETS, _A_PAIR = SYNTAXES.index("square brackets"), SYNTAXES.index("a pair")
_SYNTAX_BY_COUNT = np.array([NOT_FOUND, NOT_FOUND, _A_PAIR, NOT_FOUND, _IN_SQUARE_BRACKETS], np.int8)
# Both are indexed by a syntax's place, and end with an entry for `NOT_FOUND`.
_IS_NAMED = np.array([name in NAMED_SYNTAXES for name in SYNTAXES] + [False])
_IS_IN_PERCENT = np.array([name in PERCENT_SYNTAXES for name in SYNTAXES] + [False])


class ParsedNumbers(NamedTuple):
    """The four numbers of each answer as it wrote them, or NaN."""

    numbers: Boxes
    syntaxes: NDArray[np.int8]
    """The place in `SYNTAXES` of the one that they were found in."""

    @property
    def found(self) -> Mask:
        found: Mask = self.syntaxes != NOT_FOUND
        return found

    def found_in(self, name: Syntax) -> Mask:
        found: Mask = self.syntaxes == SYNTAXES.index(name)
        return found

    @property
    def are_points(self) -> Mask:
        """These have their two numbers twice."""
        are_points: Mask = self.syntaxes >= SYNTAXES.index(POINT_SYNTAXES[0])
        return are_points

    @property
    def are_named(self) -> Mask:
        """These have x first, whatever the convention's order."""
        return _IS_NAMED.take(self.syntaxes)

    @property
    def are_percentages(self) -> Mask:
        """These have their numbers as fractions, whatever the convention's scale."""
        return _IS_IN_PERCENT.take(self.syntaxes)

    def of_rows(self, rows: Indices) -> ParsedNumbers:
        return ParsedNumbers(self.numbers.take(rows, axis=1), self.syntaxes[rows])

    def count_syntaxes(self, rows: Mask) -> dict[str, int]:
        counts = np.bincount(self.syntaxes[rows], minlength=len(SYNTAXES)).tolist()
        return {name: number for name, number in zip(SYNTAXES, counts, strict=True) if number}


class _PlainReplies(NamedTuple):
    """The result of the fast parser, which handles bare lists and plain replies."""

    parsed: ParsedNumbers
    final_parts: Sequence[str]
    """For each answer, its text after the reasoning. It is empty for an answer that is not plain."""


class Answers:
    """One result's answers. They are parsed once for all conventions that write numbers alike."""

    def __init__(self, texts: Sequence[str], bare_lists: Boxes | None = None) -> None:
        """A caller with a faster parser may give the numbers of the texts that are a `BARE_LIST`, and else NaN."""
        self.texts = texts
        self.derived = Memo()
        self._bare_lists = bare_lists
        self._sample_of: tuple[Answers, Indices] | None = None
        self._final_parts: dict[str, str | AnswerProblem] = {}

    def __len__(self) -> int:
        return len(self.texts)

    def sample(self, rows: Indices) -> Answers:
        if len(rows) == len(self):
            return self
        bare_lists = None if self._bare_lists is None else self._bare_lists.take(rows, axis=1)
        sample = Answers([self.texts[row] for row in rows.tolist()], bare_lists)
        sample._sample_of, sample._final_parts = (self, rows), self._final_parts
        return sample

    def parsed(self, convention: Convention) -> ParsedNumbers:
        return self.derived.get((convention.syntax, convention.merges), lambda: self._parse_boxes(convention))

    @property
    def points_or_boxes(self) -> ParsedNumbers:
        return self.derived.get("points or boxes", self._parse_points_or_boxes)

    def count_with_several_boxes(self, convention: Convention) -> int:
        """Return how many answers list more than one box. A plain reply never does."""
        rows = _rows_of(self.parsed(convention).found & ~self._plain.parsed.found) if not convention.is_strict else []
        return sum(len(syntax.all_boxes(self.conclusion(row), convention.syntax)) > 1 for row in rows)

    def conclusion(self, row: int) -> str:
        """Return the final part of an answer. It is empty if `why_no_answer` has a reason."""
        part = self._final_part_or_problem(row)
        return "" if isinstance(part, AnswerProblem) else part

    def conclusions(self, rows: Iterable[int]) -> list[str]:
        """Return the `conclusion` of each of these rows, or its whole text if it has none."""
        plain = self._plain.final_parts
        return [plain[row] or self.conclusion(row) or self.texts[row] for row in rows]

    def why_no_answer(self, row: int) -> AnswerProblem | None:
        """Return what keeps a reply from being an answer, whatever is looked for in it."""
        part = self._final_part_or_problem(row)
        return part if isinstance(part, AnswerProblem) else None

    def _final_part_or_problem(self, row: int) -> str | AnswerProblem:
        text = self.texts[row]
        if text not in self._final_parts:
            self._final_parts[text] = _final_part_or_problem(text)
        return self._final_parts[text]

    @property
    def _plain(self) -> _PlainReplies:
        return self.derived.get("plain", self._parse_plain_replies)

    def _parse_plain_replies(self) -> _PlainReplies:
        if self._sample_of:
            whole, sampled = self._sample_of
            return _PlainReplies(whole._plain.parsed.of_rows(sampled), [""] * len(self))
        if self._bare_lists is None or not is_box(self._bare_lists).any():
            return _parse_plain_replies(self.texts)
        parsed, rows = self._bare_lists_in("square brackets"), np.flatnonzero(~is_box(self._bare_lists))
        others = _parse_plain_replies([self.texts[row] for row in rows.tolist()])
        parsed.numbers[:, rows], parsed.syntaxes[rows] = others.parsed
        final_parts = [""] * len(self)
        for row, part in zip(rows.tolist(), others.final_parts, strict=True):
            final_parts[row] = part
        return _PlainReplies(parsed, final_parts)

    def _bare_lists_in(self, name: Syntax) -> ParsedNumbers:
        numbers = np.full((4, len(self)), np.nan) if self._bare_lists is None else self._bare_lists.copy()
        return ParsedNumbers(numbers, np.where(is_box(numbers), np.int8(SYNTAXES.index(name)), np.int8(NOT_FOUND)))

    def _parse_boxes(self, convention: Convention) -> ParsedNumbers:
        if convention.is_strict:
            known = self._bare_lists_in("Python list")
            short_rows = (row for row in _rows_of(~known.found) if not is_too_long(self.texts[row]))
            return _with_rows(known, {row: _first_box(self.texts[row], convention) for row in short_rows})
        plain = self._plain.parsed
        others = _rows_of(plain.syntaxes != _IN_SQUARE_BRACKETS)
        return _with_rows(plain, {row: _first_box(self.conclusion(row), convention) for row in others})

    def _parse_points_or_boxes(self) -> ParsedNumbers:
        plain = self._plain.parsed
        others = _rows_of(plain.syntaxes == NOT_FOUND)
        return _with_rows(plain, {row: syntax.first_point_or_box(self.conclusion(row)) for row in others})


def _parse_plain_replies(texts: Sequence[str]) -> _PlainReplies:
    if texts and 4 * max(map(len, texts)) > MAX_ANSWER_BYTES:
        texts = ["" if is_too_long(text) else text for text in texts]
    numbers, counts, final_parts = parse_plain_replies(texts)
    return _PlainReplies(ParsedNumbers(numbers, _SYNTAX_BY_COUNT.take(counts)), final_parts)


def _rows_of(chosen: Mask) -> list[int]:
    rows: list[int] = chosen.nonzero()[0].tolist()
    return rows


def _with_rows(known: ParsedNumbers, found: Mapping[int, Found | None]) -> ParsedNumbers:
    if not found:
        return known
    numbers, syntaxes = known.numbers.copy(), known.syntaxes.copy()
    numbers[:, list(found)] = as_boxes([one[0] if one else syntax.NO_NUMBERS for one in found.values()])
    syntaxes[list(found)] = [SYNTAXES.index(one[1]) if one else NOT_FOUND for one in found.values()]
    return ParsedNumbers(numbers, syntaxes)


def is_too_long(text: str) -> bool:
    return 4 * len(text) > MAX_ANSWER_BYTES and len(text.encode(errors="replace")) > MAX_ANSWER_BYTES


def final_part(text: str) -> str:
    """Return the part of a reply that holds its answer. It is empty if the reply cannot be an answer."""
    part = _final_part_or_problem(text)
    return "" if isinstance(part, AnswerProblem) else part


def _final_part_or_problem(text: str) -> str | AnswerProblem:
    if is_too_long(text):
        return AnswerProblem.TOO_LONG
    if is_failed_call(text):  # an error's message may well hold four numbers
        return AnswerProblem.FAILED_CALL
    part = conclusion(text)
    return AnswerProblem.CUT_OFF if part is None else part


def _first_box(text: str, convention: Convention) -> Found | None:
    if convention.is_strict:
        return _first_written_box(convention, text)
    return syntax.with_percentages(partial(_first_written_box, convention), text)


def _first_written_box(convention: Convention, text: str) -> Found | None:
    for name in (convention.syntax,) if convention.is_strict else (convention.syntax, *FALLBACKS):
        if numbers := syntax.first_box(text, name):
            if convention.merges:
                numbers = syntax.enclosing_box(text) or numbers
            return numbers, name
    return None
