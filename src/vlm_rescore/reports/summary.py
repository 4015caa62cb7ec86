"""What a batch, an audit or a single score has to say, as text for a terminal."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vlm_rescore.errors import count
from vlm_rescore.records import Audit, Batch, Estimate, Outcome, Problem
from vlm_rescore.reports.comparison_tables import grid, wrapped
from vlm_rescore.reports.escaping import terminal

_STATES = ("scored", "new", "stale", "framed", "current", "blocked", "failed", "skipped", "vanished")
_MOST_NOTES, _MOST_ALIKE = 20, 5


@dataclass
class Trouble:
    """Results that were stopped by one cause, and share its remedy."""

    state: str
    cause: str
    remedy: str
    faults: dict[Problem, list[Outcome]] = field(default_factory=lambda: defaultdict(list))

    @property
    def title(self) -> str:
        results = sum(map(len, self.faults.values()))
        return f"{self.state.capitalize()}: {self.cause}" + (f" ({count(results, 'result')})" if results else "")


def troubles(outcomes: Iterable[Outcome], problems: Iterable[Problem] = ()) -> list[Trouble]:
    groups: dict[tuple[str, str, str], Trouble] = {}
    stopped = [(each.state, each.problem, [each]) for each in outcomes if each.problem and each.state != "vanished"]
    for state, problem, results in [*stopped, *(("failed", problem, []) for problem in problems)]:
        key = state, problem.cause, problem.remedy
        groups.setdefault(key, Trouble(*key)).faults[problem] += results
    return [groups[key] for key in sorted(groups, key=lambda key: (key[0] != "skipped", key))]


def audited(outcomes: Iterable[Outcome]) -> list[tuple[Outcome, Audit]]:
    return [(each, each.audit) for each in outcomes if each.audit and each.state != "vanished"]


def suspects(outcomes: Iterable[Outcome]) -> list[tuple[Outcome, Audit]]:
    return [(each, audit) for each, audit in audited(outcomes) if audit.verdict == "suspect" and not each.problem]


def headline(batch: Batch) -> str:
    states = Counter(outcome.state for outcome in batch.outcomes)
    parts = [f"{states[state]:,} {state}" for state in _STATES if states[state]]
    text = f"{count(len(batch.outcomes), 'result')}: {', '.join(parts)}." if parts else "Done." if batch.ok else ""
    if doubted := len(suspects(batch.outcomes)):
        text += f" {doubted:,} suspect."
    text += "".join(f" Failed: {cause}." for cause in dict.fromkeys(problem.cause for problem in batch.problems))
    return (text + " Dry run: nothing was written." * batch.dry_run).strip()


def plan(batch: Batch) -> str:
    return "\n".join(terminal(f"{each.state:8} {each.title}: {each.reason}") for each in batch.outcomes)


def conclusions(batch: Batch) -> Iterator[str]:
    """Paragraphs, with what most needs attention last, where the eye lands."""
    yield "\n".join(map(terminal, batch.done))
    yield _warnings(batch.outcomes)
    yield _listed("Vanished", [each.title for each in batch.outcomes if each.state == "vanished"])
    yield _listed("While searching", batch.notices)
    yield suspicions(batch.outcomes)
    for trouble in troubles(batch.outcomes, batch.problems):
        lines = [trouble.title]
        for problem, outcomes in trouble.faults.items():
            lines += [f"  {terminal(outcome.title)}" for outcome in outcomes]
            lines.append(wrapped(f"{problem.file}: {problem.detail}", "    "))
            for outcome in outcomes:
                if outcome.suggestion and outcome.audit:
                    lines += [
                        wrapped(f"The audit: {outcome.audit.reason}. To score it so:", "    "),
                        f"      {terminal(outcome.suggestion)}",
                    ]
        yield "\n".join([*lines, wrapped(f"Remedy: {trouble.remedy}", "  ")])
    yield wrapped(headline(batch))


def _listed(title: str, notes: Sequence[str]) -> str:
    more = [f"and {len(notes) - _MOST_NOTES:,} more"] * (len(notes) > _MOST_NOTES)
    return "\n".join([f"{title}:", *(wrapped(note, "  ") for note in [*notes[:_MOST_NOTES], *more])]) if notes else ""


def _warnings(outcomes: Iterable[Outcome]) -> str:
    """A few of each kind, so that a hundred of one do not bury the one of another. The metrics files have them all."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        for warning in outcome.warnings if outcome.state != "vanished" else ():
            kind = re.sub(r"[\d,]+", "", warning)[:30]
            kinds[kind].append(f"Warning: {terminal(outcome.title)}\n{wrapped(warning, '  ')}")
    lines = []
    for alike in kinds.values():
        lines += alike[:_MOST_ALIKE]
        if len(alike) > _MOST_ALIKE:
            lines.append(f"Warning: {len(alike) - _MOST_ALIKE:,} more of this kind, each in its result's metrics file.")
    return "\n".join(lines)


def suspicions(outcomes: Iterable[Outcome]) -> str:
    lines = []
    for outcome, audit in suspects(outcomes):
        lines += [
            f"Suspect: {terminal(outcome.title)}",
            wrapped(f"{audit.reason}. If you agree:", "  "),
            f"    {terminal(outcome.suggestion or '')}",
        ]
    return "\n".join(lines)


def audit_rows(outcomes: Iterable[Outcome]) -> list[dict[str, object]]:
    return [
        {
            key: getattr(outcome, key)
            for key in ("run", "result", "root", "dataset", "state", "frame", "frame_source", "answers")
        }
        | {key: getattr(audit, key) for key in ("verdict", "reason", "best_frame", "best_answers")}
        | {"suggestion": outcome.suggestion, "readings": audit.readings}
        for outcome, audit in audited(outcomes)
    ]


def audit_table(outcomes: Sequence[Outcome]) -> str:
    pairs = audited(outcomes)
    if not pairs:
        return "No result has been audited: the audit is of RefCOCO and OCID-Ref results."
    pairs.sort(key=lambda pair: ("confirmed", "inconclusive", "suspect").index(pair[1].verdict))
    rows = [
        [
            f"{outcome.run} ({outcome.dataset})",
            f"{outcome.frame}/{outcome.answers}" if outcome.frame else outcome.state,
            audit.verdict,
            f"{audit.best_frame}/{audit.best_answers}" if audit.best_frame else "-",
        ]
        for outcome, audit in pairs
    ]
    unsure = [
        wrapped(f"{outcome.title}: {audit.reason}")
        + (f"\n    {terminal(outcome.suggestion)}" if outcome.suggestion else "")
        for outcome, audit in pairs
        if audit.verdict == "inconclusive"
    ]
    parts = [grid(["run", "in use", "verdict", "best"], rows), "\n".join(unsure), suspicions(outcomes)]
    return "\n\n".join(filter(None, parts))


def single_score(
    estimates: Sequence[Estimate], published: Mapping[str, float], counts: object, audit: Audit | None
) -> str:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.6f}"

    parts = []
    for view, title in (("official", "metric"), ("image", "in image space")):
        if chosen := [each for each in estimates if each.view == view]:
            columns = {
                "published": [number(published.get(each.metric)) for each in chosen],
                "old": [number(None if each.gained is None else each.old) for each in chosen],
                "value": [number(each.new) for each in chosen],
                "std. error": [number(each.se) for each in chosen],
                "n": [f"{each.n:,}" for each in chosen],
            }
            columns = {key: cells for key, cells in columns.items() if set(cells) != {"-"}}
            parts.append(
                grid([title, *columns], list(zip([each.metric for each in chosen], *columns.values(), strict=True)))
            )
    parts.append(wrapped(f"Examples: {counts}"))
    if audit:
        rows = [
            [f"{each.frame}/{each.answers}", number(each.accuracy), number(each.mean_iou)]
            for each in audit.readings[:6]
        ]
        parts += [grid(["reading", "accuracy", "mean IoU"], rows), wrapped(f"Audit: {audit.verdict}: {audit.reason}.")]
        if audit.verdict == "suspect":
            parts[-1] += f"\nTo score it so: --frame {audit.best_frame} --answers {audit.best_answers}"
    return "\n\n".join(parts)
