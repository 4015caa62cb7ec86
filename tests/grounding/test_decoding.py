"""Decodings of resized screenshots, and the limits of each model's makers."""

import json

import numpy as np
import pytest

from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grader import Grader
from vlm_rescore.grounding.model_names import family_mentioned_in
from vlm_rescore.grounding.targets import Targets

SCREENS = np.array([(3840, 2160), (1080, 2400), (960, 540)], float).T
RESIZES = [
    ({"answers": "pixels"}, [(3840, 2160), (1080, 2400), (960, 540)]),
    ({"answers": "pixels", "longest_side": 1280}, [(1280, 720), (576, 1280), (960, 540)]),
    ({"answers": "pixels", "max_pixels": 921_600}, [(1280, 720), (643, 1431), (960, 540)]),
    ({"answers": "pixels", "max_pixels": 1_150_000, "longest_side": 1568}, [(1429, 804), (705, 1568), (960, 540)]),
    ({"answers": "pixels", "screen": "1366x768"}, [(1366, 768)] * 3),
    ({"answers": "pixels", "scale_factor": 2.0}, [(1920, 1080), (540, 1200), (480, 270)]),
    ({"answers": "qwen2.5-vl", "longest_side": 1280}, [(1288, 728), (588, 1288), (952, 532)]),
    ({"answers": "zonui"}, [(1316, 728), (672, 1484), (952, 532)]),
    ({"answers": "ui-venus"}, [(2912, 1624), (1092, 2408), (1904, 1064)]),
    ({"answers": "ui-venus", "max_pixels": 1_003_520}, [(1316, 728), (672, 1484), (952, 532)]),
    ({"answers": "zonui", "max_pixels": 12_845_056}, [(3836, 2156), (1092, 2408), (952, 532)]),
]


@pytest.mark.parametrize(("choices", "seen"), RESIZES)
def test_the_size_that_the_model_saw(choices, seen):
    assert Decoding.named(**choices).limits.resize(SCREENS).T.tolist() == [list(size) for size in seen]


@pytest.mark.parametrize(("choices", "seen"), RESIZES)
def test_the_grader_undoes_the_resize(choices, seen):
    width, height = seen[0]
    grade = Grader(**choices, target="point")(f"({width / 4}, {height / 2})", (950, 1070, 970, 1090), (3840, 2160))
    assert (grade.correct, grade.point_xy) == (True, pytest.approx((960, 1080)))


@pytest.mark.parametrize("choices", [choices for choices, _ in RESIZES])
@pytest.mark.parametrize("frame", [{}, {"frame": "letterbox"}])
def test_choices_rebuild_the_decoding(choices, frame):
    decoding = Decoding.named(**choices, **frame)
    decoding.check_limits()
    assert decoding.choices == choices | frame
    assert Decoding.named(**json.loads(json.dumps(decoding.choices))) == decoding


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"answers": "1000", "longest_side": 1280}, "longest_side applies only to answers in pixels"),
        ({"min_pixels": 3136}, "min_pixels applies only to answers that follow Qwen's resize"),
        ({"screen": "1366x768", "longest_side": 1280}, "longest_side and screen are different ways"),
        ({"scale_factor": 2, "max_pixels": 10**6}, "max_pixels and scale_factor are different ways"),
        ({"screen": "1366"}, "screen is '1366', and must be a width and a height"),
        ({"screen": "0x768"}, "must be a width and a height"),
        ({"scale_factor": float("nan")}, "scale_factor is nan, and must be a number above 0"),
        ({"longest_side": 0}, "longest_side is 0"),
        ({"longest_side": "1280"}, "longest_side is '1280'"),
        ({"answers": "gta1", "min_pixels": 10**6, "max_pixels": 10**5}, "min_pixels is above max_pixels"),
    ],
)
def test_limits_that_make_no_sense_are_rejected(choices, message):
    with pytest.raises(ValueError, match=message):
        Decoding.named(**{"answers": "pixels"} | choices).check_limits()


@pytest.mark.parametrize(
    ("name", "answers", "bounds"),
    [
        ("zonghanHZH/ZonUI-3B", "zonui", (200_704, 1_003_520)),
        ("HelloKKMe/GTA1-7B", "gta1", (3136, 8_847_360)),
        ("UI-TARS-1.5-7B", "ui-tars-1.5", (78_400, 12_845_056)),
        ("UI-Venus-Ground-7B", "ui-venus", (2_000_000, 4_800_000)),
        ("UI-Venus-Ground-72B", "ui-venus-72b", (3_110_400, 48_000_000)),
        ("UI-Venus-1.5-8B", "ui-venus-1.5", None),
        ("allenai/Molmo2-8B", "molmo2", None),
        ("Molmo-7B-D-0924", "molmo", None),
    ],
)
def test_a_models_name_gives_its_makers_limits(name, answers, bounds):
    decoding = family_mentioned_in([name])
    assert (decoding.convention.name, decoding.limits.defaults) == (answers, bounds)


def test_a_resize_that_depends_on_the_image_needs_its_size():
    def can_place(units_if_unsized, **choices):
        targets = Targets(np.ones((4, 1)), np.ones((2, 1)), np.zeros(1, int), units_if_unsized=units_if_unsized)
        return targets.can_place(Decoding.named("resize-naive", "pixels", **choices))

    assert can_place("pixels") and can_place("pixels", scale_factor=2) and can_place("fractions", screen="1366x768")
    assert not can_place("pixels", longest_side=1280) and not can_place("pixels", screen="1366x768")
    assert not can_place("fractions", scale_factor=2)
