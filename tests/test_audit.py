import shlex
from collections import Counter

import numpy as np
import polars as pl
import pytest
from lab import accuracy, cli, editing, metrics
from simulation import simulate

from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit import audit
from vlm_rescore.grounding.frames import FRAMES, Frame
from vlm_rescore.grounding.readings import Reading


def test_over_many_simulated_results_the_audit_is_right():
    rng, everyone, able = np.random.default_rng(0), Counter(), Counter()
    for _ in range(240):
        n, frame = int(rng.choice([60, 300, 1000, 3000])), str(rng.choice(FRAMES))
        quality = {"skill": rng.choice([0, 0.05, 0.25, 0.5, 0.7, 0.9]), "noise": rng.uniform(0.02, 0.18)}
        answers, scenes = simulate(rng, n, frame, shrink=rng.uniform(0.88, 1.12), **quality)
        for configured in FRAMES:
            found = audit(answers, scenes, Reading(Frame(configured)))
            everyone[configured == frame, found.verdict] += 1
            if n >= 1000 and quality["skill"] >= 0.25:
                able[configured == frame, found.verdict, found.best_frame == frame] += 1
    right, wrong = (sum(number for key, number in able.items() if key[0] == is_right) for is_right in (True, False))
    print(everyone, able)
    assert everyone[True, "suspect"] == 0
    assert right > 60
    assert able[True, "confirmed", True] / right >= 0.95
    assert able[False, "suspect", True] / wrong >= 0.95


@pytest.mark.parametrize(
    ("n", "options", "reason"),
    [
        (2000, {"shapes": np.array([(500.0, 500.0), (504.0, 500.0)])}, "square"),
        (90, {}, "too few"),
        (3000, {"skill": 0}, "does not localize"),
    ],
)
def test_without_evidence_the_verdict_is_inconclusive(n, options, reason):
    answers, scenes = simulate(np.random.default_rng(1), n, "letterbox", **options)
    for frame in FRAMES:
        found = audit(answers, scenes, Reading(Frame(frame)))
        assert found.verdict == "inconclusive"
        assert reason in found.reason


@pytest.mark.parametrize("text", ["[0.0, 0.0, 1.0, 1.0]", "[0.2, 0.2, 0.8, 0.8]", "[200, 100, 500, 400]", "No idea."])
def test_a_constant_answer_is_not_suspect(text):
    _, scenes = simulate(np.random.default_rng(2), 5000, "letterbox")
    verdicts = {audit(Answers(pl.Series([text] * 5000)), scenes, Reading(Frame(frame))).verdict for frame in FRAMES}
    assert verdicts == {"inconclusive"}


@pytest.mark.parametrize(
    ("template", "scale", "expected"),
    [
        ("The box is [{0}, {1}, {2}, {3}].", 1, "llava"),
        ("({0:.0f},{1:.0f}),({2:.0f},{3:.0f})", 1000, "qwen2-vl"),
        ("[{0:.0f}, {1:.0f}, {2:.0f}, {3:.0f}]", 1000, "qwen3-vl"),
        ("[{1:.0f}, {0:.0f}, {3:.0f}, {2:.0f}]", 1000, "gemini"),
        ("<loc{1:04.0f}><loc{0:04.0f}><loc{3:04.0f}><loc{2:04.0f}>", 1023, "paligemma"),
    ],
)
def test_a_wrong_convention_is_found(template, scale, expected):
    plain, scenes = simulate(np.random.default_rng(3), 1000, "resize-naive")
    answers = Answers(pl.Series([template.format(*box) for box in (plain.numbers("literal") * scale).T]))
    found = audit(answers, scenes, Reading(Frame("resize-naive")))
    assert (found.verdict, found.best_frame, found.best_answers) == ("suspect", "resize-naive", expected)
    assert audit(answers, scenes, Reading(Frame("resize-naive"), expected)).verdict == "confirmed"


def test_a_suspect_result_is_scored_as_configured_until_its_printed_pin_is_run(lab):
    folder = lab.add("it's [odd]", "resize-naive", answers_in="letterbox")
    done = lab.run()
    assert done.code == 0
    assert metrics(folder)["summary"] == metrics(folder)["old_summary"]
    row = lab.audit()["it's [odd]"]
    assert [row[key] for key in ("frame", "answers", "verdict", "best_frame")] == [
        "resize-naive",
        "strict",
        "suspect",
        "letterbox",
    ]
    assert "suspect" in cli("audit", "--store", lab.store)

    (command,) = (line for line in done.out.splitlines() if line.strip().startswith("vlm-rescore pin"))
    assert cli(*shlex.split(command)[1:], "--reason", "trained on padded labels").code == 0
    assert lab.run().code == 0
    assert accuracy(folder) == 0.75
    provenance = metrics(folder)["provenance"]
    assert (provenance["frame_source"], provenance["pin"]["reason"]) == ("pin", "trained on padded labels")
    assert {"who", "when"} <= provenance["pin"].keys()
    assert lab.audit()["it's [odd]"]["verdict"] == "confirmed"


def test_a_result_with_no_frame_is_audited_for_a_suggestion(lab):
    folder = lab.add("run", None, answers_in="resize-crop")
    assert f"pin {folder} --frame resize-crop --answers strict" in lab.run()
    row = lab.audit()["run"]
    assert (row["frame"], row["verdict"], row["best_frame"]) == (None, "inconclusive", "resize-crop")


def test_one_convention_holds_for_the_whole_result(lab):
    folder = lab.add("run", "resize-naive", right=120)
    with editing(folder / "results+rank-0.json") as rows:
        for row in rows.values():
            row["model_output"] = str([round(1000 * edge) for edge in row["ground_truth_bbox"]])
    cli("pin", folder, "--answers", "qwen3-vl")
    lab.run()
    assert metrics(folder)["summary"] == {"accuracy__RefCOCO": 1.0, "accuracy__RefCOCO+": 0.0}
    assert metrics(folder)["old_summary"] == {"accuracy__RefCOCO": 0.0, "accuracy__RefCOCO+": 1.0}
