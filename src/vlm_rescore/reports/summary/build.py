"""Build the summary of a batch. The terminal, the Prefect UI and the report all render this one summary.

It answers five questions in order: did the batch finish, what needs action, which conclusions changed, how did the new
results do, and which reported scores are wrong.
"""

from __future__ import annotations

from collections import Counter
from typing import get_args

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.commands import store_command
from vlm_rescore.core.outcomes import State
from vlm_rescore.core.words import count
from vlm_rescore.reports.refusals_and_warnings import suspect_results
from vlm_rescore.reports.summary import actions, changed_conclusions, information, new_results, wrong_scores
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Summary
from vlm_rescore.reports.text import joined, tally


def summarize(batch: BatchResult, *, complete: bool = False) -> Summary:
    """Return the batch's summary: its verdict, what needs action, its scores, and any other information.

    The sections about scores appear only if some result has a score and the batch is in a store. `complete` makes the
    section on conclusions compare the runs even if no score changed.
    """
    context = Context(batch)
    sections = [actions.section(context)]
    if context.scored and context.is_stored:
        sections += [
            changed_conclusions.section(context, complete=complete),
            new_results.section(context),
            wrong_scores.section(context),
        ]
    other_information = information.section(context)
    if other_information.items:
        sections.append(other_information)
    return Summary(
        verdict=_verdict(batch),
        headline=_headline(batch),
        ok=batch.ok and batch.finished,
        sections=sections,
        names=context.names,
        command=store_command(batch.store, "summary", "--verbose") if context.is_stored else "",
    )


def _headline(batch: BatchResult) -> str:
    """Return the number of results in each state, such as `6 results: 5 scored, 1 blocked.`"""
    states = Counter(outcome.state for outcome in batch.outcomes)
    sentences = []
    if states:
        in_order = [(state, states[state]) for state in get_args(State) if states[state]]
        sentences.append(f"{count(len(batch.outcomes), 'result')}: {tally(in_order)}.")
    if suspects := len(suspect_results(batch.outcomes)):
        sentences.append(f"{suspects:,} suspect.")
    if batch.dry_run:
        sentences.append("Dry run: nothing was written.")
    return joined(*sentences)


def _verdict(batch: BatchResult) -> str:
    """Return a short sentence that says whether the batch finished, and whether anything failed."""
    if not batch.finished:
        return "Not finished."
    if batch.problems:
        return f"Failed: {', '.join(dict.fromkeys(problem.cause for problem in batch.problems))}."
    return "Finished." if batch.ok else "Finished with errors."
