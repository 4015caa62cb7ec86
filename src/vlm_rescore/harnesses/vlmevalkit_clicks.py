"""VLMEvalKit's ScreenSpot predictions: a file for each subset, and one that joins them if all were run together."""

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
from vlm_rescore.datasets.ground_truth import attach_ground_truth
from vlm_rescore.datasets.true_shapes import read_shapes
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.harnesses.answered import answered_examples
from vlm_rescore.harnesses.saved_answers import ReportedScores, SavedAnswers, ScriptPredictions
from vlm_rescore.harnesses.vlmevalkit import EVALUATION, VlmEvalKit, is_in_an_evaluation, is_served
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
_AS_THE_HARNESS_READS = r"x=([\d.]+), y=([\d.]+)"


class VlmEvalKitClicks(VlmEvalKit):
    looks_for = "<model>_ScreenSpot_<subset>.xlsx"

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """The subsets' files are one result, unless the joined file is there, which repeats their rows."""
        sets: dict[tuple[str, str, str], dict[str | None, File]] = defaultdict(dict)
        for name, file in folder.files.items():
            match = _PREDICTIONS.fullmatch(name) if "_ScreenSpot" in name else None
            if match and not is_in_an_evaluation(file, folder, tree):
                sets[match["model"], match["dataset"], name.rpartition(".")[2]][match["subset"]] = file
        return [_result(folder, [files[None]] if None in files else list(files.values())) for files in sets.values()]

    def given(self, path: Location, tree: Tree) -> list[ResultFiles]:
        if path.is_folder():
            return self.find(tree[path], tree)
        file = path.file().real().file()
        found = [_result(tree[file.parent], [file])] if _PREDICTIONS.fullmatch(file.name) else []
        return list(filter(self.recognizes, found))

    def strays(self, folder: Folder) -> list[BatchWarning]:
        return []

    def load(self, result: ResultFiles) -> SavedAnswers:
        file = result.predictions[0]
        names = ["image_path", "question", "bbox", "prediction"]
        tables = [read_table(shard, [], names, _OPTIONAL) for shard in result.predictions]
        table = pl.concat(tables, how="diagonal")
        files = np.repeat(np.arange(len(tables)), [own.height for own in tables])
        origins = Origins(result.predictions, files, table[LINE].to_numpy())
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
        texts = table["prediction"].fill_null("")
        saved, kept = answered_examples(rows, attach_ground_truth(rows, result), texts, hints, result, result.dataset)
        return replace(
            saved,
            labels=table[kept].select(name for name in _LABELS if name in table),
            reported=_as_the_harness_scores(saved.texts, saved.examples.targets, result.dataset),
            config={"model": result.model_id},
            may_be_a_copy=True,
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """It gives no figure over several subsets, and weights its categories wrongly."""
        by_group = {}
        for file in result.published:
            for key, percent in read_json(file, dict[str, object]).items():
                where, _, measure = key.rpartition(":")
                if measure == "Overall_Accuracy" and isinstance(percent, int | float):
                    subset = (where or file.name.removesuffix("_score.json")).rpartition("_")[2]
                    by_group[accuracy_key(_GROUPS.get(subset, subset))] = percent / 100
        is_one_subset = len(by_group) == len(result.predictions) == 1
        return by_group | ({"accuracy": next(iter(by_group.values()))} if is_one_subset else {})


def _result(folder: Folder, files: list[File]) -> ResultFiles:
    match = _PREDICTIONS.fullmatch(files[0].name)
    assert match
    return ResultFiles(
        folder.at,
        tuple(files),
        name=match["dataset"],
        dataset=match["dataset"],
        source=VlmEvalKit.name,
        published=folder.pick(*(f"{file.stem}_score.json" for file in files)),
        run=folder.at.parent if EVALUATION.fullmatch(folder.at.name) else folder.at,
        model_id=match["model"],
    )


def _as_the_harness_scores(texts: pl.Series, targets: Targets, dataset: str) -> ReportedScores:
    """What it cannot read is the point (0, 0). Above 1, numbers are pixels. An xywh box ends at x + w - 1."""
    points = texts.str.extract_groups(_AS_THE_HARNESS_READS).struct.unnest().cast(pl.Float64, strict=False).to_numpy().T
    points = np.where(points.max(axis=0) > 1, points, points * targets.sizes)
    read, boxes = np.concatenate([points, points]), targets.boxes.copy()
    if dataset != "ScreenSpot_Pro":
        boxes[2:] -= 1
    return ReportedScores(
        PointKind().overlap(np.nan_to_num(read), boxes) > 0, predictions=ScriptPredictions("prediction", read)
    )
