"""Whatever ends `serve` during a batch, the next night runs."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from conftest import eventually, free_port, need
from lab import accuracy, cli_process, put
from served import Served
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.storage.location import locate
from vlm_rescore.tasks.report import write_report


@contextlib.contextmanager
def stuck_batch(served):
    """A nightly run that is in the middle of its work for as long as we like."""
    image = served.lab.data / "download/refcoco/3.png"
    picture = image.read_bytes()
    image.unlink()
    os.mkfifo(image)
    run = served.submit("nightly")
    eventually(lambda: "to score" in served.logs(run))
    family = psutil.Process(served.process.pid).children(recursive=True)
    yield run, family
    eventually(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in family), 60)
    image.unlink()
    image.write_bytes(picture)


def as_a_reboot(served, family):
    for process in [psutil.Process(served.process.pid), *family]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def task_states(served, run):
    return {task["state_type"] for task in served.of_run("task_runs", run)}


ENDINGS = {
    "SIGKILL to the group": lambda served, _: os.killpg(served.process.pid, signal.SIGKILL),
    "SIGKILL to serve alone": lambda served, _: served.process.kill(),
    "a reboot": as_a_reboot,
}


@pytest.mark.slow
def test_the_next_night_runs(lab):
    folders, served = [lab.add(name) for name in "abc"], Served(lab)
    try:
        served.start()
        assert httpx.post(f"{served.address}/api/deployments/filter").status_code == 401
        assert served.password_file.stat().st_mode & 0o777 == 0o600
        assert f"{served.password_file}" in served.log.read_text() and served.password not in served.log.read_text()
        own_client = served.own_environment | {"PREFECT_API_URL": f"{served.address}/api"}
        assert cli_process("run", *lab.roots, "--dry-run", env=own_client).code == 0
        for name, end in ENDINGS.items():
            with stuck_batch(served) as (run, family):  # which would not get under way if the last one held the slot
                end(served, family)
                served.process.wait(90)
            served.start()
            assert served.state(run) == "CRASHED", name
            assert served.artifacts(run)["summary"].startswith("**Crashed.**")
            eventually(lambda run=run: not {"RUNNING", "PENDING"} & task_states(served, run), 20)
        assert served.trigger("nightly")["state"]["type"] == "COMPLETED"
    finally:
        served.stop()
    assert {accuracy(folder) for folder in folders} == {0.75}


HANG_ON_THE_LAST = """
import os, sys, threading
def hook(event, arguments):
    if event == "open" and "-last/" in str(arguments[0]) and "rank" in str(arguments[0]):
        open(os.path.dirname(__file__) + "/stuck", "w").close()
        threading.Event().wait()
sys.addaudithook(hook)
"""


@pytest.mark.slow
def test_a_night_that_is_cancelled_or_interrupted_keeps_its_progress(lab):
    put(lab.root / "hooks/sitecustomize.py", HANG_ON_THE_LAST.encode())
    served = Served(lab, PYTHONPATH=os.pathsep.join([str(lab.root / "hooks"), *sys.path]))
    served.command += ["--workers", "1"]
    lab.add("z-last")

    def stuck_after(name):
        # Each result has a task, and two tasks run at a time in either order. With a result between them, the task
        # that hangs is submitted only after the task of `name` has finished.
        lab.add(name)
        lab.add(f"y-after-{name}")
        (lab.root / "hooks/stuck").unlink(missing_ok=True)
        run = served.submit("nightly")
        eventually(lambda: (lab.root / "hooks/stuck").exists() and "RUNNING" in task_states(served, run))
        return run

    try:
        served.start()
        run = stuck_after("cancelled")
        served.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        eventually(
            lambda: served.state(run) == "CANCELLED" and task_states(served, run) == {"COMPLETED", "CANCELLED"}, 60
        )
        assert "Traceback" not in served.logs(run)
        for name, number in (("interrupted", signal.SIGINT), ("terminated", signal.SIGTERM)):
            run = stuck_after(name)
            (os.killpg if number == signal.SIGINT else os.kill)(served.process.pid, number)
            assert served.process.wait(60) == 0
            assert "Traceback" not in served.log.read_text()
            served.start()
            assert served.state(run) == "CANCELLED"
            (summary,) = (each["data"] for each in served.of_run("artifacts", run) if each["key"] == "summary")
            assert summary.startswith("**Cancelled.**")
            assert task_states(served, run) == {"COMPLETED", "CANCELLED"}
    finally:
        served.stop()
    done = lab.run()
    states = {outcome.run: outcome.state for outcome in done.batch}
    assert [states[run] for run in ("cancelled", "interrupted", "terminated", "z-last")] == [*["current"] * 3, "scored"]
    assert len(done.batch.changed) == len(states) == 7


@pytest.fixture
def postgres(background):
    """Debian's, with a password, on loopback."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    need(programs, "PostgreSQL")
    port, user = free_port(), {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "password").write_text("dummy")
        if user:
            shutil.chown(folder, **user)
        setup = ["-D", "data", "-U", "prefect", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *setup], cwd=folder, check=True, capture_output=True, **user)
        server = background(
            programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", cwd=folder, **user
        )
        eventually(lambda: "ready to accept connections" in server.log.read_text())
        yield f"postgresql+asyncpg://prefect:dummy@127.0.0.1:{port}/postgres"
        server.send_signal(signal.SIGINT)
        server.wait(30)


@pytest.mark.slow
def test_the_nightly_on_postgresql(lab, postgres):
    folder, served = lab.add("run"), Served(lab, "lab:secret", PREFECT_SERVER_DATABASE_CONNECTION_URL=postgres)
    try:
        run = served.start().trigger("nightly")
        assert (run["state"]["type"], accuracy(folder)) == ("COMPLETED", 0.75)
        assert "75.00" in served.artifacts(run)["summary"]
    finally:
        served.stop()
    assert not (lab.root / "home/prefect.db").exists()


def test_the_last_30_reports_are_kept(lab):
    lab.add("run")
    lab.run()
    for day in range(1, 31):
        (lab.root / "reports").mkdir(exist_ok=True)
        (lab.root / f"reports/202001{day:02}.html").touch()
    write_report(BatchResult(id="20200131", dry_run=False), locate(str(lab.store)), locate(str(lab.root)))
    assert sorted(path.stem for path in (lab.root / "reports").iterdir()) == [f"202001{day:02}" for day in range(2, 32)]
