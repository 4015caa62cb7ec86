"""Step 4 of reading a dump: the order and units of ground truth that is in no standard set."""

import numpy as np
import pytest

from vlm_rescore.datasets.box_formats import BoxFormat, fitting_formats


def written(order, scale, size, rows=200, side=(0.1, 0.5), seed=0):
    rng = np.random.default_rng(seed)
    extent = rng.uniform(*side, (2, rows))
    corner = rng.uniform(0, 1 - extent)
    halves = {"xyxy": (corner, corner + extent), "xywh": (corner, extent), "cxcywh": (corner + extent / 2, extent)}
    sizes = np.tile(np.array(size, float)[:, None], rows)
    return np.concatenate(halves[order]) * (scale or np.tile(sizes, (2, 1))), sizes


def formats(numbers, sizes, **declared):
    return [tuple(form) for form in fitting_formats(numbers, sizes, BoxFormat(**declared))]


@pytest.mark.parametrize("order", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize(
    ("units", "scale"), [("pixels", None), ("fractions", 1), ("percent", 100), ("thousandths", 1000)]
)
@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (1000, 3000)])
def test_each_format_is_told_on_small_and_large_images(order, units, scale, size):
    assert formats(*written(order, scale, size)) == [(order, units)]


def test_few_boxes_that_fit_two_ways_are_ambiguous_unless_declared():
    numbers, sizes = np.array([[10.0], [10], [50], [50]]), np.array([[640.0], [480]])
    assert formats(numbers, sizes) == [("xyxy", "pixels"), ("xywh", "pixels")]
    assert formats(numbers, sizes, order="xywh") == [("xywh", "pixels")]
    assert formats(*written("xyxy", 1000, (1280, 1024), rows=15)) == [("xyxy", "pixels"), ("xyxy", "thousandths")]


def test_without_sizes_upright_boxes_are_corners():
    numbers, sizes = written("xyxy", None, (640, 480))
    assert formats(numbers, sizes * np.nan) == [("xyxy", "pixels")]


def test_boxes_that_keep_to_a_corner_of_large_images_are_pixels():
    numbers, _ = written("xyxy", None, (600, 400))
    assert formats(numbers, np.full((2, 200), 2000.0)) == [("xyxy", "pixels")]


def test_small_targets_at_the_edge_tell_a_corner_from_a_centre():
    assert formats(*written("xywh", None, (1920, 1080), rows=400, side=(0.02, 0.06))) == [("xywh", "pixels")]


def test_one_odd_box_does_not_change_the_format():
    numbers, sizes = written("xyxy", None, (640, 480))
    numbers[2, 0] = 900
    assert formats(numbers, sizes) == [("xyxy", "pixels")]
