"""Adds the column of averages to a table that a spec lays out, and tests the differences between averages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np
from msgspec import structs

from vlm_rescore.analysis.cell_names import cell_heading
from vlm_rescore.analysis.families import is_part_of
from vlm_rescore.analysis.headings import Heading
from vlm_rescore.analysis.pairing import StoredRows, metrics_by_key
from vlm_rescore.analysis.selection import ResultScore, Space
from vlm_rescore.analysis.table_cells import Cell, RowName, Table, mean_score_by_run
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.metric_keys import parse_metric_key
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import influence_of_the_change

AVERAGE = "average"
_FLAGS = ("suspect", "inferred", "on_other_examples", "partial")


def add_averages(table: Table, columns: Mapping[str, ResultScore]) -> None:
    """Add to each row the mean of its columns. A row that lacks one of the columns gets no average.

    `columns` maps each column's name to one of its scores, which tells which examples the column covers.
    """
    if len({(cell.fraction, cell.lower_is_better) for cell in table.cells}) > 1:
        raise UsageError(
            "The columns cannot be averaged: they have different units, or lower is better in only some of them. "
            "Remove `average` from the spec, or choose other columns."
        )
    table.not_averaged = _overlapping_columns(columns)
    for row in dict.fromkeys(cell.row for cell in table.cells):
        cells = _cells_to_average(table, row)
        if len(cells) == len(columns) - len(table.not_averaged):
            table.cells.append(_make_average_cell(table, cells))
    table.headings[AVERAGE] = Heading("", "", "Avg.")


def p_value_of_averages(table: Table, stored_rows: StoredRows, cell: Cell, best: Cell) -> float | None:
    """Return the uncorrected p-value of the difference between two rows' averages, or None if it cannot be tested.

    `cell` and `best` are the two rows' entries in the average column. Rows with several runs are compared by Welch's
    test, and single runs by a paired test.
    """
    ours, theirs = _cells_to_average(table, cell.row), _cells_to_average(table, best.row)
    if any(len(table.lines_of(part)) > 1 for part in (*ours, *theirs)):
        return statistics.welch(_averages_of_runs(table, ours), _averages_of_runs(table, theirs)).p
    best_lines = {part.column: table.lines_of(part)[0] for part in theirs}
    pairs = [(table.lines_of(part)[0].result_score, best_lines[part.column].outcome) for part in ours]
    return _paired_p(stored_rows, pairs, table.space, cell.mean - best.mean)


def _cells_to_average(table: Table, row: RowName) -> list[Cell]:
    """Return a row's cells in the columns that count in the average."""
    return [cell for cell in table.cells if cell.row == row and cell.column not in (AVERAGE, *table.not_averaged)]


def _overlapping_columns(columns: Mapping[str, ResultScore]) -> list[str]:
    """Return the columns to leave out of the average, so that no example counts twice.

    A total is left out if all its parts are columns too. If only some of its parts are, those are left out.
    """

    def parts_of(total: str) -> list[str]:
        """Return the columns whose examples are a subset of those of the column `total`."""
        outcome, score, _ = columns[total]
        # A score with `cell` set is one entry of a breakdown, such as ScreenSpot's `Mobile text`. Two scores without it
        # must also measure the same quantity.
        comparable = {
            name: other.score
            for name, other in columns.items()
            if (other.outcome.dataset, other.score.split) == (outcome.dataset, score.split)
            and (other.score.cell or score.cell or other.score.key.quantity == score.key.quantity)
        }
        return [name for name, part in comparable.items() if _is_within(part, score, list(comparable.values()))]

    left_out: set[str] = set()
    # Totals can be nested. The smaller ones are settled first, so that the parts that remain do not overlap.
    for total in sorted(columns, key=lambda name: columns[name].score.n):
        if parts := [name for name in parts_of(total) if name not in left_out]:
            has_all_parts = sum(columns[name].score.n for name in parts) >= columns[total].score.n
            left_out.update([total] if has_all_parts else parts)
    return [name for name in columns if name in left_out]


def _is_within(part: MetricScore, whole: MetricScore, siblings: Sequence[MetricScore]) -> bool:
    """Return whether the examples of `part` are a subset of those of `whole`.

    A score with `cell` set is one entry of a benchmark's breakdown, such as ScreenSpot's `Mobile text`. It lies within
    the overall score, its group's total (`Mobile all`) and its element's total (`All text`).
    """
    if not part.cell:
        return is_part_of(part, whole, siblings)
    (group, element), (whole_group, whole_element) = cell_heading(part), cell_heading(whole)
    is_in_a_total = not whole.key.subset or (whole_group, whole_element) in ((group, "all"), ("All", element))
    return is_in_a_total and part.n < whole.n


def _make_average_cell(table: Table, cells: Sequence[Cell]) -> Cell:
    """Return the table cell that holds the average of one row's `cells`, and any flag that one of them has.

    Its standard deviation is that of the runs' own averages. If the cells have different runs, it has none, and its
    number of runs is the smallest among the cells.
    """
    run_averages = _averages_of_runs(table, cells)
    names = sorted({name for cell in cells for name in cell.run_names})
    return structs.replace(
        cells[0],
        column=AVERAGE,
        split=AVERAGE,
        dataset=AVERAGE,
        metric=parse_metric_key(cells[0].metric).quantity,
        mean=fmean(cell.mean for cell in cells),
        sd=stdev(run_averages) if len(run_averages) > 1 else None,
        runs=len(run_averages) or min(cell.runs for cell in cells),
        run_names=tuple(names),
        n=sum(cell.n for cell in cells),
        **{flag: any(getattr(cell, flag) for cell in cells) for flag in _FLAGS},
    )


def _averages_of_runs(table: Table, cells: Sequence[Cell]) -> list[float]:
    """Return each run's mean over `cells`, or an empty list unless all the cells have the same runs."""
    columns = [mean_score_by_run(table.lines_of(cell)) for cell in cells]
    if any(column.keys() != columns[0].keys() for column in columns):
        return []
    return [fmean(column[run] for column in columns) for run in columns[0]]


def _paired_p(
    stored_rows: StoredRows, pairs: Sequence[tuple[ResultScore, ResultOutcome]], space: Space, delta: float
) -> float | None:
    """Return the p-value of a paired test of the difference `delta` between two runs' averages.

    `pairs` holds, for each column, one run's score and the other run's result. Splits share images, so each image's
    contribution to the error is summed over the columns before it is squared. Return None if some column cannot be
    compared example by example, or if there is no standard error.
    """
    by_image: dict[str, float] = defaultdict(float)
    for result_score, other in pairs:
        paired, score = stored_rows.paired(result_score.outcome, other), result_score.in_space(space)
        if paired is None:
            return None
        metric = metrics_by_key(result_score.outcome, paired.rows).get((score.view, score.metric))
        if metric is None or not metric.by_row:  # a score of the whole corpus has no standard error
            return None
        for image, share in influence_of_the_change(paired.rows, metric).items():
            by_image[image] += share / len(pairs)
    error = statistics.standard_error(np.array(list(by_image.values())), len(by_image))
    return None if error is None else statistics.p_value(delta, error, len(by_image))
