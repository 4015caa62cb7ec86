"""The Prefect flows, which the deployments and the command line both call."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from prefect import State, flow, get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.states import Completed, Failed

from vlm_rescore.analysis.comparison import of_batch
from vlm_rescore.errors import Refusal, UsageError
from vlm_rescore.flows.batches import backfill_batch, metadata_batch, run_batch, store_of
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.flows.prefect_runner import PrefectRunner
from vlm_rescore.flows.runner import Watcher
from vlm_rescore.records import Batch
from vlm_rescore.reports import artifacts, summary

WATCHER: ContextVar[Watcher] = ContextVar("watcher")
"""How the command line follows a flow, whose parameters and result must be fit for a server to keep."""


def _named(kind: str) -> Callable[[], str]:
    def name() -> str:
        given = runtime.flow_run.parameters["parameters"]
        given = given if isinstance(given, dict) else given.model_dump()
        only = f" {given['try_one']}" if given.get("try_one") else ""
        return f"{kind}{only}{' (dry run)' if given.get('dry_run') else ''}, {datetime.now():%Y-%m-%d %H:%M}"

    return name


@flow(name="rescore", flow_run_name=_named("Rescore"), persist_result=False)
def rescore(parameters: RunParameters) -> State[Any]:
    """Find every result under the runs roots, and rescore those that changed."""

    def work(runner: PrefectRunner) -> Batch:
        batch = run_batch(parameters, runner)
        if not batch.dry_run and (changes := artifacts.largest_changes(of_batch(store_of(parameters), batch))):
            create_markdown_artifact(changes, key="largest-changes", description="The figures that moved most")
        return batch

    return _conclude(work, parameters.workers, parameters.dask)


@flow(name="backfill", flow_run_name=_named("Backfill"), persist_result=False)
def backfill(parameters: BackfillParameters) -> State[Any]:
    """Write image_transform.json from each run's config."""
    return _conclude(lambda runner: backfill_batch(parameters, runner))


@flow(name="build-metadata", flow_run_name=_named("Build metadata"), persist_result=False)
def build_metadata(parameters: MetadataParameters) -> State[Any]:
    """Add image sizes and pixel boxes to the harness's metadata."""
    return _conclude(lambda runner: metadata_batch(parameters, runner))


def _conclude(
    work: Callable[[PrefectRunner], Batch], workers: int | None = None, dask: str | None = None
) -> State[Any]:
    """Do all that can be done, tell the UI, and only then end Failed if anything was not, so that an alert can fire."""
    watcher, logger = WATCHER.get(Watcher()), get_run_logger()
    try:
        with PrefectRunner(watcher, workers, dask) as runner:
            batch = watcher.batch = work(runner)
    except (Refusal, UsageError) as error:
        watcher.error = error
        return Failed(message=str(error))
    for line in batch.done[-20:]:
        logger.info("%s", line)
    for notice in batch.notices[:100]:
        logger.warning("%s", notice)
    for key, (description, text) in artifacts.conclusions(batch).items():
        create_markdown_artifact(text, key=key, description=description)
    headline = summary.headline(batch)
    logger.log(logging.INFO if batch.ok else logging.ERROR, "%s", headline)
    return Completed(message=headline) if batch.ok else Failed(message=headline)
