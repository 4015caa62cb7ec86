"""A run's examples one by one, or in bands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import polars as pl

from vlm_rescore.analysis import bands, misses
from vlm_rescore.analysis.comparison import store_warnings
from vlm_rescore.analysis.pairing import StoredRows, covers_whole_splits, pool_of
from vlm_rescore.analysis.selection import Selection, Space, one_model, select_results
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.warnings.comparison import NothingShared, PartlyShared, RowsAreGone
from vlm_rescore.core.words import abbreviate
from vlm_rescore.grounding.boxes import EDGES
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.stats.metrics import OLD
from vlm_rescore.storage.store.store import Store

Only = Literal["gained", "lost", "wrong", "invalid"]
ReadAgain = Callable[[ResultOutcome], pl.DataFrame | None]
"""Gives `Benchmark.as_saved` of a result, or None if its files are no longer those that were scored."""

_ONLY = {
    "gained": pl.col("hit") & ~pl.col("old_hit"),
    "lost": ~pl.col("hit") & pl.col("old_hit"),
    "wrong": ~pl.col("hit"),
    "invalid": pl.col("reason").is_not_null(),
}
_OF_ONE_TARGET = [name for name, kind in KINDS.items() if not isinstance(kind, ListKind)]
_STORED_LABELS = ("subset", "split", "element", "cell")


class _Listed(NamedTuple):
    outcome: ResultOutcome
    table: pl.DataFrame
    labels: pl.DataFrame
    """Those that the store has, for the same rows."""
    kind: TargetKind


class RunExamples:
    """With `against`, `old` is the other run, on the examples that both have."""

    def __init__(
        self, store: Store, run: str, against: str | None, selection: Selection, read_again: ReadAgain
    ) -> None:
        latest = [outcome for outcome in store.latest().values() if outcome.score_id]
        ours = [outcome for outcome in select_results(one_model("RUN", run, latest), selection) if outcome.frame]
        if not ours:
            raise UsageError(f"`examples` lists boxes, points and time spans, and {run} has no scored result with any.")
        self._others = one_model("--against", against, latest) if against else []
        self.warnings = store_warnings([*ours, *self._others])
        self._space = selection.space
        self._rows, self._read_again = StoredRows(store, with_answers=True), read_again
        self._results = list(filter(None, map(self._listed, ours)))
        if not self._results:
            raise UsageError(f"{run} and {against} have no examples in common.")

    @property
    def other_run(self) -> str | None:
        return self._others[0].run if self._others else None

    def listing(self, only: Only | None, ids: Sequence[str] = ()) -> pl.DataFrame:
        """Against another run, and with nothing else chosen, only those on which the two differ."""
        if only not in (None, *_ONLY):
            raise UsageError(f"--only must be one of {', '.join(_ONLY)}.")
        table = pl.concat(map(self._with_whole_answers, self._results), how="diagonal")
        if unknown := [example_id for example_id in ids if example_id not in table["id"]]:
            raise UsageError(
                f"--example-id: there is no example {abbreviate(unknown)}. Ids look like {table['id'][0]}."
            )
        if ids:
            table = pl.concat(table.filter(id=example_id) for example_id in dict.fromkeys(ids))
        if only:
            table = table.filter(_ONLY[only])
        elif self._others and not ids:
            table = table.filter(pl.col("hit") != pl.col("old_hit"))
        truth = pl.when(pl.col("kind").is_in(_OF_ONE_TARGET)).then(pl.concat_list(EDGES))
        return table.with_columns(truth=truth).drop(*EDGES, "other", "old_id", strict=False)

    def in_bands(self, by: str) -> list[bands.Band]:
        if by in bands.BUILT_IN:
            return [band for one in self._results for band in bands.bands_of(one.table, by, one.kind)]
        found: list[bands.Band] = []
        known = list(bands.BUILT_IN)
        for result in self._results:
            labels = result.labels if by in result.labels else self._all_labels(result)
            known += labels.columns
            if by in labels:
                found += bands.bands_of(result.table.with_columns(label=labels[by]), "label", result.kind)
        if not found:
            raise UsageError(f"--by: these examples have no label called {by}. {self._why_no_label(known)}")
        return found

    def _why_no_label(self, known: Sequence[str]) -> str:
        choices = f"Choose from {abbreviate(dict.fromkeys(known), 30)}."
        if any(self._read_again(result.outcome) is None for result in self._results):
            return f"Further labels come from the predictions file, which has changed or cannot be read. {choices}"
        return choices

    def _all_labels(self, result: _Listed) -> pl.DataFrame:
        saved = self._read_again(result.outcome)
        if saved is None or "labels" not in saved:
            return result.labels
        own = result.table.select("id").join(saved, on="id", how="left", maintain_order="left")["labels"]
        return result.labels.with_columns(own.struct.unnest()) if result.labels.width else own.struct.unnest()

    def _listed(self, outcome: ResultOutcome) -> _Listed | None:
        own, truth = self._rows.rows(outcome), self._rows.truth(outcome)
        if own is None or truth is None:
            detail = "its examples are not in the store, or were stored by a version that kept no expressions"
            raise Refusal(Cause.EXAMPLES_ARE_NOT_STORED, outcome.folder, detail, "Run `vlm-rescore run` again.")
        rows = self._paired(outcome, own.height) if self._others else own
        if rows.is_empty():
            return None
        described = truth.select("id", "image", "expression", "width", "height", *EDGES, "^targets$")
        rows = rows.join(described, on="id", maintain_order="left")
        kind, objects = BENCHMARKS[outcome.benchmark].kind, misses.annotated_objects(truth)
        assert kind
        table = _columns(outcome, kind, rows, self._space if "image_hit" in rows else "official")
        for prefix in ("", OLD) if self._others else ("",):
            if isinstance(kind, ListKind):
                kinds = rows[f"{prefix}error"].cast(pl.String)
                table = table.hstack(_lists(kind, rows, prefix))
            else:
                kinds = misses.kinds_of_misses(kind, table, table[f"{prefix}predicted"], table[f"{prefix}hit"], objects)
            table = table.with_columns(kinds.alias(f"{prefix}error"))
        labels = [rows[name] for name in _STORED_LABELS if name in rows and rows[name].fill_null("").ne("").any()]
        return _Listed(outcome, table, pl.DataFrame(labels), kind)

    def _paired(self, outcome: ResultOutcome, examples: int) -> pl.DataFrame:
        """Return the result's rows beside those of the other run, and warn if either has examples that the other lacks.

        The column `other` holds the index of the other run's result that each row was paired with.
        """
        pairings, their_examples, theirs_are_whole = [], 0, True
        warnings_before = len(self.warnings)
        for index, other in enumerate(self._others):
            if pool_of(other) != pool_of(outcome):
                continue
            paired, their_rows = self._rows.paired(outcome, other), self._rows.rows(other)
            if paired is None or their_rows is None:
                self.warnings.append(RowsAreGone(outcome.title, other.title))
            elif not paired.rows.is_empty():
                pairings.append(paired.rows.with_columns(other=index))
                their_examples += paired.theirs
                theirs_are_whole &= paired.rows.height == paired.theirs or covers_whole_splits(paired.rows, their_rows)
        if not pairings:
            if len(self.warnings) == warnings_before:
                self.warnings.append(NothingShared(outcome.title, self._others[0].run))
            return pl.DataFrame()
        rows = pl.concat(sorted(pairings, key=len, reverse=True)).unique("id", keep="first", maintain_order=True)
        if rows.height < examples or not theirs_are_whole:
            self.warnings.append(
                PartlyShared(outcome.title, self._others[0].run, examples, their_examples, rows.height)
            )
        return rows

    def _with_whole_answers(self, result: _Listed) -> pl.DataFrame:
        """The store keeps only an excerpt of a long answer."""
        table, saved = result.table, self._read_again(result.outcome)
        table = table.with_columns(excerpt="answer", is_whole=saved is not None, source_id=pl.lit(None, pl.String))
        if saved is not None:
            table = table.update(saved.select("id", "answer", "source_id"), on="id")
        for place in table["other"].unique() if self._others else ():
            theirs = self._read_again(self._others[place])
            if theirs is None:
                table = table.with_columns(is_whole=pl.col("is_whole") & (pl.col("other") != place))
            else:
                table = table.update(
                    theirs.select(other=place, old_id="id", old_answer="answer"), on=["other", "old_id"]
                )
        return table


def _lists(kind: ListKind, rows: pl.DataFrame, prefix: str) -> pl.DataFrame:
    """Return what an answer that is a list has in place of `predicted` and `truth`."""

    def rounded(lists: str) -> pl.Expr:
        return pl.col(lists).list.eval(pl.element().list.eval(pl.element().cast(pl.Float64).round(2)))

    columns = [
        rounded(f"{prefix}predictions").list.eval(pl.element().list.eval(pl.element().fill_nan(None))),
        pl.col(f"{prefix}matched"),
    ]
    if f"{prefix}f1" in rows:
        columns.append(pl.col(f"{prefix}f1").round(4))
    if not prefix:
        columns += [rounded("targets").list.eval(pl.element().list.gather(list(kind.edges))), pl.col("found")]
    return rows.select(columns)


def _columns(outcome: ResultOutcome, kind: TargetKind, rows: pl.DataFrame, space: Space) -> pl.DataFrame:
    is_paired = "other" in rows
    hit, overlap = ("image_hit", "image_iou") if space == "image" else ("hit", "iou")
    old_hit, old_overlap = (OLD + hit, OLD + overlap) if is_paired else ("old_hit", "old_iou")

    def predicted(prefix: str) -> pl.Expr:
        numbers = [pl.col(prefix + name).cast(pl.Int64) for name in rows.columns if name.startswith("predicted_")]
        if not numbers:
            return pl.lit(None, pl.List(pl.Int64)).alias(f"{prefix}predicted")
        return pl.when(numbers[0].is_not_null()).then(pl.concat_list(numbers)).alias(f"{prefix}predicted")

    def rounded(column: str) -> pl.Expr:
        """A point has no IoU."""
        return pl.col(column).cast(pl.Float64).round(4) if column in rows else pl.lit(None, pl.Float64)

    table = rows.select(
        *(pl.lit(getattr(outcome, key), pl.String).alias(key) for key in ("run", "result", "name", "dataset")),
        *("id", "subset", "split", "image", "expression", "answer", predicted(""), *EDGES),
        pl.col("width", "height").cast(pl.Int64),
        iou=rounded(overlap),
        hit=hit,
        old_iou=rounded(old_overlap),
        old_hit=old_hit,
        reason="reason",
        space=pl.lit(space),
        kind=pl.lit(kind.name),
    )
    return table.hstack(rows.select("old_answer", predicted(OLD), "old_id", "other")) if is_paired else table
