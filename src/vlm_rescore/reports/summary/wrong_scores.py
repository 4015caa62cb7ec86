"""Which saved scores are wrong, and why. Where we cannot be sure of that, it says only that the two scores differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.words import count
from vlm_rescore.reports import readings
from vlm_rescore.reports.summary.context import Context, by_training_run, place_of
from vlm_rescore.reports.summary.model import Details, Item, Section
from vlm_rescore.reports.text import figure

_MATTERS = 0.01
"""One point. Smaller differences are counted, and listed only in full."""
_VISIBLE = 0.00005
_HARNESS_CAUSES = {
    "by_frame": "the harness left the true boxes outside the model's frame",
    "by_reading": "the harness did not read the answers in the model's convention",
}


class _Finding(NamedTuple):
    """A result's saved score, on the main metric that is furthest from ours."""

    outcome: ResultOutcome
    score: MetricScore
    saved: float
    is_wrong: bool
    cause: str

    @property
    def size(self) -> float:
        return round(abs((self.score.new or 0) - self.saved), 9)


def section(context: Context) -> Section:
    findings = sorted(_findings(context), key=lambda finding: finding.size, reverse=True)
    large = [finding for finding in findings if finding.size >= _MATTERS]
    groups: dict[tuple[bool, str], list[_Finding]] = defaultdict(list)
    for finding in large:
        groups[finding.is_wrong, finding.cause if finding.is_wrong else ""].append(finding)

    def importance(group: Sequence[_Finding]) -> tuple[bool, bool, float]:
        is_news = any(context.batch.is_news(finding.outcome) for finding in group)
        return group[0].is_wrong, is_news, sum(finding.size for finding in group)

    items = [_of_a_cause(context, group) for group in sorted(groups.values(), key=importance, reverse=True)]
    wrong = [finding for finding in large if finding.is_wrong]
    answer = "None is known to be wrong by a point or more."
    if wrong:
        news = sum(context.batch.is_news(finding.outcome) for finding in wrong)
        answer = f"{count(len(wrong), 'result')} {'is' if len(wrong) == 1 else 'are'} wrong by a point or more"
        answer += "." if news == len(wrong) else f" ({news or 'none'} new)."
    if small := findings[len(large) :]:
        text = f"The saved score of {count(len(small), 'result')} differs from ours by less than a point."
        items.append(Item(text, details=Details(small, partial(_of_a_result, context)), is_minor=True))
    highlight = ""
    if wrong:
        commonest = max((group for group in groups.values() if group[0].is_wrong), key=len)
        which = "The cause" if len(commonest) == len(wrong) else f"The commonest cause, in {len(commonest):,}"
        highlight = f"{which}: {commonest[0].cause}."
    return Section("wrong-scores", "Saved scores", answer, items, highlight=highlight)


def _findings(context: Context) -> Iterator[_Finding]:
    by_id = {outcome.score_id: outcome for outcome in context.scored if outcome.score_id}
    furthest: dict[str, _Finding] = {}
    for score in context.opened.scores(by_id, "official"):
        finding = _finding(by_id[score.score_id], score) if score.headline and score.fraction else None
        known = furthest.get(score.score_id)
        if finding and finding.size >= _VISIBLE and (known is None or finding.size > known.size):
            furthest[score.score_id] = finding
    yield from furthest.values()


def _finding(outcome: ResultOutcome, score: MetricScore) -> _Finding | None:
    if score.new is None:
        return None
    if outcome.disagreements and score.old is not None:
        first = outcome.disagreements[0]
        cause = readings.cause_phrase(first.cause, first.detail, "their")
        return _Finding(outcome, score, score.old, outcome.corrects_its_file, cause)
    if score.published is None:  # nothing was saved, so nothing is wrong
        return None
    part = max(_HARNESS_CAUSES, key=lambda key: abs(getattr(score, key) or 0))
    is_reproduced = outcome.published_matches == "old" and bool(getattr(score, part))
    is_of_a_dump = bool(outcome.reading and outcome.reading.fields)
    is_wrong = is_reproduced and not is_of_a_dump and not outcome.is_suspect
    return _Finding(outcome, score, score.published, is_wrong, _HARNESS_CAUSES[part] if is_reproduced else "")


def _of_a_cause(context: Context, group: Sequence[_Finding]) -> Item:
    worst, outcomes = group[0], [finding.outcome for finding in group]
    if len(group) == 1:
        return _of_a_result(context, worst)
    saved, ours = (figure(value, True) for value in (worst.saved, worst.score.new))
    if worst.is_wrong:
        text = f"{context.results(outcomes)}: {worst.cause}. At worst, {saved} should be {ours}."
    else:
        doubt = "differ from ours, and we cannot say which is right"
        text = f"The saved scores of {context.results(outcomes)} {doubt}. At most, {saved} against our {ours}."
    by_result = {finding.outcome.identity: finding for finding in group}
    in_order = [by_result[outcome.identity] for own in by_training_run(outcomes) for outcome in own]
    return Item(text, outcomes, details=Details(in_order, partial(_of_a_result, context)))


def _of_a_result(context: Context, finding: _Finding) -> Item:
    outcome, score = finding.outcome, finding.score
    saved, ours = (figure(value, True) for value in (finding.saved, score.new))
    name = f"{context.run(outcome)} ({place_of(outcome, score)})" if score.key.subset else context.result(outcome)
    if not finding.is_wrong:
        return Item(f"{name}: the file reports {saved}, and we get {ours}.", [outcome])
    cause = readings.cause_in_words(outcome.disagreements[0]) if outcome.disagreements else finding.cause
    return Item(f"{name}: the file reports {saved}, and {ours} is right: {cause}.", [outcome])
