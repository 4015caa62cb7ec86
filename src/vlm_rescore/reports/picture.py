"""One example, drawn twice: on the original image, and in the frame that the model saw."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from functools import partial

from PIL import Image, ImageDraw, ImageFont

from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.list_drawings import Drawing, drawing_of
from vlm_rescore.reports.readings import cause_phrase, excerpt
from vlm_rescore.reports.text import with_detail

# From Okabe and Ito's palette, which readers with colour blindness can tell apart.
PREDICTION, OLD, NEW = "#0072b2", "#d55e00", "#009e73"
_SIDE, _GAP, _LINE = 400, 16, 22
_TOP = _GAP + 2 * _LINE + 6
_RIGHT = 2 * _GAP + _SIDE

_BLANK, _PADDING, _INK = "#e6e6e6", "#7a746c", "#1c1c1c"


def draw(example: DrawnExample, found: Image.Image | None) -> Image.Image:
    if drawing := drawing_of(example):
        return _draw_lists(example, drawing, found)
    original = found or Image.new("RGB", (example.width, example.height), _BLANK)
    panels = _on_the_image(example, original), _in_the_frame(example, original)
    height = max(panel.height for panel in panels)
    sheet = Image.new("RGB", (_RIGHT + _SIDE + _GAP, _TOP + height + 2 * _LINE + _GAP), "white")
    for left, panel in zip((_GAP, _RIGHT), panels, strict=True):
        sheet.paste(panel, (left, _TOP))
    _write_captions(sheet, example, has_image=found is not None)
    return sheet


def _draw_lists(example: DrawnExample, drawing: Drawing, found: Image.Image | None) -> Image.Image:
    scale = min(2 * _SIDE / drawing.size[0], 1.5 * _SIDE / drawing.size[1])
    size = max(1, round(drawing.size[0] * scale)), max(1, round(drawing.size[1] * scale))
    panel = found.convert("RGB").resize(size) if found and not drawing.seconds else Image.new("RGB", size, _BLANK)
    pen = ImageDraw.Draw(panel, "RGBA")
    for layer, colour in zip(drawing.layers, (NEW, PREDICTION), strict=True):
        for box, is_matched in layer:
            pen.rectangle([edge * scale for edge in box], f"{colour}55" if is_matched else None, colour, 3)
    sheet = Image.new("RGB", (2 * (_SIDE + _GAP), _TOP + panel.height + 3 * _LINE + _GAP), "white")
    sheet.paste(panel, (_GAP, _TOP))
    write_at, below = partial(ImageDraw.Draw(sheet).text, font=ImageFont.load_default(16)), _TOP + panel.height + 8
    whole = f"From 0 to {drawing.seconds:.0f} s" if drawing.seconds else f"Original, {example.width} x {example.height}"
    whole = with_detail(whole, None if found or drawing.seconds else "image not found")
    old, new = grades(example)
    write_at((_GAP, _GAP - 4), _short(f'"{example.expression}"', 100), _INK)
    write_at((_GAP, _TOP - _LINE), f"{whole}. What is matched is filled.", _INK)
    write_at((_GAP, below), f"Ground truth: {len(drawing.layers[0]) or 'no target'}", NEW)
    write_at((_GAP, below + _LINE), _short(f"Prediction: {excerpt(example.answer)}", 100), PREDICTION)
    own = "" if example.cause is None else f". The file: {old}"
    write_at((_GAP, below + 2 * _LINE), _short(f"Example {example.id}: {new}{own}", 100), _INK)
    return sheet


def grades(example: DrawnExample) -> tuple[str, str]:
    """The old one and the new one."""
    old, new = ("right" if is_hit else "wrong" for is_hit in (example.old_hit, example.new_hit))
    overlap = KINDS[example.kind].words.overlap
    if overlap:
        new = f"{overlap} {example.new_iou:.3f}, {new}"
    if example.cause is not None:  # the file's own mark, which may have come with no IoU
        return with_detail(old, example.cause and cause_phrase(example.cause)), new
    return f"{overlap} {example.old_iou:.3f}, {old}" if overlap else old, new


def _fitted(width: float, height: float) -> tuple[int, int]:
    scale = _SIDE / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def as_png(picture: Image.Image) -> bytes:
    stream = io.BytesIO()
    picture.save(stream, "PNG")
    return stream.getvalue()


def _on_the_image(example: DrawnExample, original: Image.Image) -> Image.Image:
    panel = original.resize(_fitted(*original.size))
    _outline(panel, example.old_truth, NEW)  # on the image itself, the old box is simply the truth
    if example.predicted:
        x, y, width, height = example.canvas_xywh
        left, top, right, bottom = example.predicted
        pixels = x + left * width, y + top * height, x + right * width, y + bottom * height
        fractions = [edge / side for edge, side in zip(pixels, original.size * 2, strict=True)]
        _mark_the_answer(panel, fractions, example)
    return panel


def _in_the_frame(example: DrawnExample, original: Image.Image) -> Image.Image:
    """In the shape that the model saw. A click's target would be a speck in it, so a click is shown from close by."""
    x, y, width, height = example.canvas_xywh
    left, top, right, bottom = _around_the_click(example) if is_a_dot(example) else (0.0, 0.0, 1.0, 1.0)
    window = x + left * width, y + top * height, x + right * width, y + bottom * height
    seen_width, seen_height = example.seen_wh or (width, height)
    size = _fitted(seen_width * (right - left), seen_height * (bottom - top))
    twice = original.transform(
        (2 * size[0], 2 * size[1]), Image.Transform.EXTENT, window, Image.Resampling.BILINEAR, fillcolor=_PADDING
    )
    panel = twice.reduce(2)

    def in_the_panel(box: Sequence[float]) -> list[float]:
        edges = zip(box, (left, top) * 2, (right - left, bottom - top) * 2, strict=True)
        return [(edge - start) / extent for edge, start, extent in edges]

    if has_an_old_box(example):
        _outline(panel, example.old_truth, OLD)
    _outline(panel, in_the_panel(example.new_truth), NEW)
    if example.predicted:
        _mark_the_answer(panel, in_the_panel(example.predicted), example)
    return panel


def is_a_dot(example: DrawnExample) -> bool:
    return KINDS[example.kind].mark == "dot"


def has_an_old_box(example: DrawnExample) -> bool:
    return example.cause is None and not is_a_dot(example) and example.lists is None


def _around_the_click(example: DrawnExample) -> tuple[float, float, float, float]:
    """A part of the frame, of its shape, that holds the target and the answer."""
    numbers = [*example.new_truth, *(example.predicted or ())]
    xs, ys = numbers[0::2], numbers[1::2]
    share = min(1.0, max(0.15, 1.6 * (max(xs) - min(xs)), 1.6 * (max(ys) - min(ys))))
    left, top = (min(max((min(axis) + max(axis) - share) / 2, 0.0), 1 - share) for axis in (xs, ys))
    return left, top, left + share, top + share


def _mark_the_answer(panel: Image.Image, box: Sequence[float], example: DrawnExample) -> None:
    if not is_a_dot(example):
        _outline(panel, box, PREDICTION)
        return
    centre, pen = (box[0] * (panel.width - 1), box[1] * (panel.height - 1)), ImageDraw.Draw(panel)
    pen.circle(centre, 9, outline=PREDICTION, width=2)
    pen.circle(centre, 1.5, fill=PREDICTION)


def _write_captions(sheet: Image.Image, example: DrawnExample, *, has_image: bool) -> None:
    write_at, below = partial(ImageDraw.Draw(sheet).text, font=ImageFont.load_default(16)), sheet.height - 2 * _LINE - 8
    original = with_detail(f"Original, {example.width} x {example.height}", None if has_image else "image not found")
    frame = "The model's frame" + (", {:.0f} x {:.0f}".format(*example.seen_wh) if example.seen_wh else "")
    prediction = with_detail("Prediction", None if example.predicted else "invalid")
    old, new = grades(example)
    write_at((_GAP, _GAP - 4), _short(f'"{example.expression}"', 100), _INK)
    write_at((_GAP, _TOP - _LINE), original, _INK)
    write_at((_RIGHT, _TOP - _LINE), with_detail(frame, "a detail" if is_a_dot(example) else None), _INK)
    write_at((_GAP, below), _short(f"{prediction}: {excerpt(example.answer)}", 48), PREDICTION)
    write_at((_GAP, below + _LINE), _short(f"Example {example.id}", 48), _INK)
    if has_an_old_box(example):
        write_at((_RIGHT, below), f"Old true box: {old}", OLD)
    elif example.cause is not None:
        write_at((_RIGHT, below), _short(f"Its own mark: {old}", 54), OLD)
    write_at((_RIGHT, below + _LINE), f"{'New true box' if has_an_old_box(example) else 'Target'}: {new}", NEW)


def _outline(panel: Image.Image, box: Sequence[float], colour: str) -> None:
    left, top, right, bottom = (edge * (side - 1) for edge, side in zip(box, panel.size * 2, strict=True))
    corners = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
    ImageDraw.Draw(panel).rectangle(corners, outline=colour, width=3 if min(right - left, bottom - top) > 12 else 2)


def _short(text: str, length: int) -> str:
    return textwrap.shorten(terminal(" ".join(text.split()))[: 2 * length], length, placeholder=" ...")
