"""Running a batch's steps without Prefect. `prefect_runner` runs the same steps as tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from typing import Self, TypeVar

from vlm_rescore.errors import Failure, Refusal
from vlm_rescore.flows.workers.cluster import DaskPool
from vlm_rescore.flows.workers.processes import RERUN, InProcess, Pool, Processes, cores
from vlm_rescore.records import Batch, Outcome

T = TypeVar("T")
R = TypeVar("R")


class Watcher:
    """Whoever started a batch and wants to follow it."""

    batch: Batch | None = None
    error: Exception | None = None
    """What kept the batch from running at all."""
    owns_server = False
    """Whether the Prefect server is an embedded one, which other machines cannot reach."""

    def say(self, message: str) -> None: ...

    def advance(self, done: int, total: int) -> None: ...


class Runner:
    def __init__(self, watcher: Watcher, workers: int | None = None, dask: str | None = None) -> None:
        self.watcher, self._workers, self._dask = watcher, workers, dask
        self.pool: Pool = InProcess()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.close()

    def hire(self, jobs: int) -> None:
        """Start as many workers as `jobs` pieces of work can use."""
        size = min(self._workers or cores(), jobs)
        if self._dask and jobs:
            self.pool = DaskPool(self._dask, self._workers)
        elif size > 1 and jobs > 2:
            self.pool = Processes(size)

    def step(self, title: str, action: Callable[[], R]) -> R:
        return action()

    def spread(self, title: str, action: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R | Refusal]]:
        """Do `action` to each item on the workers, and give the answers as they come."""
        pending = {self.pool.submit(action, item): item for item in items}
        for future in as_completed(pending):
            yield pending[future], answer_of(future, pending[future])

    def say(self, message: str) -> None:
        self.watcher.say(message)

    def planned(self, outcomes: Sequence[Outcome]) -> None: ...

    def advance(self, done: int, total: int) -> None:
        self.watcher.advance(done, total)


def answer_of(future: Future[R | Refusal], item: object) -> R | Refusal:
    try:
        return future.result()
    except Exception as error:  # Dask gave up on it
        return lost(item, error)


def lost(item: object, error: BaseException) -> Failure:
    return Failure("worker died", item, f"{type(error).__name__}: {str(error)[:300]}", RERUN)
