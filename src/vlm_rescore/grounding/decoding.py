"""A decoding is all that it takes to put an answer's numbers on the image. One holds for every row of a result."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.grounding.boxes import Sizes
from vlm_rescore.grounding.conventions import STRICT, Convention, convention_named
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.pixel_limits import PixelLimits, parse_screen

_NO_LIMITS = PixelLimits(defaults=None)


@dataclass(frozen=True)
class Decoding:
    frame: Frame | None
    """None where nothing says which. Such answers can be audited, and not graded."""
    convention: Convention = STRICT
    limits: PixelLimits = _NO_LIMITS

    def __post_init__(self) -> None:
        if self.limits.defaults != self.convention.default_limits:
            object.__setattr__(self, "limits", replace(self.limits, defaults=self.convention.default_limits))

    @classmethod
    def named(
        cls,
        frame: str | None = None,
        answers: str = "strict",
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        longest_side: int | None = None,
        screen: str | None = None,
        scale_factor: float | None = None,
    ) -> Decoding:
        """Builds a decoding from the values of the flags of these names. `screen` is a text such as `1366x768`."""
        screen_wh = None if screen is None else parse_screen(screen)
        limits = PixelLimits(
            min_pixels, max_pixels, longest_side=longest_side, screen=screen_wh, scale_factor=scale_factor
        )
        return cls(Frame.named(frame) if frame else None, convention_named(answers), limits)

    @classmethod
    def resized(cls, limits: PixelLimits) -> Decoding:
        """Returns the decoding of answers in pixels of the whole image, after a resize with these limits."""
        return cls(Frame("resize-naive"), convention_named("qwen2.5-vl" if limits.defaults else "pixels"), limits)

    @property
    def known_frame(self) -> Frame:
        if self.frame is None:
            raise ValueError("this decoding has no frame")
        return self.frame

    @property
    def choices(self) -> dict[str, object]:
        """The keyword arguments from which `named` rebuilds this decoding.

        No flag gives `resized_twice` or a frame's `target_hw`, so they are left out.
        """
        frame = {"frame": str(self.frame)} if self.frame else {}
        return {**frame, "answers": self.convention.name, **self.limits.choices}

    @property
    def is_in_image_pixels(self) -> bool:
        """Whether the answers are the image's own pixels or a fixed multiple of them, which need no image size."""
        return self.convention.scale == "pixels" and self.limits.choices.keys() <= {"scale_factor"}

    def in_frame(self, frame: Frame) -> Decoding:
        return Decoding(frame, self.convention, self.limits)

    def check_limits(self) -> None:
        """Raises `ValueError` if the limits make no sense together, or for these answers."""
        convention, stated = self.convention, self.limits.choices
        if "min_pixels" in stated and not convention.has_pixel_limits:
            raise ValueError("min_pixels goes with answers that follow Qwen's resize, such as qwen2.5-vl")
        if stated and not convention.is_in_pixels:
            raise ValueError(
                f"{next(iter(stated))} goes with answers in pixels, such as pixels or qwen2.5-vl, "
                f"and no resize changes the answers {convention.name}"
            )
        self.limits.check()

    def to_fractions(self, numbers: Floats, seen_size: Sizes, are_percentages: Mask) -> Floats:
        """Converts rows of x and y in turn to 0..1 of the frame, which the model saw at `seen_size` pixels."""
        fractions = self._unscaled(numbers, seen_size)
        if not np.count_nonzero(are_percentages):
            return fractions
        # Plain pixels are also scored where the image sizes are unknown, and a percentage cannot be placed there.
        return np.where(are_percentages, np.nan if self.is_in_image_pixels else numbers, fractions)

    def _unscaled(self, numbers: Floats, seen_size: Sizes) -> Floats:
        convention = self.convention
        if not isinstance(convention.scale, int):
            pairs = numbers.reshape(len(numbers) // 2, 2, -1)
            return (pairs / seen_size).reshape(numbers.shape)
        if convention.takes_fractions:
            with np.errstate(invalid="ignore", over="ignore"):
                return np.where(numbers.sum(axis=0) < len(numbers), numbers, numbers / convention.scale)
        if convention.scale == 1:
            return numbers
        return (numbers + convention.offset) / convention.scale
