"""Results that need a person's attention, gathered by kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from vlm_rescore.core.audit_records import Audit
from vlm_rescore.core.commands import as_flags, store_command
from vlm_rescore.core.outcomes import Problem, ResultOutcome

Audited = tuple[ResultOutcome, Audit]


@dataclass
class StoppedResults:
    """Results that were stopped by one cause, and share its remedy."""

    state: str
    cause: str
    remedy: str
    faults: dict[Problem, list[ResultOutcome]] = field(default_factory=dict)

    @property
    def outcomes(self) -> list[ResultOutcome]:
        return [outcome for outcomes in self.faults.values() for outcome in outcomes]


def troubles(outcomes: Iterable[ResultOutcome], problems: Iterable[Problem] = ()) -> list[StoppedResults]:
    """The gravest last."""
    kinds: dict[tuple[str, str, str], StoppedResults] = {}

    def results_with(state: str, problem: Problem) -> list[ResultOutcome]:
        kind = state, problem.cause, problem.remedy
        return kinds.setdefault(kind, StoppedResults(*kind)).faults.setdefault(problem, [])

    for outcome in outcomes:
        if outcome.problem and outcome.is_present:
            results_with(outcome.state, outcome.problem).append(outcome)
    for problem in problems:
        results_with("failed", problem)
    by_cause = [kinds[kind] for kind in sorted(kinds)]
    return sorted(by_cause, key=lambda trouble: ("skipped", "blocked", "failed").index(trouble.state))


def audited(outcomes: Iterable[ResultOutcome]) -> list[Audited]:
    return [(outcome, outcome.audit) for outcome in outcomes if outcome.audit and outcome.state != "vanished"]


def suspects(outcomes: Iterable[ResultOutcome]) -> list[ResultOutcome]:
    return [outcome for outcome, audit in audited(outcomes) if audit.verdict == "suspect" and not outcome.problem]


def by_suggestion(outcomes: Iterable[ResultOutcome]) -> dict[str, list[Audited]]:
    """The largest group first. The key is the suggested flags, or empty where the audit has none."""
    groups: dict[str, list[Audited]] = defaultdict(list)
    for outcome, audit in audited(outcomes):
        groups[as_flags(audit.best) if outcome.suggestion else ""].append((outcome, audit))
    return dict(sorted(groups.items(), key=lambda group: len(group[1]), reverse=True))


def warnings_by_kind(outcomes: Iterable[ResultOutcome]) -> list[list[tuple[ResultOutcome, str]]]:
    kinds: dict[str, list[tuple[ResultOutcome, str]]] = defaultdict(list)
    for outcome in outcomes:
        for code, warning in zip(outcome.warning_codes, outcome.warnings, strict=True):
            kinds[code].append((outcome, warning))
    return list(kinds.values())


def accept_command(store: object) -> str:
    return store_command(store, "pin", "--accept")
