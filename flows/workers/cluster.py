"""Spread a batch over several machines with Dask, which needs the `dask` extra."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal, UsageError
from vlm_rescore.storage.concurrency import catch_refusal_within

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_SLURM_JOBS = 4


class Cluster:
    """A connection to a Dask scheduler. If its workers are SLURM jobs, Dask's jobqueue.yaml configures them."""

    size = 400
    """How many pieces of work are kept queued. The number of workers is not known, since they come and go."""

    def __init__(self, address: str, slurm_jobs: int | None, timeout: float) -> None:
        """Connect to the Dask scheduler at `address` or, if that is `slurm`, start one whose workers are SLURM jobs.

        `slurm_jobs` is the number of those jobs, and `timeout` is the number of seconds that one item may take.
        """
        if not importlib.util.find_spec("dask_jobqueue"):
            raise UsageError("--dask needs the `dask` extra. Install vlm-rescore[dask].")
        from distributed import Client

        from vlm_rescore.flows.workers.slurm import SETTINGS, SlurmJobs

        self._timeout = timeout
        self._futures: list[Future[Any]] = []
        self._failure: Failure | None = None
        """Why no more SLURM jobs can be started, once that is so."""
        with contextlib.ExitStack() as stack:
            try:
                scheduler: Any = address
                if address == "slurm":
                    slurm = stack.enter_context(contextlib.closing(SlurmJobs(on_failure=self._fail_all)))
                    slurm.keep_running(slurm_jobs or DEFAULT_SLURM_JOBS)
                    scheduler = slurm.cluster
                client = stack.enter_context(Client(scheduler, set_as_default=False))  # type: ignore[no-untyped-call]
            except (OSError, ValueError, RuntimeError) as error:
                remedy = f"Check the address or, for SLURM, {SETTINGS}"
                raise Failure(Cause.NO_DASK_CLUSTER, address, " ".join(str(error).split()), remedy) from None
            self._client: Any = client
            self._stack = stack.pop_all()  # Nothing failed, so all stays open until `close`.

    def submit(self, action: Callable[[T], R], item: T) -> Future[R | Refusal]:
        """Call `action(item)` on a worker, and return a future of its result.

        Dask's own executor is not used, because it logs a traceback for each future that is cancelled.
        """
        future: Future[R | Refusal] = Future()

        def copy_result(dask_future: Any) -> None:
            with contextlib.suppress(InvalidStateError):  # `_fail_all` has already given it a result.
                try:
                    future.set_result(dask_future.result())
                except Exception as error:
                    future.set_exception(error)
                except asyncio.CancelledError:  # This is not an `Exception`, so the pool would not catch it.
                    future.set_exception(RuntimeError("it was cancelled"))
            dask_future.release()  # The worker can now free its copy of the result.

        self._futures.append(future)
        # The work reads and writes files, so Dask must not reuse the result of an equal call.
        dask_future = self._client.submit(catch_refusal_within, self._timeout, action, item, pure=False)
        dask_future.add_done_callback(copy_result)
        if self._failure:  # No worker will come to do this work.
            self._fail_all(self._failure)
        return future

    def _fail_all(self, failure: Failure) -> None:
        """Make `failure` the result of all the work that is pending or is submitted later."""
        self._failure = failure
        while self._futures:
            # The future may already have a result, and another thread may have emptied the list.
            with contextlib.suppress(InvalidStateError, IndexError):
                self._futures.pop().set_result(failure)

    def close(self) -> None:
        """Disconnect from the scheduler, and cancel any SLURM jobs."""
        self._stack.close()
