"""Frames. A frame is the rectangle that a model's coordinates span: the image itself, or a padded or cropped one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import cast

import numpy as np

from vlm_rescore.grounding.boxes import Boxes, Sizes, corners
from vlm_rescore.grounding.frame_names import FRAMES, WHOLE_VIDEO, FrameName

# The side of a square input changes only the last bit of a result. The original scripts also default to 336.
_ANY_SQUARE = (336, 336)


@dataclass(frozen=True)
class Frame:
    """The way in which an image was padded or cropped before the model saw it."""

    name: FrameName
    target_hw: tuple[int, int] | None = None
    """The height and width of the model's input, if they are known."""
    canvas_wh: tuple[int, int] | None = None
    """For `pad-bottom-right`, the canvas that larger images are shrunk to fit. If None, images are padded to a square.
    """

    @classmethod
    def named(cls, text: str, target_hw: tuple[int, int] | None = None) -> Frame:
        """Return the frame for one of `FRAMES`, or for a name with a canvas, such as `pad-bottom-right-1333x800`."""
        if canvas := re.fullmatch(r"pad-bottom-right-([1-9]\d{1,4})(?:x([1-9]\d{1,4}))?", text):
            width = int(canvas[1])
            return cls("pad-bottom-right", canvas_wh=(width, int(canvas[2] or width)))
        return cls(cast(FrameName, text), target_hw)

    def __str__(self) -> str:
        if self.canvas_wh:
            width, height = self.canvas_wh
            return f"{self.name}-{width}x{height}"
        return self.name

    def __post_init__(self) -> None:
        if self.name not in (*FRAMES, WHOLE_VIDEO):
            raise ValueError(f"frame is {self.name[:60]!r}, and must be one of {', '.join(FRAMES)}")

    @property
    def crops(self) -> bool:
        """Return whether this frame cuts off a part of the image."""
        return self.name == "resize-crop"

    @property
    def is_whole(self) -> bool:
        """Return whether this frame is the image or video as it is, with nothing added or cut off."""
        return self.name in ("resize-naive", WHOLE_VIDEO)

    def project(self, pixels: Boxes, sizes: Sizes) -> Boxes:
        """Convert pixel boxes to fractions of this frame and clamp them, exactly as the official protocol does."""
        return np.clip(self.project_unclamped(pixels, sizes), 0.0, 1.0)

    def project_unclamped(self, pixels: Boxes, sizes: Sizes) -> Boxes:
        """Convert pixel boxes to fractions of this frame, without clamping them.

        The order of the operations must stay, because it decides boxes whose IoU is exactly on a threshold.
        """
        scale, shift, extent = self._placement(sizes)
        return ((corners(pixels) * scale + shift) / extent).reshape(4, -1)

    def canvas(self, sizes: Sizes) -> tuple[Sizes, Sizes]:
        """Return this frame's top left corner and its size, in pixels of the original image."""
        if self.is_whole:
            return np.zeros(sizes.shape), sizes
        scale, shift, extent = self._placement(sizes)
        return -shift / scale, extent / scale

    def _placement(self, sizes: Sizes) -> tuple[Sizes | float, Sizes, Sizes]:
        """Return the scale and then the shift that put each image in the frame, and the size of that frame."""
        if self.name == "letterbox":
            # The image is centred on a square as large as its longer side.
            side = np.broadcast_to(sizes.max(axis=0), sizes.shape)
            return 1.0, (side - sizes) / 2, side
        if self.name == "resize-crop":
            # The image is resized to cover the model's input, and its centre is kept.
            extent = np.array(self.target_hw or _ANY_SQUARE, dtype=float)[::-1, None]
            scale = (extent / sizes).max(axis=0)
            return scale, -np.maximum(0.0, (sizes * scale - extent) / 2), extent
        if self.name == "pad-bottom-right":
            # Enlarging the canvas until the image fits is equivalent to shrinking the image to fit the canvas.
            # Without a canvas, one of 1x1 is enlarged, which pads the image to a square.
            canvas = np.array(self.canvas_wh or (1, 1), dtype=float)[:, None]
            stretch = np.maximum((sizes / canvas).max(axis=0), 1.0)
            return 1.0, np.zeros_like(sizes), canvas * stretch
        return 1.0, np.zeros_like(sizes), sizes
