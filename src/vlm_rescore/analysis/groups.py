"""Builds the table for a paper, in which a row is a run or a group of runs, such as the seeds of one config."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from vlm_rescore.analysis.checkpoints import Checkpoints, select_checkpoints, without_small_results
from vlm_rescore.analysis.columns import column_names, column_order
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.families import correct_p_values
from vlm_rescore.analysis.fields import field_reader
from vlm_rescore.analysis.headings import headings_of
from vlm_rescore.analysis.independent_runs import LeftOut
from vlm_rescore.analysis.labels import unmatched_label_warnings
from vlm_rescore.analysis.paired_lines import Pairer
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.ranking import add_statistics, tabulate
from vlm_rescore.analysis.result_warnings import store_warnings
from vlm_rescore.analysis.rows import Line, Section
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, select_results, select_scores
from vlm_rescore.analysis.table_cells import Cell, RowName, Table
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.signatures import Signature
from vlm_rescore.stats import statistics
from vlm_rescore.stats.statistics import SIGNIFICANT
from vlm_rescore.storage.store.store import Store


def table(store: Store, fields: Sequence[str], selection: Selection, checkpoints: Checkpoints) -> Table:
    """Return the table of the selected runs, grouped by `fields`, with the best of each column flagged."""
    paper_table = group_runs(store, fields, selection, checkpoints)
    pairer = Pairer(store, paper_table.space, warnings=paper_table.warnings)
    flag_best_cells(paper_table, partial(p_value_against_best, paper_table, pairer))
    return paper_table


def flag_best_cells(table: Table, p_value: Callable[[Cell, Cell], float | None]) -> None:
    """Flag the best cell of each column, and the cells that are not significantly worse.

    A cell is one row's score in one column. `p_value` tests a cell against the best one.
    """
    columns: dict[str, list[Cell]] = defaultdict(list)
    for cell in table.cells:
        # Scores that were typed in from a paper, or that are on other examples, are not ranked.
        if not (cell.published or cell.on_other_examples):
            columns[cell.column].append(cell)
    worse_by_answers: dict[Hashable, list[Cell]] = defaultdict(list)
    best_cells = {column: max(cells, key=lambda cell: cell.sort_value) for column, cells in columns.items()}
    for cell in chain.from_iterable(columns.values()):
        cell.best = cell.sort_value == best_cells[cell.column].sort_value
        if not cell.best:
            worse_by_answers[table.answers_of(cell)].append(cell)
    _test_against_best(table, list(worse_by_answers.values()), best_cells, p_value)


def _test_against_best(
    table: Table,
    identical_cells: Sequence[list[Cell]],
    best_cells: Mapping[str, Cell],
    p_value: Callable[[Cell, Cell], float | None],
) -> None:
    """Give table cells their corrected p-value against their column's best, and flag those not significantly worse.

    Each list in `identical_cells` holds cells with the same answers, which count as one test.
    """
    families = table.families()  # The p-values of one family of columns are corrected together.
    for column in best_cells.keys() - table.headings.keys():  # a column without a heading is only in JSON and CSV
        families[column] = families[column]._replace(is_shown=False)
    distinct = [cells[0] for cells in identical_cells]
    p_values = np.array([p_value(cell, best_cells[cell.column]) for cell in distinct], dtype=float)
    corrected = correct_p_values(p_values, [families[cell.column] for cell in distinct])
    for cells, p, tests in zip(identical_cells, corrected.p_values.tolist(), corrected.tests, strict=True):
        for cell in cells:
            cell.untested, cell.near_best = math.isnan(p), p >= SIGNIFICANT
            cell.p_value, cell.comparisons = (None, 0) if cell.untested else (p, tests)


def group_runs(store: Store, fields: Sequence[str], selection: Selection, checkpoints: Checkpoints) -> Table:
    """Return a table of mean scores, with a row for each group of runs and no significance tests yet.

    Runs with equal values of `fields`, such as the seeds of one experiment, form a group. Without `fields`, each run
    has its own row, and results that only copy another's answers are left out. The table also lists what was left
    out, with the reasons, and has the results' warnings and signatures.
    """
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
        shown = _select_checkpoints_by_group(result_scores, groups, checkpoints, selection.space)
    else:
        shown = select_checkpoints(result_scores, checkpoints, selection, outcomes)
    left_out += omitted_checkpoints(result_scores, shown)
    copies = find_copies(store, outcomes)
    if not fields:
        shown, left_out_copies = _without_copies(shown, groups.keys(), copies)
        left_out += left_out_copies
    lines = [Line.of(result_score, selection.space) for result_score in shown]
    sections = [section for section in tabulate(lines, ranked=False) if selection.metrics or _is_listed(section)]
    sections, on_part_of_a_split = _without_partial_columns(sections)
    warnings = store_warnings(selected) + unmatched_label_warnings(selected, selection.labels)
    signatures = signatures_of({result_score.outcome for result_score in shown}, selection.space)
    left_out += on_part_of_a_split
    table = Table(fields, selection.space, sorted(signatures, key=str), left_out, warnings, copies, checkpoints)
    table.runs = {outcome.run for outcome in outcomes}
    _fill_table(table, sections, groups, show_all=bool(selection.metrics))
    return table


def _fill_table(
    table: Table, sections: Sequence[Section], groups: Mapping[ResultOutcome, str], *, show_all: bool
) -> None:
    """Add a column to `table` for each section, which holds the results' scores on one metric, and average each row.

    If the table groups runs, a result's row is its name in `groups`. With `show_all`, every column is printed.
    """
    columns = column_names(sections)
    for index, heading in headings_of(sections, show_all=show_all).items():
        table.headings[columns[index]] = heading
    for section, column in zip(sections, columns, strict=True):
        for line in section.lines:
            has_score = line.ranked_new is not None
            if has_score:
                row = RowName(section="", group=groups[line.outcome] if table.fields else line.label)
                table.lines.setdefault((column, row), []).append(line)
    table.add_cells()
    table.cells.sort(key=lambda cell: column_order(cell.split))


def _select_checkpoints_by_group(
    result_scores: Sequence[ResultScore], groups: Mapping[ResultOutcome, str], checkpoints: Checkpoints, space: Space
) -> list[ResultScore]:
    """Return the scores of the last or best checkpoints, chosen separately in each group of results."""
    by_group: dict[str, list[ResultScore]] = defaultdict(list)
    for result_score in result_scores:
        by_group[groups[result_score.outcome]].append(result_score)
    selected = []
    for group_scores in by_group.values():
        selected += select_checkpoints(group_scores, checkpoints, Selection(space=space), groups)
    return selected


def omitted_checkpoints(result_scores: Sequence[ResultScore], shown_scores: Sequence[ResultScore]) -> list[LeftOut]:
    """Return each result in `result_scores` that is not in `shown_scores`, with the reason why it was left out."""
    shown = {result_score.outcome for result_score in shown_scores}
    large = {result_score.outcome for result_score in without_small_results(result_scores)}
    return [
        LeftOut(outcome.run, "other checkpoint" if outcome in large else "few examples", pool=pool_of(outcome))
        for outcome in dict.fromkeys(result_score.outcome for result_score in result_scores)
        if outcome not in shown
    ]


def _is_listed(section: Section) -> bool:
    """Return whether a metric is in the table by default: a main metric, a part of its breakdown, or the mean IoU."""
    is_mean_iou = (section.score.view, section.metric) == ("official", "mean_iou")
    is_part_of_a_total = section.score.cell  # For example, ScreenSpot's icons on the web.
    return section.score.headline or is_part_of_a_total or is_mean_iou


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


def _without_copies(
    result_scores: Sequence[ResultScore], outcomes: Iterable[ResultOutcome], copies: Copies
) -> tuple[list[ResultScore], list[LeftOut]]:
    """Drop the scores of each result that only copies the answers of another result in `result_scores`.

    Return the remaining scores, and the dropped results in the order of `outcomes`, each with its original's run.
    """
    original_by_copy = copies.originals(result_score.outcome for result_score in result_scores)
    left_out = [
        LeftOut(outcome.run, "copy", original_by_copy[outcome.identity].run, pool=pool_of(outcome))
        for outcome in outcomes
        if outcome.identity in original_by_copy
    ]
    remaining = [score for score in result_scores if score.outcome.identity not in original_by_copy]
    return remaining, left_out


def _without_partial_columns(sections: Sequence[Section]) -> tuple[list[Section], list[LeftOut]]:
    """Drop each column that covers only part of a split, if another column covers all of that split.

    Return the remaining columns, and the runs that were left out with the dropped ones.
    """

    def is_partial(section: Section) -> bool:
        return all(line.row.partial for line in section.lines)

    def split_key(section: Section) -> tuple[str, str]:
        """Identify the column's standard split. If it has none, its dataset and metric stand in for one."""
        return (section.score.split, "") if section.score.split else (section.dataset, section.metric)

    whole_splits = {split_key(section) for section in sections if not is_partial(section)}
    remaining, left_out = [], []
    for section in sections:
        if is_partial(section) and split_key(section) in whole_splits:
            split_name = section.score.split or section.dataset
            left_out += [LeftOut(line.label, "part of a split", split_name) for line in section.lines]
        else:
            remaining.append(section)
    return remaining, left_out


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
    """Return one signature, the list of settings that scores were computed with, for each benchmark.

    A setting that differs between its results lists all its values. Results with decoded coordinates add two settings:
    the frame that they were decoded in, and the `space` that they are graded in.
    """
    settings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for outcome in outcomes:
        result_settings = {**Signature.parse(outcome.signature or "").settings}
        result_settings.pop("data", None)  # the hash of the input files differs for every result
        if outcome.frame:
            result_settings |= {"frame": outcome.frame, "space": space}
        for name, value in result_settings.items():
            settings[outcome.benchmark][name].add(value)
    return [
        Signature(benchmark, {name: ",".join(sorted(values)) for name, values in by_name.items()})
        for benchmark, by_name in settings.items()
    ]
