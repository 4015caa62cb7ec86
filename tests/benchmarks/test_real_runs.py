"""Real models' answers, whose published scores are known."""

import subprocess
import sys

import pytest

from lab import assert_read_as, cli, editing, get, metrics, put, run_tree, summary_of

SUBSETS = ("RefCOCO", "RefCOCO+", "RefCOCOg")


def percentages(summary, prefix="accuracy"):
    return [round(100 * summary[f"{prefix}__{subset}"], 2) for subset in SUBSETS]


@pytest.fixture
def as_tree(shared, tmp_path):
    """Lays a table of answers out as vlm-evaluation would have saved it."""
    return lambda *flags: subprocess.run(
        [sys.executable, "-B", shared / "tools/make_tree.py", tmp_path, "--real", *flags], check=True
    )


def test_the_real_llava_run(tmp_path, as_tree, shared):
    table = shared / "data/real-runs/llava-1.5-7b-hf.csv.gz"
    as_tree(table, "--policy", "resize-crop")
    run_tree(tmp_path)
    (folder,) = (path.parent for path in tmp_path.rglob("metrics_v2.json"))
    got = metrics(folder)
    assert percentages(got["old_summary"]) == [48.91, 42.28, 38.56]
    assert percentages(got["summary"]) == [52.15, 47.34, 41.47]
    assert percentages(got["summary_clamped"]) == [65.27, 56.66, 52.20]
    assert percentages(got["image_space"], "accuracy@0.5") == [52.15, 47.34, 41.47]
    assert got["audit"]["verdict"] == "confirmed"
    assert percentages(summary_of("boxes", table, "--frame", "resize-crop")) == [52.15, 47.34, 41.47]

    config = tmp_path / "vlm_runs/llava-1.5-7b-hf/config.json"
    for policy in ("letterbox", "resize-naive"):
        put(config, {"model": {"image_resize_strategy": policy}})
        assert f"vlm-rescore pin {folder} --frame resize-crop --answers strict" in run_tree(tmp_path)
        audit = metrics(folder)["audit"]
        assert (audit["verdict"], audit["best_frame"]) == ("suspect", "resize-crop")


def test_the_real_qwen_run(tmp_path, as_tree, shared):
    as_tree(shared / "data/real-runs/qwen2.5-vl-7b.csv.gz")
    blocked = run_tree(tmp_path)
    assert blocked.code == 1
    assert blocked.causes == ["missing config"]
    assert "--frame resize-naive --answers qwen2.5-vl" in blocked
    assert cli("pin", tmp_path / "vlm_runs/qwen2.5-vl-7b", "--answers", "qwen2.5-vl").code == 0
    assert run_tree(tmp_path).code == 0
    got = get(next(tmp_path.rglob("metrics_v2.json")))
    assert percentages(got["summary"]) == pytest.approx([86.85, 81.55, 82.30], abs=0.1)
    assert (got["audit"]["verdict"], got["provenance"]["decided_by"]) == ("confirmed", "pin")


def test_a_real_config(lab, shared):
    folder = lab.add("run", "resize-naive")
    put(lab.runs / "run/config.json", (shared / "data/configs/ml-mamba.config.json").read_bytes())
    assert lab.run().code == 0
    transform = get(folder / "image_transform.json")
    assert (transform["policy"], transform["target_resolution"]) == ("resize-naive", [384, 384])


def test_rounded_metadata_gets_the_exact_boxes(tmp_path, as_tree, shared):
    as_tree(shared / "data/real-runs/qwen2.5-vl-7b.csv.gz")
    for file in [*tmp_path.rglob("metadata-full.json"), *tmp_path.rglob("results+rank-*.json")]:
        with editing(file) as rows:
            for row in rows.values():
                key = "bbox" if "bbox" in row else "ground_truth_bbox"
                row[key] = [round(edge, 2) for edge in row[key]]
    cli("pin", tmp_path / "vlm_runs", "--answers", "qwen2.5-vl")
    assert run_tree(tmp_path).code == 0
    assert percentages(get(next(tmp_path.rglob("metrics_v2.json")))["image_space"], "accuracy@0.9")[0] == 53.95
    rows = cli("compare", "--runs-root", tmp_path / "vlm_runs", "--format", "json").json
    assert [row["split"] for row in rows] == ["refcoco_val", "refcoco+_val", "refcocog_val"]


@pytest.mark.parametrize(
    ("file", "flags", "accuracy", "verdict", "suggested"),
    [
        ("qwen2.5-vl-3b.csv.gz", "--answers qwen2.5-vl", 88.2, "confirmed", None),
        ("qwen2.5-vl-3b.csv.gz", "--answers pixels", None, "suspect", "qwen2.5-vl"),
        ("qwen2.5-vl-7b.csv.gz", "--answers pixels", None, "suspect", "qwen2.5-vl"),
        ("qwen2.5-vl-7b.csv.gz", "--answers qwen2.5-vl --min-pixels 200704", None, "suspect", 3136),
        ("llava-1.5-7b-padded.csv.gz", "--answers llava", 68, "confirmed", None),
        ("llava-1.5-7b-padded.csv.gz", "--frame resize-naive", None, "suspect", "letterbox"),
        ("llava-1.5-7b-padded.csv.gz", "--frame resize-crop", None, "suspect", "letterbox"),
    ],
)
def test_the_audit_of_real_answers(shared, file, flags, accuracy, verdict, suggested):
    assert_read_as(shared / "data/real-runs" / file, flags, accuracy, verdict, suggested)


def test_score_leads_with_the_diagnosis_when_little_was_read(shared):
    out = cli("score", "boxes", shared / "data/real-runs/qwen2.5-vl-3b.csv.gz", "--answers", "strict").out
    assert out.startswith("Audit: suspect: only 0% of the answers could be read")
    assert "--answers qwen2.5-vl" in out
    assert "mean_iou" not in out
