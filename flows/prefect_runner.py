"""Run the pipeline's steps as named Prefect tasks.

The tasks cache nothing, because Prefect's cache keys ignore the content of files; the store knows what is current. They
are not retried either, because only a file operation knows whether its error is transient, and it retries itself. A
task gets its work as a closure, so that Prefect does not traverse large inputs, and its upstream tasks as `wait_for`.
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
from vlm_rescore.flows.form_messages import in_one_line, with_form_titles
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
"""Results are grouped, because the overhead of a task is more than the cost of scoring a small result."""


@task(task_run_name="{title}", cache_policy=NO_CACHE, persist_result=False)
def _task(title: str, work: Callable[[], State[Any]]) -> State[Any]:
    """Call `work`, and end in the state that it returns. Prefect uses `title` to name the task run."""
    try:
        return work()
    except CancelledError:  # The pool was closed while the task was waiting for it.
        return Cancelled(message="Its flow run was stopped.")


class PrefectRunner(Runner):
    """A runner that makes each step a Prefect task, so that the UI shows the steps and their dependencies."""

    def __init__(self, pool: Pool, parameters: BaseModel) -> None:
        super().__init__(pool, parameters)
        self._in_form_words = partial(with_form_titles, parameters=parameters)
        """Rewords a message to name the fields of Prefect's form in place of command-line flags."""
        self._producers: list[tuple[object, list[PrefectFuture[Any]]]] = []
        """The result of each step so far, with the tasks that produced it. This gives the edges of the graph."""

    def run(self, step: Step[P, R], *inputs: P.args, **options: P.kwargs) -> R:
        """Run a step as a task, and return its result."""
        return self.start(step, *inputs, **options)()

    def start(self, step: Step[P, R], *inputs: P.args, **options: P.kwargs) -> Callable[[], R]:
        """Submit a step as a task, and return a function that waits for its result."""

        def work() -> State[Any]:
            try:
                result = self.pool.call(partial(step.action, *inputs, **options))
            except Refusal as refusal:  # A refusal is shown as its message, without a traceback.
                message_for_form = self._in_form_words(in_one_line(refusal))
                get_run_logger().error("%s", message_for_form)
                return Failed(message=message_for_form, data=refusal)
            if message := self._in_form_words(step.describe_output(result)):
                get_run_logger().info("%s", message)
            return Completed(message=message or None, data=result)

        future = self._submit(step.name, step.title, work, inputs)

        def wait() -> R:
            result: R = future.result()
            self._producers.append((result, [future]))  # A step that takes this result is shown downstream of the task.
            return result

        return wait

    def rescore(self, plan: Plan, score: ScoreJobs) -> list[ResultOutcome]:
        """Score the plan's jobs in tasks of a few results each, and return their outcomes.

        Only a few tasks are submitted at a time, so that a task's duration shows its work and not its wait for a
        worker.
        """
        names = ShortNames(outcome.run for outcome in (*plan.outcomes, *plan.stored.previous.values()))
        progress = prefect_ui.ProgressArtifacts(plan, names)
        jobs_per_task = min(RESULTS_PER_TASK, len(plan.jobs) // 8 + 1)  # A small batch is spread over up to 8 tasks.
        # There is one more task than there are workers, but always fewer than Prefect has threads to run them.
        max_running = min(THREADS - 1, self.pool.size + 1)
        futures: list[PrefectFuture[Any]] = []
        running: deque[PrefectFuture[Any]] = deque()
        outcomes: list[ResultOutcome] = []

        def wait_for_oldest() -> None:
            outcomes.extend(_outcomes_of(running.popleft()))
            progress.update(len(outcomes))

        jobs_submitted = 0
        for jobs in in_whole_folders(plan.jobs, jobs_per_task):
            if len(running) == max_running:
                wait_for_oldest()
            if len(jobs) == 1:
                title = _title(jobs[0].outcome, names)
            else:
                title = f"{jobs_submitted + 1} to {jobs_submitted + len(jobs)} of {len(plan.jobs)}"
            jobs_submitted += len(jobs)
            work = partial(_rescore_jobs, score, jobs, names, self._in_form_words)
            futures.append(self._submit("rescore", f"Rescore {title}", work, inputs=[plan]))
            running.append(futures[-1])
        while running:
            wait_for_oldest()
        self._producers.append((outcomes, futures))  # The step that takes the outcomes is shown downstream of these.
        return outcomes

    def _submit(
        self, name: str, title: str, work: Callable[[], State[Any]], inputs: Sequence[object]
    ) -> PrefectFuture[Any]:
        """Submit `work` as a task that is downstream of the tasks that produced its `inputs`, even if they failed."""
        upstream: list[Any] = []
        for result, futures in self._producers:
            if any(result is step_input for step_input in inputs):
                upstream += map(allow_failure, futures)
        return _task.with_options(name=name).submit(title, work, return_state=False, wait_for=upstream)


def _title(outcome: ResultOutcome, names: ShortNames) -> str:
    """Return a result's short name for the UI."""
    return f"{names.of_run(outcome.run)} ({outcome.dataset or outcome.benchmark})"


def _rescore_jobs(score: ScoreJobs, jobs: Sequence[Job], names: ShortNames, reword: Callable[[str], str]) -> State[Any]:
    """Score some jobs, log their problems, and return a Prefect state that holds their outcomes.

    If any result is blocked or failed, the state is Failed and its message describes the first. `reword` makes a remedy
    name the fields of Prefect's form in place of command-line flags.
    """
    outcomes, logger = score(jobs), get_run_logger()
    for outcome in outcomes:
        if problem := outcome.problem:
            level = logging.ERROR if outcome.is_blocked_or_failed else logging.WARNING
            title = _title(outcome, names)
            logger.log(level, "%s is %s: %s\nRemedy: %s", title, outcome.state, problem, reword(problem.remedy))
    stopped = [outcome for outcome in outcomes if outcome.is_blocked_or_failed]
    if not stopped:
        return Completed(data=outcomes)
    first = stopped[0]
    more = f"The log lists {len(stopped) - 1:,} more." if len(stopped) > 1 else ""
    remedy = reword(first.problem.remedy) if first.problem else ""
    message = joined(f"{_title(first, names)} is {first.state}: {first.reason}.", remedy, more)
    return Failed(message=message, data=ResultsStopped(message, outcomes))


def _outcomes_of(future: PrefectFuture[Any]) -> list[ResultOutcome]:
    """Wait for a rescoring task, and return its outcomes even if the task ended Failed."""
    try:
        return list(future.result())
    except ResultsStopped as stopped:
        return cast(list[ResultOutcome], stopped.result)
