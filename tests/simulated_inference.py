"""How often inference and the audit of points are right, on simulated models. docs/decoding.md has the results.

python tests/simulated_inference.py RESULTS
"""

import json
import sys
from collections import Counter

import numpy as np
import polars as pl

import simulation
from vlm_rescore.benchmarks.localization.resolver import Unresolved, resolve_decoding
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.datasets import screenspot
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit.compare_decodings import audit
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets
from vlm_rescore.harnesses.saved_answers import SavedAnswers
from vlm_rescore.runs.declarations import Declarations, DecodingHints

EDGES = ("left", "top", "right", "bottom")
BOX_STYLES = [
    *((frame, 1, "xyxy") for frame in ("resize-naive", "letterbox", "resize-crop", "pad-bottom-right")),
    *(
        ("resize-naive", scale, "xyxy")
        for scale in (1000, 1000, 100, 1024, "pixels", (3136, 12_845_056), (200_704, 1_605_632))
    ),
    ("letterbox", 1000, "xyxy"),
    *(
        ("resize-naive", scale, order)
        for scale, order in ((1000, "yxyx"), (1000, "xywh"), ("pixels", "xywh"), (1, "cxcywh"))
    ),
]
POINT_SCALES = [1, 100, 1000, "pixels", (3136, 12_845_056), (3136, 1_003_520), (200_704, 1_605_632), (3136, 2_116_800)]
COMMON_SCREENSHOTS = [
    *({"longest_side": side} for side in (1024, 1280, 1568, 1920, 2560)),
    *({"max_pixels": area} for area in (1_000_000, 1_150_000, 2_073_600)),
    {"longest_side": 1568, "max_pixels": 1_150_000},
    *({"screen": screen} for screen in ("1366x768", "1024x768", "1280x800")),
    *({"scale_factor": factor} for factor in (1.5, 2, 3)),
    *((3136, 8_847_360), (2_000_000, 4_800_000), (3_110_400, 12_845_056), (802_816, 802_816)),
]
COMMON_PHOTOS = [
    *({"longest_side": side} for side in (336, 448, 512)),
    *({"max_pixels": area} for area in (200_704, 262_144)),
    *({"screen": screen} for screen in ("1366x768", "1024x768")),
    *({"scale_factor": factor} for factor in (0.5, 2)),
    *((3136, 200_704), (802_816, 802_816), (2_000_000, 4_800_000)),
]


def arbitrary_resize(rng, side):
    """A resize whose values are in no list, for images whose longest side is about `side`."""
    length, other = (round(side * share) for share in rng.uniform(0.35, 0.8, 2))
    return [
        {"longest_side": length},
        {"max_pixels": round(0.6 * length**2)},
        {"screen": f"{length}x{round(0.6 * other)}"},
        {"scale_factor": round(side / length, 2)},
        (3136, round(0.6 * length**2)),
    ][rng.integers(5)]


def one_of(rng, options):
    return options[rng.integers(len(options))]


def seen_size(sizes, scale):
    """What a whole side measures. A pair is Qwen2.5-VL's pixel limits, and a dict is a resize of the screenshot."""
    if isinstance(scale, dict):
        if "screen" in scale:
            return np.ones_like(sizes) * [[int(side)] for side in scale["screen"].split("x")]
        if "scale_factor" in scale:
            return sizes / scale["scale_factor"]
        by_side = scale.get("longest_side", np.inf) / sizes.max(axis=0)
        by_area = np.sqrt(scale.get("max_pixels", np.inf) / sizes.prod(axis=0))
        return np.floor(sizes * np.minimum(1, np.minimum(by_side, by_area)) + 1e-9)
    if not isinstance(scale, tuple):
        return sizes if scale == "pixels" else np.full_like(sizes, scale)
    rounded, area = np.round(sizes / 28) * 28, sizes.prod(axis=0)
    shrunk, grown = (
        np.floor(sizes / np.sqrt(area / scale[1]) / 28) * 28,
        np.ceil(sizes * np.sqrt(scale[0] / area) / 28) * 28,
    )
    return np.where(rounded.prod(axis=0) > scale[1], shrunk, np.where(rounded.prod(axis=0) < scale[0], grown, rounded))


def as_written(fractions, sizes, scale):
    """The numbers, and the fractions that they stand for once they are rounded."""
    sides = np.tile(seen_size(sizes, scale), (len(fractions) // 2, 1))
    numbers = (fractions * sides).round(3 if scale == 1 else 1 if scale == 100 else 0)
    return numbers, numbers / sides


def box_result(rng, resize=None):
    """Answers, their targets, and their true accuracy. Many models are weak, and all are a little biased."""
    frame, scale, order = ("resize-naive", resize, "xyxy") if resize else one_of(rng, BOX_STYLES)
    shift = np.tile(rng.normal(0, 0.004, (2, 1)), (2, 1))
    quality = {"skill": rng.choice([0.02, 0.1, 0.25, 0.5, 0.7, 0.9]), "noise": rng.uniform(0.02, 0.16)}
    quality |= {"size_bias": rng.uniform(0.85, 1.2), "warp": lambda boxes: boxes + shift}
    plain, targets = simulation.simulate(rng, int(rng.choice([300, 1000, 3000])), frame, scale=10**6, **quality)
    numbers, meant = as_written(np.array([json.loads(text) for text in plain.texts]).T / 10**6, targets.sizes, scale)
    accuracy = simulation.accuracy(Answers(list(map(str, meant.T.tolist()))), targets, frame, 1)
    near, far = numbers[:2], numbers[2:]
    halves = {
        "xyxy": (near, far),
        "yxyx": (near[::-1], far[::-1]),
        "xywh": (near, far - near),
        "cxcywh": ((near + far) / 2, far - near),
    }
    return Answers(list(map(str, np.concatenate(halves[order]).round(4).T.tolist()))), targets, accuracy


def point_result(rng, resize=None):
    """The same on the real targets and screens of ScreenSpot-v2 or Pro, with the scale that was used."""
    rows = screenspot.examples().filter(split=str(rng.choice(["screenspot_v2", "screenspot_pro"])))
    rows = rows.sample(min(rows.height, int(rng.choice([120, 400, 1600]))), seed=int(rng.integers(2**31)))
    boxes, sizes = rows.select(EDGES).to_numpy().T, rows.select("width", "height").to_numpy().T
    error = rng.normal(rng.normal(0, 0.05, (2, 1)), rng.uniform(0.05, 0.35), sizes.shape) * (boxes[2:] - boxes[:2])
    near = ((boxes[:2] + boxes[2:]) / 2 + error + rng.normal(0, 1, (2, 1))) / sizes
    elsewhere = rng.permutation(near, axis=1)  # where targets tend to be
    scale = resize or one_of(rng, POINT_SCALES)
    finds = rng.random(rows.height) < rng.choice([0.02, 0.1, 0.25, 0.5, 0.9])
    numbers, meant = as_written(np.where(finds, near, elsewhere).clip(0, 1), sizes, scale)
    targets = Targets(boxes, sizes, rows["image"].rank("dense").to_numpy().astype(int) - 1)
    return Answers(list(map(str, numbers.T.tolist()))), targets, hit_rate(meant * sizes, boxes), scale


SIMULATIONS = {
    "boxes": (BoxKind(), box_result),
    "boxes, common resizes": (BoxKind(), lambda rng: box_result(rng, one_of(rng, COMMON_PHOTOS))),
    "boxes, arbitrary resizes": (BoxKind(), lambda rng: box_result(rng, arbitrary_resize(rng, 640))),
    "points": (PointKind(), point_result),
    "points, common resizes": (PointKind(), lambda rng: point_result(rng, one_of(rng, COMMON_SCREENSHOTS))),
    "points, arbitrary resizes": (PointKind(), lambda rng: point_result(rng, arbitrary_resize(rng, 2560))),
}


def hit_rate(points, boxes):
    return np.mean(((points >= boxes[:2] - 1e-6) & (points <= boxes[2:] + 1e-6)).all(axis=0))


def inferred_accuracy(kind, answers, targets):
    table = pl.DataFrame(dict(zip(("width", "height", *EDGES), (*targets.sizes, *targets.boxes), strict=True)))
    table = table.with_columns(
        id=pl.lit(""), subset=pl.lit(""), split=pl.lit(""), image=pl.Series(targets.images).cast(str)
    )
    hints = DecodingHints(refusal_if_unresolved=Skipped(Cause.UNKNOWN_DECODING, "", "", ""))
    saved = SavedAnswers(
        dataset="", examples=Examples(table), texts=pl.Series(answers.texts), answers=answers, hints=hints
    )
    resolved = resolve_decoding(kind, saved, Declarations())
    return None if isinstance(resolved, Unresolved) else kind.grade(answers, resolved.decoding, targets).correct.mean()


def infer_many(seed, results, kind, simulated):
    rng, seen = np.random.default_rng(seed), Counter()
    for _ in range(results):
        answers, targets, accuracy = simulated(rng)[:3]
        inferred = inferred_accuracy(kind, answers, targets)
        outcome = "declines" if inferred is None else "wrong" if abs(inferred - accuracy) > 0.01 else "right"
        seen["under 20%" if accuracy < 0.2 else "20% or more", outcome] += 1
    return seen


def decoding_of(scale):
    if isinstance(scale, tuple):
        return Decoding.named("resize-naive", "qwen2.5-vl", *scale)
    return Decoding.named("resize-naive", str(scale))


def audit_points(seed, results):
    """Each result is audited as it was written, and under another scale."""
    rng, seen = np.random.default_rng(seed), Counter()
    for _ in range(results):
        answers, targets, accuracy, scale = point_result(rng)
        numbers = np.array([json.loads(text) for text in answers.texts]).T
        for used in dict.fromkeys([scale, POINT_SCALES[rng.integers(2, len(POINT_SCALES))]]):
            cost = accuracy - hit_rate(numbers / seen_size(targets.sizes, used) * targets.sizes, targets.boxes)
            kind = "right" if used == scale else "costly" if cost > 0.02 else "harmless"
            seen[kind, audit(PointKind(), answers, decoding_of(used), targets).verdict] += 1
    return seen


if __name__ == "__main__":
    number = int(sys.argv[1])
    for name, (kind, simulated) in SIMULATIONS.items():
        print(f"inference, {name}", sorted(infer_many(1, number, kind, simulated).items()), flush=True)
    print("audit, points", sorted(audit_points(1, number).items()))
