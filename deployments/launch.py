"""Running a flow from the command line or from Python: on a Prefect server, or directly."""

from __future__ import annotations

import os
from typing import Literal

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal, ResultsStopped
from vlm_rescore.flows import pipeline
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.tasks.batch import log

FlowName = Literal["rescore", "backfill", "build_metadata"]


def launch(
    flow: FlowName, parameters: RunParameters | BackfillParameters | MetadataParameters, *, no_prefect: bool
) -> BatchResult:
    """On the configured server if there is one. Else on a throwaway one, unless a quick answer is the point."""
    batch = parameters.batch()  # a wrong root is refused before a server is started for nothing
    if not no_prefect:
        from vlm_rescore.deployments import server

        url = server.configured_url()
        if url or not (batch.dry_run or batch.only):
            os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # we say it better, and once
            if not url:
                log.info("Starting an embedded Prefect server (--no-prefect does without).")
            with server.configured_server(url) if url else server.throwaway_server():
                return _as_flow_run(flow, parameters)
    result: BatchResult = getattr(pipeline, flow)(parameters)
    return result


def _as_flow_run(flow: FlowName, parameters: object) -> BatchResult:
    from vlm_rescore.flows import prefect_flows, prefect_ui

    with prefect_ui.announced_by_the_caller():
        state = getattr(prefect_flows, flow)(parameters, return_state=True)
    answer = state.result(raise_on_failure=False) if state.data is not None else None
    answer = answer.result if isinstance(answer, ResultsStopped) else answer
    if isinstance(answer, BatchResult):
        return answer
    remedy = "Run again, or use --no-prefect."
    raise answer if isinstance(answer, Refusal) else Failure(Cause.FLOW_BROKE_OFF, flow, str(state.message), remedy)
