"""Read lmms-eval's logs of its RefCOCO `bbox_rec` and `grounding` tasks, from v0.2.3 on."""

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
    decoding_hints,
    expected_row_count,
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
_PROMPT_ENDING = " in the image. Report bbox coordinates in JSON format."
_Box = tuple[float, float, float, float]


class _Detail(msgspec.Struct, gc=False):
    """The fields that we use of a row's `doc`, or of the object under one of its metrics."""

    answer: str | list[str] | None = None
    file_name: str | None = None
    pred: list[float] = []


class _Row(msgspec.Struct, gc=False):
    """One row of a log."""

    doc_id: int
    target: str | _Box
    filtered_resps: Reply
    resps: Reply = None
    """The model's whole reply, if the harness stripped the reasoning from `filtered_resps`."""
    input: str = ""
    input_media: list[Any] = []
    doc: _Detail | None = None
    refcoco_IoU: _Detail | None = None
    refcoco_grounding_IoU: _Detail | None = None


class _OldLog(msgspec.Struct):
    """A log of an early version, which is one JSON object."""

    logs: list[_Row]


class LmmsEval(Harness):
    """lmms-eval's RefCOCO tasks."""

    name = "lmms-eval"
    protocol = 1
    looks_for = "<time>_samples_refcoco_bbox_rec_<split>.jsonl"
    log_name = _LOG

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return a result for each log in the folder, with the results file that belongs to it.

        A lab's own dump may also be called `<task>.json`. So a file counts as a log only if its name starts with a
        time stamp or ends in `.jsonl`, or if the harness's results file is beside it.
        """
        results = []
        for name, file in folder.files.items():
            is_hidden_or_our_output = name.startswith((".", "metrics_"))
            match = None if is_hidden_or_our_output else self.log_name.fullmatch(name)
            if match is None:
                continue
            stamp, task, is_jsonl = match["stamp"], match["task"], bool(match["lines"])
            published = folder.pick(f"{stamp}_results.json" if stamp else "results.json")
            if stamp or published or is_jsonl:
                results.append(
                    ResultFiles(
                        folder=folder.at,
                        predictions=(file,),
                        name=f"{stamp}_{task}" if stamp else task,
                        dataset=task,
                        source=self.name,
                        published=published,
                        run=folder.at,
                        model_id=folder.at.name,
                    )
                )
        return results

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return a warning for each log in `folder`, which lists only the files that belong to no result."""
        return [
            LogsLeftOut("captions" if _CAPTION_LOG.fullmatch(file.name) else "tasks that we do not score", [str(file)])
            for file in folder.matching(_ANY_LOG)
        ]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the annotation files that may give the image sizes of rows that are outside the standard splits."""
        return image_lookup.annotation_files(place, tree, of_refcoco=not splits.split_named(result.dataset))

    def image_folders(self, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        """Return the folders of images that may give those sizes."""
        return image_lookup.image_folders(place, tree)

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        """Return the run's files, with the results file as its log."""
        return replace(super().run_files(result, tree, configs), log=next(iter(result.published), None))

    def load(self, result: ResultFiles) -> SavedAnswers:
        """Read a log, match its rows to the standard split, and recompute the boxes that the harness scored.

        The rows that match become the examples to rescore. The harness's boxes are kept for the other rows too.
        """
        file, task, summary = result.predictions[0], result.dataset, read_summary(result)
        rows, warnings = logs.drop_repeats(_read_rows(file, subset=splits.split_named(task) or task), result)
        # If the log answers examples several times, `turn` is the index of the answer to use for each.
        uses_first_answers = not result.turn
        check_complete(rows, evaluated=expected_row_count(summary, task) if uses_first_answers else None, file=file)
        dataset_size = summary.samples.get(task, {}).get("original", 0)
        is_partial = rows.height < dataset_size
        if is_partial:
            warnings.append(PartialRun(rows.height, dataset_size))

        # A `grounding` task has a row for each object, with an xywh box in pixels. A `bbox_rec` task has a row for each
        # expression, with an xyxy box in fractions.
        by_object = "grounding" in task
        truth = as_xyxy(_ground_truth_boxes(rows, file), "xywh" if by_object else "xyxy")
        logged = logs.find_examples(rows, truth, result, by_object=by_object)
        if by_object:
            all_boxes, example_boxes = _grounding_task_boxes(rows, truth, logged)
        else:
            all_boxes = HarnessBoxes(bbox_rec_boxes(rows["filtered"]), truth)
            example_boxes = all_boxes.of_rows(logged.is_example)

        config, texts = summary.config, rows["answer"].filter(logged.is_example)

        return SavedAnswers(
            dataset=task,
            examples=logged.examples,
            texts=texts,
            answers=as_answers(texts),
            hints=decoding_hints(config, file, has_docs=rows["has_doc"].any()),
            harness_boxes=example_boxes,
            logged_rows=LoggedRows(rows["subset"], all_boxes),
            config={"model": config.get("model"), "model_args": model_arguments(config.get("model_args"))},
            partial=is_partial or logged.is_partial,
            warnings=[*warnings, *logged.warnings],
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """Return the accuracy that the results file reports."""
        for name, value in read_summary(result).results.get(result.dataset, {}).items():
            if name.endswith("_ACC@0.5,none"):
                return {accuracy_key(splits.split_named(result.dataset) or result.dataset): value}
        return {}


def _read_rows(file: File, subset: str) -> pl.DataFrame:
    """Return a log's rows as a table, with `subset` as the subset of each.

    `answer` is the model's whole reply, `filtered` the part that the harness scored, and `pred` the box that it logged,
    except in a `bbox_rec` task (which logs `refcoco_IoU`). `has_doc` says whether the log has the dataset's records.
    """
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


def _ground_truth_boxes(rows: pl.DataFrame, file: File) -> Boxes:
    """Return the box in each row's `target`, and refuse a row that has none."""
    boxes = syntax.first_boxes(rows["target"].to_list(), "square brackets")
    if without_box := rows["id"].filter(~is_box(boxes)).to_list():
        detail = f"the target of doc_id {without_box[0]} is not a box"
        raise Refusal(Cause.UNEXPECTED_CONTENT, file, detail, "Restore the log.")
    return boxes


def _grounding_task_boxes(
    rows: pl.DataFrame, truth: Boxes, logged: logs.LoggedExamples
) -> tuple[HarnessBoxes, HarnessBoxes]:
    """Return the boxes that the `grounding` task scores: for all rows in pixels, and for the examples in fractions.

    The examples are those of the log's `rows` that we rescore, and only their image sizes are known. Their
    predictions are recomputed from the text in the column `filtered`, which needs those sizes. Any other row keeps
    the box that the harness logged in `pred`, or zeros if it logged none.
    """
    is_example, sizes = logged.is_example, logged.examples.targets.sizes
    predicted = np.nan_to_num(syntax.first_boxes(rows["pred"].to_list(), "square brackets"))
    predicted[:, is_example] = grounding_boxes(rows["filtered"].filter(is_example), truth[:, is_example], sizes)
    all_boxes = HarnessBoxes(predicted, truth)
    pixels = all_boxes.of_rows(is_example)
    return all_boxes, HarnessBoxes(as_fractions(pixels.predicted, sizes), as_fractions(pixels.truth, sizes))


def _detail(row: _Row) -> _Detail:
    """Return the part of a row that has its expression and prediction, which differs between versions."""
    return row.refcoco_IoU or row.refcoco_grounding_IoU or row.doc or _Detail()


def _image(row: _Row) -> str | None:
    """Return the name of a row's image, if the log has it."""
    if row.doc:
        return row.doc.file_name
    return next((medium for medium in row.input_media if isinstance(medium, str)), None)


def _expression(row: _Row) -> str:
    """Return a row's referring expression, taking it from the prompt if it was not logged."""
    logged = _detail(row).answer
    if not logged:
        # A prompt leads up to the expression with one of these two phrases. A phrase that is absent removes nothing.
        after_lead_in = row.input.rpartition("describes: ")[2].rpartition("the description ")[2]
        return after_lead_in.removesuffix(_PROMPT_ENDING)
    return logged if isinstance(logged, str) else "; ".join(logged)
