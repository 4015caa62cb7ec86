"""Results share the preparation of their examples only where the examples are the same. The data is simulated."""

import pytest

from lab import put
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.tree import Tree

ROWS = [
    {
        "image": f"{n}.jpg",
        "expression": f"thing {n}",
        "width": 640,
        "height": 480,
        "subset": "a",
        "gt_bbox": [n, 10, 150 + n, 60],
        "response": f"[{n + 2}, 11, {150 + n}, 58]",
    }
    for n in range(30)
]


def load(path, rows):
    boxes = BENCHMARKS["boxes"]
    return boxes.load(boxes.given(locate(str(put(path, rows))), Tree())).saved


def test_checkpoints_with_other_answers_share_their_examples(tmp_path):
    first = load(tmp_path / "step-1/preds.json", ROWS)
    second = load(tmp_path / "step-2/preds.json", [row | {"response": "[1, 2, 30, 40]"} for row in ROWS])
    assert second.examples is first.examples
    assert set(second.texts) == {"[1, 2, 30, 40]"}


@pytest.mark.parametrize(
    ("field", "value", "column", "expected"),
    [
        ("gt_bbox", [29, 10, 180, 60], "right", 180),
        ("image", "other.jpg", "image", "other.jpg"),
        ("expression", "another thing", "expression", "another thing"),
        ("width", 300, "width", 300),
        ("subset", "b", "subset", "b"),
    ],
)
def test_one_changed_value_makes_another_set_of_examples(tmp_path, field, value, column, expected):
    load(tmp_path / "first/preds.json", ROWS)
    changed = load(tmp_path / "second/preds.json", [*ROWS[:-1], ROWS[-1] | {field: value}])
    assert changed.examples.table[column][-1] == expected


def test_the_same_numbers_in_another_declared_order_are_other_boxes(tmp_path):
    def renamed(name):
        return [{name if key == "gt_bbox" else key: value for key, value in row.items()} for row in ROWS]

    corners = load(tmp_path / "first/preds.json", renamed("gt_xyxy"))
    sizes = load(tmp_path / "second/preds.json", renamed("gt_xywh"))
    assert (corners.examples.table["bottom"][0], sizes.examples.table["bottom"][0]) == (60, 70)


def test_each_refusal_names_its_own_file(tmp_path):
    rows = [*ROWS[:-1], ROWS[-1] | {"width": -1}]
    for name in ("first", "second"):
        with pytest.raises(Refusal) as refused:
            load(tmp_path / name / "preds.json", rows)
        assert refused.value.file == str(tmp_path / name / "preds.json")
