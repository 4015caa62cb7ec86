"""The demo's dumps, as a lab's own script would save them. The ground truth is real, and the answers are simulated."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import Any

from vlm_rescore.datasets import screenspot, splits
from vlm_rescore.grounding.boxes import EDGES, as_boxes, iou

_MISS_RATES = {
    "base": 0.35,
    "tuned-checkpoint-100": 0.29,
    "tuned-checkpoint-200": 0.22,
    "tuned-checkpoint-400": 0.16,
    "tuned-checkpoint-800": 0.18,
}
_SPLITS, _EXAMPLES = ("refcoco_val", "refcocog_val"), 400
_EXPRESSIONS = ("the simulated thing on the left", "a simulated thing", "the nearest simulated thing")


def training_run() -> Iterator[tuple[str, object]]:
    """Yield the path and the content of each dump of a simulated training run.

    The simulated script that scored them parses only answers in `<answer>` tags, so the scores it reports are too low.
    """
    for split in _SPLITS:
        objects = (
            splits.objects().filter(split=split).head(_EXAMPLES).select("image_id", "width", "height", *EDGES).rows()
        )
        for name, miss_rate in _MISS_RATES.items():
            rng = random.Random(f"{name} {split}")
            uses_tags = name != "base"  # Only the trained checkpoints always put their answers in tags.
            rows = [_box_row(number, objects, miss_rate, uses_tags, rng) for number in range(len(objects))]
            accuracy = 100 * sum(row["correct"] for row in rows) / len(rows)
            yield f"simulated-grpo/{name}/rec_{split}.json", {"accuracy": accuracy, "results": rows}


def _box_row(
    number: int, objects: Sequence[tuple[Any, ...]], miss_rate: float, uses_tags: bool, rng: random.Random
) -> dict[str, Any]:
    """Return a simulated row for the example `objects[number]`, with an answer in thousandths of the image.

    The same examples tend to be hard for every checkpoint. Without `uses_tags`, only 40% of the answers are in
    `<answer>` tags, and the simulated script scores the others as misses.
    """
    image, width, height, *truth = objects[number]
    # Multiples of the golden ratio spread evenly between 0 and 1, and are the same for every checkpoint.
    difficulty = 0.8 * (number * 0.618 % 1) + 0.2 * rng.random()
    chosen = number - rng.randint(1, 3) if difficulty < miss_rate else number  # A miss takes another object's box.
    _, chosen_width, chosen_height, *chosen_box = objects[chosen]
    fractions = [edge / side for edge, side in zip(chosen_box, (chosen_width, chosen_height) * 2, strict=True)]
    answer = [min(1000, max(0, round(1000 * rng.gauss(edge, 0.01)))) for edge in fractions]
    is_tagged = uses_tags or rng.random() < 0.4
    pixel_box = [round(edge * side / 1000, 1) for edge, side in zip(answer, (width, height) * 2, strict=True)]
    reply = f"<answer>{answer}</answer>" if is_tagged else f"It is at {answer}."
    return {
        "image": f"COCO_train2014_{image:012}.jpg",
        "question": _EXPRESSIONS[number % len(_EXPRESSIONS)],
        "ground_truth": truth,
        "model_output": f"<think>Simulated.</think>{reply}",
        "extracted_answer": pixel_box if is_tagged else [0, 0, 0, 0],
        "correct": int(is_tagged and iou(as_boxes([pixel_box]), as_boxes([truth]))[0] >= 0.5),
    }


def clicks() -> Iterator[tuple[str, object]]:
    """Yield the path and the content of two shards of ScreenSpot-v2, answered in fractions of the screen."""
    rng, rows = random.Random(0), []
    examples = screenspot.examples().filter(split="screenspot_v2").select("image", "element", "width", "height", *EDGES)
    for image, element, width, height, left, top, right, bottom in examples.rows():
        spread = 0.18 if element == "text" else 0.3
        x, y = left + (right - left) * rng.gauss(0.5, spread), top + (bottom - top) * rng.gauss(0.5, spread)
        reply = f"click(x={x / width:.4f}, y={y / height:.4f})"
        rows.append({"img_filename": image, "bbox": [left, top, right, bottom], "response": reply})
    for shard in range(2):
        yield f"simulated-clicks/screenspot_v2_rank{shard}.json", rows[shard::2]
