"""All that the report says, read from the store once."""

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
from vlm_rescore.analysis.labels import Label, unmatched, with_labels
from vlm_rescore.analysis.ranking import tabulate
from vlm_rescore.analysis.rows import Line, Section
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, has_two_spaces, select_scores
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.reports.summary.context import last_checkpoints, names_of_namesakes
from vlm_rescore.storage.store.store import Store

BOXES = "Localization"
"""The one table of all benchmarks of box answers. Every other dataset has its own."""


@dataclass
class Column:
    """A headline figure of the results that can be ranked against each other."""

    name: str
    table: str
    sections: dict[Space, Section]
    """The same results, as each space ranks them."""

    @property
    def section(self) -> Section:
        return self.sections["official"]


class Contents:
    def __init__(self, store: Store, labels: Sequence[Label] = ()) -> None:
        self.store, self.batches = store, store.batches()
        latest = with_labels(store.latest().values(), labels)
        self.unmatched = unmatched(latest, labels)
        self._names = names_of_namesakes(latest)
        self.outcomes = list(map(self.named, latest))
        self.names = ShortNames(outcome.run for outcome in latest)
        self.place = {outcome.identity: place for place, outcome in enumerate(self.outcomes)}
        self._of_boxes = {
            outcome.benchmark
            for outcome in self.outcomes
            if has_two_spaces(outcome) and (outcome.frame or outcome.audit)
        }

    def table_of(self, outcome: ResultOutcome) -> str:
        return BOXES if outcome.benchmark in self._of_boxes else paper_name(outcome.dataset or outcome.benchmark)

    @cached_property
    def figures(self) -> dict[MetricScore, ResultScore]:
        return {figure.score: figure for figure in select_scores(self.store, self.outcomes, Selection())}

    @cached_property
    def spaces(self) -> tuple[Space, ...]:
        return ("official", "image") if any(figure.in_image for figure in self.figures.values()) else ("official",)

    @cached_property
    def sections(self) -> dict[Space, list[Section]]:
        """Every score with its test. Only the last checkpoint of a training run has a rank, as only it has a row."""
        sections = {}
        for space in self.spaces:
            sections[space] = tabulate(
                [Line.of(one, space) for one in self.figures.values()], self.copies, ranked=False
            )
            listed = [Line.of(figure, space) for figure in self._listed]
            tabulate(listed, self.copies)
            ranks = {line.score: (line.row.rank_old, line.row.rank_new) for line in listed}
            for line in chain.from_iterable(section.lines for section in sections[space]):
                line.row.rank_old, line.row.rank_new = ranks.get(line.score, (None, None))
        return sections

    @cached_property
    def _listed(self) -> list[ResultScore]:
        return last_checkpoints(list(self.figures.values()), self.outcomes)

    @cached_property
    def earlier_checkpoints(self) -> set[Identity]:
        with_scores = {figure.outcome.identity for figure in self.figures.values() if figure.outcome.is_scored}
        return with_scores - {figure.outcome.identity for figure in self._listed}

    @cached_property
    def copies(self) -> Copies:
        return find_copies(self.store, self.outcomes)

    @cached_property
    def families(self) -> dict[ResultScore, Family]:
        figures = list(self.figures.values())
        return dict(zip(figures, families_of(figures), strict=True))

    @cached_property
    def columns(self) -> list[Column]:
        tables: dict[str, list[Column]] = defaultdict(list)
        for alike in zip(*self.sections.values(), strict=True):
            if alike[0].score.headline:
                table = self.table_of(alike[0].lines[0].outcome)
                tables[table].append(Column("", table, dict(zip(self.spaces, alike, strict=True))))
        for columns in tables.values():
            columns[:] = _in_order(columns)
            for column, name in zip(columns, column_names([column.section for column in columns]), strict=True):
                column.name = name
        boxes_first = sorted(tables.values(), key=lambda columns: columns[0].table != BOXES)
        return list(chain.from_iterable(sorted(boxes_first, key=_most_results, reverse=True)))

    @cached_property
    def changes(self) -> list[history.Change]:
        return [change._replace(after=self.named(change.after)) for change in history.changes(self.store)]

    @cached_property
    def aspects(self) -> dict[str | None, list[MetricScore]]:
        """For each score, its accuracy in each band of aspect ratio. Together they cover all of its examples."""
        bands: dict[str | None, list[MetricScore]] = defaultdict(list)
        for score in self.store.scores({outcome.score_id for outcome in self.outcomes if outcome.score_id}, "aspect"):
            bands[score.score_id].append(score)
        return bands

    @cached_property
    def flips(self) -> dict[Identity, list[Flip]]:
        results = {outcome.score_id: outcome.identity for outcome in self.outcomes if outcome.score_id}
        flips = defaultdict(list)
        for flip in self.store.flips(results):
            flips[results[flip.score_id]].append(flip)
        return flips

    def named(self, outcome: ResultOutcome) -> ResultOutcome:
        name = self._names.get((outcome.root, outcome.run))
        if name is None:
            return outcome
        return outcome.replace(run=name, training_run=training_run_of(outcome) + name.removeprefix(outcome.run))


def _in_order(columns: Iterable[Column]) -> list[Column]:
    """Keep the standard splits together, as papers order them. The dataset with the most results comes first."""
    datasets: dict[str, list[Column]] = defaultdict(list)
    for column in sorted(columns, key=lambda column: column_order(column.section.score.split)):
        datasets["" if column.section.score.split else column.section.dataset].append(column)
    return list(chain.from_iterable(sorted(datasets.values(), key=_most_results, reverse=True)))


def _most_results(columns: Iterable[Column]) -> int:
    return max(len(column.section.lines) for column in columns)
