"""Flow runs whose process died. Prefect leaves one Running, and may hold its slot for good, cancelling every night."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

import httpx
from prefect import get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import PrefectException
from prefect.settings import get_current_settings
from prefect.states import Crashed

from vlm_rescore.flows import liveness

WATCHDOG = "vlm-rescore: crash a nightly run whose heartbeat has stopped"
_PROCESS_LABEL = "vlm-rescore/process"
_UNFINISHED = filters.FlowRunFilterState(
    type=filters.FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING])
)
_MISSED_HEARTBEATS = 4
_KILLED = "Its process was killed, or its machine restarted. The next batch finishes its work."
_SECONDS_TO_RECORD = 6
"""A server records task runs in batches, by default every five seconds."""
_own_runs: set[str] = set()


def watch_this_run() -> None:
    """Called as a flow starts. None of it is a reason to fail the flow."""
    _own_runs.add(runtime.flow_run.id)
    if serve := os.environ.get(liveness.SERVED_BY):
        threading.Thread(target=_end_with, args=[serve], daemon=True).start()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, _interrupt_once)
    with get_client(sync_client=True) as client, contextlib.suppress(PrefectException, httpx.HTTPError):
        client.update_flow_run_labels(UUID(runtime.flow_run.id), {_PROCESS_LABEL: liveness.process_name()})
        _settle_command_line_runs(client)
        if not (deployment_id := runtime.deployment.id):
            return
        deployment = client.read_deployment(UUID(deployment_id))
        siblings = client.read_deployments(
            flow_filter=filters.FlowFilter(id=filters.FlowFilterId(any_=[deployment.flow_id]))
        )
        end_dead_runs(client, [sibling.id for sibling in siblings], all_are_dead=False)
        if deployment.global_concurrency_limit and not os.environ.get(liveness.SERVED_FROM):
            _install_watchdog(client, deployment.id)


def end_dead_runs(client: SyncPrefectClient, deployments: Sequence[UUID], *, all_are_dead: bool) -> list[str]:
    """Mark them Crashed and free their slots, and give their names. Of a run on another host nothing is known."""
    crashed = []
    for deployment_id in deployments:
        unfinished = client.read_flow_runs(
            deployment_filter=filters.DeploymentFilter(id=filters.DeploymentFilterId(any_=[deployment_id])),
            flow_run_filter=filters.FlowRunFilter(state=_UNFINISHED),
        )
        dead = [run for run in unfinished if all_are_dead or _is_dead(run)]
        for run in dead:
            client.set_flow_run_state(run.id, Crashed(message=_KILLED), force=True)
        limit = client.read_deployment(deployment_id).global_concurrency_limit
        if limit and limit.active_slots and len(dead) == len(unfinished):
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
        crashed += [run.name for run in dead]
    ended = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(TERMINAL_STATES)))
    of_deployments = filters.FlowRunFilterDeploymentId(any_=list(deployments))
    _settle_orphaned_tasks(client, filters.FlowRunFilter(state=ended, deployment_id=of_deployments))
    return crashed


def end_task_runs(flow: object, flow_run: FlowRun, state: object) -> None:
    """End the task runs of a flow run whose process is gone. Prefect calls this in the process that started it."""
    if str(flow_run.id) in _own_runs:  # whose process is alive, and ends them itself
        return
    time.sleep(_SECONDS_TO_RECORD)
    with get_client(sync_client=True) as client:
        _settle_orphaned_tasks(client, filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run.id])))


def _settle_command_line_runs(client: SyncPrefectClient) -> None:
    """No worker watches a flow run that `run` started, so a later flow run on its host has to end it."""
    no_deployment = filters.FlowRunFilterDeploymentId(is_null_=True)
    unfinished = client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(state=_UNFINISHED, deployment_id=no_deployment)
    )
    for run in filter(_is_dead, unfinished):
        client.set_flow_run_state(run.id, Crashed(message=_KILLED), force=True)
        _settle_orphaned_tasks(client, filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[run.id])))


def _settle_orphaned_tasks(client: SyncPrefectClient, flow_runs: filters.FlowRunFilter) -> None:
    """Only its own process ends a task, so those of a dead one would stay Running."""
    under_way = filters.TaskRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    tasks = client.read_task_runs(
        flow_run_filter=flow_runs,
        task_run_filter=filters.TaskRunFilter(state=filters.TaskRunFilterState(type=under_way)),
    )
    for task in tasks:
        client.set_task_run_state(task.id, Crashed(message="Its flow run ended before it did."), force=True)


def _interrupt_once(*_: object) -> None:
    """Ctrl-C reaches us from the terminal and from `serve`. The second must not cut short the saving of progress."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _is_dead(run: FlowRun) -> bool:
    process = run.labels.get(_PROCESS_LABEL)
    return process is not None and liveness.is_alive(str(process)) is False


def _end_with(serve: str) -> None:
    """At once, as if killed with it: every write is atomic, and the workers end when we do."""
    while liveness.is_alive(serve):
        time.sleep(0.5)
    os._exit(1)


def _install_watchdog(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """On a lab's server none of our code runs while the slot is held, so the server itself has to notice."""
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
        name=None, force=True, state=StateType.CRASHED, message="Its heartbeat stopped: its process is probably dead."
    )
    client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[crash]))
