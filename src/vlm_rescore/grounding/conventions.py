"""How each family of models writes its coordinates. To add a family, add a row to `CONVENTIONS`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, cast

from vlm_rescore.grounding.boxes import ORDERS, Order
from vlm_rescore.grounding.frame_names import WHOLE_VIDEO, FrameName
from vlm_rescore.grounding.pixel_limits import GRID, MAX_PIXELS, MIN_PIXELS
from vlm_rescore.grounding.syntax import Syntax

_LARGEST_SCALE = 10**7


@dataclass(frozen=True)
class Convention:
    """The syntax, scale and order in which a family of models writes its coordinates."""

    name: str
    """The value of `--answers` that selects this convention."""
    syntax: Syntax
    """The syntax that the parser tries first."""
    scale: int | Literal["pixels", "resized pixels"]
    """The number that stands for a whole side of the frame, or the kind of pixels that the coordinates are in."""
    default_frame: FrameName | None = "resize-naive"
    """The frame that the model's own code uses. It applies only if no pin, transform or config names a frame."""
    order: Order = "xyxy"
    offset: float = 0.0
    """What is added to each number. It is 0.5 where a number names a bin, and stands for the bin's centre."""
    merges: bool = False
    """Whether several boxes in one bracket stand for the box around all of them."""
    takes_fractions: bool = False
    """Whether four numbers that sum to less than 4 are fractions, whatever the scale."""
    default_limits: tuple[int, int] | None = None
    """For resized pixels, the `min_pixels` and `max_pixels` in the model's own code. A run may use others."""

    @property
    def is_strict(self) -> bool:
        """Return whether an answer must be a Python list and nothing else."""
        return self.syntax == "Python list"

    @property
    def is_in_pixels(self) -> bool:
        """Return whether the coordinates are pixels, of the original or of the resized image."""
        return not isinstance(self.scale, int)

    @property
    def has_pixel_limits(self) -> bool:
        """Return whether the coordinates are pixels of the image after Qwen's resize."""
        return self.scale == "resized pixels"


# The order matters. Of conventions that decode a result alike, the audit names the first whose syntax the answers use.
CONVENTIONS = {
    convention.name: convention
    for convention in (
        Convention("strict", "Python list", 1, default_frame=None),
        Convention("llava", "square brackets", 1, default_frame="letterbox"),
        Convention("shikra", "square brackets", 1, default_frame="letterbox"),
        Convention("pixels", "square brackets", "pixels"),
        Convention("qwen3-vl", "square brackets", 1000),
        Convention("qwen2-vl", "corner pairs", 1000),
        Convention("qwen-vl", "corner pairs", 999),
        Convention("qwen2.5-vl", "square brackets", "resized pixels", default_limits=(MIN_PIXELS, MAX_PIXELS)),
        Convention("internvl", "square brackets", 1000, takes_fractions=True),
        Convention("cogvlm", "square brackets", 1000, merges=True),
        Convention("ferret", "square brackets", 1000),
        Convention("glm-4v", "other brackets", 1000),
        Convention("deepseek-vl2", "square brackets", 999),
        Convention("gemini", "square brackets", 1000, order="yxyx"),
        Convention("paligemma", "loc tokens", 1023, order="yxyx"),
        Convention("florence-2", "loc_ tokens", 1000, offset=0.5),
        Convention("kosmos-2", "grid cells", 32),
        Convention("minigpt-v2", "angle tokens", 100),
        Convention("ovis2.5", "corner pairs", 1),
        Convention("kimi-vl", "square brackets", 1),
        Convention("seed", "numbers in a tag", 1000),
        Convention("molmo", "square brackets", 100),
        Convention("molmo2", "square brackets", 1000),
        Convention("ui-tars", "square brackets", 1000),
        Convention("mai-ui", "square brackets", 1000),
        Convention("uground", "square brackets", 1000),
        Convention("os-atlas", "square brackets", 1000),
        Convention("ui-venus-1.5", "square brackets", 1000),
        Convention("ui-tars-1.5", "square brackets", "resized pixels", default_limits=(100 * GRID**2, MAX_PIXELS)),
        Convention("gta1", "square brackets", "resized pixels", default_limits=(MIN_PIXELS, 4096 * 2160)),
        Convention("zonui", "square brackets", "resized pixels", default_limits=(256 * GRID**2, 1280 * GRID**2)),
        Convention("ui-venus", "square brackets", "resized pixels", default_limits=(2_000_000, 4_800_000)),
        Convention("ui-venus-72b", "square brackets", "resized pixels", default_limits=(3_110_400, 48_000_000)),
        Convention("aguvis", "square brackets", 1),
        Convention("seeclick", "square brackets", 1),
        Convention("showui", "square brackets", 1),
        Convention("seconds", "a list of times", "pixels", default_frame=WHOLE_VIDEO),
    )
}
STRICT = CONVENTIONS["strict"]
"""The convention of vlm-evaluation, which accepts a Python list of four fractions and nothing else."""
ANY_SYNTAX = CONVENTIONS["llava"]
"""A convention that accepts every syntax. It finds an answer's numbers before their scale is known."""


def convention_named(name: str) -> Convention:
    """Return the convention of a family, or of a scale with an optional order, such as `1120` or `pixels,xywh`."""
    if name in CONVENTIONS:
        return CONVENTIONS[name]
    scale, _, typed_order = (part.strip("-") for part in name.partition(","))
    order = cast(Order, typed_order or "xyxy")
    if order in ORDERS and scale == "pixels":
        return Convention(name, "square brackets", "pixels", order=order)
    if order in ORDERS and scale.isdecimal() and 0 < float(scale) < _LARGEST_SCALE:
        # Unlike pixels, a bare scale does not say which frame it spans.
        return Convention(name, "square brackets", int(scale), default_frame=None, order=order)
    raise ValueError(
        f"answers is {name[:60]!r}, and must be a model family ({', '.join(CONVENTIONS)}) "
        f"or a scale (a number, or pixels), which may be followed by a comma and an order ({', '.join(ORDERS)})"
    )


def scale_name(scale: int | str, order: Order) -> str:
    """Return the name that `convention_named` takes for this scale and order."""
    return str(scale) if order == "xyxy" else f"{scale},{order}"
