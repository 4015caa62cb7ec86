"""Attaching ground truth to rows: that of a standard set if they are its examples, and otherwise their own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.decoding import PointsOnBoxSet
from vlm_rescore.core.warnings.examples import (
    NoRefusalRows,
    RowsDifferFromSet,
    ScreenSpotVersionUnknown,
    SizesUnknown,
    SplitUnknown,
    TruthUnitsInferred,
)
from vlm_rescore.datasets import image_lookup, screenspot, splits
from vlm_rescore.datasets.box_formats import OVERHANG, BoxFormat, fitting_formats
from vlm_rescore.datasets.example_rows import ExampleRows
from vlm_rescore.datasets.example_sets import digest_of, prepare_once
from vlm_rescore.datasets.ground_truth import SIDES, GroundTruth
from vlm_rescore.datasets.listed_targets import as_lists
from vlm_rescore.datasets.refcoco_matching import match_refcoco
from vlm_rescore.datasets.screenspot_matching import ScreenspotMatch, match_screenspot
from vlm_rescore.datasets.true_shapes import TrueShapes
from vlm_rescore.grounding.boxes import EDGES, Boxes, Sizes
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.runs.results import ResultFiles

_STANDARD_COLUMNS = {
    **dict.fromkeys((*SIDES, *EDGES), pl.Float64()),
    **dict.fromkeys(("image_id", "expressions", "repeats"), pl.Int64()),
    "split": pl.String(),
}
_ANY_NUMBER_OF_REPEATS = -1
"""The `allowed_repeats` of a row that nothing identifies. Only whole runs of such rows count as duplicates."""


def attach_ground_truth(rows: ExampleRows, result: ResultFiles) -> GroundTruth:
    """Return the ground truth of the rows of a harness's log. It is cached, so logs with equal rows share it."""
    rows_digest = digest_of((rows.table.hash_rows().to_numpy(), rows.shapes))
    content = rows_digest, rows.declared, rows.are_clicks, rows.is_osworld
    cache_key = content, sources_of_truth(rows.name, result)
    return prepare_once(cache_key, partial(find_ground_truth, rows, result))


def sources_of_truth(name: str, result: ResultFiles) -> Hashable:
    """Return all that `find_ground_truth` depends on besides the rows' content, for use in a cache key.

    `name` is text that may name the rows' standard set, such as the end of their file's path.
    """
    named_sets = screenspot.set_named(name), splits.family_named(name), "coco" in name.lower()
    return named_sets, result.truth, result.image_folders, result.images_digest


def find_ground_truth(rows: ExampleRows, result: ResultFiles) -> GroundTruth:
    """Return each row's target, image size and labels, from a standard set if the rows are its examples."""
    if rows.list_kind and rows.shapes:
        return _from_lists(rows, rows.list_kind, rows.shapes, result)
    screens = match_screenspot(rows)
    return from_screenspot(rows, screens, result) if screens else _from_own_targets(rows, result)


def from_screenspot(rows: ExampleRows, screens: ScreenspotMatch, result: ResultFiles) -> GroundTruth:
    """Return the ground truth of rows that match a ScreenSpot set. A row outside the set keeps its own target."""
    in_file = rows.table
    standard = screens.first(in_file.height)  # For each row, its example in the set, or nulls if it matches none.
    screenshots = screenspot.screenshots(in_file["image"])  # For each row, its screenshot's size and subset, or nulls.
    file_subset = _subsets_named_in_file(in_file, known_subsets=screens.candidates["subset"])
    labels = in_file.select(
        "id",
        "expression",
        image=standard["image"].fill_null(in_file["image"]),
        subset=standard["subset"].fill_null(screenshots["subset"]).fill_null(file_subset).fill_null(""),
        element=standard["element"].fill_null(in_file["element"]),
        split=pl.lit(screens.split if rows.are_clicks else None, pl.String),
        image_id=pl.lit(None, pl.Int64),
    )
    sizes = _image_sizes([standard, screenshots, in_file], in_file["image"], result)
    # `choices` is how many examples a row matches. It may occur once for each, without counting as a duplicate.
    repeats = (standard["choices"].fill_null(1) - 1).to_numpy().astype(np.intp)
    truth = _with_targets(rows, labels, standard, sizes, screens.format, objects=rows.keys, repeats=repeats)
    warnings: list[ResultWarning] = [] if screens.split else [ScreenSpotVersionUnknown()]
    has_target, is_outside_set = truth.is_known, standard["number"].is_null().to_numpy()
    if unmatched := int(np.count_nonzero(has_target & is_outside_set)):
        warnings.append(RowsDifferFromSet(screens.split or "screenspot or screenspot_v2", unmatched))
    return replace(truth, warnings=[*truth.warnings, *warnings], screens=screens)


def _subsets_named_in_file(in_file: pl.DataFrame, known_subsets: pl.Series) -> pl.Series:
    """Return each row's `group` or else its `subset`, spelled as in `known_subsets`. Any other name becomes null."""
    spellings = {name.casefold(): name for name in known_subsets.unique()}
    names = in_file["group"].fill_null(in_file["subset"]).str.to_lowercase()
    return names.replace_strict(spellings, default=None).cast(pl.String)


def _from_own_targets(rows: ExampleRows, result: ResultFiles) -> GroundTruth:
    """Return the ground truth from the rows' own targets, replaced by RefCOCO's exact boxes where they match."""
    in_file, shapes, file = rows.table, rows.shapes, rows.origins.files[0]
    if shapes is None:
        detail = "it has no ground truth, and its rows are not those of a standard set"
        raise Skipped(Cause.NO_TRUTH, file, detail, image_lookup.PROVIDE_TARGETS)
    refcoco = match_refcoco(rows, shapes.numbers)
    # `standard` has what RefCOCO says about each row, or nulls.
    standard = refcoco.table if refcoco else pl.DataFrame(schema=_STANDARD_COLUMNS).clear(in_file.height)
    sizes = _image_sizes([standard, in_file, screenspot.screenshots(in_file["image"])], in_file["image"], result)
    box_format = refcoco.format if refcoco else _infer_format(rows, shapes, sizes)
    labels = in_file.select(
        "id",
        "expression",
        "subset",
        standard["split"],
        standard["image_id"],
        in_file["image"].fill_null(standard["image_id"]),
    )
    warnings: list[ResultWarning] = []
    if rows.are_clicks:
        labels, warnings = _click_labels(labels, rows, shapes)
    elif refcoco and standard["split"].null_count() == in_file.height:
        warnings.append(SplitUnknown())
    are_units_inferred = not (refcoco or rows.declared.units)
    if are_units_inferred and box_format.units in ("percent", "thousandths"):
        warnings.append(TruthUnitsInferred(box_format.units))

    repeats = _allowed_repeats(rows, standard)
    truth = _with_targets(rows, labels, standard, sizes, box_format, _object_numbers(rows, standard), repeats)
    return replace(truth, warnings=[*truth.warnings, *warnings])


def _allowed_repeats(rows: ExampleRows, standard: pl.DataFrame) -> Indices:
    """Return, for each row, how many extra copies of it the file may hold before further ones count as duplicates.

    `standard` has two counts for each row's RefCOCO object: its `expressions`, and the `repeats` among them, which have
    the same words as another. Both are null for a row outside RefCOCO.
    """
    table = rows.table
    has_id = table["own_id"].is_not_null()  # `own_id` is the id that the file gives the row.
    has_expression = table["expression"].is_not_null()
    has_image = table["image"].is_not_null() | standard["image_id"].is_not_null()
    # If there are fewer ids than distinct rows, the ids stand for objects, each of which has several examples.
    distinct_rows = len(np.unique(rows.keys))
    is_one_id_per_example = table.n_unique(["own_id", "image"]) == distinct_rows
    other_expressions = standard["expressions"] - 1
    repeats = (
        # The id identifies the example, so every copy is a duplicate.
        pl.when(has_id & is_one_id_per_example & has_expression)
        .then(0)
        # The expression and the image identify the example, except where RefCOCO itself repeats an expression.
        .when(has_expression & has_image)
        .then(standard["repeats"].fill_null(0))
        # The other rows lack an expression or an image, so all of a RefCOCO object's expressions may look the same.
        # Outside RefCOCO, such a row may occur only once if it has an id, and any number of times if it has none.
        .when(has_id)
        .then(other_expressions.fill_null(0))
        .otherwise(other_expressions.fill_null(_ANY_NUMBER_OF_REPEATS))
    )
    return pl.select(repeats).to_series().to_numpy().astype(np.intp)


def _object_numbers(rows: ExampleRows, standard: pl.DataFrame) -> Indices:
    """Return a number for each row, which is equal for rows with the same RefCOCO object, subset and id in the file.

    `standard` has each row's RefCOCO image and box, or nulls. A row outside RefCOCO gets the negated number of its
    example (`rows.keys`), which no RefCOCO object has.
    """
    identity = pl.DataFrame([rows.table["subset"], rows.table["own_id"], *standard.select("image_id", *EDGES)])
    numbers = identity.to_struct().hash().rank("dense").to_numpy().astype(np.intp)
    return np.where(standard["left"].is_null(), -rows.keys, numbers)


def _from_lists(rows: ExampleRows, kind: ListKind, shapes: TrueShapes, result: ResultFiles) -> GroundTruth:
    """Return the ground truth of rows that each have a list of targets, such as sets of boxes or time spans.

    `shapes.members` holds all the targets. Each row of the table gets its list of them, and also one of them as its
    box, which the audit of the decoding uses. That box is zeros if the list is empty.
    """
    in_file = rows.table
    assert shapes.members
    targets, box_format, sizes, has_size = _lists_in_pixels(rows, kind, shapes.members, result)
    boxes = np.nan_to_num(targets.at(kind.representatives(targets)))
    line_number = pl.col("id").str.extract(r"\d+", group_index=0)
    table = in_file.select(
        "id",
        "expression",
        "subset",
        split=pl.lit(None, pl.String),
        image_id=pl.lit(None, pl.Int64),
        image=pl.col("image").fill_null("unnamed, on line " + line_number),
    ).with_columns(
        **dict(zip(EDGES, boxes, strict=True)),
        width=sizes[0],
        height=sizes[1],
        targets=as_lists(targets.boxes.T, targets.counts),
    )
    if kind.is_spatial:  # The targets are in images, and are not time spans.
        _check_listed_boxes(targets, table.select(SIDES), rows)
    warnings: list[ResultWarning] = [] if has_size.any() else [SizesUnknown(kind.words.source)]
    if box_format.units in ("percent", "thousandths") and not rows.declared.units:
        warnings.append(TruthUnitsInferred(box_format.units))
    # A row with an id may occur only once. Without ids, equal rows can be separate examples, as in Charades-STA.
    allowed_repeats = np.where(in_file["own_id"].is_null().to_numpy(), _ANY_NUMBER_OF_REPEATS, 0)
    objects = -rows.keys  # `keys` numbers the distinct examples. A negative number marks an object in no standard set.
    return GroundTruth(table, box_format, rows.keys, objects, allowed_repeats, has_size, warnings)


def _check_listed_boxes(targets: Shapes, image_sizes: pl.DataFrame, rows: ExampleRows) -> None:
    """Check every box in the rows' lists against its row's image size. A refusal names the row that has the box."""
    row_of_each_box = targets.rows
    one_row_per_box = image_sizes[row_of_each_box].with_columns(**dict(zip(EDGES, targets.boxes, strict=True)))
    _check_boxes_and_sizes(one_row_per_box, replace(rows, origins=rows.origins.of_rows(row_of_each_box)))


def _lists_in_pixels(
    rows: ExampleRows, kind: ListKind, written: Shapes, result: ResultFiles
) -> tuple[Shapes, BoxFormat, Sizes, Mask]:
    """Return the `written` targets in pixels, the format they were in, each row's size, and which sizes are known.

    An unknown size is replaced by a placeholder. For a time span, the size is (duration, 1) and seconds are its pixels.
    """
    in_file, are_spans = rows.table, not kind.is_spatial
    if are_spans:
        sizes, box_format = _durations(in_file["width"].to_numpy(), written)
    else:
        sizes = _image_sizes([in_file, _coco_sizes(rows)], in_file["image"], result)
        box_format = _infer_format(rows, TrueShapes(written.boxes), sizes[:, written.rows])
    has_size = ~np.isnan(sizes[0] + sizes[1])
    sizes[:, ~has_size] = _placeholder_size(TrueShapes(written.boxes), box_format, sizes[:, has_size])
    if are_spans:
        sizes[1] = 1  # A span is a box of height 1, even where the duration is a placeholder.
    targets = Shapes(box_format.in_pixels(written.boxes, sizes[:, written.rows]), written.counts)
    return targets, box_format, sizes, has_size


def _coco_sizes(rows: ExampleRows) -> pl.DataFrame:
    """Return the size of each row's image if RefCOCO has it. Bare numbers are COCO ids only if the path says COCO."""
    images = rows.table["image"]
    ids = images.cast(pl.Int64, strict=False) if "coco" in rows.name.lower() else None
    if ids is None or ids.has_nulls():
        ids = splits.coco_ids(images)
    sizes = splits.objects().select("image_id", *SIDES).unique("image_id")
    return ids.to_frame("image_id").join(sizes, on="image_id", how="left", maintain_order="left")


def _durations(declared: Floats, spans: Shapes) -> tuple[Sizes, BoxFormat]:
    """Return each video's duration as a size of (duration, 1), and the format of the ground-truth spans.

    Spans are in fractions of the video or in seconds. If they are in seconds and over 5% end long after their video's
    `declared` duration, those values cannot be the videos' durations, so every duration is returned as NaN.
    """
    durations = np.where(np.isfinite(declared) & (declared > 0), declared, np.nan)
    ends = spans.boxes[2]
    are_fractions = ends.max(initial=0) <= 1.5  # Otherwise they are seconds, which take the place of pixels.
    if are_fractions:
        return np.array([durations, np.ones_like(durations)]), BoxFormat("xyxy", "fractions")
    ends_long_after = ends > 1.5 * durations[spans.rows]
    if np.mean(ends_long_after) > 0.05:
        durations[:] = np.nan
    return np.array([durations, np.ones_like(durations)]), BoxFormat("xyxy", "pixels")


def _click_labels(
    labels: pl.DataFrame, rows: ExampleRows, shapes: TrueShapes
) -> tuple[pl.DataFrame, list[ResultWarning]]:
    """Return `labels`, which has a row for each example, with the columns that click scores are grouped by.

    Only OSWorld-G's rows get a split. Clicks on RefCOCO's objects lose theirs and get a warning, because their accuracy
    is not RefCOCO's. OSWorld-G gets a warning if it lacks the rows whose target is absent.
    """
    in_file = rows.table
    has_refcoco_objects = labels["image_id"].is_not_null().any()
    warnings: list[ResultWarning] = [PointsOnBoxSet()] if has_refcoco_objects else []
    labels = labels.with_columns(split=pl.lit(splits.OSWORLD_G if rows.is_osworld else None, pl.String))
    if rows.is_osworld:
        # OSWorld-G's subsets are the kinds of target. In a `refusal` row there is none, and the model should decline.
        kinds = pl.Series(["bbox"] * in_file.height).scatter(list(shapes.polygons), "polygon")
        labels = labels.with_columns(subset=kinds.scatter(list(shapes.absent), "refusal"))
        return labels, warnings if shapes.absent else [*warnings, NoRefusalRows()]
    # If the file names no subsets but puts every row in one of several groups, those serve as the subsets.
    has_groups = not in_file["group"].has_nulls() and in_file["group"].n_unique() > 1
    if has_groups and (in_file["subset"] == "").all():
        labels = labels.with_columns(subset=in_file["group"])
    # `element` says whether the target is text or an icon. It is used only if every row has it.
    if not in_file["element"].has_nulls():
        labels = labels.with_columns(in_file["element"])
    return labels, warnings


def _image_sizes(sources: Sequence[pl.DataFrame], images: pl.Series, result: ResultFiles) -> Sizes:
    """Return each image's size from the first of `sources` that has it, else from the user's files, else NaN.

    Callers put a standard set first, because some scripts save the size of the resized image.
    """
    sizes = pl.select(pl.coalesce([source[side] for source in sources]) for side in SIDES)
    if any(sizes[side].has_nulls() for side in SIDES) and (result.truth or result.image_folders):
        given = image_lookup.sizes_of(images, result)
        sizes = pl.DataFrame([sizes[side].fill_null(given[side]) for side in SIDES])
    return sizes.to_numpy(writable=True).T


def _infer_format(rows: ExampleRows, shapes: TrueShapes, sizes: Sizes) -> BoxFormat:
    """Return the format of the rows' boxes, or refuse if several formats fit."""
    formats = fitting_formats(shapes.numbers, sizes, rows.declared)
    if len(formats) > 1:
        detail = f"its ground-truth boxes could be {' or '.join(map(str, formats))}"
        columns = " or ".join(f"--column box_{box_format.order}_{box_format.units}=FIELD" for box_format in formats)
        raise Skipped(Cause.AMBIGUOUS_TRUTH, rows.origins.files[0], detail, f"Choose the format with {columns}")
    return formats[0]


def _with_targets(
    rows: ExampleRows,
    labels: pl.DataFrame,
    standard: pl.DataFrame,
    sizes: Sizes,
    box_format: BoxFormat,
    objects: Indices,
    repeats: Indices,
) -> GroundTruth:
    """Return the ground truth, made by adding each row's box in pixels and its image size to `labels`.

    Args:
        rows: The file's rows. A row's own target is used only if `standard` has none for it.
        labels: Each row's id, expression, image, subset and split.
        standard: Each row's example in a standard set, or nulls.
        sizes: Each row's image size. Unknown ones are NaN, and are replaced in place by a placeholder.
        box_format: The format of the rows' own targets.
        objects: A number for each row, which is equal for rows about the same object.
        repeats: For each row, how many extra copies of it are allowed before further ones count as duplicates.
    """
    shapes = rows.shapes or TrueShapes(np.full((4, labels.height), np.nan))
    has_size = ~np.isnan(sizes[0] + sizes[1])
    sizes[:, ~has_size] = _placeholder_size(shapes, box_format, sizes[:, has_size])
    boxes, polygons = _shapes_in_pixels(shapes, box_format, sizes)
    file_edges = dict(zip(EDGES, boxes, strict=True))
    edges = (standard[edge].fill_null(pl.Series(file_edges[edge], nan_to_null=True)) for edge in EDGES)
    table = labels.with_columns(*edges, width=sizes[0], height=sizes[1])
    _check_boxes_and_sizes(table, rows)
    # Standard errors are clustered by image. Without a name, only rows with the same target are known to share one.
    unnamed = pl.concat_str(pl.lit("unnamed, with a target at"), pl.col(EDGES).round(1), separator=" ")
    table = table.with_columns(pl.col("image").fill_null(unnamed))
    warnings = [*shapes.warnings, *([] if has_size.any() else [SizesUnknown()])]
    return GroundTruth(table, box_format, rows.keys, objects, repeats, has_size, warnings, polygons, shapes.absent)


def _shapes_in_pixels(shapes: TrueShapes, box_format: BoxFormat, sizes: Sizes) -> tuple[Boxes, dict[int, Floats]]:
    """Return each row's box, and the polygons by row, in pixels.

    A polygon's row gets its bounding box, and a row whose target is absent from the image gets four zeros.
    """
    boxes = box_format.in_pixels(shapes.numbers, sizes).copy()
    whole_side = box_format.scale  # It is 100 for percentages, for example, and None for pixels.
    polygons = {}
    for row, polygon in shapes.polygons.items():
        polygons[row] = polygon if whole_side is None else polygon / whole_side * sizes[:, [row]]
        boxes[:, row] = *polygons[row].min(axis=1), *polygons[row].max(axis=1)
    boxes[:, list(shapes.absent)] = 0
    return boxes, polygons


def _placeholder_size(shapes: TrueShapes, box_format: BoxFormat, known_sizes: Sizes) -> float:
    """Return a side to use for images of unknown size. It holds every target, with room for answers that miss."""
    if box_format.scale:
        return 1000.0  # Targets in relative coordinates fit an image of any size.
    largest = max([np.nanmax(shapes.numbers, initial=1), *(polygon.max() for polygon in shapes.polygons.values())])
    return float(np.ceil(max(2 * largest, known_sizes.max(initial=0))))


def _check_boxes_and_sizes(table: pl.DataFrame, rows: ExampleRows) -> None:
    """Refuse the first row whose box is reversed, or whose image size is invalid or too small for its box."""
    left, top, right, bottom, width, height = map(pl.col, (*EDGES, *SIDES))
    is_a_size = (width > 0) & (height > 0) & (width % 1 == 0) & (height % 1 == 0)
    holds_box = (right <= (1 + OVERHANG) * width) & (bottom <= (1 + OVERHANG) * height)
    faults = table.select(box=(left > right) | (top > bottom), size=~(is_a_size & holds_box)).fill_null(False)
    if faults["box"].any():
        row = faults["box"].arg_true()[0]
        box = list(table.select(EDGES).row(row))
        remedy = "Give left, top, right and bottom, in the same units on every line."
        raise rows.origins.refusal(Cause.BAD_TRUE_BOX, row, f"the box {box} has its corners reversed", remedy)
    if faults["size"].any():
        row = faults["size"].arg_true()[0]
        image_width, image_height, *box = table.select(*SIDES, *EDGES).row(row)
        edges = ", ".join(f"{edge:g}" for edge in box) if None not in box else "unknown"
        detail = f"the image is {image_width:g} by {image_height:g} pixels, and the box is [{edges}]"
        remedy = "Give the width and height of the original image, in whole pixels, on every line."
        raise rows.origins.refusal(Cause.BAD_IMAGE_SIZE, row, detail, remedy)
