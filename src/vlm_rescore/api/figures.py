"""Write the figures of `curve` and `examples`. Matplotlib is slow to import, so it is imported only when needed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from vlm_rescore.analysis.curve_records import Curves
from vlm_rescore.api.options import Path, output_file
from vlm_rescore.api.sources import find_image
from vlm_rescore.core.errors import UsageError
from vlm_rescore.datasets.image_search import ImageSearch
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.writes import make_folder, write

SUFFIXES = (".pdf", ".png", ".svg")
DEFAULT_EXAMPLES, MAX_EXAMPLES = 8, 40


class Gallery(NamedTuple):
    """How many examples were drawn, and for how many of them no image was found."""

    examples: int
    without_image: int


def write_gallery(examples: pl.DataFrame, against: str | None, dataset_roots: Sequence[Location], out: Path) -> Gallery:
    """Draw the examples as a grid in the file `out`. `against` names the run that they are compared with, if any."""
    from vlm_rescore.reports.figures import gallery, paper

    target = output_file(out, *SUFFIXES)
    search = ImageSearch(dataset_roots)
    rows = examples.to_dicts()
    if not 0 < len(rows) <= MAX_EXAMPLES:
        raise UsageError(f"--out can draw 1 to {MAX_EXAMPLES} examples, but {len(rows):,} were selected.")
    images = [
        find_image(row["image"], (row["width"], row["height"]), search, target) if row["width"] else None
        for row in rows
    ]
    _save(target, paper.render_figure(partial(gallery.draw, rows, images, against), _file_format(target)))
    needs_image = [KINDS[row["kind"]].is_spatial for row in rows]  # This is false only for time spans.
    missing = [is_needed and image is None for is_needed, image in zip(needs_image, images, strict=True)]
    return Gallery(len(rows), without_image=sum(missing))


def write_curves(training_curves: Curves, out: Path, *, bands: bool = True) -> None:
    """Draw the training curves in the file `out`, with their confidence intervals if `bands`."""
    from vlm_rescore.reports.figures import curves, paper

    target = output_file(out, *SUFFIXES)
    if not training_curves.panels:
        raise UsageError("There is no curve to draw.")
    _save(target, paper.render_figure(partial(curves.draw, training_curves, bands=bands), _file_format(target)))


def _file_format(target: Location) -> str:
    return target.name.rpartition(".")[2].lower()


def _save(target: Location, data: bytes) -> None:
    make_folder(target.parent)
    write(target, data)
