"""Finding the decoding that an evaluation script applied to the answers, from the predictions that it saved in pixels.

The ground truth plays no part: only the image sizes are taken from the targets.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.grounding.answers import ParsedNumbers
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.boxes import centres, sides
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import FRAMES
from vlm_rescore.grounding.pixel_limits import MAX_PIXELS, MIN_PIXELS, USUAL_LIMITS, PixelLimits
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.resize_fitting import fit_resizes
from vlm_rescore.grounding.targets import Targets

_TOLERANCE = 1.5
"""How many pixels a reproduced prediction may be off, since scripts round their predictions."""
_EXACT = 0.01
_MIN_ROWS = 5
_MIN_EXTRA_ROWS = 2
"""How many more rows a fitted resize must reproduce, since it can be made to match any single row."""
_UNCONVERTED = Decoding.named("resize-naive", "pixels")
_SCALES = ("1000", "999", "100", "1")
_USUAL = (
    *(Decoding.named("resize-naive", name) for name in (*_SCALES, "gemini")),
    *(
        Decoding.resized(
            PixelLimits(None if minimum == MIN_PIXELS else minimum, None if maximum == MAX_PIXELS else maximum)
        )
        for minimum, maximum in USUAL_LIMITS
    ),
)
_UNUSUAL = (
    *(Decoding.named(frame, scale) for frame in FRAMES if frame != "resize-naive" for scale in _SCALES),
    *(
        Decoding.named("resize-naive", f"{scale},{order}")
        for scale in ("pixels", "1000", "1")
        for order in ("yxyx", "xywh", "cxcywh")
    ),
    Decoding.named("resize-naive", "paligemma"),
)


class Conversion(NamedTuple):
    """The decoding that best reproduces a script's predictions."""

    decoding: Decoding
    share: float
    """The share of the script's predictions that it reproduces."""


class _Match(NamedTuple):
    """How well one decoding reproduces a script's predictions."""

    decoding: Decoding
    is_reproduced: Mask
    is_exact: bool
    """Whether it gives unrounded predictions to the last digits, which tells a scale of 999 from one of 1000."""

    @property
    def reproduced_count(self) -> int:
        """Return the number of predictions that it reproduces."""
        return int(np.count_nonzero(self.is_reproduced))


def conversion(parsed: ParsedNumbers, saved: Floats, targets: Targets, named: Decoding | None) -> Conversion | None:
    """Find the decoding that an evaluation script applied, as the one that reproduces most of its `saved` predictions.

    `saved` holds points in the shape (2, rows) or boxes in the shape (4, rows), in pixels of the original image, and
    NaN where the script saved none. With too few of them, this returns None. Between equals it prefers no conversion at
    all, and then the `named` decoding. The search widens to unusual decodings if under 90% are reproduced, and
    to fitted resizes if the failures gather on some image sizes.
    """
    rows = np.flatnonzero(parsed.found & np.isfinite(saved).all(axis=0))
    if len(rows) < _MIN_ROWS:
        return None
    script = _Script(parsed.of_rows(rows), saved[:, rows], targets.of_rows(rows))
    best = script.match(_UNCONVERTED)
    if best.reproduced_count < len(rows):
        preferred = [_UNCONVERTED, named] if named and named.frame else [_UNCONVERTED]
        best = script.best_of([*preferred, *_USUAL])
    if best.reproduced_count < 0.9 * len(rows):
        best = script.best_of([best.decoding, *_UNUSUAL])
    if script.fails_on_some_sizes(best):
        fitted = script.best_of([best.decoding, *script.fitted_resizes()])
        # A fitted resize can be made to match any single row, so it must gain more than that.
        if fitted.reproduced_count >= best.reproduced_count + _MIN_EXTRA_ROWS:
            best = fitted
    return Conversion(best.decoding, best.reproduced_count / len(rows))


class _Script:
    """The answers that a script read, and the predictions that it made of them."""

    def __init__(self, parsed: ParsedNumbers, saved: Floats, targets: Targets) -> None:
        """Hold the parsed answers and the predictions that a script `saved` for them, in pixels of the image.

        Saved boxes that all have no size count as points. A point is kept as the box (x, y, x, y).
        """
        are_boxes = len(saved) == 4 and sides(saved).any()
        self._kind = BoxKind() if are_boxes else PointKind()
        self._parsed, self._targets = parsed, targets
        self._saved = saved if are_boxes else np.tile(saved[:2], (2, 1))
        self._far_corner = np.tile(targets.sizes, (2, 1))

    def best_of(self, decodings: Iterable[Decoding]) -> _Match:
        """Return the match of the decoding that reproduces the most predictions.

        If the image sizes are unknown, decodings that need them are left out, but taking the numbers unconverted is
        always allowed. A tie goes to an exact match, and then to the first.
        """
        placeable = (
            decoding for decoding in decodings if decoding == _UNCONVERTED or self._targets.can_place(decoding)
        )
        return max(map(self.match, placeable), key=lambda match: (match.reproduced_count, match.is_exact))

    def match(self, decoding: Decoding) -> _Match:
        """Return which saved predictions this decoding reproduces, and whether over 90% of them match exactly."""
        frame, sizes, limits = decoding.known_frame, self._targets.sizes, decoding.limits
        with np.errstate(invalid="ignore", over="ignore"):
            untrimmed = self._kind.untrimmed(self._parsed, decoding, self._targets.seen_size(decoding))
            pixels = self._targets.to_image(untrimmed, frame)
            # Some scripts cut their predictions to the image, and others do not.
            errors = np.minimum(np.abs(pixels - self._saved), np.abs(pixels.clip(0, self._far_corner) - self._saved))
        tolerance: Floats | float = _TOLERANCE
        uses_qwen_resize = limits.defaults is not None
        if not uses_qwen_resize and (limits.longest_side or limits.max_pixels):
            # Scripts round the size of a shrunk image in different ways, which moves its far edge by one of its pixels.
            shrunk_pixel_side = (sizes / limits.resize(sizes)).max(axis=0)
            tolerance = _TOLERANCE + shrunk_pixel_side
        worst = errors.max(axis=0)
        return _Match(decoding, is_reproduced=worst <= tolerance, is_exact=bool(np.mean(worst <= _EXACT) > 0.9))

    def fails_on_some_sizes(self, match: _Match) -> bool:
        """Return whether most predictions on some image sizes are not reproduced, as happens under a wrong resize.

        This is false if the image sizes are unknown, or if those failures are too few to justify fitting a resize.
        """
        sizes_are_unknown = self._targets.units_if_unsized is not None
        if sizes_are_unknown or match.is_reproduced.all():
            return False
        size_of_row = self._targets.size_groups
        rows_per_size = np.bincount(size_of_row)
        failures_per_size = np.bincount(size_of_row, weights=~match.is_reproduced)
        mostly_fails = 2 * failures_per_size > rows_per_size
        # With fewer failures than this, a fitted resize could not gain enough rows on these sizes to be accepted.
        return bool(failures_per_size[mostly_fails].sum() >= _MIN_EXTRA_ROWS)

    def fitted_resizes(self) -> list[Decoding]:
        """Return the decodings of the resizes that best map the answers to the saved predictions."""
        with np.errstate(invalid="ignore", over="ignore"):
            answered, saved = centres(self._parsed.numbers), centres(self._saved)
        fits = fit_resizes(answered, saved, np.full_like(answered, 2 * _TOLERANCE), self._targets.sizes)
        return [Decoding.resized(limits) for fit in fits for limits in (fit.limits, *fit.alternatives)]
