"""Short names: what they leave out, and that commands select exactly their runs."""

import random

import pytest

from lab import cli
from simulated_dumps import box_rows, put_lines
from vlm_rescore.analysis.selection import match_results
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.steps import checkpoint_of

PREFIX = "archive/Qwen3-VL-8B-Instruct-GRPO-"


def checkpoint(experiment, step):
    return f"{PREFIX}{experiment}/qwen3-vl-8b-instruct-grpo-{experiment.lower()}-checkpoint-{step}"


RUNS = {
    checkpoint("Click", 10): "Click@10",
    checkpoint("Click", 100): "Click@100",
    checkpoint("Click-Temp0.8", 10): "Click-Temp0.8@10",
    checkpoint("Click-Temp0.8", 20): "Click-Temp0.8@20",
    checkpoint("REC", 10): "REC@10",
    f"{PREFIX}Click/original-model": "Click/original-model",
    f"{PREFIX}seed1": "seed1@final",  # `seed1` is a part of the next name too
    f"{PREFIX}seed10": "seed10",
    "debug": "debug",
}


def selected(name, runs):
    fields = dict.fromkeys(("batch", "time", "root", "name", "benchmark", "dataset", "state"), "")
    outcomes = [
        ResultOutcome(**fields, result=run, run=run, training_run=checkpoint_of(run).training_run) for run in runs
    ]
    return {outcome.run for outcome in match_results("--run", [name], outcomes)}


def test_the_prefix_and_repeated_folders_are_left_out():
    names = ShortNames(RUNS)
    assert {run: names.of_run(run) for run in RUNS} == RUNS
    assert names.left_out == [PREFIX]
    assert names.of_training_run(checkpoint_of(checkpoint("Click", 10)).training_run) == "Click@all"
    assert selected("Click@all", RUNS) == {checkpoint("Click", 10), checkpoint("Click", 100)}


def test_a_shared_part_in_the_middle_is_left_out():
    runs = [f"llava-lvis4v-lrv+{model}+stage-finetune+x{seed}" for model in ("clip", "siglip") for seed in (1, 10)]
    names = ShortNames(runs)
    assert list(map(names.of_run, runs)) == ["clip+x1", "clip+x10", "siglip+x1", "siglip+x10"]
    assert names.left_out == ["llava-lvis4v-lrv+", "stage-finetune"]


def test_names_that_are_short_already_stay():
    names = ShortNames(["exp/a-checkpoint-1", "exp/b"])
    assert (names.of_run("exp/a-checkpoint-1"), names.left_out) == ("exp/a-checkpoint-1", [])


def test_a_step_that_a_run_lacks_is_not_taken_from_another():
    with pytest.raises(UsageError):
        selected("Click@20", RUNS)


def test_a_part_of_a_name_selects_what_it_did_before():
    assert selected("seed1", RUNS) == {f"{PREFIX}seed1", f"{PREFIX}seed10"}


@pytest.mark.parametrize("seed", range(30))
def test_every_short_name_selects_its_run_alone(seed):
    rng, words = random.Random(seed), ["a", "A", "b", "ab", "lr1", "lr10", "[x]", "v@2"]

    def name():
        own = "".join(rng.choice(words) + rng.choice("-_+/") for _ in range(rng.randint(1, 4)))[:-1]
        return PREFIX + "long-enough-" + own + rng.choice(["", "-checkpoint-1", "/checkpoint-10", "/step-10"])

    runs = {name() for _ in range(25)}
    names = ShortNames(runs)
    assert all(selected(names.of_run(run), runs) == {run} for run in runs)
    assert sum(names.of_run(run) != run for run in runs) > 5


def test_commands_take_a_short_name(tmp_path):
    for number, run in enumerate(list(RUNS)[:5]):
        put_lines(tmp_path / run / "refcoco_val.jsonl", box_rows(60, right=0.9 - number / 10))
    root = "--runs-root", tmp_path
    assert [outcome.run for outcome in cli("run", *root, "--no-prefect", "--try-one", "Click@10").batch] == [
        checkpoint("Click", 10)
    ]
    cli("run", *root, "--no-prefect")
    rows = cli("compare", *root, "--run", "Click@100", "--baseline", "REC@10", "--format", "json").json
    assert {(row["run"], round(row["delta"], 6)) for row in rows if row["metric"] == "accuracy"} == {
        (checkpoint("Click", 100), 0.3)
    }
    assert checkpoint("Click", 10) in cli("explain", "Click@10", *root)
    assert {row["step"] for row in cli("curve", *root, "--run", "Click@all", "--format", "json").json} == {10, 100}
    for command in (["examples"], ["audit", "--run"], ["table", "--run"], ["store", "history"]):
        assert cli(*command, "Click-Temp0.8@20", *root).code == 0
