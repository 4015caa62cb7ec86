"""Choosing the stored scores to compare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

from vlm_rescore.errors import UsageError, some
from vlm_rescore.records import Outcome, Score
from vlm_rescore.storage.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    """Patterns, of which none means all."""

    runs: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    metrics: Sequence[str] = ()
    view: str = "official"


def select(store: Store, outcomes: Collection[Outcome], selection: Selection) -> list[tuple[Outcome, list[Score]]]:
    chosen = _matching("--run", selection.runs, list(outcomes), lambda each: (each.run, each.result, each.folder))
    chosen = _matching("--benchmark", selection.benchmarks, chosen, lambda each: (each.benchmark, each.dataset))
    scores = store.scores({outcome.score_id for outcome in chosen if outcome.score_id}, selection.view)
    scores = _matching("--metric", selection.metrics, scores, lambda each: (each.metric, each.metric.split("__")[-1]))
    by_id: dict[str | None, list[Score]] = defaultdict(list)
    for score in scores:
        by_id[score.score_id].append(score)
    return [(outcome, by_id[outcome.score_id]) for outcome in chosen if outcome.score_id in by_id]


def _matching(flag: str, patterns: Sequence[str], items: list[T], names_of: Callable[[T], tuple[str, ...]]) -> list[T]:
    """The items that a pattern names: exactly if it can (names hold brackets), else as a glob, else as a part."""
    if not patterns:
        return items
    everything, chosen = set(map(names_of, items)), set()
    for pattern in patterns:
        found = (
            {names for names in everything if pattern in names}
            or {names for names in everything if fnmatchcase(names[0], pattern)}
            or {names for names in everything if any(fnmatchcase(name, pattern) for name in names)}
            or {names for names in everything if pattern in names[0]}
        )
        if not found:
            known = some(sorted({names[0] for names in everything}), 8)
            raise UsageError(f"{flag}: nothing matches {pattern}. There are {known}.")
        chosen |= found
    return [item for item in items if names_of(item) in chosen]
