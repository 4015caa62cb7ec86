"""The `serve` command: run the deployments of prefect.yaml from this process, without a work pool."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from uuid import UUID

import prefect
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from vlm_rescore.deployments import connection, home, server
from vlm_rescore.deployments.environment import temporary_environment
from vlm_rescore.flows import liveness, recovery
from vlm_rescore.flows import prefect_flows as flows


def make_deployments(
    runs_root: list[str], dataset_root: str, store: str, cron: str, workers: int | None, exclude: Sequence[str] = ()
) -> list[RunnerDeployment]:
    """Return the five deployments that prefect.yaml also describes, with these values for their parameters."""
    for_metadata: dict[str, Any] = {"dataset_root": dataset_root, "exclude": list(exclude)}
    for_backfill = {"runs_root": runs_root, **for_metadata}
    batch = {**for_backfill, "store": store}
    if workers:
        batch["workers"] = workers
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)

    def deployment(flow: Any, name: str, parameters: dict[str, Any], description: str, **options: Any) -> Any:
        return flow.to_deployment(
            name,
            parameters={"parameters": parameters},
            description=description,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )

    return [
        deployment(
            flows.rescore,
            "nightly",
            batch | {"report": True},
            "Rescore what changed, and write the report.",
            cron=cron,
            tags=["nightly"],
            concurrency_limit=one_at_a_time,
        ),
        deployment(flows.rescore, "dry-run", batch | {"dry_run": True}, "Say what would be done, and write nothing."),
        deployment(flows.try_one, "try-one", batch, "Rescore one run. Name it in a custom run."),
        deployment(flows.backfill, "backfill", for_backfill, "Write image_transform.json only."),
        deployment(flows.build_metadata, "build-metadata", for_metadata, "Build v2 metadata only."),
    ]


def serve(deployments: list[RunnerDeployment], print_line: Callable[[str], None]) -> None:
    """Serve the deployments until interrupted, on the configured server or else on one that is started here."""
    url = connection.configured_url()
    with (
        temporary_environment({liveness.SERVED_BY: liveness.process_name()}),
        home.serve_lock(connection.address_of(url) if url else None) as lock,
        _use_configured_server(url) if url else _start_own_server(lock, print_line) as address,
    ):
        # An earlier `serve` may have been killed, and left runs that still hold the nightly concurrency slot. On a
        # server that we started, nothing else runs these deployments, so every unfinished run is dead.
        _end_dead_runs(deployments, print_line, all_are_dead=not url)
        names = ", ".join(deployment.name for deployment in deployments)
        print_line(f"Serving {names}. Press Ctrl-C to stop.\nPrefect UI: {address}")
        _serve_until_stopped(deployments)
        # Stopping may have killed runs of our own, which would otherwise stay Running.
        _end_dead_runs(deployments, print_line, all_are_dead=not url)


@contextlib.contextmanager
def _use_configured_server(url: str) -> Iterator[str]:
    """Connect to the user's server, and yield the address of its UI."""
    with connection.configured_server(url):
        yield connection.address_of(url)


@contextlib.contextmanager
def _start_own_server(lock: home.ServeLock, print_line: Callable[[str], None]) -> Iterator[str]:
    """Start a server on loopback, connect to it, and yield the address of its UI."""
    port = server.free_port(int(os.environ.get("PREFECT_SERVER_API_PORT", "4200")))
    address = f"http://127.0.0.1:{port}"
    lock.record_address(address)  # Other commands read it to tell that this server takes our password.
    users_password = get_current_settings().server.api.auth_string
    password = (users_password and users_password.get_secret_value()) or home.password()
    with server.ui_server(port, password) as log:
        print_line(f"The server's log: {log}")
        if not users_password:
            print_line(f"Log in with the user:password in {home.password_file()}")
        yield address


def _serve_until_stopped(deployments: list[RunnerDeployment]) -> None:
    """Run scheduled flow runs until SIGTERM or Ctrl-C. Then pause the schedule, so that no late runs pile up."""
    # On SIGTERM, Prefect cancels its flow runs and gives them time to save their progress. Ctrl-C should do the same.
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    # Pausing raises ObjectNotFound if a deployment was deleted in the UI.
    with contextlib.suppress(SystemExit, ObjectNotFound):
        prefect.serve(*deployments, pause_on_shutdown=True, print_starting_message=False, query_seconds=3)


def _end_dead_runs(
    deployments: list[RunnerDeployment], print_line: Callable[[str], None], *, all_are_dead: bool
) -> None:
    """Mark the deployments' flow runs whose process is gone as Crashed, and print their names.

    With `all_are_dead`, every unfinished run is marked. A deployment that the server does not have is skipped.
    """
    with prefect.get_client(sync_client=True) as client:
        ids: list[UUID] = []
        for deployment in deployments:
            with contextlib.suppress(ObjectNotFound):
                ids.append(client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}").id)
        for name in recovery.end_dead_runs(client, ids, all_are_dead=all_are_dead):
            print_line(f"Marked as Crashed: {name}")
