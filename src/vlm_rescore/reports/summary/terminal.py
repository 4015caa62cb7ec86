"""Render the summary for a terminal: on one screen, or in full."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.words import count
from vlm_rescore.reports.decoding_text import describe_decoding_of
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.summary.model import Item, Section, Summary
from vlm_rescore.reports.text import bullet, joined, paragraphs, width, wrapped

MOST_LINES = 45
_PRIORITIES = {"actions": (-0.55, 0.3), "news": (0.1, 0.45), "wrong-scores": (0.2, 0.7), "warnings": (1.5, 0.6)}
"""For each section: the priority of its first item, and what is added for each further item. Lower is shown first."""
_USUAL_PRIORITY = 0.1, 1.0
_MOST_DETAILS = 3
_DELAY_OF_ONLY_DETAIL, _DELAY_PER_DETAIL = 0.75, 3
"""What is added to an item's priority to give the priority of one of its details."""

Shown = dict[str, list[int]]
"""For each section's key, a list with an entry for each item that is shown: how many of its details are shown."""


class _Addition(NamedTuple):
    """One step in filling the screen: to show an item of a section with this many of its details."""

    priority: float
    section: str
    item: int
    details: int


def render(summary: Summary) -> str:
    """Return as much of the summary as fits on a screen.

    Items and details are added in order of priority, which alternates between the sections, for as long as they fit.
    """
    shown: Shown = {section.key: [] for section in summary.sections}
    additions = sorted(addition for section in summary.sections for addition in _possible_additions(section))
    for _priority, key, item_index, detail_count in additions:
        detail_counts = shown[key]  # There is one count for each of the section's items that is shown.
        if not _comes_next(detail_counts, item_index, detail_count):
            continue
        # This appends a new item, or replaces the number of details of an item that is already shown.
        extended = shown | {key: [*detail_counts[:item_index], detail_count, *detail_counts[item_index + 1 :]]}
        if _height(_render_shown(summary, extended)) <= MOST_LINES:
            shown = extended
    return _render_shown(summary, shown)


def render_in_full(summary: Summary) -> str:
    """Return every item with all of its details, and the full name of each run."""
    shown = {section.key: [len(item.details) for item in section.items] for section in summary.sections}
    entries = [entry for section in summary.sections for item in section.items for entry in (item, *item.details)]
    runs = sorted({outcome.run for entry in entries for outcome in entry.results})
    short_names = {run: summary.names.of_run(run) for run in runs}
    names = [terminal(f"  {short} is {run}") for run, short in short_names.items() if short != run]
    return paragraphs(_render_shown(summary, shown), "\n".join(["Full names:", *names]) if names else "")


def plan(batch: BatchResult) -> str:
    """Return a line for each result of a dry run, with what would be done to it.

    If a result that would be scored is a dump (a file from a lab's own script), a second line, aligned with its title,
    gives its dataset, the fields that would be read and the decoding.
    """
    lines = []
    for outcome in batch.outcomes:
        lines.append(terminal(f"{outcome.state:8} {outcome.title}: {outcome.reason}"))
        if outcome.state in ("new", "stale") and outcome.reading and outcome.reading.fields:
            decoding = f"{outcome.dataset}; {outcome.reading.fields}; {describe_decoding_of(outcome)}"
            lines.append(wrapped(decoding, " " * 9))
    return "\n".join(lines)


def item_lines(item: Item, detail_count: int) -> Iterator[str]:
    """Yield the lines of a summary's item: its text, its first `detail_count` details, its remedy and its command.

    A command has a line to itself, so that it can be copied. The details' own commands appear only if no detail is
    left out.
    """
    yield bullet(item.text)
    for detail in item.details[:detail_count]:
        yield wrapped(detail.text, "    ")
        has_own_command = detail.command and detail.command != item.command
        if has_own_command and detail_count >= len(item.details):
            yield f"      {terminal(detail.command)}"
    if 0 < detail_count < len(item.details):
        yield f"    and {len(item.details) - detail_count:,} more"
    if item.remedy:
        yield wrapped(f"Remedy: {item.advice}", "  ")
    if item.command:
        yield f"    {terminal(item.command)}"


def _possible_additions(section: Section) -> Iterator[_Addition]:
    """Yield each step by which a section could grow on the screen, with its priority. Lower ones are taken first.

    A step shows an item that is not minor or, if the section needs details, one more of that item's first few.
    """
    first_priority, delay_per_item = _PRIORITIES.get(section.key, _USUAL_PRIORITY)
    for index, item in enumerate(section.items[:MOST_LINES]):
        if item.is_minor:
            continue
        priority = first_priority + delay_per_item * index
        yield _Addition(priority, section.key, item=index, details=0)
        if section.needs_details:
            for detail_count in range(1, min(len(item.details), _MOST_DETAILS) + 1):
                # An item's only detail is its explanation. Several details are only examples, and can wait.
                delay = _DELAY_OF_ONLY_DETAIL if len(item.details) == 1 else _DELAY_PER_DETAIL * detail_count
                yield _Addition(priority + delay, section.key, item=index, details=detail_count)


def _comes_next(detail_counts: Sequence[int], item_index: int, detail_count: int) -> bool:
    """Return whether showing an item with `detail_count` details adds just a section's next item, or its next detail.

    `detail_counts` has an entry for each item that is shown so far: how many of its details are shown.
    """
    if detail_count == 0:  # An item is first added without details.
        return item_index == len(detail_counts)
    return item_index < len(detail_counts) and detail_counts[item_index] == detail_count - 1


def _render_shown(summary: Summary, shown: Shown) -> str:
    """Return the summary with only the items and details in `shown`."""
    parts = ["\n".join(_section_lines(section, shown[section.key])) for section in summary.sections]
    is_cut = not all(_is_whole(section, shown[section.key]) for section in summary.sections)
    ending = [wrapped(summary.about_names)] if summary.about_names and any(shown.values()) else []
    if is_cut and summary.command:
        ending += ["To list everything, with full names:", f"  {terminal(summary.command)}"]
    return paragraphs(wrapped(summary.status), *parts, "\n".join(ending))


def _is_whole(section: Section, shown: list[int]) -> bool:
    """Return whether every item of a section is shown, with all of its details."""
    return len(shown) == len(section.items) and shown == [len(item.details) for item in section.items]


def _section_lines(section: Section, shown: Sequence[int]) -> Iterator[str]:
    """Yield the lines of a section. `shown` has the number of details to show for each of its first items.

    The other items are only counted, as are the `unlisted` ones, which even a full summary leaves out. If only those
    are missing, the command that lists them comes last.
    """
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
    """Return the number of lines that text takes on the screen, where a long path or command takes several."""
    return sum(max(1, math.ceil(len(line) / width())) for line in text.split("\n"))
