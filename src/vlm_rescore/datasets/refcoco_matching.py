"""Recognizing rows as examples of RefCOCO's standard splits, by their ground-truth boxes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.datasets import splits
from vlm_rescore.datasets.box_formats import BoxFormat, possible_formats
from vlm_rescore.datasets.example_rows import ExampleRows
from vlm_rescore.grounding.boxes import EDGES, Boxes

_OBJECT = ("image_id", *EDGES)
_FEWEST_MISFITS = 3
_MOST_DECIMALS = 6


class RefcocoMatch(NamedTuple):
    """The format of the rows' boxes, and what the standard splits say about each row."""

    format: BoxFormat
    table: pl.DataFrame
    """For each row: image_id, width, height, `EDGES`, split, expressions and repeats, or nulls."""


def match_refcoco(rows: ExampleRows, numbers: Boxes) -> RefcocoMatch | None:
    """Match the rows, whose boxes are `numbers`, to RefCOCO's objects. Return None if fewer than half match."""
    by_format, row_count = {}, rows.table.height
    # The box format that matches the most rows is used. One that matches 90% ends the search.
    for form in possible_formats(numbers, rows.declared):
        by_format[form] = _candidates(np.nan_to_num(numbers), form, rows.table)
        if by_format[form]["row"].n_unique() >= 0.9 * row_count:
            break
    form, candidates = max(by_format.items(), key=lambda pair: pair[1]["row"].n_unique())
    if candidates["row"].n_unique() < row_count / 2:
        return None
    narrowed = _narrow_to_one_dataset(candidates, rows)
    # `expressions` is how many the object has in its dataset, and `repeats` how many of those duplicate another.
    counts = narrowed.group_by("row").agg(pl.max("expressions"), pl.max("repeats"))
    counts = pl.DataFrame({"row": np.arange(row_count)}).join(counts, on="row", how="left", maintain_order="left")
    # RefCOCO and RefCOCO+ share their objects. All candidates give the image and box, but one dataset gives the split.
    images_and_boxes = splits.agreed_values(candidates, row_count)
    table = images_and_boxes.with_columns(splits.agreed_values(narrowed, row_count)["split"])
    return RefcocoMatch(form, table.hstack(counts.drop("row")))


def _candidates(numbers: Boxes, form: BoxFormat, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the RefCOCO objects that each row may be, judging by its box (`numbers`) and its image's name.

    COCO ids are read from names in COCO's style. If every name is a bare number, those numbers are tried as ids too,
    although they may be the lab's own. The ids under which more rows match are used.
    """
    bare_ids, named_ids = rows["image"].cast(pl.Int64, strict=False), splits.coco_ids(rows["image"])
    possible_ids = [named_ids] if bare_ids.has_nulls() else [bare_ids, named_ids]
    return max((_matches(numbers, form, ids) for ids in possible_ids), key=lambda matches: matches["row"].n_unique())


def _matches(numbers: Boxes, form: BoxFormat, ids: pl.Series) -> pl.DataFrame:
    """Return the RefCOCO objects whose boxes equal the rows' boxes, allowing for rounding.

    If `ids` has a COCO id for every row, a box matches only on that image. Otherwise it may match on any image.
    """
    # `least_tolerance` allows for the precision of the stored boxes. From `coarse_tolerance` on, rounding is coarse.
    if form.scale:
        least_tolerance, coarse_tolerance = splits.FLOAT_ERROR, 0.0011  # In fractions of a side.
    else:
        least_tolerance, coarse_tolerance = 0.011, 2.1  # In pixels.
    tolerance = _rounding_error(numbers, form) / (form.scale or 1) + least_tolerance
    image_ids = None if ids.has_nulls() else ids
    if image_ids is None and tolerance >= coarse_tolerance:
        # Across all images, such a tolerance would match many objects, so the allowance for rounding is dropped.
        tolerance = least_tolerance
    boxes = form.as_xyxy(numbers) / (form.scale or 1)
    return splits.candidates(boxes, tolerance, in_pixels=form.scale is None, image_ids=image_ids)


def _rounding_error(numbers: Boxes, form: BoxFormat) -> float:
    """Return how far rounding may have moved an edge.

    Whole numbers may have been truncated, and in xywh the far edge is the sum of two rounded numbers.
    """

    def are_rounded_to(digits: int) -> bool:
        return bool(np.abs(numbers - numbers.round(digits)).max() < 1e-7)  # The margin is for floating-point error.

    decimals = next(filter(are_rounded_to, range(_MOST_DECIMALS)), _MOST_DECIMALS)
    of_a_number = 1.0 if decimals == 0 else 0.5 * 10.0**-decimals
    return of_a_number if form.order == "xyxy" else 2 * of_a_number


def _narrow_to_one_dataset(candidates: pl.DataFrame, rows: ExampleRows) -> pl.DataFrame:
    """Return the candidates of each subset that belong to one dataset. RefCOCO and RefCOCO+ share their objects.

    The dataset is the one whose counts of expressions for each object fit the rows, or else the one that the subset or
    the file's path names. Otherwise every dataset (`family`) that has all the subset's boxes is kept.
    """
    labels = rows.table.select("subset", "sample", "expression", key=pl.Series(rows.keys)).gather(candidates["row"])
    narrowed = []
    for (subset,), of_subset in candidates.hstack(labels).group_by("subset"):
        rows_by_family = dict(of_subset.group_by("family").agg(pl.col("row").n_unique()).rows())
        families = [family for family, count in rows_by_family.items() if count == of_subset["row"].n_unique()]
        named = splits.family_named(subset) or splits.family_named(rows.name)
        if len(families) > 1 and (by_counts := _family_by_counts(of_subset, families)):
            families = [by_counts]
        elif named and (named in families or not families):
            families = [named]
        narrowed.append(of_subset.filter(pl.col("family").is_in(families)))
    return pl.concat(narrowed)


def _family_by_counts(candidates: pl.DataFrame, families: list[str]) -> str | None:
    """Return the only dataset in `families`, such as RefCOCO+, whose counts of expressions fit the rows, or None.

    An object misfits if the rows ask for it more often than it has expressions. If the rows cover whole splits, it also
    misfits if they ask less often than it has distinct expressions. A few misfits are tolerated.
    """
    if candidates["expression"].has_nulls():
        times_asked = pl.len() / pl.col("sample").n_unique()  # An example has a row for each sampled answer.
    else:
        times_asked = pl.col("key").n_unique()  # Rows of the same example have the same key.
    by_object = candidates.group_by("family", "split", *_OBJECT)
    objects = by_object.agg(pl.first("expressions", "repeats"), times_asked=times_asked)
    too_often = pl.col("times_asked") > pl.col("expressions")
    too_rarely = pl.col("times_asked") < pl.col("expressions") - pl.col("repeats")
    fitting = []
    for family in families:
        of_family = objects.filter(family=family)
        split_sizes = (splits.size(split, objects_only=True) for split in of_family["split"].unique())
        covers_whole_splits = of_family.height == sum(split_sizes)
        misfits = of_family.filter(too_often | (too_rarely & covers_whole_splits)).height
        if misfits < max(_FEWEST_MISFITS, 0.005 * of_family.height):
            fitting.append(family)
    return fitting[0] if len(fitting) == 1 else None
