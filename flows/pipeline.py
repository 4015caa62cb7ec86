"""The order of a batch's steps. A `Runner` calls them directly, and a `PrefectRunner` runs them as tasks."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import ParamSpec, TypeVar

from pydantic import BaseModel

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.flows.workers.pool import Pool
from vlm_rescore.storage.concurrency import in_thread
from vlm_rescore.storage.location import Location
from vlm_rescore.tasks import steps
from vlm_rescore.tasks.batch import log
from vlm_rescore.tasks.chunks import rescore_all
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.metrics_folders import MetricsFolders
from vlm_rescore.tasks.plan import Plan
from vlm_rescore.tasks.record import Progress
from vlm_rescore.tasks.steps import Step

P = ParamSpec("P")
R = TypeVar("R")
ScoreJobs = Callable[[Sequence[Job]], list[ResultOutcome]]


class Runner:
    """Runs the steps of a batch without Prefect."""

    def __init__(self, pool: Pool, parameters: BaseModel) -> None:
        self.pool, self.parameters = pool, parameters

    def run(self, step: Step[P, R], *inputs: P.args, **options: P.kwargs) -> R:
        """Run a step, and return its result."""
        return step.action(*inputs, **options)

    def start(self, step: Step[P, R], *inputs: P.args, **options: P.kwargs) -> Callable[[], R]:
        """Start a step in the background, and return a function that waits for its result."""
        return in_thread(partial(step.action, *inputs, **options)).result

    def rescore(self, plan: Plan, score: ScoreJobs) -> list[ResultOutcome]:
        """Score the plan's jobs with `score`, and return their outcomes."""
        return score(plan.jobs)


def rescore(
    parameters: RunParameters,
    runner_type: type[Runner] = Runner,
    archive: Location | None = None,
    first_try: str | None = None,
) -> BatchResult:
    """Run a batch: find the results, score those that changed, store the scores, and write the report if asked to.

    Missing image transform files and dataset metadata are written before the scoring. The caller then publishes the
    batch's summary, and calls `mark_announced`. `archive` is where a copy of the report is kept. `first_try` is the id
    of an earlier attempt, whose summary this batch's will replace.
    """
    batch, store = parameters.batch(), parameters.store_location()
    with Pool(parameters.workers, parameters.dask, batch.timeout) as pool:
        runner = runner_type(pool, parameters)
        stored = runner.run(steps.OPEN_STORE, batch, store)
        discovery = runner.run(steps.DISCOVER, batch, stored, pool)
        log.info(steps.DISCOVER.describe_output(discovery))
        # This step gives each dump of a checkpoint the decoding that is inferred for its training run.
        if discovery.has_checkpoints:
            discovery = runner.run(steps.JUDGE, batch, stored, discovery, pool)
        initial_plan = runner.run(steps.PLAN, batch, stored, discovery)
        with Progress(initial_plan) as progress:
            pool.start(len(initial_plan.to_score))
            if pool.size > 1:
                # The summary needs SciPy. Importing it now, while this process waits for the workers, shortens the end.
                in_thread(partial(importlib.import_module, "scipy.special"))
            wait_for_transforms = runner.start(steps.BACKFILL, initial_plan)
            metadata = runner.run(steps.BUILD_METADATA, initial_plan, pool)
            final_plan = runner.run(steps.MAKE_JOBS, initial_plan, metadata, wait_for_transforms())
            pool.start(len(final_plan.to_score))  # New metadata may have added results to score.
            folders = MetricsFolders(final_plan)
            outcomes = runner.rescore(
                final_plan, lambda jobs: rescore_all(jobs, len(final_plan.jobs), pool, progress, folders)
            )
            result = runner.run(steps.RECORD, final_plan, outcomes, progress, folders, first_try)
        if parameters.report:
            result = runner.run(steps.REPORT, result, store, archive)
    return result


def backfill(parameters: BackfillParameters, runner_type: type[Runner] = Runner) -> BatchResult:
    """Write the missing transform files, and score nothing."""
    batch = parameters.batch()
    with Pool(workers=1, dask=None, timeout=batch.timeout) as pool:
        runner = runner_type(pool, parameters)
        discovery = runner.run(steps.DISCOVER, batch)
        return runner.run(steps.BACKFILL_ONLY, batch, discovery, parameters.datasets)


def build_metadata(parameters: MetadataParameters, runner_type: type[Runner] = Runner) -> BatchResult:
    """Build version 2 of each dataset's metadata, as `metadata-full-<suffix>.json`, and score nothing."""
    batch = parameters.batch()
    with Pool(workers=1, dask=None, timeout=batch.timeout) as pool:
        return runner_type(pool, parameters).run(steps.METADATA_ONLY, batch, parameters.datasets, parameters.suffix)
