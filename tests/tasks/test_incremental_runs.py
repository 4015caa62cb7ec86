"""Doing only what changed, and searching a large, untidy file system."""

import os
import shutil
import threading

import pytest

from lab import MISS, accuracy, cli, editing, put, snapshot
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.warnings.discovery import BrokenLink, SameFolder, SymlinkLoop
from vlm_rescore.storage.local_disk import LocalDisk
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.tree import list_folder


@pytest.fixture
def calls(monkeypatch):
    """The paths that were listed and opened."""
    seen = {"ls": [], "_open": []}
    for name, paths in {**seen, "cat_file": seen["_open"]}.items():

        def spy(self, path, *more, original=getattr(LocalDisk, name), paths=paths, **options):  # noqa: B008
            paths.append(path)
            return original(self, path, *more, **options)

        monkeypatch.setattr(LocalDisk, name, spy)
    return seen


def test_an_unchanged_result_is_not_opened(lab, calls):
    lab.add("run")
    lab.run()
    before = snapshot(lab.runs / "run", times=True)
    calls["_open"].clear()
    assert lab.run().states == {"current": 1}
    assert [path for path in calls["_open"] if ".vlm-rescore" not in path] == []
    assert snapshot(lab.runs / "run", times=True) == before


def answer_again(lab, folder):
    with editing(folder / "results+rank-0.json") as rows:
        next(iter(rows.values()))["model_output"] = MISS


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("predictions changed", answer_again),
        ("config changed", lambda lab, folder: lab.config("run", "resize-crop")),
        ("metadata changed", lambda lab, folder: put(lab.metadata(), lab.dataset(), indent=1)),
        ("transform changed", lambda lab, folder: put(folder / "image_transform.json", {"policy": "resize-crop"})),
        ("pin added", lambda lab, folder: cli("pin", folder, "--frame", "resize-crop")),
        ("published added", lambda lab, folder: put(folder / "metrics.json", {"summary": {}})),
        ("output missing", lambda lab, folder: (folder / "metrics_v2.json").unlink()),
        (
            "missing from the store",
            lambda lab, folder: [path.unlink() for path in lab.store.glob("examples/refcoco/*")],
        ),
    ],
)
def test_the_plan_says_what_changed(lab, reason, change):
    folder = lab.add("run")
    lab.run()
    lab.add("other", family="ocid-ref")
    lab.run()
    change(lab, folder)
    assert lab.plan() == {"run": ("stale", reason), "other": ("current", "unchanged")}
    assert lab.run().states == {"scored": 1, "current": 1}
    assert lab.run().states == {"current": 2}


def test_a_new_protocol_and_force(lab, monkeypatch):
    lab.add("run")
    lab.run()
    assert lab.plan("--force") == {"run": ("stale", "forced")}
    monkeypatch.setattr(BENCHMARKS["refcoco"], "protocol", 99)
    assert lab.plan() == {"run": ("stale", "protocol changed")}


def test_content_decides_and_not_the_time(lab):
    rank = lab.add("run") / "results+rank-0.json"
    lab.run()
    os.utime(rank, (1, 1))
    assert lab.run().states == {"current": 1}
    rank.write_bytes(rank.read_bytes().replace(b"[0.0, 0.0, 0.01", b"[0.0, 0.0, 0.02"))
    os.utime(rank, (1, 1))
    assert lab.plan() == {"run": ("stale", "predictions changed")}


def test_a_result_still_being_written_is_picked_up_later(lab):
    folder = lab.add("run")
    os.truncate(folder / "results+rank-1.json", 500)
    assert "the next run will pick it up" in lab.run()
    lab.add("run")
    assert lab.run().code == 0
    assert accuracy(folder) == 0.75


def test_a_lost_store_is_restored_without_touching_the_tree(lab):
    lab.add("run")
    lab.run()
    rows, before = lab.compare(), snapshot(lab.runs / "run", times=True)
    shutil.rmtree(lab.store)
    lab.run()
    assert lab.compare() == rows
    assert snapshot(lab.runs / "run", times=True) == before


def test_vanished_and_blocked_results_are_marked_and_unranked(lab):
    folders = {name: lab.add(name, right=right) for name, right in (("gone", 120), ("broken", 110), ("fine", 60))}
    lab.run()
    shutil.move(lab.runs / "gone", lab.root / "gone")
    lab.run("--try-one", "fine")
    assert "vanished" not in {row["state"] for row in lab.compare()}
    os.truncate(folders["broken"] / "results+rank-0.json", 9)
    lab.run()
    standings = {(row["run"], row["state"], row["rank_new"]) for row in lab.compare()}
    assert standings == {("gone", "vanished", None), ("broken", "blocked", None), ("fine", "current", 1)}
    assert "gone [vanished]" in cli("compare", "--store", lab.store)
    shutil.move(lab.root / "gone", lab.runs / "gone")
    assert lab.plan()["gone"] == ("current", "unchanged")


def test_links_are_followed_once_and_clutter_never(lab, calls):
    lab.add("real")
    lab.add("../outside/run")
    lab.add("hf", folder=lab.runs / "hf/eval_results/latest/refcoco-full/refcoco/refcoco-full/checkpoint-500")
    for name in ("checkpoints/step", "wandb/run", ".git/objects", "checkpoint-9/shards"):
        (lab.runs / "real" / name).mkdir(parents=True)
    links = {
        "alias": "real",
        "linked": "../outside/run",
        "real/loop": "..",
        "up": "..",
        "self": "self",
        "last": "real/checkpoints/step",
    }
    for name, target in links.items():
        (lab.runs / name).symlink_to(target)
    done = lab.run()
    assert done.code == 0
    assert {row["run"] for row in lab.compare()} == {"real", "linked", "hf"}
    assert SameFolder(f"{lab.runs}/alias", f"{lab.runs}/real") in done.warnings
    assert SymlinkLoop(f"{lab.runs}/real/loop") in done.warnings
    assert BrokenLink(f"{lab.runs}/self") in done.warnings
    listed = " ".join(path.removeprefix(str(lab.root)) for path in calls["ls"])
    assert [part for part in ("wandb", ".git", "/last") if part in listed] == []


def test_slow_listings_run_at_the_same_time(lab, monkeypatch):
    for number in range(12):
        (lab.runs / f"folder{number}").mkdir()
    original, waiting, most = LocalDisk.ls, set(), []

    def slow(self, path, **options):
        waiting.add(path)
        threading.Event().wait(0.05)
        most.append(len(waiting))
        waiting.discard(path)
        return original(self, path, **options)

    monkeypatch.setattr(LocalDisk, "ls", slow)
    lab.run()
    assert max(most) > 1


def test_our_listing_of_a_local_folder_is_fsspecs(tmp_path):
    put(tmp_path / "folder/file", b"")
    put(tmp_path / "file", b"content")
    os.mkfifo(tmp_path / "pipe")
    for name, target in (("to a file", "file"), ("to a folder", "folder"), ("broken", "nowhere")):
        (tmp_path / name).symlink_to(target)
    ours, theirs = (list_folder(locate(f"{scheme}{tmp_path}")) for scheme in ("", "file://"))
    assert type(ours.at.fs) is not type(theirs.at.fs)
    assert ours == theirs
    assert (list(ours.files), ours.broken_links) == (["file", "to a file"], ("broken",))
    assert ours.files["file"] == (ours.at / "file").file()
