"""The `serve` command: run the deployments of prefect.yaml from this process, without a work pool."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Sequence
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
    data: dict[str, Any] = {"dataset_root": dataset_root, "exclude": list(exclude)}
    tree = {"runs_root": runs_root, **data}
    batch = {**tree, "store": store}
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
        deployment(flows.backfill, "backfill", tree, "Write image_transform.json only."),
        deployment(flows.build_metadata, "build-metadata", data, "Build v2 metadata only."),
    ]


def serve(deployments: list[RunnerDeployment], print_line: Callable[[str], None]) -> None:
    """Serve the deployments until interrupted, on the configured server or else on one that is started here."""
    url = connection.configured_url()
    with contextlib.ExitStack() as stack:
        stack.enter_context(temporary_environment({liveness.SERVED_BY: liveness.process_name()}))
        record_address = stack.enter_context(home.serve_lock(url and connection.address_of(url)))
        if url:
            stack.enter_context(connection.configured_server(url))
            address = connection.address_of(url)
        else:
            port = server.free_port(int(os.environ.get("PREFECT_SERVER_API_PORT", "4200")))
            address = f"http://127.0.0.1:{port}"
            record_address(address)
            users_password = get_current_settings().server.api.auth_string
            password = (users_password and users_password.get_secret_value()) or home.password()
            log = stack.enter_context(server.ui_server(port, password))
            print_line(f"The server's log: {log}")
            if not users_password:
                print_line(f"Log in with the user:password in {home.password_file()}")
        # On a server that we started, nothing else runs these deployments, so none of their runs can outlive us.
        _end_dead_runs(deployments, print_line, all_are_dead=not url)
        names = ", ".join(deployment.name for deployment in deployments)
        print_line(f"Serving {names}. Press Ctrl-C to stop.\nPrefect UI: {address}")
        _serve_until_stopped(deployments)
        _end_dead_runs(deployments, print_line, all_are_dead=not url)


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
    """Mark the deployments' flow runs whose process is gone as Crashed, and print their names."""
    with prefect.get_client(sync_client=True) as client:
        ids: list[UUID] = []
        for deployment in deployments:
            with contextlib.suppress(ObjectNotFound):
                ids.append(client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}").id)
        for name in recovery.end_dead_runs(client, ids, all_are_dead=all_are_dead):
            print_line(f"Marked as Crashed: {name}")
