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

    A row is an expression with a box in fractions or, if `by_object`, an object with a box in pixels. A box in pixels
    must match to within 0.001 pixels. If no row matches, the rows become examples outside any standard split.
    """
    rows = rows.select(COLUMNS).drop("answer")
    matches = splits.candidates(boxes, 0.001 if by_object else splits.FLOAT_ERROR, in_pixels=by_object)
    logged = rows.select("subset", image_id=splits.coco_ids(rows["image"])).gather(matches["row"])
    has_same_image = (logged["image_id"] == matches["image_id"]).fill_null(True)
    matches = matches.filter((logged["subset"] == matches["split"]) & has_same_image)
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


def _coverage_warnings(table: pl.DataFrame, *, by_object: bool) -> list[ResultWarning]:
    """Return warnings about rows that are outside their split, and about parts of a split that are missing."""
    warnings: list[ResultWarning] = []
    for split, inside, rows in table.group_by("subset", maintain_order=True).agg(pl.sum("is_example"), pl.len()).rows():
        if inside < rows:
            warnings.append(RowsOutsideSplit(split, rows - inside, rows))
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
