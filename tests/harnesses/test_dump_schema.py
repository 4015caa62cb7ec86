"""Step 1 of reading a dump: which field has which role."""

import pytest

from vlm_rescore.core.errors import Refusal
from vlm_rescore.harnesses.dumps.inference import infer_schema
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.user_tables.table import Table

FILE = Location(None, "", "/runs/preds.jsonl")


def schema(make_row, chosen=None, rows=12):
    return infer_schema(Table.of_rows([make_row(n) for n in range(rows)], {}).columns, chosen or {}, FILE)


def roles(make_row, **chosen):
    found = schema(make_row, chosen)
    return {role: field.name for role, field in found.roles} | {f"tied {role}": names for role, names in found.ties}


def box(n, shift=0):
    return [10 + n + shift, 20, 50 + n, 60 + shift]


def text(n):
    return f"It is at {box(n, 1)}."


def usual(n):
    return {"gt_bbox": box(n), "response": text(n)}


TRUTH, ANSWER = "ground truth", "answer"
USUAL = {TRUTH: "gt_bbox", ANSWER: "response"}
CASES = {
    "usual names": (usual, USUAL),
    "unusual names": (lambda n: {"gold": box(n), "llm_says": text(n)}, {TRUTH: "gold", ANSWER: "llm_says"}),
    "truth written as an answer": (
        lambda n: {"labels": text(n + 5), "response": text(n)},
        {TRUTH: "labels", ANSWER: "response"},
    ),
    "truth at the end of a long chat": (
        lambda n: {"target": "<patch> " * 300 + text(n + 5), "response": text(n)},
        {TRUTH: "target", ANSWER: "response"},
    ),
    "truth called answer": (
        lambda n: {"answer": box(n), "prediction": text(n)},
        {TRUTH: "answer", ANSWER: "prediction"},
    ),
    "truth before a plain box": (lambda n: {"bbox": box(n, 1), "gt": box(n)}, {TRUTH: "gt", "prediction": "bbox"}),
    "truth in pixels before a rescaled copy": (lambda n: {"gt_norm": box(n, 3)} | usual(n), USUAL),
    "truth keyed by its label": (
        lambda n: {"gt": {f"thing {n}": [box(n)]}, "response": text(n)},
        {TRUTH: "gt", ANSWER: "response"},
    ),
    "truth in four fields": (
        lambda n: dict(zip(("x1_gt", "y1_gt", "x2_gt", "y2_gt"), box(n), strict=True)) | {"response": text(n)},
        {TRUTH: "xyxy_gt", ANSWER: "response"},
    ),
    "a box that is mostly missing is no truth": (
        lambda n: {"bbox": box(n) if n < 3 else None, "response": text(n)},
        {ANSWER: "response"},
    ),
    "a tidied prediction is no truth": (
        lambda n: {"clean_bbox": box(n, n == 0), "parsed_bbox": box(n)},
        {"prediction": "parsed_bbox"},
    ),
    "a crop is no truth": (lambda n: {"crop_box": box(n), "response": text(n)}, {ANSWER: "response"}),
    "raw text before another text": (lambda n: usual(n) | {"raw_reply": text(n + 1)}, USUAL | {ANSWER: "raw_reply"}),
    "reasoning is no answer": (lambda n: usual(n) | {"model_thinking": text(n + 1)}, USUAL),
    "a copy of the truth is no answer": (
        lambda n: {"gt": text(n + 5), "output": text(n + 5), "reply": text(n)},
        {TRUTH: "gt", ANSWER: "reply"},
    ),
    "a constant is no answer": (lambda n: {"gt": box(n), "hint": text(0)}, {TRUTH: "gt"}),
    "two texts": (
        lambda n: usual(n) | {"response_b": text(n + 1)},
        {TRUTH: "gt_bbox", "tied answer": ("response", "response_b")},
    ),
    "two stages and their outcome": (
        lambda n: usual(n) | {"response_b": text(n + 1), "pred": box(n, 2)},
        {TRUTH: "gt_bbox", "prediction": "pred"},
    ),
    "the final one of two": (lambda n: usual(n) | {"final_response": text(n + 1)}, USUAL | {ANSWER: "final_response"}),
    "the outcome before an agent's steps": (lambda n: usual(n) | {"steps": [{"output": text(n + 1)}] * 2}, USUAL),
    "a nested reply": (
        lambda n: {"gt": box(n), "choices": [{"message": {"content": text(n)}}]},
        {TRUTH: "gt", ANSWER: "choices.0.message.content"},
    ),
    "a prediction in pixels before another form": (
        lambda n: usual(n) | {"pred_rel": box(n, 2), "pred_coords": box(n, 3), "pred_px": box(n, 4)},
        USUAL | {"prediction": "pred_px"},
    ),
    "the prediction that belongs to the text": (
        lambda n: usual(n) | {"other_pred": box(n, 2), "parsed": box(n, 1)},
        USUAL | {"prediction": "parsed"},
    ),
    "the plainly named prediction": (
        lambda n: {"gt": box(n), "zoom_pred": box(n, 2), "pred": box(n, 1)},
        {TRUTH: "gt", "prediction": "pred"},
    ),
    "a pair of counts is no prediction": (lambda n: {"cells": {"text": [n, 75]}}, {}),
    "bare numbers as the model's text": (
        lambda n: {"gt": box(n), "output": str(box(n, 1))},
        {TRUTH: "gt", ANSWER: "output"},
    ),
    "bare numbers as a parsed box": (
        lambda n: {"gt": box(n), "output_box": str(box(n, 1))},
        {TRUTH: "gt", "prediction": "output_box"},
    ),
    "annotations with a point": (lambda n: {"bbox": box(n), "spot": [n, 5]}, {TRUTH: "bbox"}),
    "the same with scores": (
        lambda n: {"bbox": box(n), "spot": [n, 5], "hit": n % 2},
        {TRUTH: "bbox", "prediction": "spot", "correct": "hit"},
    ),
    "a model that gives no coordinates": (
        lambda n: {"gt": box(n), "response": "I cannot see it.", "correct": 0},
        {TRUTH: "gt", ANSWER: "response", "correct": "correct"},
    ),
    "every first call failed": (
        lambda n: {"gt": box(n), "response": "Error: timeout"},
        {TRUTH: "gt", ANSWER: "response"},
    ),
    "the score at the usual threshold": (
        lambda n: usual(n) | {"acc@0.9": 0, "acc@0.5": n % 2},
        USUAL | {"correct": "acc@0.5"},
    ),
    "a score of the format": (lambda n: usual(n) | {"format_correct": n % 2}, USUAL),
    "success of the call": (lambda n: usual(n) | {"success": True}, USUAL),
    "success beside IoU": (lambda n: usual(n) | {"success": n % 2, "iou": n / 20}, USUAL | {"iou": "iou"}),
    "success of the click": (lambda n: usual(n) | {"success": n % 2}, USUAL | {"correct": "success"}),
    "a sample number": (lambda n: usual(n) | {"sample_id": n % 4}, USUAL | {"sample": "sample_id"}),
    "an id under the same name": (lambda n: usual(n) | {"sample_id": n}, USUAL | {"id": "sample_id"}),
    "an image by its content": (lambda n: usual(n) | {"source": f"{n}.png"}, USUAL | {"image": "source"}),
    "an expression called text": (lambda n: usual(n) | {"text": f"mug {'x' * n}"}, USUAL | {"expression": "text"}),
    "a constant prompt is no expression": (lambda n: usual(n) | {"prompt": "Find it."}, USUAL),
    "a size as text": (lambda n: usual(n) | {"resolution": "640x480"}, USUAL | {"size": "resolution"}),
    "the image's width, and not a box's": (
        lambda n: usual(n) | {"patch": {"width": 5}, "image": {"height": 9}},
        USUAL | {"height": "image.height"},
    ),
}


@pytest.mark.parametrize(("make_row", "expected"), CASES.values(), ids=CASES)
def test_roles(make_row, expected):
    assert roles(make_row) == expected


@pytest.mark.parametrize(
    ("more", "kind"),
    [
        (lambda n: {}, "box"),
        (lambda n: {"response": f"({n}, 5)"}, "point"),
        (lambda n: {"pred": [n, 5]}, "point"),
        (lambda n: {"data_type": "icon"}, "point"),
        (lambda n: {"data_type": "photo"}, "box"),
        (lambda n: {"data_type": n % 3}, "box"),
        (lambda n: {"source": "OSWorld-G"}, "point"),
        (lambda n: {"instruction": ("close", "minimize this window")[n % 2]}, "point"),
    ],
)
def test_kind(more, kind):
    assert schema(lambda n: usual(n) | more(n)).kind == kind


@pytest.mark.parametrize(
    ("more", "role", "holds"),
    [
        (lambda n: {"response": [text(n)]}, ANSWER, "text"),
        (lambda n: {"response": [text(n), text(n + 1)]}, ANSWER, "samples"),
        (lambda n: {"response": [text(n)] * (1 + n % 3)}, ANSWER, "text"),
        (lambda n: {"response": [text(n), text(n + 1)], "pred": box(n, 1)}, ANSWER, "text"),
        (lambda n: {"response": None, "choices": [{"text": text(n)}] * (2 + n % 2)}, ANSWER, "samples"),
        (lambda n: {"response": None, "pred": [box(n, 1), box(n, 2)]}, "prediction", "numbers"),
    ],
)
def test_lists_of_samples(more, role, holds):
    assert schema(lambda n: usual(n) | more(n)).get(role).type == holds


def test_fields_that_may_identify_an_evaluation():
    more = {"model_name": "a", "global_step": 5, "lang": "en", "model_confidence": 1, "platform": "web"}
    found = schema(lambda n: usual(n) | more | {"seed": n})
    assert [field.name for field in found.evaluation_fields] == ["model_name", "global_step", "lang"]


def test_chosen_columns_go_first():
    found = schema(
        lambda n: usual(n) | {"a": box(n, 2), "tries": [{"said": "x"}, {"said": text(n)}]},
        {"box_xywh_percent": "a", "model_output": "tries.1.said"},
    )
    assert (found.get(TRUTH).name, found.get(TRUTH).format, found.get(TRUTH).evidence) == (
        "a",
        ("percent", "xywh"),
        "choice",
    )
    assert found.get(ANSWER).paths == (("tries", 1, "said"),)


def test_a_chosen_field_that_is_missing_is_refused_with_the_fields_that_are_there():
    with pytest.raises(Refusal, match="Its fields are: gt_bbox, response"):
        schema(usual, {"box": "target"})
