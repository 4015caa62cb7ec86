"""Builds the table for a paper, in which a row is a run or a group of runs, such as the seeds of one config."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from vlm_rescore.analysis.checkpoints import Checkpoints, select_checkpoints, without_small_results
from vlm_rescore.analysis.columns import column_names, column_order
from vlm_rescore.analysis.comparison import partial_warnings, store_warnings
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.families import Family, correct_p_values, families_of
from vlm_rescore.analysis.fields import field_reader
from vlm_rescore.analysis.headings import Heading, headings_of
from vlm_rescore.analysis.independent_runs import LeftOut, find_non_independent
from vlm_rescore.analysis.labels import unmatched_label_warnings
from vlm_rescore.analysis.paired_lines import Pairer
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.ranking import add_statistics, tabulate
from vlm_rescore.analysis.rows import Line, Section
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, select_results, select_scores
from vlm_rescore.analysis.specs import TableSpec
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.signatures import Signature
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import SeveralResultsARun
from vlm_rescore.stats import statistics
from vlm_rescore.stats.statistics import SIGNIFICANT, TIE_DECIMALS
from vlm_rescore.storage.store.store import Store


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
        """Add a cell for each entry of `lines`, after dropping copies and shared baselines from it."""
        in_table = {line.outcome.identity for lines in self.lines.values() for line in lines}
        for (column, row), all_lines in self.lines.items():
            left_out = find_non_independent([line.outcome for line in all_lines], self.copies, in_table)
            self.left_out += [omission._replace(pool=pool_of(all_lines[0].outcome)) for omission in left_out.values()]
            self.lines[column, row] = lines = [line for line in all_lines if line.outcome.identity not in left_out]
            self.cells.append(_cell(column, row, lines))
            if self.cells[-1].runs < len(lines):
                self.warnings.append(SeveralResultsARun(row.group, column))
        self.warnings += partial_warnings(line.outcome for lines in self.lines.values() for line in lines)

    def families(self) -> dict[str, Family]:
        """Return each column's family of tests."""
        columns = [column for (column, _), lines in self.lines.items() for _ in lines]
        result_scores = [line.result_score for lines in self.lines.values() for line in lines]
        return defaultdict(Family, zip(columns, families_of(result_scores), strict=True))

    def answers_of(self, cell: Cell) -> Hashable:
        """Return a key that is equal for cells of one column that rest on the same answers."""
        answers = frozenset(self.copies.answers(line.outcome) for line in self.lines_of(cell))
        return cell.column, answers or cell.row


def table(store: Store, fields: Sequence[str], selection: Selection, checkpoints: Checkpoints) -> Table:
    """Return the table of the selected runs, grouped by `fields`, with the best of each column flagged."""
    paper_table = group_runs(store, fields, selection, checkpoints)
    pairer = Pairer(store, paper_table.space, warnings=paper_table.warnings)
    flag_best_cells(paper_table, partial(p_value_against_best, paper_table, pairer))
    return paper_table


def flag_best_cells(table: Table, p_value: Callable[[Cell, Cell], float | None]) -> None:
    """Flag the best cell of each column, and the cells that are not significantly worse.

    `p_value` tests a cell against the best one. Cells with identical answers count as one test.
    """
    columns: dict[str, list[Cell]] = defaultdict(list)
    for cell in table.cells:
        if not (cell.published or cell.on_other_examples):
            columns[cell.column].append(cell)
    tested: dict[Hashable, list[Cell]] = defaultdict(list)
    best_cells = {column: max(cells, key=lambda cell: cell.sort_value) for column, cells in columns.items()}
    for cell in chain.from_iterable(columns.values()):
        cell.best = cell.sort_value == best_cells[cell.column].sort_value
        if not cell.best:
            tested[table.answers_of(cell)].append(cell)
    distinct, families = [copies[0] for copies in tested.values()], table.families()
    for column in columns.keys() - table.headings.keys():  # only JSON and CSV have these
        families[column] = families[column]._replace(is_shown=False)
    p_values = np.array([p_value(cell, best_cells[cell.column]) for cell in distinct], dtype=float)
    corrected = correct_p_values(p_values, [families[cell.column] for cell in distinct])
    for copies, p, tests in zip(tested.values(), corrected.p_values.tolist(), corrected.tests, strict=True):
        for cell in copies:
            cell.untested, cell.near_best = math.isnan(p), p >= SIGNIFICANT
            cell.p_value, cell.comparisons = (None, 0) if cell.untested else (p, tests)


def group_runs(store: Store, fields: Sequence[str], selection: Selection, checkpoints: Checkpoints) -> Table:
    """Return the table of means without any tests. Runs with equal `fields` form a group, or else each run is one."""
    if fields and "step" not in fields and checkpoints == "all":
        raise UsageError(
            "--checkpoints all would average a run's checkpoints as if they were seeds. "
            "Group by step too, or choose --checkpoints last or best."
        )
    outcomes = store.latest(brief=True).values()
    selected = select_results(outcomes, selection)
    groups, left_out = _assign_groups(selected, fields)
    result_scores = select_scores(store, groups, selection)
    if fields:
        by_group: dict[str, list[ResultScore]] = defaultdict(list)
        for result_score in result_scores:
            by_group[groups[result_score.outcome]].append(result_score)
        only_space = Selection(space=selection.space)
        shown = [
            shown_score
            for group_scores in by_group.values()
            for shown_score in select_checkpoints(group_scores, checkpoints, only_space, groups)
        ]
    else:
        shown = select_checkpoints(result_scores, checkpoints, selection, outcomes)
    left_out += omitted_checkpoints(result_scores, shown)
    copies = find_copies(store, outcomes)
    if not fields:
        originals = copies.originals(result_score.outcome for result_score in shown)
        left_out += [
            LeftOut(outcome.run, "copy", originals[outcome.identity].run, pool=pool_of(outcome))
            for outcome in groups
            if outcome.identity in originals
        ]
        shown = [result_score for result_score in shown if result_score.outcome.identity not in originals]
    lines = [Line.of(result_score, selection.space) for result_score in shown]
    sections = [section for section in tabulate(lines, ranked=False) if selection.metrics or _is_listed(section)]
    sections, parts = _without_partial_columns(sections)
    warnings = store_warnings(selected) + unmatched_label_warnings(selected, selection.labels)
    signatures = signatures_of({result_score.outcome for result_score in shown}, selection.space)
    table = Table(fields, selection.space, sorted(signatures, key=str), left_out + parts, warnings, copies, checkpoints)
    table.runs, columns = {outcome.run for outcome in outcomes}, column_names(sections)
    for index, heading in headings_of(sections, show_all=bool(selection.metrics)).items():
        table.headings[columns[index]] = heading
    for section, column in zip(sections, columns, strict=True):
        for line in section.lines:
            if line.ranked_new is not None:
                group = groups[line.outcome] if fields else line.label
                table.lines.setdefault((column, RowName("", group)), []).append(line)
    table.add_cells()
    table.cells.sort(key=lambda cell: column_order(cell.split))
    return table


def omitted_checkpoints(result_scores: Sequence[ResultScore], shown_scores: Sequence[ResultScore]) -> list[LeftOut]:
    """Return each result in `result_scores` that is not in `shown_scores`, with the reason why it was left out."""
    shown, large = (
        {result_score.outcome for result_score in scores}
        for scores in (shown_scores, without_small_results(result_scores))
    )
    return [
        LeftOut(outcome.run, "other checkpoint" if outcome in large else "few examples", pool=pool_of(outcome))
        for outcome in dict.fromkeys(result_score.outcome for result_score in result_scores)
        if outcome not in shown
    ]


def _is_listed(section: Section) -> bool:
    """Return whether a metric is in the table when the user selects none."""
    return (
        section.score.headline or section.score.cell or (section.score.view, section.metric) == ("official", "mean_iou")
    )


def _assign_groups(
    outcomes: Sequence[ResultOutcome], fields: Sequence[str]
) -> tuple[dict[ResultOutcome, str], list[LeftOut]]:
    """Return each result's group name, which joins its values of `fields`, and the results that are in no group."""
    scored = [outcome for outcome in outcomes if outcome.is_scored]
    left_out = [
        LeftOut(outcome.run, "not scored", outcome.dataset or outcome.benchmark, outcome.state, pool_of(outcome))
        for outcome in outcomes
        if not outcome.is_scored
    ]
    readers = [field_reader(name, scored) for name in fields]
    groups = {}
    for outcome in scored:
        values = [read(outcome) for read in readers]
        if None in values:
            left_out.append(LeftOut(outcome.run, "no field", fields[values.index(None)], pool=pool_of(outcome)))
        else:
            groups[outcome] = ", ".join(filter(None, values))
    return groups, left_out


def _without_partial_columns(sections: Sequence[Section]) -> tuple[list[Section], list[LeftOut]]:
    """Return the columns without those on part of a split that also has a whole column, and the runs left out."""

    def is_partial(section: Section) -> bool:
        return all(line.row.partial for line in section.lines)

    def split_key(section: Section) -> tuple[str, str]:
        return (section.score.split, "") if section.score.split else (section.dataset, section.metric)

    whole_splits = {split_key(section) for section in sections if not is_partial(section)}
    remaining, left_out = [], []
    for section in sections:
        if is_partial(section) and split_key(section) in whole_splits:
            left_out += [LeftOut(line.label, "part of a split", split_key(section)[0]) for line in section.lines]
        else:
            remaining.append(section)
    return remaining, left_out


def mean_score_by_run(lines: Sequence[Line]) -> dict[tuple[str, str], float]:
    """Return one score for each training run, by its root and name. Several evaluations of one run are averaged."""
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    for line in lines:
        scores[line.row.root, line.row.training_run].append(line.ranked_new or 0)
    return {run: fmean(run_scores) for run, run_scores in scores.items()}


def _cell(column: str, row: RowName, lines: Sequence[Line]) -> Cell:
    """Return the cell that holds the mean and the standard deviation of the runs in `lines`."""
    by_run, first = mean_score_by_run(lines), lines[0].row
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
        run_names=tuple(sorted(run for _, run in {(line.row.root, line.row.run) for line in lines})),
        partial=any(line.row.partial for line in lines),
        step=first.step if all(line.row.step == first.step for line in lines) else None,
    )


def p_value_against_best(table: Table, pairer: Pairer, cell: Cell, best: Cell) -> float | None:
    """Return the uncorrected p-value of a cell's difference from the best cell, or None if it cannot be tested.

    Two single results get a paired test over their examples. Groups get Welch's test over their runs.
    """
    ours, theirs = table.lines_of(cell), table.lines_of(best)
    if len(ours) > 1 or len(theirs) > 1:
        return statistics.welch(table.run_scores(cell), table.run_scores(best)).p
    paired = pairer.lines([ours[0].result_score], theirs[0].outcome, best.group)
    add_statistics(paired)
    return paired[0].row.p_uncorrected if paired else None


def signatures_of(outcomes: Iterable[ResultOutcome], space: Space) -> list[Signature]:
    """Return one signature for each benchmark. A setting that differs between its results lists all its values."""
    settings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for outcome in outcomes:
        result_settings = {**Signature.parse(outcome.signature or "").settings}
        result_settings.pop("data", None)
        if outcome.frame:
            result_settings |= {"frame": outcome.frame, "space": space}
        for name, value in result_settings.items():
            settings[outcome.benchmark][name].add(value)
    return [
        Signature(benchmark, {name: ",".join(sorted(values)) for name, values in by_name.items()})
        for benchmark, by_name in settings.items()
    ]
