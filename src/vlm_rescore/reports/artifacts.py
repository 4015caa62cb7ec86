"""The Markdown that a batch leaves in the Prefect UI.

It has lists and no tables: the UI does not wrap a cell, so a long name would push the numbers out of sight.
"""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import count
from vlm_rescore.reports import readings
from vlm_rescore.reports.escaping import markdown, terminal
from vlm_rescore.reports.summary.model import Item, Section, Summary
from vlm_rescore.reports.text import joined, paragraphs, tally

InFormWords = Callable[[str], str]
"""Names the form's fields where a remedy names flags."""

_MOST = 300
_MOST_ITEMS = {"actions": 4, "wrong-scores": 4}
_USUAL_ITEMS = 2
_COMMAND_WIDTH = 56


def of_summary(summary: Summary, in_form_words: InFormWords, links: Sequence[tuple[str, str]] = ()) -> str:
    """Return the short summary. `links` are the text and the address of each place that has the details."""
    linked = " · ".join(f"[{text}]({address})" for text, address in links)
    answers = "\n".join(
        f"- **{own.title}:** {markdown(joined(own.answer, own.highlight))}" for own in summary.sections if own.answer
    )
    parts = [f"**{markdown(summary.verdict)}** {markdown(summary.headline)}", answers, linked]
    for section in summary.sections:
        items = [item for item in section.items if not item.is_minor][: _MOST_ITEMS.get(section.key, _USUAL_ITEMS)]
        if items:
            listed = [
                _item(item, int(section.needs_details and len(item.details) == 1), in_form_words) for item in items
            ]
            rest = len(section.items) + section.unlisted - len(items)
            more = f"And {rest:,} more, in the details." if rest else ""
            parts += [f"#### {section.title}", "\n".join(listed), joined(more, markdown(section.legend))]
    return paragraphs(*parts, markdown(summary.about_names))


def of_refusal(message: str) -> str:
    """Return the summary of a flow run that was refused before it had results."""
    return f"**Failed.** {markdown(message)}"


def of_details(summary: Summary, in_form_words: InFormWords) -> str:
    """Return every item with its details, and the full names of the runs."""
    parts = [part for section in summary.sections for part in _in_full(section, summary.command, in_form_words)]
    items = [
        each for section in summary.sections for item in section.items[:_MOST] for each in (item, *item.details[:_MOST])
    ]
    runs = sorted({outcome.run for item in items for outcome in item.results[:_MOST]})
    names = [
        f"- **{markdown(short)}** is {markdown(run)}" for run in runs if (short := summary.names.of_run(run)) != run
    ]
    if names:
        parts += ["### Full names", "\n".join(names[: 3 * _MOST]), _more(len(names) - 3 * _MOST, summary.command)]
    return paragraphs(*parts)


def plan(outcomes: Sequence[ResultOutcome], names: ShortNames) -> str:
    """Return what a batch will do, with the results that share a reason listed together."""
    states = tally(Counter(outcome.state for outcome in outcomes).most_common())
    alike = defaultdict(list)
    for outcome in outcomes:
        reason = outcome.reason
        if outcome.reading and outcome.reading.fields and not outcome.problem:
            reason += f"; {readings.decoding_of(outcome)}"
        if outcome.state != "current":
            alike[outcome.state, reason].append(outcome)
    parts = [f"{states or 'No results'}."]
    for (state, reason), own in alike.items():
        listed = [f"- {markdown(f'{names.of_run(outcome.run)} ({_dataset(outcome)})')}" for outcome in own[:_MOST]]
        more = f"And {len(own) - _MOST:,} more, which a dry run in a terminal lists." if len(own) > _MOST else ""
        parts += [f"#### {count(len(own), 'result')} {state}: {markdown(reason)}", "\n".join(listed), more]
    return paragraphs(*parts)


def report_path(path: str) -> str:
    return f"This batch's report is at:\n\n{_code([shlex.quote(path)])}"


def command(text: str) -> str:
    """Return a command on lines short enough to be read whole, which a shell joins again."""
    lines = [""]
    for word in shlex.split(text):
        first, *rest = (shlex.quote(word[at : at + _COMMAND_WIDTH]) for at in range(0, len(word) or 1, _COMMAND_WIDTH))
        if lines[-1] and len(lines[-1]) + len(first) > _COMMAND_WIDTH:
            lines[-1] += " "
            lines.append(first)
        else:
            lines[-1] = f"{lines[-1]} {first}".lstrip()
        lines += rest
    return _code([f"{line}\\" for line in lines[:-1]] + lines[-1:])


def _code(lines: Sequence[str]) -> str:
    return "\n".join(f"    {terminal(line)}" for line in lines)  # an indented block, which nothing in it can close


def _dataset(outcome: ResultOutcome) -> str:
    """A dump's split is not known until it is read, so until then it goes by its file."""
    dataset = outcome.dataset or outcome.benchmark
    return outcome.name if dataset == outcome.benchmark and outcome.name else dataset


def _in_full(section: Section, full_command: str, in_form_words: InFormWords) -> Iterator[str]:
    if section.items:
        yield f"### {section.title}"
        yield joined(markdown(section.answer), markdown(section.legend))
        yield "\n".join(_item(item, _MOST, in_form_words) for item in section.items[:_MOST])
        yield _more(
            len(section.items) + section.unlisted - min(len(section.items), _MOST), section.command or full_command
        )
        if any(len(item.details) > _MOST for item in section.items) and full_command:
            yield paragraphs("To list every result:", command(full_command))


def _more(rest: int, full_command: str) -> str:
    if rest <= 0:
        return ""
    return paragraphs(f"And {rest:,} more:", command(full_command)) if full_command else f"And {rest:,} more."


def _item(item: Item, details: int, in_form_words: InFormWords) -> str:
    blocks = [_item(detail, 0, in_form_words) for detail in item.details[:details]]
    if 0 < details < len(item.details):
        blocks.append(f"- and {len(item.details) - details:,} more")
    remedy = joined("**Remedy:**", markdown(in_form_words(item.remedy)), item.alternative) if item.remedy else ""
    body = paragraphs(markdown(item.text), "\n".join(blocks), remedy, command(item.command) if item.command else "")
    return "- " + body.replace("\n", "\n  ")
