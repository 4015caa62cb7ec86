"""A tree keeps its history when it is moved, and an example is recognized when its id changes."""

import random
import shutil

import pytest

from lab import cli, editing, get, put
from vlm_rescore.core.warnings.comparison import RootIsGone
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store import roots


@pytest.fixture
def scored(lab):
    lab.add("it's one"), lab.add("two", "resize-naive", answers_in="letterbox")
    lab.run()
    return lab


def ranks(lab, *flags):
    return sorted((row["root"], row["run"], row["rank_new"] or 0) for row in lab.compare("--metric", "RefCOCO", *flags))


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_tree_that_moves_with_its_store(scored, move):
    lab, new = scored, scored.root / "new place"
    move(lab.runs, new)
    lab.runs, lab.store = new, new / ".vlm-rescore"
    expected = [(str(new), "it's one", 1), (str(new), "two", 2)]
    assert ranks(lab) == expected
    assert f"pin '{new}/two/" in lab.audit()["two"]["suggestion"]
    assert lab.run().states == {"current": 2}
    assert ranks(lab) == expected
    lab.add("it's one", right=60)
    lab.run()
    assert [(row["old"], row["new"]) for row in lab.compare("--batches", "previous", "latest")] == [(0.75, 0.5)] * 2


def test_nights_on_two_mounts_store_nothing(scored, tmp_path_factory):
    lab, places = scored, [scored.root, tmp_path_factory.mktemp("mount") / "lab"]
    for _ in range(3):
        places[0].rename(places[1])  # which, like another mount, changes the paths and not the files
        places.reverse()
        lab.runs, lab.data, lab.store = (places[0] / name for name in ("runs", "data", "runs/.vlm-rescore"))
        assert lab.run().states == {"current": 2}
    assert len(list((lab.store / "outcomes").iterdir())) == 1


def test_another_mount_of_a_tree_whose_store_is_elsewhere(tmp_path):
    (tmp_path / "mount").symlink_to(tmp_path)

    known = roots.Roots(locate("/store"), [roots.Root("first", str(tmp_path), "/store", ())])
    assert known.register(locate(f"{tmp_path}/mount")) == "first"


@pytest.mark.parametrize("run_first", [False, True])
def test_a_store_kept_elsewhere_is_told_of_the_move(lab, run_first):
    old, new, lab.store = lab.runs, lab.root / "new", lab.root / "store"
    lab.add("run")
    lab.run("--store", lab.store)
    lab.runs = old.rename(new)
    if run_first:
        lab.run("--store", lab.store)
    assert ranks(lab) == [(str(new), "run", 1)] * run_first + [(str(old), "run", 0)]
    assert RootIsGone(str(old)) in cli("compare", "--store", lab.store).warnings
    assert "Would record" in cli("store", "move", old, new, "--store", lab.store, "--dry-run")
    assert cli("store", "move", lab.root / "never", new, "--store", lab.store).code == 2
    assert cli("store", "move", old, new, "--store", lab.store).code == 0
    assert lab.run("--store", lab.store).states == {"current": 1}
    assert ranks(lab) == [(str(new), "run", 1)]
    assert len(cli("store", "history", "--store", lab.store, "--format", "json").json) == 2 + run_first


def test_a_store_that_is_copied_away_is_read_as_it_stood(scored, tmp_path_factory):
    expected = scored.compare()
    scored.store = shutil.copytree(scored.store, tmp_path_factory.mktemp("laptop") / ".vlm-rescore")
    shutil.rmtree(scored.runs), shutil.rmtree(scored.data)
    assert scored.compare() == expected


def test_rebuilt_metadata_pairs_with_its_own_past(lab):
    folder = lab.add("run")
    lab.run()
    entries = list(lab.dataset().items())
    random.Random(0).shuffle(entries)
    new_ids = {key: str(number) for number, (key, _) in enumerate(entries)}
    put(lab.metadata(), {new_ids[key]: entry for key, entry in entries})
    for file in folder.glob("results+*"):
        put(file, {new_ids[key]: row for key, row in get(file).items()})
    with editing(folder / "results+rank-0.json") as rows:
        next(iter(rows.values()))["model_output"] = "I cannot tell."
    assert lab.run().code == 0
    done = cli("compare", "--store", lab.store, "--batches", "previous", "latest", "--format", "json")
    assert [(row["n"], row["gained"], row["lost"]) for row in done.json] == [(60, 0, 1), (60, 0, 0)]
    assert done.warnings == []
