"""From a simulated ablation of 7 configs by 3 seeds to a paper's table and conclusions."""

import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import CompareMeans

import reference
import vlm_rescore
from conftest import need
from lab import Lab, cli, put
from simulated_tree import write_tree
from vlm_rescore.core.warnings.comparison import OnlySeedsDiffer, TooFewRuns
from vlm_rescore.stats import statistics

# Each config's frame, and how many of 120 answers each of its seeds gets right.
CONFIGS = {
    "clip_&_50%": ("letterbox", (100, 104, 102)),
    "dino": ("letterbox", (98, 104, 96)),
    "siglip": ("letterbox", (90, 92, 88)),
    "clip-naive": ("resize-naive", (80, 84, 78)),
    "dino-naive": ("resize-naive", (70, 76, 74)),
    "siglip-naive": ("resize-naive", (82, 86, 80)),
    "clip-crop": ("resize-crop", (60, 66, 62)),
}
METRIC = "--metric", "*RefCOCO"


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("ablation"))
    for name, (frame, rights) in CONFIGS.items():
        for seed, right in enumerate(rights):
            lab.add(f"{name}+x{seed}", frame, right=right)
            lab.config(f"{name}+x{seed}", frame, recipe=name, seed=seed, hf_token="hf_secret")
    assert lab.run().states == {"scored": 21}
    return lab


def seeds(name):
    return np.array(CONFIGS[name][1]) / 120


def in_frame(frame):
    """Runs with as many right answers have the very same answers here, and so count once."""
    return np.unique([seeds(name) for name in CONFIGS if CONFIGS[name][0] == frame])


def test_the_table_agrees_with_scipy(ablation):
    flags = "--store", ablation.store, "--group-by", "recipe", "--space", "official", *METRIC
    cells = {cell["group"]: cell for cell in cli("table", *flags, "--format", "json").json}
    best, *others = CONFIGS
    p = [stats.ttest_ind(seeds(name), seeds(best), equal_var=False).pvalue for name in others]
    near = dict(zip(others, ~multipletests(p, method="holm")[0], strict=True))
    assert set(near.values()) == {True, False}
    for name in CONFIGS:
        assert (cells[name]["mean"], cells[name]["sd"]) == pytest.approx((seeds(name).mean(), seeds(name).std(ddof=1)))
        assert (cells[name]["best"], cells[name]["near_best"]) == (name == best, near.get(name, False))


def test_the_letterbox_question_agrees_with_statsmodels(ablation):
    flags = "--by", "image_resize_strategy", "--baseline", "resize-naive", "--space", "official", *METRIC
    rows = {row["group"]: row for row in ablation.compare(*flags)}
    expected = CompareMeans.from_data(in_frame("letterbox"), in_frame("resize-naive"))
    row = rows["letterbox"]
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected.tconfint_diff(usevar="unequal"))
    assert row["p_uncorrected"] == pytest.approx(expected.ttest_ind(usevar="unequal")[1])
    assert "letterbox is significantly better on 1" in cli("compare", "--store", ablation.store, *flags)
    assert cli("compare", "--store", ablation.store, *flags, "--run", "*+x0").noted(TooFewRuns)


@pytest.mark.parametrize(("sizes", "spreads"), [((3, 3), (1, 1)), ((3, 9), (2, 1)), ((9, 9), (1, 3))])
def test_the_interval_between_groups_covers(sizes, spreads):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        ours, theirs = (rng.normal(0, spread, size) for size, spread in zip(sizes, spreads, strict=True))
        covered += abs(ours.mean() - theirs.mean()) <= statistics.welch(list(ours), list(theirs)).margin
    assert 925 <= covered <= 980


@pytest.mark.slow
def test_the_latex_compiles(ablation, tmp_path):
    need(shutil.which("pdflatex"), "LaTeX")
    asked = (
        ("table", "--group-by", "recipe"),
        ("compare", "--by", "frame", "--baseline", "resize-naive"),
        ("compare", "--top", 3),
    )
    tables = [cli(*each, "--store", ablation.store, "--format", "latex").out for each in asked]
    assert tables[0].count(r"\begin{tabular}") == 1
    document = "\n".join([r"\documentclass{article}\usepackage{booktabs}\begin{document}", *tables, r"\end{document}"])
    put(tmp_path / "paper.tex", document.encode())
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    text = subprocess.run(["pdftotext", tmp_path / "paper.pdf", "-"], capture_output=True, text=True).stdout
    assert "85.00" in text
    assert "50%" in text


def test_blocked_runs_are_named_and_suspect_ones_flagged(lab):
    lab.add("good"), lab.add("doubtful", "resize-naive", answers_in="letterbox", right=120)
    leader = lab.add("leader", right=118)
    lab.run()
    (leader / "results+rank-1.json").unlink()
    lab.run()
    table = cli("table", "--store", lab.store)
    assert "Left out: leader (refcoco-full: blocked)" in table
    assert "†" in next(line for line in table.out.splitlines() if line.startswith("doubtful"))
    assert "leader was ahead when last scored, and is now blocked" in cli("compare", "--store", lab.store)
    cli("report", "--store", lab.store, "--out", lab.root / "report.html")
    assert "still the best" not in (lab.root / "report.html").read_text()


def test_a_crop_has_one_score_whatever_is_shown_beside_it(tmp_path):
    runs, data = write_tree(tmp_path, runs=12, shrink=20)
    vlm_rescore.run(runs, data, no_prefect=True, workers=1)
    store, metric = vlm_rescore.open_store(runs_root=runs), "accuracy__RefCOCO"
    rows = store.compare(metric=metric)
    assert rows["rank_new"].to_list() == rows["new"].rank("min", descending=True).to_list()
    crop, base = (rows.filter(frame=frame).row(0, named=True) for frame in ("resize-crop", "letterbox"))
    shown = [
        store.table(metric=metric).filter(group=crop["run"])["mean"].item(),
        store.table(metric=metric, run=crop["run"])["mean"].item(),
        store.compare(metric=metric, baseline=base["run"]).filter(run=crop["run"])["new"].item(),
        crop["new"],
    ]
    assert set(shown) == {reference.score_tree(runs, data)[crop["result"]]["new"][metric]}


def test_a_baseline_is_not_tested_against_itself_and_seeds_are_mentioned(ablation):
    flags = "--baseline", "dino+x0", "--run", "dino+x1", *METRIC
    (row,) = (row for row in ablation.compare(*flags) if row["run"] == "dino+x1")
    assert row["p_value"] == row["p_uncorrected"]
    assert cli("compare", "--store", ablation.store, *flags).warnings == []
    far_apart = cli(
        "compare", "--store", ablation.store, "--baseline", "dino+x2", "--run", "dino+x1", "--space", "image"
    )
    assert "dino+x1 [same config]" in far_apart


def test_a_star_between_seeds_of_one_config_is_explained(lab):
    for name, right in (("x0", 60), ("x1", 110)):
        lab.add(name, right=right)
    lab.run()
    assert cli("compare", "--store", lab.store, "--baseline", "x0").warnings == [OnlySeedsDiffer(["x1"])]


def test_a_group_of_one_run_is_untested_and_not_tied(ablation):
    flags = "--store", ablation.store, "--group-by", "recipe", "--run", "clip_*", "--run", "dino-naive+x0", *METRIC
    cells = {cell["group"]: cell for cell in cli("table", *flags, "--format", "json").json}
    assert (cells["dino-naive"]["near_best"], cells["dino-naive"]["untested"]) == (False, True)
    assert "58.33‡" in cli("table", *flags)


def test_the_cause_of_a_changed_score_is_given(lab):
    folder = lab.add("prose", "resize-naive")
    for rank in folder.glob("results+*"):
        rank.write_text(rank.read_text().replace('"model_output": "', '"model_output": "It is at '))
    cli("pin", lab.runs / "prose", "--answers", "llava", "--frame", "resize-naive")
    assert "+75.00 from reading the answers in the model's coordinate convention" in lab.run("--verbose")
    assert [(row["by_reading"], row["by_frame"]) for row in lab.compare(*METRIC)] == [(0.75, 0)]


def test_examples_and_explain(ablation):
    store = vlm_rescore.open_store(ablation.store)
    assert sorted(store.examples("dino+x0", only="wrong")["expression"]) == sorted(f"café {n}" for n in range(98, 120))
    differing = store.examples("dino+x1", against="dino+x0")
    assert sorted(differing["expression"]) == sorted(f"café {n}" for n in range(98, 104))
    for by in ("size", "length", "aspect"):
        bands = store.examples("dino+x0", by=by)
        assert bands.select((pl.col("n") * pl.col("accuracy")).sum()).item() == pytest.approx(98)
    out = ablation.root / "example.png"
    shown = cli("show", "dino+x1", "--store", ablation.store, "--example-id", differing["id"][0], "--out", out)
    assert f"IoU {differing['iou'][0]:.3f}" in shown.out.partition("now:")[2]
    first, second = (cli("explain", run, "--store", ablation.store).out for run in ("dino+x0", "clip-crop+x0"))
    assert len(first.splitlines()) < 45
    assert re.findall(r"\bid\s+(\w{12})", first) == re.findall(r"\bid\s+(\w{12})", second) != []


def test_the_summary_of_an_unchanged_batch_fits_a_screen(ablation):
    assert len(ablation.run().out.splitlines()) < 20


def test_float_noise_splits_no_tie(lab):
    for name, order in (("a", 1), ("b", -1)):
        rows = [
            {"question_id": n, "pred_ans": "x", "gt_ans": ["x"] * (n % 3) + ["y"] * (10 - n % 3)} for n in range(401)
        ]
        put(lab.runs / name / "result/val_vqa_result.json", rows[::order])
    lab.run()
    assert [row["rank_new"] for row in lab.compare("--metric", "acc")] == [1, 1]
    leaderboard = cli("compare", "--runs-root", lab.runs)
    assert ("95% interval" in leaderboard, "+0.00" in leaderboard) == (True, False)


def test_names_and_flags_work_alike_everywhere(ablation):
    for space in ("official", "image"):
        rows = ablation.compare(
            "--baseline", "dino-n*x0", "--run", "dino-naive", "--space", space, "--metric", "accuracy__RefCOCO"
        )
        assert {row["space"] for row in rows} == {space}
        assert len(rows) == 3
    for form in ("table", "json", "csv", "markdown", "latex"):
        shown = cli("compare", "--runs-root", ablation.runs, "--top", 4, "--format", form, *METRIC)
        assert ("dino+x1" in shown, "clip-crop+x0" in shown) == (True, False)


def test_every_help_has_an_example():
    commands = re.findall(r"(?m)^  ([a-z-]+)  +[A-Z]", cli("--help").out)
    assert len(commands) > 12
    for command in (*commands, "store history", "store move", "store forget", "store prune"):
        assert f"vlm-rescore {command}" in cli(*command.split(), "--help").out.partition("\n\n")[2], command


@pytest.mark.parametrize("name", ["checkpoint-{}", "step-{}", "iter_{}"])
def test_a_runs_checkpoints_are_not_taken_for_its_seeds(lab, name):
    for step, right in ((500, 60), (1000, 90)):
        lab.add(f"run/{name.format(step)}", right=right)
    lab.run()
    cells = cli("table", "--store", lab.store, "--group-by", "frame", "--format", "json").json
    assert {(cell["runs"], cell["mean"]) for cell in cells} == {(1, 0.75)}
