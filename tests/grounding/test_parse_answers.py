import re

import numpy as np
import pytest

from vlm_rescore.grounding.answers import MAX_ANSWER_BYTES, Answers
from vlm_rescore.grounding.box_answers import read_boxes
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.conventions import CONVENTIONS, convention_named
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.pixel_limits import smart_resize
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets

MUG = (192, 48, 384, 336)


def read(text, answers, frame=None, truth=MUG, size=(640, 480), **limits):
    """An answer on a 640 x 480 image: its box in pixels, its IoU, and why it is invalid."""
    targets = Targets(np.array([truth], float).T, np.array([size], float).T, np.zeros(1, int))
    decoding = Decoding.named(frame or convention_named(answers).default_frame or "resize-naive", answers, **limits)
    grades = BoxKind().grade(Answers([text]), decoding, targets)
    return grades.in_image[:, 0].tolist(), grades.overlap[0], grades.predictions.problems.get(0)


FAMILIES = [
    ("strict", "[0.3, 0.1, 0.6, 0.7]", MUG),
    ("llava", "[0.3, 0.2, 0.6, 0.65]", MUG),
    ("shikra", "It is at [0.300,0.200,0.600,0.650].", MUG),
    ("shikra", "[0.300,0.200,0.600,0.650;0.1,0.1,0.2,0.2]", MUG),
    ("qwen-vl", "<ref>the mug</ref><box>(300,100),(600,700)</box>", (192.19, 48.05, 384.38, 336.34)),
    ("qwen2-vl", "<|object_ref_start|>the mug<|object_ref_end|><|box_start|>(300,100),(600,700)<|box_end|>", MUG),
    ("qwen2.5-vl", '[{"bbox_2d": [193, 48, 386, 333], "label": "mug"}]', (191.8, 48.4, 383.6, 335.8)),
    ("qwen3-vl", '[{"bbox_2d": [300, 100, 600, 700], "label": "mug"}]', MUG),
    ("internvl", "the mug[[300, 100, 600, 700]]", MUG),
    ("deepseek-vl2", "<|ref|>the mug<|/ref|><|det|>[[300, 100, 599, 699]]<|/det|>", (192.19, 48.05, 383.74, 335.86)),
    ("paligemma", "<loc0102><loc0307><loc0716><loc0614> mug", (192.06, 47.86, 384.13, 335.95)),
    ("florence-2", "the mug<loc_300><loc_100><loc_600><loc_700>", (192.32, 48.24, 384.32, 336.24)),
    (
        "kosmos-2",
        "<phrase>the mug</phrase><object><patch_index_0105><patch_index_0723></object>",
        (190, 52.5, 390, 337.5),
    ),
    ("kosmos-2", "<patch_index_0033><patch_index_0035>", (20, 15, 80, 30)),
    ("gemini", '[{"box_2d": [100, 300, 700, 600], "label": "mug"}]', MUG),
    ("cogvlm", "[[300,100,600,700]]", MUG),
    ("cogvlm", "[[050,100,600,500;300,200,400,700]]", (32, 48, 384, 336)),
    ("glm-4v", "<|begin_of_box|>[[300,100,600,700]]<|end_of_box|>", MUG),
    ("glm-4v", "(300, 100, 600, 700)", MUG),
    ("minigpt-v2", "{<30><10><60><70>}", MUG),
    ("ferret", "the mug [300, 100, 600, 700].", MUG),
    ("pixels", "[192, 48, 384, 336]", MUG),
    ("ovis2.5", "<ref>the mug</ref><box>(0.300,0.100),(0.600,0.700)</box>", MUG),
    ("kimi-vl", '{"bbox_2d": [0.300, 0.100, 0.600, 0.700]}', MUG),
    ("seed", "<bbox>300 100 600 700</bbox>", MUG),
]


# On 1280 x 720, which Qwen2.5-VL sees as 1288 x 728.
POINTING = [
    ("qwen2.5-vl", '<tool_call>\n{"name": "left_click", "arguments": {"coordinate": [322, 182]}}\n</tool_call>'),
    ("qwen2.5-vl", '[{"point_2d": [322, 182], "label": "1 of 2"}]'),
    ("gta1", "(322,182)"),
    ("zonui", "[322, 182], [900, 500]"),
    ("ui-venus", "[466,256,486,276]"),  # which enlarges it to 1904 x 1064
    ("ui-venus-72b", "[578,326,598,346]"),  # 2352 x 1344
    ("ui-venus-1.5", "[250,250]"),
    ("ui-tars-1.5", "Thought: not (1,2).\nAction: click(start_box='<|box_start|>(322,182)<|box_end|>')"),
    ("ui-tars", "click(point='<point>250 250</point>')"),
    ("mai-ui", '<grounding_think>Near [9, 9].</grounding_think><answer>{"coordinate":[250,250]}</answer>'),
    ("uground", "250, 250"),
    ("os-atlas", "<|box_start|>(200,240),(300,260)<|box_end|>"),
    ("os-atlas", "[[200, 240], [300, 260]]"),
    ("qwen3-vl", '{"x": 250, "y": 250}'),
    ("qwen3-vl", "click <loc_250><loc_250>"),
    ("aguvis", "pyautogui.click(x=0.25, y=0.25)"),
    ("seeclick", "(0.25, 0.25)"),
    ("showui", "[0.25, 0.25]"),
    ("molmo", '<point x="25.0" y="25.0" alt="row (1, 2)">row</point>'),
    ("molmo", '<points x1="25.0" y1="25.0" x2="80.0" y2="90.0" alt="two">two</points>'),
    ("molmo2", 'Counting the <points coords="1 1 250 250 2 911 800">rows (1, 2)</points> shows a total of 2.'),
]


def read_point(text, answers, **target):
    targets = Targets(np.array([[300.0, 170, 320, 180]]).T, np.array([[1280.0, 720]]).T, np.zeros(1, int), **target)
    return PointKind().grade(Answers([text]), Decoding.named("resize-naive", answers), targets)


@pytest.mark.parametrize(("answers", "text"), POINTING)
def test_each_family_points_at_the_targets_corner(answers, text):
    grades = read_point(text, answers)
    assert (grades.in_image[:2, 0].tolist(), grades.correct[0]) == (pytest.approx([320, 180]), True)


def test_gemini_points_y_first():
    assert read_point('{"point": [100, 500]}', "gemini").in_image[:2, 0].tolist() == pytest.approx([640, 72])


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "click_at", "args": {"y": 100, "x": 500}}',
        '[{"y": 100, "x": 500}, {"y": 900, "x": 900}]',
        '{"y": 100, "button": "left", "clicks": 2, "x": 500}',
        r'{"arguments": "{\"y\": 100, \"x\": 500}"}',
        "click(Y=100, X=500)",
        "<y>100</y><x>500</x>",
        "It is at x = 500 and y = 100.",
        "The toolbar is at y=40. Click x=500, y=100",
        '<points coords="1 1 500 100">the menu</points>',
        "x=50%, y=10%",
        '{"y": "10%", "x": "50%"}',
    ],
)
@pytest.mark.parametrize("answers", ["gemini", "1000"])
def test_named_coordinates_are_read_in_any_order(text, answers):
    assert read_point(text, answers).in_image[:2, 0].tolist() == pytest.approx([640, 72])


def test_coordinates_of_two_objects_are_not_joined():
    assert read_point('[{"y": 100, "id": 1}, {"x": 500}]', "1000").predictions.problems == {0: "no point"}


@pytest.mark.parametrize("answers", ["1", "100", "qwen3-vl", "qwen2.5-vl"])
def test_percentages_need_no_scale(answers):
    for text in ("(50%, 10%)", "Click at 50.0 %, 10.0 %.", "[40%, 0, 60%, 20%]", "I am 90% sure: [50%, 10%]"):
        assert read_point(text, answers).in_image[:2, 0].tolist() == pytest.approx([640, 72]), text
    for text in ("[30%, 10%, 60%, 70%]", "left: 30%; top: 10%; width: 30%; height: 60%", "(30%,10%),(60%,70%)"):
        assert read(text, answers)[0] == pytest.approx(MUG), text


def test_a_percentage_in_prose_does_not_change_the_scale():
    assert read_point("Zoom is 80%, 90% at most: (500, 100)", "1000").in_image[:2, 0].tolist() == [640, 72]


def test_percentages_are_not_taken_for_pixels():
    assert read_point("(50%, 10%)", "pixels").predictions.problems == {0: "out of range"}
    assert read("(50%, 10%)", "qwen3-vl")[2] == "a point"


@pytest.mark.parametrize(
    ("text", "right"), [("(-1, -1)", True), ("Refusal.", True), ("(-1, 5)", False), ("(0, 0)", False), ("No.", False)]
)
def test_with_no_target_only_declining_is_right(text, right):
    assert read_point(text, "pixels", absent=np.array([0])).correct[0] == right


@pytest.mark.parametrize(("point", "right"), [((302, 171), True), ((310, 175), True), ((318, 179), False)])
def test_a_polygon_is_less_than_its_box(point, right):
    triangle = np.array([[300.0, 320, 300], [170, 170, 180]])
    assert read_point(str(point), "pixels", polygons={0: triangle}).correct[0] == right


@pytest.mark.parametrize(
    "reply",
    [
        "<analysis>DRAFT</analysis> FINAL",
        "◁think▷DRAFT◁/think▷FINAL",
        "[THINK]DRAFT[/THINK]FINAL",
        "<|begin_of_thought|>DRAFT<|end_of_thought|><|begin_of_solution|>FINAL<|end_of_solution|>",
        "<|channel|>analysis<|message|>DRAFT<|end|><|channel|>final<|message|>FINAL",
        "<seed:think>DRAFT</seed:think>FINAL",
        "<musing>Perhaps DRAFT</musing> FINAL",
        "DRAFT, as the prompt opened it</reasoning>FINAL",
        "FINAL <reflection>or DRAFT?</reflection>",
        "DRAFT, no. \\boxed{FINAL}",
        "DRAFT is too low.\n**Final Answer:** FINAL",
        "<think>DRAFT\nFinal answer: FINAL",
        "<think>DRAFT <answer>FINAL</answer>",
        "<answer>DRAFT</answer> No. <answer>FINAL</answer>",
        '{"thought": "not DRAFT", "bbox": FINAL}',
        '[{"bbox_2d": FINAL, "label": "use <think> tags"}]',
        '[{"bbox_2d": FINAL, "label": "</think> and <answer>"}]',
        '[{"bbox_2d": DRAFT, "label": "<think>left</think>"}, {"bbox_2d": FINAL, "label": "<answer>mug</answer>"}]',
        "<object>FINAL</object><object>DRAFT</object>",
        "The mug [plan] is at FINAL, by DRAFT.",
    ],
)
def test_the_answer_is_the_final_one(reply):
    text = reply.replace("DRAFT", "[1, 2, 30, 40]").replace("FINAL", str(list(MUG)))
    assert read(text, "pixels")[0] == pytest.approx(MUG)


@pytest.mark.parametrize("opening", ["<think>", "◁think▷", "<reasoning>I will use <answer> tags."])
def test_a_reply_that_ends_inside_its_reasoning_has_no_answer(opening):
    assert read(f"{opening} Perhaps {list(MUG)}, or", "pixels")[2] == "cut off while reasoning"


def test_every_convention_has_an_example():
    assert {name for name, *_ in FAMILIES + POINTING} == set(CONVENTIONS) - {"seconds"}


@pytest.mark.parametrize(("answers", "text", "box"), FAMILIES)
def test_each_family_decodes_to_its_box(answers, text, box):
    bare = re.sub(r"<\|[^>]*\|>|</?(ref|box|phrase|object)>", "", text)
    decoy = re.sub("[36]", "2", text)
    forms = [text] if answers == "strict" else [text, bare, f"<think>{decoy}</think>{text} or {decoy}"]
    for form in forms:
        assert read(form, answers)[0] == pytest.approx(box, abs=0.01)


def test_llava_run_with_a_crop():
    assert read("[0.23, 0.1, 0.63, 0.7]", "llava", "resize-crop")[0] == pytest.approx([190.4, 48, 382.4, 336])
    assert read("[0.03, 0.25, 0.23, 0.75]", "strict", "resize-crop", (96, 120, 192, 360))[1] == pytest.approx(
        0.967, abs=5e-4
    )


def test_the_pixel_limits_belong_to_the_run():
    assert read("[353, 87, 706, 608]", "qwen2.5-vl", min_pixels=1_003_520)[1] == pytest.approx(0.997, abs=5e-4)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ((3_136, 12_845_056), [(644, 476), (504, 336), (1932, 1092), (616, 336)]),
        ((3_136, 1_003_520), [(644, 476), (504, 336), (1316, 728), (616, 336)]),
        ((200_704, 1_605_632), [(644, 476), (560, 392), (1680, 924), (616, 336)]),
        ((1_003_520, 12_845_056), [(1176, 868), (1232, 840), (1932, 1092)]),
    ],
)
def test_smart_resize(limits, expected):
    sizes = np.array([(640, 480), (500, 333), (1920, 1080), (630, 350)][: len(expected)], float).T
    assert smart_resize(sizes, *limits).T.tolist() == [list(size) for size in expected]


@pytest.mark.parametrize(
    ("answers", "text", "reason"),
    [
        ("deepseek-vl2", "[[5, 200, 99999, 90]]", "out of range"),
        ("qwen3-vl", "[300, 100]", "a point"),
        ("qwen3-vl", "the 1 2 3 4 5 of them", "no box"),
        ("qwen3-vl", '[{"point": [1, 2]}, {"point": [30, 40]}]', "a point"),
        ("deepseek-vl2", "[[410,]]", "too few numbers"),
        ("deepseek-vl2", "[[1, 2, 3, 4, 5]]", "too many numbers"),
        ("qwen3-vl", "<think>[1, 2, 300, 400]</think>I cannot tell.", "no box"),
        ("qwen3-vl", "[300, 100, 600, 70", "no box"),
        ("kosmos-2", "<patch_index_0105><patch_index_9999>", "out of range"),
        ("strict", "", "no box"),
        ("strict", "(0.1, 0.2, 0.3, 0.4)", "not a bare list"),
        ("strict", "[0.1, 0.2, 0.3, 0.4].", "not a bare list"),
        ("strict", "[0.5, 0.2, 0.3, 0.4]", "empty or reversed"),
        ("strict", "[0.1, 0.2, 0.3, 1.01]", "out of range"),
        ("strict", "[.1, 1e-1, .5, 1,]\n", None),
        pytest.param("llava", "[0.1, 0.2, 0.3, 0.4]" + " " * MAX_ANSWER_BYTES, "too long", id="too long"),
    ],
)
def test_an_invalid_answer_keeps_its_reason(answers, text, reason):
    _, overlap, why = read(text, answers)
    assert why == reason
    assert (overlap == 0) == (reason is not None)


@pytest.mark.parametrize("answers", [name for name in CONVENTIONS if name != "seconds"])
def test_no_odd_text_is_taken_for_a_box(answers):
    odd = [part * 20_000 for part in ("[", "(", "-", "1", "[1,", " ", "#", "<loc_1", "</think>", "\0", "1+")]
    odd += [
        f"[{'(' * 5000}0{')' * 5000}, 0, 1, 1]",
        f"[0, 0, 1, {'9' * 5000}]",
        "[0, 0, 1e999, 1e999]",
        "[0, 0, 1if, 1]",
    ]
    odd += [f"<patch_index_{'9' * 400}>" * 2, f"<loc_{'9' * 400}>" * 4, "[-1e308, -1e308, 1e308, 1e308]"]
    found = read_boxes(Answers(odd), Decoding.named(None, answers), np.full((2, len(odd)), 640.0))
    assert np.isnan(found.in_frame).all()
    assert len(found.problems) == len(odd)


@pytest.mark.parametrize(
    "text",
    [
        "(300, 100, 600, 700)",
        "{300,100,600,700}",
        "[300 100 600 700]",
        "<box>(300,100,600,700)",
        "<box>300 100 600 700</box>",
        "<|box_start|>300, 100, 600, 700<|box_end|>",
        "(300,100),(600,700)",
        "[[300, 100], [600, 700]]",
        "from (300, 100) to (600, 700).",
        "Top-left: (300, 100), bottom-right: (600, 700)",
        '{"bottom_right": [600, 700], "top_left": [300, 100]}',
        '{"y_max": 700, "x_min": 300, "x_max": 600, "y_min": 100}',
        "x1=300, y1=100, x2=600, y2=700",
        "{'x0': 300, 'x1': 600, 'y0': 100, 'y1': 700}",
        "<xmin>300</xmin><ymin>100</ymin><xmax>600</xmax><ymax>700</ymax>",
        '{"left": 300, "top": 100, "width": 300, "height": 600}',
        "The box is 300, 100, 600, 700.",
        "300 100 600 700",
        "{<300><100><600><700>}",
        "<think>[1, 2, 3, 4]</think>Perhaps [5, 6, 7, 8]. <answer>(300, 100, 600, 700)</answer>",
    ],
)
def test_any_plain_way_to_write_four_numbers(text):
    for answers in ("qwen3-vl", "qwen2-vl", "internvl", "1000"):
        assert read(text, answers)[0] == pytest.approx(MUG)
    assert read(text, "strict")[2] is not None


@pytest.mark.parametrize(
    ("answers", "text"),
    [
        ("qwen2-vl", "[1, 2, 3, 4] or (300,100),(600,700)"),
        ("qwen3-vl", "(1,2),(3,4) or [300, 100, 600, 700]"),
        ("gemini", '{"xmin": 300, "ymin": 100, "xmax": 600, "ymax": 700}'),
        ("pixels,xywh", "[192, 48, 192, 288]"),
        ("1120,yxyx", "[112, 336, 784, 672]"),
        ("1,cxcywh", "[0.45, 0.4, 0.3, 0.6]"),
        ("internvl", "[[0.3, 0.1, 0.6, 0.7]]"),
    ],
)
def test_syntax_order_and_scale_are_separate(answers, text):
    assert read(text, answers)[0] == pytest.approx(MUG)


def test_cogvlms_boxes_are_merged():
    text = "[[200,200,350,800;350,200,600,800]]"
    assert read(text, "cogvlm", truth=(160, 100, 480, 400), size=(800, 500))[1] == pytest.approx(1)


THINKING = "<think>It could be the mug at [1, 2, 3, 4], or the cup beside it.</think>"
EXCERPTS = {
    "At [10, 20]": "At [10, 20]",
    f"{THINKING} <answer>[10, 20]</answer>": "…<answer>[10, 20]</answer>",
    f'{THINKING}[{{"bbox_2d": [10, 20, 30, 40], "label": "the mug on the left"}}]': "…[10, 20, 30, 40]",
    f"{THINKING} The mug on the left, beside the plate, is at (100, 200).": "…(100, 200)",
    "Sorry. " * 9
    + "There is no mug in this picture, as far as I see": "…There is no mug in this picture, as far as I see",
}


def test_the_excerpt_of_a_long_reply_shows_its_final_numbers_or_its_end():
    assert Answers(list(EXCERPTS)).excerpts() == list(EXCERPTS.values())
