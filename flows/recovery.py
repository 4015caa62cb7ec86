"""Clean up after flow runs whose process died.

Prefect leaves such a run Running. It may then hold its concurrency slot for ever, and so cancel every later night.
"""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import State, get_client, runtime
from prefect.automations import Automation
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactCreate, GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import EventTrigger, Posture
from prefect.exceptions import PrefectException
from prefect.settings import get_current_settings
from prefect.states import Crashed

from vlm_rescore.flows import liveness
from vlm_rescore.reports.escaping import markdown

WATCHDOG = "vlm-rescore: crash a nightly run whose heartbeat has stopped"
_PROCESS_LABEL = "vlm-rescore/process"
_UNFINISHED = filters.FlowRunFilterState(
    type=filters.FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING])
)
_MISSED_HEARTBEATS = 4
_KILLED = "The flow run's process was killed, or its machine restarted."
_NOT_FINISHED = "This flow run did not finish. The next batch does the rest of its work, and reports its results."
_SECONDS_TO_RECORD = 6
"""How long to wait for the server to record task runs, which it does every five seconds by default."""
_runs_in_this_process: set[str] = set()


def start_watching() -> None:
    """Arrange for the death of the current flow run to be noticed, and end any earlier flow runs that are dead.

    Every flow calls this as it starts. The run is labelled with its process, which later runs can check. A deployment
    with a concurrency limit also gets a watchdog, unless our `serve` started the server. An error from the server is
    ignored, since it is no reason to fail the flow.
    """
    _runs_in_this_process.add(runtime.flow_run.id)
    if serve_process := os.environ.get(liveness.SERVED_BY):
        _stop_together_with(serve_process)
    with get_client(sync_client=True) as client, contextlib.suppress(PrefectException, httpx.HTTPError):
        client.update_flow_run_labels(UUID(runtime.flow_run.id), {_PROCESS_LABEL: liveness.process_name()})
        _end_dead_command_line_runs(client)
        if not (deployment_id := runtime.deployment.id):
            return
        deployment = client.read_deployment(UUID(deployment_id))
        of_same_flow = client.read_deployments(
            flow_filter=filters.FlowFilter(id=filters.FlowFilterId(any_=[deployment.flow_id]))
        )
        end_dead_runs(client, [each.id for each in of_same_flow], all_are_dead=False)
        is_our_server = bool(os.environ.get(liveness.SERVED_FROM))
        if deployment.global_concurrency_limit and not is_our_server:
            _install_watchdog(client, deployment.id)


def _stop_together_with(serve_process: str) -> None:
    """Make this process exit if the `serve` command that started it dies, and leave Ctrl-C to that command."""
    threading.Thread(target=_exit_with_serve, args=[serve_process], daemon=True).start()
    if threading.current_thread() is threading.main_thread():
        # Ctrl-C in the terminal reaches this process too, but `serve` answers it by cancelling the flow run.
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def end_dead_runs(client: SyncPrefectClient, deployments: Sequence[UUID], *, all_are_dead: bool) -> list[str]:
    """Mark the deployments' dead flow runs as Crashed, free their concurrency slots, and return their names.

    A run is dead if its process was on this host and is gone. With `all_are_dead`, every unfinished run is. If a run
    that has ended left task runs unfinished, those are marked too, and the run is given a summary if it has none.
    """
    crashed = []
    for deployment_id in deployments:
        of_deployment = filters.FlowRunFilterDeploymentId(any_=[deployment_id])
        unfinished = client.read_flow_runs(
            flow_run_filter=filters.FlowRunFilter(state=_UNFINISHED, deployment_id=of_deployment)
        )
        dead = [run for run in unfinished if all_are_dead or _is_dead(run)]
        for run in dead:
            _mark_crashed(client, run)
        limit = client.read_deployment(deployment_id).global_concurrency_limit
        has_live_run = len(dead) < len(unfinished)
        if limit and limit.active_slots and not has_live_run:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
        crashed += [run.name for run in dead]
    # Any flow run that has ended, now or earlier, may have left task runs unfinished.
    ended = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(TERMINAL_STATES)))
    of_deployments = filters.FlowRunFilterDeploymentId(any_=list(deployments))
    for run_id in _end_orphaned_tasks(client, filters.FlowRunFilter(state=ended, deployment_id=of_deployments)):
        _add_missing_summary(client, run_id, client.read_flow_run(run_id).state)
    return crashed


def clean_up(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """Give a flow run that did not finish a summary and, if its process is gone, end its task runs.

    This is a state change hook. Prefect calls it in the flow run's process or, if that died, in its parent.
    """
    with get_client(sync_client=True) as client:
        _add_missing_summary(client, flow_run.id, state)
        if str(flow_run.id) not in _runs_in_this_process:  # A process that is alive ends its task runs itself.
            time.sleep(_SECONDS_TO_RECORD)  # The server records task runs only every few seconds.
            _end_orphaned_tasks(client, filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run.id])))


def _end_dead_command_line_runs(client: SyncPrefectClient) -> None:
    """Mark the dead flow runs that `run` started on this host as Crashed. No worker watches those."""
    no_deployment = filters.FlowRunFilterDeploymentId(is_null_=True)
    unfinished = client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(state=_UNFINISHED, deployment_id=no_deployment)
    )
    for run in filter(_is_dead, unfinished):
        _mark_crashed(client, run)
        _end_orphaned_tasks(client, filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[run.id])))


def _mark_crashed(client: SyncPrefectClient, run: FlowRun) -> None:
    state: State[Any] = Crashed(message=_KILLED)
    _add_missing_summary(client, run.id, state)
    client.set_flow_run_state(run.id, state, force=True)


def _add_missing_summary(client: SyncPrefectClient, run_id: UUID, state: State[Any] | None) -> None:
    """Give a flow run that ended before it published a `summary` artifact one that says how it ended."""
    summary_of_run = filters.ArtifactFilter(
        key=filters.ArtifactFilterKey(any_=["summary"]), flow_run_id=filters.ArtifactFilterFlowRunId(any_=[run_id])
    )
    if state and not client.read_artifacts(artifact_filter=summary_of_run):
        ending = "Cancelled" if state.is_cancelling() else state.name
        text = f"**{ending}.** {markdown(state.message or '')}\n\n{_NOT_FINISHED}"
        client.create_artifact(ArtifactCreate(key="summary", type="markdown", data=text, flow_run_id=run_id))


def _end_orphaned_tasks(client: SyncPrefectClient, flow_runs: filters.FlowRunFilter) -> set[UUID]:
    """Mark the unfinished task runs of `flow_runs` as Crashed, and return the ids of the flow runs that had any.

    A task run is ended only by its own process, so those of a dead process would stay Running.
    """
    unfinished = filters.TaskRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    tasks = client.read_task_runs(
        flow_run_filter=flow_runs,
        task_run_filter=filters.TaskRunFilter(state=filters.TaskRunFilterState(type=unfinished)),
    )
    for task in tasks:
        client.set_task_run_state(task.id, Crashed(message="Its flow run ended before it did."), force=True)
    return {task.flow_run_id for task in tasks if task.flow_run_id}


def _is_dead(run: FlowRun) -> bool:
    """Return whether a flow run's process was on this host and is gone."""
    process = run.labels.get(_PROCESS_LABEL)
    return process is not None and liveness.is_alive(str(process)) is False


def _exit_with_serve(serve_process: str) -> None:
    """Wait until `serve` dies, and then exit at once. That is safe: writes are atomic, and the workers end with us."""
    while liveness.is_alive(serve_process):
        time.sleep(0.5)
    os._exit(1)


def _install_watchdog(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """Create an automation that marks the deployment's flow run as Crashed when its heartbeats stop.

    A dead run keeps the deployment's concurrency slot, so no new run starts that could end it. A server that our
    `serve` did not start must therefore notice by itself.
    """
    name, heartbeat = f"{WATCHDOG} ({deployment_id})", get_current_settings().flows.heartbeat_frequency
    if not heartbeat or client.read_automations_by_name(name):
        return
    trigger = EventTrigger(
        posture=Posture.Proactive,
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.deployment.{deployment_id}"},
        after={"prefect.flow-run.heartbeat"},
        expect={f"prefect.flow-run.{event}" for event in ("heartbeat", "Completed", "Failed", "Cancelled", "Crashed")},
        for_each={"prefect.resource.id"},
        threshold=1,
        within=timedelta(seconds=_MISSED_HEARTBEATS * heartbeat),
    )
    crash = ChangeFlowRunState(
        name=None, force=True, state=StateType.CRASHED, message="No heartbeat came, so its process is probably dead."
    )
    Automation(name=name, trigger=trigger, actions=[crash]).create()
