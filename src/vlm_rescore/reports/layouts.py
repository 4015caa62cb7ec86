"""A table for people, apart from any format: its headings, its rows in their sections, and each figure's marks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal, NamedTuple

from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.groups import Cell, RowName, Table
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import natural_order
from vlm_rescore.reports.text import figure, metric_heading, to_decimals

SUSPECT, UNTESTED, INFERRED, TYPED_IN, OTHER_EXAMPLES = "†", "‡", "§", "*", "¶"
_LONGEST_NAME = 60


class Entry(NamedTuple):
    text: str
    spread: str = ""
    marks: str = ""
    emphasis: Literal["best", "near best"] | None = None


class LaidRow(NamedTuple):
    section: str
    name: str
    entries: Sequence[Entry]
    marks: str = ""
    cite: str | None = None


@dataclass
class Layout:
    title: str
    corner: str
    """What stands above the rows' names."""
    columns: Sequence[tuple[str, str]]
    """Each heading, after that of its group."""
    rows: Sequence[LaidRow]
    cells: Sequence[Cell] = ()

    def of_columns(self, places: Sequence[int]) -> Layout:
        rows = [row._replace(entries=[row.entries[place] for place in places]) for row in self.rows]
        return replace(self, columns=[self.columns[place] for place in places], rows=rows)


def layouts_of(table: Table) -> list[Layout]:
    """One for each benchmark or, from a spec, one."""
    titles = dict.fromkeys(heading.table for heading in table.headings.values())
    layouts = (_layout(table, title) for title in titles)
    return [layout for layout in layouts if layout.rows]


def _layout(table: Table, title: str) -> Layout:
    headings = {column: heading for column, heading in table.headings.items() if heading.table == title}
    cells = [cell for cell in table.cells if cell.column in headings]
    by_row: dict[RowName, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        by_row[cell.row][cell.column] = cell
    lower_is_better = {cell.column for cell in cells if cell.lower_is_better}
    columns = [
        (own.group, metric_heading(own.name, lower_is_better=key in lower_is_better)) for key, own in headings.items()
    ]
    decimals = table.spec.decimals if table.spec else None
    rows = {name: _row(name, [own.get(column) for column in headings], decimals) for name, own in by_row.items()}
    if table.spec:
        laid = [
            rows[name]._replace(cite=row.cite)
            for row in table.spec.rows
            if (name := RowName(row.group, row.name)) in rows
        ]
        return Layout(title, "", columns, laid, cells)
    names = sorted(rows, key=lambda name: natural_order(name.group))
    if table.fields:
        laid = [rows[name]._replace(entries=[_runs(by_row[name].values()), *rows[name].entries]) for name in names]
        return Layout(title, ", ".join(table.fields), [("", "runs"), *columns], laid, cells)
    outcomes = [table.lines_of(next(iter(by_row[name].values())))[0].outcome for name in names]
    folder, laid = _under_their_training_runs([rows[name] for name in names], outcomes)
    if any(len(row.name) > _LONGEST_NAME for row in laid):
        short = ShortNames(table.runs)
        laid = [row._replace(name=_shortened(folder, row, short)) for row in laid]
    return Layout(f"{title}: runs in {folder}" if folder else title, "run", columns, laid, cells)


def _shortened(folder: str, row: LaidRow, short: ShortNames) -> str:
    return row.name if row.section else min(row.name, short.of_run(folder + row.name), key=len)


def _under_their_training_runs(rows: Sequence[LaidRow], outcomes: Sequence[ResultOutcome]) -> tuple[str, list[LaidRow]]:
    """With the folder that all of the runs are in, which their names then leave out."""
    runs = list(map(training_run_of, outcomes))
    levels = zip(*(run.split("/")[:-1] for run in runs), strict=False)
    folder = "".join(f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, levels))
    checkpoints: dict[str, list[tuple[ResultOutcome, LaidRow]]] = defaultdict(list)
    for run, outcome, row in zip(runs, outcomes, rows, strict=True):
        checkpoints[run].append((outcome, row))
    alone, nested = [], []
    for run, own in checkpoints.items():
        if 1 < len(own) == len({outcome.step for outcome, _ in own}):
            for outcome, row in sorted(own, key=lambda pair: step_or_final(pair[0])):
                name = "final" if outcome.step is None else f"step {outcome.step}"
                nested.append(row._replace(section=run.removeprefix(folder), name=name))
        else:
            alone += [row._replace(name=_with_step(row.name, outcome).removeprefix(folder)) for outcome, row in own]
    return folder, alone + nested


def _with_step(name: str, outcome: ResultOutcome) -> str:
    """Name a checkpoint by its step too, where only a file's name has it."""
    return name if outcome.step is None or str(outcome.step) in name else f"{name}, step {outcome.step}"


def _runs(cells: Iterable[Cell]) -> Entry:
    runs = sorted({cell.runs for cell in cells})
    return Entry(f"{runs[0]}" if len(runs) == 1 else f"{runs[0]} to {runs[-1]}")


def _row(name: RowName, cells: Sequence[Cell | None], decimals: int | None) -> LaidRow:
    """A mark that all of a row's several figures have is given once, after its name."""
    marks = [_marks(cell) for cell in cells if cell]
    shared = [mark for mark in marks[0] if len(marks) > 1 and all(mark in own for own in marks)]
    entries = [_entry(cell, decimals, shared) if cell else Entry("-") for cell in cells]
    return LaidRow(name.section, name.group, entries, "".join(shared))


def _marks(cell: Cell) -> list[str]:
    applies = {
        SUSPECT: cell.suspect,
        UNTESTED: cell.untested,
        INFERRED: cell.inferred,
        TYPED_IN: cell.published,
        OTHER_EXAMPLES: cell.on_other_examples,
    }
    return [mark for mark, holds in applies.items() if holds]


def _entry(cell: Cell, decimals: int | None, told: Sequence[str]) -> Entry:
    def quoted(value: float) -> str:
        if decimals is None:
            return figure(value, cell.fraction, size=cell.mean)
        return to_decimals(value, cell.fraction, decimals)

    entry = Entry(
        quoted(cell.mean),
        spread="" if cell.sd is None else quoted(cell.sd),
        marks="".join(mark for mark in _marks(cell) if mark not in told),
    )
    if cell.best:
        return entry._replace(emphasis="best")
    return entry._replace(emphasis="near best") if cell.near_best else entry
