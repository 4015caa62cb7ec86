"""The ground truth of a file's rows, before repeated rows are left out. `truth_matching` finds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.examples import PartOfSplit
from vlm_rescore.core.words import count
from vlm_rescore.datasets import image_lookup
from vlm_rescore.datasets.box_formats import BoxFormat
from vlm_rescore.datasets.coverage import missing_parts
from vlm_rescore.datasets.example_rows import ExampleRows
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.datasets.screenspot_matching import ScreenspotMatch
from vlm_rescore.grounding.boxes import EDGES
from vlm_rescore.grounding.memo import Memo
from vlm_rescore.grounding.targets import Targets

_MOST_SELECTIONS = 4
"""Which repeats are left out depends on the answers, so each result could select other rows."""
SIDES = ("width", "height")


class MissingSizes(NamedTuple):
    """Says that the sizes of some images are unknown."""

    units: Literal["pixels", "fractions"]
    """The units of the ground truth. Answers in the same units can be graded without a size."""
    refusal: Refusal
    """The refusal to raise if the result's decoding does need the sizes."""


class OtherTargets(NamedTuple):
    """All possible targets of the rows that could be any of several examples. `rows` has each target's row."""

    rows: Indices
    targets: Targets


class Selection(NamedTuple):
    """The rows of a `GroundTruth` that count, once repeats are left out."""

    examples: Examples
    missing_parts: Sequence[PartOfSplit]
    other_targets: OtherTargets | None


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The ground truth of every row that was read, repeats included."""

    table: pl.DataFrame
    """The columns of `Examples.table`. The edges are null for a row whose target is unknown."""
    format: BoxFormat
    """The format in which the rows write their boxes."""
    keys: Indices
    """A number for each row, which is equal for rows that ask for the same example."""
    objects: Indices
    """A number for each row, which is equal for rows that refer to the same object of a standard set."""
    allowed_repeats: Indices
    """How often the standard set itself repeats an expression for that object. Negative if rows have no identity."""
    has_size: Mask
    """Which rows have their image's real size. The others have a placeholder."""
    warnings: Sequence[ResultWarning] = ()
    polygons: Mapping[int, Floats] = field(default_factory=dict)
    absent: Sequence[int] = ()
    screens: ScreenspotMatch | None = None
    _selections: Memo = field(default_factory=lambda: Memo(_MOST_SELECTIONS), init=False)

    @cached_property
    def is_known(self) -> Mask:
        """Which rows have a target."""
        return self.table["left"].is_not_null().to_numpy()

    @property
    def units(self) -> Literal["pixels", "fractions"]:
        return "fractions" if self.format.scale else "pixels"

    def select(self, rows: Indices, samples: pl.Series) -> Selection:
        """Return the examples at `rows`, with warnings of incomplete splits and the possible targets of ambiguous rows.

        `samples` has each row's sample number, for models that answered an example several times. The return value is
        cached, since many results have the same rows. The cache's key can omit `samples`, which is a column of the
        table that this ground truth was made from.
        """
        return self._selections.get(
            rows.tobytes(),
            lambda: Selection(self._examples(rows), self._missing_parts(rows, samples), self._other_targets(rows)),
        )

    def _examples(self, rows: Indices) -> Examples:
        """Return the examples at `rows`, with their targets and what is known of their images' sizes."""
        # `polygons` and `absent` (the targets that are not in their image) hold row numbers, which must be renumbered.
        needs_renumbering = self.polygons or self.absent
        positions = {row: position for position, row in enumerate(rows.tolist())} if needs_renumbering else {}
        # Without any image size, answers can still be graded if they are in the ground truth's own units.
        units_if_no_size_is_known = None if self.has_size.any() else self.units
        return Examples(
            self.table[rows],
            polygons={positions[row]: polygon for row, polygon in self.polygons.items() if row in positions},
            absent=[positions[row] for row in self.absent if row in positions],
            units_if_unsized=units_if_no_size_is_known,
            has_size=None if self.has_size.all() else self.has_size[rows],  # None means that every size is known.
        )

    def _missing_parts(self, rows: Indices, samples: pl.Series) -> list[PartOfSplit]:
        """Return a warning for each standard split that the rows cover only in part.

        `samples` has each row's sample number, for models that answered an example several times. Only the rows with
        the commonest number are counted.
        """
        if samples.n_unique() > 1:
            sample_of_row = samples.gather(rows).fill_null("")
            commonest_sample = sample_of_row.mode().min()
            rows = rows[(sample_of_row == commonest_sample).to_numpy()]
        # A match with ScreenSpot has no split if the rows fit both of its versions, so the warning names both.
        if self.screens and self.screens.split is None and len(rows) < self.screens.size:
            return [PartOfSplit("screenspot or screenspot_v2", len(rows), self.screens.size)]
        return missing_parts(self.table["split"].gather(rows))

    def missing_sizes(self, rows: Indices, example_rows: ExampleRows) -> MissingSizes | None:
        """Return a record of the missing sizes (of images, or durations of videos), or None if all `rows` have one.

        The record holds a refusal, which is raised later only if the decoding turns out to need the sizes.
        `example_rows` are all the rows as they were read from the user's file.
        """
        without_size = rows[~self.has_size[rows]]
        if not len(without_size):
            return None
        file, line = example_rows.origins.file(without_size[0]), example_rows.origins.lines[without_size[0]]
        target_lists = example_rows.list_kind  # This is set if each example has a list of boxes or of time spans.
        are_time_spans = target_lists and not target_lists.is_spatial
        if are_time_spans:
            unknown, remedy = "the video's duration", "Fill it in, or add --column duration=FIELD"
        else:
            unknown, remedy = "the image's size", _how_to_give_image_sizes(example_rows)
        detail = f"{unknown} is unknown for {count(len(without_size), 'row')}, first on line {line}"
        return MissingSizes(self.units, Skipped(Cause.NO_IMAGE_SIZE, file, detail, remedy))

    def _other_targets(self, rows: Indices) -> OtherTargets | None:
        """Return all possible targets of the rows that match several ScreenSpot examples, or None if no row does.

        That happens to a row without a box whose instruction occurs several times in the set.
        """
        if not self.screens:
            return None
        # This table has one line for each pair of a file's row and a ScreenSpot example that it may be. Its columns
        # include the number of that `row`, the image's width and height (SIDES) and the target's box (EDGES).
        candidates = self.screens.candidates
        each_row_has_one_match = candidates.height == candidates["row"].n_unique()
        if each_row_has_one_match:
            return None
        distinct = candidates.unique(["row", *SIDES, *EDGES], maintain_order=True)
        ambiguous = distinct.filter(pl.col("row").is_duplicated())
        # Keep only the targets of `rows`, and number each by its row's position in `rows`.
        positions = pl.DataFrame({"row": rows}).with_row_index("position")
        selected = ambiguous.join(positions, on="row", maintain_order="left")
        if selected.is_empty():
            return None
        boxes, sizes = selected.select(EDGES).to_numpy().T, selected.select(SIDES).to_numpy().T
        targets = Targets(boxes, sizes, images=np.arange(selected.height))
        return OtherTargets(rows=selected["position"].to_numpy().astype(np.intp), targets=targets)


def _how_to_give_image_sizes(example_rows: ExampleRows) -> str:
    """Return the remedy for rows without image sizes: put them in the file, or provide them for the benchmark."""
    has_columns = all(example_rows.table[side].is_not_null().any() for side in SIDES)
    advice = "Fill in the width and height" if has_columns else "Add --column width=FIELD --column height=FIELD"
    if example_rows.list_kind:  # Each example has a list of targets, and such lists have their own benchmark.
        benchmark = example_rows.list_kind.benchmark
    else:
        benchmark = "points" if example_rows.are_clicks else "boxes"
    return f"{advice}. Or: {image_lookup.PROVIDE.format(benchmark)}"
