"""The summary's section on which reported scores are wrong, and why.

Where we cannot be sure that a reported score is wrong, the section says only that it differs from ours.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.words import count
from vlm_rescore.reports.disagreements import cause_phrase, describe_disagreement
from vlm_rescore.reports.summary.context import Context, by_training_run, scored_on
from vlm_rescore.reports.summary.model import Item, LazyItems, Section
from vlm_rescore.reports.text import format_score

_ONE_POINT = 0.01
"""Smaller differences are counted, and are listed only in a full summary."""
_SMALLEST_VISIBLE = 0.00005
"""Smaller differences do not show in a percentage with two decimals."""
_WRONG_FRAME = "the harness did not map the ground truth into the model's frame"
_WRONG_CONVENTION = "the harness did not read the answers in the model's coordinate convention"


class _Discrepancy(NamedTuple):
    """A score that a result's files report, and our score for the same metric."""

    outcome: ResultOutcome
    score: MetricScore
    reported: float
    size: float
    """The absolute difference between the two scores."""
    is_wrong: bool
    """Whether we know that the reported score is the wrong one of the two."""
    cause: str


def section(context: Context) -> Section:
    """Return the section "Reported scores", with an item for each cause of wrong scores and one for the others."""
    discrepancies = sorted(_largest_discrepancies(context), key=lambda discrepancy: discrepancy.size, reverse=True)
    large = [discrepancy for discrepancy in discrepancies if discrepancy.size >= _ONE_POINT]
    small = discrepancies[len(large) :]
    wrong = [discrepancy for discrepancy in large if discrepancy.is_wrong]
    groups: dict[tuple[bool, str], list[_Discrepancy]] = defaultdict(list)
    for discrepancy in large:
        groups[discrepancy.is_wrong, discrepancy.cause if discrepancy.is_wrong else ""].append(discrepancy)

    def importance(group: Sequence[_Discrepancy]) -> tuple[bool, bool, float]:
        is_news = any(context.batch.is_news(discrepancy.outcome) for discrepancy in group)
        return group[0].is_wrong, is_news, sum(discrepancy.size for discrepancy in group)

    items = [_group_item(context, group) for group in sorted(groups.values(), key=importance, reverse=True)]
    if small:
        text = f"The reported score of {count(len(small), 'result')} differs from ours by less than a point."
        items.append(Item(text, details=LazyItems(small, partial(_result_item, context)), is_minor=True))
    highlight = _describe_main_cause([group for group in groups.values() if group[0].is_wrong])
    return Section("wrong-scores", "Reported scores", _count_wrong(context, wrong), items, highlight=highlight)


def _describe_main_cause(groups: Sequence[Sequence[_Discrepancy]]) -> str:
    """Return a sentence that names the most common cause of wrong scores, given a group for each cause, or ''."""
    if not groups:
        return ""
    most_common = max(groups, key=len)
    if len(groups) == 1:
        return f"The cause: {most_common[0].cause}."
    return f"The most common cause, in {count(len(most_common), 'result')}: {most_common[0].cause}."


def _count_wrong(context: Context, wrong: Sequence[_Discrepancy]) -> str:
    """Return a sentence that says how many reported scores are wrong, and how many of those are new in this batch."""
    if not wrong:
        return "None is known to be wrong by a point or more."
    verb = "reports" if len(wrong) == 1 else "report"
    text = f"{count(len(wrong), 'result')} {verb} a score that is wrong by a point or more"
    new = sum(context.batch.is_news(discrepancy.outcome) for discrepancy in wrong)
    return f"{text}." if new == len(wrong) else f"{text} ({new or 'none'} new)."


def _largest_discrepancies(context: Context) -> list[_Discrepancy]:
    """Return, for each result that has one, the largest visible discrepancy among its main metrics."""
    by_id = {outcome.score_id: outcome for outcome in context.scored if outcome.score_id}
    largest: dict[str, tuple[MetricScore, float]] = {}
    largest_size: dict[str, float] = {}
    # This reads only the benchmarks' main metrics, as their official protocols compute them.
    for score in context.store.scores(by_id, "official", only_headlines_of="official"):
        # A dump's reported score is the mean of its per-row scores, which is our `old`.
        reported = score.old if by_id[score.score_id].disagreements and score.old is not None else score.published
        if not score.fraction or score.new is None or reported is None:
            continue
        # Rounding keeps floating-point noise from deciding the comparisons.
        size = round(abs(score.new - reported), 9)
        if size >= _SMALLEST_VISIBLE and size > largest_size.get(score.score_id, 0):
            largest[score.score_id], largest_size[score.score_id] = (score, reported), size
    return [
        _Discrepancy(by_id[score_id], score, reported, largest_size[score_id], *_diagnose(by_id[score_id], score))
        for score_id, (score, reported) in largest.items()
    ]


def _diagnose(outcome: ResultOutcome, score: MetricScore) -> tuple[bool, str]:
    """Return whether we know that a reported score is wrong, and the cause of the difference or ''.

    If the file has per-row scores that differ from ours, their most common cause is given. A harness's score is called
    wrong only if the old protocol reproduces it, our decoding is not suspect, and the change comes from the frame or
    from the coordinate convention. The larger of those two parts is the cause.
    """
    if outcome.disagreements and score.old is not None:
        main = outcome.disagreements[0]
        return outcome.corrects_its_file, cause_phrase(main.cause, main.detail)
    by_frame, by_parsing = abs(score.by_frame or 0), abs(score.by_reading or 0)
    if outcome.published_matches != "old" or not (by_frame or by_parsing):
        return False, ""
    # Only a dump, which a lab's own script wrote, has a record of the fields that were read.
    is_dump = bool(outcome.reading and outcome.reading.fields)
    is_wrong = not is_dump and not outcome.is_suspect
    return is_wrong, _WRONG_FRAME if by_frame >= by_parsing else _WRONG_CONVENTION


def _group_item(context: Context, group: Sequence[_Discrepancy]) -> Item:
    """Return one item for discrepancies that have the same cause. The first of them must be the largest."""
    largest = group[0]
    if len(group) == 1:
        return _result_item(context, largest)
    outcomes = [discrepancy.outcome for discrepancy in group]
    results = context.describe_results(outcomes)
    reported, ours = (format_score(value, fraction=True) for value in (largest.reported, largest.score.new))
    if largest.is_wrong:
        text = f"{results}: {largest.cause}. At worst, the file reports {reported}, and {ours} is right."
    else:
        text = (
            f"The reported scores of {results} differ from ours, and we cannot say which is right. "
            f"At worst, the file reports {reported}, and we get {ours}."
        )
    by_result = {discrepancy.outcome.identity: discrepancy for discrepancy in group}
    in_order = [by_result[outcome.identity] for run in by_training_run(outcomes) for outcome in run]
    return Item(text, outcomes, details=LazyItems(in_order, partial(_result_item, context)))


def _result_item(context: Context, discrepancy: _Discrepancy) -> Item:
    """Return the item for one result's discrepancy."""
    outcome, score = discrepancy.outcome, discrepancy.score
    reported, ours = (format_score(value, fraction=True) for value in (discrepancy.reported, score.new))
    if score.key.subset:
        name = f"{context.run_name(outcome)} ({scored_on(outcome, score)})"
    else:
        name = context.result_name(outcome)
    if not discrepancy.is_wrong:
        return Item(f"{name}: the file reports {reported}, and we get {ours}.", [outcome])
    cause = describe_disagreement(outcome.disagreements[0]) if outcome.disagreements else discrepancy.cause
    return Item(f"{name}: the file reports {reported}, and {ours} is right: {cause}.", [outcome])
