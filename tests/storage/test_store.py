"""tests/data/store-v1 and store-v2 are simulated stores of those formats. Every later version must open them."""

import random
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import duckdb
import polars as pl
import pytest

import vlm_rescore
from conftest import REPOSITORY
from lab import cli, editing, get, killed_at_a_write, packed_in, put, snapshot
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.warnings.comparison import RowsAreGone
from vlm_rescore.core.warnings.discovery import SetAside
from vlm_rescore.storage import parquet
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store import cached_tables, files
from vlm_rescore.storage.store.store import Store
from vlm_rescore.tasks import steps


def test_a_store_of_format_1_opens_whole(tmp_path):
    old_store = shutil.copytree(REPOSITORY / "tests/data/store-v1", tmp_path / "store")

    def compare(*flags):
        return cli("compare", "--store", old_store, "--format", "json", *flags).json

    before = snapshot(old_store)
    stored = pl.read_parquet(old_store / "examples/refcoco/*.parquet").group_by("score_id").agg(pl.col("hit").mean())
    rows = {row["run"]: row for row in compare("--benchmark", "refcoco")}
    assert len(rows) == 4
    assert {row["new"] for row in rows.values()} < set(stored["hit"])
    assert (rows["simulated-letterbox"]["published"], rows["simulated-letterbox"]["new"]) == (321 / 600, 524 / 600)
    assert [row["new"] for row in compare("--benchmark", "toloka")] == [0.5]
    assert [(row["run"], row["changed"]) for row in compare("--batches", "previous", "latest")] == [
        ("simulated-mislabel", "pin")
    ]
    assert len(compare("--baseline", "simulated-stretch", "--space", "image")) == 20
    assert len(cli("audit", "--store", old_store, "--format", "json").json) == 4
    assert cli("report", "--store", old_store, "--out", old_store.parent / "report.html").code == 0
    assert "no rank files" in (old_store.parent / "report.html").read_text()
    assert any(result["examples"] for result in packed_in(old_store.parent / "report.html", "details"))
    assert snapshot(old_store) == before


def recipes(store):
    """The three of the first release's manual, as they stood there."""
    latest = pl.scan_parquet(store / "outcomes/*.parquet").sort("batch").group_by("root", "result", "name").last()
    current = latest.filter(pl.col("state").is_in(["scored", "current"])).select("score_id")
    scores = pl.scan_parquet(store / "scores/*.parquet").join(current, on="score_id")
    leaderboard = scores.filter(view="official").select("run", "metric", "old", "new").collect()
    examples = pl.scan_parquet(store / "examples/refcoco/*.parquet").join(current, on="score_id")
    hardest = examples.group_by("cluster").agg(pl.col("hit").mean()).collect()
    audited = duckdb.sql(f"""
        WITH latest AS (
            FROM '{store}/outcomes/*.parquet'
            QUALIFY row_number() OVER (PARTITION BY root, result, name ORDER BY batch DESC) = 1
        )
        SELECT run, frame, audit.best_frame FROM latest WHERE audit.verdict IS NOT NULL
    """).fetchall()
    return set(leaderboard.rows()), set(hardest.rows()), set(audited)


def of_the_fixture(store):
    compared = cli("compare", "--store", store, "--run", "simulated*", "--format", "json").json
    return compared, cli("store", "history", "simulated*", "--store", store, "--format", "json").json


KILLS = [pytest.param(*case, marks=pytest.mark.slow) for case in [(1, 1), (1, 4), (1, 17), (2, 2), (2, 12)]]


@pytest.mark.parametrize(("version", "killed_at"), [(1, None), (2, None), *KILLS])
def test_the_first_batch_migrates_it_and_a_kill_loses_nothing(tmp_path, lab, version, killed_at):
    old_store = shutil.copytree(REPOSITORY / f"tests/data/store-v{version}", tmp_path / "store")
    before, output = recipes(old_store), of_the_fixture(old_store)
    lab.add("run", family="ocid-ref")
    if killed_at:
        killed_at_a_write(killed_at, lab, "--store", old_store)
        assert of_the_fixture(old_store) == output
    assert lab.run("--store", old_store).code == 0
    assert get(old_store / "store.json") == {"format": 4}
    assert of_the_fixture(old_store) == output
    assert tuple({row for row in rows if row[0] != "run"} for rows in recipes(old_store)) == before


def test_a_store_of_format_2_opens_whole(tmp_path):
    store = shutil.copytree(REPOSITORY / "tests/data/store-v2", tmp_path / "store")
    view = vlm_rescore.open_store(store)
    assert view.compare(run="simulated-letterbox").select("old", "new").row(0) == (321 / 600, 524 / 600)
    assert view.history()["rescored"].to_list() == [0, 1, 0]
    assert view.examples("simulated-letterbox", only="gained").height == 203
    assert view.table(group_by="image_resize_strategy")["group"].to_list() == ["letterbox", "resize-naive"]
    assert cli("report", "--store", store, "--out", tmp_path / "report.html").code == 0


def test_files_that_version_0_2_wrote_are_recognized_as_ours(lab):
    for name in ("pinned", "suspect"):
        lab.add(name, "resize-naive", answers_in="letterbox")
    shutil.copytree(REPOSITORY / "tests/data/written-by-0.2", lab.root, dirs_exist_ok=True)
    before = snapshot(lab.data)
    assert [outcome.reason for outcome in lab.run().batch] == ["protocol changed"] * 2
    assert snapshot(lab.data) == before
    assert cli("pin", "--accept", "--store", lab.store).code == 0
    assert lab.run().states == {"scored": 1, "current": 1}
    assert {row["new"] for row in lab.compare()} == {0.75}


def test_many_results_share_few_files_and_each_score_is_in_one(lab, monkeypatch):
    monkeypatch.setattr("vlm_rescore.tasks.rescore._CHUNK_SECONDS", float("inf"))  # or a busy machine writes more files

    def scores_by_recipe():
        scores = pl.read_parquet(lab.store / "scores/*.parquet").filter(view="official", metric="accuracy__RefCOCO")
        rows = pl.read_parquet(lab.store / "examples/refcoco/*.parquet").group_by("score_id").len()
        return sorted(scores.join(rows, on="score_id").select("run", "new", "len").rows())

    for number in range(40):
        lab.add(f"run{number:02}", right=2 * number + 40)
    expected = [(f"run{number:02}", (2 * number + 40) / 120, 120) for number in range(40)]
    lab.run()
    assert (len(list(lab.store.rglob("*.parquet"))) < 10, scores_by_recipe()) == (True, expected)
    assert lab.run("--force", "--try-one", "run07").states == {"scored": 1}
    assert scores_by_recipe() == expected
    assert cli("store", "forget", "run08", "--store", lab.store).code == 0
    assert scores_by_recipe() == expected[:8] + expected[9:]
    assert lab.compare("--baseline", "run00", "--run", "run09", "--metric", "RefCOCO")[0]["gained"] == 9
    assert lab.run().states == {"current": 39, "scored": 1}


def test_a_forced_score_leaves_its_file_of_format_2(lab):
    for name in ("pinned", "suspect"):
        lab.add(name, "resize-naive", answers_in="letterbox")
    lab.run()
    for table in ("scores", "examples/refcoco"):
        rows = pl.read_parquet(lab.store / table / "*.parquet")
        for pack in list((lab.store / table).iterdir()):
            pack.unlink()
        for (score_id,), own in rows.group_by("score_id"):
            own.write_parquet(lab.store / table / f"{score_id}.parquet")
    before = recipes(lab.store)
    assert lab.run().states == {"current": 2}
    assert lab.run("--force").states == {"scored": 2}
    assert (recipes(lab.store), pl.read_parquet(lab.store / "examples/refcoco/*.parquet").height) == (before, 240)


def test_a_later_column_breaks_nothing(lab):
    lab.add("a"), lab.add("b", right=60)
    lab.run()
    output = lab.compare("--baseline", "a")
    shutil.rmtree(lab.store / "cache")
    for table in ("outcomes", "scores", "examples/refcoco", "batches"):
        file = min((lab.store / table).iterdir())
        pl.read_parquet(file).with_columns(later=1).drop("by_frame", "step", strict=False).write_parquet(file)
    assert lab.compare("--baseline", "a") == output
    assert lab.run().states == {"current": 2}


def test_a_newer_store_is_refused_untouched(lab):
    lab.add("run")
    put(lab.store / "store.json", {"format": 5})
    before = snapshot(lab.root, times=True)
    for done in (lab.run(), cli("compare", "--store", lab.store), cli("audit", "--store", lab.store)):
        assert done.code == 1
        assert done.causes == ["store is too new"]
    assert snapshot(lab.root, times=True) == before


def compared_scores(lab):
    return [row | {"state": None} for row in lab.compare("--baseline", "a") + lab.compare()]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:40] + bytes(8) + data[48:]])
def test_any_one_damaged_file_is_set_aside_and_restored(lab, damage):
    lab.add("a"), lab.add("b", right=60)
    lab.run()
    expected = compared_scores(lab)
    tables = ("outcomes", "scores", "examples/refcoco", "flips", "truths", "batches", "roots")
    for name in (*tables, "store.json", "columns.json", *(f"cache/{f.name}" for f in (lab.store / "cache").iterdir())):
        file = max((lab.store / name).iterdir()) if name in tables else lab.store / name
        file.write_bytes(damage(file.read_bytes()))
        assert cli("compare", "--store", lab.store).code == 0, name
        done = lab.run()
        assert done.code == 0, name
        assert (str(file) in [warning.damaged_file for warning in done.noted(SetAside)]) == (name in tables), name
        assert compared_scores(lab) == expected, name
        assert recipes(lab.store)[0], name


def test_an_unchanged_night_stores_no_result_again(lab):
    lab.add("run"), lab.add("lost", None)
    lab.run()
    before = {path: path.stat().st_size for path in lab.store.rglob("*")}
    assert lab.run().states == {"current": 1, "blocked": 1}
    (added,) = set(lab.store.rglob("*")) - before.keys()
    assert (added.parent.name, added.stat().st_size < 10_000) == ("batches", True)
    assert {row["state"] for row in lab.compare()} == {"current"}


def test_config_fields_are_kept_and_secrets_are_not(lab):
    lab.add("run")
    secrets = {
        "hf_token": "hush1",
        "wandb": {"api_key": "hush2", "project": "kept"},
        "credentials": {"user": "hush3"},
        "db": "postgresql://me:hush4@host/db",
        "data": "https://host/x?sig=hush5",
        "command": "train.py --token hush6",
        "note": "hf_hush7aaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
        "id": "hush8" + "0a1b" * 9,
        "accessKey": "hush9",
        "password": 987654321,
    }
    plain = {"max_new_tokens": 128, "tokenizer": "llama", "lr": 2e-5, "use_auth_token": True}
    with editing(lab.runs / "run/config.json") as config:
        config |= secrets | plain
    lab.run()
    (outcome,) = pl.read_parquet(lab.store / "outcomes/*.parquet").to_dicts()
    assert outcome["source"] == "vlm-evaluation"
    assert {field["key"]: field["value"] for field in outcome["config"]} == {
        "model.model_id": "run-model",
        "model.vision_backbone_id": "clip-vit-l-336px",
        "model.image_resize_strategy": "letterbox",
        "run_id": "run",
        "wandb.project": "kept",
        "max_new_tokens": "128",
        "tokenizer": "llama",
        "lr": "2e-05",
        "use_auth_token": "true",
    }


def test_history_forget_and_prune(lab):
    def store(*arguments):
        return cli("store", *arguments, "--store", lab.store)

    lab.add("kept"), lab.add("debug-1"), lab.add("debug-2")
    lab.run()
    lab.add("kept", right=60)
    shutil.rmtree(lab.runs / "debug-1")
    lab.run(), lab.run()
    batches = store("history", "--format", "json").json
    assert [(each["added"], each["rescored"], each["vanished"]) for each in batches] == [
        (3, 0, 0),
        (0, 1, 1),
        (0, 0, 0),
    ]
    assert "no change" in store("history")
    changes = store("history", "kept", "--format", "json").json
    assert [(each["was"], each["now"]) for each in changes[1::2]] == [(None, 0.75), (0.75, 0.5)]

    before, rows = snapshot(lab.root), lab.compare()
    assert "Would remove 3 files" in store("prune", "--dry-run")
    assert "Would forget debug-1" in store("forget", "debug-1", "--dry-run")
    assert store("forget", "debug").code == 2
    assert snapshot(lab.root) == before
    assert "Removed 3 files" in store("prune")
    assert lab.compare() == rows
    assert cli("compare", "--store", lab.store, "--batches", batches[0]["batch"], "latest").noted(RowsAreGone)
    assert store("forget", "debug-*").code == 0
    assert {row["run"] for row in lab.compare()} == {"kept"}
    assert len(list((lab.store / "scores").iterdir())) == 1
    assert lab.run().states == {"scored": 1, "current": 1}


@pytest.mark.parametrize(("pattern", "other"), [("debug", "debug-2"), ("debug", "my-debug"), ("*/model", "other")])
def test_repeating_a_forget_removes_no_other_run(lab, pattern, other):
    lab.add(pattern.replace("*", "debug")), lab.add(other)
    lab.run()
    assert cli("store", "forget", pattern, "--store", lab.store).code == 0
    before = snapshot(lab.store)
    again = cli("store", "forget", pattern, "--store", lab.store)
    assert (again.code, f"To forget {other}, give the whole name" in again) == (2, True)
    assert snapshot(lab.store) == before
    assert {row["run"] for row in lab.compare()} == {other}


def test_prune_and_forget_beside_a_running_batch(lab, monkeypatch):
    lab.add("run"), lab.add("other")
    lab.run()
    lab.add("run", right=60)
    record = steps.RECORD.action

    def tidied_first(*arguments):
        assert "running batch" in cli("store", "prune", "--store", lab.store)
        assert cli("store", "forget", "other", "--store", lab.store).code == 0
        return record(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "RECORD", replace(steps.RECORD, action=tidied_first))
        assert lab.run().code == 0
    assert {(row["run"], row["new"]) for row in lab.compare("--baseline", "run")} == {("run", 0.5)}


@pytest.mark.parametrize("large_file_bytes", [0, 2**18])
def test_each_results_last_outcome_is_read_whatever_is_cached(tmp_path, monkeypatch, large_file_bytes):
    monkeypatch.setattr(files, "_LARGE_FILE_BYTES", large_file_bytes)
    monkeypatch.setattr(parquet, "_SLICE_ROWS", 7)
    monkeypatch.setattr(cached_tables, "_SLICE_BYTES", 2000)
    rng, at, expected = random.Random(0), locate(str(tmp_path)), {}
    fixed = {"time": datetime.now(UTC), "root": "/runs", "name": "", "run": "", "benchmark": "", "dataset": ""}
    for batch in rng.sample("abcdef", 6):  # A batch that began earlier may finish later.
        results = [f"{number:02}" for number in rng.sample(range(40), 20)]
        Store(at).add_outcomes([ResultOutcome(batch=batch, result=one, state="scored", **fixed) for one in results])
        expected |= {result: max(batch, expected.get(result, "")) for result in results}
        if rng.random() < 0.6:
            Store(at).refresh_cache()
        assert [(one.result, one.batch) for one in Store(at).recorded().values()] == sorted(expected.items())
    left_out = {("/runs", result, "") for result in expected if result < "30"}
    assert {one.result for one in Store(at).latest(without=left_out).values()} == {r for r in expected if r >= "30"}
