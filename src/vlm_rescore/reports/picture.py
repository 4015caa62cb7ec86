"""The names that `show` calls."""

from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.reports import drawings
from vlm_rescore.reports.figures import gallery

draw, has_an_old_box = gallery.example_png, drawings.has_old_box


def as_png(png: bytes) -> bytes:
    return png


def grades(example: DrawnExample) -> list[str]:
    return drawings.describe_grades(example).removeprefix("before: ").split("; now: ")
