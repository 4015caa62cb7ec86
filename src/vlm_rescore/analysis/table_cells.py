"""Defines a paper's table and its cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from msgspec import Struct

from vlm_rescore.analysis.checkpoints import Checkpoints
from vlm_rescore.analysis.copies import Copies
from vlm_rescore.analysis.families import Family, families_of
from vlm_rescore.analysis.headings import Heading
from vlm_rescore.analysis.independent_runs import LeftOut, find_non_independent
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.result_warnings import partial_warnings
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import Space
from vlm_rescore.analysis.specs import TableSpec
from vlm_rescore.core.signatures import Signature
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import SeveralResultsARun
from vlm_rescore.stats.statistics import TIE_DECIMALS


class RowName(NamedTuple):
    """Identifies a row of a table. `section` is the heading above it, which only a spec gives."""

    section: str
    group: str


class Cell(Struct, kw_only=True):
    """One group's score on one metric. Its fields are the keys of `table --format json`."""

    group: str
    metric: str
    mean: float
    sd: float | None
    runs: int
    column: str
    dataset: str
    split: str | None
    space: Space
    n: int
    best: bool = False
    near_best: bool = False
    """Whether it was tested against the best of its column, and is not significantly worse."""
    untested: bool = False
    """Whether it has too few runs, or shares too few examples with the best, to be tested."""
    suspect: bool
    inferred: bool
    fraction: bool
    lower_is_better: bool
    run_names: tuple[str, ...]
    section: str = ""
    """The heading that a spec puts above its row."""
    published: bool = False
    """Whether the score was typed into a spec. Such a score is never tested, and is never the best."""
    on_other_examples: bool = False
    """Whether its examples differ from those of the rest of its column, in which case it is not ranked."""
    partial: bool = False
    step: int | None = None
    """The training step, if all its checkpoints have the same one."""
    p_value: float | None = None
    """The corrected p-value of its test against the best of its column."""
    comparisons: int = 0
    """The number of tests that `p_value` was corrected for."""

    @property
    def row(self) -> RowName:
        """The row that the cell is in."""
        return RowName(self.section, self.group)

    @property
    def sort_value(self) -> float:
        """The mean, negated if lower is better, and rounded so that ties are equal."""
        return round(-self.mean if self.lower_is_better else self.mean, TIE_DECIMALS)


@dataclass
class Table:
    """The cells of a paper's table, with the results behind them and those that were left out."""

    fields: Sequence[str]
    space: Space
    signatures: list[Signature]
    left_out: list[LeftOut]
    warnings: list[ComparisonWarning]
    copies: Copies
    checkpoints: Checkpoints
    cells: list[Cell] = field(default_factory=list)
    lines: dict[tuple[str, RowName], list[Line]] = field(default_factory=dict)
    """The scores behind each cell, by its column and row."""
    headings: dict[str, Heading] = field(default_factory=dict)
    """The heading of each column that is printed, in order. JSON and CSV may have further columns."""
    spec: TableSpec | None = None
    runs: Collection[str] = ()
    """All runs, selected or not, among which a short name must be unique."""
    not_averaged: Sequence[str] = ()
    """The columns that the average leaves out, because other columns cover their examples too."""

    def lines_of(self, cell: Cell) -> list[Line]:
        """Return the scores behind a cell. A published score or an average has none."""
        return self.lines.get((cell.column, cell.row), [])

    def run_scores(self, cell: Cell) -> list[float]:
        """Return one score for each run in a cell."""
        return list(mean_score_by_run(self.lines_of(cell)).values())

    def add_cells(self) -> None:
        """Add a table cell for each entry of `lines`, which holds the scores behind each column and row.

        Results that are not independent runs are dropped first: copies of another result, and evaluations of a base
        model that were copied into the experiment. They are listed in `left_out`. A warning is added if a run has
        several results in one cell, or if a result is partial.
        """
        in_table = {line.outcome.identity for lines in self.lines.values() for line in lines}
        for (column, row), all_lines in self.lines.items():
            left_out = find_non_independent([line.outcome for line in all_lines], self.copies, in_table)
            # The pool names the results that can share examples. A caption lists only omissions from its table's pools.
            self.left_out += [omission._replace(pool=pool_of(all_lines[0].outcome)) for omission in left_out.values()]
            lines = [line for line in all_lines if line.outcome.identity not in left_out]
            self.lines[column, row] = lines
            cell = _make_cell(column, row, lines)
            self.cells.append(cell)
            if cell.runs < len(lines):
                self.warnings.append(SeveralResultsARun(row.group, column))
        self.warnings += partial_warnings(line.outcome for lines in self.lines.values() for line in lines)

    def families(self) -> dict[str, Family]:
        """Return each column's family, which is the set of tests whose p-values are corrected together.

        `lines` holds the scores behind each column and row. A column takes the family of its last score. One without
        scores, such as an average, gets the default family, which is that of the main metrics.
        """
        column_of_each_score, result_scores = [], []
        for (column, _), lines in self.lines.items():
            for line in lines:
                column_of_each_score.append(column)
                result_scores.append(line.result_score)
        family_of_each_score = families_of(result_scores)  # This needs all of the table's scores at once.
        return defaultdict(Family, zip(column_of_each_score, family_of_each_score, strict=True))

    def answers_of(self, cell: Cell) -> Hashable:
        """Return a key that is equal for cells of one column that rest on the same answers, so they need one test.

        A cell with no results of its own, such as an average, is identified by its row.
        """
        answers = frozenset(self.copies.answers(line.outcome) for line in self.lines_of(cell))
        return cell.column, answers or cell.row


def mean_score_by_run(lines: Sequence[Line]) -> dict[tuple[str, str], float]:
    """Return one score for each training run, by its root and name. Several evaluations of one run are averaged.

    `line.ranked_new` is the corrected score by which a result is ranked. A missing one counts as 0.
    """
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    for line in lines:
        scores[line.row.root, line.row.training_run].append(line.ranked_new or 0)
    return {run: fmean(run_scores) for run, run_scores in scores.items()}


def _make_cell(column: str, row: RowName, lines: Sequence[Line]) -> Cell:
    """Return the cell that holds the mean and the standard deviation of the runs in `lines`."""
    by_run, first = mean_score_by_run(lines), lines[0].row
    roots_and_runs = {(line.row.root, line.row.run) for line in lines}  # Runs in different roots can share a name.
    return Cell(
        group=row.group,
        section=row.section,
        metric=first.metric,
        mean=fmean(by_run.values()),
        sd=stdev(by_run.values()) if len(by_run) > 1 else None,
        runs=len(by_run),
        column=column,
        dataset=first.dataset,
        split=first.split,
        space=first.space,
        n=first.n,
        suspect=any(line.outcome.is_suspect for line in lines),
        inferred=any(line.outcome.is_inferred for line in lines),
        fraction=lines[0].score.fraction,
        lower_is_better=first.lower_is_better,
        run_names=tuple(sorted(run for _, run in roots_and_runs)),
        partial=any(line.row.partial for line in lines),
        step=first.step if all(line.row.step == first.step for line in lines) else None,
    )
