"""Put scores, tests and changes of rank into words. The terminal and the report share these sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from vlm_rescore.analysis.history import ScoreChange
from vlm_rescore.analysis.rows import Comparison, Lead, Line, Section
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.words import count
from vlm_rescore.reports.text import format_score, joined, with_detail
from vlm_rescore.stats.statistics import SIGNIFICANT

_LONGEST_NAME = 300
_PARTS_OF_A_CHANGE = {
    "by_reading": "from reading the answers in the model's coordinate convention",
    "by_frame": "from using the model's frame",
    "by_clamping": "from clamping the ground truth to the crop",
}


def caption(comparison: Comparison) -> str:
    """Return what `old` and `new` stand for in a comparison, or '' if they are the old and the new protocol."""
    if comparison.batches:
        first, second = comparison.batches
        return f"What changed from batch A, {first}, to batch B, {second}."
    if comparison.baseline:
        what = f"Each run against the baseline, {comparison.baseline}, both under the corrected protocol."
        return joined(what, "Intervals cover the sampling of examples, and not of seeds.")
    return ""


def format_like_score(line: Line, value: float | None, sign: str = "") -> str:
    """Return a value in the units and with the decimals of the score on one line of a comparison."""
    return format_score(value, line.score.fraction, sign, line.score.new or 0)


def interval(line: Line, low: float | None, high: float | None, sign: str = "") -> str:
    """Return an interval in the units of a line's score, or `-` if there is none."""
    return "-" if low is None else f"{format_like_score(line, low, sign)} to {format_like_score(line, high, sign)}"


def change_cells(score_change: ScoreChange) -> list[str]:
    """Return the table cells for a score that changed: its earlier value, its new value, the change and the reason."""
    was, now, change = score_change.was, score_change.now, score_change.change
    fraction = bool(score_change.score and score_change.score.fraction)
    delta = None if was is None or now is None else now - was
    # If one score replaced another, the reason is the kinds of input that differ, such as `config, predictions`.
    reason = change.inputs if change.is_rescored else change.why
    return [
        format_score(was, fraction, size=now),  # `size` gives all three numbers the decimals of the new value.
        format_score(now, fraction),
        format_score(delta, fraction, sign="+", size=now),
        reason,
    ]


def title(section: Section) -> str:
    """Return the title of a table of one metric on one dataset."""
    units = ["%"] if section.score.fraction else []
    if section.score.lower_is_better:
        units.append("lower is better")
    return with_detail(f"{section.dataset}: {section.metric}", ", ".join(units))


def _name_runs(lines: Sequence[Line], shorten: Callable[[str], str]) -> str:
    """Return the first run's name, marked if it is suspect, and the number of the others."""
    first, *others = lines
    name = joined(shorten(first.label)[:_LONGEST_NAME], "(suspect)" if first.outcome.is_suspect else "")
    return f"{name} and {len(others):,} more" if others else name


def p_value(p: float | None) -> str:
    """Return a p-value with three decimals, or `-` for None."""
    if p is None:
        return "-"
    if p < 0.001:
        return "<0.001"
    if p < SIGNIFICANT:
        p = min(p, SIGNIFICANT - 0.001)  # A significant 0.0496 must not be rounded up to 0.050.
    return f"{p:.3f}"


def p_value_equation(p: float) -> str:
    """Return a p-value as a sentence gives it: `p = 0.738` or `p < 0.001`."""
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def describe_test(
    delta: float, margin: float | None, p: float | None, fraction: bool, size: float | None = None
) -> str:
    """Return a difference with its interval and its p-value, as in `+0.74 ± 4.35, p = 0.738`.

    `margin` is half the interval's width. With `fraction`, both numbers are shown as percentages. Otherwise `size`, the
    score that the difference belongs to, decides the number of decimals.
    """
    difference = format_score(delta, fraction, "+", size)
    if margin is None or p is None:
        return f"{difference}, untested"
    return f"{difference} ± {format_score(margin, fraction, size=size)}, {p_value_equation(p)}"


def correction(family_sizes: Iterable[int]) -> str:
    """Return how p-values were corrected, given the size of each one's family of tests."""
    sizes = sorted(set(family_sizes) - {0})
    if len(sizes) > 1:
        families = f"{', '.join(f'{size:,}' for size in sizes[:-1])} and {sizes[-1]:,} comparisons"
        return f"after Holm's correction for {families} (main metrics, subsets and other metrics separately)"
    return f"after Holm's correction for {count(sizes[0], 'comparison')}" if sizes else "after Holm's correction"


def describe_lead(lead: Lead, fraction: bool, size: float | None) -> str:
    """Return the test of the first-ranked score's lead, and the number of scores that it was picked from."""
    test = describe_test(lead.delta, lead.margin, lead.p_value, fraction, size)
    return f"{test}, corrected for picking the best of {lead.alternatives + 1:,}" if lead.alternatives > 1 else test


def describe_new_leader(section: Section, shorten: Callable[[str], str] = str) -> str:
    """Return a sentence on who now ranks first and whether that lead is significant, or '' if nothing changed."""
    if not section.has_new_leader:
        return ""
    before, now = section.leaders()
    where = " in image space" if now[0].row.space == "image" else ""
    among = " of those with a current score" if section.absent_leaders() else ""
    first = f"{_name_runs(now, shorten)} now ranks first{among}{where}"
    former, lead = _name_runs(before, shorten), section.lead
    if lead is None or lead.p_value is None:
        return f"{first}; its lead over {former} was not tested."
    verdict = "and is significantly better" if lead.is_significant else "but is not significantly better"
    test = describe_lead(lead, section.score.fraction, section.score.new)
    return f"{first}, {verdict} than the former leader, {former} ({test})."


def describe_absent_leader(section: Section, shorten: Callable[[str], str] = str) -> str:
    """Return a sentence on the runs that were ahead when last scored but have no current score, or ''."""
    by_state: dict[str, list[Line]] = defaultdict(list)
    for line in section.absent_leaders():
        by_state[line.row.state].append(line)
    return joined(
        *(
            f"{_name_runs(lines, shorten)} was ahead when last scored, and is now {state}, so its lead is untested."
            for state, lines in by_state.items()
        )
    )


def parts_of_change(score: MetricScore) -> str:
    """Return how much of a score's change each cause accounts for, with the largest part first."""
    parts = {words: getattr(score, key) or 0 for key, words in _PARTS_OF_A_CHANGE.items()}
    # A smaller part would be printed as 0.00.
    visible = [words for words, size in parts.items() if abs(size) >= 0.00005]
    visible.sort(key=lambda words: abs(parts[words]), reverse=True)
    return ", ".join(f"{format_score(parts[words], fraction=True, sign='+')} {words}" for words in visible)


def describe_largest_change(lines: Iterable[Line]) -> str:
    """Return a sentence on the run whose score changed most and why, or '' if no change has a known cause."""
    # `by_frame` is one part of a change. It is None unless the change was split by cause.
    moved = [line for line in lines if line.row.by_frame is not None and line.row.delta and line.outcome.is_scored]
    if not moved:
        return ""
    most = max(moved, key=lambda line: abs(line.row.delta or 0))
    return f"{most.label} changed most: {parts_of_change(most.score)}."
