"""Simulated results of any quality, for judging the audit and the statistics."""

import json

import numpy as np

from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.targets import Targets

SHAPES = np.array([(640, 480), (640, 427), (480, 640), (500, 375), (427, 640), (612, 612), (640, 360)], float)


def random_boxes(rng, n):
    sides = rng.uniform(0.1, 0.6, (2, n))
    corner = rng.uniform(0, 1 - sides)
    return np.concatenate([corner, corner + sides])


def placement(sizes, frame):
    """The frame's size and its top left corner, in the image's pixels: from the geometry, not from the product."""
    side = {"resize-crop": sizes.min(axis=0), "resize-naive": sizes}.get(frame, sizes.max(axis=0)) * np.ones_like(sizes)
    return side, (sizes - side) / 2 * (frame != "pad-bottom-right")


def simulate(rng, n, frame, *, skill=0.7, noise=0.08, size_bias=1.0, scale=1, shapes=SHAPES, warp=lambda boxes: boxes):
    """Answers in `frame` to `n` expressions, three an object and nine an image. Skill varies by image."""
    images = np.arange(n) // 9
    sizes = shapes[rng.integers(len(shapes), size=images[-1] + 1)][images].T
    truth = random_boxes(rng, n)[:, np.arange(n) // 3] * np.tile(sizes, (2, 1))
    side, corner = (np.tile(each, (2, 1)) for each in placement(sizes, frame))
    finds = rng.random(n) < (rng.beta(4 * skill, 4 * (1 - skill), images[-1] + 1)[images] if skill else 0)
    boxes = np.where(finds, ((truth - corner) / side).clip(0, 1), random_boxes(rng, n))
    centres, extents = np.tile((boxes[:2] + boxes[2:]) / 2, (2, 1)), np.tile(boxes[2:] - boxes[:2], (2, 1))
    boxes = warp(centres + size_bias * (boxes - centres) + rng.normal(0, noise, (4, n)) * extents).clip(0, 1)
    written = boxes.round(2) if scale == 1 else (boxes * scale).round().astype(int)
    return Answers(list(map(str, written.T.tolist()))), Targets(truth, sizes, images)


def accuracy(answers, truth, frame, scale):
    """Return the accuracy on the original images, under one frame and scale."""
    side, corner = (np.tile(each, (2, 1)) for each in placement(truth.sizes, frame))
    a, b = (np.array([json.loads(text) for text in answers.texts]).T / scale).clip(0, 1) * side + corner, truth.boxes
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod(axis=0)
    return np.mean(3 * shared >= (a[2:] - a[:2]).prod(axis=0) + (b[2:] - b[:2]).prod(axis=0))
