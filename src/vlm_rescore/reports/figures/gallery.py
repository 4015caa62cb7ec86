"""Paints drawings of examples with matplotlib: a grid for `examples --out`, and a single example for `show`."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from matplotlib.patheffects import Stroke
from PIL import Image

from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.words import shortest_endings
from vlm_rescore.reports import drawings
from vlm_rescore.reports.decoding_text import excerpt
from vlm_rescore.reports.drawings import Drawing, ExampleRow, Shape, Style
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.figures import paper
from vlm_rescore.reports.text import with_detail

_MAX_COLUMNS = 4
_CAPTION_INCHES, _LEGEND_LINE_INCHES = 0.42, 0.14
_CHARACTERS_PER_INCH = 18
_LINE_POINTS = 1.3
_PIXELS_PER_CANVAS_UNIT = 0.7
"""This gives the images of a grid over 300 pixels to the inch."""


def draw(rows: Sequence[ExampleRow], images: Sequence[Image.Image | None], against: str | None) -> Figure:
    """Return a grid of examples, each with its ground truth and the predictions of one run or two."""
    run_names = shortest_endings([rows[0]["run"], *filter(None, [against])])
    cells = [drawings.draw_row(row, run_names) for row in rows]
    fills_only_rows_of_three = len(rows) % 3 == 0 and len(rows) % _MAX_COLUMNS != 0
    columns = 3 if fills_only_rows_of_three else min(len(rows), _MAX_COLUMNS)
    grid_rows = math.ceil(len(rows) / columns)
    width = paper.PAGE_INCHES if columns > 2 else paper.COLUMN_INCHES
    tallest_aspect = max(cell.size[1] / cell.size[0] for cell in cells)  # An aspect is height over width.
    aspect = min(tallest_aspect, drawings.DETAIL_ASPECT)
    figure = Figure((width, grid_rows * (aspect * width / columns + _CAPTION_INCHES)), layout="constrained")
    for number, (row, cell, image) in enumerate(zip(rows, cells, images, strict=True), 1):
        axes = figure.add_subplot(grid_rows, columns, number)
        _paint(axes, cell, image)
        expression = _wrap(row["expression"] or "", width / columns, max_lines=2)
        axes.set_xlabel(f"{expression}\n{drawings.describe_row_grades(row)}".strip(), fontsize=6.5, labelpad=2)
        if cell.image_xywh is None:  # A timeline has no image, so a title says in words what it covers.
            axes.set_title(cell.scale, fontsize=6, pad=2)
    _add_legend(figure, cells)
    return figure


def example_png(example: DrawnExample, image: Image.Image | None) -> bytes:
    """Return a PNG of one example. A box or a point is shown twice: on the original image and in the model's frame."""
    return paper.render_figure(lambda: _example_figure(example, image), "png", dpi=150)


def _example_figure(example: DrawnExample, image: Image.Image | None) -> Figure:
    """Return a figure of one example, on the original image and beside it in the model's frame.

    An example with lists of boxes or spans gets a single panel. The answer is printed under the first panel, and the
    grades under the last.
    """
    original_title = with_detail(f"Original, {example.width} x {example.height}", None if image else "image not found")
    graded = drawings.draw_as_graded(example)
    if example.lists:
        # A timeline has no image. Its title is `scale`, which says in words what a drawing covers.
        title = original_title if graded.image_xywh else graded.scale.capitalize()
        panels = {title: graded}
    else:
        seen_size = ", {:.0f} x {:.0f}".format(*example.seen_wh) if example.seen_wh else ""
        frame_title = with_detail(f"The model's frame{seen_size}", graded.scale)
        panels = {original_title: drawings.draw_on_original_image(example), frame_title: graded}
    width = paper.PAGE_INCHES
    aspect = max(panel.size[1] / panel.size[0] for panel in panels.values())
    figure = Figure((width, min(aspect * width / len(panels), 0.6 * width) + 2 * _CAPTION_INCHES), layout="constrained")
    heading = ": ".join(filter(None, [f"Example {example.id}", example.expression]))
    figure.suptitle(_wrap(heading, width, max_lines=1))
    for number, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, title=title)
        _paint(axes, panel, image)
        captions = [f"Answer: {excerpt(example.answer)}"] if number == 1 else []
        if number == len(panels):
            captions.append(drawings.describe_grades(example))
        axes.set_xlabel("\n".join(_wrap(caption, width / len(panels), max_lines=3) for caption in captions))
    _add_legend(figure, [graded])
    return figure


def _paint(axes: Axes, drawing: Drawing, image: Image.Image | None) -> None:
    """Paint a drawing onto `axes`, over its image if that was found."""
    width, height = drawing.size
    for shape in drawing.background:
        axes.add_patch(_patch(shape)).set(linewidth=0, zorder=-1)
    if image and drawing.image_xywh:
        _paint_visible_part(axes, image, drawing.image_xywh, drawing.size)
    for shape in drawing.shapes:
        # A white line underneath makes the coloured one stand out on any image.
        axes.add_patch(_patch(shape)).set(fill=False, path_effects=[Stroke(linewidth=2.2, foreground="white")])
        axes.add_patch(_patch(shape))
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal", anchor="N", xticks=[], yticks=[], frame_on=False)


def _paint_visible_part(axes: Axes, image: Image.Image, xywh: Sequence[int], canvas_size: Sequence[int]) -> None:
    """Paint only the part of the image that lies on the canvas, scaled down, so that a PDF stays small."""
    x, y, width, height = xywh
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, canvas_size[0]), min(y + height, canvas_size[1])
    if left >= right or top >= bottom:
        return
    visible_in_image_pixels = (
        (left - x) / width * image.width,
        (top - y) / height * image.height,
        (right - x) / width * image.width,
        (bottom - y) / height * image.height,
    )
    original_pixels_per_unit = max(image.width / width, image.height / height)
    scale = min(_PIXELS_PER_CANVAS_UNIT, original_pixels_per_unit)
    size = math.ceil((right - left) * scale), math.ceil((bottom - top) * scale)
    visible_part = image.resize(size, box=visible_in_image_pixels)
    axes.imshow(visible_part, extent=(left, right, bottom, top), interpolation="none")


def _patch(shape: Shape) -> Circle | Rectangle:
    x, y, width, height = shape.xywh
    if shape.is_circle:
        return Circle((x + width / 2, y + height / 2), width / 2, **_patch_options(shape.style))
    return Rectangle((x, y), width, height, **_patch_options(shape.style))


def _patch_options(style: Style) -> dict[str, Any]:
    return {
        "edgecolor": style.colour,
        "facecolor": (style.colour, style.fill_opacity),
        "linestyle": (0, style.dashes) if style.dashes else "-",
        "linewidth": _LINE_POINTS,
    }


def _add_legend(figure: Figure, cells: Sequence[Drawing]) -> None:
    """Add one legend for all cells below the figure, and make the figure taller by as much."""
    entries = list(dict.fromkeys(entry for cell in cells for entry in cell.legend))
    # Each entry is allowed 8 more characters for its sample and spacing.
    fits_one_line = sum(len(label) + 8 for label, _ in entries) < _CHARACTERS_PER_INCH * figure.get_figwidth()
    columns = len(entries) if fits_one_line else 1
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * len(entries) / columns + 0.1)
    samples = [Rectangle((0, 0), 1, 1, **_patch_options(style)) for _, style in entries]
    legend = figure.legend(samples, ["-"] * len(entries), loc="outside lower center", ncols=columns)
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(terminal(label))  # matplotlib would have dropped a label that starts with an underscore


def _wrap(text: str, inches: float, max_lines: int) -> str:
    """Wrap a user's text to a width, and cut it off after `max_lines`."""
    one_line = terminal(" ".join(text.split()))
    return textwrap.fill(one_line, round(_CHARACTERS_PER_INCH * inches), max_lines=max_lines, placeholder=" …")
