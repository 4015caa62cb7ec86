"""Real Dask workers, started by hand and through a stand-in for SLURM."""

import gc
import os
import re
import shutil
import time

import polars as pl
import pytest

from conftest import REPOSITORY, eventually, free_port, listens, need_module
from lab import cli_process, snapshot
from vlm_rescore.core.errors import timed_out
from vlm_rescore.flows.workers.cluster import Cluster

pytestmark = pytest.mark.slow


def written(lab):
    """The files, and the rows of the packs, whose names and number depend on the batch."""
    files = {
        name: value for name, value in snapshot(lab.runs).items() if not re.search("outcomes|batches|cache|pack-", name)
    }
    rows = {
        table: sorted(map(repr, pl.read_parquet(lab.store / table / "*.parquet").rows()))
        for table in ("scores", "examples/refcoco", "flips")
    }
    return files, rows


@pytest.fixture
def locally(lab):
    """What a local run without Prefect writes. The lab's results are then unscored again."""
    need_module("dask_jobqueue")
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


def test_dask_gives_the_same_files(lab, locally, background):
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
    proxied = os.environ | {"http_proxy": f"http://127.0.0.1:{free_port()}"}  # on the temporary Prefect server
    assert cli_process("run", *lab.roots, "--dask", address, env=proxied).code == 0
    assert written(lab) == locally


def on_slurm(lab, sbatch):
    commands = lab.root / "bin"
    commands.mkdir()
    for name, script in {
        "sbatch": sbatch,
        "scancel": f'echo $1 >>{lab.root}/cancelled; [ $1 = 24 ] || kill -- "-$1" 2>/dev/null; true',
    }.items():
        (commands / name).write_text(f"#!/bin/bash\n{script}\n")
        (commands / name).chmod(0o755)
    settings = {
        "CORES": "1",
        "PROCESSES": "1",
        "SCHEDULER_OPTIONS": "{'host': '127.0.0.1'}",
        "WORKER_EXTRA_ARGS": "['--host', '127.0.0.1']",
        "SHARED_TEMP_DIRECTORY": str(lab.root),
    }
    environment = os.environ | {f"DASK_JOBQUEUE__SLURM__{key}": value for key, value in settings.items()}
    environment |= {
        "PATH": f"{commands}:{os.environ['PATH']}",
        "DASK_CONFIG": str(REPOSITORY / "deployments/jobqueue.yaml"),
    }
    return cli_process(
        "run", *lab.roots, "--dask", "slurm", "--workers", 1, "--no-prefect", env=environment, cwd=lab.root
    )


def test_a_slurm_job_that_reaches_its_walltime_is_replaced(lab, locally):
    # The first job's worker takes work that it never finishes, and is killed two seconds after it connects.
    stall = lab.root / "stall.py"
    stall.write_text(
        "import os, threading, vlm_rescore.tasks.rescore as r\n"
        "r._score = lambda job: (threading.Timer(2, os.killpg, [0, 9]).start(), threading.Event().wait())\n"
    )
    done = on_slurm(
        lab,
        f"""job=$(mktemp {lab.root}/job-XXXX); cp "$1" $job
        mkdir {lab.root}/first 2>/dev/null && export DASK_DISTRIBUTED__WORKER__PRELOAD="['{stall}']"
        setsid bash $job &>$job.log &
        echo Maintenance on 24 December; echo Submitted batch job $!""",
    )
    assert done.code == 0
    assert written(lab) == locally
    assert "24" not in (lab.root / "cancelled").read_text().split()
    first, _ = (job.read_text() for job in lab.root.glob("job-????"))
    assert all(text in first for text in ("#SBATCH -p cpu", "tls://127.0.0.1", "--tls-cert", "--no-dashboard"))


def test_a_refused_job_is_reported_with_the_message_of_sbatch(lab):
    need_module("dask_jobqueue")
    lab.add("run")
    done = on_slurm(lab, "echo 'sbatch: error: invalid partition specified: cpu' >&2; exit 1")
    assert (done.code, "invalid partition specified: cpu" in done) == (1, True)
    assert re.search(r"example is (\S+)", done.err)[1].endswith("deployments/jobqueue.yaml")


def test_a_batch_that_is_stopped_prints_no_traceback_for_its_waiting_work(lab, locally, background):
    port = free_port()
    quiet = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    scheduler = background("dask", "scheduler", "--port", port, *quiet, cwd=lab.root)
    eventually(lambda: listens(port))
    batch = background("vlm-rescore", "run", *lab.roots, "--dask", f"tcp://127.0.0.1:{port}", "--no-prefect")
    eventually(lambda: "Receive client connection" in scheduler.log.read_text() and list(lab.store.glob("batches/*")))
    time.sleep(1)
    batch.terminate()
    assert batch.wait(60) == 143
    assert "Traceback" not in batch.log.read_text()


def test_abandoned_work_logs_nothing(background, lab, caplog):
    need_module("dask_jobqueue")
    port = free_port()
    background(
        "dask",
        "scheduler",
        "--port",
        port,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    eventually(lambda: listens(port))
    cluster, failure = Cluster(f"tcp://127.0.0.1:{port}", None, 60), timed_out("jobs", 1)
    futures = [cluster.submit(abs, number) for number in range(3)]
    cluster._fail_all(failure)
    cluster.close()
    gc.collect()
    assert [future.result() for future in futures] == [failure] * 3
    assert [record for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize(
    "said",
    ["Quota: 85% of 2 TB\nSubmitted batch job 4242 on cluster a1\n7 jobs wait", "Node 3 is down\n4242;cluster1\n"],
)
def test_the_job_id_among_a_sites_banners(said):
    need_module("dask_jobqueue")
    from vlm_rescore.flows.workers.slurm import parse_job_id

    assert parse_job_id(said) == "4242"
