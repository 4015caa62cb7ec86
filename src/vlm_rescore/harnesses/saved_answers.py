"""The one form in memory that every harness's files are read into."""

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
    """What a harness's own protocol compared. Each takes an answer to span the whole image."""

    predicted: Boxes
    truth: Boxes

    def of_rows(self, rows: Mask) -> HarnessBoxes:
        return HarnessBoxes(self.predicted[:, rows].copy(), self.truth[:, rows].copy())


class LoggedRows(NamedTuple):
    """Every row of a log, also those that are no example of their split. The published figures count them."""

    subsets: pl.Series
    boxes: HarnessBoxes


class ListedPredictions(NamedTuple):
    """A script's predictions where each is a list, written as answers."""

    kind: ListKind
    texts: pl.Series


@dataclass(frozen=True, eq=False)
class ScriptPredictions:
    """The boxes or points that a script saved, having parsed the model's text or combined several answers."""

    field: str
    numbers: Boxes
    """As they were written, and NaN where it has none. A point is a box of no size."""
    order: Order | None = None
    """As the field's name gives it."""
    truth_format: BoxFormat = BoxFormat()  # noqa: RUF009
    follow_stages: bool = False
    """Whether the file has the texts of several stages, of which these are the outcome."""
    listed: ListedPredictions | None = None
    """Where each is a list: all of it. `numbers` then has one item of each."""

    @cached_property
    def texts(self) -> pl.Series:
        if self.listed:
            return self.listed.texts
        edges = pl.DataFrame(self.numbers.T, EDGES, orient="row", nan_to_null=True)
        left, top, right, bottom = (pl.col(edge).round(4) for edge in EDGES)
        point, box = pl.format("[{}, {}]", left, top), pl.format("[{}, {}, {}, {}]", left, top, right, bottom)
        return edges.select(
            pl.when((left == right) & (top == bottom)).then(point).otherwise(box).fill_null("")
        ).to_series()

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.texts.to_list(), self.numbers)

    @cached_property
    def are_fractions(self) -> bool:
        largest = self.numbers.max(axis=0)
        return bool(np.count_nonzero(largest <= 1.5) > np.count_nonzero(largest > 1.5))

    @property
    def are_final(self) -> bool:
        """Whether they are surely not the model's own numbers. Pixels with decimals come from a script's arithmetic."""
        have_decimals = np.count_nonzero(self.numbers % 0.5 > 0) > np.count_nonzero(self.numbers > 0) / 10
        return self.follow_stages or bool(have_decimals and not self.are_fractions)

    @property
    def decodings(self) -> list[Decoding]:
        """The ways in which scripts save predictions: like the ground truth, or as the corners in pixels."""
        if self.listed and not self.listed.kind.has_frames:
            plain = self.listed.kind.plain_decodings()
            return [one for one in plain if (one.convention.scale == 1) == self.are_fractions][:1]
        scales = (
            [1]
            if self.are_fractions
            else [scale for scale in (self.truth_format.scale, "pixels") if scale and scale != 1]
        )
        orders: list[Order] = [self.order] if self.order else [self.truth_format.order or "xyxy", "xyxy"]
        names = dict.fromkeys(scale_name(scale, order) for scale in scales for order in orders)
        return [Decoding.named("resize-naive", name) for name in names]

    def of_rows(self, rows: Indices) -> ScriptPredictions:
        return replace(self, numbers=self.numbers[:, rows])


class ReportedScores(NamedTuple):
    """The per-row scores that a script or a harness saved."""

    hit: Mask
    overlap: Floats | None = None
    unread: Mask | None = None
    """The rows of which it says itself that it could not read them."""
    predictions: ScriptPredictions | None = None
    """What a harness scored, going by its protocol. Unlike a dump's, these never stand in for the answers."""

    def of_rows(self, rows: Indices) -> ReportedScores:
        return ReportedScores(
            self.hit[rows],
            None if self.overlap is None else self.overlap[rows],
            None if self.unread is None else self.unread[rows],
            self.predictions and self.predictions.of_rows(rows),
        )


class AmbiguousRows(NamedTuple):
    """Rows whose answers may belong to any of them. That is harmless if they are all graded alike."""

    rows: Sequence[int]
    otherwise: Refusal


@dataclass(frozen=True, kw_only=True)
class SavedAnswers:
    """A result's answers, each beside its example."""

    dataset: str
    examples: Examples
    texts: pl.Series
    answers: Answers
    """`as_answers` of the texts."""
    hints: DecodingHints
    script_predictions: ScriptPredictions | None = None
    has_text: bool = True
    """False where the answers are the script's predictions."""
    harness_boxes: HarnessBoxes | None = None
    """For each example, in fractions of its image. None where there is no earlier protocol."""
    logged_rows: LoggedRows | None = None
    reported: ReportedScores | None = None
    """Where there is no protocol to recompute, the old score is their mean."""
    published: Mapping[str, float] = field(default_factory=dict)
    """Where the answers' own file has the figures."""
    recomputed: Mapping[str, float] = field(default_factory=dict)
    """What those should be, going by `reported` on all of its rows."""
    schema: DumpSchema | None = None
    are_the_truth: bool = False
    missing_sizes: MissingSizes | None = None
    other_targets: OtherTargets | None = None
    own_ids: Sequence[str] | None = None
    """Where the result's ids are not those of the examples."""
    labels: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Any further columns by which the source may tell its examples apart, such as a category."""
    source_ids: pl.Series | None = None
    """Where we number the rows ourselves: what the file calls each, or null."""
    ambiguous_rows: Sequence[AmbiguousRows] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    may_be_a_copy: bool = False
    """Whether the harness copies an earlier evaluation's answers into a new one."""
    tags: Mapping[str, object] = field(default_factory=dict)
    partial: bool = False
    warnings: Sequence[ResultWarning] = ()
    doubt: Refusal | None = None
    """What blocks the result if its published figures cannot be reproduced."""

    def can_place(self, decoding: Decoding) -> bool:
        """Return whether the images' sizes are known, or cancel out under this decoding."""
        return self.missing_sizes is None or replace(self.examples.targets, unsized=self.missing_sizes.units).can_place(
            decoding
        )

    def with_predictions_as_answers(self) -> SavedAnswers:
        assert self.script_predictions
        return replace(
            self, texts=self.script_predictions.texts, answers=self.script_predictions.answers, has_text=False
        )

    def of_rows(self, rows: Indices) -> SavedAnswers:
        """Return some of the rows of a result with `other_targets`. Its examples are all a standard set's."""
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
        return self.own_ids[row] if self.own_ids else str(self.examples.table["id"][row])

    def row_of(self, example_id: str) -> int | None:
        if self.own_ids and example_id in self.own_ids:
            return self.own_ids.index(example_id)
        return self.examples.table["id"].index_of(example_id)


def as_answers(texts: pl.Series) -> Answers:
    """Polars finds the numbers of bare lists three times as fast as the core does."""
    is_bare = texts.str.contains(rf"\A{BARE_LIST}\z")
    numbers = np.full((4, len(texts)), np.nan)
    if is_bare.any():
        listed = texts.filter(is_bare).str.strip_chars("[]").str.split(", ").explode(empty_as_null=False)
        numbers[:, is_bare.arg_true().to_numpy()] = listed.cast(pl.Float64).to_numpy().reshape(-1, 4).T
    return Answers(texts.to_list(), numbers)
