"""Read lmms-eval's logs of its ScreenSpot and OSWorld-G tasks.

Most of these logs have no ground truth, so their rows are looked up in the standard sets.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.datasets import image_lookup
from vlm_rescore.datasets.example_rows import ExampleRows, Origins, labels_table
from vlm_rescore.datasets.screenspot_matching import ScreenspotMatch, match_screenspot
from vlm_rescore.datasets.splits import OSWORLD_G
from vlm_rescore.datasets.true_shapes import read_shapes
from vlm_rescore.datasets.truth_matching import attach_ground_truth, from_screenspot
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.boxes import EDGES, centres
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.harnesses import logs
from vlm_rescore.harnesses.answered import answered_examples
from vlm_rescore.harnesses.lmms_eval import LmmsEval
from vlm_rescore.harnesses.lmms_eval_osworld import osworld_example_rows
from vlm_rescore.harnesses.lmms_eval_summary import (
    Reply,
    check_complete,
    decoding_hints,
    expected_row_count,
    model_arguments,
    read_summary,
    reply_text,
)
from vlm_rescore.harnesses.saved_answers import ReportedScores, SavedAnswers, ScriptPredictions, as_answers
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.formats import read_json_lines
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

_SETS = {"screenspot_pro": "screenspot_pro", "screenspot_v2": "screenspot_v2", "screenspot_rec_test": "screenspot"}
_REPORTED_KEYS = {
    "action_acc": "accuracy",
    "Center_ACC": "accuracy",
    "text_acc": accuracy_key("text"),
    "icon_acc": accuracy_key("icon"),
    "g_acc": "accuracy",
    **{f"{kind}_acc": accuracy_key(kind) for kind in ("bbox", "polygon", "refusal")},
}


class _Detail(msgspec.Struct, gc=False):
    """The fields that we use of a row's `doc`, or of the object under one of its metrics."""

    correct: bool = False
    box_type: str | None = None
    ui_type: str | None = None
    data_type: str | None = None
    instruction: str | None = None
    ann_id: str | None = None
    file_name: str | None = None
    img_filename: str | None = None
    pred: list[float] = []


class _Row(msgspec.Struct, gc=False):
    """One row of a log."""

    doc_id: int
    target: str | list[float]
    filtered_resps: Reply
    resps: Reply = None
    input_media: list[Any] = []
    doc: _Detail | None = None
    screenspot_pro_action_acc: _Detail | None = None
    screenspot_v2_action_acc: _Detail | None = None
    screenspot_Center_ACC: _Detail | None = None
    osworld_g_acc: _Detail | None = None


class LmmsEvalClicks(LmmsEval):
    """lmms-eval's ScreenSpot and OSWorld-G tasks."""

    looks_for = "<time>_samples_screenspot_<task>.jsonl"
    log_name = re.compile(rf"(?s)(?P<stamp>.+)_samples_(?P<task>{'|'.join([*_SETS, OSWORLD_G])})\.json(?P<lines>l)")

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the files that may hold OSWorld-G's ground truth. That of ScreenSpot comes with this package."""
        return image_lookup.annotation_files(place, tree, of_refcoco=False) if result.dataset == OSWORLD_G else ()

    def image_folders(self, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        """Return no folders, since the ground truth has the image sizes."""
        return ()

    def load(self, result: ResultFiles) -> SavedAnswers:
        """Read a log, find each row's ground truth, and recompute the harness's own scores."""
        file, task, summary = result.predictions[0], result.dataset, read_summary(result)
        logged, warnings = logs.drop_repeats(_read_rows(file), result)
        # `turn` picks one of several answers to each example. Answers after the first need not be complete.
        check_complete(logged, None if result.turn else expected_row_count(summary, task), file)
        origins = Origins.of_one_file(file, range(1, logged.height + 1))
        if task == OSWORLD_G:
            rows = osworld_example_rows(logged["id"], logged["expression"], origins, result)
            truth = attach_ground_truth(rows, result)
        else:
            rows = _screenspot_rows(logged, origins, task)
            screens = match_screenspot(rows)
            if screens is None:
                detail = f"its rows do not match the examples of {_SETS[task]}"
                raise Skipped(Cause.NO_TRUTH, file, detail, "Score it as a dump, with --truth.")
            truth = from_screenspot(rows, _likeliest_matches(screens, logged), result)
        config = summary.config
        hints = decoding_hints(config, file, has_docs=logged["has_doc"].any())
        saved, kept_rows = answered_examples(rows, truth, logged["answer"].to_list(), hints, result, task)
        scores = _harness_scores(logged, rows, task)
        return replace(
            saved,
            reported=scores.of_rows(kept_rows),
            recomputed=_accuracies(logged, scores),
            source_ids=None,  # The examples already have the ids that the log gives them.
            config={"model": config.get("model"), "model_args": model_arguments(config.get("model_args"))},
            warnings=[*warnings, *saved.warnings],
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """Return the accuracies that the results file reports, under our keys."""
        published: dict[str, object] = {}
        for name, value in read_summary(result).results.get(result.dataset, {}).items():
            # lmms-eval names each score `<metric>,<filter>`, and `none` is the filter that changes nothing.
            published |= {key: value for ending, key in _REPORTED_KEYS.items() if name.endswith(f"_{ending},none")}
        return published


def _read_rows(file: File) -> pl.DataFrame:
    """Return a log's rows as a table."""
    rows = []
    for row in read_json_lines(file, _Row):
        # Each task logs its per-row details under the name of its own metric.
        detail = row.screenspot_pro_action_acc or row.screenspot_v2_action_acc or row.screenspot_Center_ACC
        detail = detail or row.osworld_g_acc or _Detail()
        doc, media = row.doc or _Detail(), (medium for medium in row.input_media if isinstance(medium, str))
        rows.append(
            {
                "id": str(row.doc_id),
                "image": detail.ann_id or doc.img_filename or doc.file_name or next(media, None),
                "expression": detail.instruction or doc.instruction or str(row.target),
                "element": detail.ui_type or detail.data_type,
                "box_type": detail.box_type,
                "answer": reply_text(row.resps) or reply_text(row.filtered_resps),
                "target": str(row.target),
                "pred": str(detail.pred),
                "correct": detail.correct,
                "has_doc": row.doc is not None,
            }
        )
    texts = dict.fromkeys(("id", "image", "expression", "element", "box_type", "answer", "target", "pred"), pl.String)
    return pl.DataFrame(rows, {**texts, "correct": pl.Boolean, "has_doc": pl.Boolean})


def _likeliest_matches(screens: ScreenspotMatch, logged: pl.DataFrame) -> ScreenspotMatch:
    """Narrow down the ScreenSpot examples that each row of a log may be, where several share its instruction.

    `logged` has each row's `answer`, its type of `element`, and whether the harness scored it as `correct`. An example
    is likelier if its box contains a correct click. Ties go to the examples with the row's type of element.
    """
    # Each candidate pairs a `row` of the log with one example's box, type of element and screenshot size.
    candidates = screens.candidates
    row_of_candidate = logged.gather(candidates["row"])
    clicks = centres(as_answers(row_of_candidate["answer"]).points_or_boxes.numbers)  # a row of x and a row of y
    is_in_pixels = clicks.max(axis=0) > 1  # The other clicks are in fractions of the screenshot.
    clicks = np.where(is_in_pixels, clicks, clicks * candidates.select("width", "height").to_numpy().T)
    clicks_as_boxes = np.concatenate([clicks, clicks])  # `overlap` takes a point as a box of no size.
    contains_click = PointKind().overlap(clicks_as_boxes, candidates.select(EDGES).to_numpy().T) > 0
    has_same_element = (row_of_candidate["element"] == candidates["element"]).fill_null(True)
    contains_correct_click = row_of_candidate["correct"] & pl.Series(contains_click)
    likelihood = has_same_element.cast(int) + 2 * contains_correct_click.cast(int)
    likeliest = pl.col("likelihood") == pl.col("likelihood").max().over("row")
    candidates = candidates.with_columns(likelihood=likelihood).filter(likeliest).drop("likelihood")
    return replace(screens, candidates=candidates)


def _screenspot_rows(logged: pl.DataFrame, origins: Origins, task: str) -> ExampleRows:
    """Return a log's rows as examples, with their boxes if the task logs them."""
    labels = labels_table(
        logged.height, own_id=logged["id"], **logged.select("id", "image", "expression", "element").to_dict()
    )
    has_boxes = task == "screenspot_rec_test"
    shapes = read_shapes(logged["target"].to_list(), "target", origins.refusal, are_clicks=True) if has_boxes else None
    return ExampleRows(labels, origins, shapes, name=_SETS[task], are_clicks=True)


def _accuracies(logged: pl.DataFrame, scores: ReportedScores) -> dict[str, float]:
    """Return the accuracy over all rows of a log, and for each type of target, such as text or icon."""
    hits = logged.select(target_type=pl.coalesce("box_type", "element"), hit=pl.Series(scores.hit)).drop_nulls()
    by_type = {accuracy_key(name): share for name, share in hits.group_by("target_type").mean().rows()}
    return {"accuracy": float(scores.hit.mean()), **by_type}


def _harness_scores(logged: pl.DataFrame, rows: ExampleRows, task: str) -> ReportedScores:
    """Return the harness's per-row scores.

    The task `screenspot_rec_test` logs predicted boxes instead of scores. Such a box is a hit if its centre is inside
    the ground-truth box.
    """
    if task != "screenspot_rec_test":
        return ReportedScores(logged["correct"].to_numpy())
    assert rows.shapes
    boxes = syntax.first_boxes(logged["pred"].to_list(), "square brackets")
    # A box of all zeros counts as no prediction.
    predictions = ScriptPredictions("pred", np.where(boxes.any(axis=0), boxes, np.nan))
    return ReportedScores(PointKind().overlap(boxes, rows.shapes.numbers) > 0, predictions=predictions)
