"""A stranger's folder, with no flags: finding dumps, joining shards, and working out how they are read."""

import json
import subprocess
import sys

import pytest

import vlm_rescore
from lab import cli, get, put, snapshot
from simulated_dumps import box_rows, put_lines
from vlm_rescore.core.warnings.decoding import AnswersContradictName
from vlm_rescore.core.warnings.examples import SizesUnknown
from vlm_rescore.storage.location import Location

ROWS = box_rows()


def run(root, *more):
    return cli("run", "--runs-root", root, "--no-prefect", "--workers", 1, *more)


def figures(root):

    rows = vlm_rescore.open_store(runs_root=root).compare(metric="accuracy").to_dicts()
    return {(row["run"], row["name"]): (row["n"], round(row["new"], 3)) for row in rows if row["state"] != "vanished"}


def renamed(rows, **names):
    return [{names.get(key, key): value for key, value in row.items()} for row in rows]


@pytest.mark.parametrize("seed", [0, 1])
def test_every_case_gives_its_right_result(shared, tmp_path, monkeypatch, seed):
    subprocess.run([sys.executable, shared / "tools/make_dumps.py", tmp_path, "--seed", str(seed)], check=True)
    monkeypatch.chdir(tmp_path)
    for name, right in get(tmp_path / "expected.json").items():
        done = cli("score", name, *right["flags"], "--format", "json")
        if right.get("refused"):
            assert (done.json["kind"], cli("score", "boxes", name).causes) == ("boxes", ["several true boxes"])
            continue
        assert (done.json["audit"]["verdict"] == "confirmed") == right.get("confirmed", True), name
        assert right["accuracy"] in (None, pytest.approx(done.json["summary"]["accuracy"])), name
        assert done.json["decided_by"] == ("flag" if "--answers" in right["flags"] else "inferred"), name
    assert "about 2" in cli("score", "some-answers-y-first.jsonl", "--answers", "qwen3-vl")
    states = {outcome.name: outcome.state for outcome in run(tmp_path).batch}
    assert (states["plain.jsonl"], states["training-data.jsonl"], "expected.json" in states) == (
        "scored",
        "skipped",
        False,
    )


@pytest.mark.parametrize(
    ("file", "accuracy", "decided_by"),
    [
        ("dumps/rec_results_refcoco_val.json.gz", 0.8685, "inferred"),
        ("real-runs/qwen2.5-vl-3b.csv.gz", 0.882, "name"),
        ("real-runs/llava-1.5-7b-padded.csv.gz", 0.68, "name"),
    ],
)
def test_real_files_need_no_flag(shared, file, accuracy, decided_by):
    score = vlm_rescore.score(shared / "data" / file)
    assert (score.summary["accuracy"], score.decided_by) == (pytest.approx(accuracy, abs=1e-4), decided_by)


def test_a_weak_real_model_is_not_flattered(shared):
    dump, column = (
        shared / "data/dumps/rq1_qwen2vl_results.json.gz",
        "model_output=conditions.thermal_0.5.predicted_bbox",
    )
    assert cli("score", dump).causes == ["wrong columns"]
    score = vlm_rescore.score(dump, column=column)
    assert (round(score.summary["accuracy"], 4), score.audit.best_answers) == (0.1375, "pixels,xywh")


def test_only_dumps_are_found_and_an_idle_night_opens_nothing(tmp_path, monkeypatch):
    put_lines(tmp_path / "a/refcoco_val.jsonl", ROWS)
    put_lines(
        tmp_path / "a/annotations.jsonl",
        [{"image": "a.jpg", "bbox": [n, 2, 3, 4], "solution": [n, 2, 9, 9]} for n in range(9)],
    )
    put_lines(tmp_path / "a/captions.jsonl", [{"bbox": [n, 2, 3, 4], "prediction": f"a red mug {n}"} for n in range(9)])
    put(tmp_path / "a/state.json", {"log_history": [{"step": n, "loss": 0.5} for n in range(9)]})
    put(tmp_path / "a/garbled.json", b"\xff\x00{{")
    put_lines(
        tmp_path / "b/two.jsonl",
        [
            row | {"response": f"At {row['response']}", "response_b": f"At [1, 2, 30, {n}]"}
            for n, row in enumerate(ROWS)
        ],
    )
    before = snapshot(tmp_path)
    planned = run(tmp_path, "--dry-run")
    assert (
        "answer=response (text, by name and content), ground truth=gt_bbox" in planned
        and "qwen3-vl answers, inferred" in planned
    )
    assert snapshot(tmp_path) == before
    done = run(tmp_path)
    assert (done.code, done.states, done.causes, done.batch.warnings) == (
        0,
        {"scored": 1, "skipped": 1},
        ["wrong columns"],
        (),
    )
    put(tmp_path / "a/ours.csv", cli("examples", "a", "--runs-root", tmp_path, "--format", "csv").out.encode())
    assert run(tmp_path).states == {"current": 1, "skipped": 1}
    opened, retrying = [], Location.retrying
    monkeypatch.setattr(
        Location, "retrying", lambda at, verb, action: opened.append((verb, at.path)) or retrying(at, verb, action)
    )
    assert run(tmp_path).states == {"current": 1, "skipped": 1}
    assert [path for verb, path in opened if verb == "read" and ".vlm-rescore" not in path] == []


def test_a_dump_that_is_cut_off_or_cannot_be_saved_fails_the_batch_and_takes_no_neighbours_file(lab):
    folder = lab.add("run", "resize-naive")
    assert lab.run().code == 0
    put_lines(folder / "extra.jsonl", ROWS)
    put_lines(lab.runs / "taken/preds.jsonl", ROWS), put(lab.runs / "taken/metrics_v2.json", {"mine": 1})
    put(lab.runs / "cut/preds.json", json.dumps(ROWS).encode()[:-500])
    done = lab.run()
    assert (done.code, done.states) == (1, {"current": 1, "scored": 1, "blocked": 2})
    assert "stale" not in get(folder / "metrics_v2.json")
    assert get(lab.runs / "taken/metrics_v2.json") == {"mine": 1}


def test_excluded_folders_are_left_alone(tmp_path):
    for name in ("kept", "debug-1", "deep/scratch"):
        put_lines(tmp_path / name / "preds.jsonl", ROWS)
    assert [outcome.run for outcome in run(tmp_path, "--exclude", "debug-*", "deep/scratch/").batch] == ["kept"]
    assert [file.parent.name for file in tmp_path.rglob("metrics_v2.json")] == ["kept"]
    assert run(tmp_path).states == {"current": 1, "scored": 2}
    assert run(tmp_path, "--exclude", "debug-*").states == {"current": 2}


def test_shards_are_joined_and_other_files_are_not(tmp_path):
    weak = box_rows(right=0.4)
    for rank in range(3):
        put_lines(tmp_path / f"two/rank{rank}_good.jsonl", ROWS[rank::3])
        put_lines(tmp_path / f"two/rank{rank}_weak.jsonl", weak[rank::3])
    put_lines(tmp_path / "same/prompt1.jsonl", ROWS)
    put_lines(
        tmp_path / "same/prompt2.jsonl", [row | {"expression": f"Find {row['expression']}"} for row in weak[::-1]]
    )
    put_lines(tmp_path / "splits/refcoco_1.jsonl", ROWS)
    put_lines(tmp_path / "splits/refcoco_2.jsonl", box_rows(split="refcoco_testA"))
    assert run(tmp_path).code == 0
    assert figures(tmp_path) == {
        ("two", "rank+_good.jsonl"): (150, 0.8),
        ("two", "rank+_weak.jsonl"): (150, 0.4),
        ("same", "prompt1.jsonl"): (150, 0.8),
        ("same", "prompt2.jsonl"): (150, 0.4),
        ("splits", "refcoco_1.jsonl"): (150, 0.8),
        ("splits", "refcoco_2.jsonl"): (150, 0.8),
    }
    assert "refcoco_testA: accuracy" in cli("compare", "--runs-root", tmp_path)
    assert cli("score", tmp_path / "two").causes == ["not one result"]


def test_an_inferred_decoding_is_marked_until_it_is_accepted(tmp_path):
    for rank in range(2):
        put_lines(tmp_path / f"ours/refcoco_val_{rank}.jsonl", ROWS[rank::2])
    assert vlm_rescore.score(tmp_path / "ours").rows.height == 150
    assert "qwen3-vl answers, inferred from the answers" in run(tmp_path)
    store, before = ("--runs-root", tmp_path), figures(tmp_path)
    assert "ours [inferred; partial]" in cli("compare", *store) and "§" in cli("table", *store).out
    assert cli("pin", "--accept", *store).code == 0
    (outcome,) = run(tmp_path).batch
    assert (outcome.decided_by, outcome.dataset, figures(tmp_path)) == ("pin", "refcoco_val", before)
    assert "inferred" not in cli("compare", *store)


def test_pinned_dumps_are_grouped_like_any_others(tmp_path):
    for rank in range(2):
        put_lines(tmp_path / f"ours/part{rank}.jsonl", ROWS[rank::2])
    put(tmp_path / "rescore_pin.json", {"files": {"part*": {"answers": "qwen3-vl", "as_found": True}}})
    assert [(outcome.name, outcome.dataset) for outcome in run(tmp_path).batch] == [("part+.jsonl", "boxes")]


def test_a_name_holds_unless_the_answers_contradict_it_and_a_flag_always_does(tmp_path):
    as_named = cli("score", put_lines(tmp_path / "InternVL3-8B/preds.jsonl", ROWS[:8]), "--format", "json").json
    assert (as_named["answers"], as_named["decided_by"]) == ("internvl", "name")
    misnamed = put_lines(tmp_path / "qwen2.5-vl-sft/preds.jsonl", ROWS)
    done = cli("score", misnamed, "--format", "json")
    assert (done.json["summary"]["accuracy"], done.json["decided_by"]) == (0.8, "inferred")
    assert done.noted(AnswersContradictName)
    declared = vlm_rescore.score(misnamed, answers="pixels")
    assert (declared.answers, declared.audit.verdict) == ("pixels", "suspect")
    assert cli("score", put_lines(tmp_path / "few.jsonl", ROWS[:8])).causes == ["unknown decoding"]


def test_a_runs_checkpoints_are_judged_together(tmp_path):
    put_lines(tmp_path / "ours-checkpoint-10/preds.jsonl", box_rows(right=0.04))
    assert run(tmp_path).states == {"skipped": 1}
    for step in (20, 30):
        put_lines(tmp_path / f"ours-checkpoint-{step}/preds.jsonl", box_rows(seed=step))
    assert [(outcome.step, outcome.answers) for outcome in run(tmp_path).batch] == [
        (n, "qwen3-vl") for n in (10, 20, 30)
    ]
    assert figures(tmp_path)["ours-checkpoint-10", "preds.jsonl"] == (150, 0.04)
    assert run(tmp_path, "--try-one", "ours-checkpoint-10").states == {"current": 1}
    assert run(tmp_path).states == {"current": 3}


def test_a_files_own_marks_are_old_and_each_difference_has_a_cause(tmp_path):
    rows = []
    for number, row in enumerate(ROWS):
        was_read, is_right = number % 2, json.loads(row["response"])[2] > 30
        rows.append(
            row
            | {
                "parsed": json.loads(row["response"]) if was_read else [0, 0, 0, 0],
                "correct": int(was_read and is_right),
            }
        )
    marked = sum(row["correct"] for row in rows)
    put(tmp_path / "ours/refcoco_val.json", {"accuracy": round(100 * marked / 150, 2), "results": rows})
    done = run(tmp_path)
    assert "Reported scores: 1 result reports a score that is wrong by a point or more." in done
    (row,) = cli("compare", "--runs-root", tmp_path, "--metric", "accuracy", "--format", "json").json
    assert (row["published"], row["old"], row["new"]) == pytest.approx((marked / 150, marked / 150, 0.8))
    assert f"script could not read the answer ({120 - marked} rows now right)" in cli(
        "explain", "ours", "--runs-root", tmp_path
    )


def test_marks_that_are_lost_for_no_cause_withhold_confirmed(tmp_path):
    file = put_lines(tmp_path / "preds.jsonl", [row | {"correct": True} for row in ROWS])
    score = vlm_rescore.score(file, answers="qwen3-vl")
    assert (score.audit.verdict, [(found.cause, found.lost) for found in score.disagreements]) == (
        "inconclusive",
        [("unexplained", 30)],
    )


@pytest.mark.parametrize(
    "changed",
    [
        lambda row: {
            "meta": {"file": row["image"]},
            "gold": row["gt_bbox"],
            "llm_says": f"It is at {row['response']}.",
        },
        lambda row: row | {"response": [row["response"]], "pred_box": [1, 2, 3, 4]},
        lambda row: row | {"gt_bbox": dict(zip(("x1", "y1", "x2", "y2"), row["gt_bbox"], strict=True))},
        lambda row: row | {"gt_bbox": f"<answer>{row['gt_bbox']}</answer>"},
        lambda row: row | {"output": str(row["gt_bbox"])},
        lambda row: (
            row | {"response": None, "final_box": json.loads(row["response"]), "steps": [{"raw": [1, 2, 3, 4]}] * 2}
        ),
    ],
)
def test_fields_are_told_by_their_content(tmp_path, changed):
    assert vlm_rescore.score(put_lines(tmp_path / "preds.json", map(changed, ROWS))).summary["accuracy"] == 0.8


def test_sizes_that_cancel_out_are_not_demanded(tmp_path):
    in_pixels = [
        row | {"image": str(n), "gt_bbox": [edge + 0.3 for edge in row["gt_bbox"]]}
        for n, row in enumerate(box_rows(scale=None))
    ]
    file = put_lines(tmp_path / "preds.jsonl", in_pixels)
    done = cli("score", file, "--format", "json")
    assert (done.json["summary"]["accuracy"], bool(done.noted(SizesUnknown))) == (0.8, True)
    assert cli("score", file, "--answers", "qwen2.5-vl").causes == ["no image size"]
    fractions = [{"gt_xyxy": [0.1, 0.1, 0.5, 0.5 + n / 99], "response": f"[100, 100, 500, {n * 30}]"} for n in (1, 20)]
    assert vlm_rescore.score(put_lines(tmp_path / "few.jsonl", fractions), answers=1000).summary["accuracy"] == 0.5


def test_a_truth_table_is_joined_by_its_key_or_not_at_all(tmp_path):
    truth = put_lines(
        tmp_path / "truth.jsonl",
        [{"key": n, "image": row["image"], "gt": row["gt_bbox"]} for n, row in enumerate(ROWS)],
    )
    answers = [{"key": n, "response": row["response"]} for n, row in enumerate(ROWS)][::-1]
    assert vlm_rescore.score(put_lines(tmp_path / "a.jsonl", answers), truth=truth).summary["accuracy"] == 0.8
    assert cli("score", put_lines(tmp_path / "b.jsonl", renamed(answers, key="n")), "--truth", truth).causes == [
        "unknown ids"
    ]


def test_captions_are_named_as_such(tmp_path):
    file = put_lines(tmp_path / "captions.jsonl", [row | {"response": "a red mug"} for row in ROWS])
    assert cli("score", "boxes", file).causes == ["no coordinates"]
