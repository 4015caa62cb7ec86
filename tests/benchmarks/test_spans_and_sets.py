"""Dumps of time spans and of sets of boxes, from their files to a paper's tables and figures."""

import base64
import json
import math
import re
import shutil
import zlib
from statistics import fmean

import pytest
from PIL import Image, ImageColor

import vlm_rescore
from lab import cli, get, put
from simulated_dumps import box_rows, put_lines
from simulated_lists import UNITS, set_rows, span_iou, span_rows
from vlm_rescore.reports import drawings

SPANS, IOUS = span_rows()
SETS, SET_SCORES, SET_HITS = set_rows()


def recall(ious, least=0.5):
    return pytest.approx(fmean(iou >= least for iou in ious), abs=0.004)


def accuracies(root):
    batch = vlm_rescore.run(root, no_prefect=True, workers=1)
    rows = vlm_rescore.open_store(root / ".vlm-rescore").compare(metric="accuracy").to_dicts()
    return {outcome.kind for outcome in batch}, sorted(row["new"] for row in rows if row["metric"] == "accuracy")


def test_real_files_need_no_flag(shared, tmp_path):
    root = shutil.copytree(shared / "data/spans-and-sets", tmp_path / "runs", copy_function=shutil.copyfile)
    for folder in (root, *filter(lambda path: path.is_dir(), root.iterdir())):
        folder.chmod(0o755)
    assert vlm_rescore.run(root, no_prefect=True, workers=1).ok
    for name, expected in get(root / "expected.json").items():
        found = [get(file)["summary"] for file in (root / name).parent.glob("metrics_v2*.json")]
        found, right = (sorted(own, key=lambda scores: scores["accuracy"]) for own in (found, expected["results"]))
        assert len(found) == len(right), name
        for ours, theirs in zip(found, right, strict=True):
            assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=0.0004), name


@pytest.mark.parametrize("units", UNITS)
def test_the_units_of_spans_are_inferred(units):
    rows, ious = span_rows(1, units)
    score = vlm_rescore.score(rows)
    assert (score.benchmark, score.decided_by, score.audit.verdict) == ("spans", "inferred", "confirmed")
    assert (score.summary["accuracy"], score.summary["accuracy@0.7"]) == (recall(ious), recall(ious, 0.7))
    assert score.summary["mean_iou"] == pytest.approx(fmean(ious))
    assert "union_iou" not in score.summary


def test_the_audit_rejects_the_wrong_unit_and_a_shifted_clip():
    audit = vlm_rescore.score(span_rows(1, "100")[0], answers="seconds").audit
    assert (audit.verdict, audit.best_answers) == ("suspect", "100")
    audit = vlm_rescore.score(span_rows(1, shift=30)[0], answers="seconds").audit
    assert (audit.verdict, "systematically off" in audit.reason) == ("suspect", True)


@pytest.mark.parametrize("seed", range(4))
def test_a_weak_model_with_short_answers_is_not_stretched_to_a_better_score(seed):
    rows, _ = span_rows(seed, skill=0.3)
    rows = [row | {"output": "From 0 to 4."} if place % 4 else row for place, row in enumerate(rows)]
    score = vlm_rescore.score(rows, answers="seconds")
    assert score.audit.verdict != "suspect"


def test_videos_with_different_frame_rates_are_not_scored_at_one():
    rows, _ = span_rows(1, "25 fps", skill=0.9)
    for row in rows[::3]:
        row["output"] = str([round(30 * time) for time in row["gt"]])
    with pytest.raises(vlm_rescore.Refusal):
        vlm_rescore.score(rows)


def test_a_few_spans_are_in_seconds():
    assert vlm_rescore.score(SPANS[:15]).summary["accuracy"] == recall(IOUS[:15])


@pytest.mark.parametrize(
    "layout",
    [
        lambda row: {"timestamps": row["gt"], "response": row["output"], "vid": row["video"][:-4]},
        lambda row: {"gt_start": row["gt"][0], "gt_end": row["gt"][1], "response": row["output"]},
        lambda row: {
            "solution": "From {} to {} s".format(*row["gt"]),
            "response": row["output"],
            "video": row["video"],
        },
        lambda row: {"gt": [{"start": row["gt"][0], "end": row["gt"][1]}], "response": row["output"]},
        lambda row: {**row, "duration": 1.7},
        lambda row: {**row, "gt": [time / row["duration"] for time in row["gt"]]},
    ],
)
def test_layouts_of_spans(layout):
    score = vlm_rescore.score(list(map(layout, SPANS)))
    assert (score.benchmark, score.summary["accuracy"]) == ("spans", recall(IOUS))


def test_a_line_of_totals_is_no_example():
    totals = {"video": "Total", "duration": 9000, "gt": [2000, 4000]}
    assert vlm_rescore.score([*SPANS, totals]).rows.height == len(SPANS)


def test_a_runs_frame_and_its_models_name_do_not_apply_to_spans(tmp_path):
    put(tmp_path / "qwen3-vl/config.json", {"image_resize_strategy": "letterbox"})
    put_lines(tmp_path / "qwen3-vl/answers.jsonl", SPANS)
    assert accuracies(tmp_path) == ({"span"}, [recall(IOUS)])
    assert cli("score", tmp_path / "qwen3-vl/answers.jsonl", "--answers", "qwen3-vl").causes == ["unknown decoding"]
    assert "score spans" in cli("score", "points", tmp_path / "qwen3-vl/answers.jsonl")


def test_boxes_on_the_frames_of_a_video_are_boxes():
    rows = [row | {"video": "a.mp4", "timestamps": [1, 9]} for row in box_rows()]
    assert vlm_rescore.score(rows).benchmark == "boxes"


def test_the_scale_of_sets_is_inferred():
    score = vlm_rescore.score(SETS)
    assert (score.benchmark, score.decided_by, score.audit.verdict) == ("sets", "inferred", "confirmed")
    assert {key: score.summary[key] for key in SET_SCORES} == pytest.approx(SET_SCORES)
    assert vlm_rescore.score(SETS[:60], answers=1000).summary["accuracy"] == pytest.approx(fmean(SET_HITS[:60]))
    assert vlm_rescore.score(SETS, answers="pixels").audit.verdict == "suspect"


@pytest.mark.parametrize(
    "written",
    [
        lambda boxes: boxes or None,
        lambda boxes: boxes or [0, 0, 0, 0],
        json.dumps,
        lambda boxes: [[left, top, right - left, bottom - top] for left, top, right, bottom in boxes],
        lambda boxes: [{"bbox": box, "label": "it"} for box in boxes],
        lambda boxes: [dict(zip(("x1", "y1", "x2", "y2"), box, strict=True)) for box in boxes],
    ],
)
def test_layouts_of_sets(written):
    score = vlm_rescore.score([row | {"gt_boxes": written(row["gt_boxes"])} for row in SETS])
    assert score.summary["accuracy"] == pytest.approx(SET_SCORES["accuracy"])


def test_an_empty_list_of_predicted_objects_declines():
    rows = [
        {
            "gts": [{"bbox": box} for box in row["gt_boxes"]],
            "preds": [{"bbox": [edge + 1 for edge in box]} for box in row["gt_boxes"][:2]],
        }
        for row in SETS
    ]
    assert vlm_rescore.score(rows).summary["accuracy"] == pytest.approx(fmean(len(row["gts"]) < 3 for row in rows))


def test_a_file_whose_first_rows_each_have_one_box_is_still_of_sets(tmp_path):
    rows = sorted(SETS, key=lambda row: len(row["gt_boxes"]) != 1)
    file = put_lines(tmp_path / "a.jsonl", [row | {"note": "x" * 2000} for row in rows])
    assert accuracies(tmp_path) == ({"boxes"}, [pytest.approx(SET_SCORES["accuracy"])])
    assert vlm_rescore.score(file).benchmark == "sets"
    assert "score sets" in cli("score", "boxes", file)


@pytest.mark.parametrize("nulls", [1, 100])
def test_true_boxes_that_are_null_are_missing_if_they_are_very_few_or_most(nulls):
    rows = box_rows()
    name = next(key for key, value in rows[0].items() if isinstance(value, list) and len(value) == 4)
    with pytest.raises(vlm_rescore.Refusal, match="line 8"):
        vlm_rescore.score([*rows[:7], *(row | {name: None} for row in rows[7 : 7 + nulls]), *rows[7 + nulls :]])


@pytest.mark.parametrize(
    ("rows", "answer", "kind", "right"),
    [(SPANS, "output", "span", recall(IOUS)), (SETS, "response", "boxes", pytest.approx(SET_SCORES["accuracy"]))],
)
def test_ground_truth_beside_the_answers(tmp_path, rows, answer, kind, right):
    put_lines(tmp_path / "truth.jsonl", [{**row, "qid": n, answer: None} for n, row in enumerate(rows)])
    file = put_lines(tmp_path / "answers.jsonl", [{"qid": n, answer: row[answer]} for n, row in enumerate(rows)])
    assert accuracies(tmp_path) == ({kind}, [right])
    assert vlm_rescore.score(file).summary["accuracy"] == right


@pytest.mark.parametrize(
    ("truth", "answer"),
    [
        ({"gt_mask": {"size": [480, 640], "counts": "a1b2"}}, "[1, 2, 30, 40]"),
        ({"gt_mask": "masks/1.png", "gt_bbox": [1, 2, 30, 40]}, "(5, 5)"),
        ({"gt_bbox": [[1, 2, 30, 40, 35], [5, 5, 9, 9, 0]]}, "[1, 2, 30, 40]"),
        ({"gt_bbox": [1, 2, 30, 40], "gt_angle": 35}, "[1, 2, 30, 40]"),
        ({"gt_bbox": [1, 2, 3, 4, 5, 6]}, "[1, 2, 3, 4, 5, 7]"),
        ({"gt_box_3d": [1, 2, 3, 4, 5, 6]}, "(1, 2)"),
        ({"gt_obb": [1, 1, 9, 2, 8, 9, 0, 8]}, "(5, 5)"),
    ],
)
def test_targets_that_are_not_supported_are_named(tmp_path, truth, answer):
    rows = [{"image": f"{n}.jpg", **truth, "response": f"{answer} for {n}"} for n in range(30)]
    assert cli("score", put_lines(tmp_path / "a.jsonl", rows)).causes == ["unsupported target"]


def scripted_spans(bug):
    rows, ious = span_rows(2, "100" if bug == "other_frame" else "seconds")
    for place, (row, iou) in enumerate(zip(rows, ious, strict=True)):
        said = [float(number) for number in row["output"][5:-1].split(" to ")]
        if bug == "unread_answer" and place % 3:
            row["output"], said = json.dumps({"start": said[0], "end": said[1]}), []
        elif bug == "other_answer" and place % 3:
            row["output"], said = f"{row['output']} Or from 0.0 to 3.0.", [0, 3]
        hit = iou >= 0.7 if bug == "other_metric" else bool(said) and span_iou(said, row["gt"]) >= 0.5
        row |= {"pred": said, "correct": hit}
    return rows, ious


@pytest.mark.parametrize("bug", ["unread_answer", "other_answer", "other_frame", "other_metric"])
@pytest.mark.parametrize("has_predictions", [True, False])
def test_the_cause_of_a_scripts_scores_of_spans(bug, has_predictions):
    rows, ious = scripted_spans(bug)
    score = vlm_rescore.score(rows if has_predictions else [row | {"pred": None} for row in rows])
    assert score.summary["accuracy"] == recall(ious)
    assert score.old_summary["accuracy"] == pytest.approx(fmean(row["correct"] for row in rows))
    assert score.disagreements[0].cause == ("unexplained" if bug == "other_answer" and not has_predictions else bug)


def test_a_script_that_counts_a_decline_as_a_miss():
    rows = [row | {"correct": hit and bool(row["gt_boxes"])} for row, hit in zip(SETS, SET_HITS, strict=True)]
    (found,) = vlm_rescore.score(rows).disagreements
    assert (found.cause, found.lost) in (("other_metric", 0), ("unread_answer", 0))


def test_spans_that_a_method_refined_are_scored_as_saved():
    score = vlm_rescore.score(
        [row | {"pred": [row["gt"][0] + 0.1, row["gt"][1]], "output": "From 0 to 5."} for row in SPANS[:-9]]
        + [row | {"pred": [0, 0.1]} for row in SPANS[-9:]]
    )
    assert (score.decided_by, score.summary["accuracy"]) == ("saved", pytest.approx(0.97))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for step, skill in ((100, 0.4), (200, 0.8)):
        spans, sets = span_rows(step, "100", skill), set_rows(step, skill)
        rows = [row | {"iou": iou / 2} for row, iou in zip(*spans, strict=True)]
        put_lines(root / f"video/checkpoint-{step}/answers.jsonl", rows)
        rows = [
            row | {"correct": hit and n % 2 == 0} for n, (row, hit) in enumerate(zip(sets[0], sets[2], strict=True))
        ]
        put_lines(root / f"sets/checkpoint-{step}/answers.jsonl", rows)
    put_lines(root / "single/answers.jsonl", box_rows())
    assert vlm_rescore.run(root, no_prefect=True, workers=1).ok
    return "--runs-root", root


def test_kinds_are_never_ranked_together(store):
    rows = cli("compare", *store, "--metric", "accuracy", "--format", "json").json
    assert {row["run"]: row["rank_new"] for row in rows if row["metric"] == "accuracy"} == {
        "video/checkpoint-200": 1,
        "video/checkpoint-100": 2,
        "sets/checkpoint-200": 1,
        "sets/checkpoint-100": 2,
        "single": 1,
    }
    row, _ = cli("compare", *store, "--baseline", "sets/checkpoint-100", "--metric", "f1", "--format", "json").json
    assert row["delta"] == pytest.approx(set_rows(200, 0.8)[1]["f1"] - set_rows(100, 0.4)[1]["f1"])


def test_tables_curves_and_the_report(store, tmp_path):
    row = next(line for line in cli("table", *store).out.splitlines() if line.startswith("sets/"))
    assert all(f"{100 * set_rows(200, 0.8)[1][key]:.2f}" in row for key in ("accuracy", "f1"))
    points = cli("curve", *store, "--run", "video", "--metric", "mean_iou", "--format", "json").json
    assert [point["value"] for point in points] == pytest.approx(
        [fmean(span_rows(100, "100", 0.4)[1]), fmean(span_rows(200, "100", 0.8)[1])]
    )
    assert cli("report", *store, "--out", tmp_path / "report.html").code == 0
    packed = re.search(r'id="data-details">"(.*?)"', (tmp_path / "report.html").read_text())[1]
    gained = {about["folder"]: about["gained"] for about in json.loads(zlib.decompress(base64.b64decode(packed)))}
    (counted,) = (number for folder, number in gained.items() if "sets/checkpoint-200" in folder)
    assert counted == sum(set_rows(200, 0.8)[2][1::2])  # the file reports every other example as wrong


def test_examples_list_what_is_matched(store, tmp_path):
    rows, _, hits = set_rows(200, 0.8)
    listed = cli("examples", "sets/checkpoint-200", *store, "--format", "json").json
    assert [(one["targets"], one["hit"]) for one in listed] == [
        (row["gt_boxes"], hit) for row, hit in zip(rows, hits, strict=True)
    ]
    assert all(one["hit"] == all(one["matched"] + one["found"]) for one in listed)
    bands = cli("examples", "sets/checkpoint-200", *store, "--by", "error", "--format", "json").json
    declined = sum(bool(row["gt_boxes"]) and "no such" in row["response"] for row in rows)
    assert {band["band"]: band["n"] for band in bands}["declined wrongly"] == declined
    for run in ("sets", "video"):
        against = "--against", f"{run}/checkpoint-100"
        assert "✓" in cli("examples", f"{run}/checkpoint-200", *store, *against).out
        assert cli("examples", f"{run}/checkpoint-200", *store, *against, "--out", tmp_path / f"{run}.png").code == 0


@pytest.mark.parametrize("run", ["sets", "video"])
def test_show_draws_predictions_and_targets(store, tmp_path, run):
    assert cli("show", f"{run}/checkpoint-200", *store, "--example-id", "5", "--out", tmp_path / "a.png").code == 0
    picture = Image.open(tmp_path / "a.png").convert("RGB")
    above_the_legend = picture.crop((0, 0, picture.width, 0.8 * picture.height)).getcolors(2**20)
    for style in (drawings.GROUND_TRUTH, drawings.PREDICTION):
        assert sum(n for n, rgb in above_the_legend if math.dist(rgb, ImageColor.getrgb(style.colour)) < 40) > 50


def test_answers_with_several_boxes_for_one_target_are_counted(tmp_path):
    rows = [row | {"response": row["response"] + " or [1, 2, 3, 4]" * (n < 7)} for n, row in enumerate(box_rows())]
    file = put_lines(tmp_path / "a.jsonl", rows)
    found = cli("score", file, "--format", "json").json
    assert (found["several_boxes"], found["summary"]["accuracy"]) == (7, 0.8)
    assert "only the first was scored: 7" in cli("score", file)
