"""`open_store`, and what it gives."""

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
    """A store, read anew at each call. Tables are Polars data frames with the command's JSON keys and `.warnings`."""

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
        """Old against new; or each run against a `baseline` run; or two `batches`.

        With `by`, a config field, each group of runs against the group whose value is `baseline`.
        With `pairs`, every two runs by their old and by their new scores, and whether the conclusion changed.
        For both, `checkpoints` is `last` (the default), `best` or `all`.
        `top` keeps that many rows of each metric, or that many groups or pairs. 0 keeps all.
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
        """A row for each run or group and each metric, with the mean and sd over the group's runs.

        `spec` chooses the rows and the columns: a YAML file, or what it would hold.
        `checkpoints` is `last` (the default), `best` or `all`.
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
        """A row for each checkpoint and split, and with a null step for the `baseline`.

        `out` also draws them, in a .pdf, .png or .svg, with their 95% intervals as `bands`.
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
        """A run's answers one by one or, with `by`, its accuracy in bands of them. A `top` of 0 keeps all.

        `out` also draws the examples, or with no `top` and no `example_id` the first eight, in a .pdf, .png or .svg.
        """
        found = self.run_examples(run, against, selection(benchmark=benchmark, space=space), dataset_root)
        table = self.listed(found, only, by, as_patterns(example_id))
        drawn = self.draw(found, table, top or (0 if example_id else None), dataset_root, out) if out else None
        return Table.of(table.head(top) if top > 0 else table, self.warnings_of(found, table, drawn))

    @_warns_of_damage
    def history(self, run: Patterns = ()) -> Table:
        """The batches and what each changed or, for a `run`, each change to its figures."""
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
    """The store at `path`, or else the default one of `runs_root`. The environment fills in for both."""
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
