"""Clicks on screens. The right values on real files are those of each benchmark's own scorer."""

import json
import subprocess
import sys

import pytest

import vlm_rescore
from lab import cli, get, unpacked
from simulated_dumps import box_rows, click_rows, put_lines
from vlm_rescore.core.warnings.comparison import UnlikeExampleSets
from vlm_rescore.core.warnings.decoding import BenchmarkIsClicks
from vlm_rescore.core.warnings.examples import RowsUnidentified

CLICKS = click_rows()
RIGHT = 1 - len(CLICKS[::5]) / len(CLICKS)


def hits(score, key="accuracy", old=False):
    estimate = next(estimate for estimate in score.estimates if estimate.metric == key)
    return [round((estimate.old if old else estimate.new) * estimate.n), estimate.n]


def test_each_real_file_gives_its_hits_and_cells(shared):
    for name, right in get(shared / "data/points/expected.json").items():
        score = vlm_rescore.score(shared / "data/points" / name)
        assert (score.benchmark, hits(score)) == ("points", [right["hits"], right["rows"]]), name
        assert (hits(score, old=True)[0], score.audit.verdict != "suspect") == (right["hits_by_its_own_marks"], True), (
            name
        )
        if "molmo" not in name:  # whose cells are kinds of answer
            cells = right.get("cells", {})
            assert {cell: hits(score, f"accuracy__{cell.replace('/', '_')}") for cell in cells} == cells, name


def test_each_harness_log_gives_its_hits_and_its_published_score(shared, tmp_path):
    root = unpacked(shared, "gui-harness-logs.tar.gz", tmp_path)
    for name, right in get(root / "expected.json").items():
        if name == "_about":
            continue
        done = cli("score", root / name, "--format", "json")
        left_out = sum(note.unidentified for note in done.noted(RowsUnidentified)[:1])
        expected = right.get("two_pair_answers", {}).get("hits_if_first_pair_is_the_point", right["hits"])
        assert (done.json["n_examples"], left_out <= 1) == (right["rows"] - left_out, True), name
        assert round(done.json["summary"]["accuracy"] * done.json["n_examples"]) == expected - left_out, name
        assert round(done.json["old_summary"]["accuracy"] * done.json["n_examples"]) == right["published"]["hits"], name
        assert done.json["published_matches"] == "old", name
    batch = vlm_rescore.run(root, no_prefect=True, workers=1)
    assert [outcome.state for outcome in batch] == ["scored"] * 6  # the joined file counts its subsets' rows once


@pytest.mark.slow
def test_a_real_labs_tree_needs_no_flag(shared, tmp_path):
    root = unpacked(shared, "lab-tree.tar.xz", tmp_path) / "lab-tree"
    reference = json.loads(subprocess.check_output([sys.executable, shared / "tools/reference_clicks.py", root]))
    done = cli("run", "--runs-root", root, "--no-prefect")
    assert (done.code, done.states) == (0, {"scored": 81})
    assert "could not read the answer. At worst, the file reports 32.65, and 86.85 is right." in done
    assert sum(len(outcome.files("predictions")) for outcome in done.batch) == 266
    rows = {
        (row["run"], row["split"]): row for row in vlm_rescore.open_store(root).compare(metric="accuracy").to_dicts()
    }
    for right in reference:
        row = rows[right["folder"], right["split"]]
        assert (row["n"], round(row["old"] * row["n"])) == (right["rows"], right["hits_by_its_own_marks"])
        assert abs(row["new"] * row["n"] - right["hits"]) < 1.5


def test_the_set_is_told_by_the_rows(tmp_path):
    for split in ("screenspot", "screenspot_v2", "screenspot_pro"):
        score = vlm_rescore.score(put_lines(tmp_path / "screenspot_v2.jsonl", click_rows(split)))
        assert (score.dataset, score.answers, "PartOfSplit" in score.warning_codes) == (split, "1000", True)
        assert ("accuracy_mean_of_cells" in score.summary) == (split == "screenspot")
    of_the_first = {(row["img_filename"], *row["bbox"]) for row in click_rows("screenspot", 1)}
    in_both = [row for row in CLICKS if (row["img_filename"], *row["bbox"]) in of_the_first]
    assert (
        "ScreenSpotVersionUnknown"
        in vlm_rescore.score(put_lines(tmp_path / "a.jsonl", in_both), answers=1000).warning_codes
    )


def test_boxes_and_points_are_not_taken_for_each_other(tmp_path):
    clicks = put_lines(tmp_path / "clicks.jsonl", CLICKS)
    refused = cli("score", "boxes", clicks)
    assert (refused.causes, f"vlm-rescore score points {clicks}" in refused) == (["the answers are points"], True)
    halves = [row | {"response": str([*row["bbox"][:2], row["bbox"][0] + 2, row["bbox"][1] + 2])} for row in CLICKS]
    boxes = put_lines(tmp_path / "boxes.jsonl", halves)
    by_iou = cli("score", "boxes", boxes, "--answers", "pixels", "--format", "json")
    assert (by_iou.json["summary"]["accuracy"], bool(by_iou.noted(BenchmarkIsClicks))) == (0, True)
    assert vlm_rescore.score(boxes, answers="pixels").summary["accuracy"] == 1


def test_points_go_through_every_command_and_are_ranked_only_on_the_same_examples(tmp_path):
    root = tmp_path / "runs"
    put_lines(root / "good/clicks.jsonl", CLICKS)
    put_lines(
        root / "worse/clicks.jsonl", [row | {"response": "No."} if n < 100 else row for n, row in enumerate(CLICKS)]
    )
    put_lines(root / "part/clicks.jsonl", CLICKS[:100])
    put_lines(root / "boxes/refcoco_val.jsonl", box_rows())
    put_lines(root / "molmo/refcoco_val.jsonl", [row | {"response": '<point x="50" y="50">'} for row in box_rows()])
    assert cli("run", "--runs-root", root, "--no-prefect").states == {"scored": 5}
    store, view = ("--runs-root", root), vlm_rescore.open_store(root)
    assert not cli("compare", *store, "--run", "good", "--run", "worse").noted(UnlikeExampleSets)
    ranks = dict(view.compare(metric="accuracy").select("run", "rank_new").rows())
    assert ranks == {"good": 1, "worse": 2, "part": None, "boxes": 1, "molmo": 1}
    (row,) = view.compare(metric="accuracy", baseline="good", run="worse").to_dicts()
    assert (row["baseline_new"], row["lost"], row["gained"]) == (pytest.approx(RIGHT), 80, 0)
    assert {"accuracy__desktop_icon", "accuracy__text"} < set(view.table(run="good")["metric"])
    assert view.examples("worse", against="good").height == 80
    assert view.examples("good", by="size")["band"].n_unique() > 2
    assert "Example:" in cli("explain", "good", *store)
    assert cli("show", "good", *store, "--out", tmp_path / "click.png").code == 0
    assert cli("report", *store, "--out", tmp_path / "report.html").code == 0
