"""Groups of runs, such as the seeds of one config, in the table for a paper."""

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

from vlm_rescore.analysis.checkpoints import Checkpoints, of_checkpoints, without_small_results
from vlm_rescore.analysis.columns import column_names, column_order
from vlm_rescore.analysis.comparison import Pairer, partial_results, store_warnings
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.families import Family, correct, families_of
from vlm_rescore.analysis.fields import field_reader
from vlm_rescore.analysis.headings import Heading, headings_of
from vlm_rescore.analysis.labels import unmatched
from vlm_rescore.analysis.members import LeftOut, not_runs_of_their_own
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
    section: str
    group: str


class Cell(Struct, kw_only=True):
    """One group on one metric. Its fields are the keys of `table --format json`."""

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
    """Whether it was tested, and the best is not significantly better."""
    untested: bool = False
    """Whether it has too few runs, or too little in common with the best, for a test."""
    suspect: bool
    inferred: bool
    fraction: bool
    lower_is_better: bool
    run_names: tuple[str, ...]
    section: str = ""
    """In a spec: the group of rows that it is in."""
    published: bool = False
    """Whether a spec typed it in. Such a figure is never tested, nor the best."""
    on_other_examples: bool = False
    """Whether it is on other examples than the rest of its column, and so is not ranked."""
    partial: bool = False
    step: int | None = None
    """Of its checkpoints, where they are all at one step."""
    p_value: float | None = None
    """Of its test against the best of its column."""
    comparisons: int = 0
    """How many tests `p_value` was corrected for."""

    @property
    def row(self) -> RowName:
        return RowName(self.section, self.group)

    @property
    def merit(self) -> float:
        return round(-self.mean if self.lower_is_better else self.mean, TIE_DECIMALS)


@dataclass
class Table:
    fields: Sequence[str]
    space: Space
    signatures: list[Signature]
    left_out: list[LeftOut]
    warnings: list[ComparisonWarning]
    copies: Copies
    checkpoints: Checkpoints
    cells: list[Cell] = field(default_factory=list)
    lines: dict[tuple[str, RowName], list[Line]] = field(default_factory=dict)
    """For each column and row."""
    headings: dict[str, Heading] = field(default_factory=dict)
    """Of the columns that a reader is shown, in their order."""
    spec: TableSpec | None = None
    runs: Collection[str] = ()
    """All runs, selected or not, among which a short name must be unique."""
    not_averaged: Sequence[str] = ()
    """The columns whose examples other columns have too."""

    def lines_of(self, cell: Cell) -> list[Line]:
        return self.lines.get((cell.column, cell.row), [])

    def values(self, cell: Cell) -> list[float]:
        return list(figures_by_run(self.lines_of(cell)).values())

    def add_cells(self) -> None:
        """Add one for each entry of `lines`, from the results that are runs of their own."""
        in_table = {line.outcome.identity for lines in self.lines.values() for line in lines}
        for (column, row), named in self.lines.items():
            left_out = not_runs_of_their_own([line.outcome for line in named], self.copies, in_table)
            self.left_out += [one._replace(pool=pool_of(named[0].outcome)) for one in left_out.values()]
            self.lines[column, row] = lines = [line for line in named if line.outcome.identity not in left_out]
            self.cells.append(_cell(column, row, lines))
            if self.cells[-1].runs < len(lines):
                self.warnings.append(SeveralResultsARun(row.group, column))
        self.warnings += partial_results(line.outcome for lines in self.lines.values() for line in lines)

    def families(self) -> dict[str, Family]:
        """Return each column's family of tests."""
        columns = [column for (column, _), lines in self.lines.items() for _ in lines]
        figures = [line.figure for lines in self.lines.values() for line in lines]
        return defaultdict(Family, zip(columns, families_of(figures), strict=True))

    def answers_of(self, cell: Cell) -> Hashable:
        """Return a key that is equal for cells of one column that rest on the same answers."""
        answers = frozenset(self.copies.answers(line.outcome) for line in self.lines_of(cell))
        return cell.column, answers or cell.row


def table(store: Store, fields: Sequence[str], selection: Selection, checkpoints: Checkpoints) -> Table:
    made = grouped(store, fields, selection, checkpoints)
    pairer = Pairer(store, made.space, warnings=made.warnings)
    mark_the_best(made, partial(p_against_the_best, made, pairer))
    return made


def mark_the_best(made: Table, p_value: Callable[[Cell, Cell], float | None]) -> None:
    """Mark the best of each column, and those that are not significantly worse."""
    columns: dict[str, list[Cell]] = defaultdict(list)
    for cell in made.cells:
        if not (cell.published or cell.on_other_examples):
            columns[cell.column].append(cell)
    tested: dict[Hashable, list[Cell]] = defaultdict(list)
    bests = {column: max(rivals, key=lambda cell: cell.merit) for column, rivals in columns.items()}
    for cell in chain.from_iterable(columns.values()):
        cell.best = cell.merit == bests[cell.column].merit
        if not cell.best:
            tested[made.answers_of(cell)].append(cell)
    firsts, families = [same[0] for same in tested.values()], made.families()
    for column in columns.keys() - made.headings.keys():  # only JSON and CSV have these
        families[column] = families[column]._replace(is_shown=False)
    p_values = np.array([p_value(cell, bests[cell.column]) for cell in firsts], dtype=float)
    corrected = correct(p_values, [families[cell.column] for cell in firsts])
    for same, p, tests in zip(tested.values(), corrected.p_values.tolist(), corrected.tests, strict=True):
        for cell in same:
            cell.untested, cell.near_best = math.isnan(p), p >= SIGNIFICANT
            cell.p_value, cell.comparisons = (None, 0) if cell.untested else (p, tests)


def grouped(store: Store, fields: Sequence[str], selection: Selection, checkpoints: Checkpoints) -> Table:
    """Without `fields`, each run is a group."""
    if fields and "step" not in fields and checkpoints == "all":
        raise UsageError(
            "--checkpoints all would average a run's checkpoints as if they were seeds. "
            "Group by step too, or choose --checkpoints last or best."
        )
    outcomes = store.latest(brief=True).values()
    chosen = select_results(outcomes, selection)
    groups, left_out = _groups(chosen, fields)
    figures = select_scores(store, groups, selection)
    if fields:
        by_group: dict[str, list[ResultScore]] = defaultdict(list)
        for figure in figures:
            by_group[groups[figure.outcome]].append(figure)
        in_one_space = Selection(space=selection.space)
        kept = [one for own in by_group.values() for one in of_checkpoints(own, checkpoints, in_one_space, groups)]
    else:
        kept = of_checkpoints(figures, checkpoints, selection, outcomes)
    left_out += other_checkpoints(figures, kept)
    copies = find_copies(store, outcomes)
    if not fields:
        originals = copies.originals(figure.outcome for figure in kept)
        left_out += [
            LeftOut(outcome.run, "copy", originals[outcome.identity].run, pool=pool_of(outcome))
            for outcome in groups
            if outcome.identity in originals
        ]
        kept = [figure for figure in kept if figure.outcome.identity not in originals]
    lines = [Line.of(figure, selection.space) for figure in kept]
    sections = [section for section in tabulate(lines, ranked=False) if selection.metrics or _is_listed(section)]
    sections, parts = _without_parts(sections)
    warnings = store_warnings(chosen) + unmatched(chosen, selection.labels)
    signatures = signatures_of({figure.outcome for figure in kept}, selection.space)
    made = Table(fields, selection.space, sorted(signatures, key=str), left_out + parts, warnings, copies, checkpoints)
    made.runs, columns = {outcome.run for outcome in outcomes}, column_names(sections)
    for place, heading in headings_of(sections, are_chosen=bool(selection.metrics)).items():
        made.headings[columns[place]] = heading
    for section, column in zip(sections, columns, strict=True):
        for line in section.lines:
            if line.ranked_new is not None:
                group = groups[line.outcome] if fields else line.label
                made.lines.setdefault((column, RowName("", group)), []).append(line)
    made.add_cells()
    made.cells.sort(key=lambda cell: column_order(cell.split))
    return made


def other_checkpoints(figures: Sequence[ResultScore], kept: Sequence[ResultScore]) -> list[LeftOut]:
    """Return why each result of `figures` that was not `kept` was left out."""
    shown, large = ({figure.outcome for figure in some} for some in (kept, without_small_results(figures)))
    return [
        LeftOut(outcome.run, "other checkpoint" if outcome in large else "few examples", pool=pool_of(outcome))
        for outcome in dict.fromkeys(figure.outcome for figure in figures)
        if outcome not in shown
    ]


def _is_listed(section: Section) -> bool:
    return (
        section.score.headline or section.score.cell or (section.score.view, section.metric) == ("official", "mean_iou")
    )


def _groups(outcomes: Sequence[ResultOutcome], fields: Sequence[str]) -> tuple[dict[ResultOutcome, str], list[LeftOut]]:
    """Each result's values of `fields`, and the results that are in no group."""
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


def _without_parts(sections: Sequence[Section]) -> tuple[list[Section], list[LeftOut]]:
    """A run with --limit gets no column beside that of the whole split."""

    def is_part(section: Section) -> bool:
        return all(line.row.partial for line in section.lines)

    def whole_of(section: Section) -> tuple[str, str]:
        return (section.score.split, "") if section.score.split else (section.dataset, section.metric)

    whole_splits = {whole_of(section) for section in sections if not is_part(section)}
    kept, left_out = [], []
    for section in sections:
        if is_part(section) and whole_of(section) in whole_splits:
            left_out += [LeftOut(line.label, "part of a split", whole_of(section)[0]) for line in section.lines]
        else:
            kept.append(section)
    return kept, left_out


def figures_by_run(lines: Sequence[Line]) -> dict[tuple[str, str], float]:
    """Return one score for each run, by its root and name. Two evaluations of one checkpoint are one run."""
    figures: dict[tuple[str, str], list[float]] = defaultdict(list)
    for line in lines:
        figures[line.row.root, line.row.training_run].append(line.ranked_new or 0)
    return {run: fmean(own) for run, own in figures.items()}


def _cell(column: str, row: RowName, lines: Sequence[Line]) -> Cell:
    by_run, first = figures_by_run(lines), lines[0].row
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


def p_against_the_best(made: Table, pairer: Pairer, cell: Cell, best: Cell) -> float | None:
    """Two single results are paired by example. Groups are compared by their runs."""
    ours, theirs = made.lines_of(cell), made.lines_of(best)
    if len(ours) > 1 or len(theirs) > 1:
        return statistics.welch(made.values(cell), made.values(best)).p
    paired = pairer.lines([ours[0].figure], theirs[0].outcome, best.group)
    add_statistics(paired)
    return paired[0].row.p_uncorrected if paired else None


def signatures_of(outcomes: Iterable[ResultOutcome], space: Space) -> list[Signature]:
    """What all results of a benchmark have in common, and each value of what they do not."""
    settings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for outcome in outcomes:
        own = {**Signature.parse(outcome.signature or "").settings}
        own.pop("data", None)
        if outcome.frame:
            own |= {"frame": outcome.frame, "space": space}
        for name, value in own.items():
            settings[outcome.benchmark][name].add(value)
    return [
        Signature(benchmark, {name: ",".join(sorted(values)) for name, values in by_name.items()})
        for benchmark, by_name in settings.items()
    ]
