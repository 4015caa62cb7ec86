"""The Prefect flows, which the deployments and the command line both run. Users rely on their names and parameters.

This module must not postpone its annotations, because Prefect cannot resolve those of a wrapped function from text.
"""

from typing import Any

from prefect import State, flow
from prefect.task_runners import ThreadPoolTaskRunner

from vlm_rescore.flows import pipeline, recovery
from vlm_rescore.flows import prefect_ui as ui
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters, TryOneParameters
from vlm_rescore.flows.prefect_runner import THREADS, PrefectRunner

_OPTIONS: dict[str, Any] = {
    "persist_result": False,
    "task_runner": ThreadPoolTaskRunner(THREADS),
    "on_crashed": [recovery.clean_up],
    "on_failure": [recovery.clean_up],
    "on_cancellation": [recovery.clean_up],
}


@flow(name="rescore", flow_run_name=ui.flow_run_namer("Rescore"), **_OPTIONS)
@ui.managed_flow
def rescore(parameters: RunParameters) -> State[Any]:
    """Find every result under the runs roots, and rescore those that changed."""
    result = pipeline.rescore(parameters, PrefectRunner, ui.report_archive(parameters), ui.first_try_batch())
    return ui.publish_and_finish(result, parameters)


@flow(name="rescore", flow_run_name=ui.flow_run_namer("Rescore"), **_OPTIONS)
def try_one(parameters: TryOneParameters) -> State[Any]:
    """Rescore one run. This differs from `rescore` only in its form, which requires the run's name."""
    return rescore.fn(parameters)


@flow(name="backfill", flow_run_name=ui.flow_run_namer("Backfill"), **_OPTIONS)
@ui.managed_flow
def backfill(parameters: BackfillParameters) -> State[Any]:
    """Write image_transform.json from each run's config."""
    return ui.publish_and_finish(pipeline.backfill(parameters, PrefectRunner), parameters)


@flow(name="build-metadata", flow_run_name=ui.flow_run_namer("Build metadata"), **_OPTIONS)
@ui.managed_flow
def build_metadata(parameters: MetadataParameters) -> State[Any]:
    """Add image sizes and pixel boxes to the harness's metadata."""
    return ui.publish_and_finish(pipeline.build_metadata(parameters, PrefectRunner), parameters)
