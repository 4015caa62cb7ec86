"""Running a batch's steps as Prefect tasks, with logs, progress and the plan in the UI."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from vlm_rescore.errors import Refusal
from vlm_rescore.flows.runner import Runner, answer_of, lost
from vlm_rescore.flows.workers.cluster import DaskPool
from vlm_rescore.flows.workers.process import attempt
from vlm_rescore.records import Outcome
from vlm_rescore.reports import artifacts

T = TypeVar("T")
R = TypeVar("R")

RESULTS_PER_TASK = 25
"""A task costs up to a quarter of a second, and a result less than half of that."""
_PROGRESS_SECONDS = 2


# The work is passed as one callable, so that Prefect neither walks nor hashes its arguments. Freshness lives in the
# store, and retries are made for each file operation, where it is known whether an error is of a kind that passes.
@task(task_run_name="{title}", cache_policy=NO_CACHE, persist_result=False)
def step(title: str, action: Callable[[], Any]) -> Any:
    return action()


class PrefectRunner(Runner):
    _progress: tuple[UUID, float] | None = None

    def step(self, title: str, action: Callable[[], R]) -> R:
        answer: R = step.with_options(name=title.split()[0].lower())(title, action)
        return answer

    def spread(self, title: str, action: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R | Refusal]]:
        if not items:
            return
        on_dask = isinstance(self.pool, DaskPool) and not self.watcher.owns_server
        size = min(RESULTS_PER_TASK, len(items) // (16 if on_dask else 4) + 1)
        named, submitted = step.with_options(name=title.split()[0].lower()), []
        with self._task_runner(on_dask) as tasks:
            for start in range(0, len(items), size):
                chunk = items[start : start + size]
                which = chunk[0] if size == 1 else f"{start + 1} to {start + len(chunk)} of {len(items)}"
                if on_dask:
                    work = partial(_do_here, action, chunk)
                else:  # the pool shares out single items, so no worker idles at the end of a chunk
                    work = partial(_wait_for, [self.pool.submit(action, item) for item in chunk], chunk)
                submitted.append((chunk, tasks.submit(named, {"title": f"{title}: {which}", "action": work})))
            for chunk, future in submitted:
                try:
                    answers = future.result()
                except Exception as error:  # Dask gave up on it
                    answers = [lost(item, error) for item in chunk]
                yield from zip(chunk, answers, strict=True)

    def _task_runner(self, on_dask: bool) -> TaskRunner[Any]:
        if on_dask and isinstance(self.pool, DaskPool):
            from prefect_dask import DaskTaskRunner

            return DaskTaskRunner(address=self.pool.client.scheduler.address)
        return ThreadPoolTaskRunner(max_workers=2)

    def say(self, message: str) -> None:
        get_run_logger().info("%s", message)
        super().say(message)

    def planned(self, outcomes: Sequence[Outcome]) -> None:
        create_markdown_artifact(artifacts.plan(outcomes), key="plan", description="What this batch set out to do")

    def advance(self, done: int, total: int) -> None:
        super().advance(done, total)
        if self._progress and done < total and time.monotonic() < self._progress[1] + _PROGRESS_SECONDS:
            return
        get_run_logger().info("Done %d of %d", done, total)
        if self._progress:
            artifact = self._progress[0]
            update_progress_artifact(artifact, 100 * done / total)
        else:
            artifact = create_progress_artifact(100 * done / total, key="progress", description="Results done")  # type: ignore[assignment]
        self._progress = artifact, time.monotonic()


def _do_here(action: Callable[[T], R], items: Sequence[T]) -> list[R | Refusal]:
    return [attempt(action, item) for item in items]


def _wait_for(futures: Sequence[Any], items: Sequence[object]) -> list[Any]:
    return list(map(answer_of, futures, items))
