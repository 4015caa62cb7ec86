"""The audit of simulated models that answer in the pixels of a resized image."""

import json

import numpy as np
import pytest

from simulated_inference import EDGES, seen_size
from simulation import SHAPES, simulate
from vlm_rescore.datasets import screenspot
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit import alternatives, findings
from vlm_rescore.grounding.audit.compare_decodings import audit
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets

V2, PRO = "screenspot_v2", "screenspot_pro"
UNKNOWN = Decoding.named(None, "1")


def pixels(**resize):
    return Decoding.named("resize-naive", "pixels", **resize)


def qwen(*limits, **resize):
    return Decoding.named("resize-naive", "qwen2.5-vl", *limits, **resize)


def clicks(split, seen_as, rows=400, skill=0.8, noise=0.12, warp=lambda points: points, seed=0):
    """Simulated clicks on real targets. `seen_as` is a resize, or a function of the image sizes."""
    rng = np.random.default_rng(seed)
    table = screenspot.examples().filter(split=split)
    table = table[np.sort(rng.permutation(table.height)[:rows])]
    boxes, sizes = table.select(EDGES).to_numpy().T, table.select("width", "height").to_numpy().T
    near = (boxes[:2] + boxes[2:]) / 2 + rng.normal(0, noise, sizes.shape) * (boxes[2:] - boxes[:2])
    points = np.where(rng.random(table.height) < skill, warp(near), rng.random(sizes.shape) * sizes)
    seen = seen_as(sizes) if callable(seen_as) else seen_size(sizes, seen_as)
    answers = Answers([str(point) for point in (points / sizes * seen).round().T.tolist()])
    return answers, Targets(boxes, sizes, table["image"].rank("dense").to_numpy().astype(int) - 1)


def audit_clicks(in_use, *args, **options):
    answers, targets = clicks(*args, **options)
    return audit(PointKind(), answers, in_use, targets)


def audit_boxes(in_use, seen_as, **options):
    plain, targets = simulate(np.random.default_rng(0), 900, "resize-naive", scale=10**6, noise=0.04, **options)
    fractions = np.array([json.loads(text) for text in plain.texts]).T / 10**6
    numbers = (fractions * np.tile(seen_size(targets.sizes, seen_as), (2, 1))).round()
    return audit(BoxKind(), Answers([str(box) for box in numbers.T.tolist()]), in_use, targets)


@pytest.mark.parametrize("split", [V2, PRO])
@pytest.mark.parametrize(
    "resize",
    [
        {"longest_side": 1280},
        {"longest_side": 1568},
        {"max_pixels": 1_150_000},
        {"longest_side": 1568, "max_pixels": 1_150_000},
        {"screen": "1366x768"},
        {"scale_factor": 2},
    ],
    ids=str,
)
def test_a_resized_screenshot_is_found_and_then_confirmed(split, resize):
    found = audit_clicks(UNKNOWN, split, resize)
    assert (type(found.finding), found.suggested, found.is_clear) == (findings.Fits, pixels(**resize), True)
    assert audit_clicks(found.suggested, split, resize).verdict == "confirmed"
    against_plain_pixels = audit_clicks(pixels(), split, resize)
    assert (against_plain_pixels.verdict, against_plain_pixels.suggested) == ("suspect", pixels(**resize))


@pytest.mark.parametrize(
    "resize",
    [{"longest_side": 448}, {"max_pixels": 65_000}, {"screen": "1366x768"}, {"scale_factor": 0.5}],
    ids=str,
)
def test_a_resized_photo_is_found_from_boxes(resize):
    found = audit_boxes(pixels(), resize)
    assert (found.verdict, found.suggested.convention.name) == ("suspect", "pixels")
    assert found.suggested.limits.resize(SHAPES.T) == pytest.approx(seen_size(SHAPES.T, resize), rel=0.005)


@pytest.mark.parametrize(
    "resize",
    [{"longest_side": 1417}, {"longest_side": 1291}, {"max_pixels": 1_730_000}, {"scale_factor": 1.37}],
    ids=str,
)
def test_a_value_in_no_list_is_fitted(resize):
    found = audit_clicks(UNKNOWN, PRO, resize)
    assert (type(found.finding), found.suggested.limits.choices) == (
        findings.Fits,
        pytest.approx(resize, rel=0.001),
    )


def test_a_screenshot_that_was_shrunk_before_qwens_resize():
    def seen_as(sizes):
        return seen_size(seen_size(sizes, {"longest_side": 1280}), (3136, 12_845_056))

    assert audit_clicks(UNKNOWN, PRO, seen_as).suggested == qwen(longest_side=1280)


def test_a_model_that_aims_to_one_side_does_not_move_the_fitted_value():
    found = audit_clicks(UNKNOWN, PRO, {"longest_side": 1417}, rows=1581, warp=lambda points: points + 3)
    assert pixels(longest_side=1417) in [fit.decoding for fit in found.fits]


def test_a_models_own_error_in_scale_does_not_replace_a_familiar_value():
    found = audit_clicks(UNKNOWN, PRO, {"longest_side": 1280}, warp=lambda points: points * 1.002)
    assert found.suggested == pixels(longest_side=1280)


def test_a_score_that_depends_on_an_uncertain_value_is_not_confirmed():
    found = audit_clicks(UNKNOWN, PRO, {"longest_side": 1417}, rows=120, noise=0.35)
    assert (type(found.finding), found.is_clear) == (findings.CloseAlternative, False)
    assert found.suggested.limits.longest_side == pytest.approx(1417, rel=0.003)


def test_a_known_limit_near_the_real_one_is_not_taken_for_it():
    for seed in range(4):
        found = audit_clicks(UNKNOWN, V2, {"max_pixels": 822_000}, rows=120, noise=0.2, seed=seed)
        assert found.suggested != qwen(None, 802_816)


def test_a_limit_that_a_few_rows_hint_at_is_not_ruled_out():
    found = audit_clicks(UNKNOWN, PRO, (3136, 8_847_360), rows=120, skill=0.3, seed=3)
    assert found.finding == findings.CloseAlternative(qwen(), qwen(None, 8_847_360))


def test_a_second_limit_is_kept_although_few_images_reach_it():
    found = audit_clicks(UNKNOWN, V2, (2_000_000, 4_800_000), rows=1272, seed=1)
    assert (type(found.finding), found.suggested) == (findings.Fits, qwen(2_000_000, 4_800_000))


@pytest.mark.parametrize("in_use", [pixels(), qwen()])
def test_a_limit_that_only_the_largest_screens_reach_is_noticed(in_use):
    resize = {"longest_side": 5000} if in_use == pixels() else (3136, 8_847_360)
    found = audit_clicks(in_use, PRO, resize, rows=300, skill=0.4)
    assert found.verdict != "confirmed"


def test_a_resize_outside_the_family_is_not_confirmed_by_its_commonest_screen():
    def shortest_side_768(sizes):
        return np.round(sizes * np.minimum(1, 768 / sizes.min(axis=0)))

    for split, seed in ((V2, 0), (V2, 1), (PRO, 0), (PRO, 1)):
        found = audit_clicks(UNKNOWN, split, shortest_side_768, rows=200, skill=0.3, seed=seed)
        assert not isinstance(found.finding, findings.Fits)


@pytest.mark.parametrize("drift", [0.9, 0.95, 1.08])
def test_boxes_that_drifted_are_not_excused_by_a_scale_factor(drift):
    found = audit_boxes(pixels(), {"scale_factor": 1 / drift})
    assert found.verdict == "suspect"
    assert not any(fit.decoding.limits.scale_factor for fit in found.fits)


@pytest.mark.parametrize(
    ("answers", "split", "limits"),
    [
        ("zonui", V2, (3136, 12_845_056)),
        ("gta1", PRO, (3136, 12_845_056)),
        ("ui-venus-72b", PRO, (3_110_400, 12_845_056)),
        ("ui-venus", V2, (1_234_567, 2_345_678)),
        ("qwen2.5-vl", V2, (802_816, 802_816)),
    ],
)
def test_a_runs_limits_are_found_where_they_are_not_the_makers(answers, split, limits):
    texts, targets = clicks(split, limits, rows=1200)
    found = audit(PointKind(), texts, Decoding.named("resize-naive", answers), targets)
    assert found.verdict == "suspect"
    is_right = (found.suggested.limits.resize(targets.sizes) == seen_size(targets.sizes, limits)).all(axis=0)
    assert is_right.mean() > 0.98


def test_a_limit_that_adds_a_single_patch_is_found():
    """Screens of 2160 x 1440 are rounded to just under this limit, and grow by about 1%."""
    answers, targets = clicks(PRO, (3_110_400, 12_845_056), rows=1581)
    rows = np.flatnonzero(targets.sizes[0] > 1920)
    found = audit(PointKind(), answers.sample(rows), Decoding(None, qwen().convention), targets.of_rows(rows))
    assert found.suggested.limits.resize(np.array([[2160.0], [1440]])).ravel().tolist() == [2184, 1456]


def test_nothing_is_fitted_where_the_decoding_in_use_explains_the_answers(monkeypatch):
    monkeypatch.delattr(alternatives, "fit_resizes")
    assert audit_clicks(qwen(), PRO, (3136, 12_845_056), rows=1581).verdict == "confirmed"
    assert audit_clicks(UNKNOWN, V2, 1000, rows=1272).suggested == Decoding.named("resize-naive", "1000")
    assert audit_boxes(qwen(), (3136, 12_845_056)).verdict == "confirmed"


@pytest.mark.parametrize("text", ["[0, 0]", "[500, 500]", "[1e308, -1e308]", "[-1, -1]", "[5, 1e999]", "No."])
def test_constant_or_odd_answers_fit_no_resize(text):
    _, targets = clicks(V2, 1000)
    found = audit(PointKind(), Answers([text] * len(targets)), pixels(longest_side=1280), targets)
    assert (found.verdict, found.suggested) == ("inconclusive", None)
