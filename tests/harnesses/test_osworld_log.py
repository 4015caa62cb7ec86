"""lmms-eval's log of OSWorld-G, which has no targets. The log is simulated, in the task's own format."""

import pytest

from lab import cli, put
from simulated_dumps import put_lines

KINDS = ["bbox"] * 8 + ["polygon", "refusal"]
TRUTH = [
    {
        "image_path": f"{n}.png",
        "image_size": [1920, 1080],
        "instruction": f"Open item {n}",
        "box_type": kind,
        "box_coordinates": {"bbox": [40 * n, 20 * n, 60, 30], "polygon": [0, 0, 400, 0, 0, 400], "refusal": [0] * 4}[
            kind
        ],
    }
    for n, kind in enumerate(KINDS * 4)
]


def test_the_log_is_joined_to_the_ground_truth_by_its_instructions(tmp_path):
    rows = []
    for number, example in enumerate(reversed(TRUTH)):
        x, y = example["box_coordinates"][:2]
        # The second point is inside the polygon's bounding box, and outside the polygon.
        click = {"bbox": [x + 30, y + 15], "polygon": [300, 300], "refusal": [-1, -1]}[example["box_type"]]
        mark = {"correct": example["box_type"] != "polygon", "box_type": example["box_type"]}
        rows.append(
            {"doc_id": number, "target": example["instruction"], "filtered_resps": str(click), "osworld_g_acc": mark}
        )
    log = put_lines(tmp_path / "runs/model/20260101_000000_samples_osworld_g.jsonl", rows)
    published = {"osworld_g_acc,none": 0.9, "osworld_g_polygon_acc,none": 0.0}
    put(log.with_name("20260101_000000_results.json"), {"results": {"osworld_g": published}})
    assert cli("score", log).causes == ["no truth"]

    truth = put(tmp_path / "data/datasets/points/OSWorld-G.json", TRUTH)
    done = cli("score", log, "--truth", truth, "--answers", "pixels", "--format", "json").json
    expected = {"accuracy": 0.9, "accuracy__bbox": 1, "accuracy__polygon": 0, "accuracy__refusal": 1}
    assert (done["dataset"], done["summary"], done["published_matches"]) == (
        "osworld_g",
        pytest.approx(expected),
        "old",
    )
    cli("pin", log, "--answers", "pixels")
    assert cli("run", "--runs-root", tmp_path / "runs", "--dataset-root", tmp_path / "data", "--no-prefect").states == {
        "scored": 1
    }
