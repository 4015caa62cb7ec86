"""The ground truth of a set of examples, as arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.grounding.boxes import Boxes, Sizes, as_fractions, as_pixels, corners
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.memo import Memo
from vlm_rescore.grounding.shapes import Shapes

_SAMPLE_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Targets:
    """The ground truth of a set of examples. All results on those examples share one instance."""

    boxes: Boxes
    """The ground-truth boxes, in pixels of the original image."""
    sizes: Sizes
    """The width and height of each example's image."""
    images: Indices
    """The number of each example's image, counted from 0."""
    polygons: Mapping[int, Floats] = field(default_factory=dict)
    """For each row whose target is a polygon, its corners in the shape (2, corners). `boxes` has its bounding box."""
    absent: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows that have no target, where the correct answer is to decline. Their boxes are all zeros."""
    units_if_unsized: Literal["pixels", "fractions"] | None = None
    """The units of the ground truth if the image sizes are unknown. `sizes` then holds placeholders."""
    members: Shapes | None = None
    """All targets of each example, where examples have lists of them. `boxes` then has one each, for the audit."""
    derived: Memo = field(default_factory=Memo, init=False)
    """Values that depend only on these examples, which all results on them share."""

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def fractions(self) -> Boxes:
        """Return the ground-truth boxes as fractions of their images."""
        return as_fractions(self.boxes, self.sizes)

    @cached_property
    def sample(self) -> tuple[Indices, Targets]:
        """Return evenly spread rows and their targets, enough of them for the audit to tell decodings apart."""
        rows = np.linspace(0, len(self) - 1, min(len(self), _SAMPLE_ROWS)).round().astype(np.intp)
        return rows, self if len(rows) == len(self) else self.of_rows(rows)

    @cached_property
    def size_groups(self) -> Indices:
        """Return a number for each example, counted from 0, that is equal for images of the same size."""
        # One complex number for each size lets `np.unique` compare both sides at once.
        return np.unique(self.sizes[0] + 1j * self.sizes[1], return_inverse=True)[1]

    @cached_property
    def shuffled_rows(self) -> Indices:
        """Return the rows in a fixed random order. Answers in that order show what chance alone would score."""
        return np.random.default_rng(0).permutation(len(self))

    def of_rows(self, rows: Indices) -> Targets:
        """Return the targets of some of the rows."""
        images = np.unique(self.images[rows], return_inverse=True)[1]  # Renumber the remaining images from 0.
        # Polygons and absent targets are stored by row number, so they need their new row numbers.
        numbered_rows = enumerate(rows.tolist()) if self.polygons else ()
        polygons = {new_row: self.polygons[row] for new_row, row in numbered_rows if row in self.polygons}
        absent = np.flatnonzero(np.isin(rows, self.absent)) if len(self.absent) else self.absent
        boxes, sizes = self.boxes.take(rows, axis=1), self.sizes.take(rows, axis=1)
        target_lists = self.members and self.members.of_rows(rows)
        return Targets(boxes, sizes, images, polygons, absent, self.units_if_unsized, members=target_lists)

    def can_place(self, decoding: Decoding) -> bool:
        """Return whether answers in this decoding can be compared with the ground truth.

        If the image sizes are unknown, the answers must be convertible to the ground truth's units without them.
        """
        truth_units = self.units_if_unsized
        if truth_units is None:  # The units are recorded only if the image sizes are unknown.
            return True
        if decoding.frame and not decoding.frame.is_whole:  # Undoing a crop or padding needs the image's size.
            return False
        if truth_units == "pixels":
            return decoding.is_in_image_pixels
        # The ground truth is in fractions. Pixels convert to those if every image was stretched to a known screen size.
        return not decoding.convention.is_in_pixels or decoding.limits.screen is not None

    def canvas_origin(self, frame: Frame) -> Sizes:
        """Return the frame's top left corner, in pixels of each original image."""
        return self._canvas(frame)[0]

    def canvas_size(self, frame: Frame) -> Sizes:
        """Return the frame's width and height, in pixels of each original image."""
        return self.sizes if frame.is_whole else self._canvas(frame)[1]

    def clamped_to_frame(self, frame: Frame) -> Boxes:
        """Return the ground-truth boxes as fractions of `frame`, clamped to it."""
        return self.derived.get(("projected", frame), lambda: frame.project(self.boxes, self.sizes))

    def seen_size(self, decoding: Decoding) -> Sizes:
        """Return the size in pixels at which the model saw each example's frame, after any resize."""
        frame, limits = decoding.known_frame, decoding.limits
        # Limits compare as equal even if the model's default limits differ, so the key has those separately.
        cache_key = ("seen", frame, limits, limits.defaults)
        return self.derived.get(cache_key, lambda: limits.resize(self.canvas_size(frame)))

    def in_frame(self, frame: Frame) -> Boxes:
        """Return the ground-truth boxes as fractions of `frame`, without clamping them."""
        return ((corners(self.boxes) - self.canvas_origin(frame)) / self.canvas_size(frame)).reshape(4, -1)

    def to_image(self, boxes: Boxes, frame: Frame) -> Boxes:
        """Convert boxes from fractions of `frame` to pixels of the original image."""
        if frame.is_whole:
            return as_pixels(boxes, self.sizes)
        origin, size = self._canvas(frame)
        pixels = corners(boxes) * size
        pixels += origin
        return pixels.reshape(4, -1)

    def _canvas(self, frame: Frame) -> tuple[Sizes, Sizes]:
        return self.derived.get(frame, lambda: frame.canvas(self.sizes))
