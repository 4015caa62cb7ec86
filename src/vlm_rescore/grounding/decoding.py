"""A decoding says how to put an answer's numbers on the image. One decoding applies to every row of a result."""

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
    """The frame that coordinates refer to, the convention that they are written in, and any resize of the image."""

    frame: Frame | None
    """The frame, or None if it is unknown. Answers without a frame can be audited, but not graded."""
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
        """Build a decoding from the values of the flags of these names. `screen` is a text such as `1366x768`."""
        screen_wh = None if screen is None else parse_screen(screen)
        limits = PixelLimits(
            min_pixels, max_pixels, longest_side=longest_side, screen=screen_wh, scale_factor=scale_factor
        )
        return cls(Frame.named(frame) if frame else None, convention_named(answers), limits)

    @classmethod
    def resized(cls, limits: PixelLimits) -> Decoding:
        """Return the decoding of answers that are in pixels of the whole image, after a resize with these limits."""
        return cls(Frame("resize-naive"), convention_named("qwen2.5-vl" if limits.defaults else "pixels"), limits)

    @property
    def known_frame(self) -> Frame:
        """Return the frame, or raise `ValueError` if there is none."""
        if self.frame is None:
            raise ValueError("this decoding has no frame")
        return self.frame

    @property
    def choices(self) -> dict[str, object]:
        """Return the keyword arguments from which `named` rebuilds this decoding.

        No flag gives `resized_twice` or a frame's `target_hw`, so they are left out.
        """
        frame = {"frame": str(self.frame)} if self.frame else {}
        return {**frame, "answers": self.convention.name, **self.limits.choices}

    @property
    def is_in_image_pixels(self) -> bool:
        """Return whether the answers are pixels of the original image, or a fixed multiple of them."""
        return self.convention.scale == "pixels" and self.limits.choices.keys() <= {"scale_factor"}

    def with_frame(self, frame: Frame) -> Decoding:
        """Return this decoding with another frame."""
        return Decoding(frame, self.convention, self.limits)

    def check_limits(self) -> None:
        """Raise `ValueError` if the pixel limits contradict each other or do not apply to this convention."""
        convention, declared = self.convention, self.limits.choices
        if "min_pixels" in declared and not convention.has_pixel_limits:
            raise ValueError("min_pixels applies only to answers that follow Qwen's resize, such as qwen2.5-vl")
        if declared and not convention.is_in_pixels:
            raise ValueError(
                f"{next(iter(declared))} applies only to answers in pixels, such as pixels or qwen2.5-vl, "
                f"and a resize does not change answers in the convention {convention.name}"
            )
        self.limits.check()

    def to_fractions(self, numbers: Floats, seen_size: Sizes, are_percentages: Mask) -> Floats:
        """Convert coordinates to fractions of the frame, which the model saw at `seen_size` pixels.

        The rows of `numbers` alternate between x and y. The answers that `are_percentages` marks are fractions already.
        """
        fractions = self._divide_by_scale(numbers, seen_size)
        if not np.count_nonzero(are_percentages):
            return fractions
        # A decoding in pixels of the original image is also used where the image sizes are unknown. A percentage cannot
        # be converted to pixels there, so under such a decoding it gives no prediction.
        return np.where(are_percentages, np.nan if self.is_in_image_pixels else numbers, fractions)

    def _divide_by_scale(self, numbers: Floats, seen_size: Sizes) -> Floats:
        """Divide the numbers by the convention's scale, or by `seen_size` if they are pixels."""
        convention = self.convention
        if not isinstance(convention.scale, int):  # the numbers are pixels, whose rows alternate between x and y
            pairs = numbers.reshape(len(numbers) // 2, 2, -1)
            return (pairs / seen_size).reshape(numbers.shape)
        if convention.takes_fractions:  # Coordinates whose mean is below 1 are taken to be fractions already.
            with np.errstate(invalid="ignore", over="ignore"):
                is_mean_below_1 = numbers.sum(axis=0) < len(numbers)
                return np.where(is_mean_below_1, numbers, numbers / convention.scale)
        if convention.scale == 1:
            return numbers
        # The offset is 0.5 where a number names a bin, and so stands for the bin's centre.
        return (numbers + convention.offset) / convention.scale
