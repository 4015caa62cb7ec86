"""Run Dask workers as SLURM jobs.

dask-jobqueue writes the job script, but the jobs are submitted and watched here. Its own `scale` only logs a refused
`sbatch`, and does not replace a job that reached its time limit.
"""

from __future__ import annotations

import contextlib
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
        self._on_failure, self._closed, self._lock = on_failure, threading.Event(), threading.Lock()
        self._jobs: dict[str, _Job] = {}
        self._names, self._failed_starts = (f"vlm-rescore-{number}x" for number in itertools.count()), 0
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

    def keep_running(self, jobs: int) -> None:
        """Submit this many jobs, and replace each one that ends."""
        self._submit_jobs(jobs)
        threading.Thread(target=self._watch, args=[jobs], daemon=True).start()

    def close(self) -> None:
        """Cancel the jobs, and stop the scheduler."""
        self._closed.set()
        with self._lock:
            for job in self._jobs.values():
                _run_command("scancel", job.id)
        self.cluster.close()

    def _submit_jobs(self, jobs: int) -> None:
        """Submit jobs until there are `jobs` of them.

        A refused `sbatch` is an error only if there is no job at all, since a quota may allow fewer than were asked
        for.
        """
        while len(self._jobs) < jobs:
            name = next(self._names)
            with tempfile.NamedTemporaryFile("w", suffix=".sh") as script:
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

    def _watch(self, jobs: int) -> None:
        """Check every second for jobs that have ended, and replace them."""
        last_squeue = time.monotonic()
        while not self._closed.wait(1):
            with self._lock:
                if self._closed.is_set():
                    return
                queued = None
                if time.monotonic() > last_squeue + SQUEUE_SECONDS:
                    last_squeue, queued = time.monotonic(), self._queued_job_ids()
                try:
                    if self._drop_ended(queued):
                        self._submit_jobs(jobs)
                except Failure as failure:
                    self._on_failure(failure)
                    return

    def _drop_ended(self, queued: set[str] | None) -> bool:
        """Forget the jobs that have ended, and return whether there were any. `queued` is what `squeue` lists."""
        workers = [str(worker.name) for worker in list(self.cluster.scheduler.workers.values())]
        before = len(self._jobs)
        for name, job in list(self._jobs.items()):
            if any(worker.startswith(name) for worker in workers):
                job.connected, self._failed_starts = True, 0
            elif job.connected or (queued is not None and job.id not in queued):
                if not job.connected:
                    self._failed_starts += 1
                _run_command("scancel", self._jobs.pop(name).id)
        if self._failed_starts >= _MAX_FAILED_STARTS and not workers:
            detail = (
                f"{self._failed_starts} jobs in a row ended before a worker reached {self.cluster.scheduler_address}"
            )
            raise Failure(
                Cause.SLURM_JOBS_DO_NOT_START, "sbatch", detail, f"Read their slurm-*.out, and correct {SETTINGS}"
            )
        return len(self._jobs) < before

    def _queued_job_ids(self) -> set[str] | None:
        """Return the ids of our jobs that SLURM still has, or None if `squeue` fails."""
        process = _run_command(
            "squeue", "--noheader", "--format=%i", f"--jobs={','.join(job.id for job in self._jobs.values())}"
        )
        return set(process.stdout.split()) if not process.returncode or "Invalid job id" in process.stderr else None


def parse_job_id(output: str) -> str | None:
    """Return the job id in the output of `sbatch`, which may also hold a site's banner.

    With `#SBATCH --parsable`, the id is on a line of its own.
    """
    ids = re.findall(r"Submitted batch job (\d+)", output) or re.findall(r"(?m)^(\d+)(?:;\S+)?\s*$", output)
    return ids[-1] if ids else None


def _setting(name: str) -> Any:
    """Return a SLURM setting from Dask's jobqueue.yaml, or None."""
    return dask.config.get(f"jobqueue.slurm.{name}", None)


def _run_command(*command: str) -> subprocess.CompletedProcess[str]:
    """Run a SLURM command. If it is missing or takes over two minutes, return that as its failure."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        try:
            return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, check=False)
        except OSError as error:
            return subprocess.CompletedProcess(command, 127, "", str(error))
    return subprocess.CompletedProcess(command, 124, "", "it did not answer within two minutes")
