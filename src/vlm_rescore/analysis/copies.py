"""Results with identical answers, such as one evaluation of a base model that was copied into every experiment."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import polars as pl

from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.selection import repeated_evaluations
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import CopiesCountOnce, SameAnswers
from vlm_rescore.core.words import natural_order
from vlm_rescore.stats.metrics import OLD
from vlm_rescore.storage.store.store import Store


@dataclass(frozen=True)
class Copies:
    sets: Mapping[Identity, Sequence[ResultOutcome]] = field(default_factory=dict)
    """For each result that has copies: all results with its answers, the likeliest original first."""

    def of(self, outcome: ResultOutcome) -> Sequence[ResultOutcome]:
        """Return all results with the answers of `outcome`, including itself."""
        return self.sets.get(outcome.identity, [outcome])

    def answers(self, outcome: ResultOutcome) -> Identity:
        """Return a key that is equal for results with identical answers."""
        return self.of(outcome)[0].identity

    def originals(self, outcomes: Iterable[ResultOutcome]) -> dict[Identity, ResultOutcome]:
        """Map each of `outcomes` that repeats another of them to the one that counts."""
        firsts: dict[Identity, ResultOutcome] = {}
        repeats = {}
        for outcome in sorted((one for one in outcomes if one.identity in self.sets), key=_originals_first):
            first = firsts.setdefault(self.answers(outcome), outcome)
            if first.identity != outcome.identity:
                repeats[outcome.identity] = first
        return repeats

    def warnings(self, outcomes: Collection[ResultOutcome]) -> list[ComparisonWarning]:
        """Return one warning for each set of copies among `outcomes`."""
        originals, runs, within_a_run = self.originals(outcomes), defaultdict(list), []
        told = repeated_evaluations(outcomes)
        for outcome in outcomes:
            original = originals.get(outcome.identity)
            if original and original.run != outcome.run:
                runs[original.run].append(outcome.run)
            elif original and outcome not in told and original not in told:
                within_a_run.append(SameAnswers(outcome.title, original.title))
        across_runs = (CopiesCountOnce(run, list(dict.fromkeys(others))) for run, others in runs.items())
        return [*across_runs, *within_a_run]


def find_copies(store: Store, outcomes: Iterable[ResultOutcome]) -> Copies:
    """Find the copies among the scored `outcomes`. Rows are read only for results whose scores are all equal."""
    by_id = {outcome.score_id: outcome for outcome in outcomes if outcome.is_scored and outcome.score_id}
    scores: dict[str, list[Hashable]] = defaultdict(list)
    for score in store.scores(by_id, "official"):
        scores[score.score_id].append((score.metric, score.example_set, score.n, round(score.new or 0, 9)))
    candidates: dict[Hashable, list[ResultOutcome]] = defaultdict(list)
    for score_id, own in scores.items():
        candidates[by_id[score_id].benchmark, frozenset(own)].append(by_id[score_id])
    sets: dict[Identity, Sequence[ResultOutcome]] = {}
    for same in _with_the_same_answers(store, [alike for alike in candidates.values() if len(alike) > 1]):
        if len(same) > 1:
            sets |= dict.fromkeys((outcome.identity for outcome in same), sorted(same, key=_originals_first))
    return Copies(sets)


def _with_the_same_answers(
    store: Store, candidates: Iterable[Sequence[ResultOutcome]]
) -> Iterator[list[ResultOutcome]]:
    """Split each list by its results' files and then, where the store keeps answers, join those that agree on them."""
    with_inputs, stored = cache(store.recorded), StoredRows(store, with_answers=True)
    for alike in candidates:
        by_files: dict[Hashable, list[ResultOutcome]] = defaultdict(list)
        in_a_folder = Counter(outcome.folder for outcome in alike)
        for outcome in alike:
            files = (outcome if outcome.inputs else with_inputs().get(outcome.identity, outcome)).files("predictions")
            hashes = tuple(sorted(file.sha256 for file in files))
            # The evaluations of one file have the same hash, and can tie.
            part = outcome.name if in_a_folder[outcome.folder] > 1 else ""
            by_files[(hashes, part) if hashes and all(hashes) else outcome.identity].append(outcome)
        by_answers: dict[Hashable, list[ResultOutcome]] = defaultdict(list)
        for key, same in by_files.items():
            keeps_answers = len(by_files) > 1 and "answer" in BENCHMARKS[same[0].benchmark].columns
            rows = stored.rows(same[0]) if keeps_answers else None
            by_answers[key if rows is None else _hash_of_answers(rows)] += same
        yield from by_answers.values()


def _hash_of_answers(rows: pl.DataFrame) -> bytes:
    """Hash the answers and how they were graded, whatever the order of the rows and the names of the examples."""
    graded = rows.select(pl.exclude("id", "cluster", f"^{OLD}.*$"))
    as_text = graded.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return as_text.hash_rows().sort().to_numpy().tobytes()


def _originals_first(outcome: ResultOutcome) -> tuple[int, int, list[tuple[float, str]], Identity]:
    """Sort a base model before a checkpoint that repeats it, and a short name before its variants."""
    return outcome.step or 0, len(outcome.run), natural_order(outcome.run), outcome.identity
