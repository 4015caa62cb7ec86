"""Box answers from any harness, as one table that holds its own truth."""

from __future__ import annotations

import polars as pl

from vlm_rescore.errors import Refusal
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.boxes import EDGES
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.readings import Reading
from vlm_rescore.grounding.sources import Predictions, Source
from vlm_rescore.grounding.truth import Examples
from vlm_rescore.results import Result
from vlm_rescore.runs import framing
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree
from vlm_rescore.storage.user_tables import LINE, read_table


class Table(Source):
    name = "table"
    looks_for = "files named with `pin --files`"

    def find(self, folder: Folder, tree: Tree) -> list[Result]:
        return []

    def given(self, path: Location, tree: Tree) -> list[Result]:
        return [] if path.is_folder() else [Result(path.parent, (path.file(),), source=self.name)]

    def load(self, result: Result) -> Predictions:
        file = result.predictions[0]
        table = read_table(file, ("width", "height", *EDGES), ["model_output"], optional=["subset", "image"])
        check_true_boxes(table, file)
        width, height = pl.col("width"), pl.col("height")
        # Annotations overhang their image by a pixel or two at times, but not by a twentieth of it.
        holds_box = (pl.col("right") <= 1.05 * width) & (pl.col("bottom") <= 1.05 * height)
        sized = (width > 0) & (height > 0) & (width % 1 == 0) & (height % 1 == 0) & holds_box
        if (bad := table.filter(~sized.fill_null(False))).height:
            size, box = f"{bad['width'][0]} by {bad['height'][0]}", list(bad.select(EDGES).row(0))
            remedy = "Give the width and height of the original image, in whole pixels, on every line."
            raise Refusal("bad image size", file, f"line {bad[LINE][0]}: the image is {size}, the box {box}", remedy)
        for column, default in {"subset": pl.lit(""), "image": pl.format("line {}", LINE)}.items():
            given = table.get_column(column, default=pl.Series([None] * table.height, dtype=pl.String))
            if 0 < given.null_count() < table.height:  # as on a spreadsheet's line of totals
                detail = f"line {table[LINE].filter(given.is_null())[0]} has no {column}, though others have"
                raise Refusal("incomplete row", file, detail, "Fill it in, or remove the line.")
            table = table.with_columns(pl.lit(given.str.strip_chars()).fill_null(default).alias(column))
        none = pl.lit(None, pl.String)
        examples = table.with_columns(id=pl.col(LINE).cast(pl.String), split=none, image_id=none, expression=none)
        whole = "no --frame was named, so answers were taken to span the whole image (resize-naive)"
        assumed = framing.Framing(Reading(Frame("resize-naive")), "assumed", warnings=(whole,))
        return Predictions(
            result=result,
            dataset="boxes",
            examples=Examples(examples.drop(LINE, "model_output")),
            answers=Answers(table["model_output"]),
            framing=framing.decide(result, assumed),
        )


def check_true_boxes(table: pl.DataFrame, file: File) -> None:
    """Refuse a table whose true boxes cannot be xyxy in pixels."""
    remedy = "Give left, top, right and bottom in pixels of the original image, on every line."
    if table.is_empty():
        raise Refusal("no rows", file, "it has a header and nothing else", remedy)
    upright = (pl.col("left") <= pl.col("right")) & (pl.col("top") <= pl.col("bottom"))
    if (bad := table.filter(~upright.fill_null(False))).height:
        raise Refusal("bad true box", file, f"line {bad[LINE][0]}: the box is {list(bad.select(EDGES).row(0))}", remedy)
    if table.select(pl.max_horizontal(EDGES).max()).item() <= 1:
        raise Refusal("bad true box", file, "no edge is beyond 1, so these look like fractions", remedy)
