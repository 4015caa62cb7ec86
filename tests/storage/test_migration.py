"""What release 7a1940a wrote opens whole, and the next batch brings it up to date. test_store has the earlier ones."""

import re
import shutil

import polars as pl
import pytest

import vlm_rescore
from conftest import REPOSITORY
from lab import cli, get, killed_at_a_write, packed_in, put, snapshot
from released_tree import SECRETS, write_tree
from vlm_rescore.core.warnings.comparison import ScoresAreOutdated
from vlm_rescore.core.warnings.decoding import IndistinguishableDecoding, SavedPredictionsScored
from vlm_rescore.core.warnings.examples import PolygonsRepaired, TruthUnitsInferred
from vlm_rescore.core.warnings.published import FilesMayNotMatch
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store.store import Store

WRITTEN = REPOSITORY / "tests/data/written-by-7a1940a"
COMPARED_KEYS = ("published", "old", "new", "n", "gained", "lost", "ci_low", "by_frame", "by_clamping", "decided_by")


@pytest.fixture
def released(lab):
    write_tree(lab)
    shutil.copytree(WRITTEN, lab.root, dirs_exist_ok=True)
    return lab


def secrets_in(store):
    """Tables are compressed, so they are searched once they are decoded."""
    texts = [pl.read_parquet(file).write_json().encode() for file in store.rglob("*.parquet")]
    texts += [file.read_bytes() for file in store.rglob("*") if file.is_file()]
    return {name for name, secret in SECRETS.items() if any(secret.encode() in text for text in texts)}


def compared_scores(rows):
    return {(row["run"], row["dataset"], row["metric"]): [row[key] for key in COMPARED_KEYS] for row in rows}


def crop_scores(lab):
    return {(row["new"], row["state"], row["rank_new"]) for row in lab.compare("--run", "crop")}


def test_it_opens_whole_and_unchanged(released):
    before, view = snapshot(released.root), vlm_rescore.open_store(released.store)
    assert compared_scores(released.compare()) == compared_scores(get(WRITTEN / "compare.json"))
    assert view.history().select("added", "rescored").rows() == [(5, 0), (0, 1)]
    assert view.examples("Qwen3-VL-8B")["hit"].sum() == 80
    assert view.table(group_by="learning_rate")["mean"].to_list() == [0.75, 0.75]
    assert {row["run"]: row["decided_by"] for row in released.audit().values()} == {
        "padded": "config",
        "crop": "config",
        "pinned": "pin",
        "Qwen3-VL-8B": "name",
    }
    assert "padded labels" in cli("explain", "pinned", "--store", released.store)
    assert snapshot(released.root) == before


def test_stored_warning_codes_are_read_and_rewritten_as_the_codes_of_todays_warnings(released):
    old = ["NearTwin", "DoubtUnsettled", "PolygonsMended", "ScriptPointsScored", "TruthInThousandths", "PartOfSplit"]
    new = [IndistinguishableDecoding, FilesMayNotMatch, PolygonsRepaired, SavedPredictionsScored, TruthUnitsInferred]
    expected = (*(warning.code for warning in new), "PartOfSplit")
    file = min((released.store / "outcomes").iterdir())
    pl.read_parquet(file).with_columns(warning_codes=old, warnings=old).write_parquet(file)
    assert Store(locate(str(released.store))).history()[0].warning_codes == expected
    released.run("--try-one", "pinned")
    assert tuple(pl.read_parquet(file)["warning_codes"][0]) == expected


def test_the_caches_of_the_release_are_removed_and_a_users_file_beside_them_is_not(released):
    put(released.store / "cache/orphans.bin", b"")
    put(released.store / f"cache/val_answer_key.{'0' * 24}.npz", b"")
    put(released.store / "cache/model.bin", b"mine")
    assert released.run().code == 0
    names = sorted(re.sub("-[0-9a-f]{16}", "", file.name) for file in (released.store / "cache").iterdir())
    assert [name for name in names if name != "files.bin"] == [
        "latest.bin",
        "metadata-refcoco.bin",
        "model.bin",
        "packs.bin",
        "scores.bin",
    ]


def test_a_crop_is_outdated_until_it_is_rescored(released):
    assert crop_scores(released) == {(0.75, "stale", None)}
    for command in (["compare"], ["table"], ["examples", "crop"]):
        (warning,) = cli(*command, "--store", released.store).noted(ScoresAreOutdated)
        assert [title.partition("/")[0] for title in warning.results] == ["crop"]
    assert "crop" not in vlm_rescore.open_store(released.store).table()["group"]
    assert cli("compare", "--store", released.store, "--baseline", "crop").code == 2
    assert [outcome.reason for outcome in released.run("--dry-run").batch if outcome.run == "crop"] == ["outdated"]

    assert released.run().code == 0
    assert crop_scores(released) == {(66 / 120, "scored", 1)}
    file = get(next(released.runs.glob("crop/**/metrics_v2.json")))
    assert (set(file["summary"].values()), set(file["summary_clamped"].values())) == ({66 / 120}, {0.75})
    changes = vlm_rescore.open_store(released.store).history("crop").filter(metric="accuracy__RefCOCO")
    assert changes.select("was", "now").rows() == [(None, 0.75), (0.75, 66 / 120)]


def test_a_crop_that_the_batch_does_not_reach_stays_outdated(released):
    released.run("--exclude", "crop")
    assert crop_scores(released) == {(0.75, "stale", None)}
    released.run()
    assert crop_scores(released) == {(66 / 120, "scored", 1)}


@pytest.mark.parametrize("keeps_the_store", [True, False])
def test_our_files_of_the_old_names_are_replaced(released, keeps_the_store):
    if not keeps_the_store:
        shutil.rmtree(released.store)
    assert released.run().states == {"scored": 5}
    files = sorted(released.runs.glob("Qwen3-VL-8B/metrics*"))
    assert [file.name for file in files] == ["metrics_v2.refcoco_val.json", "metrics_v2.refcocog_val.json"]
    assert [(get(file)["summary"]["accuracy"], "examples" in get(file)) for file in files] == [(0.8, False)] * 2
    assert secrets_in(released.store) == set()
    assert released.run().states == {"current": 5}


@pytest.mark.parametrize("killed_at", [None, *(pytest.param(write, marks=pytest.mark.slow) for write in (1, 4, 8))])
def test_the_next_batch_takes_the_secrets_out_even_of_results_that_it_does_not_reach(released, killed_at):
    put(released.store / "report.html", SECRETS["uuid"].encode())
    put(released.store / "reports/20260101T000000.000Z-0000.html", SECRETS["uuid"].encode())
    assert secrets_in(released.store) == set(SECRETS)
    output, only = compared_scores(released.compare()), ("--try-one", "pinned")
    if killed_at:
        killed_at_a_write(killed_at, released, *only)
        assert compared_scores(released.compare()) == output
    assert released.run(*only).code == 0
    assert (secrets_in(released.store), compared_scores(released.compare())) == (set(), output)
    assert vlm_rescore.open_store(released.store).examples("Qwen3-VL-8B")["image"].n_unique() > 90


def test_a_report_on_the_store_as_it_was_left_holds_no_secret(released):
    report = released.root / "report.html"
    assert cli("report", "--store", released.store, "--out", report).code == 0
    text = report.read_text() + str(packed_in(report, "details"))
    store = Store(locate(str(released.store)))
    drawn = store.flips([outcome.score_id for outcome in store.latest().values()])
    text += str(drawn)
    assert "images.invalid" in text
    assert not [secret for secret in SECRETS.values() if secret in text]
