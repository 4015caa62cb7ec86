"""Parsing and grading sets of boxes and time spans, through `Grader`."""

import random

import pytest

from simulated_lists import matches, span_iou
from vlm_rescore import Grader
from vlm_rescore.core.errors import BadArgument
from vlm_rescore.grounding.list_kinds import MAX_ITEMS_PER_ANSWER

SPANS, SETS = Grader("seconds", target="span"), Grader("pixels", target="boxes")
A, B, SIZE = [10, 10, 110, 110], [200, 200, 300, 300], (640, 480)


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("The given query happens in 9.5 - 49.5 seconds.", [(9.5, 49.5)]),
        ("It happens in 1 - 4 seconds and 7s to 9s", [(1, 4), (7, 9)]),
        ("[0:09, 1:15]", [(9, 75)]),
        ("From 00:01:05 to 00:01:20", [(65, 80)]),
        ("between 1 minute 5 seconds and 2 min", [(65, 120)]),
        ("1 to 2 minutes", [(60, 120)]),
        ("[[9.7, 15.8], [20, 30]]", [(9.7, 15.8), (20, 30)]),
        ("[1, 2, 5, 8]", [(1, 2), (5, 8)]),
        ("[-0.5, 8]", [(-0.5, 8)]),
        ("[5 - 8]", [(5, 8)]),
        ('{"end_time": "15.0s", "start_time": "9.0s"}', [(9, 15)]),
        ('[{"start": 9.0, "end": 15.0}, {"start": 140.0, "end": 14', [(9, 15)]),
        ("The event starts at 3.5 seconds and ends at 10", [(3.5, 10)]),
        ("**Start time:** 3\n**End time:** 10", [(3, 10)]),
        ("<12> <48>", [(12, 48)]),
        ("<answer>12.5, 48</answer>", [(12.5, 48)]),
        ("[[132, 148, 0.984], [96, 104, 0.5]]", [(132, 148)]),
        ("The 2 to 3 people dance from 10 to 20.", [(10, 20)]),
        ("<think>1 to 5?</think><answer>6 to 9</answer>", [(6, 9)]),
        ("<think>1 to 5", []),
        ("20 to 10", []),
        ("I do not know.", []),
    ],
)
def test_ways_to_write_spans(text, spans):
    assert list(SPANS(text, [1, 2], 300).predictions) == spans


def test_a_span_is_graded_by_its_first_against_the_nearest_true_span():
    grade = SPANS("[[40, 50], [10, 20]]", [[10, 20], [40, 60]], 100)
    assert (grade.score, grade.iou, grade.correct) == (0.5, 0.5, True)
    assert SPANS("[[60, 50], [10, 20]]", [10, 20], 100).score == 0
    assert Grader(100, target="span")("From 10 to 20.", [20, 40], 200).score == 1
    assert Grader("Qwen/Qwen3-VL-8B-Instruct", target="span")("20 - 40 s", [20, 40], 200).score == 1


@pytest.mark.parametrize(
    "text",
    [
        f"[{A}, {B}]",
        f'[{{"bbox_2d": {B}, "label": "a 1"}}, {{"bbox_2d": {A}}}, {{"bbox_2d": [1, 2,',
        "[[10, 10, 110, 110, 0]][[200, 200, 300, 300, 0]]",
        "[[10,10,110,110;200,200,300,300]]",
        "<box>(10,10),(110,110)</box><box>(200,200),(300,300)</box>",
        '[{"x1": 10, "y1": 10, "x2": 110, "y2": 110}, {"x1": 200, "y1": 200, "x2": 300, "y2": 300}]',
        f"There is no third one: {A} and {B}",
    ],
)
def test_ways_to_write_a_set(text):
    grade = SETS(text, [A, B], SIZE)
    assert (grade.correct, grade.score, sorted(map(list, grade.predictions))) == (True, 1, [A, B])


@pytest.mark.parametrize(
    ("text", "declines"),
    [
        ("[]", True),
        ("```json\n[ ]\n```", True),
        ("[0, 0, 0, 0]", True),
        ("None.", True),
        ("There is no such object.", True),
        ("I cannot find a dog in this image.", True),
        ("", False),
        ("A brown dog.", False),
        ("<think>There is no such object", False),
        ("Error code: 429 - model not found", False),
        ("It is not visible, except at (30, 40).", False),
        (str(A), False),
    ],
)
def test_only_a_decline_is_right_where_there_is_no_target(text, declines):
    for truth in ([], None, [0, 0, 0, 0]):
        grade = SETS(text, truth, SIZE)
        assert (grade.correct, grade.score) == (declines, declines)
    assert SETS(text, [B], SIZE).score == 0


def test_a_repeated_or_reversed_box_is_a_false_positive():
    assert SETS(f"{A} {A}", [A], SIZE).score == SETS(f"{A} [9, 9, 5, 5]", [A], SIZE).score == pytest.approx(2 / 3)


def test_matching_is_greedy():
    rng = random.Random(0)

    def boxes():
        corners = [(rng.randrange(40), rng.randrange(40)) for _ in range(rng.randrange(1, 7))]
        return [[x, y, x + rng.randrange(50, 90), y + rng.randrange(50, 90)] for x, y in corners]

    examples = [(boxes(), boxes()) for _ in range(300)]
    grades = SETS.many([str(said) for said, _ in examples], [truth for _, truth in examples], [SIZE] * 300)
    assert grades.score.tolist() == [2 * matches(said, truth) / len(said + truth) for said, truth in examples]


def test_listing_more_earns_nothing():
    """A further guess can only earn what it takes from precision, and a further span earns nothing at all."""
    rng = random.Random(1)
    for guesses in (5, 40, MAX_ITEMS_PER_ANSWER - 1):
        corners = [(rng.randrange(300), rng.randrange(300)) for _ in range(guesses)]
        shotgun = [[x, y, x + 100, y + 100] for x, y in corners]
        assert SETS(str([A, *shotgun]), [A], SIZE).score == pytest.approx(2 / (guesses + 2))
        assert SETS(str(shotgun), [A, B], SIZE).score <= 4 / (guesses + 2)
        spans = [[x, x + 1 + y] for x, y in corners]
        assert SPANS(str(spans), [100, 200], 700).score == pytest.approx(span_iou(spans[0], [100, 200]))


def test_an_answer_that_loops_past_the_limit_is_not_read():
    for grader, item, truth, size in ((SETS, A, [A], SIZE), (SPANS, [1, 2], [1, 2], 9)):
        grade = grader(str([item] * (MAX_ITEMS_PER_ANSWER + 1)), truth, size)
        assert (grade.score, grade.problem) == (0, "too many numbers")


def test_every_kind_has_a_score_for_any_text():
    rng, pieces = random.Random(2), ["[", "]", ", ", "1", "9" * 400, ".", ":", "-", " to ", "start: ", "e9", "min", "{"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(14))) for _ in range(2000)]
    for target, truth, size in (("box", A, SIZE), ("point", A, SIZE), ("boxes", [A], SIZE), ("span", [1, 9], 20)):
        scores = Grader(1000, target=target).many(texts, [truth] * 2000, [size] * 2000).score
        assert ((scores >= 0) & (scores <= 1)).all()


def test_the_score_of_a_box_and_of_a_point():
    assert Grader("pixels")("[10, 10, 110, 60]", A, SIZE).score == pytest.approx(0.5)
    assert Grader("pixels", target="point").many(["(20, 20)", "(5, 5)", "?"], [A] * 3, [SIZE] * 3).score.tolist() == [
        1,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("model", "same"),
    [
        ("Qwen/Qwen3-VL-8B-Instruct", {"answers": "qwen3-vl"}),
        ("llava-hf/llava-1.5-7b-hf", {"answers": "llava", "frame": "resize-crop"}),
        ("/models/ByteDance-Seed/UI-TARS-1.5-7B/", {"answers": "ui-tars-1.5"}),
    ],
)
def test_a_model_id_stands_for_its_convention(model, same):
    assert repr(Grader(model)) == repr(Grader(**same))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Grader("someone/unknown-model"),
        lambda: Grader("qwen2.5-vl", target="span"),
        lambda: Grader("seconds"),
        lambda: SPANS("", [1, 2, 3, 4], 9),
        lambda: SPANS("", [1, 2], 0),
        lambda: SETS("", [[10, 10, 5, 5]], SIZE),
        lambda: SETS.many(["", ""], [[A]], [SIZE] * 2),
    ],
)
def test_a_callers_mistake_raises(mistake):
    with pytest.raises(BadArgument):
        mistake()
