"""What a flow run shows in the Prefect UI: its name, tags, progress, artifacts and final state."""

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
from vlm_rescore.flows.form_messages import in_one_line, with_form_titles
from vlm_rescore.flows.parameters import RunParameters
from vlm_rescore.reports import artifacts
from vlm_rescore.reports.summary import terminal
from vlm_rescore.reports.summary.build import summarize
from vlm_rescore.reports.summary.model import Summary
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.tasks.announce import mark_announced
from vlm_rescore.tasks.plan import Plan

P = TypeVar("P", bound=BaseModel)

_PROGRESS_SECONDS = 2
_MAX_LOGGED_ACTIONS = 20
_MAX_LOGGED_WARNINGS = 100

_FIRST_TRY_LABEL = "vlm-rescore/first-batch"
_SUMMARY_KEYS = {"summary", "details", "report"}
_ARTIFACT_PAGE = "../../artifacts/artifact"
"""The path of an artifact's page. It is relative, so that a link stays in whichever of Prefect's UIs is open."""
SUMMARY_EVENT = "vlm-rescore.summary"
_caller_announces = ContextVar("caller_announces", default=False)


def _is_not_a_repeated_failure(record: logging.LogRecord) -> bool:
    """Return False for Prefect's traceback or state dump of an expected failure, which we have already logged."""
    is_refusal = record.exc_info and isinstance(record.exc_info[1], Refusal)
    return not (is_refusal or str(record.msg).startswith("Task run failed with state"))


for _name in ("flow_runs", "task_runs", "engine"):
    logging.getLogger(f"prefect.{_name}").addFilter(_is_not_a_repeated_failure)


def flow_run_namer(kind: str) -> Callable[[], str]:
    """Return a function that names a flow run, as in `Rescore my-run (dry run), 2026-01-01 02:00`."""

    def name() -> str:
        # Each flow has one argument, called `parameters`, which is a Pydantic model or a dict of its fields.
        argument = runtime.flow_run.parameters["parameters"]
        values = argument if isinstance(argument, dict) else argument.model_dump()
        run_to_try = (values.get("try_one") or "").strip()
        words = [kind, run_to_try, "(dry run)" if values.get("dry_run") else ""]
        return f"{' '.join(filter(None, words))}, {datetime.now():%Y-%m-%d %H:%M}"

    return name


def managed_flow(flow_body: Callable[[P], State[Any]]) -> Callable[[P], State[Any]]:
    """Wrap a flow's body to tag its run, watch it for a crash, and turn a refusal into a summary and a Failed state."""

    @functools.wraps(flow_body)
    def run(parameters: P) -> State[Any]:
        recovery.start_watching()
        _tag_flow_run(parameters)
        # On a retry, the earlier try's plan and progress are deleted now, and its summary only once there is a new one.
        _delete_artifacts([artifact for artifact in _earlier_artifacts() if artifact.key not in _SUMMARY_KEYS])
        try:
            return flow_body(parameters)
        except Refusal as refusal:
            message = with_form_titles(in_one_line(refusal), parameters)
            earlier_try_has_results = first_try_batch() is not None
            if not earlier_try_has_results:  # A summary of results is not replaced by that of a refusal.
                _delete_artifacts(_earlier_artifacts())
                create_markdown_artifact(artifacts.render_refusal(message), key="summary")
            _emit_summary(f"Failed. {message}", ok=False)
            return Failed(message=message, data=refusal)

    return run


@contextlib.contextmanager
def caller_announces() -> Iterator[None]:
    """Leave it to the caller to record that a batch's summary was shown, since nobody sees a temporary server's UI."""
    token = _caller_announces.set(True)
    try:
        yield
    finally:
        _caller_announces.reset(token)


def first_try_batch() -> str | None:
    """If this flow run is being retried, return the id of the first of its batches that published a summary."""
    if runtime.flow_run.run_count <= 1:
        return None
    with get_client(sync_client=True) as client:
        batch_id = client.read_flow_run(UUID(runtime.flow_run.id)).labels.get(_FIRST_TRY_LABEL)
    return str(batch_id) if batch_id else None


def _tag_flow_run(parameters: BaseModel) -> None:
    """Tag the flow run with its flow's name or `try-one`, and with `dry-run` if it is one."""
    values = parameters.model_dump()
    tags = {"try-one" if values.get("try_one") else runtime.flow_run.flow_name or "rescore"}
    if values.get("dry_run"):
        tags.add("dry-run")
    with get_client(sync_client=True) as client:
        client.update_flow_run(UUID(runtime.flow_run.id), tags=sorted(tags.union(runtime.flow_run.tags)))


def _earlier_artifacts() -> list[Artifact]:
    """Return the artifacts that earlier tries of this flow run created."""
    if runtime.flow_run.run_count <= 1:
        return []
    of_this_run = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[UUID(runtime.flow_run.id)]))
    with get_client(sync_client=True) as client:
        return client.read_artifacts(artifact_filter=of_this_run)


def _delete_artifacts(outdated: Sequence[Artifact]) -> None:
    for artifact in outdated:
        with get_client(sync_client=True) as client:
            client.delete_artifact(artifact.id)


def report_archive(parameters: RunParameters) -> Location | None:
    """Return where each night's report is kept: beside our own server if it runs this flow, or else in the store.

    The result is None if it would be the store but no runs root was given, in which case the batch will be refused.
    """
    if folder := os.environ.get(liveness.SERVED_FROM):
        return locate(folder)
    return parameters.store_location() if parameters.runs_root else None


class ProgressArtifacts:
    """Publishes a batch's plan, and then how much of it is done."""

    def __init__(self, plan: Plan, names: ShortNames) -> None:
        """Publish the batch's plan in the Prefect UI and, if there is anything to score, a progress bar at zero."""
        self._total, self._shown_at = len(plan.jobs), time.monotonic()
        if not plan.batch.dry_run:  # A dry run's plan is published with its summary.
            _publish_plan(plan.outcomes, names)
        if plan.jobs:
            self._artifact: Any = create_progress_artifact(0, key="progress", description="Results done")

    def update(self, done: int) -> None:
        """Show that `done` results are finished. The artifact is updated at most every two seconds, and at the end."""
        if done == self._total or time.monotonic() > self._shown_at + _PROGRESS_SECONDS:
            update_progress_artifact(self._artifact, 100 * done / self._total)
            self._shown_at = time.monotonic()


def publish_and_finish(result: BatchResult, parameters: BaseModel) -> State[Any]:
    """Log the batch's messages, publish its summary, and return the flow run's final state.

    The state is Failed if anything was not done, so that an alert can fire.
    """
    logger, reword = get_run_logger(), partial(with_form_titles, parameters=parameters)
    for action in result.done[-_MAX_LOGGED_ACTIONS:]:
        logger.info("%s", action)
    for warning in result.warnings[:_MAX_LOGGED_WARNINGS]:
        logger.warning("%s", warning)
    for problem in result.problems:
        logger.error("%s\nRemedy: %s", problem, reword(problem.remedy))
    summary = summarize(result)
    _publish_summary(result, summary, reword)
    # Record that the summary was shown, so that the next batch does not report the same changes.
    if not _caller_announces.get():
        mark_announced(result)
    message = reword(summary.in_one_line())
    if result.ok:
        return Completed(message=message, data=result)
    return Failed(message=message, data=ResultsStopped(message, result))


def _publish_summary(result: BatchResult, summary: Summary, reword: Callable[[str], str]) -> None:
    """Publish the summary's artifacts and event. An earlier try's summary is deleted only once this one is there.

    The flow run is labelled with the first of its batches to get this far, so that a retry can find that batch.
    `reword` makes a message name the fields of Prefect's form in place of command-line flags.
    """
    replaced = [artifact for artifact in _earlier_artifacts() if artifact.key in _SUMMARY_KEYS]
    if not first_try_batch():
        with get_client(sync_client=True) as client:
            client.update_flow_run_labels(UUID(runtime.flow_run.id), {_FIRST_TRY_LABEL: result.id})
    links = _publish_linked_artifacts(result, summary, reword)
    create_markdown_artifact(artifacts.render_summary(summary, reword, links), key="summary")
    _delete_artifacts(replaced)
    _emit_summary(terminal.render(summary), ok=result.ok)


def _publish_linked_artifacts(
    result: BatchResult, summary: Summary, reword: Callable[[str], str]
) -> list[tuple[str, str]]:
    """Publish the artifacts that a summary links to, and return the title and URL of each.

    They are a dry run's plan, the details and the report, as far as the batch has them. The URLs name no host, so that
    they work through an SSH tunnel on any port. `reword` replaces command-line flags with the fields of Prefect's form.
    """
    links = []
    if result.dry_run and result.store:
        links.append(("The plan", f"{_ARTIFACT_PAGE}/{_publish_plan(result.outcomes, summary.names)}"))
    if details := artifacts.render_details(summary, reword):
        details_id = create_markdown_artifact(details, key="details", description="Everything, with full names")
        links.append(("All details, with full names", f"{_ARTIFACT_PAGE}/{details_id}"))
    our_server_serves_reports = bool(os.environ.get(liveness.SERVED_FROM))
    if result.report and our_server_serves_reports:
        report_url = f"/reports/{result.id}.html"
        links.append(("The report", report_url))
        create_link_artifact(report_url, "Open this batch's report", key="report", description="The HTML report")
    elif result.report:
        text = artifacts.report_path(result.report)
        report_id = create_markdown_artifact(text, key="report", description="The HTML report")
        links.append(("Where the report is", f"{_ARTIFACT_PAGE}/{report_id}"))
    return links


def _publish_plan(outcomes: Sequence[ResultOutcome], names: ShortNames) -> object:
    """Publish the `plan` artifact, and return its id."""
    return create_markdown_artifact(
        artifacts.plan(outcomes, names), key="plan", description="What this batch set out to do"
    )


def _emit_summary(text: str, *, ok: bool) -> None:
    """Emit the summary as an event, which an automation can forward."""
    resource = {"prefect.resource.id": f"vlm-rescore.summary.{runtime.flow_run.id}"}
    emit_event(SUMMARY_EVENT, resource, payload={"text": text, "ok": ok})
