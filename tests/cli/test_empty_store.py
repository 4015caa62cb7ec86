"""Every command that reads the store, where nothing in it has a score."""

import json

import pytest

import vlm_rescore
from lab import cli, put

ANSWERS = [
    "compare",
    "compare --space image --format markdown",
    "compare --format latex",
    "compare --format csv",
    "compare --format json",
    "compare --batches latest latest",
    "table",
    "table --format latex",
    "table --format markdown",
    "table --format csv",
    "table --format json",
    "table --group-by frame",
    "audit",
    "audit --format json",
    "report --out report.html",
    "pin --accept --dry-run",
    "store history",
    "store history --format json",
    "store prune",
]
REFUSES = [
    "compare --baseline run",
    "compare --by frame --baseline letterbox",
    "compare --metric accuracy",
    "table --spec spec.yaml",
    "curve",
    "curve --out curve.png",
    "examples run",
    "show run --out example.png",
]
NEED_THE_RUN = ["explain run", "store history run", "store forget run --dry-run"]


@pytest.mark.parametrize("state", ["blocked", "skipped", "empty"])
def test_each_command_prints_a_result_or_a_refusal(lab, monkeypatch, state):
    monkeypatch.chdir(lab.root)
    put(lab.root / "spec.yaml", {"columns": [{"split": "refcoco_val"}], "rows": [{"name": "Ours", "run": "run"}]})
    if state == "skipped":
        put(lab.runs / "run/answer.csv", b"image,left,top,right,bottom\na.jpg,1,2,3,4\n")
    else:
        lab.add("run", None)
    assert lab.run().states == {"skipped" if state == "skipped" else "blocked": 1}
    if state == "empty":
        assert cli("store", "forget", "run", "--store", lab.store).code == 0

    def code(command):
        done = cli(*command.split(), "--store", lab.store)
        assert (done.out + done.err).strip(), command
        if done.code == 0 and command.endswith("json"):
            assert isinstance(json.loads(done.out), list)
        return done.code

    assert [command for command in ANSWERS if code(command) != 0] == []
    assert [command for command in REFUSES if code(command) == 0] == []
    assert set(map(code, NEED_THE_RUN)) == {2 if state == "empty" else 0}
    assert "Needs your action" in (lab.root / "report.html").read_text()
    view = vlm_rescore.open_store(lab.store)
    assert (view.compare().height, view.table().height, view.history().height) == (0, 0, 1)
