"""The pipeline's steps as named Prefect tasks.

They cache nothing: freshness lives in the store, because Prefect's cache keys ignore the content of files. They do not
retry: each file operation does, since only there is it known whether an error is transient. A task is given its work as
a closure, so that Prefect does not walk through the inputs, and its edges as `wait_for`.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, allow_failure, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.states import Cancelled, Completed, Failed
from pydantic import BaseModel

from vlm_rescore.core.errors import Refusal, ResultsStopped
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.flows import prefect_ui
from vlm_rescore.flows.parameters import in_form_words, in_one_line
from vlm_rescore.flows.pipeline import Runner, ScoreJobs
from vlm_rescore.flows.workers.pool import Pool
from vlm_rescore.reports.text import joined
from vlm_rescore.tasks.chunks import in_whole_folders
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.plan import Plan
from vlm_rescore.tasks.steps import Step

P = ParamSpec("P")
R = TypeVar("R")

THREADS = 256
RESULTS_PER_TASK = 25
"""A task costs more than a small result does."""


@task(task_run_name="{title}", cache_policy=NO_CACHE, persist_result=False)
def _task(title: str, work: Callable[[], State[Any]]) -> State[Any]:
    try:
        return work()
    except CancelledError:  # the pool was closed under it
        return Cancelled(message="Its flow run was stopped.")


class PrefectRunner(Runner):
    def __init__(self, pool: Pool, parameters: BaseModel) -> None:
        super().__init__(pool, parameters)
        self._in_form_words = partial(in_form_words, parameters=parameters)
        self._made_by: list[tuple[object, list[PrefectFuture[Any]]]] = []
        """Each answer so far, with the tasks that gave it."""

    def run(self, step: Step[P, R], *inputs: P.args, **options: P.kwargs) -> R:
        return self.start(step, *inputs, **options)()

    def start(self, step: Step[P, R], *inputs: P.args, **options: P.kwargs) -> Callable[[], R]:
        def work() -> State[Any]:
            try:
                answer = self.pool.call(partial(step.action, *inputs, **options))
            except Refusal as refusal:  # told in its own words, with no traceback
                why = self._in_form_words(in_one_line(refusal))
                get_run_logger().error("%s", why)
                return Failed(message=why, data=refusal)
            if message := self._in_form_words(step.said_of(answer)):
                get_run_logger().info("%s", message)
            return Completed(message=message or None, data=answer)

        future = self._submit(step.name, step.title, work, inputs)

        def wait() -> R:
            answer: R = future.result()
            self._made_by.append((answer, [future]))
            return answer

        return wait

    def rescore(self, plan: Plan, score: ScoreJobs) -> list[ResultOutcome]:
        """Few tasks run at once, so that each spans its work and not its wait for a worker."""
        names = ShortNames(outcome.run for outcome in (*plan.outcomes, *plan.stored.previous.values()))
        shown = prefect_ui.Rescoring(plan, names)
        size = min(RESULTS_PER_TASK, len(plan.jobs) // 8 + 1)  # a few results get a task each
        most_at_once = min(THREADS - 1, self.pool.size + 1)
        futures: list[PrefectFuture[Any]] = []
        running: deque[PrefectFuture[Any]] = deque()
        outcomes: list[ResultOutcome] = []

        def wait_for_the_oldest() -> None:
            outcomes.extend(_outcomes_of(running.popleft()))
            shown.update(len(outcomes))

        start = 0
        for jobs in in_whole_folders(plan.jobs, size):
            if len(running) == most_at_once:
                wait_for_the_oldest()
            title = (
                _title(jobs[0].outcome, names)
                if len(jobs) == 1
                else f"{start + 1} to {start + len(jobs)} of {len(plan.jobs)}"
            )
            start += len(jobs)
            futures.append(
                self._submit(
                    "rescore", f"Rescore {title}", partial(_rescored, score, jobs, names, self._in_form_words), [plan]
                )
            )
            running.append(futures[-1])
        while running:
            wait_for_the_oldest()
        self._made_by.append((outcomes, futures))
        return outcomes

    def _submit(
        self, name: str, title: str, work: Callable[[], State[Any]], inputs: Sequence[object]
    ) -> PrefectFuture[Any]:
        upstream: list[Any] = []
        for answer, futures in self._made_by:
            if any(answer is given for given in inputs):
                upstream += map(allow_failure, futures)
        return _task.with_options(name=name).submit(title, work, return_state=False, wait_for=upstream)


def _title(outcome: ResultOutcome, names: ShortNames) -> str:
    return f"{names.of_run(outcome.run)} ({outcome.dataset or outcome.benchmark})"


def _rescored(score: ScoreJobs, jobs: Sequence[Job], names: ShortNames, in_words: Callable[[str], str]) -> State[Any]:
    outcomes, logger = score(jobs), get_run_logger()
    for outcome in outcomes:
        if problem := outcome.problem:
            level = logging.ERROR if outcome.is_blocked_or_failed else logging.WARNING
            logger.log(
                level,
                "%s is %s: %s\nRemedy: %s",
                _title(outcome, names),
                outcome.state,
                problem,
                in_words(problem.remedy),
            )
    stopped = [outcome for outcome in outcomes if outcome.is_blocked_or_failed]
    if not stopped:
        return Completed(data=outcomes)
    first = stopped[0]
    more = f"The log lists {len(stopped) - 1:,} more." if len(stopped) > 1 else ""
    remedy = in_words(first.problem.remedy) if first.problem else ""
    headline = joined(f"{_title(first, names)} is {first.state}: {first.reason}.", remedy, more)
    return Failed(message=headline, data=ResultsStopped(headline, outcomes))


def _outcomes_of(future: PrefectFuture[Any]) -> list[ResultOutcome]:
    try:
        return list(future.result())
    except ResultsStopped as stopped:
        return cast(list[ResultOutcome], stopped.result)
