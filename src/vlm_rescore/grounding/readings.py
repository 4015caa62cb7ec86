"""A reading is one way to take a result's answers: a frame and a convention. It holds for every row."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from vlm_rescore.grounding.boxes import Boxes, Indices, Sizes, corners
from vlm_rescore.grounding.conventions import CONVENTIONS, Convention
from vlm_rescore.grounding.frames import Frame


@dataclass(frozen=True)
class Reading:
    frame: Frame | None
    """None where nothing says which."""
    answers: str = "strict"
    min_pixels: int | None = None
    max_pixels: int | None = None

    @property
    def convention(self) -> Convention:
        usual = CONVENTIONS[self.answers]
        return replace(
            usual, min_pixels=self.min_pixels or usual.min_pixels, max_pixels=self.max_pixels or usual.max_pixels
        )


@dataclass(frozen=True)
class Scenes:
    """The truth about a result's examples. What depends only on it and a frame is worked out once for all results."""

    pixels: Boxes
    sizes: Sizes
    images: Indices
    """Equal for examples on the same image."""
    _canvases: dict[Frame, tuple[Sizes, Sizes]] = field(default_factory=dict)
    _projected: dict[Frame, Boxes] = field(default_factory=dict)

    @cached_property
    def shuffle(self) -> Indices:
        return np.random.default_rng(0).permutation(len(self.images))

    def canvas(self, frame: Frame) -> tuple[Sizes, Sizes]:
        if frame not in self._canvases:
            self._canvases[frame] = frame.canvas(self.sizes)
        return self._canvases[frame]

    def projected(self, frame: Frame) -> Boxes:
        if frame not in self._projected:
            self._projected[frame] = frame.project(self.pixels, self.sizes)
        return self._projected[frame]

    def to_image(self, boxes: Boxes, frame: Frame) -> Boxes:
        """Boxes in 0..1 of `frame`, in pixels of the original image."""
        origin, size = self.canvas(frame)
        pixels = corners(boxes) * size
        pixels += origin
        return pixels.reshape(4, -1)
