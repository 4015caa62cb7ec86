"""The manual's Python page. Each recipe is called as its project's source calls it, at the version named."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lab import get
from manual import blocks
from simulated_dumps import box_rows

FIRST, TRL, SHAPED, VERL, LMMS_EVAL, CALLBACK, BATCH = blocks("docs/python.md", "python")
TRUTH, SIZE = [192, 48, 384, 336], [640, 480]
EXACT, THREE_QUARTERS = "[300, 100, 600, 700]", "<think>[1, 2, 3, 4]</think> [300, 100, 600, 550]"


def defined_by(block):
    names = {}
    exec(FIRST + block, names)
    return SimpleNamespace(**names)


def test_the_first_example_prints_what_it_says_with_only_numpy(tmp_path):
    for name in ("numpy", "vlm_rescore"):
        package = Path(importlib.util.find_spec(name).origin).parent
        (tmp_path / name).symlink_to(package)
    # -S leaves out site-packages, and so everything but the standard library and those two.
    printed = subprocess.check_output([sys.executable, "-S", "-E", "-c", FIRST], cwd=tmp_path, text=True)
    assert printed.splitlines() == re.findall(r"print.*  # (.*)", FIRST)
    assert len(FIRST.splitlines()) == 10


@pytest.mark.parametrize("as_completion", [str, lambda text: [{"role": "assistant", "content": text}]])
def test_a_reward_as_trl_1_20_calls_it(as_completion):
    rewards = defined_by(TRL).iou_reward(
        prompts=["Where?"] * 3,
        completions=[as_completion(text) for text in (EXACT, THREE_QUARTERS, "")],
        completion_ids=[[1], [2], []],
        truth_xyxy=[TRUTH] * 3,
        image_wh=[SIZE] * 3,
        trainer_state=None,
    )
    assert rewards == pytest.approx([1, 0.75, 0]) and {type(reward) for reward in rewards} == {float}


def test_the_format_reward_and_the_distance_reward():
    rewards, arguments = defined_by(SHAPED), (["(450, 400)", "(700, 400)", "Where?"], [TRUTH] * 3, [SIZE] * 3)
    assert rewards.format_reward(*arguments) == [1, 1, 0]
    assert rewards.distance_reward(*arguments) == pytest.approx([1, 1 - 160 / 800, 0])


@pytest.mark.parametrize(("answer", "iou", "accuracy"), [(THREE_QUARTERS, 0.75, 1), ("<think>" + EXACT, 0, 0)])
def test_a_score_as_verl_0_9_calls_it(answer, iou, accuracy):
    scored = defined_by(VERL).compute_score(
        data_source="refcoco",
        solution_str=answer,
        ground_truth=np.array(TRUTH),
        extra_info={"image_wh": np.array(SIZE), "num_turns": None},
    )
    assert scored == {"score": pytest.approx(iou), "acc": accuracy}


@pytest.mark.parametrize(("answer", "accuracy"), [(EXACT, 1), ("[0, 0, 100, 100]", 0)])
def test_results_as_lmms_eval_0_7_processes_them(answer, accuracy):
    document = {"bbox": [0.3, 0.1, 0.6, 0.7], "image_width": 640, "image_height": 480, "answer": "the left one"}
    assert defined_by(LMMS_EVAL).process_results(document, [answer]) == {"accuracy": accuracy}


def test_a_callback_as_transformers_5_calls_it(monkeypatch):
    logged = {}
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(TrainerCallback=object))
    mlflow = SimpleNamespace(log_metrics=lambda metrics, step: logged.update({step: metrics}))
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    callback = defined_by(CALLBACK).LogGrounding(lambda model: box_rows(right=0.6))
    for step, is_first_process in ((100, True), (200, False)):
        state = SimpleNamespace(global_step=step, is_world_process_zero=is_first_process)
        callback.on_evaluate(None, state, None, model=None, processing_class=None, optimizer=None, metrics={})
    assert list(logged) == [100] and logged[100]["accuracy"] == pytest.approx(0.6)


def test_scripting_a_batch(lab, monkeypatch):
    monkeypatch.chdir(lab.root)
    for step, right in ((1000, 90), (500, 60)):
        lab.add("run", right=right, folder=lab.runs / f"run/eval_results/checkpoint-{step}/refcoco/refcoco-full/model")
    (lab.root / "demo").symlink_to(".")
    names = defined_by(BATCH)
    assert names.stopped == []
    assert names.curve.filter(metric="accuracy__RefCOCO").select("step", "value").rows() == [(500, 0.5), (1000, 0.75)]
    assert (lab.root / "accuracy.png").exists()
    assert get(next(lab.root.glob("results/**/image_transform.json")))["policy"] == "letterbox"
