"""The commands that run a batch: `run`, `demo`, `backfill`, `build-metadata` and `serve`."""

import sys
from argparse import Namespace
from functools import partial

from vlm_rescore.api import batches
from vlm_rescore.cli.commands import flag_values
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.reports import listings
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.summary import terminal as summary_text
from vlm_rescore.reports.summary.build import summarize


def run(arguments: Namespace) -> int:
    """Rescore the new and changed results, and print the batch's summary."""
    names = ("store", "dry_run", "try_one", "metrics_suffix", "force", "workers", "dask", "store_only", "timeout")
    options = flag_values(arguments, *names, "no_prefect", "exclude")
    all_scores = arguments.verbose or bool(arguments.try_one)
    print_finished_batch = partial(_print_batch, verbose=arguments.verbose, all_scores=all_scores)
    batch = batches.run(arguments.runs_root, arguments.dataset_root, **options, publish=print_finished_batch)
    return _exit_code(batch)


def demo(arguments: Namespace) -> int:
    """Rescore a folder of simulated runs, and print the summary and the commands to try next."""
    from vlm_rescore.api.demo import run_demo  # It is imported here so that `run` starts faster.

    batch, curve = run_demo(arguments.folder, no_prefect=arguments.no_prefect)
    print("The runs, pictures and answers of this demo are simulated.\n")
    _print_batch(batch)
    print(f"\n{listings.next_steps(batch, curve)}")
    return _exit_code(batch)


def backfill(arguments: Namespace) -> int:
    """Write the missing `image_transform.json` files, and print what was done."""
    options = flag_values(arguments, "runs_root", "dataset_root", "datasets", "exclude", "dry_run", "no_prefect")
    batch = batches.backfill(**options)
    _print_summary(batch, verbose=True)
    return _exit_code(batch)


def build_metadata(arguments: Namespace) -> int:
    """Write the metadata files that have image sizes, and print what was done."""
    options = flag_values(arguments, "dataset_root", "datasets", "exclude", "suffix", "dry_run", "no_prefect")
    batch = batches.build_metadata(**options)
    _print_summary(batch, verbose=True)
    return _exit_code(batch)


def serve(arguments: Namespace) -> None:
    """Serve the deployments until interrupted."""
    options = flag_values(arguments, "runs_root", "dataset_root", "store", "cron", "workers", "exclude")
    batches.serve(**options, print_line=partial(print, flush=True))


def _print_batch(batch: BatchResult, *, verbose: bool = False, all_scores: bool = False) -> None:
    """Print a batch's summary, after its plan if it is a dry run, or else after every score if `all_scores`."""
    if batch.dry_run or all_scores:
        listing = summary_text.plan(batch) if batch.dry_run else listings.batch_scores(batch)
        print(listing, end="\n\n" if listing else "")
    if not batch.dry_run:
        print(terminal(f"Batch {batch.id}, store {batch.store}"), file=sys.stderr)
    _print_summary(batch, verbose=verbose or batch.dry_run)


def _print_summary(batch: BatchResult, *, verbose: bool) -> None:
    summary = summarize(batch)
    print(summary_text.render_in_full(summary) if verbose else summary_text.render(summary), flush=True)


def _exit_code(batch: BatchResult) -> int:
    return 0 if batch.ok else 1
