"""Render the Markdown artifacts that a batch leaves in the Prefect UI.

They have lists and no tables: the UI does not wrap a cell, so a long name would push the numbers out of sight.
"""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import count
from vlm_rescore.reports.decoding_text import describe_decoding_of
from vlm_rescore.reports.escaping import markdown, terminal
from vlm_rescore.reports.summary.model import Item, Section, Summary
from vlm_rescore.reports.text import joined, paragraphs, tally

WithFormTitles = Callable[[str], str]
"""A function that rewrites a remedy for the Prefect UI, naming the fields of its form in place of flags."""

_MOST_LISTED = 300
"""The longest list in the details or the plan."""
_MOST_NAMES = 3 * _MOST_LISTED
_ITEMS_IN_SUMMARY = {"actions": 4, "wrong-scores": 4}
"""How many items the short summary shows of these sections."""
_ITEMS_OF_OTHER_SECTIONS = 2
_COMMAND_WIDTH = 56


def render_summary(summary: Summary, with_form_titles: WithFormTitles, links: Sequence[tuple[str, str]] = ()) -> str:
    """Return a batch's short summary in Markdown: the verdict, a sentence for each section, and their first items.

    `with_form_titles` rewrites a remedy to name the fields of the Prefect UI's form in place of flags. `links` are the
    text and the address of each place that has the details.
    """
    link_line = " · ".join(f"[{text}]({address})" for text, address in links)
    answers = "\n".join(
        f"- **{section.title}:** {markdown(joined(section.answer, section.highlight))}"
        for section in summary.sections
        if section.answer
    )
    parts = [f"**{markdown(summary.verdict)}** {markdown(summary.headline)}", answers, link_line]
    for section in summary.sections:
        parts += _section_in_brief(section, with_form_titles)
    return paragraphs(*parts, markdown(summary.about_names))


def render_refusal(message: str) -> str:
    """Return the summary of a flow run that was refused before it had results."""
    return f"**Failed.** {markdown(message)}"


def render_details(summary: Summary, with_form_titles: WithFormTitles) -> str:
    """Return the Markdown that lists every item with its details, and the full names of the runs."""
    parts: list[str] = []
    for section in summary.sections:
        parts += _section_in_full(section, summary.command, with_form_titles)
    short_names = {run: summary.names.of_run(run) for run in sorted(_listed_runs(summary))}
    names = [f"- **{markdown(short)}** is {markdown(run)}" for run, short in short_names.items() if short != run]
    if names:
        more = _how_to_list_more(len(names) - _MOST_NAMES, summary.command)
        parts += ["### Full names", "\n".join(names[:_MOST_NAMES]), more]
    return paragraphs(*parts)


def _listed_runs(summary: Summary) -> set[str]:
    """Return the runs that the summary's items and their details name, with each list cut as it is when printed."""
    runs = set()
    for section in summary.sections:
        for item in section.items[:_MOST_LISTED]:
            for entry in (item, *item.details[:_MOST_LISTED]):
                runs |= {outcome.run for outcome in entry.results[:_MOST_LISTED]}
    return runs


def plan(outcomes: Sequence[ResultOutcome], names: ShortNames) -> str:
    """Return in Markdown what a batch will do, with the results that share a state and a reason listed together.

    Results whose scores are up to date are only counted. The reason for a readable dump also says how it is decoded.
    """
    states = tally(Counter(outcome.state for outcome in outcomes).most_common())
    groups = defaultdict(list)
    for outcome in outcomes:
        reason = outcome.reason
        is_dump = outcome.reading and outcome.reading.fields
        if is_dump and not outcome.problem:
            reason += f"; {describe_decoding_of(outcome)}"
        if outcome.state != "current":
            groups[outcome.state, reason].append(outcome)
    parts = [f"{states or 'No results'}."]
    for (state, reason), group in groups.items():
        titles = [f"{names.of_run(outcome.run)} ({_dataset_or_file(outcome)})" for outcome in group[:_MOST_LISTED]]
        rest = len(group) - len(titles)
        parts += [
            f"#### {count(len(group), 'result')} {state}: {markdown(reason)}",
            "\n".join(f"- {markdown(title)}" for title in titles),
            f"And {rest:,} more, which a dry run in a terminal lists." if rest else "",
        ]
    return paragraphs(*parts)


def report_path(path: str) -> str:
    """Return the Markdown that says where the batch's HTML report is."""
    return f"This batch's report is at:\n\n{_code_block([shlex.quote(path)])}"


def _command_block(command: str) -> str:
    """Return a command as a code block, on lines short enough to be seen whole. A shell joins them again."""
    lines = [""]
    for word in shlex.split(command):
        # A long word is cut into pieces, with no space before the line break, so that the shell reads one word.
        pieces = [word[start : start + _COMMAND_WIDTH] for start in range(0, len(word), _COMMAND_WIDTH)]
        first, *rest = map(shlex.quote, pieces or [""])  # An empty argument must still be printed.
        if lines[-1] and len(lines[-1]) + len(first) > _COMMAND_WIDTH:
            lines[-1] += " "
            lines.append(first)
        else:
            lines[-1] = f"{lines[-1]} {first}".lstrip()
        lines += rest
    continued_lines = [f"{line}\\" for line in lines[:-1]]
    return _code_block([*continued_lines, lines[-1]])


def _code_block(lines: Sequence[str]) -> str:
    """Return lines as an indented code block, which unlike a fenced one cannot be closed by the text in it."""
    return "\n".join(f"    {terminal(line)}" for line in lines)


def _dataset_or_file(outcome: ResultOutcome) -> str:
    """Return a result's dataset or, for a dump whose split is unknown until it is read, its file name."""
    dataset = outcome.dataset or outcome.benchmark
    return outcome.name if dataset == outcome.benchmark and outcome.name else dataset


def _section_in_brief(section: Section, with_form_titles: WithFormTitles) -> list[str]:
    """Return the paragraphs of a section in the short summary: its title, its first items and a count of the rest."""
    most = _ITEMS_IN_SUMMARY.get(section.key, _ITEMS_OF_OTHER_SECTIONS)
    items = list(islice((item for item in section.items if not item.is_minor), most))
    if not items:
        return []
    listed = []
    for item in items:
        # Where items say too little by themselves, a sole detail is shown. Several are left to the full listing.
        most_details = 1 if section.needs_details and len(item.details) == 1 else 0
        listed.append(_list_item(item, most_details, with_form_titles))
    rest = len(section.items) + section.unlisted - len(items)
    more = f"And {rest:,} more, in the details." if rest else ""
    return [f"#### {section.title}", "\n".join(listed), joined(more, markdown(section.legend))]


def _section_in_full(section: Section, full_command: str, with_form_titles: WithFormTitles) -> Iterator[str]:
    """Yield the paragraphs of a section with all its details. `full_command` lists whatever had to be cut."""
    if not section.items:
        return
    items = section.items[:_MOST_LISTED]
    yield f"### {section.title}"
    yield joined(markdown(section.answer), markdown(section.legend))
    yield "\n".join(_list_item(item, _MOST_LISTED, with_form_titles) for item in items)
    yield _how_to_list_more(len(section.items) + section.unlisted - len(items), section.command or full_command)
    if any(len(item.details) > _MOST_LISTED for item in section.items) and full_command:
        yield paragraphs("To list every result:", _command_block(full_command))


def _how_to_list_more(rest: int, command: str) -> str:
    """Return how many entries were cut, and the command that lists them, or '' if none were."""
    if rest <= 0:
        return ""
    return paragraphs(f"And {rest:,} more:", _command_block(command)) if command else f"And {rest:,} more."


def _list_item(item: Item, most_details: int, with_form_titles: WithFormTitles) -> str:
    """Return an item as an entry of a Markdown list, with its first details, its remedy and its command.

    `with_form_titles` rewrites the remedy to name the fields of the Prefect UI's form in place of flags.
    `item.alternative` introduces the command where that can be run instead of following the remedy.
    """
    sublist = [
        _list_item(detail, most_details=0, with_form_titles=with_form_titles) for detail in item.details[:most_details]
    ]
    if 0 < most_details < len(item.details):
        sublist.append(f"- and {len(item.details) - most_details:,} more")
    remedy = joined("**Remedy:**", markdown(with_form_titles(item.remedy)), item.alternative) if item.remedy else ""
    command = _command_block(item.command) if item.command else ""
    return "- " + paragraphs(markdown(item.text), "\n".join(sublist), remedy, command).replace("\n", "\n  ")
