"""A flow run on the temporary Prefect server that `run` starts."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from conftest import eventually, listens
from lab import accuracy, cli, cli_process, snapshot
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import locate


@pytest.mark.slow
def test_the_demo_runs_the_real_flow(tmp_path):
    done = cli_process("demo", tmp_path / "demo")
    assert done.code == 0
    assert all(
        text in done
        for text in ("simulated", "temporary Prefect server", "16 scored. 1 suspect.", "a score that is wrong")
    )
    assert (tmp_path / "demo/runs/.vlm-rescore/report.html").exists() and (tmp_path / "demo/curve.png").exists()
    assert cli("demo", tmp_path / "demo", "--no-prefect").states == {"current": 16}
    assert cli("demo", tmp_path, "--no-prefect").code == 2


@pytest.mark.slow
def test_the_temporary_server_migrates_once_for_each_version_of_prefect(lab, tmp_path):
    folder, home = lab.add("padded"), tmp_path / "home"
    Cache(locate(str(home / "vlm-rescore"))).put("empty-database.bin", b"an earlier version's tables", "3.0.0")
    kept = home / "vlm-rescore/cache/empty-database.bin"

    def batch(_=None):
        return cli_process("run", *lab.roots, "--force", env=os.environ | {"PREFECT_HOME": str(home)})

    with ThreadPoolExecutor() as at_once:
        assert all("1 scored" in done for done in at_once.map(batch, range(2)))
    assert kept.read_bytes().startswith(b"SQLite format 3")
    before = snapshot(home / "vlm-rescore", times=True)
    assert "1 scored" in batch()
    assert snapshot(home / "vlm-rescore", times=True) == before
    assert list(home.rglob("*.db*")) == []  # SQLite opened nothing in the home, which may be on Lustre
    assert accuracy(folder) == 0.75


TWO_BATCHES = """
import os, sys, vlm_rescore
for _ in range(2):
    assert vlm_rescore.run(sys.argv[1], sys.argv[2], force=True).ok
assert "PREFECT_API_URL" not in os.environ
print("finished", flush=True)
input()
"""


@pytest.mark.slow
def test_a_program_gets_one_private_server_that_ends_even_if_the_program_is_killed(lab, tmp_path, background):
    lab.add("run")
    (scratch := tmp_path / "scratch").mkdir()
    command = sys.executable, "-c", TWO_BATCHES, lab.runs, lab.data
    program = background(*command, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)})
    eventually(lambda: program.poll() is not None or "finished" in program.log.read_text())
    assert program.poll() is None, program.log.read_text()
    children = psutil.Process(program.pid).children(recursive=True)
    (address,) = (each.laddr for child in children for each in child.net_connections() if each.status == "LISTEN")
    assert address.ip == "127.0.0.1"
    assert httpx.post(f"http://127.0.0.1:{address.port}/api/flow_runs/filter").status_code == 401
    eventually(lambda: sum(child.cpu_percent(1) for child in children) < 20, seconds=60)
    program.kill()
    eventually(lambda: not listens(address.port) and not any(scratch.iterdir()), seconds=30)


@pytest.mark.slow
def test_a_server_that_cannot_start_is_reported(lab, tmp_path):
    lab.add("run")
    settings = {"PREFECT_HOME": str(tmp_path / "home"), "PREFECT_SERVER_API_PORT": "0"}
    settings |= {"PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{tmp_path}/missing/prefect.db"}
    done = cli_process("serve", *lab.roots, env=os.environ | settings)
    assert (done.code, "unable to open database file" in done, "Traceback" in done) == (1, True, False)


STOP_AT_THE_IMPORT = """
import os, sys
def hook(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "prefect":
        print(os.environ.get("DO_NOT_TRACK"), flush=True)
        os._exit(0)
sys.addaudithook(hook)
from vlm_rescore.cli import main
main(sys.argv[1:])
"""


@pytest.mark.parametrize("command", ["run", "serve"])
def test_telemetry_is_off_before_prefect_is_imported(lab, command):
    lab.add("run")
    environment = {name: value for name, value in os.environ.items() if name != "DO_NOT_TRACK"}
    arguments = [sys.executable, "-c", STOP_AT_THE_IMPORT, command, *map(str, lab.roots)]
    assert subprocess.check_output(arguments, env=environment, text=True) == "1\n"
