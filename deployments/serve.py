"""`vlm-rescore serve`: the deployments of prefect.yaml, served by this process with no work pool."""

from __future__ import annotations

import contextlib
from typing import Any

import prefect
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from vlm_rescore.flows import prefect_flows as flows

NIGHTLY = "0 2 * * *"


def deployments(runs_root: list[str], dataset_root: str, store: str, cron: str = NIGHTLY) -> list[RunnerDeployment]:
    places = {"runs_root": runs_root, "dataset_root": dataset_root, "store": store}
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
            concurrency_limit=never_twice,
        ),
        deployment(flows.rescore, "dry-run", places | {"dry_run": True}, "Say what would be done, and write nothing."),
        deployment(flows.rescore, "try-one", places | {"try_one": ""}, "Rescore one run. Name it in a custom run."),
        deployment(flows.backfill, "backfill", {"runs_root": runs_root}, "Write image_transform.json only."),
        deployment(flows.build_metadata, "build-metadata", {"dataset_root": dataset_root}, "Build v2 metadata only."),
    ]


def serve(served: list[RunnerDeployment]) -> None:
    """Until interrupted. The schedule is then paused, so that no late runs pile up."""
    with contextlib.suppress(ObjectNotFound):  # there is nothing to pause of a deployment deleted in the UI
        prefect.serve(*served, print_starting_message=False, query_seconds=3)
