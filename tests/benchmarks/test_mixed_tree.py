"""Every benchmark in one tree, one batch and one store."""

import shutil

import numpy as np
import pytest

from conftest import need_captions, need_module
from lab import classification, cli, get, put
from vlm_rescore.benchmarks.registry import BENCHMARKS


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_file():
        shutil.copyfile(source, target)
    for each in source.iterdir() if source.is_dir() else ():
        copy(each, target / each.name)


@pytest.mark.slow
def test_one_run_fills_one_store(lab, shared):
    need_captions()
    need_module("torch")
    lab.add("vlm")
    lab.add("vlm", family="ocid-ref")
    predictions = {
        "toloka/test_public_crowd_baseline.csv": "crowd/answer.csv",
        "sherlock/validation_set_predictions": "clip/validation_set_predictions",
        "lavis/retrieval/score_i2t.npy": "itm/score_i2t.npy",
        "lavis/okvqa/result": "pica/result",
        "lavis/aokvqa/result": "aok/result",
        "lavis/classification/result": "nlvr/result",
        "arctic/logs": "hands",
    }
    for source, target in predictions.items():
        copy(shared / "data" / source, lab.runs / target)
    captions = get(shared / "data/lavis/caption/result/test_epochbest.json")[:20]
    put(lab.runs / "blip/result/test_epochbest.json", captions)
    worse = lab.runs / "worse/validation_set_predictions"
    copy(lab.runs / "clip/validation_set_predictions", worse)
    np.save(worse / "retrieval_0.npy", -np.load(worse / "retrieval_0.npy"))

    done = lab.run()
    assert done.code == 0
    assert done.states == {"scored": 4, "skipped": 8}
    assert "datasets/lavis-vqa: it holds no .json file" in done

    truths = {
        "toloka/test_public.csv": "toloka/test_public.csv",
        "toloka/test_private.csv": "toloka/test_private.csv",
        "sherlock": "sherlock",
        "lavis/retrieval/annotations.json": "lavis-retrieval/coco.json",
        "lavis/okvqa": "lavis-vqa",
        "lavis/caption/coco_karpathy_test_gt.json": "lavis-caption/coco.json",
        "arctic/data": "arctic",
    }
    for source, target in truths.items():
        copy(shared / "data" / source, lab.data / "datasets" / target)
    assert lab.run().states == {"scored": 8, "current": 4}
    assert lab.run().states == {"current": 12}
    assert list((lab.store / "cache").glob("val_retrieval_0_answer_key.*.npz"))

    rows = {(row["run"], row["metric"]): row for row in lab.compare()}
    assert {row["benchmark"] for row in rows.values()} == set(BENCHMARKS) - {"boxes", "points", "sets", "spans"}
    assert round(rows["crowd", "iou"]["new"], 6) == 0.880239
    assert rows["pica", "agg_metrics"]["new"] == 44.17
    assert [rows[run, "retrieval/im2txt"]["rank_new"] for run in ("clip", "worse")] == [1, 2]
    assert rows["clip", "retrieval/im2txt"]["new"] < rows["worse", "retrieval/im2txt"]["new"]
    hands = [row for row in rows.values() if row["benchmark"] == "arctic"]
    assert len(hands) == 13
    assert cli("compare", "--store", lab.store, "--benchmark", "arctic").out.count("──\n") == len(
        {row["dataset"] for row in hands}
    )
    assert [row["new"] for row in hands] == pytest.approx([row["published"] for row in hands], rel=1e-4)
    assert get(lab.runs / "hands/pose/eval/metrics_v2.json")["published_matches"] == "old"

    for run in ("blip", "clip", "hands/pose", "itm"):
        against_itself = lab.compare("--baseline", run, "--run", run)
        assert {row["delta"] for row in against_itself} == {0}
        assert {row["p_value"] for row in against_itself if row["metric"] != "METEOR"} == {1}
    (row,) = lab.compare("--baseline", "clip", "--run", "worse", "--metric", "retrieval_0/im2txt")
    assert row["lost"] > row["gained"]

    assert cli("report", "--store", lab.store, "--out", lab.root / "report.html").code == 0
    for text in (cli("compare", "--store", lab.store).out, (lab.root / "report.html").read_text()):
        assert all(row["dataset"] in text for row in rows.values())


def test_several_results_in_one_folder(lab):
    job = lab.runs / "job"
    for name, right in (("val_epoch0", 5), ("val_epoch1", 7), ("test_epochbest", 9)):
        put(job / f"result/{name}.json", classification(right))
    put(job / "result/test_epochbest_rank0.json", classification(9)[:5])
    put(job / "evaluate.txt", b'{"val": {"acc": 0.5}}\n{"val": {"acc": 0.7}}\n{"test": {"acc": 0.9}}\n\n')
    assert lab.run().states == {"scored": 3}
    assert {(row["name"], row["published"], row["new"]) for row in lab.compare("--metric", "acc")} == {
        ("val_epoch0", None, 0.5),
        ("val_epoch1", 0.7, 0.7),
        ("test_epochbest", 0.9, 0.9),
    }
    assert get(next(job.glob("result/metrics_v2.lavis-classification-*.val-epoch0.json")))["summary"]["acc"] == 0.5
    put(job / "result/val_epoch0.json", b"")
    assert lab.run().states == {"current": 2, "blocked": 1}


def test_a_missing_extra_skips_and_does_not_fail(lab, monkeypatch):
    put(lab.runs / "job/result/test.json", [{"image_id": 1, "caption": "a"}])
    put(lab.data / "datasets/lavis-caption/truth.json", {"annotations": [{"image_id": 1, "caption": "a"}]})
    monkeypatch.setenv("PATH", "")
    done = lab.run()
    assert done.code == 0
    assert done.causes == ["missing extra"]
    assert "Install the `captions` extra, and Java." in done
