"""A real server, worker, scheduler and browser. `vlm-rescore serve` provides the one server that they share."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass

import httpx
import psutil
import pytest
from conftest import REPOSITORY, eventually, free_port, listens, need_module
from lab import Lab, accuracy, cli, cli_process, snapshot
from test_s3 import KEY, SECRET, s3  # noqa: F401

HOSTILE = "<script>alert(1)<script> [bold]a|b_c_ **%"
NAMES = {"nightly", "dry-run", "try-one", "backfill", "build-metadata"}


@dataclass
class Server:
    address: str
    lab: Lab

    @property
    def environment(self):
        return os.environ | {"PREFECT_API_URL": f"{self.address}/api"}

    def post(self, path, **body):
        return httpx.post(f"{self.address}/api/{path}", json=body, timeout=60).raise_for_status().json()

    def deployments(self):
        return {each["name"]: each for each in self.post("deployments/filter")}

    def of_run(self, what, run):
        return self.post(f"{what}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def artifacts(self, run):
        return {each["key"]: each["data"] for each in self.of_run("artifacts", run)}

    def trigger(self, name, **changes):
        deployment = self.deployments()[name]
        parameters = {"parameters": deployment["parameters"]["parameters"] | changes}
        run = self.post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)
        return eventually(lambda: (now := self.of_run("flow_runs", run)[0])["end_time"] and now)

    def last_run(self):
        started = {"start_time": {"is_null_": False}}
        return self.post("flow_runs/filter", sort="START_TIME_DESC", limit=1, flow_runs=started)[0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("served"))
    lab.add("padded")
    lab.add(HOSTILE, "resize-naive", answers_in="letterbox")
    lab.add("lost", None)
    port, log = free_port(), lab.root / "serve.log"
    environment = os.environ | {"PREFECT_HOME": str(lab.root / "home"), "PREFECT_SERVER_API_PORT": str(port)}
    del environment["SLURM_CPUS_PER_TASK"]  # so that a flow run starts worker processes
    with log.open("w") as stream:
        command = ["vlm-rescore", "serve", *map(str, lab.roots), "--cron", "0 2 29 2 *"]
        process = subprocess.Popen(command, stdout=stream, stderr=stream, env=environment)
    try:
        eventually(lambda: process.poll() is not None or "Prefect UI" in log.read_text())
        served = Server(f"http://127.0.0.1:{port}", lab)
        assert f"Prefect UI: {served.address}" in log.read_text()
        eventually(lambda: served.deployments().keys() == NAMES)
        family = psutil.Process(process.pid).children(recursive=True)
        bound = {each.laddr.ip for child in family for each in child.net_connections() if each.status == "LISTEN"}
        assert bound == {"127.0.0.1"}
        yield served
    finally:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, log.read_text()
    assert not listens(port)


def test_serve_runs_the_nightly_batch_and_the_ui_says_what_happened(server, browser):
    run = server.trigger("nightly")
    assert run["state"]["type"] == "FAILED"
    assert run["state"]["message"] == "3 results: 2 scored, 1 blocked. 1 suspect."
    assert run["name"].startswith("Rescore, 20")
    assert (server.lab.store / "report.html").exists()
    artifacts = server.artifacts(run)
    assert {"plan", "progress", "largest-changes", "failed-and-blocked", "suspect-frames"} <= artifacts.keys()
    assert "Restore the run's config" in artifacts["failed-and-blocked"]
    assert "--frame letterbox --answers strict" in artifacts["suspect-frames"]
    wanted = {
        "Discover results",
        "Plan the work",
        "Build metadata: refcoco",
        "Backfill transforms",
        "Record in the store",
    }
    eventually(lambda: wanted <= {task["name"] for task in server.of_run("task_runs", run)})

    of_this_run = {"flow_run_id": {"any_": [run["id"]]}}
    eventually(lambda: "Found 3 results; 3 to score." in str(server.post("logs/filter", logs=of_this_run)))

    page, dialogs = browser.new_page(), []
    page.on("dialog", lambda dialog: dialogs.append(dialog.message))
    page.route(lambda url: not url.startswith(server.address), lambda route: route.abort())
    (plan,) = (each for each in server.of_run("artifacts", run) if each["key"] == "plan")
    page.goto(f"{server.address}/artifacts/artifact/{plan['id']}")
    page.get_by_role("cell", name=HOSTILE, exact=True).wait_for()
    assert dialogs == []


def test_the_form_describes_every_parameter(server):
    for deployment in server.deployments().values():
        (model,) = deployment["parameter_openapi_schema"]["definitions"].values()
        assert all(field["description"] for field in model["properties"].values())


def test_the_command_line_makes_flow_runs_on_a_configured_server(server, lab):
    folder = lab.add("run")
    before = snapshot(lab.root, times=True)
    assert cli_process("run", *lab.roots, "--dry-run", "--try-one", "run", env=server.environment).code == 0
    run = server.last_run()
    assert re.match(r"Rescore run \(dry run\), ", run["name"])
    assert run["state"]["type"] == "COMPLETED"
    assert snapshot(lab.root, times=True) == before
    assert cli_process("backfill", "--runs-root", lab.runs, env=server.environment).code == 0
    assert server.last_run()["name"].startswith("Backfill")
    assert (folder / "image_transform.json").exists()


def test_a_server_that_is_down_is_named(lab):
    lab.add("run")
    done = cli_process("run", *lab.roots, env=os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"})
    assert done.code == 1
    assert "--no-prefect" in done


def test_credentials_never_reach_the_server(server, lab, s3):  # noqa: F811
    lab.add("lost", None)
    s3.put(str(lab.runs), "lab/runs", recursive=True)
    url = f"s3://{KEY}:{SECRET}@lab/runs?endpoint_url={s3.endpoint_url}"
    done = cli_process("run", "--runs-root", url, "--dataset-root", lab.data, env=server.environment)
    assert "s3://lab/runs/lost" in done
    run = server.last_run()
    logs = server.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
    kept = json.dumps([run, logs, server.artifacts(run), server.of_run("task_runs", run)]) + done.out + done.err
    assert run["parameters"]["parameters"]["runs_root"] == ["s3://lab/runs"]
    assert KEY not in kept
    assert SECRET not in kept
    assert cli("serve", "--runs-root", url, "--dataset-root", lab.data).code == 2


def written(lab):
    return {name: value for name, value in snapshot(lab.runs).items() if "outcomes" not in name and "cache" not in name}


@pytest.fixture
def locally(lab):
    """What a local run without Prefect writes. The lab's results are then unscored again."""
    need_module("prefect_dask")
    for number in range(4):
        lab.add(f"run{number}", right=60 + 10 * number)
    lab.run()
    expected = written(lab)
    unscore(lab)
    return expected


def unscore(lab):
    shutil.rmtree(lab.store)
    for path in lab.runs.rglob("metrics_v2.json"):
        path.unlink()


def test_dask_gives_the_same_files(server, lab, locally, background):
    port = free_port()
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    background("dask", "scheduler", "--port", port, *quiet, cwd=lab.root)
    workers = [
        background("dask", "worker", address, "--nthreads", 1, "--no-nanny", *quiet, cwd=lab.root) for _ in range(2)
    ]
    eventually(lambda: all("Registered to" in worker.log.read_text() for worker in workers))
    assert cli_process("run", *lab.roots, "--dask", address, env=server.environment).code == 0
    assert written(lab) == locally
    assert any("Task run 'Rescore: " in worker.log.read_text() for worker in workers)
    unscore(lab)
    assert cli_process("run", *lab.roots, "--dask", address, "--no-prefect").code == 0
    assert written(lab) == locally


def test_slurm_through_a_stand_in_sbatch(server, lab, locally):
    commands = lab.root / "bin"
    commands.mkdir()
    (commands / "sbatch").write_text(
        f'#!/bin/bash\ncp "$1" {lab.root}/job\nsetsid bash {lab.root}/job &>/dev/null &\necho Submitted batch job $!\n'
    )
    (commands / "scancel").write_text('#!/bin/bash\nkill -- "-$1" 2>/dev/null\ntrue\n')
    for command in commands.iterdir():
        command.chmod(0o755)
    settings = {
        "CORES": "1",
        "PROCESSES": "1",
        "SCHEDULER_OPTIONS": "{'host': '127.0.0.1', 'dashboard_address': '127.0.0.1:0'}",
    }
    settings["WORKER_EXTRA_ARGS"] = "['--host', '127.0.0.1', '--dashboard-address', '127.0.0.1:0']"
    environment = server.environment | {f"DASK_JOBQUEUE__SLURM__{key}": value for key, value in settings.items()}
    environment |= {
        "PATH": f"{commands}:{os.environ['PATH']}",
        "DASK_CONFIG": str(REPOSITORY / "deployments/jobqueue.yaml"),
    }
    assert cli_process("run", *lab.roots, "--dask", "slurm", "--workers", 1, env=environment, cwd=lab.root).code == 0
    assert written(lab) == locally
    assert "#SBATCH -p cpu" in (lab.root / "job").read_text()


def test_prefect_yaml_on_a_process_worker(server, lab, background):
    """Last, because it replaces the served deployments with a work pool's."""
    folder, served = lab.add("run"), server.deployments()
    for deployment in served.values():
        httpx.delete(f"{server.address}/api/deployments/{deployment['id']}").raise_for_status()
    environment = server.environment | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    background(
        sys.executable,
        "-m",
        "prefect",
        "worker",
        "start",
        "--pool",
        "vlm-rescore",
        "--type",
        "process",
        env=environment,
        cwd=lab.root,
    )
    eventually(lambda: server.post("work_pools/filter"))
    shutil.copy(REPOSITORY / "prefect.yaml", lab.root)
    roots = {"VLM_RESCORE_RUNS_ROOT": str(lab.runs), "VLM_RESCORE_DATASET_ROOT": str(lab.data)}
    subprocess.run(
        ["prefect", "--no-prompt", "deploy", "--all"],
        env=environment | roots,
        cwd=lab.root,
        check=True,
        capture_output=True,
    )

    deployed = server.deployments()
    assert deployed.keys() == NAMES
    for name, deployment in deployed.items():
        assert all(deployment[key] == served[name][key] for key in ("entrypoint", "description", "concurrency_options"))
        assert deployment["parameters"]["parameters"].keys() == served[name]["parameters"]["parameters"].keys()
    nightly = deployed["nightly"]
    assert nightly["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    assert (nightly["global_concurrency_limit"]["limit"], nightly["concurrency_options"]["collision_strategy"]) == (
        1,
        "CANCEL_NEW",
    )

    run = server.trigger("nightly")
    assert (run["state"]["type"], run["state"]["message"]) == ("COMPLETED", "1 result: 1 scored.")
    assert "75.00" in server.artifacts(run)["largest-changes"]
    assert accuracy(folder) == 0.75
    assert (lab.store / "report.html").exists()
