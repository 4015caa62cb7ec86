"""The summary's section on what needs action: faults of the batch, results without a score, and suspect scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from vlm_rescore.analysis.result_warnings import damage_warnings, store_warnings
from vlm_rescore.core.audit_records import Audit
from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.commands import as_flags, score_command, store_command
from vlm_rescore.core.outcomes import Problem, ResultOutcome
from vlm_rescore.core.warnings.decoding import DecodingOfTrainingRun
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.reports.refusals_and_warnings import (
    RefusalGroup,
    accept_command,
    group_by_refusal,
    group_by_suggestion,
    suspect_results,
    with_audits,
)
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Item, LazyItems, Section
from vlm_rescore.reports.text import joined
from vlm_rescore.storage.location import is_within

_RECENT_BATCHES = 10


def section(context: Context) -> Section:
    """Return the section "Needs your action". Failed and blocked results come first, and skipped ones last."""
    batch = context.batch
    groups = group_by_refusal(batch.outcomes, batch.problems)
    items = [
        *(refusal_item(context, group) for group in groups if group.state != "skipped"),
        *_unreadable_items(batch.unread),
        *_store_items(context),
        *suspect_items(context, batch.outcomes),
        *(refusal_item(context, group) for group in groups if group.state == "skipped"),
    ]
    states: Counter[str] = Counter(outcome.state for group in groups for outcome in group.outcomes)
    states["suspect"] = len(suspect_results(batch.outcomes))
    counts = [f"{number:,} {state}" for state, number in states.items() if number]
    if other_problems := sum(not item.results for item in items):
        counts.append(f"{count(other_problems, 'problem')} with the batch or the store")
    answer = f"{', '.join(counts) or 'Nothing'}."
    causes = abbreviate(dict.fromkeys(group.cause for group in groups))
    highlight = f"Causes: {causes}." if causes else ""
    return Section("actions", "Needs your action", answer, items, highlight=highlight, needs_details=True)


def refusal_item(context: Context, group: RefusalGroup) -> Item:
    """Return one item for the results that one cause stopped, with its remedy and a command that may help."""
    outcomes = group.outcomes
    text = f"{group.state.capitalize()}: {group.cause}"
    if outcomes:
        text += f" for {context.describe_results(outcomes)}"

    refusals: list[tuple[Problem, ResultOutcome | None]] = []
    for problem, stopped in group.by_problem.items():
        if stopped:
            refusals += [(problem, outcome) for outcome in stopped]
        else:  # A refusal of the whole batch has no result.
            refusals.append((problem, None))
    details = LazyItems(refusals, lambda refusal: _refusal_detail(context, *refusal, is_alone=len(outcomes) == 1))
    alternative, command = _alternative_to_remedy(context, outcomes)
    is_grave = group.state != "skipped"
    return Item(f"{text}.", outcomes, group.remedy, command, details, is_grave=is_grave, alternative=alternative)


def _alternative_to_remedy(context: Context, outcomes: Sequence[ResultOutcome]) -> tuple[str, str]:
    """Return an introductory sentence and a command that may get refused results scored, or two empty strings.

    The command saves the decodings that the audit suggests. If it suggests none, the command tries one decoding.
    """
    if command := _pin_command(context, outcomes):
        suggested = sum(bool(outcome.suggestion) for outcome in outcomes)
        which = "" if suggested == len(outcomes) else f" for {suggested:,} of them"
        return f"Or accept what the audit suggests{which}, and run again:", command
    for outcome in outcomes:
        if command := _try_decoding_command(outcome):
            return "To try one decoding, and see how others fit:", command
    return "", ""


def _refusal_detail(context: Context, problem: Problem, outcome: ResultOutcome | None, *, is_alone: bool) -> Item:
    """Return what stopped one result, or the batch if `outcome` is None.

    If the result `is_alone` in its group, it is not named, because the group's item names it.
    """
    fault = f"{problem.file}: {problem.detail}."
    if outcome is None:
        return Item(fault)
    audit = f"The audit says: {outcome.audit.reason}." if outcome.audit else ""
    if is_alone:
        return Item(joined(fault, audit))
    command = outcome.suggestion or _try_decoding_command(outcome)
    return Item(joined(f"{context.result_name(outcome)}:", fault, audit), [outcome], command=command)


def _try_decoding_command(outcome: ResultOutcome) -> str:
    """Return the command that scores a file of unknown decoding with one of the audit's candidates, or ''."""
    is_unknown = outcome.cause in (Cause.UNKNOWN_DECODING, Cause.UNKNOWN_MODEL)
    if not (is_unknown and outcome.problem and outcome.audit):
        return ""
    # Only a named convention is offered. With so weak a fit, a fitted scale or size limit is likely to be noise.
    closest = next((candidate for candidate in outcome.audit.readings if candidate.answers in CONVENTIONS), None)
    if closest is None:
        return ""
    flags = as_flags({"frame": closest.frame, "answers": closest.answers})
    return f"{score_command(outcome.benchmark, outcome.problem.file)} {flags}"


def suspect_items(context: Context, outcomes: Sequence[ResultOutcome]) -> Iterator[Item]:
    """Yield the suspect results among `outcomes`, as one item for each decoding that the audit suggests.

    The item's command saves (pins) that decoding. If the audit suggests none, it shows some of the answers instead.
    """
    for suggested_flags, group in group_by_suggestion(suspect_results(outcomes)).items():
        results = [outcome for outcome, _ in group]
        details = LazyItems(group, lambda audited: _suspect_detail(context, *audited))
        if len(group) == 1:
            text = f"Suspect: {details[0].text}"
        else:
            finding = _common_finding(results, suggested_flags)
            text = f"Suspect: the answers in {context.describe_results(results)} {finding}."
        remedy = ""
        if command := _pin_command(context, results):
            remedy = "If you agree, pin that decoding and run again:"
        elif context.is_stored:
            remedy = "Look at the answers before you quote such a score:"
            command = store_command(context.store.at, "examples", _as_argument(context.run_name(results[0])))
        yield Item(text, results, remedy, command, details if len(group) > 1 else (), is_grave=True)


def _suspect_detail(context: Context, outcome: ResultOutcome, audit: Audit) -> Item:
    return Item(f"{context.result_name(outcome)}: {audit.reason}.", [outcome], command=outcome.suggestion or "")


def _common_finding(outcomes: Sequence[ResultOutcome], suggested_flags: str) -> str:
    """Return what the answers of several suspect results have in common, to follow the words "the answers"."""
    if suggested_flags:
        return f"fit {suggested_flags} better"
    if all(DecodingOfTrainingRun.code in outcome.warning_codes for outcome in outcomes):
        return "drifted from their targets during training"
    return "fit no known decoding"


def _as_argument(run: str) -> str:
    """Return a run's name as an argument. A leading dash is written as a glob, so that it is not taken for a flag."""
    return f"[-]{run[1:]}" if run.startswith("-") else run


def _pin_command(context: Context, outcomes: Sequence[ResultOutcome]) -> str:
    """Return a command that saves (pins) the decodings that the audit suggests, or '' if it suggests none.

    One command accepts them all if each clearly beats every other decoding. Otherwise it pins only the first.
    """
    suggested = [(outcome, audit) for outcome, audit in with_audits(outcomes) if outcome.suggestion]
    if len(suggested) > 1 and all(audit.is_clear for _, audit in suggested) and context.is_stored:
        return accept_command(context.store.at)
    return next((outcome.suggestion or "" for outcome, _ in suggested), "")


def _unreadable_items(warnings: Sequence[str]) -> Iterator[Item]:
    """Yield one item for all the files and folders that could not be read, if there are any."""
    if warnings:
        text = f"Left out: {count(len(warnings), 'place')} that could not be read, and may hold results."
        remedy = "Make them readable, or skip them with --exclude."
        yield Item(text, remedy=remedy, details=[Item(f"{warning}.") for warning in warnings], is_grave=True)


def _store_items(context: Context) -> Iterator[Item]:
    """Yield the faults that the store shows: batches that failed, roots that are gone, and damaged files."""
    if not context.is_stored:
        return
    yield from _failed_batch_items([batch for batch in context.store.batches() if batch.batch <= context.batch.id])
    for warning in store_warnings(context.all_outcomes) + damage_warnings(context.store):
        if warning.needs_action:
            yield Item(f"{str(warning).removesuffix('.')}.", is_grave=True)


def _failed_batch_items(batches: Sequence[BatchRecord]) -> Iterator[Item]:
    """Yield the recent batches that failed or did not finish, unless later ones have searched the same folders."""
    recent = batches[-_RECENT_BATCHES:]
    for index, batch in reversed(list(enumerate(recent))):
        searched_later = [folder for later in recent[index + 1 :] for folder in later.searched]
        if searched_later and all(is_within(folder, searched_later) for folder in batch.searched):
            continue
        name = f"The batch of {batch.time:%Y-%m-%d %H:%M} UTC"
        if batch is not recent[-1]:  # The problems of the last batch are already listed as refusals.
            for problem in batch.problems:
                yield Item(f"{name} failed: {problem}.", remedy=problem.remedy, is_grave=True)
        if not batch.finished:
            remedy = "If it is no longer running, run again. The scores that it computed are kept."
            yield Item(f"{name} has not finished.", remedy=remedy, is_grave=True)
