"""What the summary's sections share: the batch, the store's other results, and the names of runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from vlm_rescore.analysis import history
from vlm_rescore.analysis.checkpoints import of_checkpoints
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
    def __init__(self, batch: BatchResult) -> None:
        self.batch = batch
        self.store = Store(batch.store) if batch.store else None
        stored = self.store.latest(brief=True) if self.store else {}
        self.everything = list((stored | {outcome.identity: outcome for outcome in batch.outcomes}).values())
        """The batch's results, and the others in its store."""
        self.scored = [outcome for outcome in batch.outcomes if outcome.is_scored]
        self.changes = history.changes_of(batch.outcomes, batch.changed)
        self.names = ShortNames(outcome.run for outcome in self.everything)
        self._namesakes = names_of_namesakes(self.everything)
        self._times_on_dataset = Counter((outcome.root, outcome.run, outcome.dataset) for outcome in self.everything)

    @property
    def opened(self) -> Store:
        assert self.store, "only a batch with a store has scores"
        return self.store

    @cached_property
    def figures(self) -> list[ResultScore]:
        """The main scores of every result that has or had one."""
        figures = select_scores(self.opened, self.everything, Selection())
        return [figure for figure in figures if figure.score.headline and figure.score.new is not None]

    @cached_property
    def copies(self) -> Copies:
        return find_copies(self.opened, self.everything)

    @cached_property
    def leaderboard(self) -> list[Section]:
        """The ranks of all runs in the store, in which a training run counts by its last checkpoint."""
        last = last_checkpoints(self.figures, self.everything)
        sections = tabulate([Line.of(figure, "official") for figure in last], self.copies)
        add_leads(self.opened, sections)
        for section in sections:
            for line in section.lines:
                line.label = self.names.of_run(line.label)
        return sections

    def run(self, outcome: ResultOutcome) -> str:
        return self._namesakes.get((outcome.root, outcome.run)) or self.names.of_run(outcome.run)

    def result(self, outcome: ResultOutcome) -> str:
        """Name a result by its run and its dataset or, where that is not enough, its file or folder."""
        is_clear = outcome.dataset not in ("", outcome.benchmark) or not outcome.name
        if is_clear and self._times_on_dataset[outcome.root, outcome.run, outcome.dataset] == 1:
            return f"{self.run(outcome)} ({outcome.dataset or outcome.benchmark})"
        below = outcome.result.removeprefix(outcome.run).strip("/.")
        return f"{self.run(outcome)} ({'/'.join(filter(None, [below, outcome.name])) or outcome.dataset})"

    def training_run(self, outcomes: Sequence[ResultOutcome]) -> str:
        """Name the results of one training run together."""
        if len({outcome.run for outcome in outcomes}) == 1:
            return self.run(outcomes[0])
        return self.names.of_training_run(training_run_of(outcomes[0]))

    def results(self, outcomes: Sequence[ResultOutcome]) -> str:
        """Name one result, or count several by their training runs, as in `36 results of a (34) and b (2)`."""
        if len(outcomes) == 1:
            return self.result(outcomes[0])
        runs = by_training_run(outcomes)
        named = runs if len(runs) <= _MOST_NAMED else runs[:1]
        parts = [joined(self.training_run(own), f"({len(own):,})" if len(runs) > 1 else "") for own in named]
        parts += [count(len(runs) - len(named), "other run")] if len(named) < len(runs) else []
        return f"{count(len(outcomes), 'result')} of {' and '.join(parts)}"


def by_training_run(outcomes: Iterable[ResultOutcome]) -> list[list[ResultOutcome]]:
    """Group results by their training run, the largest group first."""
    runs = defaultdict(list)
    for outcome in outcomes:
        runs[outcome.root, training_run_of(outcome)].append(outcome)
    return sorted(runs.values(), key=len, reverse=True)


def last_checkpoints(figures: Sequence[ResultScore], outcomes: Sequence[ResultOutcome]) -> list[ResultScore]:
    """Keep each training run's last scored checkpoint, and the last scores of runs that have no current one."""
    current = [figure for figure in figures if figure.outcome.is_scored]
    lapsed = [figure for figure in figures if not figure.outcome.is_scored and figure.outcome.step is None]
    return of_checkpoints(current, "last", Selection(), outcomes) + lapsed


def place_of(outcome: ResultOutcome, score: MetricScore) -> str:
    """Name the examples of a score, and its metric unless that is accuracy."""
    quantity = "" if score.key.quantity == "accuracy" else score.key.quantity
    return joined(score.split or joined(outcome.dataset, score.key.subset), quantity)


def names_of_namesakes(outcomes: Iterable[ResultOutcome]) -> dict[tuple[str, str], str]:
    """Runs of one name in several roots get the label that the commands take: `run (what differs in its root)`."""
    roots: dict[str, set[str]] = defaultdict(set)
    for outcome in outcomes:
        roots[outcome.run].add(outcome.root)
    names = {}
    for run, its_roots in roots.items():
        if len(its_roots) > 1:
            common = set.intersection(*(set(root.split("/")) for root in its_roots))
            for root in its_roots:
                if own := [part for part in root.split("/") if part not in common]:
                    names[root, run] = f"{run} ({'/'.join(own)})"
    return names
