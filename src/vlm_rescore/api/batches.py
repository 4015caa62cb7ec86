"""The functions that run a flow, or serve the flows as deployments."""

from collections.abc import Callable, Sequence

from vlm_rescore.api.options import Path, Paths, Patterns, as_model, as_patterns, as_urls, as_usage_errors
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import UsageError
from vlm_rescore.deployments.environment import NO_TELEMETRY, temporary_environment
from vlm_rescore.deployments.launch import launch
from vlm_rescore.flows.parameters import BackfillParameters, MetadataParameters, RunParameters
from vlm_rescore.storage.credentials import split_url
from vlm_rescore.storage.location import locate
from vlm_rescore.tasks.announce import mark_announced


def run(
    runs_root: Paths = (),
    dataset_root: Path | None = None,
    *,
    store: Path | None = None,
    dry_run: bool = False,
    try_one: Path | None = None,
    force: bool = False,
    store_only: bool = False,
    metrics_suffix: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    timeout: float | None = None,
    report: bool = False,
    no_prefect: bool = False,
    exclude: Patterns = (),
    publish: Callable[[BatchResult], object] | None = None,
) -> BatchResult:
    """Find every result under `runs_root`, and rescore those that are new or changed.

    Args:
        runs_root: A folder that holds runs, or a list of them, as paths or fsspec URLs. By default,
            `VLM_RESCORE_RUNS_ROOT`.
        dataset_root: The folder that holds `datasets/`, which most dumps and harness logs do not need. By default,
            `VLM_RESCORE_DATASET_ROOT`.
        store: The folder of Parquet files that holds the scores and their history. By default, `VLM_RESCORE_STORE`, or
            else `.vlm-rescore` under the first runs root.
        dry_run: Find out what would be done, and write nothing.
        try_one: Rescore only this run. Give its folder, or a unique part of its name.
        force: Also rescore results that have not changed.
        store_only: Write only to the store, and not in the runs' folders or the dataset root.
        metrics_suffix: Write the scores beside each result as `metrics_<suffix>.json`. By default, `v2`.
        workers: The number of worker processes, by default one for each core. With `dask="slurm"`, the number of SLURM
            jobs.
        dask: Score on a Dask cluster. Give its scheduler's address, or `slurm` to start workers with sbatch.
        timeout: Give up on a folder or a result that takes more than this many seconds. By default, 3600.
        report: Write `report.html` in the store at the end.
        no_prefect: Do the same work without a Prefect server, which takes several seconds to start.
        exclude: Skip the folders that match these names, paths or globs.
        publish: A function that is called with the finished batch, for example to post its summary. If it raises, the
            next batch reports this batch's new results again.

    Returns:
        The batch. Iterating over it gives each result's outcome, and `.ok` says whether the command would exit 0. A
            result that is blocked or failed does not raise: its outcome has a `.problem`.

    Raises:
        Refusal: The batch could not run at all, for example because a root does not exist.
    """
    parameters = as_model(
        RunParameters,
        runs_root=as_urls(runs_root),
        dataset_root=dataset_root,
        store=store,
        dry_run=dry_run,
        try_one=try_one,
        force=force,
        store_only=store_only,
        metrics_suffix=metrics_suffix,
        workers=workers,
        dask=dask,
        timeout=timeout,
        report=report,
        exclude=as_patterns(exclude),
    )
    result = launch("rescore", parameters, no_prefect=no_prefect)
    if publish:
        publish(result)
    mark_announced(result)
    return result


def backfill(
    runs_root: Paths,
    dataset_root: Path,
    *,
    datasets: Sequence[str],
    exclude: Sequence[str],
    dry_run: bool,
    no_prefect: bool,
) -> BatchResult:
    """Write `image_transform.json` for each vlm-evaluation result, from its run's config."""
    parameters = as_model(
        BackfillParameters,
        runs_root=as_urls(runs_root),
        dataset_root=dataset_root,
        datasets=datasets,
        exclude=exclude,
        dry_run=dry_run,
    )
    return launch("backfill", parameters, no_prefect=no_prefect)


def build_metadata(
    dataset_root: Path, *, datasets: Sequence[str], exclude: Sequence[str], suffix: str, dry_run: bool, no_prefect: bool
) -> BatchResult:
    """Write a copy of each dataset's metadata that also has image sizes and boxes in pixels."""
    parameters = as_model(
        MetadataParameters,
        dataset_root=dataset_root,
        datasets=datasets,
        exclude=exclude,
        suffix=suffix,
        dry_run=dry_run,
    )
    return launch("build_metadata", parameters, no_prefect=no_prefect)


def serve(
    runs_root: Paths,
    dataset_root: Path,
    store: Path,
    cron: str,
    workers: int | None,
    exclude: list[str],
    print_line: Callable[[str], None],
) -> None:
    """Check the options, and serve the deployments until interrupted. Progress goes to `print_line`."""
    parameters = as_model(
        RunParameters, runs_root=as_urls(runs_root), dataset_root=dataset_root, store=store, workers=workers
    )
    for url in (*parameters.runs_root, parameters.dataset_root, parameters.store):
        _, credentials = split_url(url)
        if credentials:
            raise UsageError(
                "A deployment's parameters are kept on the server. Put credentials in the environment instead."
            )
    parameters.batch()  # This refuses a missing root now, and not only when the first night starts.
    roots = list(map(_absolute, parameters.runs_root))
    with temporary_environment(NO_TELEMETRY):
        from vlm_rescore.deployments import serve as serving  # This imports Prefect.

        with as_usage_errors():
            deployments = serving.make_deployments(
                roots, _absolute(parameters.dataset_root), _absolute(parameters.store), cron, workers, exclude
            )
        serving.serve(deployments, print_line)


def _absolute(url: str) -> str:
    """Return a path or a URL in its absolute form. An empty one stays empty."""
    return str(locate(url)) if url else ""
