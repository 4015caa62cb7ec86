"""`vlm-rescore serve`: the deployments of prefect.yaml, served by this process with no work pool."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

import prefect
import psutil
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from vlm_rescore.deployments import home, server
from vlm_rescore.flows import liveness, recovery
from vlm_rescore.flows import prefect_flows as flows

_SECONDS_TO_SAVE = 20


def deployments(
    runs_root: list[str], dataset_root: str, store: str, cron: str, workers: int | None, exclude: Sequence[str] = ()
) -> list[RunnerDeployment]:
    data: dict[str, Any] = {"dataset_root": dataset_root, "exclude": list(exclude)}
    tree = {"runs_root": runs_root, **data}
    places = {**tree, "store": store}
    if workers:
        places["workers"] = workers
    never_twice = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)

    def deployment(flow: Any, name: str, parameters: dict[str, Any], description: str, **more: Any) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            flow,
            name,
            parameters={"parameters": parameters},
            description=description,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **more,
        )

    return [
        deployment(
            flows.rescore,
            "nightly",
            places | {"report": True},
            "Rescore what changed, and write the report.",
            cron=cron,
            tags=["nightly"],
            concurrency_limit=never_twice,
        ),
        deployment(flows.rescore, "dry-run", places | {"dry_run": True}, "Say what would be done, and write nothing."),
        deployment(flows.try_one, "try-one", places, "Rescore one run. Name it in a custom run."),
        deployment(flows.backfill, "backfill", tree, "Write image_transform.json only."),
        deployment(flows.build_metadata, "build-metadata", data, "Build v2 metadata only."),
    ]


def serve(served: list[RunnerDeployment], say: Callable[[str], None]) -> None:
    """Until interrupted. The schedule is then paused, so that no late runs pile up."""
    url, wanted = server.configured_url(), int(os.environ.get("PREFECT_SERVER_API_PORT", "4200"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(server.environment({**server.NO_CALLS_HOME, liveness.SERVED_BY: liveness.process_name()}))
        publish = stack.enter_context(home.sole_serve(url and server.address_of(url)))
        if url:
            stack.enter_context(server.configured_server(url))
            address = server.address_of(url)
        else:
            port = server.free_port(wanted)
            address = f"http://127.0.0.1:{port}"
            publish(address)
            configured = server.server_password()
            log = stack.enter_context(server.lasting_server(port, configured or home.password()))
            say(f"The server's log: {log}")
            if not configured:
                say(f"Log in with the user:password in {home.password_file()}")
        # On our own server only we run these deployments, so none of their runs can outlive us.
        _settle(served, say, all_are_dead=not url)
        say(f"Serving {', '.join(deployment.name for deployment in served)}. Ctrl-C stops.\nPrefect UI: {address}")
        before = psutil.Process().children()
        _serve_until_stopped(served, lambda: [child for child in psutil.Process().children() if child not in before])
        _settle(served, say, all_are_dead=not url)


def _serve_until_stopped(served: list[RunnerDeployment], flow_processes: Callable[[], list[psutil.Process]]) -> None:
    """Prefect's runner kills its flow runs as it stops, so they are first given time to save their progress."""

    def stop(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        _interrupt(flow_processes())
        # Python 3.11 logs a traceback for each of the runner's connections that is cancelled on the way out.
        logging.getLogger("asyncio").disabled = True
        raise KeyboardInterrupt

    async def run() -> None:
        runner = Runner(pause_on_shutdown=True, query_seconds=3)
        runner.handle_sigterm = stop  # type: ignore[method-assign]
        signal.signal(signal.SIGINT, stop)
        for deployment in served:
            await runner.aadd_deployment(deployment)
        await runner.start()

    # There is nothing to pause of a deployment that was deleted in the UI.
    with contextlib.suppress(KeyboardInterrupt, SystemExit, ObjectNotFound):
        asyncio.run(run())
    for process in flow_processes():
        with contextlib.suppress(psutil.Error):
            process.kill()


def _interrupt(processes: list[psutil.Process]) -> None:
    """It does not reap them, which is the runner's to do."""
    deadline, names = time.monotonic() + _SECONDS_TO_SAVE, []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if "resource_tracker" not in " ".join(process.cmdline()):  # multiprocessing's, which ends only with us
                names.append(liveness.process_name(process.pid))
                process.send_signal(signal.SIGINT)
    while time.monotonic() < deadline and any(map(liveness.is_alive, names)):
        time.sleep(0.1)


def _settle(served: list[RunnerDeployment], say: Callable[[str], None], *, all_are_dead: bool) -> None:
    with prefect.get_client(sync_client=True) as client:
        ids: list[UUID] = []
        for deployment in served:
            with contextlib.suppress(ObjectNotFound):
                ids.append(client.read_deployment_by_name(deployment.full_name).id)
        for name in recovery.end_dead_runs(client, ids, all_are_dead=all_are_dead):
            say(f"Marked as Crashed: {name}")
