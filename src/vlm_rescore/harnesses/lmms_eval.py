"""lmms-eval's logs of its RefCOCO `bbox_rec` and `grounding` tasks, from v0.2.3 on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import LogsLeftOut
from vlm_rescore.core.warnings.examples import PartialRun
from vlm_rescore.datasets import image_lookup, splits
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.boxes import Boxes, as_fractions, as_xyxy, is_box
from vlm_rescore.harnesses import logs
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.harnesses.lmms_eval_protocols import bbox_rec_boxes, grounding_boxes
from vlm_rescore.harnesses.lmms_eval_summary import (
    Reply,
    check_complete,
    evaluated_rows,
    hints_in_log,
    model_arguments,
    read_summary,
    reply_text,
)
from vlm_rescore.harnesses.saved_answers import HarnessBoxes, LoggedRows, SavedAnswers, as_answers
from vlm_rescore.runs.results import ResultFiles, RunFiles
from vlm_rescore.storage.formats import read_json, read_json_lines
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

_TASK = r"(?P<task>refcoco(?:\+|g|_plus)?_(?:bbox_rec|grounding)_(?:val|test[AB]?))"
_LOG = re.compile(rf"(?s)(?:(?P<stamp>.+)_samples_)?{_TASK}\.(?i:json(?P<lines>l)?)")
_ANY_LOG = re.compile(r"\d{8}_\d{6}_samples_.+\.jsonl")
_CAPTION_LOG = re.compile(r".+_samples_refcoco[+g]?_(?:bbox|seg)_(?:val|test[AB]?)\.jsonl")
_ASK = " in the image. Report bbox coordinates in JSON format."
_Box = tuple[float, float, float, float]


class _Detail(msgspec.Struct, gc=False):
    """A row's `doc`, or the object under one of its metrics."""

    answer: str | list[str] | None = None
    file_name: str | None = None
    pred: list[float] = []


class _Row(msgspec.Struct, gc=False):
    doc_id: int
    target: str | _Box
    filtered_resps: Reply
    resps: Reply = None
    """What the model wrote, where the harness stripped its reasoning before scoring."""
    input: str = ""
    input_media: list[Any] = []
    doc: _Detail | None = None
    refcoco_IoU: _Detail | None = None
    refcoco_grounding_IoU: _Detail | None = None


class _OldLog(msgspec.Struct):
    logs: list[_Row]


class LmmsEval(Harness):
    name = "lmms-eval"
    protocol = 1
    looks_for = "<time>_samples_refcoco_bbox_rec_<split>.jsonl"
    log_name = _LOG

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        results = []
        for name, file in folder.files.items():
            match = None if name.startswith(("metrics_", ".")) else self.log_name.fullmatch(name)
            if match is None:
                continue
            stamp, task = match["stamp"], match["task"]
            published = folder.pick(f"{stamp}_results.json" if stamp else "results.json")
            if stamp or published or match["lines"]:  # a lab's own dump may be called <task>.json too
                results.append(
                    ResultFiles(
                        folder.at,
                        (file,),
                        name=f"{stamp}_{task}" if stamp else task,
                        dataset=task,
                        source=self.name,
                        published=published,
                        run=folder.at,
                        model_id=folder.at.name,
                    )
                )
        return results

    def strays(self, folder: Folder) -> list[BatchWarning]:
        return [
            LogsLeftOut("captions" if _CAPTION_LOG.fullmatch(file.name) else "tasks that we do not score", [str(file)])
            for file in folder.matching(_ANY_LOG)
        ]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        return image_lookup.annotation_files(place, tree, of_refcoco=not splits.split_named(result.dataset))

    def image_folders(self, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        return image_lookup.image_folders(place, tree)

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        return replace(super().run_files(result, tree, configs), log=next(iter(result.published), None))

    def load(self, result: ResultFiles) -> SavedAnswers:
        file, task, summary = result.predictions[0], result.dataset, read_summary(result)
        rows, warnings = logs.without_repeats(_read_rows(file, subset=splits.split_named(task) or task), result)
        sizes = summary.samples.get(task, {})
        check_complete(rows, None if result.turn else evaluated_rows(summary, task), file)
        is_partial = rows.height < sizes.get("original", 0)
        if is_partial:
            warnings.append(PartialRun(rows.height, sizes["original"]))

        by_object = "grounding" in task
        truth = as_xyxy(_true_boxes(rows, file), "xywh" if by_object else "xyxy")
        logged = logs.find_examples(rows, truth, result, by_object=by_object)
        if by_object:
            of_all_rows, of_examples = _grounding_protocol(rows, truth, logged)
        else:
            of_all_rows = HarnessBoxes(bbox_rec_boxes(rows["filtered"]), truth)
            of_examples = of_all_rows.of_rows(logged.is_example)

        config, texts = summary.config, rows["answer"].filter(logged.is_example)

        return SavedAnswers(
            dataset=task,
            examples=logged.examples,
            texts=texts,
            answers=as_answers(texts),
            hints=hints_in_log(config, file, has_docs=rows["has_doc"].any()),
            harness_boxes=of_examples,
            logged_rows=LoggedRows(rows["subset"], of_all_rows),
            config={"model": config.get("model"), "model_args": model_arguments(config.get("model_args"))},
            partial=is_partial or logged.is_partial,
            warnings=[*warnings, *logged.warnings],
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        for name, value in read_summary(result).results.get(result.dataset, {}).items():
            if name.endswith("_ACC@0.5,none"):
                return {accuracy_key(splits.split_named(result.dataset) or result.dataset): value}
        return {}


def _read_rows(file: File, subset: str) -> pl.DataFrame:
    saved = read_json_lines(file, _Row) if file.name.lower().endswith(".jsonl") else read_json(file, _OldLog).logs
    columns = {
        "id": [str(row.doc_id) for row in saved],
        "subset": [subset] * len(saved),
        "image": [_image(row) for row in saved],
        "expression": [_expression(row) for row in saved],
        "answer": [reply_text(row.resps) or reply_text(row.filtered_resps) for row in saved],
        "filtered": [reply_text(row.filtered_resps) for row in saved],
        "target": [row.target if isinstance(row.target, str) else str(list(row.target)) for row in saved],
        "pred": ["" if row.refcoco_IoU else str(_detail(row).pred) for row in saved],
    }
    has_doc = any(row.doc for row in saved[:1])
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).with_columns(has_doc=has_doc)


def _true_boxes(rows: pl.DataFrame, file: File) -> Boxes:
    boxes = syntax.first_boxes(rows["target"].to_list(), "square brackets")
    if without_box := rows["id"].filter(~is_box(boxes)).to_list():
        detail = f"the target of doc_id {without_box[0]} is not a box"
        raise Refusal(Cause.UNEXPECTED_CONTENT, file, detail, "Restore the log.")
    return boxes


def _grounding_protocol(
    rows: pl.DataFrame, truth: Boxes, logged: logs.LoggedExamples
) -> tuple[HarnessBoxes, HarnessBoxes]:
    """Of all rows in pixels, and of the examples in fractions. Where a size is unknown, the logged box stands."""
    is_example, sizes = logged.is_example, logged.examples.targets.sizes
    predicted = np.nan_to_num(syntax.first_boxes(rows["pred"].to_list(), "square brackets"))
    predicted[:, is_example] = grounding_boxes(rows["filtered"].filter(is_example), truth[:, is_example], sizes)
    of_all_rows = HarnessBoxes(predicted, truth)
    pixels = of_all_rows.of_rows(is_example)
    return of_all_rows, HarnessBoxes(as_fractions(pixels.predicted, sizes), as_fractions(pixels.truth, sizes))


def _detail(row: _Row) -> _Detail:
    return row.refcoco_IoU or row.refcoco_grounding_IoU or row.doc or _Detail()


def _image(row: _Row) -> str | None:
    if row.doc:
        return row.doc.file_name
    return next((medium for medium in row.input_media if isinstance(medium, str)), None)


def _expression(row: _Row) -> str:
    logged = _detail(row).answer
    if not logged:
        return row.input.rpartition("describes: ")[2].rpartition("the description ")[2].removesuffix(_ASK)
    return logged if isinstance(logged, str) else "; ".join(logged)
