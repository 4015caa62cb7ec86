"""Curves and tables of a training run's checkpoints. The right values are known by construction."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import statsmodels.api as sm
import yaml
from msgspec.structs import replace
from PIL import Image

import vlm_rescore
from conftest import need
from lab import cli, put
from simulated_dumps import box_rows, click_rows, put_lines
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.warnings.comparison import LabelUnmatched, SeveralAtAStep
from vlm_rescore.datasets import splits
from vlm_rescore.reports import artifacts

RIGHT = {100: 0.4, 200: 0.9, 1000: 0.6}


def scored(root):
    assert cli("run", "--runs-root", root, "--no-prefect").code == 0
    return vlm_rescore.open_store(root)


def is_right(number, share, n=150):
    return number * 37 % n < share * n


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for split in ("refcoco_val", "refcocog_val"):
        put_lines(root / f"qwen3-vl/base/{split}.jsonl", box_rows(right=0.3, split=split))
        for step, right in RIGHT.items():
            put_lines(root / f"qwen3-vl/ours-checkpoint-{step}/{split}.jsonl", box_rows(right=right, split=split))
    scored(root)
    return root


@pytest.mark.parametrize(
    ("path", "run"),
    [
        ("ours-checkpoint-{}/preds.jsonl", "ours"),
        ("ours/checkpoint-{}/preds.jsonl", "ours"),
        ("ours/checkpoints/global_step_{}/actor/preds.jsonl", "ours/checkpoints/actor"),
        ("ours/global_step{}/eval/preds.jsonl", "ours/eval"),
        ("ours/step-{:06}/preds.jsonl", "ours"),
        ("ours/preds_step{}.jsonl", "ours"),
        ("ours/checkpoints/step-{0:06}-epoch-{0:02}-loss=0.{0}/preds.jsonl", "ours/checkpoints"),
        ("ours/epoch={0}-step={0}/preds.jsonl", "ours"),
        ("ours/checkpoint-{0}/20260101_12{0:04}/preds.jsonl", "ours"),
        ("ours/validation/{}.jsonl", "ours/validation"),
        ("ours/checkpoint_1_{}.pt/preds.jsonl", "ours"),
        ("ours/checkpoint_1_{}.pt.jsonl", "ours"),
    ],
)
def test_steps_are_read_as_trainers_write_them(tmp_path, path, run):
    for step in (500, 3000):
        put_lines(tmp_path / path.format(step), box_rows(right=0.5 if step == 500 else 0.8))
    store = scored(tmp_path)
    assert store.curve().select("run", "step", "value").rows() == [(run, 500, 0.5), (run, 3000, 0.8)]
    assert store.table(metric="accuracy").select("step", "mean").rows() == [(3000, 0.8)]
    assert set(store.compare(baseline=run, metric="accuracy")["baseline_new"]) == {0.8}


def test_a_curve_has_intervals_a_baseline_and_a_verdict_on_its_best_step(root):
    curve = vlm_rescore.open_store(root).curve(baseline="base", benchmark="refcoco_val")
    assert curve.select("step", "value", "beats_last").rows() == [
        (100, 0.4, None),
        (200, 0.9, True),
        (1000, 0.6, None),
        (None, 0.3, None),
    ]
    hits = np.array([is_right(number, 0.4) for number in range(150)], float)
    fitted = sm.OLS(hits, np.ones(150)).fit(cov_type="cluster", cov_kwds={"groups": np.arange(150)}, use_t=True)
    assert curve.select("ci_low", "ci_high").row(0) == pytest.approx(fitted.conf_int()[0])
    done = cli("curve", "--runs-root", root)
    assert "Step 200 has the best score, 90.00, and is significantly better than the last, step 1,000" in done
    assert "chosen on these same examples" in done


def test_a_curve_is_on_the_examples_that_all_points_share(tmp_path):
    put_lines(tmp_path / "qwen3-vl-step1/refcoco_val.jsonl", box_rows(right=0.5)[:100])
    put_lines(tmp_path / "qwen3-vl-step2/refcoco_val.jsonl", box_rows(right=0.5)[30:][::-1])
    put_lines(tmp_path / "qwen3-vl-base/refcoco_val.jsonl", box_rows(right=0.2)[:90])
    store = scored(tmp_path)
    shared = [np.mean([is_right(number, share) for number in range(30, 90)]) for share in (0.5, 0.5, 0.2)]
    curve = store.curve(baseline="base")
    assert (curve["n"].to_list(), curve["value"].to_list()) == ([60] * 3, pytest.approx(shared))
    assert "On the 70 examples that all points share, of up to 120" in cli("curve", "--runs-root", tmp_path)


def test_a_curve_says_that_it_uses_only_part_of_a_larger_baseline(tmp_path):
    for step in (1, 2):
        put_lines(tmp_path / f"qwen3-vl-step{step}/refcoco_val.jsonl", box_rows(right=0.5)[:100])
    put_lines(tmp_path / "qwen3-vl-base/refcoco_val.jsonl", box_rows(right=0.2))
    scored(tmp_path)
    done = cli("curve", "--runs-root", tmp_path, "--baseline", "base")
    assert "On the 100 examples that all points share, of up to 150" in done


def test_of_three_results_at_a_step_the_warning_names_the_one_that_is_drawn(tmp_path):
    put_lines(tmp_path / "qwen3-vl-step1/first_refcoco_val.jsonl", box_rows(right=0.2))
    for name, right in (("a", 0.4), ("b", 0.6), ("c", 0.8)):
        put_lines(tmp_path / f"qwen3-vl-step2/{name}_refcoco_val.jsonl", box_rows(right=right))
    assert scored(tmp_path).curve()["value"].to_list() == [0.2, 0.8]
    (warning,) = cli("curve", "--runs-root", tmp_path).noted(SeveralAtAStep)
    assert "c_refcoco_val.jsonl" in warning.used


def test_a_curve_is_drawn_a_column_wide_with_real_text(root, tmp_path):
    need(shutil.which("pdftotext"), "pdftotext")
    for name in ("a.pdf", "b.pdf", "a.svg", "a.png"):
        assert cli("curve", "--runs-root", root, "--baseline", "base", "--out", tmp_path / name).code == 0
    assert (tmp_path / "a.pdf").read_bytes() == (tmp_path / "b.pdf").read_bytes()
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert "RefCOCOg val (n = 150)" in subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True)
    assert "base (baseline)</text>" in (tmp_path / "a.svg").read_text()
    assert Image.open(tmp_path / "a.png").width == 3.25 * 300
    assert cli("curve", "--runs-root", root, "--out", tmp_path / "metrics.json").code == 2


def test_a_training_run_is_one_run_in_every_command(root):
    store = vlm_rescore.open_store(root)
    assert set(store.compare(run="qwen3-vl/ours")["step"]) == set(RIGHT)
    assert set(store.compare(baseline="ours", run="base", metric="accuracy")["baseline_new"]) == {0.6}
    assert store.table(group_by="frame", run="ours", metric="accuracy").select("mean", "runs").row(0) == (0.6, 1)
    every_step = cli("table", "--runs-root", root, "--checkpoints", "all").out
    assert re.search(r"\nours\n  step 100 .*\n  step 200 .*\n  step 1000 ", every_step)


def test_a_label_is_a_field(tmp_path):
    for name, right in {
        "t0.2-s1-ep1": 0.8,
        "t0.2-s2-ep2": 0.9,
        "t1.0-s1-ep1": 0.4,
        "t1.0-s2-ep1": 0.6,
        "x": 0.5,
    }.items():
        put_lines(tmp_path / f"qwen3-vl-{name}/refcoco_val.jsonl", box_rows(right=right))
    store, label = scored(tmp_path), r"temperature=-t([\d.]+)"
    means = store.table(group_by="temperature", label=label, metric="accuracy").select("group", "mean").rows()
    assert dict(means) == pytest.approx({"0.2": 0.85, "1.0": 0.5})
    done = cli("compare", "--runs-root", tmp_path, "--label", label, "--by", "temperature", "--baseline", "1.0")
    assert ("+35.00" in done, done.noted(LabelUnmatched)[0].runs) == (True, ["qwen3-vl-x"])
    curve = store.curve(label={"step": r"-s\d-ep(\d)", "temperature": r"-t([\d.]+)"}, run="*t0.2*")
    assert curve.select("run", "step", "temperature").rows() == [("qwen3-vl-t0.2", step, "0.2") for step in (1, 2)]
    for wrong in ("temperature", "t=(", "t=nowhere", "frame=x", "step=qwen"):
        assert cli("table", "--runs-root", tmp_path, "--label", wrong).code == 2


SPEC = {
    "columns": [{"split": "refcocog_val", "name": "val", "group": "g & co"}, {"split": "RefCOCO val"}],
    "average": True,
    "decimals": 1,
    "rows": [
        {"name": "Theirs", "published": [99.0, 81.55], "cite": "they2023", "group": "Prior work"},
        {"name": "Base", "run": "*/base"},
        {"name": "Ours", "run": "*ours*"},
        {"name": "Ours_200", "run": "*ours*", "step": 200},
    ],
}


def test_a_spec_gives_the_table_that_a_paper_prints(root, tmp_path):
    table = vlm_rescore.open_store(root).table(spec=SPEC)
    assert table["split"].to_list()[:3] == ["refcocog_val", "refcoco_val", "average"]
    averages = table.filter(split="average")
    assert averages["mean"].to_list() == pytest.approx([0.90275, 0.3, 0.6, 0.9])
    flags = averages.select("published", "best", "near_best", "untested").rows()
    assert flags == [(True, False, False, False), *[(False,) * 4] * 2, (False, True, False, False)]
    spec = put(tmp_path / "a table.yaml", yaml.dump(SPEC).encode())
    latex = cli("table", "--runs-root", root, "--spec", spec, "--format", "latex").out
    assert r"\quad Theirs$^*$~\cite{they2023} & 99.0 & 81.6 & 90.3 \\" in latex
    assert r"Ours\_200 & \textbf{90.0} & \textbf{90.0} & \textbf{90.0} \\" in latex
    command, digest = re.search(r"% vlm-rescore (.*)\n% data: (\w+)", latex).groups()
    assert cli(*shlex.split(command)).out == latex
    put(spec, yaml.dump(SPEC | {"rows": [*SPEC["rows"][:3], SPEC["rows"][3] | {"step": 100}]}).encode())
    assert digest not in cli(*shlex.split(command)).out


def test_the_average_is_tested_with_images_as_clusters_across_columns(root, monkeypatch):
    from vlm_rescore.analysis import averages

    found, paired_p = [], averages._paired_p
    monkeypatch.setattr(averages, "_paired_p", lambda *given: found.append(paired_p(*given)) or found[-1])
    rows = [{"name": "a", "run": "*/base"}, {"name": "b", "run": "*ours*", "step": 100}]
    vlm_rescore.open_store(root).table(spec=SPEC | {"rows": rows})
    gains = [is_right(number, 0.4) - is_right(number, 0.3) for number in range(150)] * 2
    images = [int(row["image"][:-4]) for split in ("refcoco_val", "refcocog_val") for row in box_rows(split=split)]
    fitted = sm.OLS(np.array(gains, float), np.ones(300)).fit(
        cov_type="cluster", cov_kwds={"groups": images}, use_t=True
    )
    assert found == [pytest.approx(fitted.pvalues[0])]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"decimal": 1}, "no key decimal"),
        ({"columns": [{"splt": "refcoco_val"}] * 2}, "column 1: there is no key splt"),
        ({"columns": [{"split": "refcoco_testA"}] * 2}, "refcoco_testA"),
        ({"columns": [{"split": "refcoco_val", "metric": "acuracy"}] * 2}, "acuracy"),
        ({"rows": [{"name": "A", "run": "*theirs*"}]}, "*theirs*"),
        ({"rows": [{"name": "A", "run": "ours", "step": 7}]}, "no step 7. It has 100, 200, 1000"),
        ({"rows": [{"name": "A", "published": [1]}]}, "1 published scores for 2 columns"),
        ({"rows": [{"name": "A", "published": [1, 2], "cite": "}\\input{x"}]}, "cite"),
        ({"rows": [{"name": "A"}]}, "either run or published"),
        ({"rows": ["ours"]}, "row 1: it must have keys"),
    ],
)
def test_a_mistake_in_a_spec_is_named(root, tmp_path, change, named):
    done = cli("table", "--runs-root", root, "--spec", put(tmp_path / "t.yaml", yaml.dump(SPEC | change).encode()))
    assert (done.code, named in done, "t.yaml" in done) == (2, True, True)


def test_a_row_on_other_examples_is_flagged_and_not_ranked(tmp_path):
    put_lines(tmp_path / "qwen3-vl-whole/refcoco_val.jsonl", box_rows(right=0.5))
    put_lines(tmp_path / "qwen3-vl-part/refcoco_val.jsonl", box_rows(right=1)[:50])
    spec = {"columns": [{"split": "refcoco_val"}], "rows": [{"name": name, "run": name} for name in ("part", "whole")]}
    assert scored(tmp_path).table(spec=spec).select("on_other_examples", "best").rows() == [
        (True, False),
        (False, True),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--label", r"size=(\d+b)", "--group-by", "size"]])
def test_the_default_tables_fit_a_two_column_paper(tmp_path, flags):
    need(shutil.which("pdflatex"), "pdflatex")
    for number, name in enumerate(("7b-seed1", "7b-seed2", "72b-seed1", "72b-seed2")):
        run = tmp_path / f"runs/qwen3-vl-{name}_with_a_name_as_long_as_a_sweep_would_give_it/lr_0.00001"
        for split in splits.SPLITS:
            put_lines(run / f"{split}.jsonl", box_rows(40, split=split, right=0.6 + number / 10))
        put_lines(run / "clicks.jsonl", click_rows("screenspot_pro"))
    scored(tmp_path / "runs")
    latex = cli("table", "--runs-root", tmp_path / "runs", "--format", "latex", *flags).out
    assert r"\multicolumn{3}{c}{RefCOCO+}" in latex and r"\multicolumn{2}{c}{CAD}" in latex
    assert latex.count(r"\caption") == 2
    opening = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}Text."
    put(tmp_path / "paper.tex", f"{opening}\n{latex}\n\\end{{document}}".encode())
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, text=True)
    assert "Overfull" not in log


def test_the_plan_of_a_batch_tells_a_runs_dumps_apart(root):
    unread = [replace(outcome, state="new", dataset="boxes") for outcome in vlm_rescore.run(root, no_prefect=True)]
    listed = artifacts.plan(unread, ShortNames([])).replace("\\", "")
    assert "- qwen3-vl/base (refcoco_val.jsonl)" in listed and "- qwen3-vl/base (refcocog_val.jsonl)" in listed
