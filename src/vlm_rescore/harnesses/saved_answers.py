"""`SavedAnswers`, the common form in memory that the files of every harness are read into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.datasets.box_formats import BoxFormat
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.datasets.ground_truth import MissingSizes, OtherTargets
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.boxes import EDGES, Boxes, Order
from vlm_rescore.grounding.conventions import scale_name
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.plain_replies import BARE_LIST
from vlm_rescore.runs.declarations import DecodingHints
from vlm_rescore.runs.dump_schema import DumpSchema


class HarnessBoxes(NamedTuple):
    """The boxes that a harness's own scoring compared, in fractions of the whole image."""

    predicted: Boxes
    truth: Boxes

    def of_rows(self, rows: Mask) -> HarnessBoxes:
        return HarnessBoxes(self.predicted[:, rows].copy(), self.truth[:, rows].copy())


class LoggedRows(NamedTuple):
    """All rows of a log, including those outside their standard split, which its reported scores count."""

    subsets: pl.Series
    boxes: HarnessBoxes


class ListedPredictions(NamedTuple):
    """A script's predictions for sets or spans, each written as the text of an answer."""

    kind: ListKind
    texts: pl.Series
    answers: Answers


@dataclass(frozen=True, eq=False)
class ScriptPredictions:
    """The boxes or points that a script saved, having parsed the model's text or combined several answers."""

    field: str
    """The name of the dump's field that holds them."""
    numbers: Boxes
    """The numbers as written, and NaN for a row without any. A point is a box of no size."""
    order: Order | None = None
    """The order of the numbers, if the field's name declares it."""
    truth_format: BoxFormat = BoxFormat()  # noqa: RUF009
    follow_stages: bool = False
    """Whether the file has the texts of several stages of a method, whose final result these are."""
    listed: ListedPredictions | None = None
    """All items of each prediction, for sets and spans. `numbers` then has only one item of each."""

    @cached_property
    def texts(self) -> pl.Series:
        """Each prediction written as an answer, such as `[10, 20]`."""
        if self.listed:  # Sets of boxes and time spans already have their texts.
            return self.listed.texts
        edges = pl.DataFrame(self.numbers.T, EDGES, orient="row", nan_to_null=True)
        left, top, right, bottom = (pl.col(edge).round(4) for edge in EDGES)
        point, box = pl.format("[{}, {}]", left, top), pl.format("[{}, {}, {}, {}]", left, top, right, bottom)
        return edges.select(
            pl.when((left == right) & (top == bottom)).then(point).otherwise(box).fill_null("")
        ).to_series()

    @cached_property
    def answers(self) -> Answers:
        return self.listed.answers if self.listed else Answers(self.texts.to_list(), self.numbers)

    @cached_property
    def are_fractions(self) -> bool:
        """Whether most predictions have no number above 1.5."""
        largest = self.numbers.max(axis=0)
        return bool(np.count_nonzero(largest <= 1.5) > np.count_nonzero(largest > 1.5))

    @property
    def are_final(self) -> bool:
        """Whether the script has certainly converted its predictions, so that they are not the model's own numbers.

        That is so if they result from a method with several stages, or if they are pixels with decimals. Models write
        whole pixels, so decimals come from a script's arithmetic.
        """
        # Halves do not count as decimals. There must be other decimals in over a tenth of the positive numbers.
        have_decimals = np.count_nonzero(self.numbers % 0.5 > 0) > np.count_nonzero(self.numbers > 0) / 10
        return self.follow_stages or bool(have_decimals and not self.are_fractions)

    @property
    def decodings(self) -> list[Decoding]:
        """The formats in which the script may have saved its predictions, as decodings on the whole image.

        Predictions that look like fractions are taken as such. For others, the ground truth's scale and pixels are both
        possible. Unless their coordinate order is declared, the ground truth's order and xyxy are both possible.
        """
        if self.listed and not self.listed.kind.is_spatial:
            # These are time spans. They get the first usual unit that agrees on whether the numbers are fractions.
            for unit in self.listed.kind.plain_decodings():
                is_in_fractions = unit.convention.scale == 1
                if is_in_fractions == self.are_fractions:
                    return [unit]
            return []
        # A scale of 1 means fractions. Only the predictions' own numbers can select it.
        scales = [scale for scale in (self.truth_format.scale, "pixels") if scale and scale != 1]
        if self.are_fractions:
            scales = [1]
        orders: list[Order] = [self.order] if self.order else [self.truth_format.order or "xyxy", "xyxy"]
        names = dict.fromkeys(scale_name(scale, order) for scale in scales for order in orders)
        return [Decoding.named("resize-naive", name) for name in names]

    def of_rows(self, rows: Indices) -> ScriptPredictions:
        return replace(self, numbers=self.numbers[:, rows])


class ReportedScores(NamedTuple):
    """The per-row scores that a script or a harness saved."""

    hit: Mask
    overlap: Floats | None = None
    """Each row's IoU, if it was saved."""
    unread: Mask | None = None
    """The rows whose answers the script says that it could not parse."""
    predictions: ScriptPredictions | None = None
    """The predictions that a harness scored. Unlike a dump's, these are never scored in place of the answers."""

    def of_rows(self, rows: Indices) -> ReportedScores:
        return ReportedScores(
            self.hit[rows],
            None if self.overlap is None else self.overlap[rows],
            None if self.unread is None else self.unread[rows],
            self.predictions and self.predictions.of_rows(rows),
        )


class AmbiguousRows(NamedTuple):
    """Rows whose answers cannot be assigned to their examples. `otherwise` is raised unless they score alike."""

    rows: Sequence[int]
    otherwise: Refusal


@dataclass(frozen=True, kw_only=True)
class SavedAnswers:
    """A result's answers, in the same order as their examples."""

    dataset: str
    examples: Examples
    texts: pl.Series
    answers: Answers
    """The texts, ready for parsing."""
    hints: DecodingHints
    script_predictions: ScriptPredictions | None = None
    has_text: bool = True
    """False if the script's predictions stand in for the model's text."""
    harness_boxes: HarnessBoxes | None = None
    """What the harness compared for each example, or None if its scoring cannot be redone."""
    logged_rows: LoggedRows | None = None
    reported: ReportedScores | None = None
    """The per-row scores in the file. Without `harness_boxes`, their mean is the old score."""
    published: Mapping[str, float] = field(default_factory=dict)
    """The overall scores that the answers' own file reports, by metric."""
    recomputed: Mapping[str, float] = field(default_factory=dict)
    """The same scores, recomputed from the per-row scores of all rows."""
    schema: DumpSchema | None = None
    are_the_truth: bool = False
    """Whether the answers equal the ground truth, as in training data."""
    missing_sizes: MissingSizes | None = None
    other_targets: OtherTargets | None = None
    own_ids: Sequence[str] | None = None
    """The ids in the result's files, if they differ from those of the examples."""
    labels: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Further columns by which the examples can be grouped, such as a category."""
    source_ids: pl.Series | None = None
    """The id that the file gives each row, or null, if the examples' ids are row numbers."""
    ambiguous_rows: Sequence[AmbiguousRows] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    may_be_a_copy: bool = False
    """Whether the harness may have copied these answers from an earlier evaluation."""
    tags: Mapping[str, object] = field(default_factory=dict)
    partial: bool = False
    warnings: Sequence[ResultWarning] = ()
    mismatch: Refusal | None = None
    """A sign that the files may not belong together. It is raised unless the reported scores are reproduced."""

    def can_place(self, decoding: Decoding) -> bool:
        """Return whether answers in this decoding can be compared with the ground truth.

        They can if all image sizes are known, or if the decoding needs no size to give the ground truth's units.
        """
        if self.missing_sizes is None:
            return True
        targets_without_sizes = replace(self.examples.targets, units_if_unsized=self.missing_sizes.units)
        return targets_without_sizes.can_place(decoding)

    def with_predictions_as_answers(self) -> SavedAnswers:
        """Return the same result, with the script's predictions in place of the model's text."""
        assert self.script_predictions
        return replace(
            self, texts=self.script_predictions.texts, answers=self.script_predictions.answers, has_text=False
        )

    def of_rows(self, rows: Indices) -> SavedAnswers:
        """Return only some rows, marked as partial.

        This is valid only for a standard set such as RefCOCO, as it keeps nothing of the examples but their table.
        """
        texts = self.texts.gather(rows)
        return replace(
            self,
            examples=Examples(self.examples.table[rows]),
            texts=texts,
            answers=as_answers(texts),
            script_predictions=self.script_predictions and self.script_predictions.of_rows(rows),
            reported=self.reported and self.reported.of_rows(rows),
            partial=True,
        )

    def id_of(self, row: int) -> str:
        """Return the id that a user knows a row by."""
        return self.own_ids[row] if self.own_ids else str(self.examples.table["id"][row])

    def row_of(self, example_id: str) -> int | None:
        """Return the position of the example with this id in the result's files or else the dataset, or None."""
        if self.own_ids and example_id in self.own_ids:
            return self.own_ids.index(example_id)
        return self.examples.table["id"].index_of(example_id)


def as_answers(texts: pl.Series, as_list: list[str] | None = None) -> Answers:
    """Return the texts as `Answers`. Bare lists of numbers are parsed here, as Polars does that faster.

    A caller that has the same texts in a list can pass it, which saves a copy.
    """
    is_bare = texts.str.contains(rf"\A{BARE_LIST}\z")
    numbers = np.full((4, len(texts)), np.nan)
    if is_bare.any():
        listed = texts.filter(is_bare).str.strip_chars("[]").str.split(", ").explode(empty_as_null=False)
        numbers[:, is_bare.arg_true().to_numpy()] = listed.cast(pl.Float64).to_numpy().reshape(-1, 4).T
    return Answers(as_list or texts.to_list(), numbers)
