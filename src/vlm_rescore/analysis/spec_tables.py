"""The table that a spec lays out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from vlm_rescore.analysis.averages import AVERAGE, add_averages, p_of_averages
from vlm_rescore.analysis.cells import printed_name
from vlm_rescore.analysis.checkpoints import Checkpoints, of_one_step
from vlm_rescore.analysis.comparison import Pairer, store_warnings
from vlm_rescore.analysis.copies import find_copies
from vlm_rescore.analysis.groups import (
    Cell,
    RowName,
    Table,
    mark_the_best,
    other_checkpoints,
    p_against_the_best,
    signatures_of,
)
from vlm_rescore.analysis.headings import Heading
from vlm_rescore.analysis.labels import unmatched
from vlm_rescore.analysis.members import LeftOut
from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import (
    ResultScore,
    Selection,
    Space,
    named_by,
    results_named,
    scored_among,
    select_results,
)
from vlm_rescore.analysis.spec_columns import figures_of_column
from vlm_rescore.analysis.specs import ColumnSpec, RowSpec, TableSpec
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.storage.store.store import Store


def table_of(store: Store, spec: TableSpec, selection: Selection, checkpoints: Checkpoints) -> Table:
    outcomes = store.latest(brief=True).values()
    chosen = select_results(outcomes, selection)
    scored = [outcome for outcome in chosen if outcome.is_scored]
    named = {RowName(row.group, row.name): (row, _named_by(row, chosen)) for row in spec.rows if row.run}
    in_rows = [results for _, results in named.values()]
    columns = dict(zip(_column_names(spec), spec.columns, strict=True))
    figures = {
        name: figures_of_column(store, scored, in_rows, column, selection.space) for name, column in columns.items()
    }
    in_columns = list(chain.from_iterable(figures.values()))
    rows, left_out = {}, _not_scored(spec, chosen)
    for name, (row, results) in named.items():
        own = [figure for figure in in_columns if figure.outcome in results]
        kept = _at_its_step(row, own, checkpoints, selection.space)
        rows[name] = {figure.outcome for figure in kept}
        left_out += other_checkpoints(own, kept) if row.step is None else []
    used = [outcome for outcome in scored if any(outcome in results for results in rows.values())]
    warnings = store_warnings(used) + unmatched(chosen, selection.labels)
    signatures, copies = signatures_of(used, selection.space), find_copies(store, outcomes)
    made = Table((), selection.space, signatures, left_out, warnings, copies, checkpoints, spec=spec)
    for column_name, column in columns.items():
        made.headings[column_name] = Heading("", column.group, column.name or _heading(column, figures[column_name][0]))
        for name, results in rows.items():
            lines = [Line.of(figure, selection.space) for figure in figures[column_name] if figure.outcome in results]
            if lines:
                made.lines[column_name, name] = _on_the_most_examples(lines)
    made.add_cells()
    _mark_other_examples(made)
    largest = {name: max(own, key=lambda figure: figure.score.n) for name, own in figures.items()}
    made.cells += _typed_in(spec, largest)
    if spec.average:
        add_averages(made, largest)
    pairer, stored = Pairer(store, selection.space, warnings=made.warnings), StoredRows(store)

    def p_value(cell: Cell, best: Cell) -> float | None:
        if cell.column == AVERAGE:
            return p_of_averages(made, stored, cell, best)
        return p_against_the_best(made, pairer, cell, best)

    mark_the_best(made, p_value)
    order = [RowName(row.group, row.name) for row in spec.rows]
    made.cells.sort(key=lambda cell: (order.index(cell.row), list(made.headings).index(cell.column)))
    return made


def _heading(column: ColumnSpec, figure: ResultScore) -> str:
    """A cell that `metric` chose is not the whole split, and must not be headed as if it were."""
    return printed_name(figure.score) if column.metric and figure.score.cell else paper_name(column.split)


def _column_names(spec: TableSpec) -> list[str]:
    names = [" ".join(filter(None, (column.group, column.name or column.split))) for column in spec.columns]
    times = Counter([*names, AVERAGE])
    return [name if times[name] == 1 else f"{name} #{number}" for number, name in enumerate(names, 1)]


def _named_by(row: RowSpec, chosen: Sequence[ResultOutcome]) -> set[ResultOutcome]:
    what, pattern = f"The row {row.name}", row.run or ""
    return set(results_named(what, [pattern], scored_among(what, pattern, chosen)))


def _at_its_step(
    row: RowSpec, figures: Sequence[ResultScore], checkpoints: Checkpoints, space: Space
) -> list[ResultScore]:
    """Keep one checkpoint of each training run for all columns: that of the row's `step`, or the last or best."""
    if not figures:
        raise UsageError(f"The row {row.name}: {row.run} has no result in any of the columns.")
    if row.step is None:
        return of_one_step(figures, checkpoints, space)
    steps = sorted({figure.outcome.step for figure in figures if figure.outcome.step is not None})
    if row.step not in steps:
        raise UsageError(
            f"The row {row.name}: {row.run} has no step {row.step}. It has {abbreviate(steps, 40) or 'none'}."
        )
    return [figure for figure in figures if figure.outcome.step == row.step]


def _not_scored(spec: TableSpec, outcomes: Sequence[ResultOutcome]) -> list[LeftOut]:
    stopped = [outcome for outcome in outcomes if outcome.is_present and not outcome.is_scored]
    named = (named_by(row.run, stopped, lambda outcome: (outcome.run,)) for row in spec.rows if row.run)
    return [
        LeftOut(outcome.run, "not scored", outcome.dataset or outcome.benchmark, outcome.state)
        for outcome in chain.from_iterable(named)
    ]


def _on_the_most_examples(lines: Sequence[Line]) -> list[Line]:
    """A trial with --limit does not count beside its run's whole evaluation."""
    most = {line.row.run: line.row.n for line in sorted(lines, key=lambda line: line.row.n)}
    return [line for line in lines if line.row.n == most[line.row.run]]


def _mark_other_examples(made: Table) -> None:
    """A column's examples are those that most of its results are on, or among equals the larger set."""
    for column in made.headings:
        cells = [cell for cell in made.cells if cell.column == column]
        sets = Counter((line.score.n, line.score.example_set) for cell in cells for line in made.lines_of(cell))
        usual = max(sets, key=lambda examples: (sets[examples], examples[0]), default=None)
        for cell in cells:
            cell.on_other_examples = any(
                (line.score.n, line.score.example_set) != usual for line in made.lines_of(cell)
            )


def _typed_in(spec: TableSpec, columns: Mapping[str, ResultScore]) -> Iterator[Cell]:
    """Each column comes with one of our figures in it, for its metric and its units."""
    for row in spec.rows:
        for (column, (outcome, score, _)), value in zip(columns.items(), row.published or (), strict=False):
            if value is not None:
                yield Cell(
                    group=row.name,
                    section=row.group,
                    metric=score.metric,
                    mean=value / 100 if score.fraction else value,
                    sd=None,
                    runs=0,
                    column=column,
                    dataset=outcome.dataset,
                    split=score.split,
                    space="official",
                    n=0,
                    suspect=False,
                    inferred=False,
                    fraction=score.fraction,
                    lower_is_better=score.lower_is_better,
                    run_names=(),
                    published=True,
                )
