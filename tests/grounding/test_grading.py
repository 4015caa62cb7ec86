"""The core, with no file: frames, the one grading, and the seam for a kind of target."""

import numpy as np
import pytest

from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets

SIZE = np.array([[640.0], [480.0]])
MUG = np.array([[192.0], [48.0], [384.0], [336.0]])


@pytest.mark.parametrize(
    ("frame", "in_frame"),
    [
        ("resize-naive", (0.3, 0.1, 0.6, 0.7)),
        ("letterbox", (0.3, 128 / 640, 0.6, 416 / 640)),  # 80 px of padding above
        ("resize-crop", (112 / 480, 0.1, 304 / 480, 0.7)),  # 80 px cut off at the left
        ("pad-bottom-right", (0.3, 48 / 640, 0.6, 336 / 640)),
        ("pad-bottom-right-1333x800", (192 / 1333, 0.06, 384 / 1333, 0.42)),
    ],
)
def test_a_box_goes_into_each_frame_and_back(frame, in_frame):
    targets = Targets(MUG, SIZE, np.zeros(1, int))
    assert targets.clamped_to_frame(Frame.named(frame))[:, 0] == pytest.approx(in_frame)
    grades = BoxKind().grade(Answers([str(list(in_frame))]), Decoding.named(frame), targets)
    assert grades.in_image == pytest.approx(MUG)


@pytest.mark.parametrize(
    ("answer", "threshold", "overlap", "correct"),
    [
        ("[192, 48, 384, 336]", 0.5, 1, True),
        ("[192, 48, 384, 192]", 0.5, 0.5, True),
        ("[192, 48, 384, 192]", 0.75, 0.5, False),
        ("[0, 0, 100, 40]", 0.25, 0, False),
        ("I cannot see it.", 0.25, 0, False),
    ],
)
def test_an_answer_is_correct_from_the_threshold_on(answer, threshold, overlap, correct):
    decoding, targets = Decoding.named("resize-naive", "pixels"), Targets(MUG, SIZE, np.zeros(1, int))
    grades = BoxKind(threshold).grade(Answers([answer]), decoding, targets)
    assert (grades.overlap[0], grades.correct[0]) == (pytest.approx(overlap), correct)


def test_points_have_frames_as_boxes_do():
    targets = Targets(np.tile(MUG, 2), np.tile(SIZE, 2), np.arange(2))
    grades = PointKind().grade(Answers(["400 210", "400 190"]), Decoding.named("letterbox", "1000"), targets)
    assert grades.correct.tolist() == [True, False]  # the mug's top is at 200 thousandths of the padded square
