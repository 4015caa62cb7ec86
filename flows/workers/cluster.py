"""More than one machine, through Dask (extra `dask`)."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from vlm_rescore.errors import Failure, Refusal, UsageError
from vlm_rescore.flows.workers.process import attempt
from vlm_rescore.flows.workers.processes import ONE_THREAD

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_SLURM_JOBS = 4


@contextlib.contextmanager
def dask_client(address: str, jobs: int | None) -> Iterator[Any]:
    """A client of the scheduler at `address` or, for `slurm`, of a new cluster set up by Dask's jobqueue.yaml."""
    if not importlib.util.find_spec("prefect_dask"):
        raise UsageError("--dask needs the `dask` extra.")
    import dask.config
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    with contextlib.ExitStack() as stack:
        try:
            scheduler: Any = address
            if address == "slurm":
                prologue = dask.config.get("jobqueue.slurm.job-script-prologue", None) or []
                exports = [f"export {name}={value}" for name, value in ONE_THREAD.items()]
                scheduler = stack.enter_context(SLURMCluster(job_script_prologue=[*exports, *prologue]))
                scheduler.scale(jobs=jobs or DEFAULT_SLURM_JOBS)
            client = stack.enter_context(Client(scheduler, set_as_default=False))  # type: ignore[no-untyped-call]
        except (OSError, ValueError, RuntimeError) as error:
            remedy = "Check the address or, for SLURM, ~/.config/dask/jobqueue.yaml (see deployments/jobqueue.yaml)."
            raise Failure("no Dask cluster", address, " ".join(str(error).split()), remedy) from None
        yield client


class DaskPool:
    def __init__(self, address: str, jobs: int | None) -> None:
        self._stack = contextlib.ExitStack()
        self.client = self._stack.enter_context(dask_client(address, jobs))
        self._executor = self.client.get_executor(pure=False)

    def submit(self, action: Callable[[T], R], item: T) -> Future[R | Refusal]:
        future: Future[R | Refusal] = self._executor.submit(attempt, action, item)
        return future

    def close(self) -> None:
        self._stack.close()
