"""The column of averages in a table that a spec lays out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np
from msgspec import structs

from vlm_rescore.analysis.cells import cell_heading
from vlm_rescore.analysis.families import is_part_of
from vlm_rescore.analysis.groups import Cell, RowName, Table, figures_by_run
from vlm_rescore.analysis.headings import Heading
from vlm_rescore.analysis.pairing import StoredRows, metrics_by_key
from vlm_rescore.analysis.selection import ResultScore, Space
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.metric_keys import parse_metric_key
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import influence_of_the_change

AVERAGE = "average"
_MARKS = ("suspect", "inferred", "on_other_examples", "partial")


def add_averages(made: Table, columns: Mapping[str, ResultScore]) -> None:
    """Add the mean of the columns, each of which comes with one of its scores. A row that lacks one gets none."""
    if len({(cell.fraction, cell.lower_is_better) for cell in made.cells}) > 1:
        raise UsageError(
            "The columns cannot be averaged: they have different units, or lower is better in only some of them. "
            "Remove `average` from the spec, or choose other columns."
        )
    made.not_averaged = _counted_twice(columns)
    rows = dict.fromkeys(cell.row for cell in made.cells)
    averaged = (_averaged(made, row) for row in rows)
    made.cells += [_average(made, cells) for cells in averaged if len(cells) == len(columns) - len(made.not_averaged)]
    made.headings[AVERAGE] = Heading("", "", "Avg.")


def p_of_averages(made: Table, stored: StoredRows, cell: Cell, best: Cell) -> float | None:
    ours, theirs = _averaged(made, cell.row), _averaged(made, best.row)
    if any(len(made.lines_of(part)) > 1 for part in (*ours, *theirs)):
        return statistics.welch(_averages_of_runs(made, ours), _averages_of_runs(made, theirs)).p
    best_lines = {part.column: made.lines_of(part)[0] for part in theirs}
    pairs = [(made.lines_of(part)[0].figure, best_lines[part.column].outcome) for part in ours]
    return _paired_p(stored, pairs, made.space, cell.mean - best.mean)


def _averaged(made: Table, row: RowName) -> list[Cell]:
    return [cell for cell in made.cells if cell.row == row and cell.column not in (AVERAGE, *made.not_averaged)]


def _counted_twice(columns: Mapping[str, ResultScore]) -> list[str]:
    """Return each total whose parts are all there, and the parts of each total that has only some of them."""

    def parts_of(whole: str) -> list[str]:
        outcome, score, _ = columns[whole]
        alike = {
            name: figure.score
            for name, figure in columns.items()
            if (figure.outcome.dataset, figure.score.split) == (outcome.dataset, score.split)
            and (figure.score.cell or score.cell or figure.score.key.quantity == score.key.quantity)
        }
        return [name for name, part in alike.items() if _is_within(part, score, list(alike.values()))]

    left_out: set[str] = set()
    for whole, figure in sorted(columns.items(), key=lambda column: column[1].score.n):
        if parts := [name for name in parts_of(whole) if name not in left_out]:
            are_all_there = sum(columns[name].score.n for name in parts) >= figure.score.n
            left_out.update([whole] if are_all_there else parts)
    return [name for name in columns if name in left_out]


def _is_within(part: MetricScore, whole: MetricScore, siblings: Sequence[MetricScore]) -> bool:
    if not part.cell:
        return is_part_of(part, whole, siblings)
    (group, element), (its_group, its_element) = cell_heading(part), cell_heading(whole)
    is_in_a_total = not whole.key.subset or (its_group, its_element) in ((group, "all"), ("All", element))
    return is_in_a_total and part.n < whole.n


def _average(made: Table, cells: Sequence[Cell]) -> Cell:
    of_runs = _averages_of_runs(made, cells)
    names = sorted({name for cell in cells for name in cell.run_names})
    return structs.replace(
        cells[0],
        column=AVERAGE,
        split=AVERAGE,
        dataset=AVERAGE,
        metric=parse_metric_key(cells[0].metric).quantity,
        mean=fmean(cell.mean for cell in cells),
        sd=stdev(of_runs) if len(of_runs) > 1 else None,
        runs=len(of_runs) or min(cell.runs for cell in cells),
        run_names=tuple(names),
        n=sum(cell.n for cell in cells),
        **{mark: any(getattr(cell, mark) for cell in cells) for mark in _MARKS},
    )


def _averages_of_runs(made: Table, cells: Sequence[Cell]) -> list[float]:
    """Empty unless every column has the same runs."""
    columns = [figures_by_run(made.lines_of(cell)) for cell in cells]
    if any(column.keys() != columns[0].keys() for column in columns):
        return []
    return [fmean(column[run] for column in columns) for run in columns[0]]


def _paired_p(
    stored: StoredRows, pairs: Sequence[tuple[ResultScore, ResultOutcome]], space: Space, delta: float
) -> float | None:
    """Splits share images, so an image's part in the error is summed over the columns before it is squared."""
    by_image: dict[str, float] = defaultdict(float)
    for figure, other in pairs:
        paired, score = stored.paired(figure.outcome, other), figure.in_space(space)
        metric = metrics_by_key(figure.outcome, paired.rows).get((score.view, score.metric)) if paired else None
        if paired is None or metric is None or not metric.by_row:
            return None
        for image, share in influence_of_the_change(paired.rows, metric).items():
            by_image[image] += share / len(pairs)
    error = statistics.standard_error(np.array(list(by_image.values())), len(by_image))
    return None if error is None else statistics.p_value(delta, error, len(by_image))
