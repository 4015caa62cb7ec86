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
    """Return the summary's section on the scores that the results' own files report, where they differ from ours.

    There is an item for each cause of wrong scores, then one for the scores of which we cannot say that they are wrong,
    and last one for all differences of less than a point.
    """
    discrepancies = sorted(_largest_discrepancies(context), key=lambda discrepancy: discrepancy.size, reverse=True)
    large = [discrepancy for discrepancy in discrepancies if discrepancy.size >= _ONE_POINT]
    small = discrepancies[len(large) :]
    wrong = [discrepancy for discrepancy in large if discrepancy.is_wrong]
    uncertain = [discrepancy for discrepancy in large if not discrepancy.is_wrong]
    by_cause: dict[str, list[_Discrepancy]] = defaultdict(list)
    for discrepancy in wrong:
        by_cause[discrepancy.cause].append(discrepancy)

    def importance(group: Sequence[_Discrepancy]) -> tuple[bool, float]:
        has_new_result = any(context.batch.is_news(discrepancy.outcome) for discrepancy in group)
        return has_new_result, sum(discrepancy.size for discrepancy in group)

    items = [_group_item(context, group) for group in sorted(by_cause.values(), key=importance, reverse=True)]
    if uncertain:
        items.append(_group_item(context, uncertain))
    if small:
        text = f"The reported score of {count(len(small), 'result')} differs from ours by less than a point."
        items.append(Item(text, details=LazyItems(small, partial(_result_item, context)), is_minor=True))
    highlight = _describe_main_cause(list(by_cause.values()))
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
    """Return each result's largest difference between a score that its files report and ours, if one is visible."""
    by_id = {outcome.score_id: outcome for outcome in context.scored if outcome.score_id}
    largest: dict[str, _Discrepancy] = {}
    # This reads only the benchmarks' main metrics, as their official protocols compute them.
    for score in context.store.scores(by_id, "official", only_headlines_of="official"):
        outcome = by_id[score.score_id]
        # If a file has per-row scores that disagree with ours, it reports their mean, which is our `old`.
        reported = score.old if outcome.disagreements and score.old is not None else score.published
        if not score.fraction or score.new is None or reported is None:
            continue
        # Rounding keeps floating-point noise from deciding the comparisons.
        size = round(abs(score.new - reported), 9)
        largest_so_far = largest.get(score.score_id)
        if size >= _SMALLEST_VISIBLE and (largest_so_far is None or size > largest_so_far.size):
            is_wrong, cause = _diagnose(outcome, score)
            largest[score.score_id] = _Discrepancy(outcome, score, reported, size, is_wrong, cause)
    return list(largest.values())


def _diagnose(outcome: ResultOutcome, score: MetricScore) -> tuple[bool, str]:
    """Return whether we know that a reported score is wrong, and why it differs from ours, or '' if that is unknown.

    A score is called wrong only if we reproduced it and can trust our own decoding.
    """
    if outcome.disagreements and score.old is not None:
        # The file has per-row scores that differ from ours. They were explained and judged when the result was scored.
        commonest = outcome.disagreements[0]
        is_wrong = outcome.corrects_its_file  # We reproduced the score, and our decoding is confirmed or declared.
        return is_wrong, cause_phrase(commonest.cause, commonest.detail)
    return _diagnose_aggregate_score(outcome, score)


def _diagnose_aggregate_score(outcome: ResultOutcome, score: MetricScore) -> tuple[bool, str]:
    """Return whether a reported aggregate is known to be wrong, and why it differs from ours, or '' if unknown.

    If we get the reported score by leaving out our corrections, the cause is the correction that changes it more: that
    of the frame or that of the coordinate convention. The score is then called wrong if an evaluation harness wrote it
    and the audit does not doubt our decoding.
    """
    is_reproduced = outcome.published_matches == "old"  # `old` is our score without our corrections.
    change_by_frame, change_by_convention = abs(score.by_frame or 0), abs(score.by_reading or 0)
    if not is_reproduced or change_by_frame == change_by_convention == 0:
        return False, ""
    cause = _WRONG_FRAME if change_by_frame >= change_by_convention else _WRONG_CONVENTION
    is_from_own_script = bool(outcome.reading and outcome.reading.fields)  # A harness's results have no `fields`.
    is_wrong = not is_from_own_script and not outcome.is_suspect
    return is_wrong, cause


def _group_item(context: Context, group: Sequence[_Discrepancy]) -> Item:
    """Return one item for reported scores that are all wrong for one cause, or all merely different from ours.

    It quotes the first discrepancy, which must be the largest. Its details list all of them, grouped by training run.
    """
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
