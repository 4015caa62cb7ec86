"""The names and the content of the metrics files that a batch leaves in a tree."""

import random
import shutil
import subprocess

import pytest

from lab import get, put
from simulated_dumps import box_rows, put_lines
from simulated_logs import OBJECTS, lmms_eval_log, scaled, vlmevalkit_file
from vlm_rescore.tasks.metrics_names import names_in_a_folder

ANSWERS = [scaled(box) for box, _ in OBJECTS]


def names(folder):
    return {file.name: "stale" if "stale" in get(file) else "current" for file in folder.glob("metrics_v2*")}


def add_log(folder, stamp, right=40):
    answers = ANSWERS[:right] + ["none"] * (40 - right)
    lmms_eval_log(folder, answers, "qwen3_vl", boxes=[box for box, _ in OBJECTS[:40]], stamp=stamp, original=40)
    return next(folder.rglob(f"{stamp}_samples_*"))


@pytest.mark.parametrize(
    ("datasets", "labels"),
    [
        ({"a_results.json": "refcoco_val", "b_results.json": "refcoco+_val"}, ["refcoco_val", "refcoco+_val"]),
        ({"ours_results_v1.jsonl": "val", "base_results_v2.jsonl": "val"}, ["val.ours", "val.base"]),
        ({"a_1.json": "val", "a_2.json": "val", "b_2.json": "val"}, ["val.a-1", "val.a-2", "val.b"]),
        ({"preds.json": "val", "preds_v2.json": "val"}, ["val", "val.v2"]),
        ({"x.json": "my/set", "y.json": "other"}, ["my-set", "other"]),
    ],
)
def test_names_add_the_fewest_words_that_tell_results_apart(datasets, labels):
    assert list(names_in_a_folder(datasets, "v2").values()) == [f"metrics_v2.{label}.json" for label in labels]


def test_names_never_clash_or_grow_too_long():
    rng = random.Random(0)
    for _ in range(300):
        pieces = ["a", "A", "b", "_", "-", ".", "1", "é" * 60]
        results = {"".join(rng.choices(pieces, k=rng.randint(0, 5))): rng.choice("vV") for _ in range(8)}
        given = names_in_a_folder(results, "v2").values()
        assert len({name.casefold() for name in given}) == len(results), results
        assert max(len(name.encode()) for name in given) < 255


def test_a_log_gets_a_small_file_without_its_rows(lab):
    log = vlmevalkit_file(lab.runs, ANSWERS, "Qwen3-VL-8B")
    lab.run()
    file = log.parent / "metrics_v2.json"
    assert ("examples" in get(file), file.stat().st_size < 20_000) == (False, True)


@pytest.mark.parametrize(("shards", "subsets"), [(150, 1), (1, 75)])
def test_a_dump_of_many_shards_or_subsets_gets_a_small_file_too(lab, shards, subsets):
    rows = [row | {"subset": f"category {number % subsets}"} for number, row in enumerate(box_rows(900))]
    for rank in range(shards):
        put_lines(lab.runs / f"Qwen3-VL/refcoco_val_rank{rank}.jsonl", rows[rank::shards])
    lab.run()
    (file,) = lab.runs.rglob("metrics_v2*")
    assert (get(file)["summary"]["accuracy"], file.stat().st_size < 20_000) == (0.8, True)


def test_files_follow_their_results_as_neighbours_come_and_go(lab):
    first = add_log(lab.runs / "run", "20260101_000001", right=30)
    folder = first.parent
    lab.run()
    dataset, written = get(folder / "metrics_v2.json")["dataset"][: -len("-v2")], get(folder / "metrics_v2.json")

    second = add_log(lab.runs / "run", "20260101_000002", right=20)
    assert lab.run().states == {"current": 1, "scored": 1}
    one, two = (f"metrics_v2.{dataset}.00000{number}.json" for number in (1, 2))
    assert (names(folder), get(folder / one)) == ({one: "current", two: "current"}, written)
    assert set(get(folder / two)["summary"].values()) == {0.5}
    assert lab.run().warnings == []

    whole = second.read_bytes()
    second.write_bytes(whole[:-50])
    assert lab.run().states == {"current": 1, "blocked": 1}
    assert names(folder) == {one: "current", two: "stale"}

    second.unlink()
    assert lab.run().states == {"current": 1, "vanished": 1}
    assert (names(folder), get(folder / "metrics_v2.json")) == ({"metrics_v2.json": "current", two: "stale"}, written)


def test_only_files_that_we_named_are_removed_or_marked(lab):
    folder = add_log(lab.runs / "run", "20260101_000001").parent
    lab.run()
    shutil.copy(folder / "metrics_v2.json", folder / "metrics_v2.backup.json")
    theirs = put(folder / "metrics_v2.mine.json", {"summary": {}})
    add_log(lab.runs / "run", "20260101_000002")
    lab.run()
    assert "metrics_v2.json" not in names(folder)
    assert (names(folder)["metrics_v2.backup.json"], get(theirs)) == ("current", {"summary": {}})


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_users_file_of_the_same_name_blocks_only_its_result(lab, flags):
    for stamp in ("20260101_000001", "20260101_000002"):
        folder = add_log(lab.runs / "run", stamp).parent
    lab.run("--store", lab.root / "other")
    theirs = put(min(folder.glob("metrics_v2*")), {"mine": 1})
    assert lab.run(*flags).causes == ["metrics file is not ours"]
    assert get(theirs) == {"mine": 1}


def test_git_ignores_the_store_and_nothing_else_in_its_folder(lab):
    lab.add("run")
    put(lab.root / "repository/notes.txt", b"mine")
    lab.run("--store", lab.root / "repository")
    subprocess.run(["git", "init", "-q", lab.root / "repository"], check=True)
    assert subprocess.check_output(["git", "-C", lab.root / "repository", "status", "--short"]) == b"?? notes.txt\n"
