"""Inferring the order and the units of ground-truth boxes from their numbers and their images' sizes."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Mask
from vlm_rescore.grounding.boxes import Boxes, Order, Sizes, as_pixels, as_xyxy, is_box

Units = Literal["pixels", "fractions", "percent", "thousandths"]
SCALES: dict[Units | None, int] = {"fractions": 1, "percent": 100, "thousandths": 1000}
"""The number that stands for a whole side of the image, in each relative unit."""
OVERHANG = 0.05
"""How far a box may stick out of its image, as a share of the side. Annotations do so by a pixel or two."""

_TIGHT_OVERHANG = 0.005
_FEWEST_TO_TELL_ORDER = 5
"""How many boxes must be valid as xyxy to rule out xywh. A third of xywh boxes are valid as xyxy by chance."""
_LEAST_SHARE_OF_SCALE = 0.7
_LIKELIER, _FAR_LIKELIER = np.log(3), np.log(1e4)
"""Log-likelihood ratios at which a relative unit is as plausible as pixels, and at which it is certain."""


class BoxFormat(NamedTuple):
    """The order and the units in which boxes are written. None means unknown."""

    order: Order | None = None
    units: Units | None = None

    def __str__(self) -> str:
        return f"{self.order} in {self.units}"

    @property
    def scale(self) -> int | None:
        """The number that stands for a whole side of the image, or None for pixels."""
        return SCALES.get(self.units)

    def as_xyxy(self, numbers: Boxes) -> Boxes:
        return as_xyxy(numbers, self.order or "xyxy")

    def in_pixels(self, numbers: Boxes, sizes: Sizes) -> Boxes:
        """Return boxes in this format as xyxy in pixels."""
        return self.as_xyxy(numbers if self.scale is None else as_pixels(numbers / self.scale, sizes))


def possible_formats(numbers: Boxes, declared: BoxFormat) -> list[BoxFormat]:
    """Return the formats that agree with `declared` and with the range of the numbers, the commonest first."""
    largest = np.nanmax(numbers, initial=0)
    units: list[Units] = ["pixels"]
    if declared.units:
        units = [declared.units]
    elif 0 < largest <= 1.5:
        # Such numbers are too small for pixels. The limit is above 1 because a box may stick out of its image.
        units = ["fractions"]
    else:
        relative: tuple[Units, ...] = ("thousandths", "percent")
        units += [name for name in relative if largest <= SCALES[name] * (1 + _TIGHT_OVERHANG)]
    orders: tuple[Order, ...] = (declared.order,) if declared.order else ("xyxy", "xywh", "cxcywh")
    return [BoxFormat(order, name) for name in units for order in orders]


def fitting_formats(numbers: Boxes, sizes: Sizes, declared: BoxFormat) -> list[BoxFormat]:
    """Return the format of the boxes, or several formats that cannot be told apart. An unknown size is NaN.

    The units are chosen first, and then the coordinate order. A format is returned even if some boxes do not fit it,
    so that the caller can name the wrong rows.
    """
    formats = possible_formats(numbers, declared)
    has_box = is_box(numbers)
    numbers, sizes = numbers[:, has_box], sizes[:, has_box]
    shares = {form: float(_fits(numbers, sizes, form, OVERHANG).mean()) if has_box.any() else 1 for form in formats}
    # A few odd boxes are errors in the file. They are no reason to read all the others in another format.
    mostly_fitting = [form for form in formats if shares[form] >= 0.9] or [max(formats, key=shares.__getitem__)]
    has_one_unit = all(form.units == formats[0].units for form in formats)
    likely_units = [formats[0].units] if has_one_unit else _likely_units(numbers, sizes, mostly_fitting)
    fitting = []
    for units in likely_units:
        in_units = [form for form in mostly_fitting if form.units == units]
        if not in_units:  # No format in these units fits most boxes, so the commonest of all formats is used.
            in_units = formats[:1]
        if fitting_every_box := [form for form in in_units if shares[form] == 1]:
            fitting += _likely_orders(numbers, sizes, fitting_every_box)
        else:
            fitting.append(in_units[0])  # The first has the commonest coordinate order.
    return fitting


def _fits(numbers: Boxes, sizes: Sizes, form: BoxFormat, overhang: float) -> Mask:
    """Return which boxes, read in this format, have their corners in order and end inside their image.

    The right and bottom edges are checked in every format, and the left and top edges only in cxcywh. `overhang` is
    the share of the image's side by which a box may stick out.
    """
    boxes = form.as_xyxy(numbers)
    limits = sizes if form.scale is None else form.scale
    is_outside = (boxes[:2] > boxes[2:]) | (boxes[2:] > (1 + overhang) * limits)
    if form.order == "cxcywh":
        # Where the image's size is unknown, 2 pixels of overhang are allowed.
        is_outside |= boxes[:2] < -np.nan_to_num(overhang * limits, nan=2)
    fits: Mask = ~(is_outside[0] | is_outside[1])
    return fits


def _likely_units(numbers: Boxes, sizes: Sizes, formats: list[BoxFormat]) -> list[Units | None]:
    """Return the units of the boxes, or both pixels and a relative unit if the evidence is weak.

    `formats` are those that the boxes fit. Targets are spread over their images, so a relative unit is considered only
    if the largest x and y come near its scale, such as 100 or 1000. It wins outright if no format is in pixels.
    Otherwise the image sizes decide, since pixels would go beyond that scale on images that are larger than it.
    """
    may_be_pixels = any(form.units == "pixels" for form in formats)
    for scale in sorted({form.scale for form in formats if form.scale}):
        # Of the formats with this scale, the first has the commonest coordinate order.
        form = next(form for form in formats if form.scale == scale)
        largest_x_and_y = form.as_xyxy(numbers)[2:].max(axis=1, initial=0)
        spans_the_scale = (largest_x_and_y >= _LEAST_SHARE_OF_SCALE * scale).all()
        if not spans_the_scale:
            continue
        if not may_be_pixels:
            return [form.units]
        # This is the log-likelihood ratio of the relative unit to pixels, for coordinates that are spread evenly.
        evidence = np.nansum(np.log(np.maximum(sizes, 1) / scale))
        if evidence > _FAR_LIKELIER:
            return [form.units]
        if evidence > _LIKELIER:
            return ["pixels", form.units]
    return ["pixels"]


def _likely_orders(numbers: Boxes, sizes: Sizes, formats: list[BoxFormat]) -> list[BoxFormat]:
    """Return those of `formats` whose coordinate order is plausible. All of them fit the boxes.

    A few xywh boxes can be valid as xyxy by chance, but many cannot, so with enough boxes xyxy wins. Otherwise the
    formats under which the boxes barely stick out of their images are preferred.
    """
    if len(formats) == 1 or (formats[0].order == "xyxy" and numbers.shape[1] >= _FEWEST_TO_TELL_ORDER):
        return formats[:1]
    return [form for form in formats if _fits(numbers, sizes, form, _TIGHT_OVERHANG).all()] or formats
