"""Finds results with identical answers, such as one evaluation of a base model copied into every experiment."""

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
    """The sets of results that have identical answers."""

    sets: Mapping[Identity, Sequence[ResultOutcome]] = field(default_factory=dict)
    """For each result that has copies, all results with the same answers. The most likely original comes first."""

    def of(self, outcome: ResultOutcome) -> Sequence[ResultOutcome]:
        """Return all results with the answers of `outcome`, including itself."""
        return self.sets.get(outcome.identity, [outcome])

    def answers(self, outcome: ResultOutcome) -> Identity:
        """Return a key that is equal for results with identical answers."""
        return self.of(outcome)[0].identity

    def originals(self, outcomes: Iterable[ResultOutcome]) -> dict[Identity, ResultOutcome]:
        """Map each of `outcomes` that is a copy of another of them to that original, which counts in its place."""
        first_by_answers: dict[Identity, ResultOutcome] = {}
        originals = {}
        # Callers pass a result once for each of its scores, and the sort key is slow to compute.
        distinct = {outcome.identity: outcome for outcome in outcomes if outcome.identity in self.sets}
        for outcome in sorted(distinct.values(), key=_originals_first):
            first = first_by_answers.setdefault(self.answers(outcome), outcome)
            if first.identity != outcome.identity:
                originals[outcome.identity] = first
        return originals

    def warnings(self, outcomes: Collection[ResultOutcome]) -> list[ComparisonWarning]:
        """Return one warning for each set of copies among `outcomes`."""
        originals = self.originals(outcomes)
        repeats = repeated_evaluations(outcomes)  # `store_warnings` warns of these already
        copies_by_run = defaultdict(list)
        within_a_run = []
        for outcome in outcomes:
            original = originals.get(outcome.identity)
            if original and original.run != outcome.run:
                copies_by_run[original.run].append(outcome.run)
            elif original and outcome not in repeats and original not in repeats:
                within_a_run.append(SameAnswers(outcome.title, original.title))
        across_runs = (CopiesCountOnce(run, list(dict.fromkeys(others))) for run, others in copies_by_run.items())
        return [*across_runs, *within_a_run]


def find_copies(store: Store, outcomes: Iterable[ResultOutcome]) -> Copies:
    """Find the sets of results with identical answers among the scored `outcomes`."""
    sets: dict[Identity, Sequence[ResultOutcome]] = {}
    # Reading answers is slow, so they are compared only between results whose scores are all equal.
    for identical in _group_by_answers(store, _groups_with_equal_scores(store, outcomes)):
        if len(identical) > 1:
            sets |= dict.fromkeys((outcome.identity for outcome in identical), sorted(identical, key=_originals_first))
    return Copies(sets)


def _groups_with_equal_scores(store: Store, outcomes: Iterable[ResultOutcome]) -> list[list[ResultOutcome]]:
    """Return the groups of two or more results on one benchmark whose official scores all agree to nine decimals."""
    by_id = {outcome.score_id: outcome for outcome in outcomes if outcome.is_scored and outcome.score_id}
    scores: dict[str, list[Hashable]] = defaultdict(list)
    for score in store.scores(by_id, "official"):
        scores[score.score_id].append((score.metric, score.example_set, score.n, round(score.new or 0, 9)))
    groups: dict[Hashable, list[ResultOutcome]] = defaultdict(list)
    for score_id, values in scores.items():
        groups[by_id[score_id].benchmark, frozenset(values)].append(by_id[score_id])
    return [group for group in groups.values() if len(group) > 1]


def _group_by_answers(store: Store, candidates: Iterable[Sequence[ResultOutcome]]) -> Iterator[list[ResultOutcome]]:
    """Split each list of candidates into groups with identical answers.

    Results with identical prediction files form a group. Groups whose stored answers are equal are then merged.
    """
    full_outcomes, stored_rows = cache(store.recorded), StoredRows(store, with_answers=True)

    def files_key(outcome: ResultOutcome, *, shares_its_folder: bool) -> Hashable:
        """Return a key that is equal for results with identical prediction files."""
        # An outcome may have been loaded without its list of input files, to save time.
        complete = outcome if outcome.inputs else full_outcomes().get(outcome.identity, outcome)
        hashes = tuple(sorted(file.sha256 for file in complete.files("predictions")))
        if not (hashes and all(hashes)):  # Without every file's hash, the result gets a key of its own.
            return outcome.identity
        # Results that share a folder may come from one file and so have the same hash. Their names tell them apart.
        return hashes, outcome.name if shares_its_folder else ""

    for group in candidates:
        by_files: dict[Hashable, list[ResultOutcome]] = defaultdict(list)
        results_per_folder = Counter(outcome.folder for outcome in group)
        for outcome in group:
            by_files[files_key(outcome, shares_its_folder=results_per_folder[outcome.folder] > 1)].append(outcome)
        if len(by_files) == 1:  # There is nothing to merge, so the answers need not be read.
            yield from by_files.values()
            continue
        by_answers: dict[Hashable, list[ResultOutcome]] = defaultdict(list)
        for key, results in by_files.items():
            stores_answers = "answer" in BENCHMARKS[results[0].benchmark].columns
            rows = stored_rows.rows(results[0]) if stores_answers else None
            if rows is None:  # There are no answers to compare, so this group is merged with no other.
                by_answers[key] += results
            else:
                by_answers[_hash_of_answers(rows)] += results
        yield from by_answers.values()


def _hash_of_answers(rows: pl.DataFrame) -> bytes:
    """Hash the answers and their new grades, whatever the order of the rows and the names of examples and images."""
    name_columns, old_grade_columns = ("id", "cluster"), f"^{OLD}.*$"
    graded = rows.select(pl.exclude(*name_columns, old_grade_columns))
    as_text = graded.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return as_text.hash_rows().sort().to_numpy().tobytes()


def _originals_first(outcome: ResultOutcome) -> tuple[int, int, list[tuple[float, str]], Identity]:
    """Return a sort key that puts a base model before a checkpoint that copies it, and a short name first."""
    return outcome.step or 0, len(outcome.run), natural_order(outcome.run), outcome.identity
