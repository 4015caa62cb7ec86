"""The examples that a result answers: their images' sizes, their targets and their labels."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.datasets.images import image_at
from vlm_rescore.datasets.listed_targets import as_shapes
from vlm_rescore.grounding.boxes import EDGES, Boxes
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.stats.metrics import label_codes
from vlm_rescore.storage import image_names
from vlm_rescore.storage.location import Location

ASPECT_LIMITS = (0.7, 0.9, 1.1, 1.4)
ASPECTS = ("under 0.7", "0.7 to 0.9", "0.9 to 1.1", "1.1 to 1.4", "over 1.4")


@dataclass(frozen=True, eq=False)
class Examples:
    """A set of examples. Results that answer the same examples share one object, and all that it has cached."""

    table: pl.DataFrame
    """The columns id, subset, split, image, image_id, expression, width, height and `EDGES` (in pixels).

    `image_id` is COCO's, for a standard split. Screens may also have `element`, which is text or icon. For sets and
    spans, `targets` holds the edges of all targets of an example.
    """

    official_boxes: Boxes | None = None
    """The pixel boxes that vlm-evaluation moves into the model's frame. If None, scores are in image space."""
    dataset_root: Location | None = None
    """The folder that `image` is relative to, if the harness has one."""
    polygons: Mapping[int, Floats] = field(default_factory=dict)
    absent: Sequence[int] = ()
    units_if_unsized: Literal["pixels", "fractions"] | None = None
    """The units of the targets if no image's size is known. `Targets` describes this, `polygons` and `absent`."""
    has_size: Mask | None = None
    """Which examples have their image's real size, and not a placeholder. None means all of them."""

    @cached_property
    def targets(self) -> Targets:
        """The ground truth and the image sizes as arrays, for grading.

        `table` has a row for each example, with its image's size and its box in pixels (`EDGES`). Where examples have
        lists of boxes or time spans, those are in the column `targets`.
        """
        sizes = np.ascontiguousarray(self.table.select("width", "height").to_numpy().T, float)
        boxes = np.ascontiguousarray(self.table.select(EDGES).to_numpy().T, float)
        image_of_each_example = self.row_labels["cluster"]
        _, image_numbers = label_codes(image_of_each_example)
        target_lists = as_shapes(self.table["targets"]) if "targets" in self.table else None
        rows_without_target = np.array(self.absent, np.intp)
        return Targets(
            boxes=boxes,
            sizes=sizes,
            images=image_numbers,
            polygons=self.polygons,
            absent=rows_without_target,
            units_if_unsized=self.units_if_unsized,
            members=target_lists,
        )

    @cached_property
    def split(self) -> str | None:
        """The standard split that all examples belong to, or None."""
        splits = self.table["split"].unique()
        return splits[0] if len(splits) == 1 else None

    @cached_property
    def official_targets(self) -> Targets:
        """The targets of the official score: vlm-evaluation's own boxes if there are any, or else `targets`."""
        if self.official_boxes is None:
            return self.targets
        return Targets(self.official_boxes, self.targets.sizes, self.targets.images)

    @cached_property
    def row_labels(self) -> pl.DataFrame:
        """The columns that identify and group a result's stored rows.

        `cluster` is the image, by which standard errors are clustered. `aspect` is the band of its aspect ratio, since
        a wrong frame costs most on images that are far from square. It is null unless all image sizes are known.
        """
        table = self.table
        bands = np.digitize((table["width"] / table["height"]).to_numpy(), ASPECT_LIMITS)
        aspects = pl.Series(ASPECTS, dtype=pl.Enum(ASPECTS)).gather(bands)
        all_sizes_are_known = self.has_size is None
        return pl.DataFrame(
            {
                "id": table["id"],
                "subset": _as_enum(table["subset"]),
                "cluster": _as_enum(self._image_names),
                "split": _as_enum(table["split"]),
                "aspect": aspects if all_sizes_are_known else aspects.clear(table.height),
            }
        )

    @cached_property
    def _image_names(self) -> pl.Series:
        """The images' names without any login or URL signature, which must never be stored or shown."""
        return image_names.storable(self.table["image"])

    def image(self, row: int) -> str:
        """Return the path or URL of an example's image, or just its name if the dataset root is unknown."""
        name = str(self._image_names[row])
        return str(image_at(self.dataset_root, name)) if self.dataset_root else name

    @cached_property
    def stored(self) -> pl.DataFrame:
        """The table that the store keeps, with a row for each example: its labels, image, size and ground truth.

        The added column `object` identifies the example's target, whichever harness saved it. COCO's image id and the
        type of a screen's element (text or icon) are left out.
        """
        table = self.table.with_columns(self._image_names).with_columns(object=self._target_key())
        if self.has_size is not None:
            # Some sizes are only placeholders. `when` without `otherwise` turns those into null.
            is_real_size = pl.Series(self.has_size)
            table = table.with_columns(pl.when(is_real_size).then(pl.col("width", "height")))
        return table.drop("image_id", "element", strict=False)

    def _target_key(self) -> pl.Expr:
        """Return an expression for a text that identifies each example's target: its image, then its coordinates.

        The image is given by its COCO id, or else its name. A single box is given in whole percent of the image. A
        list of boxes or time spans (the column `targets`) is given sorted and to one decimal, in its own units,
        because a video's duration is not always known.
        """
        image = pl.coalesce(pl.col("image_id").cast(pl.String), "image")
        if "targets" in self.table:
            target_as_text = pl.element().list.eval(pl.element().round(1).cast(pl.String)).list.join(" ")
            list_as_text = pl.col("targets").list.eval(target_as_text).list.sort().list.join(", ")
            return pl.concat_str(image, list_as_text, separator=" ")
        edges_in_percent = [pl.lit(pl.Series(edge)) for edge in np.round(100 * self.targets.fractions).astype(int)]
        return pl.concat_str(image, *edges_in_percent, separator=" ")

    @cached_property
    def id(self) -> str:
        """A hash of the examples and their ground truth."""
        return hashlib.sha256(self.stored.drop("targets", strict=False).write_csv().encode()).hexdigest()[:24]

    @cached_property
    def example_sets(self) -> dict[str | None, str]:
        """A hash for each subset, and under None for all rows. It is equal where the same targets occur as often."""
        sets: dict[str | None, str] = {None: _hash_of_objects(self.stored)}
        for (subset,), rows in self.stored.group_by("subset"):
            sets[subset] = _hash_of_objects(rows)
        return sets


def _as_enum(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.Enum(labels.drop_nulls().unique().sort()))


def _hash_of_objects(rows: pl.DataFrame) -> str:
    objects = rows["object"].sort().str.join("\n").item()
    return hashlib.sha256(objects.encode()).hexdigest()[:12]
