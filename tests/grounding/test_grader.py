"""`Grader`: the batch's own grading, which no answer can break or game."""

import math
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vlm_rescore import Grader, Refusal
from vlm_rescore.grounding import plain_replies
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.conventions import CONVENTIONS

TRUTH, SIZE = [100, 50, 300, 150], (400, 200)
RIGHT, WRONG = "[250, 250, 750, 750]", "[0, 0, 100, 100]"
BOXES, POINTS = Grader("qwen3-vl"), Grader("qwen3-vl", target="point")


def test_a_grade_is_in_pixels_of_the_original_image():
    assert BOXES("[250, 250, 750, 500]", TRUTH, SIZE) == (True, 0.5, (100, 50, 300, 100), (200, 75), None, 0.5, ())
    assert POINTS("click(750, 100)", TRUTH, SIZE) == (False, None, None, (300, 20), None, 0, ())
    # The image is padded by 100 px above and below, and Qwen sees it as 392 x 196.
    assert Grader("llava")("[0.25, 0.375, 0.75, 0.625]", TRUTH, SIZE).box_xyxy == (100, 50, 300, 150)
    assert Grader("Qwen2.5-VL")("[98, 49, 294, 147]", TRUTH, SIZE).box_xyxy == (100, 50, 300, 150)
    assert not Grader(1000, threshold=0.75)("[250, 250, 750, 500]", TRUTH, SIZE).correct


def test_many_gives_the_same_fields_as_arrays():
    grades = BOXES.many([RIGHT, None], np.array([TRUTH] * 2), [SIZE] * 2)
    assert (grades.correct.tolist(), grades.iou.tolist(), grades.problem.tolist()) == (
        [True, False],
        [1, 0],
        [None, "no box"],
    )
    np.testing.assert_equal(grades.box_xyxy, [TRUTH, [math.nan] * 4])
    assert [field.shape for field in BOXES.many([], [], [])[:-1]] == [(0,), (0,), (0, 4), (0, 2), (0,), (0,)]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ("", "no box"),
        (None, "no box"),
        (10**5000, "no box"),
        (b"\xff\x00", "no box"),
        ("\ud800" * 300_000, "no box"),
        ("[250, 250, 750", "no box"),
        ("x" * 2**20 + RIGHT, "too long"),
        (f"<think>It is at {RIGHT}", "cut off while reasoning"),
        (f"<think>It is at {RIGHT}</think> I cannot tell.", "no box"),
        ("[NaN, NaN, NaN, NaN]", "no box"),
        ("[-1e999, -1e999, 1e999, 1e999]", "out of range"),
        ("[750, 750, 250, 250]", "empty or reversed"),
        ([{"role": "user", "content": RIGHT}], "no box"),
    ],
    ids=range(13),
)
def test_no_answer_raises(answer, problem):
    assert BOXES(answer, TRUTH, SIZE) == (False, 0, None, None, problem, 0, ())
    assert problem == "empty or reversed" or POINTS(answer, TRUTH, SIZE).problem


@pytest.mark.parametrize(
    "hedged",
    [
        f"{WRONG} {RIGHT}",
        f'[{{"bbox_2d": {WRONG}}}, {{"bbox_2d": {RIGHT}}}]',
        f"<think>{RIGHT}</think><answer>{WRONG}</answer>",
        f"<answer>{WRONG}</answer><think>{RIGHT}",
        f'{{"bbox_2d": {WRONG}, "label": "<answer>{RIGHT}"}}',
    ],
)
def test_a_second_box_earns_nothing(hedged):
    assert [grader(hedged, TRUTH, SIZE) for grader in (BOXES, POINTS)] == [
        grader(WRONG, TRUTH, SIZE) for grader in (BOXES, POINTS)
    ]


@pytest.mark.parametrize(
    "answer",
    [
        [
            {"role": "assistant", "content": WRONG},
            {"role": "tool", "content": WRONG},
            {"role": "assistant", "content": RIGHT},
        ],
        [{"role": "assistant", "content": [{"type": "image"}, {"type": "text", "text": RIGHT}]}],
        {"role": "assistant", "reasoning_content": WRONG, "content": RIGHT},
        [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"function": {"arguments": {"box": [250, 250, 750, 750]}}}],
            }
        ],
        [RIGHT],
        [{"bbox_2d": [250, 250, 750, 750]}, {"bbox_2d": [0, 0, 100, 100]}],
        np.array([250, 250, 750, 750]),
    ],
)
def test_a_chats_last_reply_counts(answer):
    assert BOXES(answer, TRUTH, SIZE).iou == 1


@pytest.mark.parametrize(
    ("truth", "size"),
    [
        ([300, 50, 100, 150], SIZE),
        ([100, 50, 100, 150], SIZE),
        ([0.25, 0.25, 0.75, 0.75], SIZE),
        ([100, 50, 300, math.nan], SIZE),
        ([100, 50, 300], SIZE),
        (None, SIZE),
        ("a mug", SIZE),
        (TRUTH, (200, 400)),
        (TRUTH, (0, 0)),
        (TRUTH, (math.inf, 200)),
        (TRUTH, 400),
    ],
)
def test_a_bad_true_box_or_size_raises_whatever_the_answer(truth, size):
    for error in (ValueError, Refusal):
        with pytest.raises(error):
            BOXES("", truth, size)


@pytest.mark.parametrize(
    "options",
    [
        {"answers": "gpt"},
        {"frame": "padded"},
        {"target": "mask"},
        {"max_pixels": 10**6},
        {"answers": "qwen2.5-vl", "max_pixels": 0},
    ],
)
def test_a_bad_option_raises(options):
    with pytest.raises(ValueError):
        Grader(**{"answers": "llava"} | options)


def test_it_can_be_pickled_and_shared_by_threads():
    grader, tops = pickle.loads(pickle.dumps(BOXES)), range(250, 750)
    with ThreadPoolExecutor(8) as threads:
        overlaps = threads.map(lambda top: grader(f"[250, {top}, 750, 750]", TRUTH, SIZE).iou, tops)
    assert list(overlaps) == pytest.approx([(750 - top) / 500 for top in tops])


def test_plain_replies_are_read_as_the_full_rules_read_them(monkeypatch):
    pieces = [
        *(
            "<think>",
            "</think>",
            "<answer>",
            "</answer>",
            "```json\n",
            '[{"bbox_2d": ',
            "}]",
            "\n",
            " ",
            "(",
            ")",
            "{",
            "'",
        ),
        *(
            ', "label": "the 2 3 4 5 mugs"',
            ', "label": "Answer',
            ',\n  "label": "mug"',
            "[007, 8., 9, 10]",
            '"think": "',
            '"',
            "Final answer: ",
            "Error: ",
            "x=",
            "left: ",
        ),
        *(
            "[9, 8]",
            "[1, 2, 30, 40]",
            "[0.1,0.2,0.3,0.4]",
            "[5, 6, 7, 8]",
            "[05, 6., 7, 8]",
            "(1,2),(3,4)",
            "<|channel|>analysis",
            "[THINK]",
        ),
    ]
    rng = random.Random(0)
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(6000)]
    assert np.count_nonzero(plain_replies.parse_plain_replies(texts).counts) > 400

    def numbers():
        answers = Answers(texts)
        return [
            answers.points_or_boxes.are_points,
            answers.points_or_boxes.numbers,
            *(answers.parsed(c).numbers for c in CONVENTIONS.values() if c.name != "seconds"),
        ]

    quickly = numbers()
    monkeypatch.setattr(plain_replies, "_PLAIN", re.compile("(?!)"))
    np.testing.assert_equal(quickly, numbers())
