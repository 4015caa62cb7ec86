"""A fast parser for plain replies: after any `</think>` stands one list of numbers, and no other digit or tag.

Nearly all replies are plain. One pattern parses them several times as fast as the full rules do, with the same result.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Indices
from vlm_rescore.grounding.boxes import Boxes
from vlm_rescore.grounding.failed_calls import FAILED_CALL

_DECIMAL = r"(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,30})?"
BARE_LIST = rf"\[{_DECIMAL}, {_DECIMAL}, {_DECIMAL}, {_DECIMAL}\]"
"""A pattern for a reply such as `[0.1, 0.2, 0.3, 0.4]`, which even the strict convention accepts."""

_WORDS = r'[^0-9<◁\["]*+'
_NUMBER = r"(?!0[0-9])[0-9]{1,20}+(?:\.[0-9]++|)"
"""A pattern for a number that is valid in JSON, whose decoder converts whole numbers faster than `float` does."""
_PAIR = rf"{_NUMBER}, ?{_NUMBER}"
_PLAIN = re.compile(
    rf"(?!{FAILED_CALL})(?s:.*</think>)?+"
    rf'(?P<final_part>{_WORDS}(?:(?:<answer>|\[(?=\s*+\{{)|"(?:bbox|point)_2d"){_WORDS})*+'
    rf"\[(?P<numbers>{_PAIR}(?:, ?{_PAIR})?+)\]"
    r"""(?:,\s*+"label": "[\w .,'-]*+")?+"""
    rf"{_WORDS}(?:</answer>{_WORDS})*+)"
)
_NOT_PLAIN = ("", "")
_AS_FOUR_NUMBERS = {4: "{0}", 2: "{0},{0}", 0: "NaN,NaN,NaN,NaN"}
"""How a list of that many numbers is written as a box. A point is a box of no size."""


class PlainReplies(NamedTuple):
    """What the fast parser found in each reply."""

    numbers: Boxes
    """The numbers as written. A point has its two numbers twice, and a reply that is not plain has NaN."""
    counts: Indices
    """How many numbers each reply lists: 4, 2, or 0 if it is not plain."""
    final_parts: Sequence[str]
    """The text after the reasoning, or an empty text if the reply is not plain."""
    lists: Sequence[str]
    """The text between the brackets of the list, or an empty text if the reply is not plain."""


def parse_plain_replies(texts: Iterable[str]) -> PlainReplies:
    """Parse all the plain replies at once: those with one list of two or four numbers after any reasoning.

    For speed, the lists are joined and decoded as one JSON array, with four numbers for each reply. A point has its two
    numbers twice, and a reply that is not plain has four NaNs.
    """
    parts = [match.groups() if match else _NOT_PLAIN for match in map(_PLAIN.fullmatch, texts)]
    final_parts, lists = zip(*parts, strict=True) if parts else ((), ())
    counts = [listed.count(",") + 1 if listed else 0 for listed in lists]
    in_fours = ",".join([_AS_FOUR_NUMBERS[count].format(listed) for listed, count in zip(lists, counts, strict=True)])
    numbers = np.array(json.loads(f"[{in_fours}]"), float).reshape(-1, 4).T.copy()
    return PlainReplies(numbers, np.array(counts, np.intp), final_parts, lists)
