"""The ways to resize an image whose parameters can be fitted, and the values that people tend to choose for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.boxes import Sizes
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.pixel_limits import (
    GRID,
    MAX_PIXELS,
    MIN_PIXELS,
    USUAL_LIMITS,
    PixelLimits,
    shrink,
    smart_resize,
)

_SCREENS = (
    (1024, 768), (1280, 720), (1280, 800), (1366, 768), (1440, 900), (1600, 900), (1920, 1080), (1920, 1200),
    (2560, 1440), (3840, 2160),
)  # fmt: skip
_LONGEST_SIDES = (224, 336, 384, 448, 512, 640, 768, 896, 1000, 1344, 1536, 1568, 2000, 2048, 4096)
_PATCH_COUNTS = (256, 512, 768, 1024, 1280, 2048, 2560, 4096, 5120, 8192)
_WIDTHS, _HEIGHTS = zip(*_SCREENS, strict=True)
_FAMILIAR_AREAS = (
    *(limit for limits in USUAL_LIMITS for limit in limits),
    *(limit for convention in CONVENTIONS.values() for limit in convention.default_limits or ()),
    *(patches * GRID**2 for patches in _PATCH_COUNTS),
    *(width * height for width, height in _SCREENS),
    *(2**power for power in range(18, 25)),
    1_000_000,
    1_150_000,
    2_000_000,
)


@dataclass(frozen=True)
class Parameter:
    """A setting of a resize, with the range and the values that the search tries."""

    lowest: float
    highest: float
    familiar: tuple[float, ...]
    """The values in common use. They are preferred, but any other value can be found too."""
    round_steps: tuple[float, ...]
    """The steps whose multiples count as round values, the roundest first."""
    unit: float = 1
    """The step of which every valid value is a multiple."""
    power: int = 1
    """The power of the scale with which this value changes: 2 for an area, and 1 for a length."""
    unset: float = math.nan
    """The value that has no effect, or NaN if the resize needs this parameter."""

    @property
    def is_optional(self) -> bool:
        """Return whether the resize also works without this parameter."""
        return not math.isnan(self.unset)


@dataclass(frozen=True)
class ResizeFamily:
    """A way to resize an image, with up to two parameters."""

    parameters: tuple[Parameter, ...]
    """The parameters, in the order in which they are fitted."""
    resize: Callable[..., Sizes]
    """The function from the sizes and a value for each parameter to the resized sizes. It broadcasts over values."""
    limits: Callable[..., PixelLimits]
    """The function from a value for each parameter, or None for an unset one, to the `PixelLimits`."""


_WIDTH = Parameter(200, 6000, _WIDTHS, (100, 32, GRID, 10))
_HEIGHT = replace(_WIDTH, familiar=_HEIGHTS)
_LONGEST_SIDE = replace(_WIDTH, familiar=(*_LONGEST_SIDES, *_WIDTHS), unset=math.inf)
_AREA = Parameter(3e4, 3e7, _FAMILIAR_AREAS, (10**5, 100 * GRID**2, 64 * GRID**2, 10**4), GRID**2, 2, math.inf)
_FACTOR = Parameter(0.25, 6, (0.5, 1.25, 4 / 3, 1.5, 1.75, 2, 2.5, 2.625, 2.75, 3, 3.5, 4), (0.25, 0.05), 0.001)


def _stretch(sizes: Sizes, width: float | Floats, height: float | Floats) -> Sizes:
    return np.where([[True], [False]], width, height) * np.ones_like(sizes)


def _qwen_limits(max_pixels: int | None, min_pixels: int | None) -> PixelLimits:
    return PixelLimits(min_pixels and min(min_pixels, max_pixels or MAX_PIXELS), max_pixels)


# The order matters: of two resizes that fit the answers equally well, the audit names the earlier one.
FAMILIES = (
    # The first parameter is fitted alone, and either limit may be the one that shrinks most of the images.
    ResizeFamily(
        (_LONGEST_SIDE, _AREA),
        shrink,
        lambda side, area: PixelLimits(max_pixels=area, longest_side=side, defaults=None),
    ),
    ResizeFamily(
        (replace(_AREA, unset=MAX_PIXELS), replace(_AREA, unset=MIN_PIXELS)),
        lambda sizes, max_pixels, min_pixels: smart_resize(sizes, min_pixels, max_pixels),
        _qwen_limits,
    ),
    ResizeFamily(
        (_AREA, _LONGEST_SIDE),
        lambda sizes, area, side: shrink(sizes, side, area),
        lambda area, side: PixelLimits(max_pixels=area, longest_side=side, defaults=None),
    ),
    ResizeFamily((_FACTOR,), np.divide, lambda factor: PixelLimits(scale_factor=float(factor), defaults=None)),
    ResizeFamily((_WIDTH, _HEIGHT), _stretch, lambda width, height: PixelLimits(screen=(width, height), defaults=None)),
    ResizeFamily(
        (_LONGEST_SIDE,),
        lambda sizes, side: smart_resize(shrink(sizes, side, math.inf), MIN_PIXELS, MAX_PIXELS),
        lambda side: PixelLimits(longest_side=side),
    ),
)
