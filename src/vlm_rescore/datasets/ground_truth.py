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
        cached, since many results have the same rows.
        """
        return self._selections.get(
            rows.tobytes(),
            lambda: Selection(self._examples(rows), self._missing_parts(rows, samples), self._other_targets(rows)),
        )

    def _examples(self, rows: Indices) -> Examples:
        """Return the examples at `rows`, with the rows of polygons and absent targets renumbered."""
        has_special_targets = self.polygons or self.absent
        positions = {row: position for position, row in enumerate(rows.tolist())} if has_special_targets else {}
        units_if_no_size_is_known = None if self.has_size.any() else self.units
        return Examples(
            self.table[rows],
            polygons={positions[row]: polygon for row, polygon in self.polygons.items() if row in positions},
            absent=[positions[row] for row in self.absent if row in positions],
            units_if_unsized=units_if_no_size_is_known,
            has_size=None if self.has_size.all() else self.has_size[rows],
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
        """Return the refusal to raise if decoding needs image sizes that some of `rows` lack, or None if none do."""
        without_size = rows[~self.has_size[rows]]
        if not len(without_size):
            return None
        file, line = example_rows.origins.file(without_size[0]), example_rows.origins.lines[without_size[0]]
        # For time spans, the size that is missing is the duration of the video.
        if example_rows.list_kind and not example_rows.list_kind.is_spatial:
            detail = f"the video's duration is unknown for {count(len(without_size), 'row')}, first on line {line}"
            remedy = "Fill it in, or add --column duration=FIELD"
            return MissingSizes(self.units, Skipped(Cause.NO_IMAGE_SIZE, file, detail, remedy))
        has_columns = all(example_rows.table[side].is_not_null().any() for side in SIDES)
        advice = "Fill in the width and height" if has_columns else "Add --column width=FIELD --column height=FIELD"
        if example_rows.list_kind:
            benchmark = example_rows.list_kind.benchmark
        else:
            benchmark = "points" if example_rows.are_clicks else "boxes"
        alternative = image_lookup.PROVIDE.format(benchmark)
        detail = f"the image's size is unknown for {count(len(without_size), 'row')}, first on line {line}"
        return MissingSizes(self.units, Skipped(Cause.NO_IMAGE_SIZE, file, detail, f"{advice}. Or: {alternative}"))

    def _other_targets(self, rows: Indices) -> OtherTargets | None:
        """Return all possible targets of the rows that match several ScreenSpot examples, or None if no row does.

        That happens to a row without a box whose instruction occurs several times in the set.
        """
        candidates = self.screens.candidates if self.screens else None
        if candidates is None or candidates.height == candidates["row"].n_unique():
            return None
        distinct = candidates.unique(["row", *SIDES, *EDGES], maintain_order=True)
        ambiguous = distinct.filter(pl.col("row").is_duplicated())
        # Keep only the targets of `rows`, and number each by its row's position in `rows`.
        positions = pl.DataFrame({"row": rows}).with_row_index("place")
        selected = ambiguous.join(positions, on="row", maintain_order="left")
        if selected.is_empty():
            return None
        boxes, sizes = (selected.select(names).to_numpy().T for names in (EDGES, SIDES))
        targets = Targets(boxes, sizes, images=np.arange(selected.height))
        return OtherTargets(rows=selected["place"].to_numpy().astype(np.intp), targets=targets)
