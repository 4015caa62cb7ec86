"""Reads from the store, once, everything that the parts of the report share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from vlm_rescore.analysis import history
from vlm_rescore.analysis.columns import column_names, column_order
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.families import Family, families_of
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.labels import Label, unmatched_label_warnings, with_labels
from vlm_rescore.analysis.ranking import tabulate
from vlm_rescore.analysis.rows import Line, Section
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, has_two_spaces, select_scores
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.reports.summary.context import labels_of_same_named_runs, last_checkpoints
from vlm_rescore.storage.store.store import Store

BOXES_TABLE = "Localization"
"""The title of the table that all benchmarks of single boxes share. Every other dataset has a table of its own."""


@dataclass
class Column:
    """A column of the leaderboard: one main metric, with the results that can be ranked against each other on it."""

    name: str
    table: str
    sections: dict[Space, Section]
    """The same results, as they rank in each space."""

    @property
    def section(self) -> Section:
        """The results as they rank by the official metric."""
        return self.sections["official"]


class Contents:
    """The store's latest results with their scores, ranks and history. The page refers to a result by its `index`."""

    def __init__(self, store: Store, labels: Sequence[Label] = ()) -> None:
        """Read the store's latest results, give each a unique run name, and number them.

        `labels` are the user's `--label` options, each of which takes a field, such as the seed, from a result's path.
        """
        self.store, self.batches = store, store.batches()
        latest = with_labels(store.latest().values(), labels)
        self.label_warnings = unmatched_label_warnings(latest, labels)
        # Runs of the same name under different root folders get new names, which `with_unique_name` looks up here.
        self._unique_run_names = labels_of_same_named_runs(latest)
        self.outcomes = list(map(self.with_unique_name, latest))
        self.names = ShortNames(outcome.run for outcome in latest)
        self.index = {outcome.identity: position for position, outcome in enumerate(self.outcomes)}
        # These benchmarks share the leaderboard table of boxes. They have scores in image space as well as official
        # ones, and a result whose coordinates were decoded or audited.
        self._box_benchmarks = {
            outcome.benchmark
            for outcome in self.outcomes
            if has_two_spaces(outcome) and (outcome.frame or outcome.audit)
        }

    def table_of(self, outcome: ResultOutcome) -> str:
        """Return the title of the leaderboard table that a result is in."""
        if outcome.benchmark in self._box_benchmarks:
            return BOXES_TABLE
        return paper_name(outcome.dataset or outcome.benchmark)

    @cached_property
    def result_scores(self) -> dict[MetricScore, ResultScore]:
        """Every result's official scores, by their stored record."""
        scores = select_scores(self.store, self.outcomes, Selection())
        return {result_score.score: result_score for result_score in scores}

    @cached_property
    def spaces(self) -> tuple[Space, ...]:
        """The spaces that any result has scores in."""
        has_image_space = any(result_score.in_image for result_score in self.result_scores.values())
        return ("official", "image") if has_image_space else ("official",)

    @cached_property
    def sections(self) -> dict[Space, list[Section]]:
        """Every score with its test, in each space. Of a training run's checkpoints, only the last has a rank."""
        return {space: self._ranked_sections(space) for space in self.spaces}

    def _ranked_sections(self, space: Space) -> list[Section]:
        """Return the scores of one space (official or image), by metric, with significance tests and ranks.

        Every score is tested, but only the last checkpoint of each training run is ranked.
        """
        all_lines = [Line.of(result_score, space) for result_score in self.result_scores.values()]
        sections = tabulate(all_lines, self.copies, ranked=False)
        ranked_lines = [Line.of(result_score, space) for result_score in self._ranked_scores]
        tabulate(ranked_lines, self.copies)  # This writes the ranks into the lines.
        ranks = {line.score: (line.row.rank_old, line.row.rank_new) for line in ranked_lines}
        for line in chain.from_iterable(section.lines for section in sections):
            line.row.rank_old, line.row.rank_new = ranks.get(line.score, (None, None))
        return sections

    @cached_property
    def _ranked_scores(self) -> list[ResultScore]:
        """The scores that get a rank, which leaves out all but the last checkpoint of each training run."""
        return last_checkpoints(list(self.result_scores.values()), self.outcomes)

    @cached_property
    def earlier_checkpoints(self) -> set[Identity]:
        """The scored results that are not the last checkpoint of their training run."""
        with_scores = {
            result_score.outcome.identity
            for result_score in self.result_scores.values()
            if result_score.outcome.is_scored
        }
        return with_scores - {result_score.outcome.identity for result_score in self._ranked_scores}

    @cached_property
    def copies(self) -> Copies:
        """The sets of results with identical answers."""
        return find_copies(self.store, self.outcomes)

    @cached_property
    def families(self) -> dict[ResultScore, Family]:
        """The family of tests that each score is corrected in."""
        result_scores = list(self.result_scores.values())
        return dict(zip(result_scores, families_of(result_scores), strict=True))

    @cached_property
    def columns(self) -> list[Column]:
        """The columns of all the leaderboard's tables, one for each main metric, table by table.

        The table with the most results comes first, and the table of boxes wins a tie.
        """
        tables: dict[str, list[Column]] = defaultdict(list)
        # Each metric has a section of scores for each space: the official protocol first, and then any image space.
        for in_each_space in zip(*self.sections.values(), strict=True):
            official = in_each_space[0]
            is_main_metric = official.score.headline
            if is_main_metric:
                table = self.table_of(official.lines[0].outcome)
                sections = dict(zip(self.spaces, in_each_space, strict=True))
                tables[table].append(Column(name="", table=table, sections=sections))
        sorted_tables = [_sort_columns(columns) for columns in tables.values()]
        for columns in sorted_tables:
            names = column_names([column.section for column in columns])
            for column, name in zip(columns, names, strict=True):
                column.name = name
        boxes_first = sorted(sorted_tables, key=lambda columns: columns[0].table != BOXES_TABLE)
        return list(chain.from_iterable(sorted(boxes_first, key=_most_results, reverse=True)))

    @cached_property
    def changes(self) -> list[history.Change]:
        """Every change in the store's history, oldest first."""
        return [change._replace(after=self.with_unique_name(change.after)) for change in history.changes(self.store)]

    @cached_property
    def aspects(self) -> dict[str | None, list[MetricScore]]:
        """Each result's accuracy in each band of aspect ratio, by its score id."""
        bands: dict[str | None, list[MetricScore]] = defaultdict(list)
        for score in self.store.scores({outcome.score_id for outcome in self.outcomes if outcome.score_id}, "aspect"):
            bands[score.score_id].append(score)
        return bands

    @cached_property
    def flips(self) -> dict[Identity, list[Flip]]:
        """The stored examples of each result that rescoring turned from wrong to right, or back."""
        results = {outcome.score_id: outcome.identity for outcome in self.outcomes if outcome.score_id}
        flips = defaultdict(list)
        for flip in self.store.flips(results):
            flips[results[flip.score_id]].append(flip)
        return flips

    def with_unique_name(self, outcome: ResultOutcome) -> ResultOutcome:
        """Return the result, renamed if a run of the same name lies under another root folder.

        The names of its run and of its training run get the same suffix, which tells the root folders apart.
        """
        name = self._unique_run_names.get((outcome.root, outcome.run))
        if name is None:
            return outcome
        root_suffix = name.removeprefix(outcome.run)
        return outcome.replace(run=name, training_run=training_run_of(outcome) + root_suffix)


def _sort_columns(columns: Iterable[Column]) -> list[Column]:
    """Sort columns by dataset, with the most results first.

    The standard splits all count as one dataset, so that they stay together, in the order in which papers list them.
    """
    datasets: dict[str, list[Column]] = defaultdict(list)
    for column in sorted(columns, key=lambda column: column_order(column.section.score.split)):
        is_standard_split = bool(column.section.score.split)
        datasets["" if is_standard_split else column.section.dataset].append(column)
    return list(chain.from_iterable(sorted(datasets.values(), key=_most_results, reverse=True)))


def _most_results(columns: Iterable[Column]) -> int:
    return max(len(column.section.lines) for column in columns)
