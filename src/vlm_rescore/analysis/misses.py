"""Classifies wrong answers by the kind of miss. All boxes here are in pixels of the original image."""

from __future__ import annotations

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Mask
from vlm_rescore.datasets import splits
from vlm_rescore.grounding.boxes import EDGES, Boxes, iou
from vlm_rescore.grounding.grading import NO_ANSWER, TargetKind
from vlm_rescore.grounding.kinds import KINDS

IN_ORDER = tuple(dict.fromkeys(miss for kind in KINDS.values() for miss in kind.misses))
_SAME_OBJECT = 0.5
"""The IoU from which a prediction counts as being on an object."""


def kinds_of_misses(
    kind: TargetKind, examples: pl.DataFrame, predicted: pl.Series, hits: pl.Series, objects: pl.DataFrame
) -> pl.Series:
    """Return the kind of miss of each example, or null for a hit.

    `kind` is the type of target, such as a box or a point, and defines the ways to miss. `examples` has a row for each
    example, with its image, the image's size and the target's edges. `predicted` has each example's [x1, y1, x2, y2] or
    [x, y], or null if it has no prediction. `objects` has the image and edges of every known object.
    """
    truth, sizes = examples.select(EDGES).to_numpy().T, examples.select("width", "height").to_numpy().T
    # The first four numbers of a doubled list are a box unchanged, or a point as the box [x, y, x, y].
    doubled = predicted.list.concat(predicted)
    boxes = np.array([doubled.list.get(edge).cast(pl.Float64).to_numpy() for edge in range(4)])
    is_another_object = _is_another_object(examples["image"], boxes, truth, objects)
    misses = kind.kinds_of_misses(boxes, truth, sizes, is_another_object)
    names = pl.when(predicted.is_null()).then(pl.lit(NO_ANSWER)).otherwise(pl.Series(misses, dtype=pl.String))
    return pl.select(pl.when(~hits).then(names)).to_series()


def annotated_objects(truth: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each known object on a result's images, with its image and the edges of its box.

    `truth` has a row for each example, with its image, split and target box. The known objects are these targets and,
    for examples of a standard RefCOCO split, all objects that those splits annotate on the same COCO image.
    """
    refcoco_examples = truth.filter(pl.col("split").is_in(splits.SPLITS))
    # For these examples, the column `object` is a text with the image's COCO id and then the target's box.
    coco_id = pl.col("object").str.extract(r"^(\d+) ").cast(pl.Int64)
    coco_images = refcoco_examples.select("image", image_id=coco_id).unique()
    refcoco_objects = coco_images.join(splits.objects(), on="image_id")
    targets = truth.select("image", pl.col(EDGES).cast(pl.Float64))
    return pl.concat([targets, refcoco_objects.select("image", *EDGES)]).unique()


def _is_another_object(images: pl.Series, predicted: Boxes, truth: Boxes, objects: pl.DataFrame) -> Mask:
    """Return, for each example, whether the prediction is on an annotated object other than the target."""
    pairs = images.to_frame("image").with_row_index("row").join(objects, on="image")
    rows, others = pairs["row"].to_numpy(), pairs.select(EDGES).to_numpy().T
    is_the_target = iou(others, truth[:, rows]) >= 0.9  # two sources may round the same box differently
    matching_rows = rows[(iou(others, predicted[:, rows]) >= _SAME_OBJECT) & ~is_the_target]
    return np.isin(np.arange(len(images)), matching_rows)
