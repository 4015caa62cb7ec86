"""Logs that lmms-eval and VLMEvalKit themselves wrote, and labs' own dumps. `expected.json` has the right values."""

import json
import shutil
import zipfile
from collections import Counter

import polars as pl
import pytest

import vlm_rescore
from lab import cli, get, put, unpack_logs
from vlm_rescore.core.warnings.discovery import PickleNotLoaded

QWEN = "lmms-eval/current/Qwen__Qwen2.5-VL-7B-Instruct"
LLAVA_LOG = "lmms-eval/current/llava-hf__llava-1.5-7b-hf/20261225_224739_samples_refcoco_bbox_rec_testA.jsonl"
SHEET = "vlmevalkit/xlsx/llava-1.5-7b-hf/T20261225-145004/llava-1.5-7b-hf_RefCOCO.xlsx"
AS_LLAVA = {"frame": "resize-crop", "answers": "llava"}


@pytest.fixture
def logs(shared, tmp_path):
    return unpack_logs(shared, tmp_path)


def run(root, *more):
    return cli("run", "--runs-root", root, "--no-prefect", "--workers", 1, *more)


@pytest.fixture(scope="module")
def pinned_logs(shared, tmp_path_factory):
    root = unpack_logs(shared, tmp_path_factory.mktemp("logs"))
    first = run(root)
    assert (first.code, first.states) == (0, {"scored": 12})
    assert Counter(outcome.decided_by for outcome in first.batch) == {"log": 8, "name": 2, "inferred": 2}
    assert "New results: 12 new." in first
    assert cli("pin", "--accept", "--runs-root", root).code == 0
    assert run(root).states == {"scored": 2, "current": 10}
    return root


def test_every_log_gets_the_right_hits_and_reproduces_what_was_published(pinned_logs):
    outcomes = {
        next(each.file for each in outcome.inputs if each.role == "predictions"): outcome
        for outcome in vlm_rescore.run(pinned_logs, no_prefect=True, workers=1)
    }
    rows = vlm_rescore.open_store(runs_root=pinned_logs).compare()
    for path, expected in get(pinned_logs / "expected.json")["logs"].items():
        outcome = outcomes.pop(str(pinned_logs / path), None)
        assert bool(outcome) == bool(expected["right"]), path
        for split, right in expected["right"].items():
            (row,) = rows.filter(result=outcome.result, name=outcome.name, split=split).rows(named=True)
            assert row["n"] == right["rows"]
            assert right["hits"][0] <= round(row["new"] * row["n"]) <= right["hits"][1], path
            assert outcome.published_matches == (None if "predict-only" in path else "old"), path
    assert outcomes == {}


@pytest.mark.parametrize(
    ("ours", "theirs", "rows"),
    [
        (QWEN, "vlmevalkit/xlsx/Qwen2.5-VL-7B-Instruct-native", 3),
        ("lmms-eval/current/llava-hf__llava-1.5-7b-hf", "vlmevalkit/xlsx/llava-1.5-7b-hf", 1),
    ],
)
def test_two_harnesses_logs_of_the_same_answers_differ_by_nothing(pinned_logs, ours, theirs, rows):
    paired = vlm_rescore.open_store(runs_root=pinned_logs).compare(baseline=theirs, run=ours).filter(run=ours)
    assert paired.select("n", "delta", "gained", "lost").rows() == [(300, 0, 0, 0)] * rows


def test_a_log_is_explained_listed_drawn_and_reported(pinned_logs, tmp_path):
    where = "--runs-root", pinned_logs
    assert "qwen2.5-vl" in cli("explain", QWEN, *where)
    (wrong, *_) = cli("examples", QWEN, *where, "--only", "wrong", "--benchmark", "refcocog*", "--format", "json").json
    shown = cli(
        "show", QWEN, *where, "--benchmark", "refcocog*", "--example-id", wrong["id"], "--out", tmp_path / "a.png"
    )
    assert f"IoU {wrong['iou']:.3f}" in shown.out.partition("now:")[2]
    assert cli("report", *where, "--out", tmp_path / "report.html").code == 0
    assert "RefCOCO val n=300" in cli("table", *where)


def test_a_log_that_was_cut_or_appended_to(logs):
    log = logs / LLAVA_LOG
    whole = log.read_bytes()
    log.write_bytes(whole * 2)
    assert vlm_rescore.score("refcoco", log).summary == {"accuracy__refcoco_testA": 165 / 300}
    changed = [json.loads(line) | {"filtered_resps": "[0.1, 0.1, 0.2, 0.2]"} for line in whole.splitlines()[:9]]
    for damaged in (
        whole[:-200],
        b"\n".join(whole.splitlines()[:250]),
        whole + "\n".join(map(json.dumps, changed)).encode(),
    ):
        log.write_bytes(damaged)
        with pytest.raises(vlm_rescore.Refusal, match=log.name):
            vlm_rescore.score("refcoco", log)


def test_a_sheet_that_was_saved_again(logs):
    sheet = logs / SHEET
    table = pl.read_excel(sheet)
    table.sort("question").select(reversed(table.columns)).write_excel(sheet)
    expected = {"accuracy__refcoco_testA": 165 / 300, "accuracy__refcocog_test": 41 / 100}
    assert vlm_rescore.score("refcoco", sheet, **AS_LLAVA).summary == expected
    table.head(350).write_excel(sheet)  # as after saving with a filter on
    with pytest.raises(vlm_rescore.Refusal, match="50 rows of refcocog_test"):
        vlm_rescore.score("refcoco", sheet, **AS_LLAVA)


def test_a_sheet_has_the_limits_of_any_zip_and_no_pickle_is_loaded(tmp_path):
    sheet = put(tmp_path / "model/T20260101-000000/model_RefCOCO.xlsx", b"")
    with zipfile.ZipFile(sheet, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(2**28 + 2**24))
    put(tmp_path / "other/other_RefCOCO.pkl", b"cos\nabort\n(tR.")
    done = run(tmp_path)
    assert (done.code, done.causes) == (1, ["zip expands too far"])
    assert done.noted(PickleNotLoaded)


def test_the_real_dumps(shared):
    qwen = vlm_rescore.score("boxes", shared / "data/dumps/rec_results_refcoco_val.json.gz", answers="qwen2.5-vl")
    assert qwen.summary["accuracy"] == 0.8685
    dump = shared / "data/dumps/rq1_qwen2vl_results.json.gz"
    refused = cli("score", "boxes", dump)
    assert (refused.code, "--column" in refused, "conditions.clean.predicted_bbox" in refused) == (1, True, True)
    boxes = vlm_rescore.score("boxes", dump, column={"model_output": "conditions.clean.predicted_bbox"})
    assert [round(value, 4) for key, value in boxes.image_space.items() if key.startswith("mean_iou")] == [0.5886]


def test_pinned_dumps_are_results_of_every_later_run(shared, tmp_path):
    for name in ("seed-1", "seed-2"):
        (tmp_path / name).mkdir()
        shutil.copy(shared / "data/dumps/rec_results_refcoco_val.json.gz", tmp_path / name)
    assert cli("pin", tmp_path, "--files", "rec_results_*", "--answers", "qwen2.5-vl").code == 0
    assert run(tmp_path).states == {"scored": 2}
    rows = vlm_rescore.open_store(runs_root=tmp_path).compare(metric="accuracy")
    assert rows.select("run", pl.col("new").round(4), "split").rows() == [
        (name, 0.8685, "refcoco_val") for name in ("seed-1", "seed-2")
    ]
    assert run(tmp_path).states == {"current": 2}
