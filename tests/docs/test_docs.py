"""The manual's commands and code are run as written."""

import pickle
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from conftest import REPOSITORY
from lab import cli, get, put, unpacked
from manual import blocks
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.warnings.comparison import NothingShared

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


def commands_in(block):
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines() if line.startswith("vlm-rescore")]


# What each of the manual's commands prints on the demo, by the words that tell it from the others.
# 524 of the padded run's 600 answers are right, which is 87.33%.
PRINTS = {
    "run --dry-run": "Dry run: nothing was written.",
    "run --try-one": "simulated-crop 57.17 57.17 66.33",
    "run": "16 results",
    "compare --pairs": "comparisons between runs",
    "compare --batches": "What changed from batch A",
    "compare --baseline simulated-stretch": "simulated-letterbox & 53.50 & 74.83 & 87.33",
    "compare --by": "Against resize-naive, letterbox is",
    "compare": "53.50 53.50 87.33",
    "table --group-by": "letterbox & 1 & \\textbf{87.33}",
    "table": "simulated-letterbox & \\textbf{87.33}",
    "curve": "Step 400 has the best score",
    "explain": "resize-crop with strict answers, from the run's config",
    "examples --by": "another annotated object",
    "examples": "answer: [",
    "audit": "letterbox with strict answers reaches 78.5%",
    "pin --accept": "simulated-mislabel: --frame letterbox --answers strict",
    "pin --clear": "Cleared the pin of",
    "pin": "It applies to 1 result there.",
    "score": "accuracy (%) 24.00 24.00 69.75",
    "show": "Example 25: IoU",
    "summary": "Saved scores: ",
    "report": "Wrote ",
    "store history simulated-crop": "66.33",
    "store history": "16 results; 16 added",
    "store forget": "Would forget simulated-crop",
    "store prune": "Would remove",
}


def execute(page):
    names = {}
    exec("\n".join(blocks(f"docs/{page}.md", "python")), names)
    return names


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    """With the demo's tree, after two batches, as RUNS and DATA; and what the first printed."""
    folder = tmp_path_factory.mktemp("manual")
    done = [cli("demo", folder / "demo", "--no-prefect") for _ in range(2)]
    for name in ("runs", "data"):
        (folder / name.upper()).symlink_to(f"demo/{name}")
    return folder, done[0]


@pytest.fixture
def demo(demo_folder, monkeypatch):
    folder, printed = demo_folder
    monkeypatch.chdir(folder)
    return printed


def test_the_commands(demo):
    # The README's commands are run by .ci/installed.
    pages = [page for page in PAGES if page.stem not in ("walkthrough", "README")]
    commands = [command for page in pages for block in blocks(page, "sh") for command in commands_in(block)]
    assert len(commands) > 20
    for command in commands:
        if command[0] != "serve":  # which test_prefect.py runs, as it does batches on a server
            quick = ["--no-prefect"] if command[0] == "run" else []
            done = cli(*command, *quick)
            assert done.code == 0, (command, done.err)
            expected = next(text for words, text in PRINTS.items() if set(words.split()) <= set(command))
            assert expected in done, (command, done.out)


def test_the_walkthrough_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = re.findall(r"```(sh|yaml|text)\n(.*?)```", (REPOSITORY / "docs/walkthrough.md").read_text(), re.DOTALL)
    assert len(steps) > 10
    for language, block in steps:
        if language == "sh":
            done = [cli(*command) for command in commands_in(block)]
            assert {each.code for each in done} == {0}, block
        elif language == "yaml":
            (tmp_path / "table.yaml").write_text(block)
        else:
            assert any(block in each.out for each in done), block
    assert all((tmp_path / name).read_bytes().startswith(b"%PDF") for name in ("curve.pdf", "examples.pdf"))


def test_the_readme_shows_a_real_result(shared, tmp_path):
    tree = unpacked(shared, "lab-tree.tar.xz", tmp_path) / "lab-tree/Qwen2.5-VL-7B-GRPO-REC-lora"
    done = cli("run", "--runs-root", tree, "--try-one", "original-model", "--no-prefect")
    assert blocks("README.md", "text")[0] in done


def test_the_demo_has_a_log_that_its_harness_got_wrong(demo):
    assert "Open the report: " in demo and "Then try:" in demo
    (row,) = cli("compare", "--runs-root", "RUNS", "--run", "simulated-qwen", "--format", "json").json
    assert (row["source"], row["n"], row["published"], row["verdict"]) == ("lmms-eval", 5095, 0, "confirmed")
    assert row["new"] == pytest.approx(0.8, abs=0.02)  # a fifth of its answers are another example's box
    assert cli("compare", "--runs-root", "RUNS", "--baseline", "simulated-crop").noted(NothingShared)


def test_the_store_recipes_and_columns(demo):
    found = execute("store")
    assert ("simulated-letterbox", "accuracy__RefCOCO", 321 / 600, 524 / 600) in found["leaderboard"].rows()
    assert found["hardest"].height == 10
    assert found["doubted"] == [("simulated-mislabel", "resize-naive", "letterbox")]
    stored = {name for file in Path().glob("RUNS/.vlm-rescore/**/*.parquet") for name in pl.read_parquet_schema(file)}
    assert stored <= set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/store.md").read_text()))


def test_adding_a_benchmark(lab, monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "counting", execute("adding-a-benchmark")["Counting"]())
    put(lab.data / "datasets/counting/val.json", {"a": 1, "b": 5})
    put(lab.runs / "far/counts.json", {"a": 2, "b": 12})
    put(lab.runs / "near/counts.json", {"a": 1, "b": 4})
    assert lab.run().states == {"scored": 2}
    assert get(lab.runs / "far/metrics_v2.json")["summary"] == {"mae": 4, "rmse": 5}
    assert [(row["run"], row["rank_new"]) for row in lab.compare("--metric", "rmse")] == [("near", 1), ("far", 2)]


def test_the_mano_conversion_on_a_stand_in(tmp_path, monkeypatch):
    from scipy.sparse import csc_matrix

    from arctic_scene import write_data

    write_data(tmp_path, [], {}, np.random.default_rng(0))
    monkeypatch.chdir(tmp_path / "body_models/mano")
    expected = dict(np.load("MANO_LEFT.npz"))
    for side in ("LEFT", "RIGHT"):
        model = expected | {"J_regressor": csc_matrix(expected["J_regressor"])}
        put(tmp_path / f"body_models/mano/MANO_{side}.pkl", pickle.dumps(model))
    execute("arctic")
    np.testing.assert_equal(dict(np.load("MANO_RIGHT.npz")), expected)


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            anchors = [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]
            assert anchor in anchors, (page, anchor)
