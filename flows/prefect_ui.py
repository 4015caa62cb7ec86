"""What a flow run leaves in the Prefect UI: its name, progress, artifacts and final state."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from prefect import State, get_client, get_run_logger, runtime
from prefect.artifacts import (
    create_link_artifact,
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId
from prefect.client.schemas.objects import Artifact
from prefect.events import emit_event
from prefect.states import Completed, Failed
from pydantic import BaseModel

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal, ResultsStopped
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.flows import liveness, recovery
from vlm_rescore.flows.parameters import RunParameters, in_form_words, in_one_line
from vlm_rescore.reports import artifacts
from vlm_rescore.reports.summary import terminal
from vlm_rescore.reports.summary.build import summarize
from vlm_rescore.reports.summary.model import Summary
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.tasks.announce import mark_announced
from vlm_rescore.tasks.plan import Plan

P = TypeVar("P", bound=BaseModel)

_PROGRESS_SECONDS = 2

_FIRST_TRY_LABEL = "vlm-rescore/first-batch"
_SUMMARY_KEYS = {"summary", "details", "report"}
_ARTIFACT_PAGE = "../../artifacts/artifact"
"""Relative to a flow run's page or an artifact's, so that a link stays in whichever of Prefect's two UIs is open."""
SUMMARY_EVENT = "vlm-rescore.summary"
_caller_announces = ContextVar("caller_announces", default=False)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Prefect repeats an expected failure, with a traceback or a dump of its state. We have logged it in words."""
    is_refusal = record.exc_info and isinstance(record.exc_info[1], Refusal)
    return not (is_refusal or str(record.msg).startswith("Task run failed with state"))


for _name in ("flow_runs", "task_runs", "engine"):
    logging.getLogger(f"prefect.{_name}").addFilter(_is_worth_logging)


def run_name(kind: str) -> Callable[[], str]:
    def name() -> str:
        given = runtime.flow_run.parameters["parameters"]
        given = given if isinstance(given, dict) else given.model_dump()
        only = f" {given['try_one'].strip()}" if (given.get("try_one") or "").strip() else ""
        return f"{kind}{only}{' (dry run)' if given.get('dry_run') else ''}, {datetime.now():%Y-%m-%d %H:%M}"

    return name


def concluded(body: Callable[[P], State[Any]]) -> Callable[[P], State[Any]]:
    """A flow that is refused ends Failed in the refusal's words. One whose process dies is found out."""

    @functools.wraps(body)
    def run(parameters: P) -> State[Any]:
        recovery.watch_this_run()
        _tag(parameters)
        _delete([artifact for artifact in _earlier_artifacts() if artifact.key not in _SUMMARY_KEYS])
        try:
            return body(parameters)
        except Refusal as refusal:
            message = in_form_words(in_one_line(refusal), parameters)
            if not first_try():  # whose summary has news that this one lacks
                _delete(_earlier_artifacts())
                create_markdown_artifact(artifacts.of_refusal(message), key="summary")
            _emit(f"Failed. {message}", ok=False)
            return Failed(message=message, data=refusal)

    return run


@contextlib.contextmanager
def announced_by_the_caller() -> Iterator[None]:
    """Leave it to the caller to mark a batch as announced, since the server may be a temporary one that nobody sees."""
    token = _caller_announces.set(True)
    try:
        yield
    finally:
        _caller_announces.reset(token)


def first_try() -> str | None:
    """Return, if this flow run is being retried, the batch of the first try that published a summary."""
    if runtime.flow_run.run_count <= 1:
        return None
    with get_client(sync_client=True) as client:
        batch_id = client.read_flow_run(UUID(runtime.flow_run.id)).labels.get(_FIRST_TRY_LABEL)
    return str(batch_id) if batch_id else None


def _tag(parameters: BaseModel) -> None:
    """Tag the flow run by what its parameters make it do."""
    given = parameters.model_dump()
    kinds = {"try-one" if given.get("try_one") else runtime.flow_run.flow_name or "rescore"}
    kinds |= {"dry-run"} if given.get("dry_run") else set()
    with get_client(sync_client=True) as client:
        client.update_flow_run(UUID(runtime.flow_run.id), tags=sorted(kinds.union(runtime.flow_run.tags)))


def _earlier_artifacts() -> list[Artifact]:
    """Return what earlier tries of this flow run left, which may no longer hold."""
    if runtime.flow_run.run_count <= 1:
        return []
    of_this_run = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[UUID(runtime.flow_run.id)]))
    with get_client(sync_client=True) as client:
        return client.read_artifacts(artifact_filter=of_this_run)


def _delete(outdated: Sequence[Artifact]) -> None:
    for artifact in outdated:
        with get_client(sync_client=True) as client:
            client.delete_artifact(artifact.id)


def archive(parameters: RunParameters) -> Location | None:
    """Where each night's report is kept: with the server that serves it, if that is ours."""
    if folder := os.environ.get(liveness.SERVED_FROM):
        return locate(folder)
    return parameters.store_location() if parameters.runs_root else None


class Rescoring:
    """The plan, and then the share of it that is done."""

    def __init__(self, plan: Plan, names: ShortNames) -> None:
        self._total, self._shown_at = len(plan.jobs), time.monotonic()
        if not plan.batch.dry_run:  # whose plan is its result
            _publish_plan(plan.outcomes, names)
        if plan.jobs:
            self._artifact: Any = create_progress_artifact(0, key="progress", description="Results done")

    def update(self, done: int) -> None:
        if done == self._total or time.monotonic() > self._shown_at + _PROGRESS_SECONDS:
            update_progress_artifact(self._artifact, 100 * done / self._total)
            self._shown_at = time.monotonic()


def conclude(result: BatchResult, parameters: BaseModel) -> State[Any]:
    """Publish the summary, and only then end Failed if anything was not done, so that an alert can fire."""
    logger, for_the_form = get_run_logger(), partial(in_form_words, parameters=parameters)
    for line in result.done[-20:]:
        logger.info("%s", line)
    for warning in result.warnings[:100]:
        logger.warning("%s", warning)
    for problem in result.problems:
        logger.error("%s\nRemedy: %s", problem, for_the_form(problem.remedy))
    summary = summarize(result)
    _publish(result, summary, for_the_form)
    if not _caller_announces.get():
        mark_announced(result)
    message = for_the_form(summary.in_one_line())
    if result.ok:
        return Completed(message=message, data=result)
    return Failed(message=message, data=ResultsStopped(message, result))


def _publish(result: BatchResult, summary: Summary, for_the_form: Callable[[str], str]) -> None:
    """An earlier try's summary is deleted only once this one, which repeats its news, is there."""
    replaced = [artifact for artifact in _earlier_artifacts() if artifact.key in _SUMMARY_KEYS]
    if not first_try():
        with get_client(sync_client=True) as client:
            client.update_flow_run_labels(UUID(runtime.flow_run.id), {_FIRST_TRY_LABEL: result.id})
    # With no host in them, the links work on whichever port a tunnel ends at.
    links = []
    if result.dry_run and result.store:
        links.append(("The plan", f"{_ARTIFACT_PAGE}/{_publish_plan(result.outcomes, summary.names)}"))
    if details := artifacts.of_details(summary, for_the_form):
        details_id = create_markdown_artifact(details, key="details", description="Everything, with full names")
        links.append(("All details, with full names", f"{_ARTIFACT_PAGE}/{details_id}"))
    if result.report and os.environ.get(liveness.SERVED_FROM):
        links.append(("The report", f"/reports/{result.id}.html"))
        create_link_artifact(links[-1][1], "Open this batch's report", key="report", description="The HTML report")
    elif result.report:
        path = create_markdown_artifact(
            artifacts.report_path(result.report), key="report", description="The HTML report"
        )
        links.append(("Where the report is", f"{_ARTIFACT_PAGE}/{path}"))
    create_markdown_artifact(artifacts.of_summary(summary, for_the_form, links), key="summary")
    _delete(replaced)
    _emit(terminal.render(summary), ok=result.ok)


def _publish_plan(outcomes: Sequence[ResultOutcome], names: ShortNames) -> object:
    return create_markdown_artifact(
        artifacts.plan(outcomes, names), key="plan", description="What this batch set out to do"
    )


def _emit(text: str, *, ok: bool) -> None:
    """Emit the summary as an event, which an automation can send on."""
    resource = {"prefect.resource.id": f"vlm-rescore.summary.{runtime.flow_run.id}"}
    emit_event(SUMMARY_EVENT, resource, payload={"text": text, "ok": ok})
