"""Arranges a paper's table into headings and rows of formatted entries, which any output format can then print."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal, NamedTuple

from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.analysis.table_cells import Cell, RowName, Table
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import natural_order
from vlm_rescore.reports.text import format_score, metric_heading, to_decimals

SUSPECT, UNTESTED, INFERRED, TYPED_IN, OTHER_EXAMPLES = "†", "‡", "§", "*", "¶"
_MAX_NAME_LENGTH = 60


class Entry(NamedTuple):
    """One formatted cell of a table."""

    text: str
    spread: str = ""
    """The formatted standard deviation, if the cell is a mean of several runs."""
    symbols: str = ""
    """Footnote symbols, such as † for a suspect result."""
    emphasis: Literal["best", "near best"] | None = None


class LayoutRow(NamedTuple):
    """One row of a table. `section` is the heading above it, and `symbols` are the footnote symbols after its name."""

    section: str
    name: str
    entries: Sequence[Entry]
    symbols: str = ""
    cite: str | None = None


@dataclass
class Layout:
    """One table, ready to be printed."""

    title: str
    corner: str
    """The heading of the column of row names."""
    columns: Sequence[tuple[str, str]]
    """For each column, the heading that it shares with its neighbours and its own heading."""
    rows: Sequence[LayoutRow]
    cells: Sequence[Cell] = ()

    def with_columns_at(self, indices: Sequence[int]) -> Layout:
        """Return the layout with only the columns at `indices`."""
        rows = [row._replace(entries=[row.entries[index] for index in indices]) for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in indices], rows=rows)


def layouts_of(table: Table) -> list[Layout]:
    """Split the table's columns by the title that they belong under, and return a layout for each title with rows."""
    titles = dict.fromkeys(heading.table for heading in table.headings.values())
    layouts = (_layout(table, title) for title in titles)
    return [layout for layout in layouts if layout.rows]


def _layout(table: Table, title: str) -> Layout:
    """Lay out the table's columns that belong under `title`, with one of three kinds of row.

    If the user wrote a spec of the table, the rows are the spec's, in its order. If the runs are grouped by
    `table.fields`, each row is a group, and starts with its number of runs. Otherwise each row is a run.
    """
    headings = {column: heading for column, heading in table.headings.items() if heading.table == title}
    cells = [cell for cell in table.cells if cell.column in headings]
    cells_by_row: dict[RowName, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        cells_by_row[cell.row][cell.column] = cell
    lower_is_better = {cell.column for cell in cells if cell.lower_is_better}
    columns = [
        (heading.group, metric_heading(heading.name, lower_is_better=column in lower_is_better))
        for column, heading in headings.items()
    ]
    decimals = table.spec.decimals if table.spec else None
    rows = {name: _row(name, list(map(row_cells.get, headings)), decimals) for name, row_cells in cells_by_row.items()}
    if table.spec:
        citations = {RowName(row.group, row.name): row.cite for row in table.spec.rows}
        spec_rows = [rows[name]._replace(cite=cite) for name, cite in citations.items() if name in rows]
        return Layout(title, "", columns, spec_rows, cells)
    names = sorted(rows, key=lambda name: natural_order(name.group))
    if table.fields:
        group_rows = [
            rows[name]._replace(entries=[_run_count_entry(cells_by_row[name].values()), *rows[name].entries])
            for name in names
        ]
        return Layout(title, ", ".join(table.fields), [("", "runs"), *columns], group_rows, cells)
    first_cells = [next(iter(cells_by_row[name].values())) for name in names]
    folder, run_rows = _name_run_rows(table, [rows[name] for name in names], first_cells)
    return Layout(f"{title}: runs in {folder}" if folder else title, "run", columns, run_rows, cells)


def _name_run_rows(table: Table, rows: Sequence[LayoutRow], cells: Sequence[Cell]) -> tuple[str, list[LayoutRow]]:
    """Return the folder that holds all the runs, and their rows with short names. `cells` has one cell of each row."""
    outcomes = [table.lines_of(cell)[0].outcome for cell in cells]
    folder, run_rows = _nest_checkpoints(rows, outcomes)
    if any(len(row.name) > _MAX_NAME_LENGTH for row in run_rows):
        short_names = ShortNames(table.runs)
        run_rows = [row._replace(name=_shorter_name(folder, row, short_names)) for row in run_rows]
    return folder, run_rows


def _shorter_name(folder: str, row: LayoutRow, short_names: ShortNames) -> str:
    """Return the row's name or its run's short name, whichever is shorter. A checkpoint's row keeps its name."""
    return row.name if row.section else min(row.name, short_names.of_run(folder + row.name), key=len)


def _nest_checkpoints(rows: Sequence[LayoutRow], outcomes: Sequence[ResultOutcome]) -> tuple[str, list[LayoutRow]]:
    """Return the folder that holds all the runs, and the rows with that folder removed from their names.

    The checkpoints of a training run become rows such as `step 500` in a section of their own.
    """
    runs = list(map(training_run_of, outcomes))
    folder = _common_folder(runs)
    checkpoints: dict[str, list[tuple[ResultOutcome, LayoutRow]]] = defaultdict(list)
    for run, outcome, row in zip(runs, outcomes, rows, strict=True):
        checkpoints[run].append((outcome, row))
    alone, nested = [], []
    for run, members in checkpoints.items():
        has_distinct_steps = len({outcome.step for outcome, _ in members}) == len(members)
        if len(members) > 1 and has_distinct_steps:
            for outcome, row in sorted(members, key=lambda pair: step_or_final(pair[0])):
                name = "final" if outcome.step is None else f"step {outcome.step}"
                nested.append(row._replace(section=run.removeprefix(folder), name=name))
        else:
            alone += [row._replace(name=_with_step(row.name, outcome).removeprefix(folder)) for outcome, row in members]
    return folder, alone + nested


def _common_folder(runs: Iterable[str]) -> str:
    """Return the deepest folder that holds all the runs, with a slash at its end, or '' if there is none."""
    parent_folders = [run.split("/")[:-1] for run in runs]
    names_by_depth = zip(*parent_folders, strict=False)
    shared_levels = takewhile(lambda names: len(set(names)) == 1, names_by_depth)
    return "".join(f"{names[0]}/" for names in shared_levels)


def _with_step(name: str, outcome: ResultOutcome) -> str:
    """Add a checkpoint's step to its name, unless the name already has it."""
    return name if outcome.step is None or str(outcome.step) in name else f"{name}, step {outcome.step}"


def _run_count_entry(cells: Iterable[Cell]) -> Entry:
    """Return the entry that gives a group's number of runs, or their range if it varies between columns."""
    runs = sorted({cell.runs for cell in cells})
    return Entry(f"{runs[0]}" if len(runs) == 1 else f"{runs[0]} to {runs[-1]}")


def _row(name: RowName, cells: Sequence[Cell | None], decimals: int | None) -> LayoutRow:
    """Return a row of entries. A footnote symbol that all its cells have is put once, after the row's name."""
    symbols = [_symbols(cell) for cell in cells if cell]
    shared = []
    if len(symbols) > 1:
        shared = [symbol for symbol in symbols[0] if all(symbol in cell_symbols for cell_symbols in symbols)]
    entries = [_entry(cell, decimals, shared) if cell else Entry("-") for cell in cells]
    return LayoutRow(name.section, name.group, entries, "".join(shared))


def _symbols(cell: Cell) -> list[str]:
    """Return the footnote symbols that apply to a cell."""
    applies = {
        SUSPECT: cell.suspect,
        UNTESTED: cell.untested,
        INFERRED: cell.inferred,
        TYPED_IN: cell.published,
        OTHER_EXAMPLES: cell.on_other_examples,
    }
    return [symbol for symbol, holds in applies.items() if holds]


def _entry(cell: Cell, decimals: int | None, row_symbols: Sequence[str]) -> Entry:
    """Format a cell, leaving out the footnote symbols that its row's name already has."""

    def formatted(value: float) -> str:
        if decimals is None:
            return format_score(value, cell.fraction, size=cell.mean)
        return to_decimals(value, cell.fraction, decimals)

    entry = Entry(
        formatted(cell.mean),
        spread="" if cell.sd is None else formatted(cell.sd),
        symbols="".join(symbol for symbol in _symbols(cell) if symbol not in row_symbols),
    )
    if cell.best:
        return entry._replace(emphasis="best")
    return entry._replace(emphasis="near best") if cell.near_best else entry
