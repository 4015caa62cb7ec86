"""How each family of models writes a box: a table, and the arithmetic that the table selects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vlm_rescore.grounding.boxes import Boxes, Sizes, corners
from vlm_rescore.grounding.frames import FrameName

Syntax = Literal["literal", "brackets", "any brackets", "pairs", "loc", "loc_", "angles", "cells"]


@dataclass(frozen=True)
class Convention:
    syntax: Syntax
    scale: int | Literal["pixels", "resized pixels"]
    """What a whole side of the frame measures."""
    frame: FrameName | None = "resize-naive"
    """Where the makers' own code puts the box. It applies only if no pin, transform or config names a frame."""
    order: Literal["xyxy", "yxyx"] = "xyxy"
    offset: float = 0.0
    """0.5 where a number names a bin and stands for its centre."""
    min_pixels: int = 4 * 28**2
    max_pixels: int = 16384 * 28**2
    """The bounds on a resized image's area. They belong to the run; these are qwen-vl-utils' defaults."""

    def normalize(self, numbers: Boxes, canvas: Sizes) -> Boxes:
        """The four numbers of each answer as xyxy, 0..1 of a frame that is `canvas` original pixels large."""
        if self.order == "yxyx":
            numbers = numbers[[1, 0, 3, 2]]
        if isinstance(self.scale, int):
            return numbers if self.scale == 1 else (numbers + self.offset) / self.scale
        side = canvas if self.scale == "pixels" else smart_resize(canvas, self.min_pixels, self.max_pixels)
        return (corners(numbers) / side).reshape(4, -1)


# Among conventions that read a result alike, the audit names the first.
CONVENTIONS: dict[str, Convention] = {
    "strict": Convention("literal", 1, frame=None),
    "llava": Convention("brackets", 1, frame="letterbox"),
    "shikra": Convention("brackets", 1, frame="letterbox"),
    "pixels": Convention("brackets", "pixels"),
    "qwen2-vl": Convention("pairs", 1000),
    "qwen-vl": Convention("pairs", 999),
    "qwen2.5-vl": Convention("brackets", "resized pixels"),
    "qwen3-vl": Convention("brackets", 1000),
    "internvl": Convention("brackets", 1000),
    "cogvlm": Convention("brackets", 1000),
    "ferret": Convention("brackets", 1000),
    "glm-4v": Convention("any brackets", 1000),
    "deepseek-vl2": Convention("brackets", 999),
    "gemini": Convention("brackets", 1000, order="yxyx"),
    "paligemma": Convention("loc", 1023, order="yxyx"),
    "florence-2": Convention("loc_", 1000, offset=0.5),
    "kosmos-2": Convention("cells", 32),
    "minigpt-v2": Convention("angles", 100),
}


def convention_named(name: str) -> Convention:
    if name not in CONVENTIONS:
        raise ValueError(f"answers is {name[:60]!r}, and must be one of {', '.join(CONVENTIONS)}")
    return CONVENTIONS[name]


def smart_resize(sizes: Sizes, min_pixels: int, max_pixels: int, factor: int = 28) -> Sizes:
    """The size at which Qwen2.5-VL sees each image: multiples of `factor`, with an area within the limits."""
    area = sizes[0] * sizes[1]
    rounded = np.maximum(np.round(sizes / factor), 1) * factor  # halves go to the even integer, as in Python
    shrunk = np.maximum(np.floor(sizes / np.sqrt(area / max_pixels) / factor), 1) * factor
    grown = np.ceil(sizes * np.sqrt(min_pixels / area) / factor) * factor
    rounded_area = rounded[0] * rounded[1]
    return np.where(rounded_area > max_pixels, shrunk, np.where(rounded_area < min_pixels, grown, rounded))
