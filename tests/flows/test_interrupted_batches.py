"""Whatever befalls a batch, the next one ends where a single clean one would have."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import polars as pl
import psutil
import pytest

import vlm_rescore
from conftest import REPOSITORY, eventually
from lab import cli_process, get, killed_at_a_write, snapshot
from vlm_rescore.core.errors import Failure
from vlm_rescore.flows.workers.processes import Processes
from vlm_rescore.storage import location
from vlm_rescore.storage.local_disk import LocalDisk
from vlm_rescore.tasks import steps

OF_A_BATCH = tuple(f".vlm-rescore/{name}" for name in ("outcomes", "batches", "cache"))


def state(lab):
    """All that a batch leaves, apart from the record of the batch itself. Packs count by their rows."""
    files = snapshot(lab.runs) | snapshot(lab.data)
    kept = {
        name: value
        for name, value in files.items()
        if name.endswith("tmp") or not (name.startswith(OF_A_BATCH) or "/pack-" in name)
    }
    tables = [pl.read_parquet(lab.store / f"{name}/*.parquet") for name in ("scores", "examples/refcoco", "flips")]
    return kept, [sorted(map(str, table.rows())) for table in tables], [row | {"state": None} for row in lab.compare()]


@pytest.fixture
def clean(lab):
    """The state after one clean run. The lab is then as it was before it."""
    for number in range(4):
        lab.add(f"run{number}", right=60 + 10 * number)
    before = set(lab.root.rglob("*"))
    assert lab.run().code == 0
    expected = state(lab)
    shutil.rmtree(lab.store)
    for path in set(lab.root.rglob("*")) - before:
        path.unlink()
    return expected


def assert_nothing_is_half_written(lab):
    for path in lab.root.rglob("*.json"):
        assert get(path)
    for path in lab.root.rglob("*.parquet"):
        assert pl.read_parquet(path).height


@pytest.mark.slow
@pytest.mark.parametrize("write", [1, 3, 7, 13, 16, 24, 26])  # from the marker to the cache
def test_sigkill_in_the_middle_of_a_write(lab, clean, write):
    killed_at_a_write(write, lab)
    assert list(lab.root.rglob("*.vlm-rescore-tmp"))
    assert_nothing_is_half_written(lab)
    assert lab.run().code == 0
    assert state(lab) == clean


def start_batch(lab, background):
    batch = background(sys.executable, "-m", "vlm_rescore", "run", *lab.roots, "--no-prefect", "--workers", 2)
    return batch, eventually(lambda: len(children := psutil.Process(batch.pid).children()) == 2 and children)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_batch_that_is_killed_leaves_no_worker_behind(lab, clean, background, how):
    batch, workers = start_batch(lab, background)
    batch.send_signal(how)
    assert batch.wait() != 0
    eventually(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers))
    assert "Traceback" not in batch.log.read_text()
    assert lab.run().code == 0
    assert state(lab) == clean


@pytest.mark.slow
def test_a_dead_worker_is_replaced(lab, clean, background):
    batch, workers = start_batch(lab, background)
    workers[0].kill()
    assert batch.wait() == 0
    assert state(lab) == clean


@pytest.mark.slow
def test_an_item_that_kills_its_worker_fails_alone():
    pool = Processes(1, 60)
    try:
        fatal, harmless = pool.submit(os._exit, 3), pool.submit(abs, -1)
        assert isinstance(fatal.result(), Failure)
        assert harmless.result() == 1
    finally:
        pool.close()


@pytest.mark.slow
def test_batches_at_once(lab, clean, background):
    batches = [
        background(sys.executable, "-m", "vlm_rescore", "run", *lab.roots, "--no-prefect", "--workers", 1)
        for _ in range(3)
    ]
    assert [batch.wait() for batch in batches] == [0, 0, 0], [batch.log.read_text() for batch in batches]
    assert state(lab) == clean
    assert not pl.read_parquet(lab.store / "scores/*.parquet").select("result", "view", "metric").is_duplicated().any()
    assert lab.run().states == {"current": 4}


@pytest.mark.parametrize("step", ["PLAN", "BUILD_METADATA", "BACKFILL", "MAKE_JOBS", "RECORD"])
def test_a_batch_that_another_overtakes(lab, clean, monkeypatch, step):
    slow = getattr(steps, step)

    def overtaken(*arguments):
        monkeypatch.setattr(steps, step, slow)
        assert vlm_rescore.run(lab.runs, lab.data, no_prefect=True).ok
        return slow.action(*arguments)

    monkeypatch.setattr(steps, step, replace(slow, action=overtaken))
    assert lab.run().code == 0
    assert state(lab) == clean
    assert lab.run().states == {"current": 4}


def test_a_write_survives_another_batch_clearing_its_temporary_file(lab, clean, monkeypatch):
    fsync, writes = os.fsync, itertools.count()

    def cleared(descriptor):
        if next(writes) in (0, 2):
            for path in lab.root.rglob("*.vlm-rescore-tmp"):
                path.unlink()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", cleared)
    assert lab.run().code == 0
    assert state(lab) == clean


@pytest.mark.parametrize("room", [0, 3, 12, 22])
def test_a_full_disk(lab, clean, monkeypatch, room):
    writes = itertools.count()

    def full(descriptor):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        done = lab.run()
    assert done.code == 1
    assert "disk full" in done.causes
    assert not list(lab.root.rglob("*.vlm-rescore-tmp"))
    assert_nothing_is_half_written(lab)
    assert lab.run().code == 0
    assert state(lab) == clean


def test_a_write_that_the_kernel_cuts_short(lab, clean):
    import resource

    lab.run("--try-one", "run0")
    done = cli_process(
        "run", *lab.roots, "--no-prefect", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert done.code == 1
    assert_nothing_is_half_written(lab)
    assert lab.run().code == 0
    assert state(lab) == clean


@pytest.mark.parametrize(
    ("code", "failures", "tries", "exit_code"),
    [(errno.ESTALE, 2, 3, 0), (errno.EIO, 9, 4, 1), (errno.EACCES, 9, 1, 1), (None, 0, 1, 1)],
)
def test_only_transient_errors_are_retried(lab, monkeypatch, code, failures, tries, exit_code):
    rank, original, attempts = lab.add("run") / "results+rank-0.json", LocalDisk.cat_file, []
    if code is None:
        os.truncate(rank, 99)

    def flaky(self, path, *more):
        if path == str(rank):
            attempts.append(path)
            if len(attempts) <= failures:
                raise OSError(code, os.strerror(code))
        return original(self, path, *more)

    monkeypatch.setattr(location, "RETRY_DELAYS", (0.001,) * 3)
    monkeypatch.setattr(LocalDisk, "cat_file", flaky)
    assert (lab.run().code, len(attempts)) == (exit_code, tries)


@pytest.mark.slow
def test_faults_at_random_file_operations(tmp_path):
    done = subprocess.run(
        [sys.executable, REPOSITORY / "tests/fault_injection.py", "36", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "36 trials" in done.stdout
