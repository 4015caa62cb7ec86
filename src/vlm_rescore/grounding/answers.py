"""Parsing of a result's answers into numbers. The ground truth plays no part in it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlm_rescore.core.arrays import Indices, Mask
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.boxes import Boxes, as_boxes, is_box
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.failed_calls import is_failed_call
from vlm_rescore.grounding.memo import Memo
from vlm_rescore.grounding.plain_replies import PlainReplies, parse_plain_replies
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.reasoning import strip_reasoning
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
EXCERPT_LENGTH = 48
_NUMBERS_IN_AN_EXCERPT = re.compile(r"[\[(<{]{0,4}-?[0-9][^A-Za-z\x80-\U0010ffff]{5,40}[0-9][\])>}]{0,4}")

_IN_SQUARE_BRACKETS, _A_PAIR = SYNTAXES.index("square brackets"), SYNTAXES.index("a pair")
_SYNTAX_BY_COUNT = np.array([NOT_FOUND, NOT_FOUND, _A_PAIR, NOT_FOUND, _IN_SQUARE_BRACKETS], np.int8)
# Both are indexed like `SYNTAXES`, and end with an entry for `NOT_FOUND`.
_IS_NAMED = np.array([name in NAMED_SYNTAXES for name in SYNTAXES] + [False])
_IS_IN_PERCENT = np.array([name in PERCENT_SYNTAXES for name in SYNTAXES] + [False])


@dataclass(frozen=True, eq=False)
class ParsedNumbers:
    """The four numbers of each answer as written, or NaN if it has none. A point has its two numbers twice."""

    numbers: Boxes
    syntaxes: NDArray[np.int8]
    """The index in `SYNTAXES` of the syntax that each answer is in, or `NOT_FOUND`."""

    @property
    def found(self) -> Mask:
        """Return which answers have numbers."""
        found: Mask = self.syntaxes != NOT_FOUND
        return found

    def found_in(self, name: Syntax) -> Mask:
        """Return which answers are in this syntax."""
        found: Mask = self.syntaxes == SYNTAXES.index(name)
        return found

    @property
    def are_points(self) -> Mask:
        """Return which answers are points. The syntaxes of points come last in `SYNTAXES`."""
        are_points: Mask = self.syntaxes >= SYNTAXES.index(POINT_SYNTAXES[0])
        return are_points

    @cached_property
    def are_named(self) -> Mask:
        """Return which answers name their coordinates. These have x first, whatever the convention's order."""
        return _IS_NAMED.take(self.syntaxes)

    @cached_property
    def are_percentages(self) -> Mask:
        """Return which answers are percentages. These are stored as fractions, whatever the convention's scale."""
        return _IS_IN_PERCENT.take(self.syntaxes)

    def of_rows(self, rows: Indices) -> ParsedNumbers:
        """Return the numbers of some of the rows."""
        return ParsedNumbers(self.numbers.take(rows, axis=1), self.syntaxes[rows])

    def count_syntaxes(self, rows: Mask) -> dict[str, int]:
        """Return how many of the selected rows are in each syntax."""
        counts = np.bincount(self.syntaxes[rows], minlength=len(SYNTAXES)).tolist()
        return {name: number for name, number in zip(SYNTAXES, counts, strict=True) if number}


class _QuickParse(NamedTuple):
    """The result of the fast parser, which handles bare lists and plain replies (see `plain_replies`)."""

    parsed: ParsedNumbers
    replies: PlainReplies | None
    """The text that it found in each answer, or None if it did not need to look at every answer."""


class Answers:
    """One result's answers. They are parsed once for all conventions that write numbers alike."""

    def __init__(self, texts: Sequence[str], bare_lists: Boxes | None = None) -> None:
        """Take the model's replies, and optionally the boxes that the caller has already parsed from some of them.

        `bare_lists` has the coordinates of each reply that is nothing but a list, such as `[0.1, 0.2, 0.3, 0.4]`, and
        NaN for the other replies. Polars parses those faster than this class does.
        """
        self.texts = texts
        self.derived = Memo()  # The parsed numbers, by syntax.
        self._bare_lists = bare_lists
        # If these answers are a sample, this holds the whole set and the sampled rows, so that its parsing is reused.
        self._sample_of: tuple[Answers, Indices] | None = None
        self._final_parts: dict[str, str | AnswerProblem] = {}  # Each reply without its reasoning, by its text.

    def __len__(self) -> int:
        return len(self.texts)

    def sample(self, rows: Indices) -> Answers:
        """Return the answers of some rows, in ascending order. They reuse what is already parsed."""
        if len(rows) == len(self):
            return self
        bare_lists = None if self._bare_lists is None else self._bare_lists.take(rows, axis=1)
        sample = Answers([self.texts[row] for row in rows.tolist()], bare_lists)
        sample._sample_of, sample._final_parts = (self, rows), self._final_parts
        return sample

    def parsed(self, convention: Convention) -> ParsedNumbers:
        """Return the first box of each answer, trying the convention's syntax first."""
        return self.derived.get((convention.syntax, convention.merges), lambda: self._parse_boxes(convention))

    @property
    def points_or_boxes(self) -> ParsedNumbers:
        """Return the first point or box of each answer, in any syntax."""
        return self.derived.get("points or boxes", self._parse_points_or_boxes)

    def count_with_several_boxes(self, convention: Convention) -> int:
        """Return how many answers list more than one box. Those that the fast parser read hold only one list."""
        if convention.is_strict:
            return 0
        rows = _selected_rows(self.parsed(convention).found & ~self._plain.parsed.found)
        return sum(len(syntax.all_boxes(self.final_part(row), convention.syntax)) > 1 for row in rows)

    def final_part(self, row: int) -> str:
        """Return the part of a reply that holds its answer. It is empty if `reply_problem` gives a reason."""
        part = self._final_part_or_problem(row)
        return "" if isinstance(part, AnswerProblem) else part

    def excerpts(self) -> list[str]:
        """Return each reply if it is short, and otherwise an ellipsis and a short part that shows its answer."""
        # Where the fast parser read a reply, it has the text after the reasoning and the text between the brackets.
        plain, blanks = self._plain.replies, [""] * len(self)
        final_parts, lists = (plain.final_parts, plain.lists) if plain else (blanks, blanks)
        excerpts: list[str] = []
        for row, (text, part, listed) in enumerate(zip(self.texts, final_parts, lists, strict=True)):
            if len(text) <= EXCERPT_LENGTH:
                excerpts.append(text)
            elif listed:  # The fast parser has already found what `_shorten` would search for.
                excerpts.append(f"…{part.strip()}" if len(part) <= EXCERPT_LENGTH else f"…[{listed}]")
            else:
                excerpts.append(f"…{_shorten(self.final_part(row) or text)}")
        return excerpts

    def reply_problem(self, row: int) -> AnswerProblem | None:
        """Return why a reply cannot be an answer at all, such as a failed call, or None if it can be one."""
        part = self._final_part_or_problem(row)
        return part if isinstance(part, AnswerProblem) else None

    def _final_part_or_problem(self, row: int) -> str | AnswerProblem:
        text = self.texts[row]
        if text not in self._final_parts:
            self._final_parts[text] = _final_part_or_problem(text)
        return self._final_parts[text]

    @property
    def _plain(self) -> _QuickParse:
        """Return what the fast parser finds, which runs only once."""
        return self.derived.get("plain", self._parse_quickly)

    def _parse_quickly(self) -> _QuickParse:
        """Run the fast parser on those answers whose numbers are not known yet."""
        # These answers are a sample of a larger set, whose parsing is reused.
        if self._sample_of:
            whole, sampled = self._sample_of
            return _QuickParse(whole._plain.parsed.of_rows(sampled), replies=None)
        if self._bare_lists is None or not is_box(self._bare_lists).any():
            return _parse_plain_replies(self.texts)
        # Replies that are nothing but a list came already parsed, so only the others are parsed here.
        parsed, rows = self._bare_lists_in("square brackets"), np.flatnonzero(~is_box(self._bare_lists))
        others = _parse_plain_replies([self.texts[row] for row in rows.tolist()])
        parsed.numbers[:, rows], parsed.syntaxes[rows] = others.parsed.numbers, others.parsed.syntaxes
        return _QuickParse(parsed, replies=None)

    def _bare_lists_in(self, name: Syntax) -> ParsedNumbers:
        """Return the boxes of the replies that are nothing but a list, recorded in this syntax, and NaN for others."""
        numbers = np.full((4, len(self)), np.nan) if self._bare_lists is None else self._bare_lists.copy()
        return ParsedNumbers(numbers, np.where(is_box(numbers), np.int8(SYNTAXES.index(name)), np.int8(NOT_FOUND)))

    def _parse_boxes(self, convention: Convention) -> ParsedNumbers:
        """Return each answer's first box, running the full parser only on the answers that have no known box yet.

        The strict convention needs the whole reply to be a Python list, so it parses the text with its reasoning.
        The other conventions parse the part after the reasoning.
        """
        if convention.is_strict:
            known = self._bare_lists_in("Python list")
            short_rows = (row for row in _selected_rows(~known.found) if not is_too_long(self.texts[row]))
            return _with_rows(known, {row: _first_box(self.texts[row], convention) for row in short_rows})
        plain = self._plain.parsed
        # The fast parser records every box as in square brackets. In the other rows it found a point or nothing.
        others = _selected_rows(plain.syntaxes != _IN_SQUARE_BRACKETS)
        return _with_rows(plain, {row: _first_box(self.final_part(row), convention) for row in others})

    def _parse_points_or_boxes(self) -> ParsedNumbers:
        """Return each answer's first point or box. The full parser reads only those that the fast parser could not."""
        plain = self._plain.parsed
        others = _selected_rows(plain.syntaxes == NOT_FOUND)
        return _with_rows(plain, {row: syntax.first_point_or_box(self.final_part(row)) for row in others})


def _parse_plain_replies(texts: Sequence[str]) -> _QuickParse:
    """Parse, with one fast pattern, the replies that hold just one list of numbers after any reasoning."""
    # A character takes at most 4 bytes, so one quick test usually shows that no text is too long.
    if texts and 4 * max(map(len, texts)) > MAX_ANSWER_BYTES:
        texts = ["" if is_too_long(text) else text for text in texts]
    replies = parse_plain_replies(texts)
    syntaxes = _SYNTAX_BY_COUNT.take(replies.counts)  # Two numbers are a point, and four are a box.
    return _QuickParse(ParsedNumbers(replies.numbers, syntaxes), replies)


def _shorten(text: str) -> str:
    """Return a short text whole, and of a long one its first run of numbers or, if it has none, its end."""
    numbers = _NUMBERS_IN_AN_EXCERPT.search(text) if len(text) > EXCERPT_LENGTH else None
    return (numbers[0] if numbers else text[-EXCERPT_LENGTH:]).strip()


def _selected_rows(chosen: Mask) -> list[int]:
    """Return the indices at which a mask is true."""
    rows: list[int] = chosen.nonzero()[0].tolist()
    return rows


def _with_rows(known: ParsedNumbers, matches: Mapping[int, Found | None]) -> ParsedNumbers:
    """Return `known` with the rows in `matches` replaced, and leave the original unchanged.

    `matches` maps a row to the numbers and the syntax that the full parser found in it, or to None if it found none.
    """
    if not matches:
        return known
    numbers, syntaxes = known.numbers.copy(), known.syntaxes.copy()
    numbers[:, list(matches)] = as_boxes([match[0] if match else syntax.NO_NUMBERS for match in matches.values()])
    syntaxes[list(matches)] = [SYNTAXES.index(match[1]) if match else NOT_FOUND for match in matches.values()]
    return ParsedNumbers(numbers, syntaxes)


def is_too_long(text: str) -> bool:
    """Return whether a text has more than `MAX_ANSWER_BYTES` in UTF-8, where a character takes at most 4 bytes."""
    return 4 * len(text) > MAX_ANSWER_BYTES and len(text.encode(errors="replace")) > MAX_ANSWER_BYTES


def final_part(text: str) -> str:
    """Return the part of a reply that holds its answer. It is empty if the reply cannot be an answer."""
    part = _final_part_or_problem(text)
    return "" if isinstance(part, AnswerProblem) else part


def _final_part_or_problem(text: str) -> str | AnswerProblem:
    """Return the part of a reply that holds its answer, or the reason why it cannot be an answer."""
    if is_too_long(text):
        return AnswerProblem.TOO_LONG
    if is_failed_call(text):  # an error's message may well hold four numbers
        return AnswerProblem.FAILED_CALL
    part = strip_reasoning(text)
    return AnswerProblem.CUT_OFF if part is None else part


def _first_box(text: str, convention: Convention) -> Found | None:
    """Return the first box of a text and its syntax.

    The strict convention accepts nothing but a Python list. The others also accept a box in percentages.
    """
    if convention.is_strict:
        return _first_written_box(convention, text)
    return syntax.with_percentages(partial(_first_written_box, convention), text)


def _first_written_box(convention: Convention, text: str) -> Found | None:
    """Return the first box in the convention's syntax or, unless that is strict, in the first fallback that has one."""
    syntaxes = (convention.syntax,) if convention.is_strict else (convention.syntax, *FALLBACKS)
    for name in syntaxes:
        if numbers := syntax.first_box(text, name):
            # In some conventions, several boxes in one bracket stand for the box around all of them.
            if convention.merges:
                numbers = syntax.enclosing_box(text) or numbers
            return numbers, name
    return None
