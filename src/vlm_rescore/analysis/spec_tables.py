"""Builds a paper's table from a spec, which lists its rows and columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from vlm_rescore.analysis.averages import AVERAGE, add_averages, p_value_of_averages
from vlm_rescore.analysis.cell_names import printed_name
from vlm_rescore.analysis.checkpoints import Checkpoints, select_one_step
from vlm_rescore.analysis.copies import find_copies
from vlm_rescore.analysis.groups import flag_best_cells, omitted_checkpoints, p_value_against_best, signatures_of
from vlm_rescore.analysis.headings import Heading
from vlm_rescore.analysis.independent_runs import LeftOut
from vlm_rescore.analysis.labels import unmatched_label_warnings
from vlm_rescore.analysis.name_patterns import match_pattern
from vlm_rescore.analysis.paired_lines import Pairer
from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.result_warnings import store_warnings
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, match_results, require_scored, select_results
from vlm_rescore.analysis.spec_columns import scores_of_column
from vlm_rescore.analysis.specs import ColumnSpec, RowSpec, TableSpec
from vlm_rescore.analysis.table_cells import Cell, RowName, Table
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.storage.store.store import Store


class _ExampleSet(NamedTuple):
    """Identifies the examples that a score was computed on."""

    size: int
    digest: str | None


def build_spec_table(store: Store, spec: TableSpec, selection: Selection, checkpoints: Checkpoints) -> Table:
    """Return the table that `spec` describes, with the best of each column flagged.

    A spec is the user's layout of a paper's table: the runs in each row, and the split in each column. `checkpoints`
    says which checkpoint of a training run to show in a row that names no step.
    """
    outcomes = store.latest(brief=True).values()
    selected = select_results(outcomes, selection)
    scored = [outcome for outcome in selected if outcome.is_scored]
    rows_with_runs = [row for row in spec.rows if row.run]  # The other rows hold scores typed in from a paper.
    results_by_row = [_results_of_row(row, selected) for row in rows_with_runs]
    columns = dict(zip(_column_names(spec), spec.columns, strict=True))
    column_scores = {
        name: scores_of_column(store, scored, results_by_row, column, selection.space)
        for name, column in columns.items()
    }
    all_scores = list(chain.from_iterable(column_scores.values()))
    unscored = _find_unscored(spec, selected)
    shown_by_row, omitted = _choose_checkpoints(
        rows_with_runs, results_by_row, all_scores, checkpoints, selection.space
    )

    shown = [outcome for outcome in scored if any(outcome in results for results in shown_by_row.values())]
    table = Table(
        fields=(),
        space=selection.space,
        warnings=store_warnings(shown) + unmatched_label_warnings(selected, selection.labels),
        signatures=signatures_of(shown, selection.space),
        copies=find_copies(store, outcomes),
        left_out=unscored + omitted,
        checkpoints=checkpoints,
        spec=spec,
    )
    for column_name, column in columns.items():
        heading = column.name or _default_heading(column, column_scores[column_name][0])
        table.headings[column_name] = Heading(table="", group=column.group, name=heading)
        _add_column_lines(table, column_name, column_scores[column_name], shown_by_row)
    _add_all_cells(table, spec, column_scores)
    _test_against_best(table, store)
    _sort_cells(table, spec)
    return table


def _choose_checkpoints(
    rows: Sequence[RowSpec],
    results_by_row: Sequence[set[ResultOutcome]],
    scores: Sequence[ResultScore],
    checkpoints: Checkpoints,
    space: Space,
) -> tuple[dict[RowName, set[ResultOutcome]], list[LeftOut]]:
    """Narrow the results of each row of a table to one checkpoint of each training run.

    Return the results that each row shows, and those left out of the rows in which the user named no step.
    """
    shown_by_row = {}
    omitted: list[LeftOut] = []
    for row, results in zip(rows, results_by_row, strict=True):
        row_scores = [result_score for result_score in scores if result_score.outcome in results]
        at_one_step = _select_step(row, row_scores, checkpoints, space)
        shown_by_row[RowName(row.group, row.name)] = {result_score.outcome for result_score in at_one_step}
        if row.step is None:
            omitted += omitted_checkpoints(row_scores, at_one_step)
    return shown_by_row, omitted


def _sort_cells(table: Table, spec: TableSpec) -> None:
    """Sort the table's cells by row, in the spec's order, and then by column."""
    row_order, column_order = [RowName(row.group, row.name) for row in spec.rows], list(table.headings)
    table.cells.sort(key=lambda cell: (row_order.index(cell.row), column_order.index(cell.column)))


def _add_all_cells(table: Table, spec: TableSpec, column_scores: Mapping[str, Sequence[ResultScore]]) -> None:
    """Add the cells of the runs, those of the scores typed into the spec, and the averages if the spec wants them."""
    table.add_cells()
    _flag_other_examples(table)
    # The score on the most examples represents its column, for example to give its split and units.
    representatives = {name: max(scores, key=lambda match: match.score.n) for name, scores in column_scores.items()}
    table.cells += _published_cells(spec, representatives)
    if spec.average:
        add_averages(table, representatives)


def _add_column_lines(
    table: Table, column: str, column_scores: Sequence[ResultScore], rows: Mapping[RowName, set[ResultOutcome]]
) -> None:
    """Add to `table.lines` the scores behind each cell of one column. `rows` holds the results of each row."""
    for row, results in rows.items():
        lines = [Line.of(match, table.space) for match in column_scores if match.outcome in results]
        if lines:
            table.lines[column, row] = _without_smaller_evaluations(lines)


def _test_against_best(table: Table, store: Store) -> None:
    """Flag the best cell of each column, including the averages, and test the other cells against it."""
    pairer, stored_rows = Pairer(store, table.space, warnings=table.warnings), StoredRows(store)

    def p_value(cell: Cell, best: Cell) -> float | None:
        if cell.column == AVERAGE:
            return p_value_of_averages(table, stored_rows, cell, best)
        return p_value_against_best(table, pairer, cell, best)

    flag_best_cells(table, p_value)


def _default_heading(column: ColumnSpec, result_score: ResultScore) -> str:
    """Return a column's default heading.

    If the column's `metric` selects a part of a benchmark (`score.cell`), such as `Mobile text`, the heading names that
    part and not the split.
    """
    return printed_name(result_score.score) if column.metric and result_score.score.cell else paper_name(column.split)


def _column_names(spec: TableSpec) -> list[str]:
    """Return a unique key for each column of the spec. A name that is not unique gets the column's number."""
    names = [" ".join(filter(None, (column.group, column.name or column.split))) for column in spec.columns]
    name_counts = Counter([*names, AVERAGE])  # The column of averages has taken its name already.
    return [name if name_counts[name] == 1 else f"{name} #{number}" for number, name in enumerate(names, 1)]


def _results_of_row(row: RowSpec, selected: Sequence[ResultOutcome]) -> set[ResultOutcome]:
    context, pattern = f"The row {row.name}", row.run or ""
    return set(match_results(context, [pattern], require_scored(context, pattern, selected)))


def _select_step(
    row: RowSpec, result_scores: Sequence[ResultScore], checkpoints: Checkpoints, space: Space
) -> list[ResultScore]:
    """Return the scores of one checkpoint of each training run: that of the row's `step`, or else the last or best."""
    if not result_scores:
        raise UsageError(f"The row {row.name}: {row.run} has no result in any of the columns.")
    if row.step is None:
        return select_one_step(result_scores, checkpoints, space)
    steps = sorted({match.outcome.step for match in result_scores if match.outcome.step is not None})
    if row.step not in steps:
        raise UsageError(
            f"The row {row.name}: {row.run} has no step {row.step}. It has {abbreviate(steps, most=40) or 'none'}."
        )
    return [result_score for result_score in result_scores if result_score.outcome.step == row.step]


def _find_unscored(spec: TableSpec, outcomes: Sequence[ResultOutcome]) -> list[LeftOut]:
    """Return the results that the spec's rows match but that have no current score."""
    unscored = [outcome for outcome in outcomes if outcome.is_present and not outcome.is_scored]
    matches = (match_pattern(row.run, unscored, lambda outcome: (outcome.run,)) for row in spec.rows if row.run)
    return [
        LeftOut(outcome.run, "not scored", outcome.dataset or outcome.benchmark, outcome.state)
        for outcome in chain.from_iterable(matches)
    ]


def _without_smaller_evaluations(lines: Sequence[Line]) -> list[Line]:
    """Return only each run's largest evaluation, so that a quick test with --limit is not averaged in."""
    most_examples: dict[str, int] = {}
    for line in lines:
        most_examples[line.row.run] = max(line.row.n, most_examples.get(line.row.run, 0))
    return [line for line in lines if line.row.n == most_examples[line.row.run]]


def _flag_other_examples(table: Table) -> None:
    """Flag the cells whose examples differ from those that most of their column has. A tie goes to the larger set."""
    for column in table.headings:
        cells = [cell for cell in table.cells if cell.column == column]
        uses = Counter(_examples_of(line) for cell in cells for line in table.lines_of(cell))
        usual = max(uses, key=lambda examples: (uses[examples], examples.size), default=None)
        for cell in cells:
            cell.on_other_examples = any(_examples_of(line) != usual for line in table.lines_of(cell))


def _examples_of(line: Line) -> _ExampleSet:
    return _ExampleSet(size=line.score.n, digest=line.score.example_set)


def _published_cells(spec: TableSpec, columns: Mapping[str, ResultScore]) -> Iterator[Cell]:
    """Yield a cell for each score that was typed into the spec from a paper.

    `columns` has a stored score for each column, which gives its metric, split and units. A metric that is stored as a
    fraction is typed in percent.
    """
    for row in spec.rows:
        if row.published is None:
            continue
        for (column, stored), value in zip(columns.items(), row.published, strict=False):
            if value is not None:
                score = stored.score
                # A cell calls its row a `group` of runs, and calls the heading above that row its `section`.
                yield Cell(
                    group=row.name,
                    section=row.group,
                    metric=score.metric,
                    mean=value / 100 if score.fraction else value,
                    sd=None,
                    runs=0,
                    column=column,
                    dataset=stored.outcome.dataset,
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
