"""Run Dask workers as SLURM jobs.

dask-jobqueue writes the job script, but the jobs are submitted and watched here. Its own `scale` only logs a refused
`sbatch`, and does not replace a job that reached its time limit.
"""

from __future__ import annotations

import itertools
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
from dask_jobqueue import SLURMCluster

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure
from vlm_rescore.flows.workers.processes import ONE_THREAD

SETTINGS = f"~/.config/dask/jobqueue.yaml. An example is {Path(__file__).parents[2] / 'deployments/jobqueue.yaml'}"
SQUEUE_SECONDS = 15
"""The time between two calls of `squeue`, each of which loads the cluster's controller."""
_MAX_FAILED_STARTS = 3
_NO_DASHBOARD = "127.0.0.1:0"
"""Dask always opens an HTTP port, so it is given one on loopback with nothing to serve."""


@dataclass
class _Job:
    """A submitted SLURM job, and whether its worker has reached the scheduler."""

    id: str
    connected: bool = False


class SlurmJobs:
    """A Dask scheduler and its SLURM jobs. `on_failure` is called if no more jobs can be started."""

    def __init__(self, on_failure: Callable[[Failure], None]) -> None:
        """Start a Dask scheduler with TLS and no jobs yet. Neither it nor its workers serve anything over HTTP."""
        self._on_failure = on_failure
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._jobs: dict[str, _Job] = {}
        """The jobs that have not ended, by the name that their workers' names start with."""
        # The final x keeps the name of job 1 from being a prefix of that of job 10.
        self._names = (f"vlm-rescore-{number}x" for number in itertools.count())
        self._failed_starts = 0
        """How many jobs in a row have ended before their worker reached the scheduler."""
        exports = ONE_THREAD | {"DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]"}
        with dask.config.set({"distributed.scheduler.http.routes": []}):
            self.cluster: Any = SLURMCluster(
                n_workers=0,
                security=True,  # Without TLS, anyone who reaches the scheduler can run code as its user.
                protocol="tls://",
                shared_temp_directory=_setting("shared-temp-directory") or str(Path.home()),
                scheduler_options={
                    **(_setting("scheduler-options") or {}),
                    "dashboard": False,
                    "dashboard_address": _NO_DASHBOARD,
                },
                worker_extra_args=[
                    "--no-dashboard",
                    "--dashboard-address",
                    _NO_DASHBOARD,
                    *(_setting("worker-extra-args") or []),
                ],
                job_script_prologue=[
                    *(f"export {name}='{value}'" for name, value in exports.items()),
                    *(_setting("job-script-prologue") or []),
                ],
            )

    def keep_running(self, job_count: int) -> None:
        """Submit this many jobs, and replace each one that ends."""
        self._submit_jobs(job_count)
        threading.Thread(target=self._watch, args=[job_count], daemon=True).start()

    def close(self) -> None:
        """Cancel the jobs, and stop the scheduler."""
        self._closed.set()
        with self._lock:
            for job in self._jobs.values():
                _run_command("scancel", job.id)
        self.cluster.close()

    def _submit_jobs(self, job_count: int) -> None:
        """Submit jobs until there are `job_count` of them.

        A refused `sbatch` is an error only if there is no job at all, since a quota may allow fewer.
        """
        while len(self._jobs) < job_count:
            name = next(self._names)
            with tempfile.NamedTemporaryFile("w", suffix=".sh") as script:
                # dask-jobqueue's script has "dummy-name" in place of the worker's name.
                script.write(self.cluster.job_script().replace("dummy-name", name))
                script.flush()
                process = _run_command("sbatch", script.name)
            job_id = parse_job_id(process.stdout)
            if process.returncode == 0 and job_id:
                self._jobs[name] = _Job(job_id)
            elif self._jobs:
                return
            else:
                output = " ".join(f"{process.stderr} {process.stdout}".split())
                raise Failure(Cause.SLURM_REFUSED, "sbatch", output, f"Correct {SETTINGS}")

    def _watch(self, job_count: int) -> None:
        """Check every second for jobs that have ended, and replace them."""
        last_squeue = time.monotonic()
        while not self._closed.wait(1):
            with self._lock:
                if self._closed.is_set():  # `close` ran while this thread waited for the lock.
                    return
                queued_ids = None
                if time.monotonic() > last_squeue + SQUEUE_SECONDS:
                    last_squeue = time.monotonic()
                    queued_ids = self._queued_job_ids()
                try:
                    if self._drop_ended_jobs(queued_ids):
                        self._submit_jobs(job_count)
                except Failure as failure:
                    self._on_failure(failure)
                    return

    def _drop_ended_jobs(self, queued_ids: set[str] | None) -> bool:
        """Cancel and forget the jobs that have ended, and return whether there were any.

        `queued_ids` is what `squeue` lists, or None if that is unknown. A failure is raised if no worker is left and
        several jobs in a row have failed to start one.
        """
        worker_names = [str(worker.name) for worker in list(self.cluster.scheduler.workers.values())]
        count_before = len(self._jobs)
        for name, job in list(self._jobs.items()):
            if any(worker_name.startswith(name) for worker_name in worker_names):
                job.connected = True
                self._failed_starts = 0
            elif job.connected:  # Its worker has gone.
                _run_command("scancel", self._jobs.pop(name).id)
            elif queued_ids is not None and job.id not in queued_ids:  # It ended before its worker connected.
                self._failed_starts += 1
                _run_command("scancel", self._jobs.pop(name).id)
        if self._failed_starts >= _MAX_FAILED_STARTS and not worker_names:
            address = self.cluster.scheduler_address
            detail = f"{self._failed_starts} jobs in a row ended before a worker reached {address}"
            remedy = f"Read their slurm-*.out, and correct {SETTINGS}"
            raise Failure(Cause.SLURM_JOBS_DO_NOT_START, "sbatch", detail, remedy)
        return len(self._jobs) < count_before

    def _queued_job_ids(self) -> set[str] | None:
        """Return the ids of our jobs that SLURM still has, or None if `squeue` fails."""
        ids = ",".join(job.id for job in self._jobs.values())
        process = _run_command("squeue", "--noheader", "--format=%i", f"--jobs={ids}")
        # `squeue` also fails when it no longer knows the jobs, which means that they have ended.
        if process.returncode == 0 or "Invalid job id" in process.stderr:
            return set(process.stdout.split())
        return None


def parse_job_id(output: str) -> str | None:
    """Return the job id in the output of `sbatch`, which may also hold a site's banner.

    With `#SBATCH --parsable`, the id is on a line of its own, as `123` or `123;cluster`.
    """
    ids = re.findall(r"Submitted batch job (\d+)", output) or re.findall(r"(?m)^(\d+)(?:;\S+)?\s*$", output)
    return ids[-1] if ids else None


def _setting(name: str) -> Any:
    """Return a SLURM setting from Dask's jobqueue.yaml, or None."""
    return dask.config.get(f"jobqueue.slurm.{name}", None)


def _run_command(*command: str) -> subprocess.CompletedProcess[str]:
    """Run a SLURM command. If it is missing or takes over two minutes, return that as its failure."""
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, check=False)
    except OSError as error:
        return subprocess.CompletedProcess(command, returncode=127, stdout="", stderr=str(error))
    except subprocess.TimeoutExpired:
        message = "it did not answer within two minutes"
        return subprocess.CompletedProcess(command, returncode=124, stdout="", stderr=message)
