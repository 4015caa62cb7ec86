"""What a person reads after a batch: the terminal, the artifacts and the report."""

import html
import re
import shlex

import pytest

import reference
import vlm_rescore
from conftest import REPOSITORY
from lab import cli, packed_in, put, unpack_logs
from simulated_dumps import box_rows, put_lines
from simulated_logs import OBJECTS, lmms_eval_log, scaled
from vlm_rescore.core.warnings.discovery import LogsLeftOut
from vlm_rescore.reports import artifacts
from vlm_rescore.reports.summary.build import summarize


def test_a_repaired_result_is_rescored_for_its_predictions(lab):
    folder = lab.add("run")
    lab.run()
    (folder / "results+rank-0.json").write_text("{")
    lab.run()
    lab.add("run")
    ((state, reason),) = lab.plan().values()
    assert (state, "predictions changed" in reason, "output" in reason) == ("stale", True, False)


def test_a_blocked_result_that_vanishes_and_returns(lab):
    lab.add("good"), lab.add("lost", None)
    lab.run()
    (lab.runs / "lost").rename(lab.root / "lost")
    done = lab.run()
    assert (done.states, done.causes) == ({"current": 1, "vanished": 1}, [])
    (lab.root / "lost").rename(lab.runs / "lost")
    assert lab.run().states == {"current": 1, "blocked": 1}


def test_logs_that_are_left_out_are_named(lab):
    lab.add("run")
    for task in ("refcoco_bbox_val", "refcocog_seg_test", "mme"):
        put(lab.runs / f"model/20260101_000000_samples_{task}.jsonl", b"")
    left_out = {warning.holding: len(warning.files) for warning in lab.run().noted(LogsLeftOut)}
    assert left_out == {"captions": 2, "tasks that we do not score": 1}


def test_a_log_is_drawn_against_the_whole_ground_truth_box(shared, tmp_path):
    logs = unpack_logs(shared, tmp_path) / "lmms-eval/current/llava-hf__llava-1.5-7b-hf"
    flips = vlm_rescore.score("refcoco", logs).localization.flips
    assert any(min(flip.new_truth) < 0 or max(flip.new_truth) > 1 for flip in flips)
    for flip in flips:
        assert reference.overlap(flip.predicted, flip.new_truth) == pytest.approx(flip.new_iou)


def test_every_command_that_is_printed_runs_as_printed(lab):
    for name in ("it's odd", "second"):
        lab.add(name, "resize-naive", answers_in="letterbox")
    lab.add("lost", None), lab.add("unknown", "pad", answers_in="letterbox")
    put(lab.runs / "clashing/config.yaml", b"image_resize_strategy: resize-crop"), lab.add("clashing")
    boxes = [box for box, _ in OBJECTS[:10]]
    lmms_eval_log(lab.runs / "unnamed", [scaled(box) for box in boxes], "my_model", boxes=boxes)
    put_lines(lab.runs / "undecided/preds.jsonl", box_rows(right=0.03))
    done, out = lab.run(), lab.root / "report.html"
    cli("report", "--store", lab.store, "--out", out)
    outputs = [done.out, lab.run("--dry-run").out, cli("demo", lab.root / "demo", "--no-prefect").out]
    outputs += [
        cli(*words, "--store", lab.store).out
        for words in (["audit"], ["summary", "--verbose"], ["explain", "lost"], ["compare"], ["table"])
    ]
    for markdown in (artifacts.render_summary, artifacts.render_details):
        outputs += [re.sub(r"\\\n +", "", markdown(summarize(done.batch), str))]
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", out.read_text())
    outputs += [html.unescape(re.sub("<[^>]*>", "\n", page))]
    outputs += [f"{result['command'] or ''}\n{result['facts']}" for result in packed_in(out, "details")]
    commands = {command for text in outputs for command in re.findall(r"(?<![.\w])vlm-rescore ([a-z][^`\n]*)", text)}
    assert len(commands) > 8
    assert any(command.startswith("score boxes") for command in commands)  # for the skipped dump
    for command in commands:
        words = shlex.split(command)
        assert cli(*words, *["--dry-run"] * (words[0] == "pin")).code == 0, command


def test_no_message_holds_a_command_with_a_blank_to_fill_in():
    holders = set()
    for path in (REPOSITORY / "src/vlm_rescore").glob("*/**/*.py"):
        source = re.sub(r'(?s)""".*?"""', "", path.read_text())
        if re.search(r"vlm-rescore (pin|run|compare|table|store|score|audit|explain|report|serve)\b", source):
            holders.add(path.name)
    assert holders == {"commands.py", "arguments.py"}  # the one builder of commands, and the examples of --help
