"""Recovering a simulated script's decoding from the predictions that it saved."""

from dataclasses import replace

import numpy as np
import pytest

from simulated_inference import seen_size
from simulation import SHAPES, placement, random_boxes
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.script_decoding import conversion
from vlm_rescore.grounding.targets import Targets

SCREENS = np.array(
    [(2560, 1440), (3456, 2234), (1080, 2400), (1920, 1080), (960, 540), (6016, 3384), (5120, 1440)], float
)
RESIZES = [
    {"longest_side": 1280},
    {"longest_side": 1417},
    {"longest_side": 3840},
    {"max_pixels": 1_000_000},
    {"max_pixels": 1_150_000, "longest_side": 1568},
    {"screen": "1366x768"},
    {"screen": "1117x713"},
    {"scale_factor": 2},
    {"scale_factor": 1.1},
]


def simulated_script(shapes, seen_as, columns, rows=300):
    """The answers, the unrounded predictions in pixels, and targets that say nothing but the image sizes."""
    rng = np.random.default_rng(0)
    sizes = shapes[rng.integers(len(shapes), size=rows)].T
    seen = np.tile(seen_size(sizes, seen_as), (2, 1))
    numbers = (random_boxes(rng, rows) * seen).round()
    parsed = Answers([str(row) for row in numbers[:columns].T.tolist()]).points_or_boxes
    saved = numbers / seen * np.tile(sizes, (2, 1))
    return parsed, saved[:columns], Targets(np.full((4, rows), np.nan), sizes, np.arange(rows))


@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize("resize", RESIZES, ids=str)
def test_a_resize_is_recovered_from_points_and_from_boxes(resize, columns):
    parsed, saved, targets = simulated_script(SCREENS, resize, columns)
    assert conversion(parsed, np.floor(saved), targets, None) == (Decoding.named("resize-naive", "pixels", **resize), 1)


@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize("limits", [(2_000_000, 4_800_000), (3_110_400, 48_000_000), (3136, 1_234_567), (802_816,) * 2])
def test_a_runs_own_pixel_limits_are_recovered_whatever_the_models_name(limits, columns):
    parsed, saved, targets = simulated_script(SCREENS, limits, columns)
    found = conversion(parsed, saved.round(), targets, Decoding.named("resize-naive", "zonui"))
    assert found.share == 1
    assert (found.decoding.limits.resize(SCREENS.T) == seen_size(SCREENS.T, limits)).all()


def test_a_script_may_round_the_shrunk_size_otherwise():
    parsed, _, targets = simulated_script(SCREENS, {"longest_side": 1024}, 2)
    saved = np.floor(parsed.numbers[:2] * np.maximum(targets.sizes.max(axis=0) / 1024, 1))
    assert conversion(parsed, saved, targets, None) == (Decoding.named("resize-naive", "pixels", longest_side=1024), 1)


@pytest.mark.parametrize("scale", [999, 1000])
def test_unrounded_boxes_tell_near_scales_apart(scale):
    found = conversion(*simulated_script(SHAPES, scale, 4), None)
    assert found == (Decoding.named("resize-naive", str(scale)), 1)


def test_boxes_of_a_padded_image_that_were_cut_to_it():
    parsed, _, targets = simulated_script(SHAPES, 1000, 4)
    side, corner = (np.tile(each, (2, 1)) for each in placement(targets.sizes, "letterbox"))
    saved = (parsed.numbers / 1000 * side + corner).clip(0, np.tile(targets.sizes, (2, 1)))
    assert conversion(parsed, saved, targets, None) == (Decoding.named("letterbox", "1000"), 1)


def test_the_named_decoding_is_preferred_among_equals():
    named = Decoding.named("resize-naive", "ui-venus")
    assert conversion(*simulated_script(SCREENS, (2_000_000, 4_800_000), 2), named) == (named, 1)


def test_no_resize_explains_a_method_that_zooms():
    parsed, saved, targets = simulated_script(SCREENS, 1000, 2)
    from_crops = saved / 4 + np.random.default_rng(1).uniform(0, 0.75, saved.shape) * targets.sizes
    assert conversion(parsed, from_crops, targets, None).share < 0.05


def test_without_image_sizes_no_resize_is_fitted():
    parsed, saved, targets = simulated_script(SCREENS, {"longest_side": 800}, 2)
    assert conversion(parsed, saved, replace(targets, units_if_unsized="pixels"), None).share < 0.05
