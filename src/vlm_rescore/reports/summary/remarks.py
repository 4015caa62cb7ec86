"""What is worth knowing and needs no action: what was written, warnings, and how new results were read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vlm_rescore.core.audit_records import DecodingSummary
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import count
from vlm_rescore.reports import attention, readings
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Details, Item, Section
from vlm_rescore.reports.text import with_detail


def section(context: Context) -> Section:
    batch = context.batch
    vanished = [outcome for outcome in batch.outcomes if outcome.state == "vanished"]
    unsure = [outcome for outcome, audit in attention.audited(context.scored) if audit.verdict == "inconclusive"]
    pinned = [outcome for outcome in context.scored if outcome.pin]
    unread = set(batch.unread)
    items = [
        *_listed(context, "Vanished", vanished, lambda _: "it is no longer in the tree", is_minor=False),
        *(Item(warning) for warning in batch.warnings if warning not in unread),
        *_inferred(context),
        *_warnings(context),
        *_readings(context),
        *map(Item, batch.done),
        *_listed(context, "Pinned", pinned, lambda one: with_detail(readings.decoding_of(one), one.pin), is_minor=True),
        *inconclusive_items(context, unsure),
    ]
    return Section("remarks", "Also", "", sorted(items, key=lambda item: item.is_minor))


def inconclusive_items(context: Context, outcomes: Sequence[ResultOutcome]) -> Iterator[Item]:
    return _listed(context, "Inconclusive audit", outcomes, lambda one: one.audit.reason if one.audit else "")


def _listed(
    context: Context,
    title: str,
    outcomes: Sequence[ResultOutcome],
    say: Callable[[ResultOutcome], str],
    *,
    is_minor: bool = True,
) -> Iterator[Item]:
    details = Details(outcomes, lambda one: Item(f"{context.result(one)}: {say(one)}.", [one]))
    if len(details) == 1:
        yield Item(f"{title}: {details[0].text}", outcomes, is_minor=is_minor)
    elif details:
        yield Item(f"{title}: {context.results(outcomes)}.", outcomes, details=details, is_minor=is_minor)


def _inferred(context: Context) -> Iterator[Item]:
    inferred = [outcome for outcome in context.scored if outcome.is_inferred]
    if inferred and context.store and not context.batch.dry_run:
        text = f"The decoding of {context.results(inferred)} was inferred from the answers."
        command, is_minor = attention.accept_command(context.store.at), not any(map(context.batch.is_news, inferred))
        yield Item(text, inferred, "If it is right, make it permanent:", command, is_minor=is_minor)


def _warnings(context: Context) -> Iterator[Item]:
    """Yield one item for each kind of warning. Those of unchanged results were shown when they were scored."""
    for alike in attention.warnings_by_kind(outcome for outcome in context.batch.outcomes if outcome.is_present):
        alike.sort(key=lambda pair: not context.batch.is_news(pair[0]))
        details = Details(alike, lambda pair: Item(f"{context.result(pair[0])}: {pair[1]}.", [pair[0]]))
        first, more = alike[0][0], f" Likewise {count(len(alike) - 1, 'other result')}." if len(alike) > 1 else ""
        text = f"Warning: {details[0].text}{more}"
        yield Item(text, [first], details=details if more else (), is_minor=not context.batch.is_news(first))


def _readings(context: Context) -> Iterator[Item]:
    """Yield how dumps, and whatever was inferred, were read. Results that were read alike are told together."""
    alike: dict[tuple[str, str], list[tuple[ResultOutcome, DecodingSummary]]] = defaultdict(list)
    for outcome in context.scored:
        if outcome.reading and (outcome.reading.fields or outcome.is_inferred):
            alike[outcome.reading.fields, readings.decoding_of(outcome)].append((outcome, outcome.reading))
    for (_, decoding), group in alike.items():
        outcomes = [outcome for outcome, _ in group]
        details = [Item(f"{heading}: {fact}") for heading, fact in readings.lines(decoding, group[0][1])]
        text = f"Read {context.results(outcomes)} as {decoding}."
        yield Item(text, outcomes, details=details, is_minor=not any(map(context.batch.is_news, outcomes)))
