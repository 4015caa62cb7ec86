"""The summary as text for a terminal, on one screen."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.words import count
from vlm_rescore.reports import readings
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.summary.model import Item, Section, Summary
from vlm_rescore.reports.text import joined, paragraphs, width, wrapped

MOST_LINES = 45
_TURNS = {"actions": (-0.55, 0.3), "news": (0.1, 0.45), "wrong-scores": (0.2, 0.7), "remarks": (1.5, 0.6)}
"""For a section: how soon its first item gets room on the screen, and how much later each next one."""
_USUAL_TURN = 0.1, 1.0
_MOST_DETAILS = 3

Shown = dict[str, list[int]]
"""For each section's key, and each of its items that is shown: how many of the item's details are."""


class _Candidate(NamedTuple):
    turn: float
    section: str
    item: int
    details: int


def render(summary: Summary) -> str:
    """Return as much of the summary as fits on a screen. The sections take turns, so each has its say."""
    shown: Shown = {section.key: [] for section in summary.sections}
    for _, key, item, details in sorted(candidate for own in summary.sections for candidate in _candidates(own)):
        before = shown[key]
        is_next = before[item : item + 1] == [details - 1] if details else len(before) == item
        wider = shown | {key: [*before[:item], details, *before[item + 1 :]]}
        if is_next and _height(_text(summary, wider)) <= MOST_LINES:
            shown = wider
    return _text(summary, shown)


def render_in_full(summary: Summary) -> str:
    """Return every item with all of its details, and the full name of each run."""
    shown = {section.key: [len(item.details) for item in section.items] for section in summary.sections}
    items = [each for section in summary.sections for item in section.items for each in (item, *item.details)]
    runs = sorted({outcome.run for item in items for outcome in item.results})
    names = [terminal(f"  {short} is {run}") for run in runs if (short := summary.names.of_run(run)) != run]
    return paragraphs(_text(summary, shown), "\n".join(["Full names:", *names]) if names else "")


def plan(batch: BatchResult) -> str:
    """Return a line for each result of a dry run, with what would be done to it."""
    lines = []
    for outcome in batch.outcomes:
        lines.append(terminal(f"{outcome.state:8} {outcome.title}: {outcome.reason}"))
        if outcome.state in ("new", "stale") and outcome.reading and outcome.reading.fields:
            lines.append(
                wrapped(f"{outcome.dataset}; {outcome.reading.fields}; {readings.decoding_of(outcome)}", " " * 9)
            )
    return "\n".join(lines)


def item_lines(item: Item, details: int) -> Iterator[str]:
    """Yield an item with its first `details`. A command has a line to itself, so that it can be copied."""
    yield "-" + wrapped(item.text, "  ")[1:]
    for detail in item.details[:details]:
        yield wrapped(detail.text, "    ")
        if detail.command and details == len(item.details) and detail.command != item.command:
            yield f"      {terminal(detail.command)}"
    if 0 < details < len(item.details):
        yield f"    and {len(item.details) - details:,} more"
    if item.remedy:
        yield wrapped(f"Remedy: {item.advice}", "  ")
    if item.command:
        yield f"    {terminal(item.command)}"


def _candidates(section: Section) -> Iterator[_Candidate]:
    first, step = _TURNS.get(section.key, _USUAL_TURN)
    for place, item in enumerate(section.items[:MOST_LINES]):
        if not item.is_minor:
            turn = first + step * place
            yield _Candidate(turn, section.key, place, 0)
            for number in range(min(len(item.details), _MOST_DETAILS) if section.needs_details else 0):
                delay = 0.75 if len(item.details) == 1 else 3 * (number + 1)
                yield _Candidate(turn + delay, section.key, place, number + 1)


def _text(summary: Summary, shown: Shown) -> str:
    parts = ["\n".join(_section_lines(section, shown[section.key])) for section in summary.sections]
    is_cut = any(shown[own.key] != [len(item.details) for item in own.items] for own in summary.sections)
    ending = [wrapped(summary.about_names)] if summary.about_names and any(shown.values()) else []
    if is_cut and summary.command:
        ending += ["To list everything, with full names:", f"  {terminal(summary.command)}"]
    return paragraphs(wrapped(summary.status), *parts, "\n".join(ending))


def _section_lines(section: Section, shown: Sequence[int]) -> Iterator[str]:
    rest = len(section.items) + section.unlisted - len(shown)
    if not shown:
        yield wrapped(joined(f"{section.title}:", section.answer, f"{count(rest, 'item')} not shown." if rest else ""))
        return
    yield wrapped(joined(f"{section.title}:", section.answer))
    for item, details in zip(section.items, shown, strict=False):
        yield from item_lines(item, details)
    if rest or section.legend:
        yield wrapped(joined(f"And {rest:,} more." if rest else "", section.legend), "  ")
    if section.unlisted and len(shown) == len(section.items):
        yield f"    {terminal(section.command)}"


def _height(text: str) -> int:
    """Count the lines on the screen, where a long path or command takes several."""
    return sum(max(1, math.ceil(len(line) / width())) for line in text.split("\n"))
