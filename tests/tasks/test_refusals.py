"""Each fault stops the results that it concerns, says why, and lets the others be done."""

import os
import shutil

import numpy as np
import pytest

from lab import MISS, accuracy, as_an_ordinary_user, cli_process, editing, get, put, snapshot
from vlm_rescore.core.causes import Cause
from vlm_rescore.storage import formats

RANK = "results+rank-1.json"


def change_rows(**changes):
    def change(lab, folder):
        with editing(folder / RANK) as rows:
            next(iter(rows.values())).update(changes)

    return change


def leave_an_earlier_rank(lab, folder):
    put(folder / "results+rank-7.json", {key: row | {"model_output": MISS} for key, row in get(folder / RANK).items()})


def add_an_unknown_id(lab, folder):
    with editing(folder / RANK) as rows:
        rows["12345"] = next(iter(rows.values()))


def drop_the_ranks(lab, folder):
    shutil.rmtree(folder)
    put(folder / "metrics.json", {"summary": {}})


def change_v2(lab, folder):
    added = {"image_width": 9, "image_height": 9, "bbox_xyxy": [1, 1, 2, 2], "bbox": [0, 0, 1, 1]}
    put(
        lab.metadata("ocid-ref", "metadata-full-v2.json"),
        {key: entry | added for key, entry in lab.dataset("ocid-ref").items()},
    )


def misname_a_subset(lab, folder):
    with editing(lab.metadata("ocid-ref")) as entries:
        next(iter(entries.values()))["clutter_split"] = "Max Clutter"


def in_run(name, content):
    return lambda lab, folder: put(lab.runs / "bad" / name, content)


def in_result(name, content):
    return lambda lab, folder: put(folder / name, content)


FAULTS = [
    ("truncated or malformed JSON", RANK, lambda lab, folder: os.truncate(folder / RANK, 999)),
    ("truncated or malformed JSON", RANK, in_result(RANK, b"")),
    ("nested too deeply", RANK, in_result(RANK, b'{"1": {"x": ' + b"[" * 100_000)),
    ("file too large", RANK, lambda lab, folder: os.truncate(folder / RANK, 3 * 2**30)),
    ("unexpected content", RANK, in_result(RANK, [])),
    ("missing ids", "60 of the 120", lambda lab, folder: (folder / RANK).unlink()),
    ("missing ids", "60 of the 120", in_result(RANK, {})),
    ("no rank files", "results+rank-<n>.json", drop_the_ranks),
    ("conflicting ids", "more GPUs", leave_an_earlier_rank),
    ("ids are not the metadata's", "12345", add_an_unknown_id),
    ("examples are not the metadata's", "ref_exp", change_rows(ref_exp="another")),
    ("examples are not the metadata's", "ground_truth_bbox", change_rows(ground_truth_bbox=[0, 0, 1, 1])),
    ("missing config", "config.json", lambda lab, folder: (lab.runs / "bad/config.json").unlink()),
    ("missing policy", "image_resize_strategy", in_run("config.json", {"model": {}})),
    ("unknown policy", "letterbox-square-512", lambda lab, folder: lab.config("bad", "letterbox-square-512")),
    ("unknown policy", "image_transform.json", in_result("image_transform.json", {"policy": "pad"})),
    ("configs disagree", "config.yaml", in_run("config.yaml", b"image_resize_strategy: resize-crop")),
    ("nested too deeply", "config.yaml", in_run("config.yaml", b"a: " + b"[" * 20_000 + b"]" * 20_000)),
    ("malformed YAML", "line 1", in_run("config.yaml", b"a: b: c")),
    ("file too large", "config.yaml", in_run("config.yaml", b"#" * (formats.MAX_SETTINGS_BYTES + 1))),
    ("bad setting", "fram", in_run("rescore_pin.json", {"fram": "letterbox"})),
    ("missing image", "ocid-ref/3.png", lambda lab, folder: (lab.data / "download/ocid-ref/3.png").unlink()),
    ("missing image", "ocid-ref/3.png", lambda lab, folder: put(lab.data / "download/ocid-ref/3.png", b"")),
    ("missing metadata", "metadata-full.json", lambda lab, folder: lab.metadata("ocid-ref").unlink()),
    ("v2 metadata does not fit v1", "a different bbox", change_v2),
    ("unexpected content", "clutter_split", misname_a_subset),
    ("metrics file is not ours", "--metrics-suffix", in_result("metrics_v2.json", {"summary": "mine"})),
]


@pytest.mark.parametrize(("cause", "detail", "damage"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_fault_stops_only_its_result(lab, cause, detail, damage):
    good, bad = lab.add("good"), lab.add("bad", family="ocid-ref")
    damage(lab, bad)
    before = {} if cause == "file too large" else snapshot(lab.root)
    assert lab.plan()["bad"] == ("blocked", cause)
    done = lab.run()
    assert (done.code, done.states, done.causes) == (1, {"scored": 1, "blocked": 1}, [cause])
    assert all(text in done for text in (f"Blocked: {cause} for bad (ocid-ref-full)", detail, "Remedy:"))
    assert accuracy(good) == 0.75
    assert {row["run"] for row in lab.compare()} == {"good"}
    assert not before or before.items() <= snapshot(lab.root).items()


def test_results_with_one_cause_share_one_remedy(lab):
    for name in "abc":
        lab.add(name, None)
    done = lab.run("--dry-run")
    assert "missing config for 3 results" in done
    assert done.out.count("Remedy:") == 1


def test_unwritable_and_unreadable_folders(lab):
    good, closed = lab.add("good"), lab.add("closed")
    lab.add("private")
    lab.run("--try-one", "private")
    prefix = as_an_ordinary_user()
    closed.chmod(0o555)
    (lab.runs / "private").chmod(0)
    try:
        dry, done = (cli_process("run", *lab.roots, flag, prefix=prefix) for flag in ("--dry-run", "--no-prefect"))
    finally:
        closed.chmod(0o755)
        (lab.runs / "private").chmod(0o755)
    for each in (dry, done):
        assert each.code == 1
        assert all(
            text in each
            for text in ("permission denied for closed", closed, "--store-only", "private was not searched")
        )
    assert accuracy(good) == 0.75
    assert {(row["run"], row["state"]) for row in lab.compare()} == {("good", "scored"), ("private", "scored")}


def test_a_root_with_no_results_says_what_it_looked_for(lab):
    done = lab.run()
    assert done.code == 1
    assert "refcoco/refcoco-full/<model id>/results+rank-<n>.json" in done
    assert not lab.store.exists()


def test_a_folder_name_that_is_not_utf8_is_reported(lab):
    lab.add("good")
    shutil.copytree(lab.runs / "good", lab.runs / os.fsdecode(b"caf\xe9"))
    done = lab.run()
    assert done.code == 1
    assert (done.states, done.causes) == ({"scored": 1}, [Cause.NAME_NOT_UTF8])


def write_toloka(lab):
    put(lab.runs / "run/answer.csv", b"image,left,top,right,bottom\na.jpg,0,0,4,4\n")
    truth = b"image,width,height,left,top,right,bottom,question\na.jpg,9,9,0,0,4,8,What?\n"
    return put(lab.data / "datasets/toloka/test.csv", truth)


def write_lavis_retrieval(lab):
    (lab.runs / "run").mkdir()
    np.save(lab.runs / "run/score_i2t.npy", np.eye(2))
    images = [{"image": f"{name}.jpg", "caption": [name]} for name in ("cat", "dog")]
    return put(lab.data / "datasets/lavis-retrieval/coco.json", images)


@pytest.mark.parametrize("write_result", [write_toloka, write_lavis_retrieval])
def test_a_scored_result_whose_ground_truth_disappears_is_blocked(lab, write_result):
    truth = write_result(lab)
    content = truth.read_bytes()
    truth.unlink()
    never_scored = lab.run()
    assert (never_scored.code, never_scored.states) == (0, {"skipped": 1})
    truth.write_bytes(content)
    assert lab.run().states == {"scored": 1}
    truth.unlink()
    for _ in range(2):
        done = lab.run()
        assert (done.code, done.states, done.causes) == (1, {"blocked": 1}, [Cause.NO_TRUTH])
    truth.write_bytes(content)
    assert lab.run().states == {"scored": 1}
