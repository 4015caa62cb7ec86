"""After any changes to a tree, a store with a history gives the same scores as a new store."""

import os
import random
import shutil

import pytest

from lab import cli, get, put
from simulated_logs import OBJECTS, lmms_eval_log, scaled, vlmevalkit_file
from vlm_rescore.core.warnings.comparison import FileIsMissing

SAID = (
    "run",
    "published",
    "old",
    "new",
    "n",
    "ci_low",
    "p_value",
    "rank_old",
    "rank_new",
    "reversal",
    "verdict",
    "space",
)


def answers(rng, rows=40):
    return [scaled(box) if rng.random() < 0.7 else "none" for box, _ in OBJECTS[:rows]]


class Days:
    """Each method is one thing that a lab does."""

    def __init__(self, lab, rng):
        self.lab, self.rng, self.backups = lab, rng, []

    def a_run(self):
        return self.rng.choice(sorted(path for path in self.lab.runs.iterdir() if path != self.lab.store))

    def a_name(self):
        return f"run{self.rng.randrange(10**6)}"

    def a_log(self):
        logs = sorted(self.lab.runs.rglob("*_samples_*.jsonl"))
        return self.rng.choice(logs) if logs else None

    def add(self):
        self.lab.add(self.a_name(), self.rng.choice(["letterbox", "resize-naive"]), right=self.rng.randrange(40, 120))

    def add_a_log(self, folder=None):
        rows = self.rng.choice([40, 40, 30])
        boxes, stamp = [box for box, _ in OBJECTS[:rows]], f"20260101_{self.rng.randrange(10**6):06}"
        folder = folder or self.lab.runs / self.a_name()
        lmms_eval_log(folder, answers(self.rng, rows), "qwen3_vl", boxes=boxes, stamp=stamp, original=40)

    def add_a_second_log(self):
        if log := self.a_log():
            self.add_a_log(log.parent)

    def add_a_neighbour(self):
        """VLMEvalKit's file goes by another name while it is alone in its folder."""
        folder = self.lab.runs / "Qwen3-VL-8B/T20260101-000000"
        file = vlmevalkit_file(self.lab.runs, answers(self.rng), "Qwen3-VL-8B")
        if (second := folder / "Qwen3-VL-4B_RefCOCO.tsv").exists():
            second.unlink()
        elif self.rng.random() < 0.7:
            put(second, file.read_bytes().rstrip().rpartition(b"\n")[0])

    def delete_a_log(self):
        if log := self.a_log():
            log.unlink()

    def delete(self):
        run = self.a_run()
        if run.name != "first":
            shutil.rmtree(run)

    def rename(self):
        run = self.a_run()
        if run.name != "first":
            run.rename(run.with_name(self.a_name()))

    def copy(self):
        shutil.copytree(self.a_run(), self.lab.runs / self.a_name())

    def back_up(self):
        run = self.a_run()
        self.backups.append((run.name, shutil.copytree(run, self.lab.root / f"backup{len(self.backups)}")))

    def restore(self):
        if self.backups:
            name, backup = self.rng.choice(self.backups)
            shutil.rmtree(self.lab.runs / name, ignore_errors=True)
            shutil.copytree(backup, self.lab.runs / name)

    def damage(self):
        for file in sorted(self.a_run().rglob("*rank-1.json")):
            file.write_text("{")

    def pin(self):
        cli("pin", self.a_run(), *self.rng.choice([["--frame", "resize-crop"], ["--answers", "gemini"], ["--clear"]]))

    def move_the_tree(self):
        self.lab.runs = self.lab.runs.rename(self.lab.root / self.a_name())
        self.lab.store = self.lab.runs / ".vlm-rescore"

    def prune(self):
        assert cli("store", "prune", "--store", self.lab.store).code == 0


DEEDS = [name for name in vars(Days) if not name.startswith(("_", "a_"))]


def live_rows(store):
    rows = cli("compare", "--store", store, "--format", "json").json
    live = [row for row in rows if row["state"] in ("scored", "current")]
    return {(row["result"], row["name"], row["metric"]): [row[key] for key in SAID] for row in live}


@pytest.mark.parametrize("seed", range(int(os.environ.get("RESCORE_TESTS_SEEDS", 4))))
def test_after_each_night(lab, seed):
    rng = random.Random(seed)
    days = Days(lab, rng)
    lab.add("first"), days.add_a_log(), days.back_up(), lab.run()
    for night in range(6):
        done = rng.choices(DEEDS, k=3)
        for deed in done:
            getattr(days, deed)()
        batch, fresh = lab.run().batch, lab.root / f"fresh{night}"
        lab.run("--store", fresh, "--store-only")
        rows = live_rows(lab.store)
        assert rows == live_rows(fresh), done
        unmarked = {str(file): get(file) for file in lab.runs.rglob("metrics_v2*") if "stale" not in get(file)}
        for outcome in batch:
            if outcome.is_scored:
                for metric, value in unmarked.pop(outcome.files("output")[0].file)["summary"].items():
                    assert rows[outcome.result, outcome.name, metric][SAID.index("new")] == value, done
        assert not unmarked, done


def test_a_result_whose_name_changes_is_named_as_in_a_fresh_store_and_keeps_its_history(lab):
    def names(store):
        return sorted((row["name"], row["state"] == "vanished") for row in lab.compare("--store", store))

    first = vlmevalkit_file(lab.runs, [scaled(box) for box, _ in OBJECTS[:40]], "Qwen3-VL-8B")
    lab.run()
    second = put(first.with_name("Qwen3-VL-4B_RefCOCO.tsv"), first.read_bytes().rstrip().rpartition(b"\n")[0])
    assert lab.run().states == {"current": 1, "scored": 1}
    lab.run("--store", lab.root / "fresh", "--store-only")
    assert names(lab.store) == names(lab.root / "fresh") == [(second.name, False), (first.name, False)]
    assert [row["name"] for row in lab.compare("--batches", "previous", "latest")] == [second.name]

    second.unlink()
    assert lab.run().states == {"current": 1, "vanished": 1}
    assert names(lab.store) == [(second.name, True), ("RefCOCO", False)]
    changes = cli("store", "history", "Qwen3-VL-8B", "--store", lab.store, "--format", "json").json
    assert [row["change"] for row in changes if row["name"] == "RefCOCO"] == ["added"]
    assert cli("store", "forget", "Qwen3-VL-8B", "--store", lab.store).code == 0
    assert not list(lab.store.rglob("outcomes/*")) + list(lab.store.rglob("scores/*"))


def test_a_log_that_is_renamed_and_read_otherwise_keeps_its_history(lab):
    log = vlmevalkit_file(lab.runs, [scaled(box) for box, _ in OBJECTS[:10]], "Qwen3-VL-8B")
    lab.run()
    log.rename(log.with_name("Gemini-3_RefCOCO.tsv"))
    lab.run()
    _, second = cli("store", "history", "Qwen3-VL-8B", "--store", lab.store, "--format", "json").json
    assert (second["was"], second["change"]) == (1, "decoding changed")
    assert second["now"] < 0.5


@pytest.mark.parametrize("table", ["outcomes", "scores"])
def test_a_half_copied_store_gives_no_superseded_score_as_current(lab, table):
    lab.add("changed"), lab.add("same")
    lab.run()
    before = set((lab.store / table).iterdir())
    lab.add("changed", right=60)
    lab.run()
    (newest,) = set((lab.store / table).iterdir()) - before
    newest.unlink(), shutil.rmtree(lab.store / "cache")
    done = cli("compare", "--store", lab.store, "--format", "json")
    assert {row["run"] for row in done.json if row["rank_new"] or row["state"] == "current"} == {"same"}
    assert FileIsMissing(str(newest) if table == "outcomes" else f"a file of {newest.parent}") in done.warnings
    lab.run()
    done = cli("compare", "--store", lab.store, "--format", "json")
    assert ({(row["run"], row["new"]) for row in done.json}, done.warnings) == ({("changed", 0.5), ("same", 0.75)}, [])


def test_a_forgotten_run_is_not_taken_for_a_lost_file(lab):
    lab.add("kept")
    lab.run()
    lab.add("debug")
    lab.run()
    cli("store", "forget", "debug", "--store", lab.store)
    assert cli("compare", "--store", lab.store).warnings == []
