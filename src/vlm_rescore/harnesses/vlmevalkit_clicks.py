"""Read VLMEvalKit's ScreenSpot predictions: a file for each subset, and a joined file if all were run together."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.datasets.example_rows import ExampleRows, Origins, labels_table
from vlm_rescore.datasets.true_shapes import read_shapes
from vlm_rescore.datasets.truth_matching import attach_ground_truth
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.harnesses.answered import answered_examples
from vlm_rescore.harnesses.saved_answers import ReportedScores, SavedAnswers, ScriptPredictions
from vlm_rescore.harnesses.vlmevalkit import EVALUATION_FOLDER, VlmEvalKit, is_copy_of_evaluation_file, is_served
from vlm_rescore.runs import models
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree
from vlm_rescore.storage.user_tables.text_columns import LINE, read_table

_PREDICTIONS = re.compile(
    r"(?s)(?!metrics_|\.|~\$)(?P<model>.+)_(?P<dataset>ScreenSpot(?:_v2|_Pro)?)"
    r"(?:_(?P<subset>Mobile|Desktop|Web|Development|Creative|CAD|Scientific|Office|OS))?\.(?i:xlsx|tsv|csv|json)"
)
_GROUPS = {"Mobile": "mobile", "Desktop": "desktop", "Web": "web", "Development": "Dev"}
_LABELS = ("category", "application", "platform", "data_source")
_OPTIONAL = ("index", "data_type", *_LABELS)
_HARNESS_PATTERN = r"x=([\d.]+), y=([\d.]+)"


class VlmEvalKitClicks(VlmEvalKit):
    """VLMEvalKit's ScreenSpot datasets."""

    looks_for = "<model>_ScreenSpot_<subset>.xlsx"

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return a result for each model, dataset and file format in the folder.

        A result is the one file that joins all subsets if there is such a file, and otherwise each subset's file.
        """
        files_by_result: dict[tuple[str, str, str], dict[str | None, File]] = defaultdict(dict)
        for name, file in folder.files.items():
            match = _PREDICTIONS.fullmatch(name) if "_ScreenSpot" in name else None
            if match and not is_copy_of_evaluation_file(file, folder, tree):
                extension = name.rpartition(".")[2]
                files_by_result[match["model"], match["dataset"], extension][match["subset"]] = file
        results = []
        for file_by_subset in files_by_result.values():
            joined_file = file_by_subset.get(None)  # Its name has no subset.
            files = list(file_by_subset.values()) if joined_file is None else [joined_file]
            results.append(_result_of_files(folder, files))
        return results

    def given(self, path: Location, tree: Tree) -> list[ResultFiles]:
        """Return the results in a folder that the user named, or the result of one file alone."""
        if path.is_folder():
            return self.find(tree[path], tree)
        resolved_path = path.file().real()  # This refuses a missing file, and follows symlinks.
        file = resolved_path.file()
        results = [_result_of_files(tree[file.parent], [file])] if _PREDICTIONS.fullmatch(file.name) else []
        return list(filter(self.recognizes, results))

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return no warnings."""
        return []

    def load(self, result: ResultFiles) -> SavedAnswers:
        """Read the subsets' files as one result, and recompute the harness's per-row scores."""
        file = result.predictions[0]
        required = ["image_path", "question", "bbox", "prediction"]
        tables = [read_table(shard, numbers=[], texts=required, optional=_OPTIONAL) for shard in result.predictions]
        table = pl.concat(tables, how="diagonal")
        file_of_row = np.repeat(np.arange(len(tables)), [shard_table.height for shard_table in tables])
        origins = Origins(result.predictions, file_of_row, table[LINE].to_numpy())
        labels = labels_table(
            table.height,
            id=pl.int_range(table.height, eager=True),
            own_id=table.get_column("index", default=None),
            image=table["image_path"],
            expression=table["question"],
            element=table.get_column("data_type", default=None),
        )
        shapes = read_shapes(table["bbox"].to_list(), "bbox", origins.refusal, are_clicks=True)
        rows = ExampleRows(labels, origins, shapes, name=result.dataset, are_clicks=True)
        hints = models.from_vlmevalkit(result.model_id, file, is_served=is_served(result))
        texts = table["prediction"].fill_null("").to_list()
        saved, kept_rows = answered_examples(
            rows, attach_ground_truth(rows, result), texts, hints, result, result.dataset
        )
        return replace(
            saved,
            labels=table[kept_rows].select(name for name in _LABELS if name in table),
            reported=_harness_scores(saved.texts, saved.examples.targets, result.dataset),
            config={"model": result.model_id},
            may_be_a_copy=True,  # The harness can reuse the answers of an earlier evaluation.
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """Return the accuracy that the harness reports for each subset, and also as the total if there is only one.

        It reports no total over several subsets. Its scores by category are left out, as it weights them wrongly.
        """
        by_group = {}
        for file in result.published:
            for key, percent in read_json(file, dict[str, object]).items():
                # A key such as `ScreenSpot_Web:Overall_Accuracy` names its subset. Otherwise the file's name does.
                dataset, _, measure = key.rpartition(":")
                if measure == "Overall_Accuracy" and isinstance(percent, int | float):
                    subset = (dataset or file.name.removesuffix("_score.json")).rpartition("_")[2]
                    by_group[accuracy_key(_GROUPS.get(subset, subset))] = percent / 100
        is_one_subset = len(by_group) == len(result.predictions) == 1
        return by_group | ({"accuracy": next(iter(by_group.values()))} if is_one_subset else {})


def _result_of_files(folder: Folder, files: list[File]) -> ResultFiles:
    """Return the result that one model's predictions files on one dataset make up, with the harness's score files."""
    match = _PREDICTIONS.fullmatch(files[0].name)
    assert match
    is_in_timestamped_subfolder = EVALUATION_FOLDER.fullmatch(folder.at.name)
    return ResultFiles(
        folder.at,
        tuple(files),
        name=match["dataset"],
        dataset=match["dataset"],
        source=VlmEvalKit.name,
        published=folder.pick(*(f"{file.stem}_score.json" for file in files)),
        run=folder.at.parent if is_in_timestamped_subfolder else folder.at,
        model_id=match["model"],
    )


def _harness_scores(texts: pl.Series, targets: Targets, dataset: str) -> ReportedScores:
    """Return the per-row scores by VLMEvalKit's own rules: a hit is an answer `x=…, y=…` inside its target's box."""
    # Each array has a column for each example. The rows of `numbers` are x and y, which are NaN if they do not parse.
    numbers = texts.str.extract_groups(_HARNESS_PATTERN).struct.unnest().cast(pl.Float64, strict=False).to_numpy().T
    are_pixels = numbers.max(axis=0) > 1  # Otherwise they are fractions of the image.
    points = np.where(are_pixels, numbers, numbers * targets.sizes)
    point_boxes = np.concatenate([points, points])  # A point is kept as the box (x, y, x, y).
    true_boxes = targets.boxes.copy()
    has_xywh_boxes = dataset != "ScreenSpot_Pro"
    if has_xywh_boxes:
        true_boxes[2:] -= 1  # The harness ends such a box at x + w - 1 and y + h - 1.
    # The harness takes an answer that does not parse for the point (0, 0).
    is_inside = PointKind().overlap(np.nan_to_num(point_boxes, nan=0.0), true_boxes) > 0
    return ReportedScores(hit=is_inside, predictions=ScriptPredictions("prediction", point_boxes))
