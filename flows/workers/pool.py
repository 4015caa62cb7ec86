"""The workers of a batch: one thread until there is enough to do, and then processes or a Dask cluster."""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal, timed_out
from vlm_rescore.flows.workers.processes import RERUN, Processes, cores
from vlm_rescore.storage.concurrency import catch_refusal, in_thread

T = TypeVar("T")
R = TypeVar("R")


class Executor(Protocol):
    """What a pool needs from a thread, a set of processes or a cluster."""

    size: int

    def submit(self, action: Callable[[T], R], item: T) -> Future[R | Refusal]: ...

    def close(self) -> None: ...


class Pool:
    """Runs functions on whichever workers have been started. Leaving its `with` block stops them."""

    def __init__(self, workers: int | None, dask: str | None, timeout: float) -> None:
        """Create a pool that runs its work on one thread until `start` is called.

        `workers` limits the number of local processes, or of jobs on SLURM. `dask` selects a Dask cluster in place of
        local processes, and `timeout` is the number of seconds that one item may take.
        """
        self._workers, self._dask, self._timeout = workers, dask, timeout
        self._closed: Future[None] = Future()
        """This is a future so that one wait can end either with a result or with the closing of the pool."""
        self._executor: Executor = _OneThread(self, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set_result(None)
        self._executor.close()

    @property
    def size(self) -> int:
        return self._executor.size

    def start(self, jobs: int) -> None:
        """Start as many workers as `jobs` pieces of work can use, unless workers have already been started."""
        size = min(self._workers or cores(), jobs)
        initial_executor = self._executor
        if not isinstance(initial_executor, _OneThread):
            return
        if self._dask and jobs:
            from vlm_rescore.flows.workers.cluster import Cluster

            self._executor = Cluster(self._dask, self._workers, self._timeout)
        elif size > 1 and jobs > 2:  # One or two jobs are not worth starting processes for.
            self._executor = Processes(size, self._timeout)
        else:
            return
        initial_executor.close()

    def map(self, action: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R | Refusal]]:
        """Yield each item with the result of `action` on it, or with a refusal, in the order in which they finish."""
        pending = {self._executor.submit(action, item): item for item in items}
        for future in self._as_completed(list(pending)):
            try:
                answer = future.result()
            except Refusal as refusal:
                answer = refusal
            except Exception as error:  # Dask has given up on the item.
                detail = f"{type(error).__name__}: {str(error)[:300]}"
                answer = Failure(Cause.WORKER_DIED, pending[future], detail, RERUN)
            yield pending[future], answer

    def call(self, action: Callable[[], R], timeout: float | None = None) -> R:
        """Run `action` on a thread, and return its result.

        As a read may be stuck, the wait ends with `CancelledError` if the pool closes, or `queue.Empty` on timeout.
        """
        future = in_thread(action)
        next(self._as_completed([future], timeout))  # This waits until it has finished.
        return future.result()

    def _as_completed(self, futures: list[Future[Any]], timeout: float | None = None) -> Iterator[Future[Any]]:
        """Yield the futures as they finish. Raise `CancelledError` if the pool closes, or `queue.Empty` on timeout."""
        done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        for future in (*futures, self._closed):
            future.add_done_callback(done.put)
        for _ in futures:
            future = done.get(timeout=timeout)
            if self._closed.done():
                raise CancelledError
            yield future


class _OneThread:
    """An executor for work that is too small to be worth starting a process."""

    size = 1

    def __init__(self, pool: Pool, timeout: float) -> None:
        self._pool, self._timeout, self._queue = pool, timeout, ThreadPoolExecutor(1)

    def submit(self, action: Callable[[T], R], item: T) -> Future[R | Refusal]:
        return self._queue.submit(self._call, action, item)

    def _call(self, action: Callable[[T], R], item: T) -> R | Refusal:
        """Return `action(item)`, or a refusal if it fails or takes too long."""
        try:
            return self._pool.call(partial(catch_refusal, action, item), self._timeout)
        except queue.Empty:  # This is how the pool reports a timeout.
            return timed_out(item, self._timeout)

    def close(self) -> None:
        self._queue.shutdown(wait=False, cancel_futures=True)
