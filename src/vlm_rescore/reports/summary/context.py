"""What the summary's sections share: the batch, the store's other results, and the names of runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from vlm_rescore.analysis import history
from vlm_rescore.analysis.checkpoints import select_checkpoints
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.leads import add_leads
from vlm_rescore.analysis.ranking import tabulate
from vlm_rescore.analysis.rows import Line, Section
from vlm_rescore.analysis.selection import ResultScore, Selection, select_scores
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import count
from vlm_rescore.reports.text import joined
from vlm_rescore.storage.store.store import Store

_MOST_NAMED = 2


class Context:
    """A batch together with the other results in its store, and the methods that name results in messages."""

    def __init__(self, batch: BatchResult) -> None:
        """Gather the results, changes and run names that the sections of a batch's summary share."""
        self.batch = batch
        self.is_stored = bool(batch.store) and not batch.dry_run
        """Whether the batch's outcomes are in a store, so that commands which read the store can be suggested."""
        in_batch = {outcome.identity: outcome for outcome in batch.outcomes}
        others = self.store.latest(brief=True, without=in_batch) if batch.store else {}
        self.all_outcomes = [*in_batch.values(), *others.values()]
        """The batch's results, and the others in its store."""
        self.scored = [outcome for outcome in batch.outcomes if outcome.is_scored]
        """The batch's results that have an up-to-date score."""
        self.changes = history.changes_of(batch.outcomes, batch.changed)
        self.names = ShortNames(outcome.run for outcome in self.all_outcomes)
        self._labels = labels_of_same_named_runs(self.all_outcomes)
        self._results_per_dataset = Counter(
            (outcome.root, outcome.run, outcome.dataset) for outcome in self.all_outcomes
        )

    @cached_property
    def store(self) -> Store:
        """The batch's store. It must have one."""
        assert self.batch.store
        return Store(self.batch.store)

    @cached_property
    def main_scores(self) -> list[ResultScore]:
        """The main scores of every result that has or had one."""
        scores = select_scores(self.store, self.all_outcomes, Selection())
        return [scored for scored in scores if scored.score.headline and scored.score.new is not None]

    @cached_property
    def last_checkpoint_scores(self) -> list[ResultScore]:
        """The main scores, with each training run represented by its last checkpoint."""
        return last_checkpoints(self.main_scores, self.all_outcomes)

    @cached_property
    def copies(self) -> Copies:
        """Which results have the same answers as others."""
        return find_copies(self.store, self.all_outcomes)

    @cached_property
    def leaderboard(self) -> list[Section]:
        """The ranks of all runs in the store, in which a training run counts by its last checkpoint."""
        rankings = tabulate([Line.of(scored, "official") for scored in self.last_checkpoint_scores], self.copies)
        add_leads(self.store, rankings)
        return rankings

    def run_name(self, outcome: ResultOutcome) -> str:
        """Return a short name for a result's run, which commands accept."""
        return self._labels.get((outcome.root, outcome.run)) or self.names.of_run(outcome.run)

    def run_key(self, outcome: ResultOutcome) -> str:
        """Return a key that is equal for results with the same `run_name`, and is much quicker to compute."""
        return self._labels.get((outcome.root, outcome.run)) or outcome.run

    def result_name(self, outcome: ResultOutcome) -> str:
        """Return a result's name as `run (dataset)`, or as `run (folder/file)` where that identifies it better.

        The path is used if the run has several results on the dataset. It is also used for a named file whose dataset
        is unnamed, or just named after the benchmark.
        """
        has_dataset_name = outcome.dataset not in ("", outcome.benchmark)
        file_name_says_more = bool(outcome.name) and not has_dataset_name
        is_only_result = self._results_per_dataset[outcome.root, outcome.run, outcome.dataset] == 1
        if is_only_result and not file_name_says_more:
            return f"{self.run_name(outcome)} ({outcome.dataset or outcome.benchmark})"
        folder_in_run = outcome.result.removeprefix(outcome.run).strip("/.")
        path = "/".join(filter(None, [folder_in_run, outcome.name]))
        return f"{self.run_name(outcome)} ({path or outcome.dataset})"

    def describe_results(self, outcomes: Sequence[ResultOutcome]) -> str:
        """Return one result's name, or a count of several by training run, as in `36 results of a (34) and b (2)`."""
        if len(outcomes) == 1:
            return self.result_name(outcomes[0])
        groups = by_training_run(outcomes)
        if len(groups) == 1:
            return f"{count(len(outcomes), 'result')} of {self._training_run_name(outcomes)}"
        named = groups if len(groups) <= _MOST_NAMED else groups[:1]
        parts = [f"{self._training_run_name(group)} ({len(group):,})" for group in named]
        if len(named) < len(groups):
            parts.append(count(len(groups) - len(named), "other run"))
        return f"{count(len(outcomes), 'result')} of {' and '.join(parts)}"

    def _training_run_name(self, outcomes: Sequence[ResultOutcome]) -> str:
        """Return one name for results that all belong to the same training run."""
        if len({outcome.run for outcome in outcomes}) == 1:
            return self.run_name(outcomes[0])
        return self.names.of_training_run(training_run_of(outcomes[0]))


def by_training_run(outcomes: Iterable[ResultOutcome]) -> list[list[ResultOutcome]]:
    """Group results by their training run, with the largest group first."""
    runs = defaultdict(list)
    for outcome in outcomes:
        runs[outcome.root, training_run_of(outcome)].append(outcome)
    return sorted(runs.values(), key=len, reverse=True)


def last_checkpoints(scores: Sequence[ResultScore], outcomes: Sequence[ResultOutcome]) -> list[ResultScore]:
    """Return the scores of each training run's last scored checkpoint.

    A run that is not a checkpoint and has no current score, as when it is blocked, keeps the scores that it last had.
    """
    current = [scored for scored in scores if scored.outcome.is_scored]
    former = [scored for scored in scores if not scored.outcome.is_scored and scored.outcome.step is None]
    return select_checkpoints(current, "last", Selection(), outcomes) + former


def scored_on(outcome: ResultOutcome, score: MetricScore) -> str:
    """Return the split or the dataset and subset of a score, followed by its metric unless that is accuracy."""
    quantity = "" if score.key.quantity == "accuracy" else score.key.quantity
    return joined(score.split or joined(outcome.dataset, score.key.subset), quantity)


def labels_of_same_named_runs(outcomes: Iterable[ResultOutcome]) -> dict[tuple[str, str], str]:
    """Return a label, by root and run, for each run whose name occurs in several runs roots.

    The label is `run (the folders in which its root differs)`, which commands accept.
    """
    roots_by_run: dict[str, set[str]] = defaultdict(set)
    for outcome in outcomes:
        roots_by_run[outcome.run].add(outcome.root)
    labels = {}
    for run, roots in roots_by_run.items():
        if len(roots) > 1:
            common = set.intersection(*(set(root.split("/")) for root in roots))
            for root in roots:
                if distinct := [folder for folder in root.split("/") if folder not in common]:
                    labels[root, run] = f"{run} ({'/'.join(distinct)})"
    return labels
