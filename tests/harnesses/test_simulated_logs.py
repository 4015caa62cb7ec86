"""Simulated logs of models that the real ones lack. Their answers are exact, in each model's own frame and syntax."""

import shutil

import polars as pl
import pytest

import vlm_rescore
from lab import cli, editing, in_frame, put, summary_of
from simulated_dumps import click_rows
from simulated_logs import OBJECTS, lmms_eval_log, qwen_pixels, scaled, vlmevalkit_file, y_first
from vlm_rescore.core.warnings.comparison import SameAnswers
from vlm_rescore.core.warnings.decoding import AnswersContradictName, CallsFailed
from vlm_rescore.core.warnings.examples import PartialRun, RowsOutsideSplit
from vlm_rescore.datasets import splits


def assert_exact(file):
    scored = vlm_rescore.score("refcoco", file)
    assert (scored.image_space["accuracy@0.9__refcoco_val"], scored.audit.verdict) == (1, "confirmed")
    assert scored.localization.decision.decided_by == "log"


@pytest.mark.parametrize(
    ("model", "arguments", "answer"),
    [
        ("qwen2_5_vl", "pretrained=Qwen/Qwen2.5-VL-3B-Instruct", lambda b, s: qwen_pixels(b, s, 200_704, 1_605_632)),
        ("qwen2_5_vl", "min_pixels=3136, max_pixels=100352", lambda b, s: qwen_pixels(b, s, 3136, 100_352)),
        ("qwen2_vl", "", lambda b, _: "({},{}),({},{})".format(*scaled(b))),
        ("internvl3", "", lambda b, _: f"<ref>it</ref><box>[{scaled(b)}]</box>"),
        ("llava", "pretrained=liuhaotian/llava-v1.5-13b", lambda b, s: in_frame(b, s, "letterbox")),
        ("gemini_api", "", lambda b, _: {"box_2d": y_first(scaled(b))}),
        ("vllm", "model=Qwen/Qwen3-VL-8B-Instruct", lambda b, _: scaled(b)),
        ("vllm", "model=/hub/models--Qwen--Qwen3.5-27B/snapshots/0c35/", lambda b, _: scaled(b)),
        ("qwen3_5", "", lambda b, _: scaled(b)),
        ("openai", "model_version=doubao-seed-1-6-250615", lambda b, _: "<bbox>{} {} {} {}</bbox>".format(*scaled(b))),
        ("sglang", "model=zai-org/GLM-4.6V-Flash", lambda b, _: scaled(b)),
    ],
)
def test_an_lmms_eval_log_gives_the_decoding(tmp_path, model, arguments, answer):
    assert_exact(lmms_eval_log(tmp_path, [answer(*each) for each in OBJECTS], model, arguments))


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        ("Qwen2.5-VL-72B-Instruct", lambda b, s: qwen_pixels(b, s, 1_003_520, 12_845_056)),
        ("MiMo-VL-7B-RL", lambda b, s: qwen_pixels(b, s, 1_003_520, 12_845_056)),
        ("Gemini-3.1-Pro-Preview", lambda b, _: {"box_2d": y_first(scaled(b))}),
        ("GLM4_1VThinking-9b", lambda b, _: scaled(b)),
        ("Kimi-VL-A3B-Instruct", lambda b, _: {"bbox_2d": b}),
        ("Ovis2.5-9B", lambda b, _: "<box>({:.3f},{:.3f}),({:.3f},{:.3f})</box>".format(*b)),
        ("llava_v1.5_7b", lambda b, s: in_frame(b, s, "letterbox")),
        ("paligemma-3b-mix-448", lambda b, _: "".join(f"<loc{n:04}>" for n in y_first(scaled(b, 1023)))),
        ("deepseek_vl2_small", lambda b, _: f"<|det|>[{scaled(b, 999)}]<|/det|>"),
        ("GLM4_5V", lambda b, _: f"<think>[1, 2, 3, 4]?</think><|begin_of_box|>{scaled(b)}<|end_of_box|>"),
    ],
)
def test_a_vlmevalkit_log_gives_the_decoding(tmp_path, model, answer):
    assert_exact(vlmevalkit_file(tmp_path, [answer(*each) for each in OBJECTS], model))


def test_what_a_log_cannot_tell_is_inferred_and_can_be_pinned(tmp_path):
    served = [qwen_pixels(*each, 1_003_520, 12_845_056) for each in OBJECTS]
    lmms_eval_log(tmp_path / "served", served, "vllm", "model=Qwen/Qwen2.5-VL-7B-Instruct,max_pixels=1000")
    lmms_eval_log(tmp_path / "next", [in_frame(*each, "letterbox") for each in OBJECTS], "llava_onevision")
    batch = vlm_rescore.run(tmp_path, no_prefect=True)
    assert (batch.ok, [outcome.decided_by for outcome in batch]) == (True, ["inferred"] * 2)
    cli("pin", "--accept", "--runs-root", tmp_path)
    assert [outcome.decided_by for outcome in vlm_rescore.run(tmp_path, no_prefect=True)] == ["pin"] * 2
    assert vlm_rescore.open_store(runs_root=tmp_path).compare(metric="accuracy@0.9*")["new"].to_list() == [1, 1]


def test_rows_outside_the_split_are_left_out_with_a_warning(tmp_path):
    inside, outside = [box for box, _ in OBJECTS[:40]], [[0.1, 0.1, 0.5 + n / 997, 0.5] for n in range(10)]
    answers = [*map(scaled, inside[:30]), *["none"] * 10, *outside]
    scored = vlm_rescore.score("refcoco", lmms_eval_log(tmp_path, answers, "qwen3_vl", "", inside + outside, 10 / 50))
    assert (scored.summary, scored.published_matches) == ({"accuracy__refcoco_val": 30 / 40}, "old")
    assert RowsOutsideSplit("refcoco_val", 10, 50) in cli("score", "refcoco", tmp_path).warnings


def test_other_data_takes_its_sizes_from_annotations(tmp_path):
    rows = [{"image_id": 7, "response": f"[{x}, 20, 100, 60]", "gt_xyxy": [0.1, 0.2, 0.5, 0.6]} for x in (20, 90)]
    dump = put(tmp_path / "dump.json", {"outputs": rows})
    truth = put(tmp_path / "coco.json", {"images": [{"id": 7, "width": 200, "height": 100}]})
    assert "--truth" in cli("score", "boxes", dump, "--answers", "pixels")
    scored = vlm_rescore.score("boxes", dump, truth=truth, answers="pixels")
    assert scored.summary == {"accuracy": 0.5, "mean_iou": 9 / 16}


def test_a_subset_typed_in_another_case_is_the_same(tmp_path):
    row = {"width": 100, "height": 100, "gt_xyxy": [10, 10, 50, 50], "response": "[0.1, 0.1, 0.5, 0.6]"}
    dump = put(tmp_path / "dump.json", [row | {"subset": name} for name in ("RefCOCOg", "REFCOCOG", "RefCOCOg")])
    assert vlm_rescore.score(dump, answers=1).summary.keys() == {"accuracy", "accuracy__RefCOCOg", "mean_iou"}


def test_an_empty_log_is_refused(tmp_path):
    with pytest.raises(vlm_rescore.Refusal, match="it has 0 rows"):
        vlm_rescore.score("refcoco", put(tmp_path / "20260101_000000_samples_refcoco_bbox_rec_val.jsonl", b""))


@pytest.mark.parametrize(("decimals", "own_ids"), [(2, False), (9, True)])
def test_a_bare_image_id_may_be_cocos_or_the_labs_own(tmp_path, decimals, own_ids):
    ids = range(len(OBJECTS)) if own_ids else splits.objects().filter(split="refcoco_val")["image_id"][::30]
    rows = [
        {"image_id": image, "gt": [round(edge, decimals) for edge in box], "pred": box}
        for image, (box, _) in zip(ids, OBJECTS, strict=True)
    ]
    scored = vlm_rescore.score("boxes", put(tmp_path / "refcoco_val.json", rows), answers=1)
    assert scored.summary == pytest.approx({"accuracy": 1, "mean_iou": 1})


@pytest.mark.parametrize("rows", [8, len(OBJECTS)])
def test_answers_that_obey_the_prompt_win_over_the_models_name(tmp_path, rows):
    boxes = [box for box, _ in OBJECTS[:rows]]
    log = lmms_eval_log(tmp_path, [[round(edge, 3) for edge in box] for box in boxes], "qwen2_5_vl", boxes=boxes)
    done = cli("score", "refcoco", log, "--format", "json")
    assert (done.json["summary"], len(done.noted(AnswersContradictName))) == ({"accuracy__refcoco_val": 1}, 1)
    assert summary_of("refcoco", log, "--answers", "qwen2.5-vl") == {"accuracy__refcoco_val": 0}


def seen_by_qwen(size, *limits):
    for least, most in limits:
        size = qwen_pixels([0, 0, 1, 1], size, least, most)["bbox_2d"][2:]
    return size


@pytest.mark.parametrize(
    ("config", "twice"),
    [
        ({}, True),
        ({}, False),
        ({"resolved_cli_args": {"force_simple": False}}, True),
        ({"resolved_cli_args": {"force_simple": True}}, False),
        ({"model_backend": "lmms_eval.models.chat.qwen2_5_vl.Qwen2_5_VL (chat)"}, True),
    ],
)
def test_qwen_is_resized_as_often_as_the_log_or_else_the_answers_say(tmp_path, config, twice):
    limits = [(3136, 12_845_056), (3136, 200_704)] if twice else [(3136, 200_704)]
    answers = [
        [edge * side for edge, side in zip(box, seen_by_qwen(size, *limits) * 2, strict=True)] for box, size in OBJECTS
    ]
    log = lmms_eval_log(tmp_path, answers, "qwen2_5_vl", "min_pixels=3136,max_pixels=200704", config=config)
    assert vlm_rescore.score("refcoco", log).image_space["mean_iou__refcoco_val"] == pytest.approx(1)


@pytest.mark.parametrize(
    "failure", ["Failed to obtain answer via API. ", "[LMMS_EVAL_REQUEST_FAILED after 5 retries] [1, 2, 300, 400]"]
)
def test_failed_calls_are_counted_apart(tmp_path, failure):
    answers = [failure if row % 10 == 0 else scaled(box) for row, (box, _) in enumerate(OBJECTS)]
    done = cli("score", "refcoco", lmms_eval_log(tmp_path, answers, "qwen3_vl"), "--format", "json")
    failed = answers.count(failure)
    assert (done.json["invalid_reasons"], done.json["audit"]["verdict"]) == ({"failed call": failed}, "inconclusive")
    assert CallsFailed(failed, len(OBJECTS), 1) in done.warnings


def test_a_served_model_does_not_get_vlmevalkits_own_limits(tmp_path):
    answers = [qwen_pixels(box, size, 3136, 12_845_056) for box, size in OBJECTS[:10]]
    log = vlmevalkit_file(tmp_path, answers, "Qwen2.5-VL-7B-Instruct")
    put(log.with_name("status.json"), {"argv": ["run.py", "--base-url", "http://127.0.0.1:8000/v1"]})
    assert cli("score", "refcoco", log).causes == ["unknown model"]


def test_a_run_with_an_offset_is_partial_and_not_incomplete(tmp_path):
    boxes = [box for box, _ in OBJECTS[:30]]
    log = lmms_eval_log(tmp_path, map(scaled, boxes), "qwen3_vl", boxes=boxes, original=50, config={"offset": 20})
    with editing(next(tmp_path.glob("*_results.json"))) as results:
        results["n-samples"]["refcoco_bbox_rec_val"]["effective"] = 50
    assert PartialRun(30, 50) in cli("score", "refcoco", log).warnings
    log.write_text("\n".join(log.read_text().splitlines()[:29]))
    assert cli("score", "refcoco", log).causes == ["incomplete log"]


def test_two_evaluations_in_one_folder_go_by_their_labels(lab):
    for stamp, missed in (("20260101_000000", 0), ("20260102_000000", 30)):
        answers = ["none" if row < missed else scaled(box) for row, (box, _) in enumerate(OBJECTS)]
        lmms_eval_log(lab.runs / "model", answers, "qwen3_vl", stamp=stamp)
    lab.run()
    assert cli("compare", "--store", lab.store, "--baseline", "model").code == 2
    label = "model (20260101_000000)"
    assert label in cli("compare", "--store", lab.store)
    assert [row["lost"] for row in lab.compare("--baseline", label)] == [0, 30]
    assert (
        len(
            cli(
                "examples", "model (20260102_000000)", "--against", label, "--store", lab.store, "--format", "json"
            ).json
        )
        == 30
    )


def test_a_reused_evaluation_is_ranked_once(lab):
    first = vlmevalkit_file(lab.runs, [scaled(box) for box, _ in OBJECTS], "Qwen3-VL-8B")
    vlmevalkit_file(lab.runs, ["none"] * len(OBJECTS), "Qwen3-VL-2B")
    copy = shutil.copytree(first.parent, first.parent.with_name("T20260102-000000"))
    lab.run()
    assert [(row["run"], row["rank_new"]) for row in lab.compare()] == [("Qwen3-VL-8B", 1), ("Qwen3-VL-2B", 2)]
    assert copy.name in cli("compare", "--store", lab.store).noted(SameAnswers)[0].result


def test_two_models_clicks_in_one_folder_are_both_stored(tmp_path):
    rows = click_rows()  # Every fifth is a miss.
    for model, kept in (("Qwen3-VL-2B-Instruct", 100), ("Qwen3-VL-8B-Instruct", 200)):
        table = {
            "index": range(kept),
            "image_path": [row["img_filename"] for row in rows[:kept]],
            "question": [f"open {number}" for number in range(kept)],
            "bbox": [str(row["bbox"]) for row in rows[:kept]],
            "prediction": [row["response"] for row in rows[:kept]],
        }
        put(tmp_path / f"run/{model}_ScreenSpot_v2_Mobile.tsv", pl.DataFrame(table).write_csv(separator="\t").encode())
    assert cli("run", "--runs-root", tmp_path, "--no-prefect").states == {"scored": 2}
    stored = vlm_rescore.open_store(tmp_path).compare(metric="accuracy")
    assert sorted(stored.select("n", "new").rows()) == [(100, 0.8), (200, 0.8)]
    assert len(list((tmp_path / "run").glob("metrics_v2*"))) == 2
