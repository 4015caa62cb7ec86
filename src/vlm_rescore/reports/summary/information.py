"""The summary's section on what needs no action: warnings, how results were decoded, and what was written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vlm_rescore.core.audit_records import DecodingSummary
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import count
from vlm_rescore.reports.decoding_text import decoding_facts, describe_decoding_of
from vlm_rescore.reports.refusals_and_warnings import accept_command, group_by_warning_code, with_audits
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Item, LazyItems, Section
from vlm_rescore.reports.text import with_detail


def section(context: Context) -> Section:
    """Return the summary's section "Also", on what needs no action. Minor items come last.

    It lists vanished results, warnings, how answers were decoded, what the batch did besides scoring, the decodings
    that someone saved (pinned), and inconclusive audits.
    """
    batch = context.batch
    vanished = [outcome for outcome in batch.outcomes if outcome.state == "vanished"]
    pinned = [outcome for outcome in context.scored if outcome.pin]
    inconclusive = [outcome for outcome, audit in with_audits(context.scored) if audit.verdict == "inconclusive"]
    already_listed = set(batch.unread)  # The warnings on unreadable places are under "Needs your action".
    items = [
        *_list_results(context, "Vanished", vanished, lambda _: "its files are gone", is_minor=False),
        *(Item(warning) for warning in batch.warnings if warning not in already_listed),
        *_inferred_items(context),
        *_warning_items(context),
        *_decoding_items(context),
        *map(Item, batch.done),
        *_list_results(context, "Pinned", pinned, _describe_pin),
        *inconclusive_items(context, inconclusive),
    ]
    return Section("warnings", "Also", "", sorted(items, key=lambda item: item.is_minor))


def inconclusive_items(context: Context, outcomes: Sequence[ResultOutcome]) -> Iterator[Item]:
    """Yield one item for these results, whose audit was inconclusive, if there are any."""
    return _list_results(context, "Inconclusive audit", outcomes, _audit_reason)


def _audit_reason(outcome: ResultOutcome) -> str:
    return outcome.audit.reason if outcome.audit else ""


def _describe_pin(outcome: ResultOutcome) -> str:
    return with_detail(describe_decoding_of(outcome), outcome.pin)


def _list_results(
    context: Context,
    title: str,
    outcomes: Sequence[ResultOutcome],
    describe: Callable[[ResultOutcome], str],
    *,
    is_minor: bool = True,
) -> Iterator[Item]:
    """Yield one item for all of these results, if there are any. `describe` gives the text about each."""
    details = LazyItems(outcomes, lambda outcome: _result_item(context, outcome, describe(outcome)))
    if len(details) == 1:
        yield Item(f"{title}: {details[0].text}", outcomes, is_minor=is_minor)
    elif details:
        yield Item(f"{title}: {context.describe_results(outcomes)}.", outcomes, details=details, is_minor=is_minor)


def _result_item(context: Context, outcome: ResultOutcome, text: str) -> Item:
    return Item(f"{context.result_name(outcome)}: {text}.", [outcome])


def _inferred_items(context: Context) -> Iterator[Item]:
    """Yield one item for the results whose decoding was inferred, with the command that saves that decoding.

    The item is minor if none of them has changed since the last summary.
    """
    inferred = [outcome for outcome in context.scored if outcome.is_inferred]
    if inferred and context.is_stored:
        text = f"The decoding of {context.describe_results(inferred)} was inferred from the answers."
        command = accept_command(context.store.at)
        is_minor = not any(map(context.batch.is_news, inferred))
        yield Item(text, inferred, remedy="If it is right, make it permanent:", command=command, is_minor=is_minor)


def _warning_items(context: Context) -> Iterator[Item]:
    """Yield one item for each warning code. It is minor if only unchanged results have it, as it was shown before."""
    for group in group_by_warning_code(outcome for outcome in context.batch.outcomes if outcome.is_present):
        # Each pair is a result and its message. The item quotes the first, so results that changed are put first.
        group.sort(key=lambda pair: not context.batch.is_news(pair[0]))
        details = LazyItems(group, lambda pair: _result_item(context, *pair))
        first, _ = group[0]
        more = f" There is a similar warning for {count(len(group) - 1, 'other result')}." if len(group) > 1 else ""
        text = f"Warning: {details[0].text}{more}"
        yield Item(text, [first], details=details if more else (), is_minor=not context.batch.is_news(first))


def _decoding_items(context: Context) -> Iterator[Item]:
    """Yield how the answers were decoded in dumps, and in results whose decoding was inferred.

    Results with the same decoding and the same roles for their fields share an item. It is minor if none has changed.
    """
    groups: dict[tuple[str, str], list[tuple[ResultOutcome, DecodingSummary]]] = defaultdict(list)
    for outcome in context.scored:
        summary = outcome.reading
        if summary and (summary.fields or outcome.is_inferred):  # Only a dump's summary has `fields`.
            groups[summary.fields, describe_decoding_of(outcome)].append((outcome, summary))
    for (_, decoding), group in groups.items():
        outcomes = [outcome for outcome, _ in group]
        _, example = group[0]
        details = [Item(f"{heading}: {text}") for heading, text in decoding_facts(decoding, example)]
        text = f"Decoded {context.describe_results(outcomes)} as {decoding}."
        yield Item(text, outcomes, details=details, is_minor=not any(map(context.batch.is_news, outcomes)))
