"""What is drawn for each kind of target. The longer side of the canvas is 1000, so places are worked out by hand."""

import math

from vlm_rescore.core.drawn_examples import DrawnExample, DrawnLists
from vlm_rescore.reports import drawings
from vlm_rescore.reports.drawings import GROUND_TRUTH, OTHER, PREDICTION

# A 200 x 100 image, padded to a square. The target covers x 20..60 and y 10..50.
LETTERBOXED = DrawnExample(
    id="1",
    image="a.png",
    width=200,
    height=100,
    expression="the mug",
    answer="[0.1, 0.3, 0.3, 0.6]",
    canvas_xywh=(0, -50, 200, 200),
    predicted=(0.1, 0.3, 0.3, 0.6),
    old_truth=(0.1, 0.1, 0.3, 0.5),
    new_truth=(0.1, 0.3, 0.3, 0.5),
    old_iou=0.4,
    new_iou=2 / 3,
    old_hit=False,
    new_hit=True,
)


def places(drawing, style):
    return [shape.xywh for shape in drawing.shapes if shape.style.colour == style.colour]


def test_a_box_is_drawn_in_the_padded_frame_and_on_the_image():
    graded, original = drawings.draw_as_graded(LETTERBOXED), drawings.draw_on_original_image(LETTERBOXED)
    assert (graded.size, graded.image_xywh) == ((1000, 1000), (0, 250, 1000, 500))
    assert [places(graded, style) for style in (GROUND_TRUTH, PREDICTION, OTHER)] == [
        [(100, 300, 200, 200)],
        [(100, 300, 200, 300)],
        [(100, 100, 200, 400)],
    ]
    assert [shape.xywh for shape in original.shapes] == [(100, 50, 200, 200), (100, 50, 200, 300)]
    assert drawings.describe_grades(LETTERBOXED) == "before: ✗ IoU 0.400; now: ✓ IoU 0.667"


def test_a_crop_is_outlined_and_a_stretch_is_shown():
    cropped = drawings.draw_as_graded(LETTERBOXED.replace(canvas_xywh=(50, 0, 100, 100)))
    assert (cropped.size, cropped.shapes[0].xywh) == ((1000, 500), (250, 0, 500, 500))
    stretched = drawings.draw_as_graded(LETTERBOXED.replace(canvas_xywh=(0, 0, 200, 100), seen_wh=(336, 336)))
    assert (stretched.size, stretched.image_xywh) == ((1000, 1000), (0, 0, 1000, 1000))


def test_a_click_is_shown_in_a_detail_even_at_the_origin():
    row = {"kind": "point", "width": 4000, "height": 2000, "truth": [10, 10, 30, 20], "predicted": [0, 0]}
    drawing = drawings.draw_row(row, ["ours"])
    assert (drawing.image_xywh, places(drawing, GROUND_TRUTH)) == ((0, 0, 8000, 4000), [(20, 20, 40, 20)])
    assert {(x + width / 2, y + height / 2) for x, y, width, height in places(drawing, PREDICTION)} == {(0, 0)}


def test_a_set_has_its_matches_filled_and_no_invalid_box():
    predictions = (20, 10, 60, 50, *[math.nan] * 4, 100, 0, 200, 100)
    lists = DrawnLists(predictions=predictions, matched=(True, False, False), targets=(20, 10, 60, 50), found=(True,))
    drawing = drawings.draw_as_graded(LETTERBOXED.replace(kind="boxes", lists=lists))
    assert [(shape.xywh, shape.style.fill_opacity > 0) for shape in drawing.shapes] == [
        ((100, 50, 200, 200), True),
        ((100, 50, 200, 200), True),
        ((500, 0, 500, 500), False),
    ]


def test_spans_get_a_lane_for_the_ground_truth_and_for_each_run():
    row = {"kind": "span", "width": 50, "height": 1, "targets": [[10, 20]], "found": [True]}
    row |= {"predictions": [[10, 25]], "matched": [True], "old_predictions": [[40, 50]], "old_matched": [False]}
    drawing = drawings.draw_row(row, ["ours", "base"])
    assert (drawing.image_xywh, drawing.scale) == (None, "from 0 to 50 s")
    assert [shape.xywh[:3] for shape in drawing.shapes] == [(200, 18, 200), (200, 118, 300), (800, 218, 200)]
    assert [label for label, _ in drawing.legend][:3] == ["Ground truth", "ours", "base"]
