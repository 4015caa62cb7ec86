"""The Markdown that a batch leaves in the Prefect UI."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vlm_rescore.analysis.rows import Comparison
from vlm_rescore.records import Batch, Outcome
from vlm_rescore.reports.comparison_tables import markdown_table
from vlm_rescore.reports.escaping import markdown, terminal
from vlm_rescore.reports.summary import suspects, troubles

_MOST = 300
"""Rows in a list that nobody has to act on. Lists of failed, blocked and suspect results are never cut."""


def _listed(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    more = f"\n\nand {len(rows) - _MOST:,} more" if len(rows) > _MOST else ""
    return markdown_table(headers, rows[:_MOST], len(headers)) + more


def _command(text: str) -> str:
    return f"\n    {terminal(text)}\n"  # an indented code block, which nothing on its one line can close


def plan(outcomes: Sequence[Outcome]) -> str:
    states = ", ".join(
        f"{number:,} {state}" for state, number in Counter(each.state for each in outcomes).most_common()
    )
    rows = [
        (each.state, each.run, each.dataset or each.benchmark, each.reason)
        for each in outcomes
        if each.state != "current"
    ]
    return f"## Plan\n\n{states or 'No results'}.\n\n" + (
        _listed(("state", "run", "dataset", "reason"), rows) if rows else ""
    )


def largest_changes(comparison: Comparison) -> str:
    lines = [line for section in comparison.shown() for line in section.lines if line.row.delta]
    lines.sort(key=lambda line: (line.row.state != "scored", -abs(line.row.delta or 0)))
    rows = [
        (
            line.label,
            line.row.metric,
            "now" if line.row.state == "scored" else "earlier",
            *map(line.figure, (line.row.old, line.row.new)),
            line.figure(line.row.delta, "+"),
        )
        for line in lines[:25]
    ]
    return (
        "## Largest changes\n\n" + markdown_table(("run", "metric", "scored", "old", "new", "change"), rows, 3)
        if rows
        else ""
    )


def conclusions(batch: Batch) -> dict[str, tuple[str, str]]:
    """For each artifact's key, its description and text."""
    stopped = []
    for trouble in troubles(batch.outcomes, batch.problems):
        stopped += [f"## {markdown(trouble.title)}", f"**Remedy:** {markdown(trouble.remedy)}"]
        for problem, outcomes in trouble.faults.items():  # not a table, whose last column long paths would hide
            stopped.append("\n".join(f"- **{markdown(outcome.title)}**" for outcome in outcomes))
            stopped.append(markdown(f"{problem.file}: {problem.detail}"))
            for outcome in outcomes:
                if outcome.suggestion and outcome.audit:
                    stopped += [f"The audit: {markdown(outcome.audit.reason)}.", _command(outcome.suggestion)]
    doubted = [
        f"**Suspect:** {markdown(outcome.title)}\n\n{markdown(audit.reason)}. If you agree:\n"
        f"{_command(outcome.suggestion or '')}"
        for outcome, audit in suspects(batch.outcomes)
    ]
    notes = [(each.title, text) for each in batch.outcomes for text in each.warnings] + [
        ("", text) for text in batch.notices
    ]
    artifacts = {
        "failed-and-blocked": ("Every result that was stopped, with its remedy", "\n\n".join(stopped)),
        "suspect-frames": ("Results whose answers fit another frame or convention", "\n\n".join(doubted)),
        "warnings": ("Scored, but worth a look", _listed(("result", "warning"), notes) if notes else ""),
    }
    return {key: artifact for key, artifact in artifacts.items() if artifact[1]}
