"""Lists a run's examples for the `examples` command, either one by one or summarized in bands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import polars as pl

from vlm_rescore.analysis import bands, misses
from vlm_rescore.analysis.pairing import StoredRows, covers_whole_splits, pool_of
from vlm_rescore.analysis.result_warnings import store_warnings
from vlm_rescore.analysis.selection import Selection, Space, match_one_model, select_results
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
"""Reads a result's files again, as `Benchmark.as_saved` does.

It returns None if they changed since they were scored.
"""

_ONLY = {
    "gained": pl.col("hit") & ~pl.col("old_hit"),
    "lost": ~pl.col("hit") & pl.col("old_hit"),
    "wrong": ~pl.col("hit"),
    "invalid": pl.col("reason").is_not_null(),
}
_SINGLE_TARGET_KINDS = [name for name, kind in KINDS.items() if not isinstance(kind, ListKind)]
_STORED_LABELS = ("subset", "split", "element", "cell")


class _ResultExamples(NamedTuple):
    """The examples of one result."""

    outcome: ResultOutcome
    table: pl.DataFrame
    labels: pl.DataFrame
    """The labels that the store has for the rows of `table`, such as their subset."""
    kind: TargetKind


class RunExamples:
    """The examples of one run. The `old_` columns hold the old grades or, with `against`, those of that other run."""

    def __init__(
        self, store: Store, run: str, against: str | None, selection: Selection, read_again: ReadAgain
    ) -> None:
        """Read the examples of `run` from the store, each paired with the same example of the run `against`, if given.

        `read_again` reads a result's own files, for the full answers and further labels that the store does not keep.
        """
        latest = [outcome for outcome in store.latest().values() if outcome.score_id]
        selected = select_results(match_one_model("RUN", run, latest), selection)
        results = [outcome for outcome in selected if outcome.frame]  # only results that locate something have a frame
        if not results:
            raise UsageError(f"`examples` lists boxes, points and time spans, and {run} has no scored result with any.")
        self._others = match_one_model("--against", against, latest) if against else []
        self.warnings = store_warnings([*results, *self._others])
        self._space = selection.space
        self._rows, self._read_again = StoredRows(store, with_answers=True), read_again
        self._results = list(filter(None, map(self._read_result, results)))
        if not self._results:
            raise UsageError(f"{run} and {against} have no examples in common.")

    @property
    def other_run(self) -> str | None:
        """The full name of the run that `against` matched, or None."""
        return self._others[0].run if self._others else None

    def listing(self, only: Only | None, ids: Sequence[str] = ()) -> pl.DataFrame:
        """Return a row for each example, filtered by `only` and `ids`.

        If the run is compared with another and no filter is given, only the examples on which they disagree are
        returned. Where an example has a single target, the column `truth` lists the edges of its ground-truth box.
        """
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
        truth = pl.when(pl.col("kind").is_in(_SINGLE_TARGET_KINDS)).then(pl.concat_list(EDGES))
        pairing_columns = ("other", "old_id")  # they serve only to look up the other run's answers
        return table.with_columns(truth=truth).drop(*EDGES, *pairing_columns, strict=False)

    def in_bands(self, by: str) -> list[bands.Band]:
        """Return the accuracy in each band, which is a group of examples such as those with small targets.

        `by` is a built-in grouping, such as `size`, or a label of the examples.
        """
        if by in bands.BUILT_IN:
            return [band for result in self._results for band in bands.split_into_bands(result.table, by, result.kind)]
        label_bands: list[bands.Band] = []
        known = list(bands.BUILT_IN)
        for result in self._results:
            labels = result.labels if by in result.labels else self._all_labels(result)
            known += labels.columns
            if by in labels:
                label_bands += bands.split_into_bands(result.table.with_columns(label=labels[by]), "label", result.kind)
        if not label_bands:
            raise UsageError(f"--by: these examples have no label called {by}. {self._label_advice(known)}")
        return label_bands

    def _label_advice(self, known: Sequence[str]) -> str:
        """Return the end of the error for an unknown label, which lists the `known` ones."""
        choices = f"Choose from {abbreviate(dict.fromkeys(known), 30)}."
        if any(self._read_again(result.outcome) is None for result in self._results):
            return f"Further labels come from the predictions file, which has changed or cannot be read. {choices}"
        return choices

    def _all_labels(self, result: _ResultExamples) -> pl.DataFrame:
        """Return the stored labels together with any others that the result's predictions file has."""
        saved = self._read_again(result.outcome)
        if saved is None or "labels" not in saved:
            return result.labels
        file_labels = result.table.select("id").join(saved, on="id", how="left", maintain_order="left")["labels"]
        columns = file_labels.struct.unnest()
        return result.labels.with_columns(columns) if result.labels.width else columns

    def _read_result(self, outcome: ResultOutcome) -> _ResultExamples | None:
        """Return one result's examples with their ground truth, grades, kinds of error and labels.

        If the run is compared with another, only shared examples are returned, or None if there are none.
        """
        result_rows, truth = self._rows.rows(outcome), self._rows.truth(outcome)
        if result_rows is None or truth is None:
            detail = "its examples are not in the store, or were stored by a version that kept no expressions"
            raise Refusal(Cause.EXAMPLES_ARE_NOT_STORED, outcome.folder, detail, "Use `run` to score it again.")
        rows = self._pair_with_other_run(outcome, result_rows.height) if self._others else result_rows
        if rows.is_empty():
            return None
        # Only sets of boxes and time spans have `targets`. A regular expression selects it only if it exists.
        descriptions = truth.select("id", "image", "expression", "width", "height", *EDGES, "^targets$")
        rows = rows.join(descriptions, on="id", maintain_order="left")
        kind, objects = BENCHMARKS[outcome.benchmark].kind, misses.annotated_objects(truth)
        assert kind
        has_grades_on_original_images = "image_hit" in rows
        table = _example_columns(outcome, kind, rows, self._space if has_grades_on_original_images else "official")
        prefixes = ("", OLD) if self._others else ("",)  # the other run's columns start with `old_`
        for prefix in prefixes:
            if isinstance(kind, ListKind):
                errors = rows[f"{prefix}error"].cast(pl.String)
                table = table.hstack(_list_columns(kind, rows, prefix))
            else:
                predicted, hit = table[f"{prefix}predicted"], table[f"{prefix}hit"]
                errors = misses.kinds_of_misses(kind, table, predicted, hit, objects)
            table = table.with_columns(errors.alias(f"{prefix}error"))
        labels = [rows[name] for name in _STORED_LABELS if name in rows]
        non_empty_labels = [label for label in labels if label.fill_null("").ne("").any()]
        return _ResultExamples(outcome, table, pl.DataFrame(non_empty_labels), kind)

    def _pair_with_other_run(self, outcome: ResultOutcome, our_examples: int) -> pl.DataFrame:
        """Return the result's rows that the other run also has, with that run's values as `old_` columns.

        The other run's results are `_others`, and the added column `other` says which of them a row was paired with.
        Warn about rows that are gone from the store, and about examples that only one run has. The table is empty if
        no row could be paired. `our_examples` is the number of examples in this result.
        """
        pairings, their_examples = [], 0
        lacks_some_of_theirs, rows_are_gone = False, False
        for index, other in enumerate(self._others):
            if pool_of(other) != pool_of(outcome):  # their datasets cannot be compared
                continue
            paired, their_rows = self._rows.paired(outcome, other), self._rows.rows(other)
            if paired is None or their_rows is None:
                self.warnings.append(RowsAreGone(outcome.title, other.title))
                rows_are_gone = True
            elif not paired.rows.is_empty():
                pairings.append(paired.rows.with_columns(other=index))
                their_examples += paired.theirs
                shares_all_theirs = paired.rows.height == paired.theirs
                # Their result may hold further splits, so it is enough to have all of each split that both share.
                if not (shares_all_theirs or covers_whole_splits(paired.rows, their_rows)):
                    lacks_some_of_theirs = True
        if not pairings:
            if not rows_are_gone:
                self.warnings.append(NothingShared(outcome.title, self._others[0].run))
            return pl.DataFrame()
        # If several of the other run's results have an example, the one that shares most examples is used.
        rows = pl.concat(sorted(pairings, key=len, reverse=True)).unique("id", keep="first", maintain_order=True)
        if rows.height < our_examples or lacks_some_of_theirs:
            self.warnings.append(
                PartlyShared(outcome.title, self._others[0].run, our_examples, their_examples, rows.height)
            )
        return rows

    def _with_whole_answers(self, result: _ResultExamples) -> pl.DataFrame:
        """Return the result's table with full answers from the predictions files, where those are unchanged.

        The store keeps only an excerpt of a long answer. The column `is_whole` says whether the answers could be read,
        and `source_id` is the example's id in its file. If the run is compared with another, `old_answer` is completed
        too, from the result in `_others` whose index is in the column `other`.
        """
        table, saved = result.table, self._read_again(result.outcome)
        table = table.with_columns(excerpt="answer", is_whole=saved is not None, source_id=pl.lit(None, pl.String))
        if saved is not None:
            table = table.update(saved.select("id", "answer", "source_id"), on="id")
        if not self._others:
            return table
        for index in table["other"].unique():
            other_saved = self._read_again(self._others[index])
            if other_saved is None:
                table = table.with_columns(is_whole=pl.col("is_whole") & (pl.col("other") != index))
            else:
                table = table.update(
                    other_saved.select(other=index, old_id="id", old_answer="answer"), on=["other", "old_id"]
                )
        return table


def _list_columns(kind: ListKind, rows: pl.DataFrame, prefix: str) -> pl.DataFrame:
    """Return the columns that sets of boxes and time spans have in place of `predicted` and `truth`.

    `prefix` is empty for this run, and `old_` for the run that it is compared with. `matched` says which predictions
    have a target, and `found` says which targets have a prediction.
    """

    def each_coordinate(boxes: pl.Expr, change: pl.Expr) -> pl.Expr:
        return boxes.list.eval(pl.element().list.eval(change))

    rounded = pl.element().cast(pl.Float64).round(2)
    predictions = each_coordinate(pl.col(f"{prefix}predictions"), rounded)
    predictions = each_coordinate(predictions, pl.element().fill_nan(None))  # an invalid prediction is stored as NaN
    columns = [predictions, pl.col(f"{prefix}matched")]
    if f"{prefix}f1" in rows:
        columns.append(pl.col(f"{prefix}f1").round(4))
    if not prefix:
        targets = each_coordinate(pl.col("targets"), rounded)
        shown_edges = pl.element().list.gather(list(kind.edges))  # a time span uses only two of a box's four edges
        columns += [targets.list.eval(shown_edges), pl.col("found")]
    return rows.select(columns)


def _example_columns(outcome: ResultOutcome, kind: TargetKind, rows: pl.DataFrame, space: Space) -> pl.DataFrame:
    """Return the columns that the `examples` command shows for every kind of target, with the grades in `space`.

    `rows` has each example's ground truth, answer, grades and a `predicted_<name>` column for each coordinate. If it
    was paired with another run, it also has that run's answer, grades and coordinates, under the prefix `OLD`.
    """
    is_paired = "other" in rows  # only rows that were paired with another run have this column
    hit, overlap = ("image_hit", "image_iou") if space == "image" else ("hit", "iou")
    # The old grades are the other run's if there is one, and otherwise this result's own from before rescoring.
    old_hit, old_overlap = (OLD + hit, OLD + overlap) if is_paired else ("old_hit", "old_iou")

    def predicted(prefix: str) -> pl.Expr:
        """Gather the coordinate columns with this prefix into one list, which is null if the answer has none."""
        coordinates = [pl.col(prefix + name).cast(pl.Int64) for name in rows.columns if name.startswith("predicted_")]
        if not coordinates:  # sets of boxes and time spans have no such columns
            return pl.lit(None, pl.List(pl.Int64)).alias(f"{prefix}predicted")
        return pl.when(coordinates[0].is_not_null()).then(pl.concat_list(coordinates)).alias(f"{prefix}predicted")

    def rounded(column: str) -> pl.Expr:
        """Round a column of overlaps. It is null for points, which have none."""
        return pl.col(column).cast(pl.Float64).round(4) if column in rows else pl.lit(None, pl.Float64)

    table = rows.select(
        *(pl.lit(getattr(outcome, key), pl.String).alias(key) for key in ("run", "result", "name", "dataset")),
        *("id", "subset", "split", "image", "expression", "answer", predicted(prefix=""), *EDGES),
        pl.col("width", "height").cast(pl.Int64),
        iou=rounded(overlap),
        hit=hit,
        old_iou=rounded(old_overlap),
        old_hit=old_hit,
        reason="reason",
        space=pl.lit(space),
        kind=pl.lit(kind.name),
    )
    return table.hstack(rows.select("old_answer", predicted(prefix=OLD), "old_id", "other")) if is_paired else table
