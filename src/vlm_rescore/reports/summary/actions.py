"""What needs a person's action: faults of the batch, results without a score, and suspect scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from vlm_rescore.analysis.comparison import damage_in, store_warnings
from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.commands import as_flags, score_command, store_command
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.warnings.decoding import DecodingOfTrainingRun
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.reports import attention
from vlm_rescore.reports.attention import StoppedResults
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Item, Section
from vlm_rescore.reports.text import joined, tally
from vlm_rescore.storage.store.store import is_within

_RECENT_BATCHES = 10
_IF_YOU_AGREE = "If you agree, do this and run again:"


def section(context: Context) -> Section:
    batch = context.batch
    troubles = attention.troubles(batch.outcomes, batch.problems)[::-1]
    items = [
        *(trouble_item(context, trouble) for trouble in troubles if trouble.state != "skipped"),
        *_unread(batch.unread),
        *_of_the_store(context),
        *suspect_items(context, batch.outcomes),
        *(trouble_item(context, trouble) for trouble in troubles if trouble.state == "skipped"),
    ]
    states = Counter(outcome.state for trouble in troubles for outcome in trouble.outcomes)
    counts = [*states.items(), ("suspect", len(attention.suspects(batch.outcomes)))]
    results = tally((state, number) for state, number in counts if number)
    others = sum(not item.results for item in items)
    answer = ", ".join(filter(None, [results, count(others, "fault") + " of the batch or the store" if others else ""]))
    causes = abbreviate(dict.fromkeys(trouble.cause for trouble in troubles))
    highlight = f"Why: {causes}." if causes else ""
    return Section(
        "actions", "Needs your action", f"{answer or 'Nothing'}.", items, highlight=highlight, needs_details=True
    )


def trouble_item(context: Context, trouble: StoppedResults) -> Item:
    """Return one item for the results that one cause stopped."""
    outcomes, details = trouble.outcomes, []
    for problem, own in trouble.faults.items():
        fault = f"{problem.file}: {problem.detail}."
        details += [_stopped(context, outcome, fault, is_alone=len(outcomes) == 1) for outcome in own] or [Item(fault)]
    text = joined(f"{trouble.state.capitalize()}: {trouble.cause}", f"for {context.results(outcomes)}" * bool(outcomes))
    command = _one_command(context, outcomes)
    suggested = sum(bool(outcome.suggestion) for outcome in outcomes)
    some = "" if suggested == len(outcomes) else f" for {suggested:,} of them"
    alternative = f"Or accept what the audit suggests{some}, and run again:" if command else ""
    if not command and (command := next(filter(None, map(_trial, outcomes)), "")):
        alternative = "To try one decoding, and see how others fit:"
    is_grave = trouble.state != "skipped"
    return Item(f"{text}.", outcomes, trouble.remedy, command, details, is_grave=is_grave, alternative=alternative)


def _stopped(context: Context, outcome: ResultOutcome, fault: str, *, is_alone: bool) -> Item:
    audit = f"The audit: {outcome.audit.reason}." if outcome.audit else ""
    if is_alone:
        return Item(joined(fault, audit))
    return Item(
        joined(f"{context.result(outcome)}:", fault, audit), [outcome], command=outcome.suggestion or _trial(outcome)
    )


def _trial(outcome: ResultOutcome) -> str:
    """Return the command that scores a file of unknown decoding with one of the candidates that the audit tried."""
    is_undecided = outcome.cause in (Cause.UNKNOWN_DECODING, Cause.UNKNOWN_MODEL)
    if not (is_undecided and outcome.problem and outcome.audit and outcome.audit.readings):
        return ""
    # A scale or a limit that was fitted to answers which the audit could not settle is likely to be noise.
    closest = next((reading for reading in outcome.audit.readings if reading.answers in CONVENTIONS), None)
    if closest is None:
        return ""
    flags = as_flags({"frame": closest.frame, "answers": closest.answers})
    return f"{score_command(outcome.benchmark, outcome.problem.file)} {flags}"


def suspect_items(context: Context, outcomes: Sequence[ResultOutcome]) -> Iterator[Item]:
    """Yield one item for each decoding that the audit suggests."""
    for suggested, group in attention.by_suggestion(attention.suspects(outcomes)).items():
        results = [outcome for outcome, _ in group]
        if len(group) == 1:
            text, details = f"Suspect: {context.result(results[0])}: {group[0][1].reason}.", []
        else:
            finding = f"fit {suggested} better" if suggested else "fit no known decoding"
            if not suggested and all(DecodingOfTrainingRun.code in one.warning_codes for one in results):
                finding = "drifted from their targets during training"
            text = f"Suspect: the answers in {context.results(results)} {finding}."
            details = [
                Item(f"{context.result(outcome)}: {audit.reason}.", [outcome], command=outcome.suggestion or "")
                for outcome, audit in group
            ]
        remedy, command = _IF_YOU_AGREE, _one_command(context, results)
        if not command and context.store and not context.batch.dry_run:
            remedy = "Look at the answers before you quote such a score:"
            command = store_command(context.store.at, "examples", _as_argument(context.run(results[0])))
        yield Item(text, results, remedy if command else "", command, details, is_grave=True)


def _as_argument(run: str) -> str:
    """A name that starts with a dash would be taken for a flag, and as a glob it is not."""
    return f"[-]{run[1:]}" if run.startswith("-") else run


def _one_command(context: Context, outcomes: Sequence[ResultOutcome]) -> str:
    """Return the command that accepts the audit's suggestions: for all at once where each is clear, or the first."""
    suggested = [(outcome, audit) for outcome, audit in attention.audited(outcomes) if outcome.suggestion]
    is_clear = len(suggested) > 1 and all(audit.is_clear for _, audit in suggested)
    if is_clear and context.store and not context.batch.dry_run:
        return attention.accept_command(context.store.at)
    return next((outcome.suggestion or "" for outcome, _ in suggested), "")


def _unread(warnings: Sequence[str]) -> Iterator[Item]:
    if warnings:
        text = f"Left out: {count(len(warnings), 'place')} that could not be read, and may hold results."
        remedy = "Make them readable, or leave them alone with --exclude."
        yield Item(text, remedy=remedy, details=[Item(f"{warning}.") for warning in warnings], is_grave=True)


def _of_the_store(context: Context) -> Iterator[Item]:
    if not context.store or context.batch.dry_run:
        return
    yield from _earlier_batches([batch for batch in context.store.batches() if batch.batch <= context.batch.id])
    for warning in store_warnings(context.everything) + damage_in(context.store):
        if warning.needs_action:
            yield Item(f"{str(warning).removesuffix('.')}.", is_grave=True)


def _earlier_batches(batches: Sequence[BatchRecord]) -> Iterator[Item]:
    """A failure stands until a later batch has searched the same folders."""
    recent = batches[-_RECENT_BATCHES:]
    for place, batch in reversed(list(enumerate(recent))):
        later = [folder for other in recent[place + 1 :] for folder in other.searched]
        if later and all(is_within(folder, later) for folder in batch.searched):
            continue
        name = f"The batch of {batch.time:%Y-%m-%d %H:%M} UTC"
        for problem in batch.problems if batch is not recent[-1] else ():
            yield Item(f"{name} failed: {problem}.", remedy=problem.remedy, is_grave=True)
        if not batch.finished:
            remedy = "If it is no longer at work, run again: what it scored is kept."
            yield Item(f"{name} has not finished.", remedy=remedy, is_grave=True)
