"""The manual's commands and code are run as written."""

import pickle
import re
import shlex

import numpy as np
import polars as pl
import pytest
from conftest import REPOSITORY
from lab import cli, get, put

from vlm_rescore.benchmarks import BENCHMARKS


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def execute(page):
    names = {}
    exec("\n".join(blocks(f"docs/{page}.md", "python")), names)
    return names


@pytest.fixture
def demo(tmp_path, monkeypatch):
    """The demo's tree, after two batches, as RUNS and DATA."""
    monkeypatch.chdir(tmp_path)
    done = [cli("demo", "--no-prefect") for _ in range(2)]
    for name in ("runs", "data"):
        (tmp_path / name.upper()).symlink_to(f"vlm-rescore-demo/{name}")
    return done[0]


def test_the_commands(demo):
    assert blocks("README.md", "text")[0] in demo.out
    pages = ["README.md", *sorted(path.relative_to(REPOSITORY) for path in (REPOSITORY / "docs").glob("*.md"))]
    lines = [line for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("vlm-rescore")]
    assert len(commands) > 20
    for command in commands:
        if command[0] != "serve":  # which test_prefect.py runs, as it does batches on a server
            quick = ["--no-prefect"] if command[0] == "run" else []
            done = cli(*command, *quick)
            assert done.code == 0, (command, done.err)


def test_the_store_recipes_and_columns(demo, tmp_path):
    found = execute("store")
    assert found["leaderboard"].row(0) == ("simulated-letterbox", "accuracy__RefCOCO", 321 / 600, 524 / 600)
    assert found["hardest"].height == 10
    assert found["doubted"] == [("simulated-mislabel", "resize-naive", "letterbox")]
    stored = {name for file in tmp_path.glob("RUNS/.vlm-rescore/**/*.parquet") for name in pl.read_parquet_schema(file)}
    assert stored <= set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/store.md").read_text()))


def test_adding_a_benchmark(lab, monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "counting", execute("adding-a-benchmark")["Counting"]())
    put(lab.data / "datasets/counting/val.json", {"a": 1, "b": 5})
    put(lab.runs / "far/counts.json", {"a": 2, "b": 12})
    put(lab.runs / "near/counts.json", {"a": 1, "b": 4})
    assert "2 scored" in lab.run()
    assert get(lab.runs / "far/metrics_v2.json")["summary"] == {"mae": 4, "rmse": 5}
    assert [(row["run"], row["rank_new"]) for row in lab.compare("--metric", "rmse")] == [("near", 1), ("far", 2)]


def test_the_python_api(lab, monkeypatch):
    monkeypatch.chdir(lab.root)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for step, right in ((1000, 90), (500, 60)):
        lab.add("run", right=right, folder=lab.runs / f"run/eval_results/checkpoint-{step}/refcoco/refcoco-full/model")
    for name in ("runs", "data"):
        (lab.root / name.upper()).symlink_to(name)
    found = execute("python")
    assert found["stopped"] == []
    assert found["axes"].lines[0].get_xydata().tolist() == [[500, 0.5], [1000, 0.75]]
    assert (lab.root / "accuracy.png").exists()
    assert get(next(lab.root.glob("results/**/image_transform.json")))["policy"] == "letterbox"


def test_the_mano_conversion_on_a_stand_in(tmp_path, monkeypatch):
    from arctic_scene import write_data
    from scipy.sparse import csc_matrix

    write_data(tmp_path, [], {}, np.random.default_rng(0))
    monkeypatch.chdir(tmp_path / "body_models/mano")
    expected = dict(np.load("MANO_LEFT.npz"))
    for side in ("LEFT", "RIGHT"):
        model = expected | {"J_regressor": csc_matrix(expected["J_regressor"])}
        put(tmp_path / f"body_models/mano/MANO_{side}.pkl", pickle.dumps(model))
    execute("arctic")
    np.testing.assert_equal(dict(np.load("MANO_RIGHT.npz")), expected)


def test_links_lead_somewhere():
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")):
        targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
        assert [target for target in targets if not (page.parent / target).exists()] == []
