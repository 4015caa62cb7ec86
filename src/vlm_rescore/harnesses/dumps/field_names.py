"""The names and words by which the fields of a dump are recognized."""

from __future__ import annotations

import re
from functools import lru_cache

from vlm_rescore.runs.dump_schema import Role


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NAMES: dict[Role, str] = {
    "ground truth": "gt_bbox gt_box ground_truth_bbox ground_truth gt solution target box bbox",
    "answer": (
        "raw_output raw_response model_output response output prediction generated_text pred_text pred answer text"
    ),
    "prediction": "pred predicted_bbox predicted_box pred_bbox pred_box",
    "width": "original_width orig_width orig_w image_width img_width image_w img_w width",
    "height": "original_height orig_height orig_h image_height img_height image_h img_h height",
    "size": (
        "hw wh image_hw image_wh img_hw img_wh gt_img_size gt_image_size original_size orig_size original_image_size "
        "original_resolution img_size image_size screen_size resolution image_shape img_shape size"
    ),
    "duration": (
        "duration video_duration vid_duration duration_sec duration_s video_length video_len total_duration length"
    ),
    "image": (
        "image image_path img_path file_name filename img_filename image_filename image_name image_file img_name img "
        "img_url image_url screenshot images image_id img_id video video_id vid video_name video_path vid_name"
    ),
    "expression": (
        "expression ref_exp ref_expression referring_expression sentence sent sents phrase query caption question "
        "problem instruction prompt_to_evaluate description prompt"
    ),
    "sample": "rollout rollout_id rollout_idx rollout_index sample sample_num sample_idx sample_index sample_id trial "
    "repeat generation_id generation_idx completion_id",
    "id": "id example_id sample_id question_id qid sent_id uid uuid custom_id idx index sample_idx sample_index ref_id",
    "annotation id": "ann_id annotation_id",
    "subset": "subset",
    "split": "split",
    "dataset": "dataset",
    "group": "group platform",
    "element": "ui_type data_type",
}
"""The usual whole names of the field for each role, in order of preference."""

COLUMNS: dict[str, Role] = {
    "model_output": "answer",
    "prediction": "prediction",
    "box": "ground truth",
    "wh": "size",
    "hw": "size",
    "ann_id": "annotation id",
    "span": "ground truth",
    "video": "image",
    **{role: role for role in ("width", "height", "size", "image", "expression", "id", "sample", "correct", "iou")},
    **{role: role for role in ("subset", "split", "element", "duration")},
}
"""The role that each name in `--column NAME=FIELD` stands for."""

TRUE = _words("gt gts truth truths groundtruth true gold golden")
"""Words that say that a field holds ground truth. The `MAYBE_` sets add words that only suggest it."""
MAYBE_TRUE = TRUE | _words("solution target label labels reference expected annotation correct")
MODEL = _words(
    "pred preds predict predicted prediction predictions output outputs response responses resps generated generation "
    "generations completion completions reply raw model extracted parsed"
)
"""Words that say that a field comes from the model."""
MAYBE_MODEL = MODEL | _words("answer answers result text content click final rollouts")
TEXT = _words("raw response responses output outputs text completion reply content generated generation answer")
BOX = _words("box boxes bbox bboxes polygon region rect coordinates")
POINT = _words("point points xy coord coords coordinate coordinates click center centre position loc location")
NEVER_COORDINATES = _words(
    "prompt question instruction query problem input conversations size shape hw wh resolution thw id ids time "
    "timestamp scale crop thinking think thought reasoning logs debug tokens distance dist error confidence span"
)
"""Words of fields that may contain numbers, but never a target or a prediction."""
SPAN = _words(
    "span spans window windows timestamp timestamps segment segments interval intervals moment moments time times range"
)
VIDEO = _words("video videos vid")
NEVER_SPANS = NEVER_COORDINATES - SPAN | _words("index indices idx saliency scores fps stats")
ANGLE = _words("angle theta rotation")
UNSUPPORTED = {
    "masks": list(map(_words, ("mask", "masks", "rle", "segmentation"))),
    "rotated boxes": list(map(_words, ("obb", "rbox", "rotated", "oriented"))),
    "3D boxes": [_words("3 d")],
}
"""For each unsupported kind of target, the sets of words that name it."""
OF_UNSUPPORTED = _words("counts path file").union(*(words for spellings in UNSUPPORTED.values() for words in spellings))
"""All words that may occur in the name of a field with an unsupported target, such as `mask_path`."""
SAMPLES = _words("samples rollouts generations completions responses choices")
CORRECT = _words("correct correctness hit acc accuracy match matched success inside")
NEVER_A_SCORE = _words("format parse parsed valid json any pass oracle best num")
EVALUATION = _words(
    "model checkpoint ckpt step epoch prompt template lang language temperature temp seed method mode variant setting "
    "condition strategy style run experiment"
)
"""Words of fields that identify an evaluation."""
SETTINGS = _words("reasoning thinking think cot query")
"""Words that identify an evaluation only beside a filler, as in `use_cot`. Alone, they name a row's text."""
NAMES_A_MODEL = _words("model checkpoint ckpt")
"""Words of fields that name the model. Rows that differ in such a field never belong to one result."""
EVALUATION_FILLERS = _words("name id idx type path version global instruction eval use enable with")
"""Words that do not change what an evaluation field means, such as `name` in `model_name`."""
ROW_LISTS = _words(
    "results result details samples data predictions outputs items records examples rows logs per sample"
)
"""Keys of a list of rows that say nothing about which rows it holds."""

ORDERS = _words("xyxy xywh cxcywh yxyx")
UNITS = _words("pixels fractions percent thousandths")
RESCALED = _words("norm normalized normalised rel relative resized scaled 1000 999")
IN_PIXELS = _words("px pixel pixels abs absolute orig original")
GENERIC = MAYBE_TRUE | MAYBE_MODEL | BOX | POINT | SPAN | ORDERS | RESCALED | IN_PIXELS | _words("ground 2 d list str")
"""Words that say only what form a value has. Fields whose names differ only in these hold the same thing."""

PARTS = {
    "xyxy": ("x1 y1 x2 y2", "x0 y0 x1 y1", "xmin ymin xmax ymax", "x_min y_min x_max y_max", "left top right bottom"),
    "cxcywh": ("cx cy w h",),
    "xywh": ("x y w h", "x y width height", "left top width height"),
    "xy": ("x y",),
    "span": ("start end", "s e", "st ed", "begin end"),
}
"""The names of the separate coordinates of a box, a point or a span, by their order."""

HEADERS = frozenset(" ".join([*NAMES.values(), *PARTS["xyxy"], *CORRECT, "iou", "start", "end"]).split())
"""Column names that show a line of a CSV file to be its header, and not a title above the header."""


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    """Return the words and numbers in a name: `gtBox_2d` has gt, box, 2 and d."""
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+(?:\.\d+)?", name))
