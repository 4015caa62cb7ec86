"""Curves with missing and undersized checkpoints, and how they are drawn."""

import numpy as np
import pytest

import vlm_rescore
from lab import cli, put
from simulated_dumps import box_rows, put_lines
from simulated_logs import OBJECTS, lmms_eval_log, scaled
from vlm_rescore.analysis.curves import curves
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.core.warnings.comparison import GapsInCurve
from vlm_rescore.reports.figures.curves import draw
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store.store import Store


def add(root, name, right, rows=150, split="refcoco_val"):
    return put_lines(root / name / f"{split}.jsonl", box_rows(right=right, split=split)[:rows])


def scored(root):
    put(root / "rescore_pin.json", {"answers": "qwen3-vl"})
    vlm_rescore.run(root, no_prefect=True)
    return vlm_rescore.open_store(root)


def drawn(root, *, bands=True):
    return draw(curves(Store(locate(str(root / ".vlm-rescore"))), Selection(), None), bands=bands)


def test_a_checkpoint_with_no_score_leaves_a_gap(tmp_path):
    files = [add(tmp_path, f"ours-step{step}", step / 10) for step in range(3, 8)]
    scored(tmp_path)
    files[2].write_text(files[2].read_text()[:5000] + "\n{broken\n" + files[2].read_text())
    store = scored(tmp_path)
    steps, values = drawn(tmp_path).axes[0].lines[0].get_data()
    assert (list(steps), values.tolist()) == ([3, 4, 5, 6, 7], pytest.approx([30, 40, np.nan, 60, 70], nan_ok=True))
    assert "ours has no score on refcoco_val at 1 step (5)" in store.curve().warnings
    assert "5 - - no score" in cli("curve", "--runs-root", tmp_path)


def test_a_split_that_one_checkpoint_lacks_has_a_gap_and_a_rarely_evaluated_one_has_none(tmp_path):
    for split, steps in {"refcoco_val": range(1, 6), "refcocog_val": (1, 2, 4, 5), "refcoco_testA": (1, 5)}.items():
        for step in steps:
            add(tmp_path, f"ours-step{step}", 0.4 + step / 10, split=split)
    scored(tmp_path)
    done = cli("curve", "--runs-root", tmp_path)
    assert done.noted(GapsInCurve) == [GapsInCurve("ours", "refcocog_val", [3])]


@pytest.mark.parametrize("debug", ["ours-step3", "ours-step9", "debug-step1", "base"])
def test_a_debugging_result_does_not_shrink_the_curve(tmp_path, debug):
    for name, right in {"base": 0.2, "ours-step2": 0.4, "ours-step4": 0.6, "ours-step6": 0.8, debug: 1}.items():
        add(tmp_path, name, right, rows=40 if name == debug else 150)
    store = scored(tmp_path)
    curve = store.curve(baseline="base")
    assert curve.drop_nulls("step")["step", "value", "n"].rows() == [(2, 0.4, 150), (4, 0.6, 150), (6, 0.8, 150)]
    assert any(warning.startswith(debug) and "it has 40 examples" in warning for warning in curve.warnings)
    assert store.table(run="ours", metric="accuracy")["step"].to_list() == [6]


def test_a_run_on_few_examples_gets_its_own_panel(tmp_path):
    for step in (1, 2):
        add(tmp_path, f"ours-step{step}", 0.4 * step), add(tmp_path, f"quick-step{step}", 0.5 * step, rows=40)
    assert set(scored(tmp_path).curve()["run", "n"].rows()) == {("ours", 150), ("quick", 40)}


def test_a_last_step_that_leads_is_tested_against_the_second_best(tmp_path):
    for step, right in {1: 0.4, 2: 0.8, 3: 0.805}.items():
        add(tmp_path, f"ours-step{step}", right)
    scored(tmp_path)
    text = "Step 3, the last, has the best score, 80.67, but is not significantly better than the second best, step 2"
    assert text in cli("curve", "--runs-root", tmp_path)


def test_colours_differ_bands_are_optional_and_names_stay_text(tmp_path):
    names = ["_first", "a$b$c", r"$\frac$", *(f"run_{letter}" for letter in "abcdefg")]
    for number, name in enumerate(names):
        for step in (1, 2):
            add(tmp_path / "runs", f"{name}/step{step}", 0.4 + number / 25 + step / 50, rows=60)
    scored(tmp_path / "runs")
    (axes,) = drawn(tmp_path / "runs", bands=False).axes
    assert len({line.get_color() for line in axes.lines}) == len(names)
    assert (len(axes.collections), len(drawn(tmp_path / "runs").axes[0].collections) >= len(names)) == (0, True)
    assert cli("curve", "--runs-root", tmp_path / "runs", "--no-bands", "--out", tmp_path / "a.svg").code == 0
    picture = (tmp_path / "a.svg").read_text()
    assert all(f">{name}</text>" in picture for name in names)
    assert "opacity: 0.15" not in picture


def test_lmms_eval_logs_in_a_folder_for_each_evaluation_make_one_curve(tmp_path):
    for step, misses in {500: 60, 1000: 20}.items():
        answers = ["None."] * misses + [scaled(box) for box, _ in OBJECTS[misses:]]
        folder = tmp_path / f"ours/checkpoint-{step}/20260101_12{step:04}/ours__checkpoint-{step}"
        lmms_eval_log(folder, answers, "qwen3_vl")
    curve = scored(tmp_path).curve()
    assert (curve["run"].n_unique(), curve["step"].to_list()) == (1, [500, 1000])
    assert curve["value"].to_list() == pytest.approx([1 - misses / len(OBJECTS) for misses in (60, 20)])
