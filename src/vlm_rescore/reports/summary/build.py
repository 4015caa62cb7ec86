"""The one summary of a batch. The terminal, the Prefect UI and the report only lay it out.

It answers five questions in order: did the batch finish, what needs action, which conclusions changed, how did the new
results do, and which saved scores are wrong.
"""

from __future__ import annotations

from collections import Counter
from typing import get_args

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.commands import store_command
from vlm_rescore.core.outcomes import State
from vlm_rescore.core.words import count
from vlm_rescore.reports import attention
from vlm_rescore.reports.summary import actions, changed_conclusions, new_results, remarks, wrong_scores
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Summary
from vlm_rescore.reports.text import joined, tally


def summarize(batch: BatchResult, *, complete: bool = False) -> Summary:
    """Return the batch's summary. Unless it is to be `complete`, runs are compared only if some score changed."""
    context = Context(batch)
    sections = [actions.section(context)]
    if context.scored and context.store and not batch.dry_run:
        sections += [
            changed_conclusions.section(context, complete=complete),
            new_results.section(context),
            wrong_scores.section(context),
        ]
    if (also := remarks.section(context)).items:
        sections.append(also)
    return Summary(
        verdict=_verdict(batch),
        headline=headline(batch),
        ok=batch.ok and batch.finished,
        sections=sections,
        names=context.names,
        command=store_command(batch.store, "summary", "--verbose") if batch.store and not batch.dry_run else "",
    )


def headline(batch: BatchResult) -> str:
    """Count the batch's results by their state."""
    states = Counter(outcome.state for outcome in batch.outcomes)
    said = []
    if states:
        in_order = [(state, states[state]) for state in get_args(State) if states[state]]
        said.append(f"{count(len(batch.outcomes), 'result')}: {tally(in_order)}.")
    if doubted := len(attention.suspects(batch.outcomes)):
        said.append(f"{doubted:,} suspect.")
    if batch.dry_run:
        said.append("Dry run: nothing was written.")
    return joined(*said)


def _verdict(batch: BatchResult) -> str:
    if not batch.finished:
        return "Not finished."
    if batch.problems:
        return f"Failed: {', '.join(dict.fromkeys(problem.cause for problem in batch.problems))}."
    return "Finished." if batch.ok else "Finished with errors."
