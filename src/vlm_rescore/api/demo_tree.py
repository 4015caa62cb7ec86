"""Write the folder of runs for `vlm-rescore demo`. Its pictures are drawn and its answers are simulated."""

from __future__ import annotations

import io
import json
import random
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from vlm_rescore.api import demo_dumps
from vlm_rescore.core.errors import UsageError
from vlm_rescore.datasets import splits
from vlm_rescore.grounding.boxes import EDGES, as_boxes, as_fractions, as_pixels, iou
from vlm_rescore.grounding.frame_names import FrameName
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.pixel_limits import smart_resize
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import list_folder
from vlm_rescore.storage.writes import make_folder, write

_README_NAME = "SIMULATED.txt"
_README = (
    b"`vlm-rescore demo` simulated these runs, pictures and answers. They can be deleted.\n"
    b"Only the true boxes of simulated-qwen and simulated-grpo, by RefCOCO's annotators, and those of\n"
    b"simulated-clicks, by ScreenSpot-v2's, are real.\n"
)
_PICTURES = 200
_SIZES = ((640, 480), (640, 400), (640, 360), (480, 640), (400, 640), (500, 500))
_COLOURS = ("gold", "orchid", "tan", "pink", "white", "khaki")


class _Run(NamedTuple):
    """A simulated run: the frame that its config declares, the frame that it answers in, and how often it misses."""

    config_frame: FrameName
    answer_frame: FrameName
    miss_rate: float


_RUNS = {
    "simulated-letterbox": _Run("letterbox", "letterbox", 0.12),
    "simulated-stretch": _Run("resize-naive", "resize-naive", 0.25),
    "simulated-crop": _Run("resize-crop", "resize-crop", 0.30),
    "simulated-mislabel": _Run("resize-naive", "letterbox", 0.20),
}


def write_demo(folder: Location) -> tuple[Location, Location]:
    """Write the demo, and return its runs root and its dataset root. Files of an earlier demo are left as they are."""
    listing = list_folder(folder)
    if (listing.files or listing.folders) and _README_NAME not in listing.files:
        raise UsageError(f"{folder} already holds other files. Name a new or empty folder for the demo.")
    _write_if_missing(folder / _README_NAME, _README)
    rng = random.Random(0)
    entries, sizes = _write_dataset(folder / "data", rng)
    for name, run in _RUNS.items():
        _write_run(folder / f"runs/{name}", run, entries, sizes, rng)
    _write_lmms_eval_log(folder / "runs/simulated-qwen", rng)
    for path, content in chain(demo_dumps.training_run(), demo_dumps.clicks()):
        _write_if_missing(folder / f"runs/{path}", content)
    return folder / "runs", folder / "data"


def _write_if_missing(target: Location, content: Any) -> None:
    """Write bytes, or any other content as JSON, unless the file exists."""
    make_folder(target.parent)
    write(target, content if isinstance(content, bytes) else json.dumps(content, indent=2).encode(), replace=False)


def _write_dataset(root: Location, rng: random.Random) -> tuple[list[dict[str, Any]], list[tuple[int, int]]]:
    """Write pictures of shapes and their metadata. Return the metadata's entries, and each entry's image size."""
    entries: list[dict[str, Any]] = []
    sizes = []
    for number in range(_PICTURES):
        size, path = rng.choice(_SIZES), f"download/refcoco/simulated/{number}.png"
        picture = Image.new("RGB", size, "#c9d6df")
        for colour in rng.sample(_COLOURS, 3):
            shape, bbox = _draw_a_shape(picture, colour, rng)
            labels = {"example_id": len(entries), "ref_expression": f"the {colour} {shape}", "refer_dataset": "RefCOCO"}
            entries.append({**labels, "img_path": path, "bbox": bbox})
            sizes.append(size)
        stream = io.BytesIO()
        picture.save(stream, "PNG", compress_level=1)
        _write_if_missing(root / path, stream.getvalue())
    _write_if_missing(root / "datasets/refcoco/metadata-full.json", {entry["example_id"]: entry for entry in entries})
    return entries, sizes


def _draw_a_shape(picture: Image.Image, colour: str, rng: random.Random) -> tuple[str, list[float]]:
    """Draw a random shape, and return its name and its box in fractions of the picture."""
    shape = rng.choice(("rectangle", "ellipse"))
    width, height = rng.uniform(0.15, 0.35), rng.uniform(0.15, 0.35)
    left, top = rng.uniform(0.02, 0.98 - width), rng.uniform(0.02, 0.98 - height)
    box = [round(edge, 2) for edge in (left, top, left + width, top + height)]
    pen = ImageDraw.Draw(picture)
    draw = pen.rectangle if shape == "rectangle" else pen.ellipse
    draw([edge * side for edge, side in zip(box, picture.size * 2, strict=True)], fill=colour, outline="gray")
    return shape, box


def _write_run(
    folder: Location, run: _Run, entries: list[dict[str, Any]], sizes: list[tuple[int, int]], rng: random.Random
) -> None:
    """Write a simulated run's config, and its result as vlm-evaluation saves it.

    The answers are in `run.answer_frame`, such as a letterboxed image, while the config declares `run.config_frame`.
    The reported accuracy compares the answers with the ground truth without converting between frames.
    """
    truth = as_boxes([entry["bbox"] for entry in entries])
    sides = np.array(sizes, dtype=float).T
    boxes_in_frame = Frame(run.answer_frame).project(as_pixels(truth, sides), sides).T.tolist()
    boxes = [[round(edge, 2) for edge in box] for box in _with_mistakes(boxes_in_frame, run.miss_rate, rng)]
    rows = {
        entry["example_id"]: {
            "example_id": entry["example_id"],
            "ref_exp": entry["ref_expression"],
            "model_output": str(box),
            "ground_truth_bbox": entry["bbox"],
        }
        for entry, box in zip(entries, boxes, strict=True)
    }
    published = {"accuracy__RefCOCO": float(np.mean(iou(np.array(boxes).T, truth) >= 0.5))}
    model = {
        "model_id": folder.name,
        "vision_backbone_id": "clip-vit-l-336px",
        "image_resize_strategy": run.config_frame,
    }
    result = folder / f"eval_results/latest/refcoco-full/refcoco/refcoco-full/{folder.name}"
    _write_if_missing(folder / "config.json", {"model": model | {"experiment_tag": "simulated"}, "run_id": folder.name})
    _write_if_missing(result / "results+rank-0.json", rows)
    _write_if_missing(
        result / "metrics.json",
        {"dataset": "refcoco-full", "n_examples": len(rows), "summary": published, "examples": rows},
    )


def _write_lmms_eval_log(folder: Location, rng: random.Random) -> None:
    """Write an lmms-eval log with simulated answers on a real split.

    The answers are in resized pixels, as Qwen2.5-VL's are, but lmms-eval scores them as fractions.
    """
    task = "refcoco_bbox_rec_testB"
    limits = {"min_pixels": 200_704, "max_pixels": 1_605_632}
    objects = splits.objects().filter(split="refcoco_testB")
    # The log has a row for each referring expression, so an object is repeated for each of its expressions.
    examples = objects.gather(np.repeat(np.arange(objects.height), objects["expressions"]))
    sizes = examples.select("width", "height").to_numpy().T
    truth = as_fractions(examples.select(EDGES).to_numpy().T, sizes)
    fractions = np.array(_with_mistakes(truth.T.tolist(), miss_rate=0.2, rng=rng)).T
    boxes = np.rint(as_pixels(fractions, smart_resize(sizes, **limits))).astype(int)
    rows = [
        {"doc_id": number, "target": str(target), "filtered_resps": json.dumps([{"bbox_2d": box}])}
        for number, (target, box) in enumerate(zip(truth.T.tolist(), boxes.T.tolist(), strict=True))
    ]
    _write_if_missing(folder / f"20260101_000000_samples_{task}.jsonl", "\n".join(map(json.dumps, rows)).encode())
    published = {"refcoco_ACC@0.5,none": float(np.mean(iou(boxes.astype(float), truth) >= 0.5))}
    config = {"model": "qwen2_5_vl", "model_args": {"pretrained": folder.name, **limits}}
    _write_if_missing(folder / "20260101_000000_results.json", {"results": {task: published}, "config": config})


def _with_mistakes(boxes: list[list[float]], miss_rate: float, rng: random.Random) -> list[list[float]]:
    """Return the boxes with noise on every edge, and with some of them replaced by another example's box."""
    chosen = [rng.choice(boxes) if rng.random() < miss_rate else box for box in boxes]
    return [[min(1.0, max(0.0, rng.gauss(edge, 0.012))) for edge in box] for box in chosen]
