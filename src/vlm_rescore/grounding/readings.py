"""A reading is one way to take a result's answers: a frame and a convention. It holds for every row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from vlm_rescore.grounding.conventions import Convention, convention_named
from vlm_rescore.grounding.frames import Frame


@dataclass(frozen=True)
class Reading:
    frame: Frame | None
    """None where nothing says which."""
    answers: str = "strict"
    min_pixels: int | None = None
    max_pixels: int | None = None
    resized_twice: bool = False

    def __str__(self) -> str:
        return f"{self.frame} with {self.answers} answers" + f" ({self.limits})" * bool(self.limits)

    @property
    def limits(self) -> str:
        return ", ".join(f"{key} {value:,}" for key in ("min_pixels", "max_pixels") if (value := getattr(self, key)))

    @cached_property
    def convention(self) -> Convention:
        usual = convention_named(self.answers)
        return replace(
            usual,
            min_pixels=self.min_pixels or usual.min_pixels,
            max_pixels=self.max_pixels or usual.max_pixels,
            resized_twice=self.resized_twice,
        )
