"""The tables of `compare`, `table` and `curve`, for both the Python API and the command line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import polars as pl
import yaml

from vlm_rescore.analysis import comparison, group_differences, groups, spec_tables
from vlm_rescore.analysis.checkpoints import Checkpoints
from vlm_rescore.analysis.conclusions import Pair, conclusions
from vlm_rescore.analysis.curve_records import Point
from vlm_rescore.analysis.curves import curves
from vlm_rescore.analysis.rows import Row
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.analysis.specs import as_spec
from vlm_rescore.analysis.table_cells import Cell
from vlm_rescore.api import figures
from vlm_rescore.api.options import Path, as_location
from vlm_rescore.core.errors import NotFound, UsageError
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.reports import comparison_tables, curve_tables, group_tables
from vlm_rescore.reports import conclusions as conclusion_tables
from vlm_rescore.storage.formats import MAX_SETTINGS_BYTES
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.parquet import to_frame
from vlm_rescore.storage.store.store import Store


class Table(pl.DataFrame):
    """A Polars data frame with the warnings that the command prints. A frame derived from it does not have them."""

    warnings: list[str]

    @classmethod
    def of(cls, frame: pl.DataFrame, warnings: Iterable[str]) -> Table:
        """Return `frame` with each of the distinct `warnings` attached."""
        table = cls(frame)
        table.warnings = list(dict.fromkeys(warnings))
        return table


@dataclass
class TableOutput:
    """A command's table, which can be turned into a data frame or rendered as text."""

    make_frame: Callable[[], pl.DataFrame]
    render: Callable[[str], str]
    """A function that returns the table in one of the command's output formats."""
    warnings: Sequence[ComparisonWarning]
    legend_warnings: Sequence[str] = ()
    """The warnings that the formats with a legend already show there."""

    def warning_texts(self, *, with_legend: bool = True) -> list[str]:
        """Return the warnings as text, including those of the legend if `with_legend`."""
        return [*(self.legend_warnings if with_legend else ()), *map(str, self.warnings)]

    def to_table(self) -> Table:
        """Return the data frame, with all the warnings attached."""
        return Table.of(self.make_frame(), self.warning_texts())


def compare(
    store: Store,
    selection: Selection,
    *,
    baseline: str | None,
    by: str | None,
    batches: Sequence[str] | None,
    pairs: bool,
    checkpoints: Checkpoints | None,
    top: int | None,
) -> TableOutput:
    """Return the comparison that the options ask for. `StoreView.compare` describes them.

    If `top` is None, the terminal format shows a screenful of rows and the other formats show all.
    """
    top = None if top is None else max(0, top)
    if checkpoints and not (pairs or by):
        raise UsageError("--checkpoints needs --pairs or --by. Without them, `compare` lists every checkpoint.")
    if pairs:
        if by or batches:
            raise UsageError("--pairs compares single runs, so it cannot be combined with --by or --batches.")
        return _compare_pairs(store, selection, baseline, _checked_checkpoints(checkpoints), top)
    if by:
        if batches:
            raise UsageError("--by compares the current scores, so it cannot be combined with --batches.")
        if baseline is None:
            raise UsageError(f"--by needs --baseline: the value of {by} to compare the others with.")
        return _compare_groups(store, selection, by, str(baseline), _checked_checkpoints(checkpoints), top)
    if batches:
        if baseline or isinstance(batches, str) or len(batches) != 2:
            raise UsageError("--batches takes exactly two batches, and cannot be combined with --baseline.")
        result = comparison.between_batches(store, batches[0], batches[1], selection)
    elif baseline:
        result = comparison.against_baseline(store, baseline, selection)
    else:
        result = comparison.old_and_new(store, store.latest(brief=True).values(), selection)
    render = partial(comparison_tables.render, result, top=top)
    return TableOutput(partial(to_frame, result.rows(top or 0), Row), render, result.warnings)


def _compare_pairs(
    store: Store, selection: Selection, baseline: str | None, checkpoints: Checkpoints, top: int | None
) -> TableOutput:
    """Return the tests of every pair of runs, on the old and on the new scores."""
    pair_tests = conclusions(store, store.latest(brief=True).values(), selection, baseline, checkpoints)
    render = partial(conclusion_tables.render, pair_tests, top=top)
    return TableOutput(partial(to_frame, pair_tests.pairs[: top or None], Pair), render, pair_tests.warnings)


def _compare_groups(
    store: Store, selection: Selection, by: str, baseline: str, checkpoints: Checkpoints, top: int | None
) -> TableOutput:
    """Group the runs by the field `by`, and return each group's difference from the group whose value is `baseline`."""
    rows, grouped = group_differences.compare_with_group(store, by, baseline, selection, checkpoints)
    rows = group_differences.keep_top_groups(rows, top or 0)
    return TableOutput(
        make_frame=partial(to_frame, rows, group_differences.Difference),
        render=partial(group_tables.render_differences, rows, grouped),
        warnings=grouped.warnings,
        legend_warnings=group_tables.describe_omissions(grouped),
    )


def table(
    store: Store,
    selection: Selection,
    *,
    spec: Path | Mapping[str, object] | None,
    group_by: Sequence[str],
    checkpoints: Checkpoints | None,
    command: str = "",
) -> TableOutput:
    """Return a table for a paper, laid out by `spec` (a YAML file or a mapping) or else by the fields in `group_by`.

    `command` is the command that makes the table again, which goes in a LaTeX comment.
    """
    if spec is None:
        paper_table = groups.table(store, group_by, selection, _checked_checkpoints(checkpoints))
    elif group_by or selection.metrics or checkpoints == "all":
        raise UsageError("--spec sets the rows and metrics, so leave out --group-by, --metric and --checkpoints all.")
    else:
        spec_file = None if isinstance(spec, Mapping) else as_location(spec)
        source = "spec" if spec_file is None else spec_file  # Error messages call the spec by this name.
        table_spec = as_spec(spec if spec_file is None else _read_yaml(spec_file), source)
        try:
            paper_table = spec_tables.build_spec_table(store, table_spec, selection, _checked_checkpoints(checkpoints))
        except UsageError as error:
            raise UsageError(f"{source}: {error}") from None
    render = partial(group_tables.render_paper_table, paper_table, command=command)
    return TableOutput(
        partial(to_frame, paper_table.cells, Cell),
        render,
        paper_table.warnings,
        group_tables.describe_omissions(paper_table),
    )


def curve(store: Store, selection: Selection, *, baseline: str | None, out: Path | None, bands: bool) -> TableOutput:
    """Return the training curves as a table. If `out` is given, draw them there, with their intervals if `bands`."""
    training_curves = curves(store, selection, baseline)
    if out:
        figures.write_curves(training_curves, out, bands=bands)

    def make_frame() -> pl.DataFrame:
        """Return a row for each point of the curves, with an extra column for each `--label`."""
        points, rows = to_frame(training_curves.points(), Point), curve_tables.as_rows(training_curves)
        labels = [name for name in rows[0] if name not in points] if rows else []
        return points.with_columns(pl.Series(name, [row[name] for row in rows], pl.String) for name in labels)

    return TableOutput(
        make_frame,
        partial(curve_tables.render, training_curves),
        training_curves.warnings,
        curve_tables.legend_warnings(training_curves),
    )


def _checked_checkpoints(checkpoints: Checkpoints | None) -> Checkpoints:
    """Return the choice of checkpoints or its default, and refuse a wrong one."""
    if checkpoints not in (None, *get_args(Checkpoints)):
        raise UsageError("--checkpoints must be last, best or all.")
    return checkpoints or "last"


def _read_yaml(file: Location) -> object:
    try:
        return yaml.safe_load(file.file().read(MAX_SETTINGS_BYTES))
    except NotFound:
        raise UsageError(f"--spec: there is no file {file}.") from None
    except yaml.YAMLError as error:
        fault = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise UsageError(f'{file} is not YAML: {fault}. A pattern that starts with * needs "quotes".') from None
