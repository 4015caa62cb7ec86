"""`compare`, `table` and `curve`, for the Python API and the command line alike."""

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
from vlm_rescore.analysis.curves import Point, curves
from vlm_rescore.analysis.rows import Row
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.analysis.specs import as_spec
from vlm_rescore.api import figures
from vlm_rescore.api.options import Path, as_location
from vlm_rescore.core.errors import NotFound, UsageError
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.reports import comparison_tables, curve_tables, group_tables, wording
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
        table = cls(frame)
        table.warnings = list(dict.fromkeys(warnings))
        return table


@dataclass
class Answer:
    frame: Callable[[], pl.DataFrame]
    text: Callable[[str], str]
    """Renders it in one of the command's formats."""
    warnings: Sequence[ComparisonWarning]
    in_legend: Sequence[str] = ()
    """Warnings that the formats for people give in their legend."""

    def warning_texts(self, *, with_legend: bool = True) -> list[str]:
        return [*(self.in_legend if with_legend else ()), *map(wording.sentence, self.warnings)]

    def table(self) -> Table:
        return Table.of(self.frame(), self.warning_texts())


def compare(
    store: Store,
    chosen: Selection,
    *,
    baseline: str | None,
    by: str | None,
    batches: Sequence[str] | None,
    pairs: bool,
    checkpoints: Checkpoints | None,
    top: int | None,
) -> Answer:
    """With no `top`, the formats for people show a screenful and the others show all."""
    top = None if top is None else max(0, top)
    if checkpoints and not (pairs or by):
        raise UsageError("--checkpoints goes with --pairs or --by. Otherwise `compare` lists every checkpoint.")
    if pairs:
        if by or batches:
            raise UsageError(
                "--pairs compares single runs by their old and new scores, and takes no --by or --batches."
            )
        found = conclusions(store, store.latest(brief=True).values(), chosen, baseline, _checked(checkpoints))
        render = partial(conclusion_tables.render, found, top=top)
        return Answer(partial(to_frame, found.pairs[: top or None], Pair), render, found.warnings)
    if by:
        if batches:
            raise UsageError("--by compares groups of runs as they are now, and takes no --batches.")
        if baseline is None:
            raise UsageError(f"--by needs --baseline: the value of {by} to compare the others with.")
        rows, made = group_differences.against_group(store, by, str(baseline), chosen, _checked(checkpoints))
        rows = group_differences.of_the_best_groups(rows, top or 0)
        frame = partial(to_frame, rows, group_differences.Difference)
        return Answer(frame, partial(group_tables.differences, rows, made), made.warnings, group_tables.omissions(made))
    if batches:
        if baseline or isinstance(batches, str) or len(batches) != 2:
            raise UsageError("--batches takes two batches, and no --baseline.")
        compared = comparison.between_batches(store, batches[0], batches[1], chosen)
    elif baseline:
        compared = comparison.against_baseline(store, baseline, chosen)
    else:
        compared = comparison.old_and_new(store, store.latest(brief=True).values(), chosen)
    render = partial(comparison_tables.render, compared, top=top)
    return Answer(partial(to_frame, compared.rows(top or 0), Row), render, compared.warnings)


def table(
    store: Store,
    chosen: Selection,
    *,
    spec: Path | Mapping[str, object] | None,
    group_by: Sequence[str],
    checkpoints: Checkpoints | None,
    command: str = "",
) -> Answer:
    """`command` is the one that makes the table again, for a comment in its LaTeX."""
    if spec is None:
        made = groups.table(store, group_by, chosen, _checked(checkpoints))
    elif group_by or chosen.metrics or checkpoints == "all":
        raise UsageError(
            "--spec names its own rows and metrics, and takes no --group-by, --metric or --checkpoints all."
        )
    else:
        source = "spec" if isinstance(spec, Mapping) else as_location(spec)
        laid_out = as_spec(spec if isinstance(source, str) else _yaml(source), source)
        try:
            made = spec_tables.table_of(store, laid_out, chosen, _checked(checkpoints))
        except UsageError as error:
            raise UsageError(f"{source}: {error}") from None
    render = partial(group_tables.paper_table, made, command=command)
    return Answer(partial(to_frame, made.cells, groups.Cell), render, made.warnings, group_tables.omissions(made))


def curve(store: Store, chosen: Selection, *, baseline: str | None, out: Path | None, bands: bool) -> Answer:
    found = curves(store, chosen, baseline)
    if out:
        figures.write_curves(found, out, bands=bands)

    def frame() -> pl.DataFrame:
        points, rows = to_frame(found.points(), Point), curve_tables.as_rows(found)
        labels = [name for name in (rows[0] if rows else ()) if name not in points]
        return points.with_columns(pl.Series(name, [row[name] for row in rows], pl.String) for name in labels)

    return Answer(frame, partial(curve_tables.render, found), found.warnings, curve_tables.remarks(found))


def _checked(checkpoints: Checkpoints | None) -> Checkpoints:
    if checkpoints not in (None, *get_args(Checkpoints)):
        raise UsageError("--checkpoints is last, best or all.")
    return checkpoints or "last"


def _yaml(file: Location) -> object:
    try:
        return yaml.safe_load(file.file().read(MAX_SETTINGS_BYTES))
    except NotFound:
        raise UsageError(f"--spec: there is no file {file}.") from None
    except yaml.YAMLError as error:
        fault = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise UsageError(f'{file} is not YAML: {fault}. A pattern that starts with * needs "quotes".') from None
