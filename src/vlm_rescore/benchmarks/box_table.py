"""Box answers from any harness, as one table that holds its own truth. Scored singly, in image space."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl

from vlm_rescore.analysis.metrics import Mean, Metric, codes
from vlm_rescore.benchmarks.base import Benchmark, Result, Scored, rows_of
from vlm_rescore.errors import Refusal
from vlm_rescore.grounding import figures as grounding
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit import audit
from vlm_rescore.grounding.boxes import iou
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.readings import Reading, Scenes
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables import LINE, read_table

EDGES = ("left", "top", "right", "bottom")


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


class BoxTable(Benchmark[tuple[pl.DataFrame, Reading]]):
    name = "boxes"
    looks_for = ""
    framed = True
    columns: ClassVar[Mapping[str, pl.DataType]] = {}

    def load(self, result: Result) -> tuple[pl.DataFrame, Reading]:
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
        return table, result.reading

    def score(self, loaded: tuple[pl.DataFrame, Reading]) -> Scored:
        table, reading = loaded
        warnings = []
        frame = reading.frame or Frame("resize-naive")
        if reading.frame is None:
            reading = Reading(frame, reading.answers)
            warnings.append("no --frame was named, so answers were taken to span the whole image (resize-naive)")
        pixels, sizes = table.select(EDGES).to_numpy().T, table.select("width", "height").to_numpy().T
        scenes, answers = Scenes(pixels, sizes, codes(table["image"])[1]), Answers(table["model_output"])
        canvas = scenes.canvas(frame)[1]
        boxes = answers.boxes(reading.convention, canvas)
        overlap, reasons = (
            iou(scenes.to_image(boxes, frame), pixels),
            answers.reasons(reading.convention, canvas, boxes),
        )
        status = grounding.status(~np.isnan(boxes[0]), overlap >= 0.5)
        columns = grounding.image_columns(overlap)
        rows = rows_of(table[LINE], table["subset"], cluster=table["image"], status=status, reason=reasons, **columns)
        return Scored(rows, self.name, warnings + grounding.answer_warnings(reasons), audit(answers, scenes, reading))

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        groups = {"": None} | {f"__{subset}": subset for subset in sorted(rows["subset"].unique()) if subset}
        return [
            *(
                Metric(f"accuracy{suffix}", [Mean("image_hit_50", each)], fraction=True)
                for suffix, each in groups.items()
            ),
            Metric("mean_iou", [Mean("image_iou")], fraction=True),
            *grounding.image_metrics(groups, headline=0.5),
        ]
