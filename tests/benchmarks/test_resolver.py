"""Where a result's decoding comes from, and what is advised when it cannot be resolved."""

import json
import shlex

import pytest

import vlm_rescore
from lab import cli, put
from simulated_dumps import own_rows, put_lines
from vlm_rescore.core.warnings.decoding import AnswersContradictName, DecodingOfTrainingRun

ROWS = own_rows()


def with_answers(rows, change):
    return [row | {"response": str(change(json.loads(row["response"]), row))} for row in rows]


def decided(file, *flags):
    found = cli("score", file, *flags, "--format", "json").json
    return found["decided_by"], found["answers"]


def test_each_source_goes_before_the_next(tmp_path):
    assert decided(put_lines(tmp_path / "ours/a.jsonl", ROWS)) == ("inferred", "qwen3-vl")
    file = put_lines(tmp_path / "internvl/a.jsonl", ROWS)
    assert decided(file) == ("name", "internvl")
    cli("pin", file, "--answers", "999")
    assert decided(file) == ("pin", "999")
    assert decided(file, "--answers", "pixels") == ("flag", "pixels")


def test_a_name_that_the_answers_contradict_gives_way(tmp_path):
    done = cli("score", put_lines(tmp_path / "qwen2.5-vl/a.jsonl", ROWS), "--format", "json")
    assert (done.json["decided_by"], done.json["summary"]["accuracy"]) == ("inferred", 0.8)
    assert done.noted(AnswersContradictName)


def test_a_checkpoint_that_has_drifted_keeps_its_runs_decoding_and_shows_its_collapse(tmp_path):
    drifted = with_answers(ROWS, lambda box, _: [round(0.6 * edge + 150) for edge in box])
    for step, rows in ((100, own_rows(right=0.7)), (200, ROWS), (300, drifted)):
        put_lines(tmp_path / f"run/checkpoint-{step}/answers.jsonl", rows)
    *_, last = sorted(vlm_rescore.run(tmp_path, no_prefect=True, workers=1), key=lambda outcome: outcome.run)
    assert (last.state, last.audit.verdict) == ("scored", "suspect")
    assert DecodingOfTrainingRun().code in last.warning_codes
    curve = vlm_rescore.open_store(tmp_path / ".vlm-rescore").curve().filter(metric="accuracy")["value"].to_list()
    assert curve == [0.7, 0.8, vlm_rescore.score(drifted, answers=1000).summary["accuracy"]]
    assert curve[2] < 0.3


def test_advice_gives_a_score_that_the_audit_accepts(tmp_path):

    file = put_lines(tmp_path / "a.jsonl", ROWS)
    advice = (
        cli("score", file, "--answers", "pixels")
        .out.partition("To score it with that decoding, use: ")[2]
        .splitlines()[0]
    )
    followed = cli("score", file, *shlex.split(advice), "--format", "json").json
    assert (followed["summary"]["accuracy"], followed["audit"]["verdict"]) == (0.8, "confirmed")


def test_nothing_is_advised_for_answers_that_no_decoding_explains(tmp_path):
    shifted = with_answers(ROWS, lambda box, _: [round(0.6 * edge + 150) for edge in box])
    done = cli("score", put_lines(tmp_path / "a.jsonl", shifted))
    assert done.causes == ["unknown decoding"]
    assert "To score it with that decoding, use" not in done


@pytest.mark.parametrize("policy", ["resize-naive", "letterbox"])
def test_a_config_is_never_overruled(tmp_path, policy):
    put(tmp_path / "run/config.json", {"image_resize_strategy": policy})
    put_lines(tmp_path / "run/a.jsonl", with_answers(ROWS, lambda box, _: [edge / 1000 for edge in box]))
    (outcome,) = vlm_rescore.run(tmp_path, no_prefect=True, workers=1)
    assert (outcome.frame, outcome.decided_by) == (policy, "config")
    assert outcome.audit.verdict == ("confirmed" if policy == "resize-naive" else "suspect")


def test_a_refusal_says_that_the_best_decoding_misses_the_files_own_hits():
    with pytest.raises(vlm_rescore.Refusal, match="scores 40 rows as hits that we score as misses"):
        vlm_rescore.score([row | {"correct": n * 37 % 200 >= 100} for n, row in enumerate(ROWS)])
