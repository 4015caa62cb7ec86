"""Group results by their refusal, by the decoding that the audit suggests, or by their warnings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from vlm_rescore.core.audit_records import Audit
from vlm_rescore.core.commands import as_flags, store_command
from vlm_rescore.core.outcomes import Problem, ResultOutcome

Audited = tuple[ResultOutcome, Audit]
_STATES_BY_SEVERITY = ("skipped", "blocked", "failed")


@dataclass
class RefusalGroup:
    """Results that were stopped for the same cause, and have the same state and remedy."""

    state: str
    cause: str
    remedy: str
    by_problem: dict[Problem, list[ResultOutcome]] = field(default_factory=dict)
    """The results that each refusal stopped. The list is empty for a refusal that belongs to no single result."""

    @property
    def outcomes(self) -> list[ResultOutcome]:
        """All results in the group."""
        return [outcome for outcomes in self.by_problem.values() for outcome in outcomes]


def group_by_refusal(outcomes: Iterable[ResultOutcome], batch_problems: Iterable[Problem] = ()) -> list[RefusalGroup]:
    """Group the refusals of results and of the batch: failed ones first, then blocked ones, then skipped ones."""
    groups: dict[tuple[str, str, str], RefusalGroup] = {}

    def add(state: str, problem: Problem, stopped: list[ResultOutcome]) -> None:
        """Add a refusal, and the results that it stopped, to the group with its state, cause and remedy."""
        key = state, problem.cause, problem.remedy
        group = groups.setdefault(key, RefusalGroup(*key))
        group.by_problem.setdefault(problem, []).extend(stopped)

    for outcome in outcomes:
        if outcome.problem and outcome.is_present:
            add(outcome.state, outcome.problem, stopped=[outcome])
    for problem in batch_problems:
        add("failed", problem, stopped=[])
    return sorted(
        groups.values(),
        key=lambda group: (_STATES_BY_SEVERITY.index(group.state), group.cause, group.remedy),
        reverse=True,
    )


def with_audits(outcomes: Iterable[ResultOutcome]) -> list[Audited]:
    """Return each result that has an audit and has not vanished, together with that audit."""
    return [(outcome, outcome.audit) for outcome in outcomes if outcome.audit and outcome.state != "vanished"]


def suspect_results(outcomes: Iterable[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results that were not refused, but whose decoding the audit finds suspect."""
    return [outcome for outcome, audit in with_audits(outcomes) if audit.verdict == "suspect" and not outcome.problem]


def group_by_suggestion(outcomes: Iterable[ResultOutcome]) -> dict[str, list[Audited]]:
    """Group results by the flags that the audit suggests, or '' if it suggests none. The largest group is first."""
    groups: dict[str, list[Audited]] = defaultdict(list)
    for outcome, audit in with_audits(outcomes):
        groups[as_flags(audit.best) if outcome.suggestion else ""].append((outcome, audit))
    return dict(sorted(groups.items(), key=lambda group: len(group[1]), reverse=True))


def group_by_warning_code(outcomes: Iterable[ResultOutcome]) -> list[list[tuple[ResultOutcome, str]]]:
    """Return a list for each warning code, of the results that have such a warning, each with its message."""
    groups: dict[str, list[tuple[ResultOutcome, str]]] = defaultdict(list)
    for outcome in outcomes:
        for code, message in zip(outcome.warning_codes, outcome.warnings, strict=True):
            groups[code].append((outcome, message))
    return list(groups.values())


def accept_command(store: object) -> str:
    """Return the command that pins every decoding that the audit clearly suggests."""
    return store_command(store, "pin", "--accept")
