"""Decides what is drawn for an example: the visible area, the shapes, their colours and dashes, and the labels.

A `Drawing` holds only rectangles and circles on a canvas. `figures/gallery.py` paints it with matplotlib, and the
report page paints it as SVG. Neither of them knows about kinds of target.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vlm_rescore.core.drawn_examples import DrawnExample, DrawnLists
from vlm_rescore.grounding.grading import NO_ANSWER, TargetKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.reports.disagreements import cause_phrase
from vlm_rescore.reports.text import with_detail

Box = Sequence[float]
"""The left, top, right and bottom edges."""
ExampleRow = Mapping[str, Any]
"""A row of the table that `examples` returns."""


class Style(NamedTuple):
    """How a shape is outlined and filled."""

    colour: str
    dashes: tuple[float, ...] = ()
    """The lengths of a dash and a gap, in line widths. A solid line has none."""
    fill_opacity: float = 0


class Shape(NamedTuple):
    """A rectangle on the canvas, or the circle that fits into it."""

    xywh: tuple[int, ...]
    style: Style
    is_circle: bool = False


class Drawing(NamedTuple):
    """One picture of an example. It is painted in order: the background, the image if there is one, and the shapes."""

    size: tuple[int, ...]
    """The width and height of the canvas. Anything outside it is cut off."""
    background: list[Shape]
    image_xywh: tuple[int, ...] | None
    """Where the whole image goes on the canvas. A timeline has no image."""
    shapes: list[Shape]
    legend: list[tuple[str, Style]]
    scale: str
    """What the canvas covers, in words, if that is not the whole image."""


# The colours are from Okabe and Ito's palette, which readers with colour blindness can tell apart. The dashes keep the
# lines apart in a greyscale print.
GROUND_TRUTH, PREDICTION, OTHER = Style("#009e73"), Style("#0072b2", (4, 1.5)), Style("#d55e00", (1, 1))
_FRAME, _MATCHED = Style("#1c1c1c"), Style("#7a746c", fill_opacity=0.2)
_PADDING, _BLANK = Style("#7a746c", fill_opacity=1), Style("#e6e6e6", fill_opacity=1)

_CANVAS_SIDE, _RING_RADIUS, _DOT_RADIUS = 1000, 36, 4
_LANE_HEIGHT, _BAR_HEIGHT = 100, 64
DETAIL_ASPECT = 0.75
"""The height over the width of the detail that is shown around a point."""


class _Item(NamedTuple):
    """One box, point or span to draw."""

    coordinates: Sequence[float]
    """Four numbers for a box or a span, or two for a point. They are pixels of the original image, or seconds."""
    is_matched: bool = False


class _Layer(NamedTuple):
    """The items that share one entry of the legend, such as one run's predictions."""

    label: str
    style: Style
    items: Sequence[_Item]


def draw_row(row: ExampleRow, run_names: Sequence[str]) -> Drawing:
    """Draw a row of `examples` on its image, with the ground truth and the predictions of one run or two."""
    kind = KINDS[row["kind"]]
    if isinstance(kind, ListKind):
        truth = _listed_items(kind, row["targets"], row["found"])
    else:
        truth = [_Item(row["truth"])] if any(row["truth"]) else []
    layers = [_Layer("Ground truth", GROUND_TRUTH, truth)]
    # The `old_` columns hold the second run.
    for name, prefix, style in zip(run_names, ("", "old_"), (PREDICTION, OTHER), strict=False):
        if isinstance(kind, ListKind):
            items = _listed_items(kind, row[f"{prefix}predictions"], row[f"{prefix}matched"])
        else:
            items = [_Item(row[f"{prefix}predicted"])] if row[f"{prefix}predicted"] else []
        layers.append(_Layer(name, style, items))
    return _draw(kind, (row["width"] or 0, row["height"] or 0), layers)


def draw_on_original_image(example: DrawnExample) -> Drawing:
    """Draw the ground truth and the prediction of a single box or point on the whole original image."""
    # The old protocol ignored the frame, so its box is the ground truth in fractions of the original image.
    truth = _to_pixels(example.old_truth, (0, 0, example.width, example.height))
    layers = [_Layer("Ground truth", GROUND_TRUTH, [_Item(truth)]), _prediction_layer(example)]
    size = example.width, example.height
    return _draw_area((0, 0, *size), size, layers)


def draw_as_graded(example: DrawnExample) -> Drawing:
    """Draw an example as it was graded: in the model's frame, with any padding, crop or stretch.

    The old protocol, which ignored the frame, may have placed the ground truth elsewhere. That box is drawn too.
    """
    kind, size = KINDS[example.kind], (example.width, example.height)
    if example.lists:  # This kind of example can have several targets and predictions.
        return _draw(kind, size, _list_layers(example.lists))
    truth = _to_pixels(example.new_truth, example.canvas_xywh)
    layers = [_Layer("Ground truth", GROUND_TRUTH, [_Item(truth)]), _prediction_layer(example)]
    if has_old_box(example):
        old_truth = _to_pixels(example.old_truth, example.canvas_xywh)
        layers.append(_Layer("Ground truth as the old protocol placed it", OTHER, [_Item(old_truth)]))
    _, _, frame_width, frame_height = example.canvas_xywh
    seen_width, seen_height = example.seen_wh or (frame_width, frame_height)
    stretch = (seen_height / frame_height) / (seen_width / frame_width)
    whole_frame = _to_pixels((0, 0, 1, 1), example.canvas_xywh)
    return _draw(kind, size, layers, whole_frame, stretch)


def has_old_box(example: DrawnExample) -> bool:
    """Return whether the old score came from grading one box against a differently placed ground truth."""
    return example.cause is None and example.lists is None and KINDS[example.kind].drawn_as != "dot"


def describe_grades(example: DrawnExample) -> str:
    """Return how an example was graded before and after rescoring, as in `before: ✗ IoU 0.312; now: ✓ IoU 0.920`."""
    kind = KINDS[example.kind]
    # `cause` is None if we computed the old grade. If the file reported that grade, `cause` says why the new one
    # differs, and is empty when the two agree.
    if example.cause is None:
        old = _describe_grade(kind, example.old_hit, example.old_iou)
    else:  # The file may have reported no IoU.
        why_it_differs = cause_phrase(example.cause) if example.cause else ""
        old = with_detail(_describe_grade(kind, example.old_hit, overlap=None), why_it_differs)
    return f"before: {old}; now: {_describe_grade(kind, example.new_hit, example.new_iou)}"


def describe_row_grades(row: ExampleRow) -> str:
    """Return the grade of each run in a row of `examples`, as in `✓ IoU 0.920 vs. ✗ IoU 0.312`."""
    kind, grades = KINDS[row["kind"]], []
    prefixes = ("", "old_") if "old_predicted" in row else ("",)  # The `old_` columns hold the other run.
    for prefix in prefixes:
        overlap = row.get(prefix + kind.words.overlap.lower()) if kind.words.overlap else None
        has_answer = row[f"{prefix}error"] != NO_ANSWER
        grades.append(_describe_grade(kind, row[f"{prefix}hit"], overlap) if has_answer else "no answer")
    return " vs. ".join(grades)


def _describe_grade(kind: TargetKind, is_hit: bool, overlap: float | None) -> str:
    if overlap is None or kind.words.overlap is None:
        return "✓ hit" if is_hit else "✗ miss"
    return f"{'✓' if is_hit else '✗'} {kind.words.overlap} {overlap:.3f}"


def _prediction_layer(example: DrawnExample) -> _Layer:
    if example.predicted is None:
        return _Layer("Prediction (invalid)", PREDICTION, [])
    pixels = _to_pixels(example.predicted, example.canvas_xywh)
    return _Layer("Prediction", PREDICTION, [_Item(pixels[:2] if KINDS[example.kind].drawn_as == "dot" else pixels)])


def _list_layers(lists: DrawnLists) -> list[_Layer]:
    """Return the layers of the ground truth and the predictions, which are stored as flat lists of edges."""

    def items(edges: Sequence[float], matched: Sequence[bool]) -> list[_Item]:
        boxes = [_Item(edges[4 * index : 4 * index + 4], is_matched) for index, is_matched in enumerate(matched)]
        return [box for box in boxes if not math.isnan(box.coordinates[0])]

    # `found` has a flag for each target, so it is empty only if there is no target.
    truth_label = "Ground truth" if lists.found else "Ground truth (no target)"
    return [
        _Layer(truth_label, GROUND_TRUTH, items(lists.targets, lists.found)),
        _Layer("Prediction", PREDICTION, items(lists.predictions, lists.matched)),
    ]


def _listed_items(kind: ListKind, lists: Sequence[Sequence[Any]], matched: Sequence[bool]) -> list[_Item]:
    """Return the items to draw for one example's boxes or spans, without the invalid ones, whose numbers are null.

    `lists` has the numbers of each, and `matched` says whether it is in a matched pair of a prediction and a target.
    """
    valid = [(numbers, is_matched) for numbers, is_matched in zip(lists, matched, strict=True) if None not in numbers]
    return [_Item(box, is_matched) for numbers, is_matched in valid for box in kind.as_shapes([numbers]) or ()]


def _to_pixels(fractions: Box, frame_xywh: Sequence[float]) -> Box:
    """Convert a box in fractions of a frame to pixels of the image, given the frame's place in the image."""
    (left, top, right, bottom), (x, y, width, height) = fractions, frame_xywh
    return x + left * width, y + top * height, x + right * width, y + bottom * height


def _draw(
    kind: TargetKind, size: tuple[float, float], layers: list[_Layer], frame: Box | None = None, stretch: float = 1
) -> Drawing:
    """Draw the layers on a timeline, on the whole image, or on a detail around a point, as suits the kind of target.

    `size` is the image's width and height, with 0 for unknown. For a video, its first number is the duration. `frame`
    is the area that the model saw, in pixels of the image. `stretch` scales heights relative to widths.
    """
    if kind.drawn_as == "bar":
        return _draw_timeline(size[0], layers)
    if not all(size):
        _, _, right, bottom = _bounds(layers)
        # The canvas then reaches 10% beyond what is drawn.
        size = 1.1 * max(right, 1), 1.1 * max(bottom, 1)
    left, top, right, bottom = frame or (0, 0, *size)
    # The area covers both the image and the frame, which is larger if it was padded.
    area = min(left, 0), min(top, 0), max(right, size[0]), max(bottom, size[1])
    is_cropped = max(left, top) >= 1  # The frame starts at least a pixel inside the image.
    if is_cropped:
        layers = [_Layer("The crop that the model saw", _FRAME, [_Item((left, top, right, bottom))]), *layers]
    if kind.drawn_as != "dot":
        return _draw_area(area, size, layers, stretch)
    # The target of a click would be a speck on the whole screenshot.
    detail = _detail_around(_bounds([layer for layer in layers if layer.style != _FRAME]), area)
    return _draw_area(detail, size, layers, stretch)._replace(scale="" if detail == area else "zoomed in")


def _bounds(layers: Sequence[_Layer]) -> Box:
    """Return the smallest box that holds every item."""
    numbers = [number for layer in layers for item in layer.items for number in item.coordinates] or [0, 0]
    return min(numbers[0::2]), min(numbers[1::2]), max(numbers[0::2]), max(numbers[1::2])


def _detail_around(box: Box, area: Box) -> Box:
    """Return a part of `area` that holds `box` with a margin, and is at least an eighth as wide as `area`."""
    box_left, box_top, box_right, box_bottom = box
    area_left, area_top, area_right, area_bottom = area
    area_width, area_height = area_right - area_left, area_bottom - area_top
    width_with_margin, height_with_margin = 1.5 * (box_right - box_left), 1.5 * (box_bottom - box_top)
    wanted_width = max(area_width / 8, width_with_margin, height_with_margin / DETAIL_ASPECT)
    width, height = min(wanted_width, area_width), min(wanted_width * DETAIL_ASPECT, area_height)
    # The part is centred on the box, and then shifted as needed to lie inside the area.
    left = min(max((box_left + box_right - width) / 2, area_left), area_right - width)
    top = min(max((box_top + box_bottom - height) / 2, area_top), area_bottom - height)
    return left, top, left + width, top + height


def _draw_timeline(duration: float, layers: Sequence[_Layer]) -> Drawing:
    """Draw each layer's spans as bars in a lane of its own."""
    seconds = max(duration, _bounds(layers)[2]) or 1
    scale, lanes = _CANVAS_SIDE / seconds, []
    for lane, layer in enumerate(layers):
        top = lane * _LANE_HEIGHT + (_LANE_HEIGHT - _BAR_HEIGHT) / 2
        bars = [
            _Item((start * scale, top, end * scale, top + _BAR_HEIGHT), is_matched)
            for (start, _, end, _), is_matched in layer.items
        ]
        lanes.append(layer._replace(items=bars))
    size = _CANVAS_SIDE, _LANE_HEIGHT * len(layers)
    return _draw_area((0, 0, *size), size, lanes)._replace(image_xywh=None, scale=f"from 0 to {seconds:.0f} s")


def _draw_area(area: Box, image_size: tuple[float, float], layers: Sequence[_Layer], stretch: float = 1) -> Drawing:
    """Return the drawing of an area, given in pixels of the image: its background, the layers' shapes and a legend.

    A point becomes a dot in a ring, and a matched box is filled. `stretch` scales heights relative to widths.
    """
    x_origin, y_origin = area[:2]
    x_scale = _CANVAS_SIDE / max(area[2] - x_origin, stretch * (area[3] - y_origin))
    y_scale = stretch * x_scale

    def on_canvas(left: float, top: float, right: float, bottom: float) -> tuple[int, ...]:
        """Return a box as xywh on the canvas, with sides of at least 1."""
        x, y = round((min(left, right) - x_origin) * x_scale), round((min(top, bottom) - y_origin) * y_scale)
        return x, y, round(abs(right - left) * x_scale) or 1, round(abs(bottom - top) * y_scale) or 1

    shapes, legend = [], [(layer.label, layer.style) for layer in layers]
    for _, style, items in layers:
        for coordinates, is_matched in items:
            is_point = len(coordinates) == 2
            if is_point:
                x, y, _, _ = on_canvas(*coordinates, *coordinates)
                dot = Style(style.colour, fill_opacity=1)
                shapes += [_circle(x, y, _RING_RADIUS, style), _circle(x, y, _DOT_RADIUS, dot)]
            else:
                filled = style._replace(fill_opacity=_MATCHED.fill_opacity) if is_matched else style
                shapes.append(Shape(on_canvas(*coordinates), filled))
    if any(item.is_matched for layer in layers for item in layer.items):
        legend.append(("Filled: matched", _MATCHED))
    canvas, image = on_canvas(*area), on_canvas(0, 0, *image_size)
    background = [Shape(canvas, _BLANK)] if canvas == image else [Shape(canvas, _PADDING), Shape(image, _BLANK)]
    return Drawing(canvas[2:], background, image, shapes, legend, scale="")


def _circle(x: int, y: int, radius: int, style: Style) -> Shape:
    return Shape((x - radius, y - radius, 2 * radius, 2 * radius), style, is_circle=True)
