"""Attaching ground truth to rows: that of a standard set if they are its examples, and otherwise their own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Indices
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
from vlm_rescore.grounding.boxes import EDGES, Sizes
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.runs.results import ResultFiles

_STANDARD_COLUMNS = {
    **dict.fromkeys((*SIDES, *EDGES), pl.Float64()),
    **dict.fromkeys(("image_id", "expressions", "repeats"), pl.Int64()),
    "split": pl.String(),
}


def attach_ground_truth(rows: ExampleRows, result: ResultFiles) -> GroundTruth:
    """Return `find_ground_truth` of the rows of a harness's log. Logs with the same rows get the same object."""
    shapes = rows.shapes and (rows.shapes.numbers, rows.shapes.polygons)
    content = digest_of((rows.table.hash_rows().to_numpy(), shapes)), rows.declared, rows.are_clicks, rows.is_osworld
    return prepare_once((content, sources_of_truth(rows.name, result)), partial(find_ground_truth, rows, result))


def sources_of_truth(name: str, result: ResultFiles) -> Hashable:
    """Return all that `find_ground_truth` depends on besides the rows' content. `name` is as in `ExampleRows`."""
    named_sets = screenspot.set_named(name), splits.family_named(name), "coco" in name.lower()
    return named_sets, result.truth, result.image_folders, result.images_digest


def find_ground_truth(rows: ExampleRows, result: ResultFiles) -> GroundTruth:
    """Return each row's target, image size and labels, from a standard set if the rows are its examples."""
    if rows.list_kind and rows.shapes:
        return _from_lists(rows, rows.list_kind, rows.shapes, result)
    screens = match_screenspot(rows)
    return from_screenspot(rows, screens, result) if screens else _from_own_targets(rows, result)


def from_screenspot(rows: ExampleRows, screens: ScreenspotMatch, result: ResultFiles) -> GroundTruth:
    """Return the ground truth of rows that match a ScreenSpot set. A row that is not in the set keeps its own."""
    own, standard = rows.table, screens.first(rows.table.height)
    screenshots = screenspot.screenshots(own["image"])
    subsets = {name.casefold(): name for name in screens.candidates["subset"].unique()}
    own_subset = own["group"].fill_null(own["subset"]).str.to_lowercase().replace_strict(subsets, default=None)
    labels = own.select(
        "id",
        "expression",
        image=standard["image"].fill_null(own["image"]),
        subset=standard["subset"].fill_null(screenshots["subset"]).fill_null(own_subset.cast(pl.String)).fill_null(""),
        element=standard["element"].fill_null(own["element"]),
        split=pl.lit(screens.split if rows.are_clicks else None, pl.String),
        image_id=pl.lit(None, pl.Int64),
    )
    sizes = _image_sizes([standard, screenshots, own], own["image"], result)
    repeats = (standard["choices"].fill_null(1) - 1).to_numpy().astype(np.intp)
    truth = _with_targets(rows, labels, standard, sizes, screens.format, rows.keys, repeats)
    warnings: list[ResultWarning] = [] if screens.split else [ScreenSpotVersionUnknown()]
    if others := int(np.count_nonzero(truth.is_known & standard["number"].is_null().to_numpy())):
        warnings.append(RowsDifferFromSet(screens.split or "screenspot or screenspot_v2", others))
    return replace(truth, warnings=[*truth.warnings, *warnings], screens=screens)


def _from_own_targets(rows: ExampleRows, result: ResultFiles) -> GroundTruth:
    """Return the ground truth from the rows' own targets, replaced by RefCOCO's exact boxes where they match."""
    own, shapes, file = rows.table, rows.shapes, rows.origins.files[0]
    if shapes is None:
        detail = "it has no ground truth, and its rows are not those of a standard set"
        raise Skipped(Cause.NO_TRUTH, file, detail, image_lookup.PROVIDE_TARGETS)
    refcoco = match_refcoco(rows, shapes.numbers)
    standard = refcoco.table if refcoco else pl.DataFrame(schema=_STANDARD_COLUMNS).clear(own.height)
    sizes = _image_sizes([standard, own, screenspot.screenshots(own["image"])], own["image"], result)
    box_format = refcoco.format if refcoco else _infer_format(rows, shapes, sizes)
    labels = own.select(
        "id",
        "expression",
        "subset",
        standard["split"],
        standard["image_id"],
        own["image"].fill_null(standard["image_id"]),
    )
    warnings: list[ResultWarning] = []
    if rows.are_clicks:
        labels, warnings = _click_labels(labels, rows, shapes)
    elif refcoco and standard["split"].null_count() == own.height:
        warnings.append(SplitUnknown())
    if box_format.units in ("percent", "thousandths") and not (refcoco or rows.declared.units):
        warnings.append(TruthUnitsInferred(box_format.units))

    # Rows can be told apart by an id, or by an image and an expression. A standard set says how often it repeats one.
    is_named = own["expression"].is_not_null() & (own["image"].is_not_null() | standard["image_id"].is_not_null())
    # An id that several expressions share is an object's, and does not tell a repeated expression from the first.
    has_example_ids = own["own_id"].is_not_null() & (own.n_unique(["own_id", "image"]) == len(np.unique(rows.keys)))
    repeats = pl.select(
        pl.when(has_example_ids & own["expression"].is_not_null())
        .then(0)
        .when(is_named)
        .then(standard["repeats"].fill_null(0))
        .when(own["own_id"].is_not_null())
        .then((standard["expressions"] - 1).fill_null(0))
        .otherwise((standard["expressions"] - 1).fill_null(-1))
    ).to_series()
    objects = pl.DataFrame([own["subset"], own["own_id"], *standard.select("image_id", *EDGES)]).to_struct().hash()
    numbers = np.where(standard["left"].is_null(), -rows.keys, objects.rank("dense").to_numpy().astype(np.intp))
    truth = _with_targets(rows, labels, standard, sizes, box_format, numbers, repeats.to_numpy().astype(np.intp))
    return replace(truth, warnings=[*truth.warnings, *warnings])


def _from_lists(rows: ExampleRows, kind: ListKind, shapes: TrueShapes, result: ResultFiles) -> GroundTruth:
    """Return the ground truth of rows that each have a list of targets, such as sets of boxes or time spans."""
    own, members = rows.table, shapes.members
    assert members
    if kind.has_frames:
        coco = splits.objects().select("image_id", *SIDES).unique("image_id")
        ids = own["image"].cast(pl.Int64, strict=False) if "coco" in rows.name.lower() else None
        ids = splits.coco_ids(own["image"]) if ids is None or ids.has_nulls() else ids
        of_coco = ids.to_frame("image_id").join(coco, on="image_id", how="left", maintain_order="left")
        sizes = _image_sizes([own, of_coco], own["image"], result)
        box_format = _infer_format(rows, TrueShapes(members.boxes), sizes[:, members.rows])
    else:
        sizes, box_format = _durations(own["width"].to_numpy(), members)
    has_size = ~np.isnan(sizes[0] + sizes[1])
    sizes[:, ~has_size] = _placeholder_size(TrueShapes(members.boxes), box_format, sizes[:, has_size])
    if not kind.has_frames:
        sizes[1] = 1
    members = Shapes(box_format.in_pixels(members.boxes, sizes[:, members.rows]), members.counts)
    boxes = np.nan_to_num(members.at(kind.representatives(members)))
    table = own.select(
        "id",
        "expression",
        "subset",
        split=pl.lit(None, pl.String),
        image_id=pl.lit(None, pl.Int64),
        image=pl.col("image").fill_null("unnamed, on line " + pl.col("id").str.extract(r"\d+", 0)),
    ).with_columns(
        **dict(zip(EDGES, boxes, strict=True)),
        width=sizes[0],
        height=sizes[1],
        targets=as_lists(members.boxes.T, members.counts),
    )
    if kind.has_frames:
        each = table.select(SIDES)[members.rows].with_columns(**dict(zip(EDGES, members.boxes, strict=True)))
        _check_boxes_and_sizes(each, replace(rows, origins=rows.origins.of_rows(members.rows)))
    warnings: list[ResultWarning] = [] if has_size.any() else [SizesUnknown(kind.words.source)]
    if box_format.units in ("percent", "thousandths") and not rows.declared.units:
        warnings.append(TruthUnitsInferred(box_format.units))
    # Without ids, two rows can be the same query for the same span, as they are in Charades-STA.
    repeats = np.where(own["own_id"].is_null().to_numpy(), -1, 0)
    return GroundTruth(table, box_format, rows.keys, -rows.keys, repeats, has_size, warnings)


def _durations(declared: Floats, spans: Shapes) -> tuple[Sizes, BoxFormat]:
    """Return each video's duration as a size of (duration, 1), and the format of the ground-truth spans.

    If many spans end long after the declared duration, the field means something else, and the durations are unknown.
    """
    durations = np.where(np.isfinite(declared) & (declared > 0), declared, np.nan)
    if spans.boxes[2].max(initial=0) <= 1.5:
        return np.array([durations, np.ones_like(durations)]), BoxFormat("xyxy", "fractions")
    if np.mean(spans.boxes[2] > 1.5 * durations[spans.rows]) > 0.05:
        durations[:] = np.nan
    return np.array([durations, np.ones_like(durations)]), BoxFormat("xyxy", "pixels")


def _click_labels(
    labels: pl.DataFrame, rows: ExampleRows, shapes: TrueShapes
) -> tuple[pl.DataFrame, list[ResultWarning]]:
    """Return the labels with the subsets and splits that click benchmarks report, and any warnings.

    Clicks on RefCOCO's objects get no split, because their accuracy is not RefCOCO's.
    """
    own = rows.table
    warnings: list[ResultWarning] = [PointsOnBoxSet()] if labels["image_id"].is_not_null().any() else []
    labels = labels.with_columns(split=pl.lit(splits.OSWORLD_G if rows.is_osworld else None, pl.String))
    if rows.is_osworld:
        kinds = pl.Series(["bbox"] * own.height).scatter(list(shapes.polygons), "polygon")
        labels = labels.with_columns(subset=kinds.scatter(list(shapes.absent), "refusal"))
        return labels, warnings if shapes.absent else [*warnings, NoRefusalRows()]
    if not own["group"].has_nulls() and own["group"].n_unique() > 1 and (own["subset"] == "").all():
        labels = labels.with_columns(subset=own["group"])
    return (labels if own["element"].has_nulls() else labels.with_columns(own["element"])), warnings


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
    """Return the ground truth, with the boxes of `standard` where it has them and otherwise the rows' own.

    Unknown values in `sizes` are replaced, in place, by a placeholder.
    """
    shapes = rows.shapes or TrueShapes(np.full((4, labels.height), np.nan))
    has_size = ~np.isnan(sizes[0] + sizes[1])
    sizes[:, ~has_size] = _placeholder_size(shapes, box_format, sizes[:, has_size])
    boxes, polygons = box_format.in_pixels(shapes.numbers, sizes).copy(), {}
    for row, polygon in shapes.polygons.items():
        polygons[row] = polygon if box_format.scale is None else polygon / box_format.scale * sizes[:, [row]]
        boxes[:, row] = *polygons[row].min(axis=1), *polygons[row].max(axis=1)
    boxes[:, list(shapes.absent)] = 0
    edges = (standard[edge].fill_null(pl.Series(own, nan_to_null=True)) for edge, own in zip(EDGES, boxes, strict=True))
    table = labels.with_columns(*edges, width=sizes[0], height=sizes[1])
    _check_boxes_and_sizes(table, rows)
    # Standard errors are clustered by image. Without a name, only rows with the same target are known to share one.
    unnamed = pl.concat_str(pl.lit("unnamed, with a target at"), pl.col(EDGES).round(1), separator=" ")
    table = table.with_columns(pl.col("image").fill_null(unnamed))
    warnings = [*shapes.warnings, *([] if has_size.any() else [SizesUnknown()])]
    return GroundTruth(table, box_format, rows.keys, objects, repeats, has_size, warnings, polygons, shapes.absent)


def _placeholder_size(shapes: TrueShapes, box_format: BoxFormat, standard: Sizes) -> float:
    """Return a side to use for images of unknown size. It holds every target, with room for answers that miss."""
    largest = max([np.nanmax(shapes.numbers, initial=1), *(polygon.max() for polygon in shapes.polygons.values())])
    return 1000.0 if box_format.scale else float(np.ceil(max(2 * largest, standard.max(initial=0))))


def _check_boxes_and_sizes(table: pl.DataFrame, rows: ExampleRows) -> None:
    """Refuse the first row whose box is reversed, or whose image size is invalid or too small for its box."""
    left, top, right, bottom, width, height = map(pl.col, (*EDGES, *SIDES))
    is_a_size = (width > 0) & (height > 0) & (width % 1 == 0) & (height % 1 == 0)
    holds_box = (right <= (1 + OVERHANG) * width) & (bottom <= (1 + OVERHANG) * height)
    faults = table.select(box=(left > right) | (top > bottom), size=~(is_a_size & holds_box)).fill_null(False)
    for row in faults["box"].arg_true()[:1]:
        box = list(table.select(EDGES).row(row))
        remedy = "Give left, top, right and bottom, in the same units on every line."
        raise rows.origins.refusal(Cause.BAD_TRUE_BOX, row, f"the box {box} has its corners reversed", remedy)
    for row in faults["size"].arg_true()[:1]:
        image_width, image_height, *box = table.select(*SIDES, *EDGES).row(row)
        edges = ", ".join(f"{edge:g}" for edge in box) if None not in box else "unknown"
        detail = f"the image is {image_width:g} by {image_height:g} pixels, and the box is [{edges}]"
        remedy = "Give the width and height of the original image, in whole pixels, on every line."
        raise rows.origins.refusal(Cause.BAD_IMAGE_SIZE, row, detail, remedy)
