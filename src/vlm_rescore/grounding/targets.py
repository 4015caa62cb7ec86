"""What a result's answers should have found."""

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
    """Many results share these, so what depends only on them and a frame is worked out once."""

    boxes: Boxes
    """In pixels of the original image."""
    sizes: Sizes
    """Of each example's image."""
    images: Indices
    """Numbered from 0, and equal for examples on the same image."""
    polygons: Mapping[int, Floats] = field(default_factory=dict)
    """By row, the corners of a target that is no box, in the shape (2, corners). `boxes` has the box around it."""
    absent: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows that have no target, where declining is right. Their boxes are zeros."""
    unsized: Literal["pixels", "fractions"] | None = None
    """Where the images' sizes are unknown, and `sizes` only stand in for them: what the truth was given in."""
    members: Shapes | None = None
    """Where each example has a list of targets: all of them. `boxes` then has the one that the audit goes by."""
    derived: Memo = field(default_factory=Memo, init=False)
    """Values that depend only on these examples, which all results on them share."""

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def fractions(self) -> Boxes:
        return as_fractions(self.boxes, self.sizes)

    @cached_property
    def sample(self) -> tuple[Indices, Targets]:
        """Evenly spread rows, enough for the audit to tell decodings apart, and their targets."""
        rows = np.linspace(0, len(self) - 1, min(len(self), _SAMPLE_ROWS)).round().astype(np.intp)
        return rows, self if len(rows) == len(self) else self.of_rows(rows)

    @cached_property
    def size_groups(self) -> Indices:
        """For each example, a number from 0 that is equal for images of the same size."""
        return np.unique(self.sizes[0] + 1j * self.sizes[1], return_inverse=True)[1]

    @cached_property
    def shuffled_rows(self) -> Indices:
        """The rows in a fixed random order. Answers in that order show what chance alone would score."""
        return np.random.default_rng(0).permutation(len(self))

    def of_rows(self, rows: Indices) -> Targets:
        images = np.unique(self.images[rows], return_inverse=True)[1]
        places = enumerate(rows.tolist()) if self.polygons else ()
        polygons = {place: self.polygons[row] for place, row in places if row in self.polygons}
        absent = np.flatnonzero(np.isin(rows, self.absent)) if len(self.absent) else self.absent
        boxes, sizes, members = self.boxes.take(rows, axis=1), self.sizes.take(rows, axis=1), self.members
        return Targets(boxes, sizes, images, polygons, absent, self.unsized, members and members.of_rows(rows))

    def can_place(self, decoding: Decoding) -> bool:
        """With no sizes, only if they cancel out: answers and truth are both fractions of the image, or both pixels."""
        if self.unsized is None:
            return True
        if decoding.frame and not decoding.frame.is_whole:
            return False
        if self.unsized == "pixels":
            return decoding.is_in_image_pixels
        return not decoding.convention.is_in_pixels or decoding.limits.screen is not None

    def canvas_origin(self, frame: Frame) -> Sizes:
        """The frame's top left corner, in pixels of each original image."""
        return self._canvas(frame)[0]

    def canvas_size(self, frame: Frame) -> Sizes:
        return self.sizes if frame.is_whole else self._canvas(frame)[1]

    def projected(self, frame: Frame) -> Boxes:
        """The true boxes in 0..1 of `frame`, clamped to it."""
        return self.derived.get(("projected", frame), lambda: frame.project(self.boxes, self.sizes))

    def seen_size(self, decoding: Decoding) -> Sizes:
        """Return the size in pixels at which the model saw each example's frame, after any resize."""
        frame, limits = decoding.known_frame, decoding.limits
        return self.derived.get(
            ("seen", frame, limits, limits.defaults), lambda: limits.resize(self.canvas_size(frame))
        )

    def in_frame(self, frame: Frame) -> Boxes:
        """The same, not clamped."""
        return ((corners(self.boxes) - self.canvas_origin(frame)) / self.canvas_size(frame)).reshape(4, -1)

    def to_image(self, boxes: Boxes, frame: Frame) -> Boxes:
        """Boxes in 0..1 of `frame`, in pixels of the original image."""
        if frame.is_whole:
            return as_pixels(boxes, self.sizes)
        origin, size = self._canvas(frame)
        pixels = corners(boxes) * size
        pixels += origin
        return pixels.reshape(4, -1)

    def _canvas(self, frame: Frame) -> tuple[Sizes, Sizes]:
        return self.derived.get(frame, lambda: frame.canvas(self.sizes))
