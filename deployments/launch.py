"""Run a flow for the command line or the Python API, either on a Prefect server or directly."""

from __future__ import annotations

import os
from typing import Literal

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal, ResultsStopped
from vlm_rescore.deployments.environment import NO_TELEMETRY, temporary_environment
from vlm_rescore.flows import pipeline
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.tasks.batch import log

FlowName = Literal["rescore", "backfill", "build_metadata"]


def launch(
    flow: FlowName, parameters: RunParameters | BackfillParameters | MetadataParameters, *, no_prefect: bool
) -> BatchResult:
    """Run a flow on the configured Prefect server or, if there is none, on a temporary one.

    The pipeline is called directly with `no_prefect`. A dry run or a trial of one run should answer quickly, so it too
    is run directly if no server is configured.
    """
    batch = parameters.batch()  # This refuses a wrong root before a server is started for nothing.
    is_dry_run_or_trial = batch.dry_run or batch.only
    if not no_prefect:
        from vlm_rescore.deployments import connection, server

        with temporary_environment(NO_TELEMETRY):
            url = connection.configured_url()
            if url or not is_dry_run_or_trial:
                # Prefect's own console log would repeat what we print.
                os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
                if not url:
                    log.info("Starting a temporary Prefect server. Use --no-prefect to run without one.")
                with connection.configured_server(url) if url else server.temporary_server():
                    return _run_with_prefect(flow, parameters)
    result: BatchResult = getattr(pipeline, flow)(parameters)
    return result


def _run_with_prefect(flow: FlowName, parameters: object) -> BatchResult:
    """Run the Prefect flow, and return its batch even if some results made the flow run fail."""
    from vlm_rescore.flows import prefect_flows, prefect_ui

    with prefect_ui.caller_announces():
        state = getattr(prefect_flows, flow)(parameters, return_state=True)
    result = state.result(raise_on_failure=False) if state.data is not None else None
    if isinstance(result, ResultsStopped):  # A flow run that left some work undone wraps its batch in this error.
        result = result.result
    if isinstance(result, BatchResult):
        return result
    if isinstance(result, Refusal):  # The whole batch was refused.
        raise result
    raise Failure(Cause.FLOW_BROKE_OFF, flow, str(state.message), "Run again, or use --no-prefect.")
