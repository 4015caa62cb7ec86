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
_SHARE_OF_MISFITS = 0.005
_MOST_DECIMALS = 6


class RefcocoMatch(NamedTuple):
    """The format of the rows' boxes, and what the standard splits say about each row."""

    format: BoxFormat
    table: pl.DataFrame
    """For each row: image_id, width, height, `EDGES`, split, expressions and repeats, or nulls."""


def match_refcoco(rows: ExampleRows, numbers: Boxes) -> RefcocoMatch | None:
    """Match the rows, whose boxes are `numbers`, to RefCOCO's objects. Return None if fewer than half match.

    The match has the boxes' format, and a table of each row's image, box, split and counts of expressions.
    """
    row_count = rows.table.height
    form, candidates = _best_format(rows, numbers)  # A candidate pairs a `row` with an object that has its box.
    if candidates["row"].n_unique() < row_count / 2:
        return None
    # RefCOCO and RefCOCO+ share objects, so any candidate gives the image and box. The rest depends on the dataset.
    images_and_boxes = splits.agreed_values(candidates, row_count)
    in_dataset = _narrow_to_one_dataset(candidates, rows)
    split = splits.agreed_values(in_dataset, row_count)["split"]
    # `expressions` is how many the object has in its dataset, and `repeats` how many of those duplicate another.
    counts = in_dataset.group_by("row").agg(pl.max("expressions"), pl.max("repeats"))
    every_row = pl.DataFrame({"row": np.arange(row_count)})
    counts = every_row.join(counts, on="row", how="left", maintain_order="left").drop("row")
    return RefcocoMatch(form, images_and_boxes.with_columns(split).hstack(counts))


def _best_format(rows: ExampleRows, numbers: Boxes) -> tuple[BoxFormat, pl.DataFrame]:
    """Return the box format in which the most rows' `numbers` match a RefCOCO object, and the objects that match.

    A format that matches 90% of the rows ends the search.
    """
    by_format = {}
    for form in possible_formats(numbers, rows.declared):
        by_format[form] = _candidates(np.nan_to_num(numbers), form, rows.table)
        if by_format[form]["row"].n_unique() >= 0.9 * rows.table.height:
            break
    return max(by_format.items(), key=lambda pair: pair[1]["row"].n_unique())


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
    """Return the candidates that are in the dataset from which their row's subset most likely comes.

    A candidate pairs a `row` of the file with an object that has its box, in one dataset (`family`). RefCOCO and
    RefCOCO+ share their objects, so a row often has candidates in both. If that stays undecided, both are kept.
    """
    labels = rows.table.select("subset", "sample", "expression", key=pl.Series(rows.keys)).gather(candidates["row"])
    narrowed = []
    for (subset,), of_subset in candidates.hstack(labels).group_by("subset"):
        named = splits.family_named(subset) or splits.family_named(rows.name)
        families = _likeliest_families(of_subset, named)
        narrowed.append(of_subset.filter(pl.col("family").is_in(families)))
    return pl.concat(narrowed)


def _likeliest_families(candidates: pl.DataFrame, named: str | None) -> list[str]:
    """Return the datasets, such as RefCOCO+, from which one subset of a file's rows may come.

    A candidate pairs a `row` with an object that has its box, in one dataset (`family`). The datasets that have all
    the rows' boxes are possible. Among several, the counts of expressions decide, or else `named`, the dataset in the
    subset's or the file's name. `named` is also used if no dataset has all the boxes.
    """
    matched_rows = candidates["row"].n_unique()
    rows_by_family = dict(candidates.group_by("family").agg(pl.col("row").n_unique()).rows())
    with_all_boxes = [family for family, count in rows_by_family.items() if count == matched_rows]
    if len(with_all_boxes) > 1:
        objects = _count_times_asked(candidates)
        fitting = [family for family in with_all_boxes if _expression_counts_fit(objects.filter(family=family))]
        if len(fitting) == 1:
            return fitting
    if named and (named in with_all_boxes or not with_all_boxes):
        return [named]
    return with_all_boxes


def _count_times_asked(candidates: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each object of each split, with how many of a file's examples ask for it (`times_asked`).

    A candidate pairs a row of the file with an object that has its box. The object's `expressions` and `repeats`, which
    count its referring expressions in the dataset and the duplicates among them, are carried over.
    """
    if candidates["expression"].has_nulls():
        # Without their text, one object's examples may look alike. Each has one row for each sampled answer.
        times_asked = pl.len() / pl.col("sample").n_unique()
    else:
        times_asked = pl.col("key").n_unique()  # Rows with the same id, image, expression and box share a key.
    by_object = candidates.group_by("family", "split", *_OBJECT)
    return by_object.agg(pl.first("expressions", "repeats"), times_asked=times_asked)


def _expression_counts_fit(objects: pl.DataFrame) -> bool:
    """Return whether a file asks for nearly every object as often as one dataset has referring expressions for it.

    `objects` has a row for each object that the file asks for. It counts the file's examples (`times_asked`), the
    dataset's `expressions`, and the `repeats` among those. Asking too rarely matters only if the file covers whole
    splits, since it may otherwise be a sample.
    """
    too_often = pl.col("times_asked") > pl.col("expressions")
    too_rarely = pl.col("times_asked") < pl.col("expressions") - pl.col("repeats")
    split_sizes = (splits.size(split, objects_only=True) for split in objects["split"].unique())
    covers_whole_splits = objects.height == sum(split_sizes)
    misfits = objects.filter(too_often | (too_rarely & covers_whole_splits)).height
    return misfits < max(_FEWEST_MISFITS, _SHARE_OF_MISFITS * objects.height)
