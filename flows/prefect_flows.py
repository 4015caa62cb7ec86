"""The Prefect flows, which the deployments and the command line both call. Their names and parameters are a promise.

Prefect cannot resolve a wrapped function's annotations from text, so this module must not postpone them.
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


@flow(name="rescore", flow_run_name=ui.run_name("Rescore"), **_OPTIONS)
@ui.concluded
def rescore(parameters: RunParameters) -> State[Any]:
    """Find every result under the runs roots, and rescore those that changed."""
    result = pipeline.rescore(parameters, PrefectRunner, ui.archive(parameters), ui.first_try())
    return ui.conclude(result, parameters)


@flow(name="rescore", flow_run_name=ui.run_name("Rescore"), **_OPTIONS)
def try_one(parameters: TryOneParameters) -> State[Any]:
    """Rescore one run. It differs from `rescore` only in its form, which requires the run's name."""
    return rescore.fn(parameters)


@flow(name="backfill", flow_run_name=ui.run_name("Backfill"), **_OPTIONS)
@ui.concluded
def backfill(parameters: BackfillParameters) -> State[Any]:
    """Write image_transform.json from each run's config."""
    return ui.conclude(pipeline.backfill(parameters, PrefectRunner), parameters)


@flow(name="build-metadata", flow_run_name=ui.run_name("Build metadata"), **_OPTIONS)
@ui.concluded
def build_metadata(parameters: MetadataParameters) -> State[Any]:
    """Add image sizes and pixel boxes to the harness's metadata."""
    return ui.conclude(pipeline.build_metadata(parameters, PrefectRunner), parameters)
