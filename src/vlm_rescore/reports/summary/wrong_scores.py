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
from vlm_rescore.reports.readings import cause_phrase, describe_disagreement
from vlm_rescore.reports.summary.context import Context, by_training_run, scored_on
from vlm_rescore.reports.summary.model import Item, LazyItems, Section
from vlm_rescore.reports.text import format_score

_ONE_POINT = 0.01
"""Smaller differences are counted, and are listed only in a full summary."""
_SMALLEST_VISIBLE = 0.00005
"""Smaller differences do not show in a percentage with two decimals."""
_HARNESS_CAUSES = {
    "by_frame": "the harness did not map the ground truth into the model's frame",
    "by_reading": "the harness did not read the answers in the model's coordinate convention",
}


class _Discrepancy(NamedTuple):
    """A score that a result's files report, and our score for the same metric."""

    outcome: ResultOutcome
    score: MetricScore
    reported: float
    is_wrong: bool
    """Whether we know that the reported score is the wrong one of the two."""
    cause: str

    @property
    def size(self) -> float:
        """The absolute difference between the two scores."""
        return round(abs((self.score.new or 0) - self.reported), 9)


def section(context: Context) -> Section:
    """Return the section, with one item for each cause of wrong scores, and one for the unexplained differences."""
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
    highlight = ""
    if wrong:
        most_common = max((group for group in groups.values() if group[0].is_wrong), key=len)
        which = "The cause"
        if len(most_common) < len(wrong):
            which = f"The most common cause, in {count(len(most_common), 'result')}"
        highlight = f"{which}: {most_common[0].cause}."
    return Section("wrong-scores", "Reported scores", _count_wrong(context, wrong), items, highlight=highlight)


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
    largest: dict[str, _Discrepancy] = {}
    for score in context.store.scores(by_id, "official"):
        if not (score.headline and score.fraction):
            continue
        discrepancy = _discrepancy(by_id[score.score_id], score)
        if discrepancy is None or discrepancy.size < _SMALLEST_VISIBLE:
            continue
        if score.score_id not in largest or discrepancy.size > largest[score.score_id].size:
            largest[score.score_id] = discrepancy
    return list(largest.values())


def _discrepancy(outcome: ResultOutcome, score: MetricScore) -> _Discrepancy | None:
    """Return one metric's reported score beside ours, or None if either is missing.

    A dump's reported score is the mean of its per-row scores. A harness's reported score is called wrong only if the
    old protocol reproduces it, the change has a known cause, and our decoding is not suspect.
    """
    if score.new is None:
        return None
    if outcome.disagreements and score.old is not None:
        main = outcome.disagreements[0]
        cause = cause_phrase(main.cause, main.detail)
        return _Discrepancy(outcome, score, score.old, outcome.corrects_its_file, cause)
    if score.published is None:
        return None
    largest_part = max(_HARNESS_CAUSES, key=lambda part: abs(getattr(score, part) or 0))
    is_explained = outcome.published_matches == "old" and bool(getattr(score, largest_part))
    is_dump = bool(outcome.reading and outcome.reading.fields)
    is_wrong = is_explained and not is_dump and not outcome.is_suspect
    cause = _HARNESS_CAUSES[largest_part] if is_explained else ""
    return _Discrepancy(outcome, score, score.published, is_wrong, cause)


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
