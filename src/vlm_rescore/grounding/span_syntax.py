"""Parsers for the ways to write a time span. As in `syntax.py`, every pattern takes time linear in the text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vlm_rescore.grounding.syntax import Syntax

Span = tuple[float, float]

_TIME = r"(?<![\d.])(?<!\d:)(\d{1,12}+(?::\d\d?+){0,2}+(?:\.\d++)?+)(?!\d)"
_UNIT = r"(?: ?(?:seconds?|secs?|s)\b)?+"
_QUOTED = rf"""\\?["']?{_TIME}{_UNIT}\\?["']?"""
_IN_MINUTES = re.compile(
    rf"{_TIME}(?: ?(?:-|to|and) ?{_TIME})? ?min(?:ute)?s?\b(?:,? (?:and )?(\d\d?+(?:\.\d++)?) ?s(?:ec(?:ond)?s?)?\b)?"
)
_NAMED = re.compile(
    r"(?<![a-z])(start|begin|end)(?:s|ed|ing)?(?:[_ ]?(?:time(?:stamp)?|seconds?|sec|s|frame))?"
    rf"""\\?["']?\**+(?: ?[:=>]|(?: is)?(?: at| from)?(?: around| about)? )\**+\s*+{_QUOTED}"""
)
_LIST = re.compile(r"""[\[(]([\d\s.,:;"'\\s–-]{3,2000}+)[\])]""")  # noqa: RUF001
_PROSE = re.compile(
    rf"(from |between )?<?{_TIME}{_UNIT}>?\s?(?:-+>?|[–—~]|to|and|until|through)\s?(?:frame )?<?{_TIME}({_UNIT})"  # noqa: RUF001
)
_TOKENS = re.compile(rf"<(?:t|time[_ ]?)?{_TIME}{_UNIT}>\s*+<(?:t|time[_ ]?)?{_TIME}{_UNIT}>")
_BARE = re.compile(rf"(?:\A|[:>])\s*+{_TIME}{_UNIT}(?:,\s*+|\s++){_TIME}{_UNIT}\s*+(?:\.?\Z|<)")
_SIGNED_TIME = re.compile(rf"((?:\A|,) ?-)?{_TIME}")
"""A time in a list. A dash is a minus sign only at the start or after a comma, and otherwise separates times."""


def all_spans(text: str) -> tuple[list[Span], Syntax] | None:
    """Return every complete span of a text, in the first syntax in which it has any, and that syntax."""
    text = text.lower()
    if "min" in text:
        text = _IN_MINUTES.sub(_minutes_as_seconds, text)
    if spans := list(_named_spans(text)):
        return spans, "named start and end"
    lists = [times for times in map(_times_in, _LIST.findall(text)) if len(times) > 1]
    if lists:
        if all(len(times) == 3 for times in lists):  # candidates with confidences, of which the first is the answer
            del lists[1:]
        return [span for times in lists for span in zip(times[0::2], times[1::2], strict=False)], "a list of times"
    if matches := _PROSE.findall(text):
        # A reply may repeat its query, and "2 to 3 people" is no span. So prefer a range that follows "from" or
        # "between", has a unit, or is not two whole numbers.
        like_times = [(start, end) for lead, start, end, unit in matches if lead or unit or not (start + end).isdigit()]
        ranges = like_times or [(start, end) for _, start, end, _ in matches]
        return [(_seconds(start), _seconds(end)) for start, end in ranges], "times in prose"
    if matches := _TOKENS.findall(text) or _BARE.findall(text):
        return [(_seconds(start), _seconds(end)) for start, end in matches], "a list of times"
    return None


def _seconds(clock: str) -> float:
    """Convert a number or a clock time such as `1:05.5` to seconds."""
    if ":" not in clock:
        return float(clock)
    return float(sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":")))))


def _minutes_as_seconds(match: re.Match[str]) -> str:
    """Rewrite a time or a range in minutes as a text in seconds.

    The groups of `match` are a time, an optional end time, and optional extra seconds, as in `1 to 2 min 30 s`.
    """
    times = [_seconds(time) * (1 if ":" in time else 60) for time in match.group(1, 2) if time]
    times[-1] += float(match[3] or 0)
    return " to ".join(f"{time:.3f} s" for time in times)


def _named_spans(text: str) -> Iterator[Span]:
    """Yield each named start with its end, in either order, as in `start: 1.5, end: 4`."""
    times: dict[str, float] = {}
    for match in _NAMED.finditer(text):
        may_be_cut_off = match.end() == len(text) and "{" in text  # The text is JSON that stops at this number.
        if not may_be_cut_off:
            times["end" if match[1] == "end" else "start"] = _seconds(match[2])
        if len(times) == 2:
            yield times.pop("start"), times.pop("end")


def _times_in(content: str) -> list[float]:
    """Return the times in the content of a bracket, in seconds."""
    return [-_seconds(time) if sign else _seconds(time) for sign, time in _SIGNED_TIME.findall(content)]
