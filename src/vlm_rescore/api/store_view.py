"""The Python API for reading a store: `open_store`, and the object that it returns."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Concatenate, ParamSpec, get_args

import polars as pl

from vlm_rescore.analysis import comparison, history
from vlm_rescore.analysis.bands import Band
from vlm_rescore.analysis.checkpoints import Checkpoints
from vlm_rescore.analysis.examples import Only, RunExamples
from vlm_rescore.analysis.selection import Selection, Space, select_results
from vlm_rescore.api import answers, figures, sources
from vlm_rescore.api.answers import Table
from vlm_rescore.api.options import Labels, Path, Paths, Patterns, as_labels, as_location, as_patterns, as_urls
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.verdicts import Verdict
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.reports import wording
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.parquet import to_frame
from vlm_rescore.storage.store.store import DEFAULT_NAME, Store

P = ParamSpec("P")


def _warns_of_damage(method: Callable[Concatenate[StoreView, P], Table]) -> Callable[Concatenate[StoreView, P], Table]:
    @wraps(method)
    def with_damage(view: StoreView, /, *arguments: P.args, **options: P.kwargs) -> Table:
        try:
            table = method(view, *arguments, **options)
        finally:
            damage = view.damage()
            for sentence in damage:
                warnings.warn(sentence, stacklevel=2)
        table.warnings += damage
        return table

    return with_damage


class StoreView:
    """An open store. Every call reads it again, and so sees the latest batch.

    Each method returns a Polars data frame. Its columns are the keys of the matching command's JSON output, and its
    `.warnings` lists the warnings that the command prints. A damaged file in the store also causes a `UserWarning`.
    """

    def __init__(self, at: Location) -> None:
        self.at = at
        self._last_read: deque[Store] = deque(maxlen=4)
        self.read()

    def __repr__(self) -> str:
        return f"open_store({str(self.at)!r})"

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
        chosen = selection(run, benchmark, metric, space, label)
        return answers.compare(
            self.read(),
            chosen,
            baseline=baseline,
            by=by,
            batches=batches,
            pairs=pairs,
            checkpoints=checkpoints,
            top=top,
        ).table()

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
        chosen, fields = selection(run, benchmark, metric, space, label), as_patterns(group_by)
        return answers.table(self.read(), chosen, spec=spec, group_by=fields, checkpoints=checkpoints).table()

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
        chosen = selection(run, benchmark, metric, space, label)
        return answers.curve(self.read(), chosen, baseline=baseline, out=out, bands=bands).table()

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
        found = self.run_examples(run, against, selection(benchmark=benchmark, space=space), dataset_root)
        table = self.listed(found, only, by, as_patterns(example_id))
        drawn = self.draw(found, table, top or (0 if example_id else None), dataset_root, out) if out else None
        return Table.of(table.head(top) if top > 0 else table, self.warnings_of(found, table, drawn))

    @_warns_of_damage
    def history(self, run: Patterns = ()) -> Table:
        """Return the store's history.

        Args:
            run: List the changes to the scores of the runs that match these names, globs or parts of names.

        Returns:
            A row for each batch, with what it changed. With `run`, a row for each change to a score.
        """
        if run:
            moves = history.moves_of_runs(self.read(), as_patterns(run))
            return Table.of(to_frame([move.as_row() for move in moves], history.ChangeRow), ())
        return Table.of(to_frame(history.batch_rows(self.read()), history.BatchRow), ())

    # The rest serves the command line, and is private.

    def read(self) -> Store:
        self._last_read.append(Store(self.at).require())
        return self._last_read[-1]

    def damage(self) -> list[str]:
        """Return a sentence for each damaged or missing file that was met since the last call."""
        found = [warning for store in self._last_read for warning in comparison.damage_in(store)]
        self._last_read.clear()
        return list(dict.fromkeys(map(wording.sentence, found)))

    def run_examples(self, run: str, against: str | None, chosen: Selection, dataset_root: Path | None) -> RunExamples:
        store = self.read()
        data = next(iter(sources.dataset_roots(store, dataset_root)), None)
        return RunExamples(store, run, against, chosen, partial(sources.read_again, store, data))

    def listed(self, found: RunExamples, only: Only | None, by: str | None, ids: Sequence[str]) -> pl.DataFrame:
        return to_frame(found.in_bands(by), Band) if by else found.listing(only, ids)

    def warnings_of(self, found: RunExamples, table: pl.DataFrame, drawn: figures.Drawn | None) -> list[str]:
        said = list(map(wording.sentence, found.warnings))
        if drawn and drawn.without_image:
            said.append(f"the images of {drawn.without_image} were not found: name their folder with --dataset-root")
        if not drawn and "is_whole" in table and not table["is_whole"].all():
            said.append("a predictions file has changed or is out of reach, so its long answers are only excerpts")
        return said

    def draw(
        self, found: RunExamples, table: pl.DataFrame, top: int | None, dataset_root: Path | None, out: Path
    ) -> figures.Drawn:
        """With no `top`, the first few on different images."""
        if "band" in table:
            raise UsageError("--out draws examples, and takes no --by. Choose them with --only or --example-id.")
        if top is None:
            table = table.unique("image", keep="first", maintain_order=True).head(figures.USUAL_EXAMPLES)
        chosen = table.head(top) if top else table
        return figures.write_gallery(chosen, found.other_run, sources.dataset_roots(self.read(), dataset_root), out)

    def audited(self, run: Patterns = (), verdicts: Sequence[Verdict] = ()) -> list[ResultOutcome]:
        chosen = select_results(self.read().latest().values(), selection(run))
        wanted = verdicts or get_args(Verdict)
        return [outcome for outcome in chosen if outcome.audit and outcome.audit.verdict in wanted]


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
    roots = as_urls(runs_root)
    if not path and not roots:
        path, roots = from_environment("store"), from_environment("runs_root")
    if path:
        in_a_runs_root = as_location(path) / DEFAULT_NAME
        return StoreView(in_a_runs_root if in_a_runs_root.is_folder() else as_location(path))
    if roots:
        return StoreView(locate(roots[0]) / DEFAULT_NAME)
    raise UsageError(f"Give --store or --runs-root. By default `run` keeps the store at RUNS_ROOT/{DEFAULT_NAME}.")


def selection(
    run: Patterns = (), benchmark: Patterns = (), metric: Patterns = (), space: Space | None = None, label: Labels = ()
) -> Selection:
    if space not in (None, *get_args(Space)):
        raise UsageError("--space is official or image.")
    return Selection(
        as_patterns(run), as_patterns(benchmark), as_patterns(metric), space or "official", as_labels(label)
    )
