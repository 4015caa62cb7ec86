"""The commands that run a batch, or serve them."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from vlm_rescore.analysis.comparison import of_batch
from vlm_rescore.cli.progress import StderrWatcher
from vlm_rescore.deployments import server
from vlm_rescore.errors import Failure, UsageError
from vlm_rescore.flows import batches
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.flows.runner import Runner
from vlm_rescore.records import Batch
from vlm_rescore.reports import comparison_tables as tables
from vlm_rescore.reports import summary
from vlm_rescore.storage.credentials import split_url
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store import DEFAULT_NAME

P = TypeVar("P", RunParameters, BackfillParameters, MetadataParameters)
M = TypeVar("M", bound=BaseModel)


def run(arguments: Namespace) -> int:
    return _rescore(_parameters(RunParameters, arguments), arguments.no_prefect)


def demo(arguments: Namespace) -> int:
    from vlm_rescore.demo import write_demo

    runs, data = write_demo(locate(arguments.folder))
    print("The runs, pictures and answers of this demo are simulated.\n")
    parameters = RunParameters(
        runs_root=[str(runs)], dataset_root=str(data), store=str(runs / DEFAULT_NAME), report=True
    )
    return _rescore(parameters, arguments.no_prefect)


def backfill(arguments: Namespace) -> int:
    parameters = _parameters(BackfillParameters, arguments)
    return _conclude(_execute(parameters, batches.backfill_batch, "backfill", arguments.no_prefect))


def build_metadata(arguments: Namespace) -> int:
    parameters = _parameters(MetadataParameters, arguments)
    return _conclude(_execute(parameters, batches.metadata_batch, "build_metadata", arguments.no_prefect))


def serve(arguments: Namespace) -> int:
    parameters = _parameters(RunParameters, arguments)
    urls = [*parameters.runs_root, parameters.dataset_root, parameters.store]
    if any(split_url(url)[1] for url in urls):
        raise UsageError(
            "A deployment's parameters are kept on the server. Put credentials in the environment instead."
        )
    batches.roots_of(parameters)
    *runs_root, dataset_root, store = (url and str(locate(url)) for url in urls)
    os.environ.update(server.NO_CALLS_HOME)
    url = server.configured_url()
    with contextlib.nullcontext(server.reach(url)) if url else server.local_server(lasting=True) as address:
        from vlm_rescore.deployments import serve as serving

        deployments = serving.deployments(runs_root, dataset_root, store, arguments.cron)
        names = ", ".join(deployment.name for deployment in deployments)
        print(f"Serving {names}. Ctrl-C stops.\nPrefect UI: {address}", flush=True)
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            serving.serve(deployments)
    return 0


def _parameters(model: type[M], arguments: Namespace) -> M:
    return model.model_validate({key: value for key, value in vars(arguments).items() if key in model.model_fields})


def _rescore(parameters: RunParameters, no_prefect: bool) -> int:
    batches.roots_of(parameters)  # a wrong one is refused before a server is started for nothing
    batch = _execute(parameters, batches.run_batch, "rescore", no_prefect)
    store = batches.store_of(parameters)
    if batch.dry_run:
        print(summary.plan(batch), end="\n\n")
    elif any(outcome.is_scored for outcome in batch.outcomes):
        print(tables.as_terminal(of_batch(store, batch), top=25), end="\n\n")
        print(f"Batch {batch.id}, store {store.at}", file=sys.stderr)
    return _conclude(batch)


def _conclude(batch: Batch) -> int:
    print("\n\n".join(filter(None, summary.conclusions(batch))))
    return 0 if batch.ok else 1


def _execute(parameters: P, steps: Callable[[P, Runner], Batch], flow: str, no_prefect: bool) -> Batch:
    """On the configured server if there is one. Else on an embedded one, unless a quick answer is the point."""
    url = None if no_prefect else server.configured_url()
    quick = parameters.dry_run or getattr(parameters, "try_one", None)
    with contextlib.closing(StderrWatcher()) as watcher:
        if no_prefect or (quick and not url):
            with Runner(watcher, getattr(parameters, "workers", None), getattr(parameters, "dask", None)) as runner:
                return steps(parameters, runner)
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # we say it better, and once
        if not url:
            watcher.say("Starting an embedded Prefect server (--no-prefect does without).")
            watcher.owns_server = True
        with contextlib.nullcontext(server.reach(url)) if url else server.local_server(lasting=False):
            return _as_flow_run(flow, parameters, watcher)


def _as_flow_run(name: str, parameters: Any, watcher: StderrWatcher) -> Batch:
    from vlm_rescore.flows import prefect_flows

    prefect_flows.WATCHER.set(watcher)
    state = getattr(prefect_flows, name)(parameters, return_state=True)
    if watcher.batch is None:
        raise watcher.error or Failure(
            "the flow run broke off", name, str(state.message), "Run again, or use --no-prefect."
        )
    return watcher.batch
