"""Against the reference scorer and real runs."""

import json
import random
import sys

import numpy as np
import polars as pl
import pytest
from lab import cli, editing, get, metrics, put, snapshot, summary_of

from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.conventions import CONVENTIONS

SUBSETS = ("RefCOCO", "RefCOCO+", "RefCOCOg")


def run(tree, *more):
    roots = "--runs-root", tree / "vlm_runs", "--dataset-root", tree / "vlm_eval_data"
    return cli("run", *roots, "--no-prefect", *more)


def percentages(summary, prefix="accuracy"):
    return [round(100 * summary[f"{prefix}__{subset}"], 2) for subset in SUBSETS]


@pytest.fixture(scope="module")
def reference(shared):
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(shared / "tools"))
    import reference_scores

    return reference_scores


@pytest.mark.parametrize(("seed", "shrink"), [(0, 13), (1, 31), (2, 53)])
def test_every_summary_equals_the_reference_exactly(tmp_path, tool, reference, seed, shrink):
    tool("make_tree.py", tmp_path, "--seed", seed, "--shrink", shrink)
    expected = json.loads(tool("reference_scores.py", tmp_path / "vlm_runs", tmp_path / "vlm_eval_data"))
    before = snapshot(tmp_path)
    assert [run(tmp_path, *flags).code for flags in (("--workers", 2), (), ("--force", "--workers", 1))] == [0, 0, 0]
    assert before.items() <= snapshot(tmp_path).items()

    assert len(expected) == 8
    for name, want in expected.items():
        folder = tmp_path / "vlm_runs" / name
        got = metrics(folder)
        assert (got["summary"], got["old_summary"], got["published_matches"]) == (want["new"], want["old"], "old")
        entries = reference.load_entries(tmp_path / "vlm_eval_data", folder.parents[1].name)
        transform, saved = get(folder / "image_transform.json"), get(folder / "metrics.json")["examples"]
        assert got["examples"] == {
            key: saved[key] | {"ground_truth_bbox": reference.project(entry["pixels"], entry["size"], transform)}
            for key, entry in entries.items()
        }
    stored = cli("compare", "--store", tmp_path / "vlm_runs/.vlm-rescore", "--format", "json").json
    assert {(row["result"], row["metric"]): (row["published"], row["old"], row["new"]) for row in stored} == {
        (name, key): (want["old"][key], want["old"][key], new)
        for name, want in expected.items()
        for key, new in want["new"].items()
    }


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_the_strict_parser_gives_the_reference_verdict(reference):
    rng = random.Random(0)
    lows = ["0", "0.0", "0.1", ".25", "1e-1", "00.3", "-0.0", "+0.2", "0x0", "0_0", "False", "(0.1)", "- 0", "0.", "00"]
    highs = ["1", "1.0", "0.9", ".75", "9E-1", "True", "1.", "0b1", "01", "1.0000000000000001", "0.5+0", "1j", "2"]
    noise = [*" \t\n\r\f\v,.[](){}-+e_#\\'\"0;\0\xa0\ufeff٣", "# note\n", "\\\n", "nan", "None", "]]", "\r\n"]
    texts = []
    for _ in range(30_000):
        numbers = [*rng.choices(lows, k=2), *rng.choices(highs, k=2)]
        if rng.random() < 0.4:
            numbers = [str(round(rng.uniform(low, low + 0.55), rng.randint(1, 18))) for low in (0, 0, 0.5, 0.5)]
        text = "[" + rng.choice([", ", ", ", ",", " ,\n"]).join(numbers) + "]"
        for _ in range(rng.choice([0, 1, 1, 2])):
            at = rng.choice([0, len(text) - 1, len(text), rng.randrange(len(text))])
            text = text[:at] + rng.choice(noise) + text[at + (rng.random() < 0.2) :]
        texts.append(f"({text})" if rng.random() < 0.03 else text)
    boxes = Answers(pl.Series(texts)).boxes(CONVENTIONS["strict"], np.ones((2, len(texts)))).T
    ours = [None if np.isnan(box[0]) else box.tolist() for box in boxes]
    assert [text for text, box in zip(texts, ours, strict=True) if box != reference.read_box(text)] == []
    assert 0.2 < np.mean([box is not None for box in ours]) < 0.8


def test_the_real_llava_run(tmp_path, tool, shared):
    table = shared / "data/real-runs/llava-1.5-7b-hf.csv.gz"
    tool("make_tree.py", tmp_path, "--real", table, "--policy", "resize-crop")
    done = run(tmp_path)
    (folder,) = (path.parent for path in tmp_path.rglob("metrics_v2.json"))
    got = metrics(folder)
    assert percentages(got["old_summary"]) == [48.91, 42.28, 38.56]
    assert percentages(got["summary"]) == [65.27, 56.66, 52.20]
    assert percentages(got["image_space"], "accuracy@0.5") == [52.15, 47.34, 41.47]
    assert got["audit"]["verdict"] == "confirmed"
    assert "clamping true boxes to the crop moves RefCOCO 52.15 to 65.27" in done
    assert percentages(summary_of("boxes", table, "--frame", "resize-crop")) == [52.15, 47.34, 41.47]

    config = tmp_path / "vlm_runs/llava-1.5-7b-hf/config.json"
    for policy in ("letterbox", "resize-naive"):
        put(config, {"model": {"image_resize_strategy": policy}})
        assert f"vlm-rescore pin {folder} --frame resize-crop --answers strict" in run(tmp_path)
        audit = metrics(folder)["audit"]
        assert (audit["verdict"], audit["best_frame"]) == ("suspect", "resize-crop")


def test_the_real_qwen_run(tmp_path, tool, shared):
    tool("make_tree.py", tmp_path, "--real", shared / "data/real-runs/qwen2.5-vl-7b.csv.gz")
    blocked = run(tmp_path)
    assert blocked.code == 1
    assert "missing config" in blocked
    assert "--frame resize-naive --answers qwen2.5-vl" in blocked
    assert cli("pin", tmp_path / "vlm_runs/qwen2.5-vl-7b", "--answers", "qwen2.5-vl").code == 0
    assert run(tmp_path).code == 0
    got = get(next(tmp_path.rglob("metrics_v2.json")))
    assert percentages(got["summary"]) == pytest.approx([86.35, 81.35, 82.10], abs=0.1)
    assert (got["audit"]["verdict"], got["provenance"]["frame_source"]) == ("confirmed", "convention")


def test_a_real_config(lab, shared):
    folder = lab.add("run", "resize-naive")
    put(lab.runs / "run/config.json", (shared / "data/configs/ml-mamba.config.json").read_bytes())
    assert lab.run().code == 0
    transform = get(folder / "image_transform.json")
    assert (transform["policy"], transform["target_resolution"]) == ("resize-naive", [384, 384])


def test_rounded_metadata_gets_the_exact_boxes(tmp_path, tool, shared):
    tool("make_tree.py", tmp_path, "--real", shared / "data/real-runs/qwen2.5-vl-7b.csv.gz")
    for file in [*tmp_path.rglob("metadata-full.json"), *tmp_path.rglob("results+rank-*.json")]:
        with editing(file) as rows:
            for row in rows.values():
                key = "bbox" if "bbox" in row else "ground_truth_bbox"
                row[key] = [round(edge, 2) for edge in row[key]]
    cli("pin", tmp_path / "vlm_runs", "--answers", "qwen2.5-vl")
    assert run(tmp_path).code == 0
    assert percentages(get(next(tmp_path.rglob("metrics_v2.json")))["image_space"], "accuracy@0.9")[0] == 53.8
    rows = cli("compare", "--runs-root", tmp_path / "vlm_runs", "--format", "json").json
    assert [row["split"] for row in rows] == ["refcoco_val", "refcoco+_val", "refcocog_val"]


@pytest.mark.parametrize(
    ("file", "flags", "accuracy", "verdict", "suggested"),
    [
        ("real-runs/qwen2.5-vl-3b.csv.gz", "--answers qwen2.5-vl", 88.2, "confirmed", None),
        ("real-runs/qwen2.5-vl-3b.csv.gz", "--answers pixels", None, "suspect", "qwen2.5-vl"),
        ("real-runs/qwen2.5-vl-7b.csv.gz", "--answers pixels", None, "suspect", "qwen2.5-vl"),
        ("real-runs/qwen2.5-vl-7b.csv.gz", "--answers qwen2.5-vl --min-pixels 200704", None, "suspect", 3136),
        ("real-runs/llava-1.5-7b-padded.csv.gz", "--answers llava", 68, "confirmed", None),
        ("real-runs/llava-1.5-7b-padded.csv.gz", "--frame resize-naive", None, "suspect", "letterbox"),
        ("real-runs/llava-1.5-7b-padded.csv.gz", "--frame resize-crop", None, "suspect", "letterbox"),
        ("cases/corner-pairs-in-pixels.csv", "--answers qwen2.5-vl", 100, "confirmed", None),
        ("cases/spaces.csv", "--answers internvl", 100, "confirmed", None),
        ("cases/named-corners.csv", "--answers llava --frame resize-naive", 100, "confirmed", None),
        ("cases/mixed-scales.csv", "--answers internvl", 100, "confirmed", None),
        ("cases/mixed-scales.csv", "--answers qwen3-vl", 66.7, "suspect", "internvl"),
        ("cases/scale-1120.csv", "--answers glm-4v --frame letterbox", None, "suspect", "1120"),
        ("cases/scale-1120.csv", "--answers 1120 --frame letterbox", 100, "confirmed", None),
        ("cases/max-pixels.csv", "--answers qwen2.5-vl", 38.3, "suspect", 1_605_632),
        ("cases/max-pixels.csv", "--answers qwen2.5-vl --max-pixels 1605632", 100, "confirmed", None),
    ],
)
def test_tables_after_public_bug_reports(shared, file, flags, accuracy, verdict, suggested):
    got = cli("score", "boxes", shared / "data" / file, *flags.split(), "--format", "json").json
    assert accuracy in (None, round(100 * got["summary"]["accuracy"], 1))
    assert got["audit"]["verdict"] == verdict
    assert suggested is None or suggested in [value for key, value in got["audit"].items() if key.startswith("best")]
    assert any("33% of the answers (40) are fractions" in each for each in got["warnings"]) == (suggested == "internvl")


def test_score_leads_with_the_diagnosis_when_little_was_read(shared):
    out = cli("score", "boxes", shared / "data/real-runs/qwen2.5-vl-3b.csv.gz").out
    assert out.startswith("Audit: suspect: only 0% of the answers were read")
    assert "--answers qwen2.5-vl" in out
    assert "mean_iou" not in out
