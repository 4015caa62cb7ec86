"""tests/data/store-v1 was written by format 1, from a simulated tree. Every later version must open it."""

import shutil

import polars as pl
import pytest
from conftest import REPOSITORY
from lab import cli, put, snapshot


@pytest.fixture
def old_store(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/data/store-v1", tmp_path / "store")


def test_a_store_of_format_1_opens_whole(old_store):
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
    assert len(compare("--baseline", "simulated-crop", "--space", "image")) == 20
    assert len(cli("audit", "--store", old_store, "--format", "json").json) == 4
    assert cli("report", "--store", old_store, "--out", old_store.parent / "report.html").code == 0
    assert all(text in (old_store.parent / "report.html").read_text() for text in ("Now right", "no rank files"))
    assert snapshot(old_store) == before


def test_a_new_batch_adds_to_it_in_the_same_schemas(old_store, lab):
    before = snapshot(old_store)
    lab.add("run")
    assert lab.run("--store", old_store).code == 0
    assert before.items() <= snapshot(old_store).items()
    for table in ("outcomes", "scores", "flips", "examples/refcoco"):
        assert len({str(pl.read_parquet_schema(file)) for file in (old_store / table).iterdir()}) == 1
    assert len(cli("compare", "--store", old_store, "--format", "json").json) == 7


def test_a_newer_store_is_refused_untouched(lab):
    lab.add("run")
    put(lab.store / "store.json", {"format": 2})
    before = snapshot(lab.root, times=True)
    for done in (lab.run(), cli("compare", "--store", lab.store), cli("audit", "--store", lab.store)):
        assert done.code == 1
        assert "Upgrade vlm-rescore" in done
    assert snapshot(lab.root, times=True) == before


def test_the_cache_may_be_damaged_or_deleted_and_a_table_may_not(lab):
    lab.add("run")
    lab.run()
    rows = lab.compare()
    for file in (lab.store / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:200])
    assert lab.compare() == rows
    shutil.rmtree(lab.store / "cache")
    assert lab.compare() == rows
    (torn,) = (lab.store / "scores").iterdir()
    torn.write_bytes(b"PAR1")
    assert f"damaged store: {torn}" in cli("compare", "--store", lab.store)
