"""Simulated results of any quality, for judging the audit and the statistics."""

import numpy as np
import polars as pl

from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.truth import GroundTruth

SHAPES = np.array([(640, 480), (640, 427), (480, 640), (500, 375), (427, 640), (612, 612), (640, 360)], float)


def random_boxes(rng, n):
    sides = rng.uniform(0.1, 0.6, (2, n))
    corner = rng.uniform(0, 1 - sides)
    return np.concatenate([corner, corner + sides])


def simulate(rng, n, frame, *, skill=0.7, noise=0.08, shrink=1.0, shapes=SHAPES):
    """Answers in `frame` to `n` expressions, three an object and nine an image. Skill varies by image."""
    images = np.arange(n) // 9
    sizes = shapes[rng.integers(len(shapes), size=images[-1] + 1)][images].T
    truth = random_boxes(rng, n)[:, np.arange(n) // 3]
    side = {"letterbox": sizes.max(axis=0), "resize-crop": sizes.min(axis=0), "resize-naive": sizes}[frame]
    aimed = 0.5 + (truth - 0.5) * np.tile(sizes / side, (2, 1))
    finds = rng.random(n) < (rng.beta(4 * skill, 4 * (1 - skill), images[-1] + 1)[images] if skill else 0)
    boxes = np.where(finds, aimed.clip(0, 1), random_boxes(rng, n))
    centres, extents = np.tile((boxes[:2] + boxes[2:]) / 2, (2, 1)), np.tile(boxes[2:] - boxes[:2], (2, 1))
    boxes = (centres + shrink * (boxes - centres) + rng.normal(0, noise, (4, n)) * extents).clip(0, 1).round(2)
    return Answers(pl.Series(map(str, boxes.T.tolist()))), GroundTruth(truth * np.tile(sizes, (2, 1)), sizes, images)
