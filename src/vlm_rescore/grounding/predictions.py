"""The predictions that a result's answers give under one decoding, for any kind of target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Mask
from vlm_rescore.grounding.answers import ParsedNumbers
from vlm_rescore.grounding.boxes import Boxes, is_box
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.problems import AnswerProblem

_MAX_SHARE_ON_ANOTHER_SCALE = 0.02
"""Up to this share of answers on another scale counts as mistakes of the model, and not as mixed scales."""


class MixedScales(NamedTuple):
    """The number of answers that are fractions, and the number that have larger coordinates."""

    fractions: int
    larger: int


@dataclass(frozen=True)
class Predictions:
    """The decoded answers of one result."""

    in_frame: Boxes
    """The predictions as fractions of the frame, or NaN if an answer was not read. A point is a box of no size."""
    problems: Mapping[int, AnswerProblem]
    """The reason for each row whose answer was not read."""
    parsed: ParsedNumbers
    convention: Convention
    untrimmed: Boxes
    """The predictions before they were cut to the frame."""
    read_rows: Mask | None = None
    """For answers that are lists, which of them were read: those that decline, or have a valid item."""

    @property
    def was_read(self) -> Mask:
        """Return which answers gave a valid prediction."""
        return is_box(self.in_frame) if self.read_rows is None else self.read_rows

    @property
    def syntaxes(self) -> Mapping[str, int]:
        """Return the number of answers that were read in each syntax."""
        return self.parsed.count_syntaxes(self.was_read & self.parsed.found)

    @property
    def trimmed(self) -> int:
        """Return the number of predictions that reached beyond the frame, and were cut to it."""
        return int(np.count_nonzero((np.abs(self.untrimmed - self.in_frame) > 1e-9).any(axis=0)))

    @property
    def mixed_scales(self) -> MixedScales | None:
        """Return the counts if many answers are fractions and many others are not, since no one scale fits both.

        A convention that accepts fractions as well as its own scale, as InternVL's does, fits both and so gives None.
        """
        largest = self.parsed.numbers.max(axis=0)
        fractions = int(np.count_nonzero((largest > 0) & (largest <= 1) & ~self.parsed.are_percentages))
        # An answer between 1 and 2 counts as neither, since it could be a fraction that overshoots the image.
        larger = int(np.count_nonzero(largest > 2))
        is_one_scale = min(fractions, larger) <= _MAX_SHARE_ON_ANOTHER_SCALE * (fractions + larger)
        if is_one_scale or self.convention.takes_fractions:
            return None
        return MixedScales(fractions, larger)

    def rows_with(self, problem: AnswerProblem) -> list[int]:
        """Return the rows whose answers were not read for this reason."""
        return [row for row, row_problem in self.problems.items() if row_problem is problem]
