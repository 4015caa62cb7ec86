"""How an image was resized on its way to a model that answers in the pixels that it saw.

There are two steps, and either may be missing. An agent shrinks or stretches its screenshot, and then Qwen2.5-VL's
processor resizes that to whole patches. The functions broadcast, so limits of shape (k, 1, 1) give k sets of sizes.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.boxes import Sizes

GRID = 28
"""The side of one of Qwen2.5-VL's merged patches, in pixels."""
MIN_PIXELS, MAX_PIXELS = 4 * GRID**2, 16384 * GRID**2
"""The default limits of qwen-vl-utils."""
USUAL_LIMITS = (
    *((MIN_PIXELS, maximum) for maximum in (MAX_PIXELS, 1_605_632, 1_003_520, 802_816, 602_112, 401_408)),
    (200_704, 1_605_632),
    (200_704, 1_003_520),
    (1_003_520, MAX_PIXELS),
)
"""The pairs of `min_pixels` and `max_pixels` in qwen-vl-utils, transformers, the harnesses and Qwen's examples."""

_LARGEST = 10**12


@dataclass(frozen=True)
class PixelLimits:
    """The settings of a resize. A setting that was not declared is None."""

    min_pixels: int | None = None
    max_pixels: int | None = None
    resized_twice: bool = False
    """Whether qwen-vl-utils first resized the image within its own bounds."""
    longest_side: int | None = None
    """The longest side to which a larger image is shrunk, keeping its aspect ratio."""
    screen: tuple[int, int] | None = None
    """The width and height to which every image is stretched."""
    scale_factor: float | None = None
    """The number of image pixels for each unit of an answer, such as 2 for a Retina display."""
    defaults: tuple[int, int] | None = field(default=(MIN_PIXELS, MAX_PIXELS), compare=False, repr=False)
    """The model's own `min_pixels` and `max_pixels`, or None if it does not use Qwen's resize. `Decoding` sets it."""

    @property
    def choices(self) -> dict[str, object]:
        """Return the declared settings, in the form that the flags of these names take."""
        choices = {
            "min_pixels": self.min_pixels,
            "max_pixels": self.max_pixels,
            "longest_side": self.longest_side,
            "screen": self.screen and f"{self.screen[0]}x{self.screen[1]}",
            "scale_factor": self.scale_factor,
        }
        return {name: value for name, value in choices.items() if value is not None}

    @property
    def bounds(self) -> tuple[int, int]:
        """Return the minimum and maximum area of Qwen's resize: as declared, or else the model's defaults.

        If a declared limit conflicts with the model's default for the other limit, qwen-vl-utils' default is used.
        """
        minimum, maximum = self.defaults or (MIN_PIXELS, MAX_PIXELS)
        if self.max_pixels and self.max_pixels < minimum:
            minimum = MIN_PIXELS
        if self.min_pixels and self.min_pixels > maximum:
            maximum = MAX_PIXELS
        return self.min_pixels or minimum, self.max_pixels or maximum

    def check(self) -> None:
        """Raise `ValueError` for a value that is out of range, or for settings that exclude each other."""
        declared = self.choices
        for name, value in declared.items():
            if name != "screen" and not (isinstance(value, Real) and 1 / _LARGEST < float(value) < _LARGEST):
                raise ValueError(f"{name} is {value!r}, and must be a number above 0")
        # With Qwen's resize, the two area limits belong to the model, so they can accompany a resized screenshot.
        uses_qwen_resize = self.defaults is not None
        if uses_qwen_resize:
            minimum, maximum = self.bounds
            if minimum > maximum:
                raise ValueError("min_pixels is above max_pixels")
            declared = {name: value for name, value in declared.items() if name not in ("min_pixels", "max_pixels")}
        if len(declared) > 1 and declared.keys() & {"screen", "scale_factor"}:
            raise ValueError(f"{' and '.join(declared)} are different ways to resize a screenshot, so give only one")

    def resize(self, sizes: Sizes) -> Sizes:
        """Return the size at which the model saw each image, after any resize of the screenshot and then Qwen's."""
        uses_qwen_resize = self.defaults is not None
        area = None if uses_qwen_resize else self.max_pixels  # Qwen's resize applies `max_pixels` itself, below
        if self.screen:
            sizes = np.zeros_like(sizes) + np.array(self.screen)[:, None]
        elif self.scale_factor:
            sizes = sizes / self.scale_factor
        elif self.longest_side or area:
            sizes = shrink(sizes, self.longest_side or math.inf, area or math.inf)
        if not uses_qwen_resize:
            return sizes
        if self.resized_twice:  # qwen-vl-utils resized the image within its own bounds, before the model's processor
            sizes = smart_resize(sizes, MIN_PIXELS, MAX_PIXELS)
        return smart_resize(sizes, *self.bounds)


def parse_screen(text: str) -> tuple[int, int]:
    """Return the width and height in a text such as `1366x768`."""
    match = re.fullmatch(r"([1-9][0-9]{0,6}) ?[xX×] ?([1-9][0-9]{0,6})", str(text).strip())  # noqa: RUF001
    if match is None:
        raise ValueError(f"screen is {str(text)[:60]!r}, and must be a width and a height, such as 1366x768")
    return int(match[1]), int(match[2])


def shrink(sizes: Sizes, longest_side: float | Floats, max_pixels: float | Floats) -> Sizes:
    """Return the largest whole sizes within both limits that keep each aspect ratio. No image is enlarged."""
    factor = np.minimum(longest_side / sizes.max(axis=0), np.sqrt(max_pixels / _areas(sizes)))
    # The 1e-9 keeps floating-point error from rounding a whole number down to the one below.
    shrunk = np.maximum(np.floor(sizes * factor.clip(max=1) + 1e-9), 1)
    return np.where(factor < 1, shrunk, sizes)


def smart_resize(sizes: Sizes, min_pixels: float | Floats, max_pixels: float | Floats) -> Sizes:
    """Return the size at which Qwen2.5-VL sees each image: multiples of `GRID`, with an area within the limits."""
    resized: Sizes = np.maximum(np.rint(sizes / GRID), 1) * GRID  # halves go to the even integer, as in Python
    rounded_area = _areas(resized)
    is_too_large, is_too_small = rounded_area > max_pixels, rounded_area < min_pixels
    if np.count_nonzero(is_too_small):
        grown = np.ceil(sizes * np.sqrt(min_pixels / _areas(sizes)) / GRID) * GRID
        resized = np.where(is_too_small, grown, resized)
    if np.count_nonzero(is_too_large):
        shrunk = np.maximum(np.floor(sizes / np.sqrt(_areas(sizes) / max_pixels) / GRID), 1) * GRID
        resized = np.where(is_too_large, shrunk, resized)
    return resized


def _areas(sizes: Sizes) -> Floats:
    return sizes[..., :1, :] * sizes[..., 1:, :]
