"""Parsers for the ways to write a box or a point. They return numbers as written, which a convention then interprets.

An answer may be huge or odd, so every pattern takes time linear in the text. It starts only at a delimiter such as a
bracket, and its repeats are possessive (`*+`, `++`): they never give back what they took.
"""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, get_args

from vlm_rescore.grounding.boxes import Boxes, as_boxes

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
    "percentages",
    "named corners in percent",
    "named start and end",
    "a list of times",
    "times in prose",
    "a pair",
    "named x and y",
    "a pair of percentages",
    "named x and y in percent",
]
SYNTAXES: tuple[Syntax, ...] = get_args(Syntax)
POINT_SYNTAXES = SYNTAXES[SYNTAXES.index("a pair") :]
_IN_PERCENT: dict[Syntax, Syntax] = {
    "square brackets": "percentages",
    "named corners": "named corners in percent",
    "a pair": "a pair of percentages",
    "named x and y": "named x and y in percent",
}
PERCENT_SYNTAXES = tuple(_IN_PERCENT.values())
"""The syntaxes whose numbers are returned as fractions, whatever the convention's scale."""
NAMED_SYNTAXES = tuple(syntax for syntax in SYNTAXES if syntax.startswith("named"))
"""The syntaxes whose numbers are returned with x first, whatever the convention's order."""
FALLBACKS = SYNTAXES[SYNTAXES.index("square brackets") : SYNTAXES.index("grid cells")]
"""The syntaxes that are tried, in this order, on an answer that is not in its convention's own syntax."""
Numbers = tuple[float, ...]
Found = tuple[Numbers, Syntax]
"""The numbers that a parser found, and their syntax."""
NO_NUMBERS: Numbers = (math.nan,) * 4

_SPACE = r"\s*+"
_LETTER = r"[^\W\d_]"
_DIGITS = r"([-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)"
_NUMBER = rf"""["']?{_DIGITS}["']?"""
_COMMA = rf"{_SPACE},{_SPACE}"
_SEPARATOR = rf"(?:{_SPACE}[,，]{_SPACE}|\s++)"  # noqa: RUF001
_FOUR = _SEPARATOR.join([_NUMBER] * 4)
_OPEN = rf"[\[({{<（【]{_SPACE}"  # noqa: RUF001
_CLOSE = rf"{_SPACE},?{_SPACE}[\])}}>）】]"  # noqa: RUF001
_PAIR = rf"{_OPEN}{_NUMBER}{_SEPARATOR}{_NUMBER}{_CLOSE}"
_BETWEEN_PAIRS = rf"(?:[\s,;，>→-]*+|{_SPACE},?{_SPACE}(?:to|and){_SPACE})"  # noqa: RUF001
_BEFORE_BARE = rf"(?:\A{_SPACE}|[:=`]{_SPACE}|\n[^\S\n]*+|{_LETTER}\s++)"
_AFTER_BARE = rf"(?:{_SPACE}\Z|\.\s|\.\Z|{_SPACE}(?:`|{_LETTER}))"
_PATTERNS: dict[Syntax, re.Pattern[str]] = {
    "square brackets": re.compile(rf"\[{_SPACE}{_COMMA.join([_NUMBER] * 4)}{_SPACE},?{_SPACE}[\];]"),
    "other brackets": re.compile(rf"{_OPEN}{_FOUR}(?:{_CLOSE}|{_SPACE};)"),
    "corner pairs": re.compile(_PAIR + _BETWEEN_PAIRS + _PAIR),
    "numbers in a tag": re.compile(rf">{_SPACE}{_FOUR}{_SPACE}<"),
    "loc tokens": re.compile(rf"<loc([0-9]{{4}})>{_SPACE}" * 4),
    "loc_ tokens": re.compile(rf"<loc_([0-9]++)>{_SPACE}" * 4),
    "angle tokens": re.compile(rf"<([0-9]++)>{_SPACE}" * 4),
    "bare numbers": re.compile(_BEFORE_BARE + _FOUR + _AFTER_BARE),
    "grid cells": re.compile(rf"<patch_index_([0-9]++)>{_SPACE}" * 2),
}

_FOUR_CORNERS = re.compile(_BETWEEN_PAIRS.join([_PAIR] * 4))
_TWO_OR_FOUR = re.compile(
    rf"[\[({{<>（【]{_SPACE}{_NUMBER}{_SEPARATOR}{_NUMBER}(?:{_SEPARATOR}{_NUMBER}{_SEPARATOR}{_NUMBER})?"  # noqa: RUF001
    rf"{_SPACE},?{_SPACE}[\])}}><;）】]"  # noqa: RUF001
)
_TWO_TOKENS = re.compile(rf"<(?:loc_?)?([0-9]++)>{_SPACE}" * 2)
_BARE_PAIR = re.compile(_BEFORE_BARE + _NUMBER + _SEPARATOR + _NUMBER + _AFTER_BARE)
_NAMED_NUMBER = re.compile(rf"""([xXyY])(?<!\w.)1?\\?["']?{_SPACE}(?:[:=]|(?<=<.)>){_SPACE}\\?{_NUMBER}""")
_ONLY_PUNCTUATION = re.compile(r"(?:</[xXyY]>)?\W{0,40}")
_WITHIN_ONE_OBJECT = re.compile(r"[^{}()]{1,200}")
_REFUSAL = re.compile(r"\W*refusal\W*", re.IGNORECASE)
"""The reply that some OSWorld-G prompts ask for in place of (-1, -1)."""
_MOLMO2_POINT = re.compile(r"""\bcoords=\\?["'][0-9.]++ [0-9]++ ([0-9]++) ([0-9]++)""")
"""A point of Molmo2, in which the image's number and the point's number come before x and y."""
_PERCENTAGE = re.compile(r"(?<![0-9.])([0-9]++(?:\.[0-9]*+)?|\.[0-9]++) ?%")

_KEY = r"""(?i:(?<!\w)(?:{}))\\?["']?\s*+[:=>]\s*+"""
_HAS_A_KEY = re.compile(r"(?i)(?:[xy](?:_?[01]|_?min)?|left)\W{0,3}\s*+[:=>]")
_EDGE_KEYS = (
    ("x_?min|min_?x|left", "y_?min|min_?y|top", "x_?max|max_?x|right", "y_?max|max_?y|bottom"),
    ("x_?0", "y_?0", "x_?1", "y_?1"),
    ("x_?1", "y_?1", "x_?2", "y_?2"),
    ("top_left_x", "top_left_y", "bottom_right_x", "bottom_right_y"),
)
_CORNER_KEYS = ("(?:top|upper)[-_ ]?left", "(?:bottom|lower)[-_ ]?right")
_CORNER_AND_SIZE_KEYS = ("x|left|x_?min", "y|top|y_?min", "w|width", "h|height")

# This matches every text that Python could evaluate to a list of four numbers. Only those are given to its parser.
_GAP = r"(?:[\s\\()]++|#[^\r\n]*+)*"
_ITEM = rf"{_GAP}(?:[-+]{_GAP})?[0-9A-Za-z_.]++(?:[-+][0-9_]++)?{_GAP}"
_MAYBE_LITERAL = re.compile(rf"{_GAP}\[{_ITEM},{_ITEM},{_ITEM},{_ITEM}(?:,{_GAP})?\]{_GAP}")

_FOUR_WITH_COMMAS = _COMMA.join([_DIGITS] * 4)
_BOXES_IN_A_BRACKET = re.compile(rf"\[{_SPACE}{_FOUR_WITH_COMMAS}(?:{_SPACE};{_SPACE}{_FOUR_WITH_COMMAS})*{_SPACE}\]")
_NUMBER_LIST = re.compile(
    rf"[\[(]{_SPACE}-?[0-9.]++%?(?:{_COMMA}-?[0-9.]++%?)*{_SPACE},?{_SPACE}[\])]"
    rf"|(?:<(?:loc_?|patch_index_)?[0-9]++>{_SPACE})+"
)
_BETWEEN_BOXES = re.compile(r"(?<=[0-9]);(?= ?[0-9])")
_FIFTH_NUMBER = re.compile(rf"(\[{_SPACE}{_FOUR_WITH_COMMAS}){_COMMA}(?:0|0?\.[0-9]++|1\.0++)(?={_SPACE}\])")
"""A box with a fifth number, which is an angle of 0 or a confidence."""
_POINT_TAG = re.compile(r"(?i)<points?\b")
_KOSMOS_GRID = 32


def first_box(text: str, syntax: Syntax) -> Numbers | None:
    """Return the four numbers of the first complete box in this syntax, as written. Named corners come as xyxy."""
    if syntax == "Python list":
        return _python_list(text)
    if syntax == "named corners":
        return _named_corners(text)
    match = _PATTERNS[syntax].search(text)
    if match is None:
        return None
    if syntax == "corner pairs" and (outline := _FOUR_CORNERS.match(text, match.start())):
        return _box_around(outline.groups())
    return _box_of_match(match.groups(), syntax)


def all_boxes(text: str, first_tried: Syntax) -> list[Found]:
    """Return every complete box of a text, in the first syntax in which it has any."""
    # Split `[a,b,c,d;e,f,g,h]` into two brackets, and drop a fifth number that is a confidence or an angle of 0.
    text = _FIFTH_NUMBER.sub(r"\1", _BETWEEN_BOXES.sub("][", text))
    for syntax in (first_tried, *FALLBACKS):
        if boxes := _boxes_in_syntax(text, syntax):
            return [(numbers, syntax) for numbers in boxes]
    return []


def _boxes_in_syntax(text: str, syntax: Syntax) -> list[Numbers]:
    """Return the numbers of every complete box that the text has in this syntax."""
    if syntax == "named corners":  # Each JSON object holds at most one box.
        return list(filter(None, map(_named_corners, text.split("}"))))
    if syntax == "corner pairs" and (outlines := _FOUR_CORNERS.findall(text)):  # four corners are one box, and not two
        return [_box_around(outline) for outline in outlines]
    matches = _PATTERNS[syntax].findall(text) if syntax in _PATTERNS else []
    return [_box_of_match(groups, syntax) for groups in matches]


def _box_of_match(groups: Sequence[str], syntax: Syntax) -> Numbers:
    numbers = tuple(map(float, groups))
    return _box_of_cells(*numbers) if syntax == "grid cells" else numbers


def _box_around(corners: Sequence[str]) -> Numbers:
    """Return the box around some corners, which are given as x and y in turn."""
    numbers = tuple(map(float, corners))
    return min(numbers[0::2]), min(numbers[1::2]), max(numbers[0::2]), max(numbers[1::2])


def with_percentages(find: Callable[[str], Found | None], text: str) -> Found | None:
    """Return what `find` finds in the text. If all of its numbers have a percent sign, they come as fractions."""
    if "%" not in text:
        return find(text)
    # Parse it with "50%" as 50 and as 0.5. If every number then differs by a factor of 100, all had a percent sign.
    # Numbers that are all zero would pass that test without any sign.
    without_signs, as_fractions = find(_PERCENTAGE.sub(r"\1", text)), find(_PERCENTAGE.sub(r"\1e-2", text))
    if without_signs and as_fractions:
        (percentages, _), (fractions, syntax) = without_signs, as_fractions
        pairs = zip(fractions, percentages, strict=True)
        if any(percentages) and all(math.isclose(100 * fraction, percent) for fraction, percent in pairs):
            return fractions, _IN_PERCENT.get(syntax, "percentages")
    return find(text)


def first_point_or_box(text: str) -> Found | None:
    """Return the first point or box of a text. A point comes as a box of no size."""
    return with_percentages(_first_point_or_box, text)


def _first_point_or_box(text: str) -> Found | None:
    """Return the first point or box of a text without percent signs, and its syntax. A point comes as (x, y, x, y).

    The forms are tried from the most specific to the loosest, and the first that is found wins.
    """
    if _REFUSAL.fullmatch(text):  # Some OSWorld-G prompts ask for the word "refusal" in place of (-1, -1).
        return (-1.0,) * 4, "a pair"
    if "<points" in text and (molmo2 := _MOLMO2_POINT.search(text)):  # Molmo2 writes `<points coords="1 1 x y">`.
        return (float(molmo2[1]), float(molmo2[2])) * 2, "named x and y"

    # A named x and y side by side, as in `x=1, y=2`, count if they come before the first list of two or four numbers.
    listed = _TWO_OR_FOUR.search(text)  # Groups 1 to 4 are the numbers. In a list of two, the last two are None.
    before_list = text[: listed.start()] if listed else text
    if named := _named_point(before_list, gap=_ONLY_PUNCTUATION):
        # They may be a corner of a box with named edges. In Molmo's `<point` tags, x1, y1, x2, y2 are two points.
        edges = None if "<point" in text else _named_corners(text)
        return (edges, "named corners") if edges else (named * 2, "named x and y")

    # A list of four numbers is a box. A list of two is a point, unless it is the first corner of a box.
    if listed and listed[3]:
        is_square_bracket = listed[0][0] == "["
        return tuple(map(float, listed.groups())), "square brackets" if is_square_bracket else "other brackets"
    if listed and not _is_a_corner(listed, text):
        return (float(listed[1]), float(listed[2])) * 2, "a pair"
    # Any list that remains is such a corner. Without a list, the other syntaxes of a box are tried.
    box_syntaxes: Sequence[Syntax] = ["corner pairs"] if listed else FALLBACKS
    for syntax in box_syntaxes:
        if numbers := first_box(text, syntax):
            return numbers, syntax

    # The loosest forms are a named x and y further apart, two tokens such as `<loc_1><loc_2>`, and two bare numbers.
    if named := _named_point(text, gap=_WITHIN_ONE_OBJECT):
        return named * 2, "named x and y"
    bare = _TWO_TOKENS.search(text) or _BARE_PAIR.search(text)
    return (tuple(map(float, bare.groups())) * 2, "a pair") if bare else None


def _named_point(text: str, gap: re.Pattern[str]) -> Numbers | None:
    """Return the first named x and y, in either order, for which the text between them matches `gap`."""
    for first, second in pairwise(_NAMED_NUMBER.finditer(text)):
        if first[1].lower() != second[1].lower() and gap.fullmatch(text, first.end(), second.start()):
            x, y = (first, second) if first[1] in "xX" else (second, first)
            return float(x[2]), float(y[2])
    return None


def _is_a_corner(pair: re.Match[str], text: str) -> bool:
    """Return whether a pair of numbers is the first corner of a box, as in `(a,b),(c,d)` and `[[a,b],[c,d]]`.

    It is not in `[a,b], [c,d]`. Models write that for two attempts at a point, which seldom form a valid box.
    """
    is_a_list_by_itself = pair[0][0] == "[" and not text[: pair.start()].rstrip().endswith("[")
    return not is_a_list_by_itself and _PATTERNS["corner pairs"].match(text, pair.start()) is not None


def first_boxes(texts: Iterable[str], syntax: Syntax) -> Boxes:
    """Return the `first_box` of each text, with NaN where there is none."""
    return as_boxes([first_box(text, syntax) or NO_NUMBERS for text in texts])


def enclosing_box(text: str) -> Numbers | None:
    """Return the box around all boxes of `[a,b,c,d;e,f,g,h]`, or None if the first bracket holds a single box."""
    match = _BOXES_IN_A_BRACKET.search(text)
    if match is None or ";" not in match[0]:
        return None
    numbers = [float(number) for number in re.findall(_DIGITS, match[0])]
    return min(numbers[0::4]), min(numbers[1::4]), max(numbers[2::4]), max(numbers[3::4])


def numbers_in_first_list(text: str) -> int:
    """Return how many numbers the text's first list has, whether or not they make a box."""
    match = _NUMBER_LIST.search(text)
    return len(re.findall("[0-9.]+", match[0])) if match else 0


def names_a_point(text: str) -> bool:
    """Return whether the text has a point tag, or a named x and y."""
    return bool(_POINT_TAG.search(text) or _named_point(text, gap=_WITHIN_ONE_OBJECT))


def _named_corners(text: str) -> Numbers | None:
    """Return the box of a text that names its edges, its corners, or a corner and a size."""
    if not _HAS_A_KEY.search(text):
        return None
    for keys in _EDGE_KEYS:
        if edges := _values_of(keys, _NUMBER, text):
            return edges
    if edges := _values_of(_CORNER_KEYS, _PAIR, text):
        return edges
    if corner_and_size := _values_of(_CORNER_AND_SIZE_KEYS, _NUMBER, text):
        left, top, width, height = corner_and_size
        return left, top, left + width, top + height
    return None


def _values_of(keys: Sequence[str], value: str, text: str) -> Numbers | None:
    """Return the numbers that the pattern `value` captures after each key, or None if any key is missing."""
    numbers: list[float] = []
    for key in keys:
        match = re.search(_KEY.format(key) + value, text)
        if match is None:
            return None
        numbers += map(float, match.groups())
    return tuple(numbers)


def _python_list(text: str) -> Numbers | None:
    """Return the four numbers of a Python list. This uses Python's own parser, because vlm-evaluation does."""
    if not _MAYBE_LITERAL.fullmatch(text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # the parser warns of text such as "1if"
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    if type(value) is not list or len(value) != 4 or not all(isinstance(number, int | float) for number in value):
        return None
    # Python's integers can be too large for a float.
    return tuple(float(min(max(number, -1e9), 1e9)) for number in value)


def _box_of_cells(first: float, last: float) -> Numbers:
    """Return the box between two cells of Kosmos-2's grid.

    It joins their centres, or their outer edges if they share a row or a column. The cells are numbered row by row,
    and the box is measured in cells. A cell outside the grid gives an infinite box.
    """
    if max(first, last) >= _KOSMOS_GRID**2:
        return (math.inf,) * 4
    top, left = divmod(first, _KOSMOS_GRID)
    bottom, right = divmod(last, _KOSMOS_GRID)
    inset = 0.0 if top == bottom or left == right else 0.5
    return left + inset, top + inset, right + 1 - inset, bottom + 1 - inset
