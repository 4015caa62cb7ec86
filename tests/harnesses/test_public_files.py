"""Other people's real files, and simulated ones that follow public bug reports. None needs a flag."""

import subprocess
import sys

import pytest

import vlm_rescore
from lab import cli, get, unpacked


def test_each_strangers_file_is_right_or_refused_for_its_true_cause(shared, tmp_path):
    root = unpacked(shared, "strangers.tar.xz", tmp_path) / "strangers"
    causes, verdicts = {}, {}
    for name, right in get(root / "expected.json").items():
        done, owner = cli("score", root / name, "--format", "json"), name.partition("/")[0]
        if done.code:
            assert right["may_refuse"], name
            causes[owner] = done.causes[0]
            continue
        hits = done.json["summary"]["accuracy"] * done.json["n_examples"]
        assert abs(hits - right["hits"]) <= right["slack"] + 1e-6, name
        verdicts[owner] = done.json["audit"]["verdict"]
    assert [causes[owner] for owner in ("petershin", "gpt4o", "earthdial")] == [
        "no truth",
        "no truth",
        "unsupported target",
    ]
    assert "confirmed" not in (verdicts["medground"], verdicts["mvp"], verdicts["beakyu"])
    batch = vlm_rescore.run(root / "axeld5", no_prefect=True, workers=1, dry_run=True)
    assert [len(outcome.name.split("+")) for outcome in batch] == [1, 1, 1]


def test_each_bug_report_gives_its_right_score_with_and_without_flags(shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools/make_clicks.py", tmp_path], check=True)
    for name, right in get(tmp_path / "expected.json").items():
        for flags in {(), tuple(right["flags"])}:
            done = cli("score", tmp_path / name, *flags, "--format", "json")
            assert done.json["summary"]["accuracy"] == pytest.approx(right["accuracy"]), (name, flags)


def test_rows_outside_the_packaged_set_stay_in_their_cells(shared):
    score = vlm_rescore.score(shared / "data/more/points/d.json.gz")
    cells = {estimate.metric: [round(estimate.new * estimate.n), estimate.n] for estimate in score.estimates}
    for cell, right in get(shared / "data/more/points/expected.json")["d.json.gz"]["cells"].items():
        assert cells[f"accuracy__{cell.replace('/', '_')}"] == right, cell
