"""Frames: the part of the plane that a model's 0..1 coordinates span."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from vlm_rescore.grounding.boxes import Boxes, Sizes, corners

FrameName = Literal["resize-naive", "letterbox", "resize-crop"]
FRAMES: tuple[FrameName, ...] = get_args(FrameName)
# A square's side cancels out, except in the last bit. The original scripts take 336 when they find none.
_ANY_SQUARE = (336, 336)


def spelled(name: str) -> str:
    """A frame or convention name as a person might type it (`Resize_Crop`), in its usual spelling."""
    return "-".join(name.lower().replace("_", " ").split())


@dataclass(frozen=True)
class Frame:
    name: FrameName
    target_hw: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.name not in FRAMES:
            raise ValueError(f"there is no frame {self.name!r}")

    @property
    def crops(self) -> bool:
        return self.name == "resize-crop"

    def project(self, pixels: Boxes, sizes: Sizes) -> Boxes:
        """True boxes in this frame, clamped to it, bit for bit as the official protocol computes them."""
        scale, shift, extent = self._placement(sizes)
        return np.clip((corners(pixels) * scale + shift) / extent, 0.0, 1.0).reshape(4, -1)

    def canvas(self, sizes: Sizes) -> tuple[Sizes, Sizes]:
        """This frame's top left corner and its size, in pixels of the original image."""
        scale, shift, extent = self._placement(sizes)
        return -shift / scale, extent / scale

    def _placement(self, sizes: Sizes) -> tuple[Sizes | float, Sizes, Sizes]:
        if self.name == "letterbox":
            side = np.broadcast_to(sizes.max(axis=0), sizes.shape)
            return 1.0, (side - sizes) / 2, side
        if self.name == "resize-crop":
            extent = np.array(self.target_hw or _ANY_SQUARE, dtype=float)[::-1, None]
            scale = (extent / sizes).max(axis=0)
            return scale, -np.maximum(0.0, (sizes * scale - extent) / 2), extent
        return 1.0, np.zeros_like(sizes), sizes
