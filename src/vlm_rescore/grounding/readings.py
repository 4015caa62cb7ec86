"""A reading is one way to take a result's answers: a frame and a convention. It holds for every row."""

from __future__ import annotations

from dataclasses import dataclass, replace

from vlm_rescore.grounding.conventions import Convention, convention_named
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
        usual = convention_named(self.answers)
        return replace(
            usual, min_pixels=self.min_pixels or usual.min_pixels, max_pixels=self.max_pixels or usual.max_pixels
        )
