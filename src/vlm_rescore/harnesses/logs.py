"""The code that the logs of lmms-eval and VLMEvalKit share. Their rows name a split, but have no image size."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Mask
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.examples import NonstandardBoxes, RowsOutsideSplit
from vlm_rescore.core.words import count
from vlm_rescore.datasets import image_lookup, splits
from vlm_rescore.datasets.coverage import missing_parts
from vlm_rescore.datasets.example_rows import Origins
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.grounding.boxes import EDGES, Boxes, as_pixels
from vlm_rescore.harnesses import repeats
from vlm_rescore.runs.results import ResultFiles

COLUMNS = ("id", "subset", "image", "expression", "answer")


class LoggedExamples(NamedTuple):
    """The examples that a log's rows were matched to."""

    examples: Examples
    is_example: Mask
    """Whether each row is an example. The other rows are outside the standard split that they name."""
    warnings: list[ResultWarning]

    @property
    def is_partial(self) -> bool:
        """Return whether the log covers only a part of its split."""
        return any(warning.makes_result_partial for warning in self.warnings)


def captured_numbers(texts: pl.Series, pattern: str) -> Boxes:
    """Return the four numbers that a harness's own pattern captures in each text, or NaN where it does not match."""
    groups = texts.str.extract_groups(pattern).struct.unnest().cast(pl.Float64, strict=False)
    return groups.to_numpy(writable=True).T


def drop_repeats(rows: pl.DataFrame, result: ResultFiles) -> tuple[pl.DataFrame, list[ResultWarning]]:
    """Return one row for each id. A log that was appended to has some twice."""
    origins = Origins.of_one_file(result.predictions[0], range(1, rows.height + 1))
    distinct, warnings = repeats.distinct_by_id(rows["id"], rows["answer"], origins, result)
    return rows[distinct] if len(distinct) < rows.height else rows, warnings


def find_examples(rows: pl.DataFrame, boxes: Boxes, result: ResultFiles, *, by_object: bool = False) -> LoggedExamples:
    """Match each row, by its ground truth box, to an example of the standard split that its subset names.

    `rows` has the log's `COLUMNS`, and `boxes` has the box of each row. A row is an expression with a box in fractions
    or, if `by_object`, an object with a box in pixels. If no row matches, the rows become examples outside any standard
    split.
    """
    rows = rows.select(COLUMNS).drop("answer")
    matches = _matching_objects(rows, boxes, in_pixels=by_object)  # `matches["row"]` is a position in `rows`.
    if matches.is_empty():
        return _nonstandard_examples(rows, boxes, result, in_pixels=by_object)

    # A row gets the image id, image size, box and split on which all its matches agree, and null where they differ.
    table = rows.drop("image").hstack(splits.agreed_values(matches, rows.height))
    # An object has one row if `by_object`, and otherwise one for each of its expressions in the split.
    # A harness's data may list an object twice, and the extra rows are not examples.
    rows_per_object = 1 if by_object else matches["expressions"]
    times_allowed = pl.Series([0] * rows.height).scatter(matches["row"], rows_per_object)
    times_before = pl.int_range(pl.len()).over("split", "image_id", *EDGES)
    has_box_and_size = pl.col("left").is_not_null() & pl.col("width").is_not_null()
    table = table.with_columns(is_example=has_box_and_size & (times_before < pl.lit(times_allowed)))

    coco_name = pl.format("COCO_train2014_{}.jpg", pl.col("image_id").cast(pl.String).str.zfill(12))
    examples = table.filter("is_example").with_columns(image=coco_name.fill_null(pl.format("row {}", "id")))
    warnings = _coverage_warnings(table, by_object=by_object)
    return LoggedExamples(Examples(examples.drop("is_example")), table["is_example"].to_numpy(), warnings)


def _matching_objects(rows: pl.DataFrame, boxes: Boxes, *, in_pixels: bool) -> pl.DataFrame:
    """Return the standard objects that have the box of a log's row, and are in the split that its `subset` names.

    If the row's `image` has a COCO id, the object must be on that image. The result has one row for each match, with
    the position of the log's `row` and the object's image id, image size, box, split and number of `expressions`.
    """
    tolerance = 0.001 if in_pixels else splits.FLOAT_ERROR
    matches = splits.candidates(boxes, tolerance, in_pixels=in_pixels)
    log_row_of_match = rows.select("subset", image_id=splits.coco_ids(rows["image"])).gather(matches["row"])
    has_same_image = (log_row_of_match["image_id"] == matches["image_id"]).fill_null(True)
    return matches.filter((log_row_of_match["subset"] == matches["split"]) & has_same_image)


def _coverage_warnings(table: pl.DataFrame, *, by_object: bool) -> list[ResultWarning]:
    """Return warnings about rows that are outside their split, and about parts of a split that are missing.

    `table` has the log's rows. `subset` is the split that a row names, and `is_example` is whether it was found there.
    With `by_object`, a row is an object, and otherwise an expression.
    """
    warnings: list[ResultWarning] = []
    counts_by_split = table.group_by("subset", maintain_order=True).agg(pl.sum("is_example"), pl.len())
    for split, rows_found, all_rows in counts_by_split.rows():
        if rows_found < all_rows:
            warnings.append(RowsOutsideSplit(split, all_rows - rows_found, all_rows))
    gaps = missing_parts(table.filter("is_example")["subset"], by_object=by_object)
    # One missing example is tolerated, as matching by box cannot tell apart two boxes that each cover a whole image.
    gaps_of_several_examples = (gap for gap in gaps if gap.size - gap.examples > 1)
    return [*warnings, *gaps_of_several_examples]


def _nonstandard_examples(rows: pl.DataFrame, boxes: Boxes, result: ResultFiles, *, in_pixels: bool) -> LoggedExamples:
    """Return examples for rows that are in no standard split, with image sizes from the dataset root."""
    sizes = image_lookup.sizes_of(rows["image"], result)
    if without_size := sizes["width"].null_count():
        unknown_rows = count(without_size, "row")
        detail = (
            f"its boxes are not in a standard split that it names, and the image size is unknown for {unknown_rows}"
        )
        raise Skipped(Cause.NO_TRUTH, result.predictions[0], detail, image_lookup.PROVIDE.format("refcoco"))
    pixels = boxes if in_pixels else as_pixels(boxes, sizes.to_numpy().T)
    unknown = pl.lit(None, pl.String)
    table = rows.hstack(sizes).hstack(pl.DataFrame(dict(zip(EDGES, pixels, strict=True))))
    table = table.with_columns(pl.format("{}_nonstandard", "subset"), split=unknown, image_id=unknown)
    return LoggedExamples(Examples(table), np.ones(rows.height, bool), [NonstandardBoxes()])
