"""Scores are compared with the plain-Python reference, and with tables whose right decoding is known."""

import pytest

import reference
from conftest import FIXTURES
from lab import assert_read_as, cli, get, metrics, run_tree, snapshot
from simulated_tree import write_tree


@pytest.mark.parametrize(("seed", "shrink"), [(0, 13), (1, 31), (2, 53)])
def test_every_summary_equals_the_reference_exactly(tmp_path, seed, shrink):
    runs, data = write_tree(tmp_path, seed=seed, shrink=shrink)
    expected = reference.score_tree(runs, data)
    before = snapshot(tmp_path)
    assert [run_tree(tmp_path, *flags).code for flags in (("--workers", 2), (), ("--force", "--workers", 1))] == [
        0,
        0,
        0,
    ]
    assert before.items() <= snapshot(tmp_path).items()

    assert len(expected) == 8
    for name, want in expected.items():
        folder = runs / name
        got = metrics(folder)
        assert (got["summary"], got["old_summary"], got["published_matches"]) == (want["new"], want["old"], "old")
        assert got.get("summary_clamped") == want.get("clamped") != want["new"]
        entries, saved = reference.read_entries(data, folder.parents[1].name), get(folder / "metrics.json")["examples"]
        frame = reference.frame_of(runs / name.partition("/")[0])
        assert got["examples"] == {
            key: saved[key] | {"ground_truth_bbox": reference.in_frame(entry["pixels"], entry["size"], *frame)}
            for key, entry in entries.items()
        }
    stored = cli("compare", "--store", tmp_path / "vlm_runs/.vlm-rescore", "--format", "json").json
    assert {(row["result"], row["metric"]): (row["published"], row["old"], row["new"]) for row in stored} == {
        (name, key): (want["old"][key], want["old"][key], new)
        for name, want in expected.items()
        for key, new in want["new"].items()
    }


@pytest.mark.parametrize(
    ("file", "flags", "accuracy", "verdict", "suggested"),
    [
        ("corner-pairs-in-pixels.csv", "--answers qwen2.5-vl", 100, "confirmed", None),
        ("spaces.csv", "--answers internvl", 100, "confirmed", None),
        ("named-corners.csv", "--answers llava --frame resize-naive", 100, "confirmed", None),
        ("mixed-scales.csv", "--answers internvl", 100, "confirmed", None),
        ("mixed-scales.csv", "--answers qwen3-vl", 66.7, "suspect", "internvl"),
        ("scale-1120.csv", "--answers glm-4v --frame letterbox", None, "suspect", "1120"),
        ("scale-1120.csv", "--answers 1120 --frame letterbox", 100, "confirmed", None),
        ("max-pixels.csv", "--answers qwen2.5-vl", 38.3, "suspect", 1_605_632),
        ("max-pixels.csv", "--answers qwen2.5-vl --max-pixels 1605632", 100, "confirmed", None),
    ],
)
def test_tables_after_public_bug_reports(file, flags, accuracy, verdict, suggested):
    assert_read_as(FIXTURES / "cases" / file, flags, accuracy, verdict, suggested)
