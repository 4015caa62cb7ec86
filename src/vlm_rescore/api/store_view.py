"""The Python API for reading a store: `open_store`, and the object that it returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

from vlm_rescore.analysis import history
from vlm_rescore.analysis.checkpoints import Checkpoints
from vlm_rescore.analysis.examples import Only
from vlm_rescore.analysis.selection import Space
from vlm_rescore.api import tables
from vlm_rescore.api.examples import ExampleListing
from vlm_rescore.api.options import Labels, Path, Paths, Patterns, as_patterns, as_selection
from vlm_rescore.api.store_reader import StoreReader, find_store
from vlm_rescore.api.tables import Table
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.parquet import to_frame

P = ParamSpec("P")


def _warns_of_damage(method: Callable[Concatenate[StoreView, P], Table]) -> Callable[Concatenate[StoreView, P], Table]:
    """Make a method report the store's damaged files, both as Python warnings and in its table's `.warnings`."""

    @wraps(method)
    def with_damage(view: StoreView, /, *arguments: P.args, **options: P.kwargs) -> Table:
        try:
            table = method(view, *arguments, **options)
        finally:
            damage = view._reader.damage_warnings()
            for message in damage:
                warnings.warn(message, stacklevel=2)
        table.warnings += damage
        return table

    return with_damage


class StoreView:
    """An open store. Every call reads it again, and so sees the latest batch.

    Each method returns a Polars data frame. Its columns are the keys of the matching command's JSON output, and its
    `.warnings` lists the warnings that the command prints. A damaged file in the store also causes a `UserWarning`.
    """

    def __init__(self, location: Location) -> None:
        self._reader = StoreReader(location)

    def __repr__(self) -> str:
        return f"open_store({str(self._reader.location)!r})"

    @_warns_of_damage
    def compare(
        self,
        *,
        baseline: str | None = None,
        by: str | None = None,
        batches: Sequence[str] | None = None,
        pairs: bool = False,
        checkpoints: Checkpoints | None = None,
        label: Labels = (),
        run: Patterns = (),
        benchmark: Patterns = (),
        metric: Patterns = (),
        space: Space | None = None,
        top: int = 0,
    ) -> Table:
        """Compare each result's old and new scores, or compare runs, groups of runs, or batches.

        Args:
            baseline: Compare each run with this one. With `by`, the value of that field in the baseline group.
            by: Group the runs by this field, and compare each group with the `baseline` group. A field is a config key,
                a `label`, `frame`, `source`, `answers` or `step`.
            batches: Compare the scores after two batches. Each is `latest`, `previous` or the start of a batch's id.
            pairs: Test every pair of runs on the old and on the new scores, and say whether the conclusion changed.
            checkpoints: Which checkpoints represent a training run: `last` (the default), `best` or `all`. It needs
                `pairs` or `by`.
            label: Fields to take from the runs' names: a mapping from each field's name to a regular expression, or
                `NAME=REGEX` strings.
            run: Use only the runs that match these names, globs or parts of names.
            benchmark: Use only the benchmarks or datasets that match these patterns.
            metric: Use only the metrics that match these patterns, such as `RefCOCO+` or `accuracy@0.9`.
            space: `official` (the default) follows the benchmark's protocol, and `image` scores on the original image.
            top: Keep at most this many rows for each metric, or this many groups or pairs. 0 keeps all.

        Returns:
            A row for each metric of each result, group or pair, with differences, 95% intervals and p-values.
        """
        selection = as_selection(run, benchmark, metric, space, label)
        return tables.compare(
            self._reader.read(),
            selection,
            baseline=baseline,
            by=by,
            batches=batches,
            pairs=pairs,
            checkpoints=checkpoints,
            top=top,
        ).to_table()

    @_warns_of_damage
    def table(
        self,
        *,
        spec: Path | Mapping[str, object] | None = None,
        group_by: Patterns = (),
        checkpoints: Checkpoints | None = None,
        label: Labels = (),
        run: Patterns = (),
        benchmark: Patterns = (),
        metric: Patterns = (),
        space: Space | None = None,
    ) -> Table:
        """Return the scores of a table for a paper.

        Args:
            spec: The table's rows and columns, as the path of a YAML file or as a mapping with the same content.
            group_by: Give the mean and standard deviation of the runs that agree on these fields. A field is a config
                key, a `label`, `frame`, `source`, `answers` or `step`.
            checkpoints: Which checkpoints represent a training run: `last` (the default), `best` or `all`.
            label: Fields to take from the runs' names: a mapping from each field's name to a regular expression, or
                `NAME=REGEX` strings.
            run: Use only the runs that match these names, globs or parts of names.
            benchmark: Use only the benchmarks or datasets that match these patterns.
            metric: Use only the metrics that match these patterns, such as `RefCOCO+` or `accuracy@0.9`.
            space: `official` (the default) follows the benchmark's protocol, and `image` scores on the original image.

        Returns:
            A row for each cell of the table, which is one metric of one run or group.
        """
        selection, fields = as_selection(run, benchmark, metric, space, label), as_patterns(group_by)
        return tables.table(
            self._reader.read(), selection, spec=spec, group_by=fields, checkpoints=checkpoints
        ).to_table()

    @_warns_of_damage
    def curve(
        self,
        *,
        baseline: str | None = None,
        label: Labels = (),
        run: Patterns = (),
        benchmark: Patterns = (),
        metric: Patterns = (),
        space: Space | None = None,
        out: Path | None = None,
        bands: bool = True,
    ) -> Table:
        """Return the score at each checkpoint of the training runs, and optionally draw the curves.

        Args:
            baseline: Add this run's score, which is drawn as a horizontal line.
            label: Fields to take from the runs' names: a mapping from each field's name to a regular expression, or
                `NAME=REGEX` strings.
            run: Use only the runs that match these names, globs or parts of names.
            benchmark: Use only the benchmarks or datasets that match these patterns.
            metric: Use only the metrics that match these patterns, such as `RefCOCO+` or `accuracy@0.9`.
            space: `official` (the default) follows the benchmark's protocol, and `image` scores on the original image.
            out: Also draw the curves in this .pdf, .png or .svg file.
            bands: Whether the drawing shows 95% confidence intervals.

        Returns:
            A row for each checkpoint and split. The baseline's rows have a null step.
        """
        selection = as_selection(run, benchmark, metric, space, label)
        return tables.curve(self._reader.read(), selection, baseline=baseline, out=out, bands=bands).to_table()

    @_warns_of_damage
    def examples(
        self,
        run: str,
        *,
        against: str | None = None,
        only: Only | None = None,
        by: str | None = None,
        example_id: Patterns = (),
        benchmark: Patterns = (),
        space: Space | None = None,
        top: int = 0,
        dataset_root: Path | None = None,
        out: Path | None = None,
    ) -> Table:
        """List a run's examples or break its accuracy down, and optionally draw the examples.

        Args:
            run: The run, as its name, a glob or a unique part of its name.
            against: Compare with this other run, and list the examples that only one of the two got right.
            only: List only the examples that became right (`gained`) or wrong (`lost`) relative to the old scores or
                the other run, those that are `wrong` now, or those whose answer could not be parsed (`invalid`).
            by: Break the accuracy down by `error`, `size`, `length`, `aspect`, `spatial` or a label of the examples.
            example_id: List only these examples, in this order.
            benchmark: Use only the benchmarks or datasets that match these patterns.
            space: `official` (the default) follows the benchmark's protocol, and `image` scores on the original image.
            top: Keep at most this many rows. 0 keeps all.
            dataset_root: The folder that holds `datasets/` and the images. By default, `VLM_RESCORE_DATASET_ROOT`, or
                else the one that the batches used.
            out: Also draw the examples in this .pdf, .png or .svg file. Without `top` or `example_id`, the first eight
                on different images are drawn.

        Returns:
            A row for each example or, with `by`, for each band of examples.
        """
        listing = ExampleListing(
            self._reader.read(),
            run,
            as_selection(benchmark=benchmark, space=space),
            against=against,
            only=only,
            by=by,
            example_ids=as_patterns(example_id),
            dataset_root=dataset_root,
        )
        if out:
            listing.draw(out, top if top or example_id else None)
        return Table.of(listing.table.head(top) if top > 0 else listing.table, listing.warnings())

    @_warns_of_damage
    def history(self, run: Patterns = ()) -> Table:
        """Return the store's history.

        Args:
            run: List the changes to the scores of the runs that match these names, globs or parts of names.

        Returns:
            A row for each batch, with what it changed. With `run`, a row for each change to a score.
        """
        if run:
            changes = history.score_changes_of_runs(self._reader.read(), as_patterns(run))
            return Table.of(to_frame([change.as_row() for change in changes], history.ChangeRow), ())
        return Table.of(to_frame(history.batch_rows(self._reader.read()), history.BatchRow), ())


def open_store(path: Path | None = None, *, runs_root: Paths = ()) -> StoreView:
    """Open a store, to read its scores as tables.

    With neither argument, `VLM_RESCORE_STORE` or `VLM_RESCORE_RUNS_ROOT` says where the store is.

    Args:
        path: The store's folder, or a runs root that holds `.vlm-rescore`, as a path or an fsspec URL.
        runs_root: If there is no `path`, open `.vlm-rescore` under this runs root, or under the first of several.

    Returns:
        An object with the methods `compare`, `table`, `curve`, `examples` and `history`.

    Raises:
        Refusal: There is no store at that place, or a newer release wrote it.
    """
    return StoreView(find_store(path, runs_root))
