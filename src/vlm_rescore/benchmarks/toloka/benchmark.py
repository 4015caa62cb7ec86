"""Toloka VQA: one box in pixels for each image, scored by mean IoU."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.scored import REAL, Scored, rows_of
from vlm_rescore.benchmarks.toloka import validation
from vlm_rescore.benchmarks.truth_files import choose_truth, truth_files, truth_place
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import BatchWarning, ResultWarning
from vlm_rescore.core.warnings.benchmarks import ImagesUnanswered, ImagesWithoutBox
from vlm_rescore.core.warnings.discovery import TolokaWithoutHeader
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.grounding.boxes import EDGES, iou
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree
from vlm_rescore.storage.user_tables.text_columns import LINE, read_table

_ANSWERS = re.compile(r"(?s)answer(?:[._-].+)?\.csv")
_TRUTH_DESCRIPTION = "Toloka's ground truth (such as test_private.csv)"


class Toloka(Benchmark[tuple[File, pl.DataFrame]]):
    """The Toloka VQA benchmark."""

    name = "toloka"
    looks_for = "answer.csv"
    columns: ClassVar[Mapping[str, pl.DataType]] = {"iou": REAL}

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return a result for each `answer*.csv` in the folder. That of `answer_large.csv` is named `large`."""
        return [
            ResultFiles(folder.at, (file,), name=file.stem[len("answer_") :], run=folder.at)
            for file in folder.matching(_ANSWERS)
        ]

    def recognizes(self, result: ResultFiles) -> bool:
        """Return whether the file's header has Toloka's columns."""
        head = result.predictions[0].head(4096).lower().replace(b"\0", b"")  # Without NULs, UTF-16 matches too.
        return b"image" in head and b"left" in head

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return a warning for each file that has the right name but not the header."""
        return [TolokaWithoutHeader(str(file)) for file in folder.matching(_ANSWERS)]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the CSV files that may hold the ground truth."""
        return truth_files(truth_place(result, place), tree, ".csv", _TRUTH_DESCRIPTION)

    def load(self, result: ResultFiles) -> tuple[File, pl.DataFrame]:
        """Return the ground truth file that covers the most answers, and its rows joined to their answers.

        Refuse a file with no answers, or with an answer for an image that this ground truth lacks.
        """
        file = result.predictions[0]
        answers = _read_boxes(file)
        if answers.is_empty():
            raise Refusal(Cause.NO_ROWS, file, "it has a header and nothing else", "Produce the answers again.")
        images = set(answers["image"])

        def share_covered(candidate: File) -> float:
            return len(images & set(_read_ground_truth(candidate)["image"])) / len(images)

        truth_file = choose_truth(result, share_covered, _TRUTH_DESCRIPTION)
        truth = _read_ground_truth(truth_file)
        unknown = answers.join(truth, on="image", how="anti")
        if unknown.height:
            detail = f"{truth_file} lacks {count(unknown.height, 'image')}: {abbreviate(unknown['image'].to_list())}"
            raise Refusal(Cause.UNKNOWN_IDS, file, detail, "Give the ground truth of its own split.")
        return truth_file, truth.join(answers, on="image", how="left", suffix="_answer", maintain_order="left")

    def score(self, loaded: tuple[File, pl.DataFrame]) -> Scored:
        """Return each image's IoU, which is 0 for a missing answer or an empty box, with a warning for each kind.

        `loaded` has a row for each ground truth box, with the answer for its image in the columns `*_answer`.
        """
        truth_file, table = loaded
        boxes = table.select(f"{edge}_answer" for edge in EDGES).to_numpy().T
        is_missing = table[f"{LINE}_answer"].is_null().to_numpy()
        left, top, right, bottom = boxes
        is_valid = (left < right) & (top < bottom)
        status = np.select([is_missing, ~is_valid], ["missing", "invalid"], "scored")
        overlap = np.where(is_valid, iou(boxes, table.select(EDGES).to_numpy().T), 0.0)
        warnings: list[ResultWarning] = []
        if missing := int(is_missing.sum()):
            warnings.append(ImagesUnanswered(missing, table.height))
        if invalid := int((~is_valid & ~is_missing).sum()):
            warnings.append(ImagesWithoutBox(invalid, table.height))
        return Scored(rows_of(table["image"], status=status, iou=overlap), f"toloka-{truth_file.stem}", warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the mean IoU."""
        return [Metric("iou", [Mean("iou")], fraction=True)]

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        """Return what the leaderboard would reject in an `answer.csv`."""
        file = (submission / "answer.csv" if submission.is_folder() else submission).file()
        return validation.faults(file, truth_files(truth, Tree(), ".csv", "Toloka's questions") if truth else ())


def _read_ground_truth(file: File) -> pl.DataFrame:
    """Return the ground truth boxes, and refuse any that are reversed or are not in pixels."""
    table = _read_boxes(file)
    remedy = "Give left, top, right and bottom in pixels of the original image, on every line."
    if table.is_empty():
        raise Refusal(Cause.NO_ROWS, file, "it has a header and nothing else", remedy)
    is_ordered = (pl.col("left") <= pl.col("right")) & (pl.col("top") <= pl.col("bottom"))
    bad = table.filter(~is_ordered.fill_null(False))
    if bad.height:
        detail = f"line {bad[LINE][0]}: the box is {list(bad.select(EDGES).row(0))}"
        raise Refusal(Cause.BAD_TRUE_BOX, file, detail, remedy)
    if table.select(pl.max_horizontal(EDGES).max()).item() <= 1:
        raise Refusal(Cause.BAD_TRUE_BOX, file, "no coordinate is above 1, so the boxes seem to be fractions", remedy)
    return table


def _read_boxes(file: File) -> pl.DataFrame:
    """Return a row for each image, and refuse a file that gives one image two different boxes."""
    table = (
        read_table(file, EDGES, ["image"])
        .with_columns(validation.IMAGE_NAME)
        .unique(["image", *EDGES], keep="first", maintain_order=True)
    )
    not_images = table.filter(~pl.col("image").str.contains(".", literal=True))
    # A name with no extension is not an image. It may be the label of a line of totals.
    if not_images.height:
        detail = f"line {not_images[LINE][0]}: {not_images['image'][0]!r} is not an image's file name or URL"
        raise Refusal(Cause.UNKNOWN_IDS, file, detail, "Name each image with its extension, and remove other lines.")
    repeated = table.filter(pl.col("image").is_duplicated()).sort("image", LINE)
    if repeated.height:
        detail = f"lines {repeated[LINE][0]} and {repeated[LINE][1]} give different boxes for {repeated['image'][0]}"
        raise Refusal(Cause.CONFLICTING_IDS, file, detail, "Keep one row for each image.")
    return table
