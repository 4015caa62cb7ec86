"""The manual's commands and code run as written, and print what the manual shows."""

import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from conftest import REPOSITORY
from lab import cli, get, put
from manual import FENCE, PAGES, WALKTHROUGH, blocks, blocks_of, comparable, excerpt, follow, guides, scratch_folder
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.warnings.comparison import NothingShared


def execute(page, **names):
    """Run a page's Python blocks, and return the names that they define."""
    exec("\n".join(blocks(f"docs/{page}.md", "python")), names)
    return names


@pytest.fixture(scope="module")
def walked_through():
    """A folder in which the walk-through was followed, and the outputs of that page."""
    with scratch_folder() as folder:
        yield folder, follow(WALKTHROUGH, folder)


@pytest.fixture
def demo(walked_through, monkeypatch):
    monkeypatch.chdir(walked_through[0])


@pytest.mark.parametrize("page", guides(), ids=lambda page: page.stem)
def test_a_guide_shows_what_its_commands_print(walked_through, page):
    folder, outputs = walked_through
    for block, actual in outputs if page == WALKTHROUGH else follow(page, folder):
        assert comparable(block.text) == comparable(actual), f"Run `make docs`. The output is now:\n{actual}"
    for name in re.findall(r"--out (\S+\.\w+)", "".join(blocks(page, "sh"))):
        assert (folder / name).stat().st_size > 1000


@pytest.mark.parametrize("page", guides(), ids=lambda page: page.stem)
def test_the_scores_in_a_guides_prose_are_in_its_output(page):
    shown = "".join(block.text for block in blocks_of(page) if "output" in block.options)
    prose = re.sub(r"`.*?`", "", FENCE.sub("", page.read_text()))
    score = r"\b\d+\.\d\d\b"
    assert set(re.findall(score, prose)) <= set(re.findall(score, shown))


def test_the_parts_of_the_summary_are_named_as_they_are_printed():
    page = (REPOSITORY / "docs/rescoring.md").read_text()
    parts = re.findall(r"(?m)^\| (.+?) \|", page.partition("| The first line |")[2])
    quoted = re.findall(r'"([A-Z].*?)"', FENCE.sub("", WALKTHROUGH.read_text()))
    assert parts and quoted
    assert [part for part in [*parts, *quoted] if f"\n{part}: " not in page] == []


def test_every_shell_block_is_run():
    for page in PAGES:
        page_blocks = blocks_of(page)
        for block, following in zip(page_blocks, [*page_blocks[1:], None], strict=False):
            if "tested-by" in block.options:
                assert (REPOSITORY / block.options["tested-by"]).is_file(), (page.name, block.text)
            elif block.language == "sh":
                assert page in guides(), (page.name, block.text)
                if re.search(r"(?m)^vlm-rescore ", block.text):
                    assert following and "output" in following.options, (page.name, block.text)


def test_an_excerpt_marks_each_gap_once():
    assert excerpt(list("abcdefg"), "2-3,6") == ["[...]", "b", "c", "[...]", "f", "[...]"]


def test_the_finding_in_the_readme(shared):
    dump = shared / "data/dumps/rec_results_refcoco_val.json.gz"
    scored = cli("score", dump, "--format", "json").json
    main_cause = scored["disagreements"][0]
    assert scored["corrects_its_file"] and main_cause["cause"] == "unread_answer"
    numbers = [f"{scored[key]['accuracy']:.2%}" for key in ("published", "summary")]
    numbers += [f"{scored['n_examples']:,}", f"{main_cause['gained']:,}"]
    assert numbers == ["32.65%", "86.85%", "2,000", "1,084"]
    assert all(number in (REPOSITORY / "README.md").read_text() for number in numbers)


def test_the_demo_has_a_log_that_its_harness_got_wrong(demo):
    (row,) = cli("compare", "--runs-root", "demo/runs", "--run", "simulated-qwen", "--format", "json").json
    assert (row["source"], row["n"], row["published"], row["verdict"]) == ("lmms-eval", 5095, 0, "confirmed")
    assert row["new"] == pytest.approx(0.8, abs=0.02)  # a fifth of its answers are another example's box
    assert cli("compare", "--runs-root", "demo/runs", "--baseline", "simulated-crop").noted(NothingShared)
    assert Path("demo/runs/.vlm-rescore/report.html").is_file()


def test_the_store_recipes_and_columns(demo):
    names = execute("store")
    assert ("simulated-letterbox", "accuracy__RefCOCO", 321 / 600, 524 / 600) in names["leaderboard"].rows()
    assert names["hardest"].height == 10
    assert names["suspect"] == [("simulated-mislabel", "resize-naive", "letterbox")]
    files = Path().glob("demo/runs/.vlm-rescore/**/*.parquet")
    stored = {name for file in files for name in pl.read_parquet_schema(file)}
    assert stored <= set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/store.md").read_text()))


def test_the_keys_of_compare(demo):
    documented = set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/paper.md").read_text()))
    for flags in ([], ["--pairs"]):
        assert cli("compare", "--runs-root", "demo/runs", "--format", "json", *flags).json[0].keys() <= documented


def test_saving_the_score_matrices_of_lavis(tmp_path):
    scores = np.arange(6.0).reshape(2, 3)
    registry = SimpleNamespace(get_path={"output_dir": tmp_path}.get)
    execute("benchmarks", np=np, registry=registry, score_i2t=scores, score_t2i=scores.T)
    assert [np.load(tmp_path / f"score_{name}.npy").shape for name in ("i2t", "t2i")] == [(2, 3), (3, 2)]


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
