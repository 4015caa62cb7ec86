"""Collects the warnings about stored results that every comparison and table repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import repeated_evaluations
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import (
    FileIsDamaged,
    FileIsMissing,
    ResultsArePartial,
    RootIsGone,
    SameAnswers,
    ScoresAreOutdated,
    UnlikeExampleSets,
)
from vlm_rescore.storage.store.store import Store


def damage_warnings(store: Store) -> list[ComparisonWarning]:
    """Return a warning for each damaged or missing file that was skipped while reading `store` so far."""
    missing = sorted(store.missing - store.damaged.keys())
    return [*map(FileIsDamaged, store.damaged), *map(FileIsMissing, missing)]


def partial_warnings(outcomes: Iterable[ResultOutcome]) -> list[ComparisonWarning]:
    """Return a warning that names the results that cover only part of a split, if there are any."""
    titles = dict.fromkeys(outcome.title for outcome in outcomes if outcome.partial and outcome.is_scored)
    return [ResultsArePartial(list(titles))] if titles else []


def store_warnings(outcomes: Collection[ResultOutcome]) -> list[ComparisonWarning]:
    """Return warnings about outdated scores, unreachable roots and repeated evaluations among `outcomes`."""
    unreachable_roots = sorted({outcome.root for outcome in outcomes if outcome.state == "unreachable"})
    outdated: dict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.outdated and outcome.state == "stale":
            outdated[outcome.outdated].append(outcome.title)
    return [
        *(ScoresAreOutdated(results, reason) for reason, results in outdated.items()),
        *map(RootIsGone, unreachable_roots),
        *(SameAnswers(copy.title, first.title) for copy, first in repeated_evaluations(outcomes).items()),
    ]


def size_mismatch_warnings(lines: Sequence[Line]) -> list[ComparisonWarning]:
    """Return a warning for each benchmark on which runs have different numbers of examples for the same metric.

    A benchmark whose datasets are kept apart gets a warning for each dataset. A warning names only the first such
    metric, and one run of each size.
    """
    runs_by_size: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for line in lines:
        is_part_of_a_total = line.score.cell  # For example, ScreenSpot's icons on the web.
        if line.outcome.is_scored and not is_part_of_a_total:
            row = line.row
            runs_by_size[pool_of(line.outcome), row.split or row.metric].setdefault(row.n, row.run)
    warnings: dict[str, ComparisonWarning] = {}
    for (benchmark_or_dataset, metric), runs in runs_by_size.items():
        if len(runs) > 1:
            warnings.setdefault(benchmark_or_dataset, UnlikeExampleSets(benchmark_or_dataset, metric, runs))
    return list(warnings.values())
