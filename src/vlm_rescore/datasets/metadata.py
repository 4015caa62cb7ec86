"""Reading vlm-evaluation's metadata files, which hold the ground truth of its results."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.datasets import splits
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.datasets.images import ImageSizes, Size, image_at, read_sizes
from vlm_rescore.grounding.boxes import EDGES, Boxes, as_boxes
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location

V1, V2 = "metadata-full.json", "metadata-full-v2.json"
Box = tuple[float, float, float, float]
_SUBSETS = {name.lower(): name for name in ("RefCOCO", "RefCOCO+", "RefCOCOg")} | {
    f"{level.lower()} clutter": f"OCIDRef-{level}" for level in ("Minimum", "Medium", "Maximum")
}
_Side = Annotated[int, msgspec.Meta(gt=0)]


class Entry(msgspec.Struct, gc=False):
    """One example in a metadata file. The sizes and `bbox_xyxy` are only in the v2 file."""

    ref_expression: str
    img_path: str
    bbox: Box
    refer_dataset: str | None = None
    clutter_split: str | None = None
    image_width: _Side | None = None
    image_height: _Side | None = None
    bbox_xyxy: Box | None = None

    @property
    def subset(self) -> str | None:
        return _SUBSETS.get((self.clutter_split or self.refer_dataset or "").strip().lower())

    @property
    def size(self) -> Size | None:
        return (self.image_width, self.image_height) if self.image_width and self.image_height else None

    def complete(self, width: int, height: int) -> None:
        """Fill in the image size and the pixel box if they are missing. Existing values are exact, and are kept."""
        self.image_width = self.image_width or width
        self.image_height = self.image_height or height
        if not self.bbox_xyxy:
            left, top, right, bottom = self.bbox
            # Zeros bypass the cache, which cannot tell 0.0 from -0.0.
            self.bbox_xyxy = (
                left and _in_pixels(left, self.image_width),
                top and _in_pixels(top, self.image_height),
                right and _in_pixels(right, self.image_width),
                bottom and _in_pixels(bottom, self.image_height),
            )


@lru_cache(maxsize=2**16)
def _in_pixels(fraction: float, side: int) -> float:
    """Return an edge in pixels, to two decimals.

    Python's `round` is exact, whereas NumPy's scales first and can land elsewhere. It is also slow, hence the cache.
    """
    return round(fraction * side, 2)


@dataclass(frozen=True, eq=False)
class MetadataIndex:
    """A metadata file as columns, in the order of the file."""

    file: File
    boxes: Boxes
    """The boxes that the harness graded against: fractions of the image, rounded to two decimals."""
    examples: Examples

    @property
    def ids(self) -> pl.Series:
        """The examples' ids. They are 64-bit hashes, and are kept as text so that no digit is lost."""
        return self.examples.table["id"]


def dataset_root_of(metadata: Location) -> Location:
    """Return the dataset root of a metadata file, which lies in `<dataset root>/datasets/<family>/`."""
    return metadata.parent.parent.parent


def read_image_sizes(entries: Iterable[Entry], metadata: Location) -> ImageSizes:
    """Read the sizes of the images that some entries of the file `metadata` name."""
    root = dataset_root_of(metadata)
    paths = dict.fromkeys(entry.img_path for entry in entries)
    return read_sizes({path: image_at(root, path) for path in paths})


def missing(file: Location) -> Refusal:
    """Return the refusal for a metadata file that does not exist."""
    return Refusal(
        Cause.MISSING_METADATA, file, "there is no such file", "Check that --dataset-root is the folder with datasets/."
    )


def require_sizes(entries: dict[str, Entry], images: ImageSizes, v1: File) -> dict[str, Entry]:
    """Fill in the entries' image sizes and pixel boxes, and return them. Refuse if an image is unreadable."""
    without_size = dict.fromkeys(entry.img_path for entry in entries.values() if not entry.size)
    if unreadable := [image_at(dataset_root_of(v1), path) for path in without_size if path not in images.sizes]:
        detail = f"{count(len(unreadable), 'image')} that it names cannot be found or decoded: {abbreviate(unreadable)}"
        remedy = "Restore the images under the dataset root; their sizes are needed."
        raise images.failure or Refusal(Cause.MISSING_IMAGE, v1, detail, remedy)
    for entry in entries.values():
        # An entry that has its own size keeps it, so the default for an image that was not read is never used.
        entry.complete(*images.sizes.get(entry.img_path, (0, 0)))
    return entries


@lru_cache(maxsize=2)
def _full_entries(file: File, images_digest: str | None) -> dict[str, Entry]:
    """Return the complete entries of a v2 file, or of a v1 file completed from its images.

    `images_digest` is only part of the cache's key, so that the entries are read again when an image changes.
    """
    entries = read_json(file, dict[str, Entry])
    if file.name == V2:
        return entries
    images = read_image_sizes((entry for entry in entries.values() if not entry.size), file)
    return require_sizes(entries, images, file)


@lru_cache(maxsize=8)
def load_index(v1: File | None, v2: File | None, slim: File | None, images_digest: str | None) -> MetadataIndex:
    """Return a dataset's examples and their ground truth as columns. Refuse an empty file or an unknown subset.

    `v1` is the harness's full metadata file, and `v2` is that file with image sizes and pixel boxes added. If `slim` is
    given, only the examples that it lists are returned. `images_digest` is only part of the cache's key.
    """
    named_file = slim or v1 or v2  # Messages prefer the harness's own files, even if the entries come from `v2`.
    assert named_file is not None
    entries = _full_entries(v2 or v1, images_digest)
    if slim:
        entries = _slim_entries(slim, entries)
    rows = list(entries.values())
    subsets = [entry.subset for entry in rows]
    if not rows or None in subsets:
        raise _unusable(named_file, entries)

    expressions = [entry.ref_expression for entry in rows]
    table = pl.DataFrame(
        {"id": list(entries), "subset": subsets, "image": [entry.img_path for entry in rows], "expression": expressions}
    )
    fractions = as_boxes([entry.bbox for entry in rows])
    pixels = as_boxes([entry.bbox_xyxy or () for entry in rows])
    sizes = np.array([[entry.image_width for entry in rows], [entry.image_height for entry in rows]], float)
    table = _with_exact_boxes(table, fractions, pixels, sizes)
    examples = Examples(table, official_boxes=pixels, dataset_root=dataset_root_of(named_file))
    return MetadataIndex(named_file, fractions, examples)


def _unusable(file: File, entries: dict[str, Entry]) -> Refusal:
    """Return the refusal for a metadata file that is empty, or has entries of an unknown subset."""
    odd = [key for key, entry in entries.items() if not entry.subset]
    detail = f"the refer_dataset or clutter_split of {abbreviate(odd)} is not a known subset" if odd else "it is empty"
    return Refusal(Cause.UNEXPECTED_CONTENT, file, detail, "Restore the harness's metadata file.")


def _with_exact_boxes(table: pl.DataFrame, fractions: Boxes, pixels: Boxes, sizes: Boxes) -> pl.DataFrame:
    """Return the table of examples with each one's split, COCO image id, image size and pixel box added.

    `fractions` and `pixels` (4 x N) are the metadata's boxes, which may be rounded, and `sizes` (2 x N) are the images'
    widths and heights. An example that is found in a standard RefCOCO split gets that split's exact box.
    """
    comparable_boxes, tolerance = _boxes_with_tolerance(fractions, pixels, sizes)
    # `matches` has a row for each pair of an example (`row`) and a standard object with that image and box.
    matches = splits.candidates(comparable_boxes, tolerance, image_ids=splits.coco_ids(table["image"]))
    example_rows = matches["row"].to_numpy()
    same_size = (sizes[:, example_rows] == matches.select("width", "height").to_numpy().T).all(axis=0)
    # An object's `family` and an example's `subset` both name a dataset, such as RefCOCO+.
    same_dataset = matches["family"] == table["subset"].str.to_lowercase().gather(example_rows)
    # `standard` has a row for each example. A value is null if the example has no match, or its matches disagree.
    standard = splits.agreed_values(matches.filter(same_dataset & pl.Series(same_size)), table.height)
    return table.with_columns(
        standard["split"],
        standard["image_id"],
        *(pl.Series(name, side) for name, side in zip(("width", "height"), sizes, strict=True)),
        *(standard[edge].fill_null(pl.Series(own)) for edge, own in zip(EDGES, pixels, strict=True)),
    )


def _boxes_with_tolerance(fractions: Boxes, pixels: Boxes, sizes: Boxes) -> tuple[Boxes, Floats]:
    """Return each box in fractions of its image, and how far its edges may be from those of the exact box.

    `fractions` and `pixels` (4 x N) hold the same boxes, and `sizes` (2 x N) the images' widths and heights. A box that
    was rounded to two decimals of the image may be off by 0.005. Any other is taken from `pixels`, good to 0.02 pixels.
    """
    side_of_edge = np.tile(sizes, (2, 1))  # width, height, width, height
    has_two_decimals = (np.abs(fractions - fractions.round(2)) < 1e-6).all(axis=0)
    # Pixel boxes that were computed from the fractions equal them to about a hundredth of a pixel.
    pixels_are_from_fractions = (np.abs(pixels - fractions * side_of_edge) < 0.011).all(axis=0)
    is_rounded = has_two_decimals & pixels_are_from_fractions
    tolerance = np.where(is_rounded, 0.005 + splits.FLOAT_ERROR, 0.02 / sizes.min(axis=0))
    return np.where(is_rounded, fractions, pixels / side_of_edge), tolerance


def _slim_entries(slim: File, full: dict[str, Entry]) -> dict[str, Entry]:
    """Return the entries of `slim`, a file with a subset of the examples, completed from the full metadata.

    An entry gets the size of its image, and the pixel box of the full entry with the same id, image and box.
    """
    entries = read_json(slim, dict[str, Entry])
    by_image = {entry.img_path: entry for entry in full.values()}
    for key, entry in entries.items():
        sized = by_image.get(entry.img_path)
        if sized is None:
            detail = f"its image {entry.img_path} is not in {V1}"
            raise Refusal(Cause.SLIM_METADATA_MISMATCH, slim, detail, "Restore the slim file made with this metadata.")
        same_id = full.get(key)
        if same_id and (same_id.img_path, same_id.bbox) == (entry.img_path, entry.bbox):
            entry.bbox_xyxy = entry.bbox_xyxy or same_id.bbox_xyxy
        entry.complete(sized.image_width or 0, sized.image_height or 0)
    return entries
