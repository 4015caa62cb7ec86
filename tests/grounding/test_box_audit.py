"""The audit of box answers, on simulated results."""

from collections import Counter

import numpy as np
import pytest

from simulation import accuracy as accuracy_of
from simulation import simulate
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit import findings
from vlm_rescore.grounding.audit.compare_decodings import audit as audit_of
from vlm_rescore.grounding.audit.findings import Undecided
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.conventions import ANY_SYNTAX, STRICT
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import FRAMES
from vlm_rescore.grounding.pixel_limits import smart_resize


def audit(answers, targets, frame, convention="strict"):
    return audit_of(BoxKind(), answers, Decoding.named(frame, convention), targets)


def as_answers(numbers):
    return Answers([str(box) for box in numbers.T.tolist()])


def audit_many(seed, results):
    """For right and wrong decodings of seeded results, how often each verdict is given."""
    rng, seen = np.random.default_rng(seed), Counter()
    for _ in range(results):
        n, frame = int(rng.choice([60, 300, 1000, 1000, 3000])), str(rng.choice(FRAMES))
        skill, scale = rng.choice([0.1, 0.25, 0.5, 0.7, 0.9]), int(rng.choice([1, 1, 1, 1000, 950, 1024, 1120, 700]))
        quality = {"skill": skill, "noise": rng.uniform(0.02, 0.16), "size_bias": rng.uniform(0.92, 1.15)}
        answers, truth = simulate(rng, n, frame, scale=scale, **quality)
        other = str(rng.choice([name for name in FRAMES if name != frame]))
        for used in dict.fromkeys([(frame, scale), (other, scale), (frame, 1 if scale == 1 else 1000)]):
            found = audit(answers, truth, used[0], "strict" if scale == 1 else str(used[1]))
            cost = accuracy_of(answers, truth, frame, scale) - accuracy_of(answers, truth, *used)
            kind = "right" if used == (frame, scale) else "costly" if cost > 0.02 else "harmless"
            seen[kind, found.verdict] += 1
            if n >= 1000 and skill >= 0.25:
                names_the_frame = found.suggested and str(found.suggested.frame) == frame
                seen[f"{kind}, enough data", found.verdict if names_the_frame else "no or another frame"] += 1
    return seen


def test_over_many_simulated_results_the_audit_is_right():
    seen = audit_many(0, 80)
    assert (seen["right", "suspect"], seen["costly", "confirmed"]) == (0, 0)
    for kind, verdict in (("right, enough data", "confirmed"), ("costly, enough data", "suspect")):
        assert seen[kind, verdict] >= 0.95 * sum(number for key, number in seen.items() if key[0] == kind) > 30


@pytest.mark.parametrize(
    "warp", [lambda boxes: boxes * 0.9 + 0.05, lambda boxes: boxes * np.array([[0.5], [0.8], [0.5], [0.8]]) + 0.1]
)
def test_an_error_that_nothing_explains_is_suspect_with_no_suggestion(warp):
    answers, truth = simulate(np.random.default_rng(4), 1500, "resize-naive", warp=warp, noise=0.04)
    found = audit(answers, truth, "resize-naive")
    assert (found.verdict, found.suggested, type(found.finding)) == ("suspect", None, findings.UnexplainedDrift)


@pytest.mark.parametrize("limits", [{"max_pixels": 150_000}, {"min_pixels": 500_000}])
def test_unusual_pixel_limits_are_estimated(limits):
    plain, truth = simulate(np.random.default_rng(5), 900, "resize-naive", noise=0.02, scale=10_000)
    resized = smart_resize(truth.sizes, limits.get("min_pixels", 3136), limits.get("max_pixels", 12_845_056))
    numbers = plain.parsed(ANY_SYNTAX).numbers / 10_000 * np.tile(resized, (2, 1))
    found = audit(as_answers(numbers.round()), truth, "resize-naive", "qwen2.5-vl")
    assert (found.verdict, found.suggested.convention.name) == ("suspect", "qwen2.5-vl")
    assert {key: getattr(found.suggested.limits, key) for key in limits} == pytest.approx(limits, rel=0.06)


def test_a_detection_backbones_canvas_is_named():
    plain, truth = simulate(np.random.default_rng(6), 900, "resize-naive", scale=10_000)
    pixels = plain.parsed(ANY_SYNTAX).numbers / 10_000 * np.tile(truth.sizes, (2, 1))
    found = audit(as_answers((pixels / [[1333], [800], [1333], [800]]).round(3)), truth, "letterbox")
    assert (found.verdict, str(found.suggested.frame)) == ("suspect", "pad-bottom-right-1333x800")


@pytest.mark.parametrize("text", ["[0.4, 0.5]", '<point x="40.1" y="50.2">mug</point>', '[{"point_2d": [40, 50]}]'])
def test_points_are_named_as_such(text):
    _, truth = simulate(np.random.default_rng(2), 500, "letterbox")
    found = audit(Answers([text] * 500), truth, "letterbox", "llava")
    assert (found.read_share, found.few_read) == (0, ("a point", text))
    assert found.finding is Undecided.NOTHING_FITS


@pytest.mark.parametrize(
    ("n", "options", "finding"),
    [
        (2000, {"shapes": np.array([(500.0, 500.0), (504.0, 500.0)])}, Undecided.SQUARE_IMAGES),
        (90, {}, findings.TooFewImages(20)),
        (3000, {"skill": 0}, Undecided.DOES_NOT_LOCALIZE),
    ],
)
def test_without_evidence_the_verdict_is_inconclusive(n, options, finding):
    answers, scenes = simulate(np.random.default_rng(1), n, "letterbox", **options)
    for frame in FRAMES:
        found = audit(answers, scenes, frame)
        assert (found.verdict, found.finding) == ("inconclusive", finding)


@pytest.mark.parametrize("text", ["[0.0, 0.0, 1.0, 1.0]", "[0.2, 0.2, 0.8, 0.8]", "[200, 100, 500, 400]", "No idea."])
def test_a_constant_answer_is_not_suspect(text):
    _, scenes = simulate(np.random.default_rng(2), 5000, "letterbox")
    verdicts = {audit(Answers([text] * 5000), scenes, frame).verdict for frame in FRAMES}
    assert verdicts == {"inconclusive"}


@pytest.mark.parametrize(
    ("template", "scale", "expected"),
    [
        ("The box is [{0}, {1}, {2}, {3}].", 1, "llava"),
        ("({0:.0f},{1:.0f}),({2:.0f},{3:.0f})", 1000, "qwen2-vl"),
        ("[{0:.0f}, {1:.0f}, {2:.0f}, {3:.0f}]", 1000, "qwen3-vl"),
        ("[{1:.0f}, {0:.0f}, {3:.0f}, {2:.0f}]", 1000, "gemini"),
        ("<loc{1:04.0f}><loc{0:04.0f}><loc{3:04.0f}><loc{2:04.0f}>", 1023, "paligemma"),
    ],
)
def test_a_wrong_convention_is_found(template, scale, expected):
    plain, scenes = simulate(np.random.default_rng(3), 1000, "resize-naive")
    answers = Answers([template.format(*box) for box in (plain.parsed(STRICT).numbers * scale).T])
    found = audit(answers, scenes, "resize-naive")
    assert (found.verdict, found.suggested) == ("suspect", Decoding.named("resize-naive", expected))
    assert audit(answers, scenes, "resize-naive", expected).verdict == "confirmed"


def test_mixed_scales_are_not_blamed_on_a_single_unread_answer():
    answers, truth = simulate(np.random.default_rng(0), 1000, "letterbox", scale=1000)
    texts = ["[5000, 5000, 6000, 6000]", *["[0.1, 0.1, 0.2, 0.2]"] * 40, *answers.texts[41:]]
    assert audit(Answers(texts), truth, "letterbox", "1000").finding is Undecided.MIXED_SCALES
