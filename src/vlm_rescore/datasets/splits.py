"""The standard RefCOCO splits, which ship with the package (see CREDIT), and looking up examples by box."""

from __future__ import annotations

import re
from functools import cache
from importlib import resources

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.datasets import screenspot
from vlm_rescore.grounding.boxes import EDGES, Boxes, as_fractions

SPLITS = (
    "refcoco_val",
    "refcoco_testA",
    "refcoco_testB",
    "refcoco+_val",
    "refcoco+_testA",
    "refcoco+_testB",
    "refcocog_val",
    "refcocog_test",
)
OSWORLD_G = "osworld_g"
"""The name of OSWorld-G's split. Its ground truth does not ship with the package."""
_EXAMPLES_IN_OSWORLD_G = 564
IN_ORDER = (*SPLITS, *screenspot.SETS, OSWORLD_G)
"""All standard splits, in the order in which papers list them."""
FLOAT_ERROR = 1.5e-6
"""The largest error in a fraction of a side that has been through 32-bit floats or six decimals."""

_PAPER_NAMES = {
    "refcoco": "RefCOCO",
    "refcoco+": "RefCOCO+",
    "refcocog": "RefCOCOg",
    "screenspot": "ScreenSpot",
    "screenspot_v2": "ScreenSpot-v2",
    "screenspot_pro": "ScreenSpot-Pro",
    OSWORLD_G: "OSWorld-G",
}
_FAMILY = r"refcoco[-_ ]?(\+|plus|p(?![a-z])|g(?![a-z]))?"


def family_named(text: str) -> str | None:
    """Return `refcoco`, `refcoco+` or `refcocog` for the last mention of one in `text`, or None."""
    suffixes = re.findall(_FAMILY, text.lower())  # what follows each `refcoco`: nothing, `g`, `+`, `plus` or `p`
    if not suffixes:
        return None
    return f"refcoco{suffixes[-1]}" if suffixes[-1] in ("", "g") else "refcoco+"


def split_named(text: str) -> str | None:
    """Return the standard split at the end of a name such as `RefCOCO+ test-A`, or None."""
    part = re.search(r"(val|test[-_ ]?[ab]?)$", text.strip().lower())
    if part is None:
        return None
    wanted = f"{family_named(text)}_{re.sub('[-_ ]', '', part[1])}"
    return next((split for split in SPLITS if split.lower() == wanted), None)


def split_mentioned(name: str) -> str | None:
    """Return the standard split anywhere in a file name such as `rec_refcocog_val_ours.json`, or None."""
    mention = re.search(rf"{_FAMILY}[-_. ]*(?:val|test[-_ ]?[ab]?)(?![a-z])", name.lower())
    return split_named(mention[0]) if mention else None


def coco_ids(images: pl.Series) -> pl.Series:
    """Return the COCO id in each name such as `COCO_train2014_000000580957_2.jpg`, and null for other names."""
    pattern = r"(?:^|[/\\])(?:COCO_[a-z]+2014_)?([0-9]{12})(?:_[0-9]+)?(?:\.jpe?g)?$"
    return images.cast(pl.String).str.extract(pattern).cast(pl.Int64)


@cache
def objects() -> pl.DataFrame:
    """Return a row for each object of each split: image_id, width, height, `EDGES` in pixels, split and family.

    It also has how many `expressions` the object has, and how many of those are `repeats` of another.
    """
    # The file holds the boxes in hundredths of a pixel.
    x, y, w, h = (pl.col(name) for name in "xywh")
    return pl.read_parquet((resources.files(__package__) / "refcoco_splits.parquet").read_bytes()).select(
        pl.col("image_id").cast(pl.Int64),
        pl.col("width", "height").cast(pl.Float64),
        *((edge / 100).alias(name) for name, edge in zip(EDGES, (x, y, x + w, y + h), strict=True)),
        "split",
        "expressions",
        "repeats",
        family=pl.col("split").str.split("_").list.first(),
    )


@cache
def size(split: str, *, objects_only: bool = False) -> int:
    """Return the number of expressions in a split or, with `objects_only`, the number of objects."""
    if split in screenspot.SETS:
        return screenspot.size(split)
    if split == OSWORLD_G:
        return _EXAMPLES_IN_OSWORLD_G
    counts = objects().filter(split=split)["expressions"]
    return len(counts) if objects_only else int(counts.sum())


def candidates(
    boxes: Boxes, tolerance: Floats | float, *, in_pixels: bool = False, image_ids: pl.Series | None = None
) -> pl.DataFrame:
    """Return the standard objects that are within `tolerance` of one of `boxes` on every edge.

    The column `row` is the position of that box. The boxes are xyxy, in fractions of the image unless `in_pixels`. With
    `image_ids`, only objects on the same image match.
    """
    known = objects()
    edges = known.select(EDGES).to_numpy().T
    if not in_pixels:
        edges = as_fractions(edges, known.select("width", "height").to_numpy().T)
    # Shortlist the pairs of a box and an object by one number, and then compare the edges of only those pairs.
    if image_ids is None:
        # Nearly equal boxes have nearly equal weighted sums of their edges. With irrational weights, few others do.
        weights = np.sqrt([1, 2, 3, 5])
        rows, object_rows = _pairs_within(weights @ boxes, weights @ edges, weights.sum() * tolerance)
    else:
        rows, object_rows = _pairs_within(image_ids.fill_null(-1).to_numpy(), known["image_id"].to_numpy(), 0)
    distances = np.abs(edges[:, object_rows] - boxes[:, rows]).max(axis=0)
    is_near = distances <= np.broadcast_to(tolerance, boxes.shape[1])[rows]
    return known.gather(object_rows[is_near]).with_columns(row=rows[is_near])


def _pairs_within(wanted: Floats, keys: Floats, slack: Floats | float) -> tuple[Indices, Indices]:
    """Return the positions in `wanted` and in `keys` of every pair of values that differ by at most `slack`."""
    order = keys.argsort()
    # In the sorted keys, the matches of each wanted value are adjacent and start at `first_match`.
    first_match = keys[order].searchsorted(wanted - slack)
    match_counts = keys[order].searchsorted(wanted + slack, side="right") - first_match
    # The pairs are listed by wanted value. Those of each value start at `first_pair`.
    first_pair = match_counts.cumsum() - match_counts
    in_wanted = np.repeat(np.arange(len(wanted)), match_counts)
    nth_match = np.arange(len(in_wanted)) - first_pair[in_wanted]
    return in_wanted, order[first_match[in_wanted] + nth_match]


def agreed_values(matches: pl.DataFrame, rows: int) -> pl.DataFrame:
    """Return, for each of `rows` rows, the values that all its candidates in `matches` agree on. Others are null."""

    def agreed(*columns: str) -> pl.DataFrame:
        return matches.select("row", *columns).unique().filter(pl.col("row").is_unique())

    table = pl.DataFrame({"row": np.arange(rows)})
    for columns in (("image_id",), ("width", "height"), EDGES, ("split",)):
        table = table.join(agreed(*columns), on="row", how="left", maintain_order="left")
    return table.drop("row")


def paper_name(split: str) -> str:
    """Return a split's name as papers write it, such as `RefCOCO+ val`. Any other name is returned unchanged."""
    if split in SPLITS:
        family, _, part = split.partition("_")
        return f"{_PAPER_NAMES[family]} {part}"
    if split in screenspot.SETS or split == OSWORLD_G:
        return _PAPER_NAMES[split]
    return split
