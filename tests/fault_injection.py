"""python tests/fault_injection.py TRIALS FOLDER [FIRST_SEED]

Each trial lets a fault befall a batch at a random file operation: an error, a kill, or a change to an input. After one
clean run, the tree and the store must both have the reference's numbers. Batches run in forks of this process, which
therefore never uses Polars itself.
"""

import errno
import itertools
import json
import os
import random
import shutil
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"

import scipy.special  # noqa: F401  (imported once, for all forks)
from PIL import Image

import reference
import vlm_rescore.cli.batch_commands
import vlm_rescore.cli.store_commands  # noqa: F401
from lab import MISS, Lab, cli, editing, get, put
from vlm_rescore.cli import main

OPERATIONS = {"open", "os.scandir", "os.rename", "os.link", "os.remove", "os.mkdir", "os.chmod"}
ERRORS = [OSError(code, os.strerror(code)) for code in (errno.EACCES, errno.ENOSPC, errno.ENOENT, errno.EINVAL)]


def change_an_input(lab, rng):
    run = f"run{rng.randrange(3)}"
    match rng.randrange(5):
        case 0:  # to a pin of the same size
            frame = "resize-naive" if "letterbox" in (lab.runs / "run0/rescore_pin.json").read_text() else "letterbox"
            put(lab.runs / "run0/rescore_pin.json", json.dumps({"frame": frame}).ljust(30).encode())
        case 1:
            lab.config(run, rng.choice(["resize-naive", "resize-crop", "letterbox"]))
        case 2:
            with editing(next((lab.runs / run).rglob("results+rank-0.json"))) as rows:
                rng.choice(list(rows.values()))["model_output"] = MISS
        case 3:
            with editing(lab.metadata()) as entries:
                rng.choice(list(entries.values()))["refer_dataset"] = "RefCOCOg"
        case 4:
            Image.new("1", (300, 640)).save(lab.data / f"download/refcoco/{rng.randrange(20)}.png")


def in_fork(action):
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def batch(lab, at=None, fault=None):
    """Run a batch, with `fault` at its file operation number `at`. The number of operations is saved."""
    operations = itertools.count()

    def hook(event, arguments):
        if event in OPERATIONS and str(arguments[0]).startswith(str(lab.root)) and next(operations) == at:
            fault()

    sys.addaudithook(hook)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    assert main(["run", *map(str, lab.roots), "--no-prefect", "--workers", "1"]) in (0, 1, 2)
    (lab.root.parent / "operations").write_text(str(next(operations)))


def check(lab):
    done = lab.run()
    assert done.code == 0, done.out + done.err
    expected = reference.score_tree(lab.runs, lab.data)
    saved = {name: get(lab.runs / name / "metrics_v2.json") for name in expected}
    for key, ours in (("old", "old_summary"), ("new", "summary"), ("clamped", "summary_clamped")):
        assert [each.get(ours) for each in saved.values()] == [each.get(key) for each in expected.values()]
    assert not any("stale" in each for each in saved.values())
    stored = {(row["result"], row["metric"]): row["new"] for row in lab.compare() if row["rank_new"]}
    assert stored == {(name, key): value for name, each in expected.items() for key, value in each["new"].items()}
    assert cli("compare", "--store", lab.store, "--baseline", "run0").err.count("damaged") == 0
    assert not list(lab.root.rglob("*.vlm-rescore-tmp"))


def fresh_lab(folder):
    shutil.rmtree(folder / "lab", ignore_errors=True)
    (folder / "lab").mkdir(parents=True)
    lab = Lab(folder / "lab")
    for number in range(3):
        lab.add(f"run{number}", right=70 + 20 * number)
    put(lab.runs / "run0/rescore_pin.json", json.dumps({"frame": "letterbox"}).ljust(30).encode())
    return lab


def trial(seed, folder, operations):
    rng, lab = random.Random(seed), fresh_lab(folder)
    if rng.random() < 0.5:  # a later night, and not the first
        in_fork(lambda: batch(lab))
        change_an_input(lab, rng)

    def error():
        raise rng.choice([*ERRORS, RuntimeError("injected")])

    faults = {
        "error": error,
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "change": lambda: change_an_input(lab, rng),
    }
    kind, at = rng.choice(list(faults)), rng.randrange(operations)
    assert in_fork(lambda: batch(lab, at, faults[kind])) in (0, -signal.SIGKILL), f"seed {seed}: {kind} at {at} raised"
    assert in_fork(lambda: check(lab)) == 0, f"seed {seed}: {kind} at {at} left a wrong state"
    return kind


if __name__ == "__main__":
    trials, folder, first = int(sys.argv[1]), Path(sys.argv[2]).resolve(), int((sys.argv[3:] or [0])[0])
    counted = fresh_lab(folder)
    in_fork(lambda: batch(counted))
    most = int((folder / "operations").read_text())
    kinds = Counter(trial(seed, folder, most) for seed in range(first, first + trials))
    print(f"{trials} trials, over {most} file operations: {dict(kinds)}")
