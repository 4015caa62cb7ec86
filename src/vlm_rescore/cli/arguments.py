"""Commands and flags. They are a promise: a later release may add to them, and nothing else."""

from __future__ import annotations

from argparse import ArgumentParser

from vlm_rescore import __version__

_FRAMES = "letterbox, resize-naive or resize-crop"
_ANSWERS = "how the model writes a box: strict, llava, qwen2.5-vl, ... (a wrong name lists them all)"


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="vlm-rescore",
        description="Rescore saved vision-language predictions in the frame the model answered in.",
        epilog="Roots are paths or fsspec URLs. They can also come from VLM_RESCORE_RUNS_ROOT (comma-separated), "
        "VLM_RESCORE_DATASET_ROOT and VLM_RESCORE_STORE.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *shared: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for flag in shared:
            _add_shared(sub, flag)
        return sub

    demo = command("demo", "Write a small simulated tree, rescore it, and print the comparison.", "--no-prefect")
    demo.add_argument("folder", nargs="?", default="vlm-rescore-demo", metavar="DIR", help="default: %(default)s")

    roots = "--runs-root", "--dataset-root", "--store"
    run = command("run", "Find every result, and rescore those that changed.", *roots, "--dry-run", "--no-prefect")
    run.add_argument("--try-one", metavar="RUN", help="only this run; a relative path is taken from the runs root")
    run.add_argument("--metrics-suffix", default="v2", metavar="SUFFIX", help="write metrics_SUFFIX.json (default: v2)")
    run.add_argument("--force", action="store_true", help="also rescore results that are current")
    run.add_argument("--workers", type=int, metavar="N", help="processes (default: one a core), or SLURM jobs")
    run.add_argument("--dask", metavar="ADDRESS", help="a Dask scheduler, or `slurm` to start workers with sbatch")

    purpose = "Write image_transform.json from each run's config."
    backfill = command("backfill", purpose, "--runs-root", "--dry-run", "--no-prefect")
    backfill.add_argument(
        "--datasets", nargs="+", action="extend", default=[], help="such as refcoco-full (default: all)"
    )

    build = command("build-metadata", "Add image sizes and pixel boxes to the metadata.", "--dry-run", "--no-prefect")
    build.add_argument(
        "--root-dir", dest="dataset_root", default="", metavar="D", help="the folder that holds datasets/"
    )
    build.add_argument(
        "--datasets", nargs="+", action="extend", default=[], help="refcoco, ocid-ref (default: those there)"
    )
    build.add_argument("--suffix", default="v2", help="write metadata-full-SUFFIX.json (default: v2)")

    compare = command("compare", "Compare old and new scores, runs, or batches.", "--store")
    compare.add_argument("--format", choices=("table", "json", "csv", "markdown", "latex"), default="table")
    against = compare.add_mutually_exclusive_group()
    against.add_argument("--baseline", metavar="RUN", help="each run against this run or result")
    against.add_argument("--batches", nargs=2, metavar=("A", "B"), help="the starts of two ids, or `previous latest`")
    for flag, what in (("run", "runs or results"), ("benchmark", "benchmarks or datasets"), ("metric", "metrics")):
        compare.add_argument(
            f"--{flag}", action="append", default=[], metavar="PATTERN", help=f"only these {what}; repeats"
        )
    compare.add_argument("--space", choices=("official", "image"), default="official", help="which figures to compare")
    compare.add_argument(
        "--top", type=int, default=25, metavar="N", help="rows a metric in the table; 0 for all (default: 25)"
    )

    command("audit", "Say whether each result's answers fit its frame.", "--store", "--format")

    pin = command("pin", "Record the frame or answer convention of runs or results.", "--frame")
    pin.add_argument("paths", nargs="+", metavar="PATH", help="run or result folders")
    pin.add_argument("--reason", metavar="TEXT", help="kept with the pin, and shown in provenance")
    pin.add_argument("--clear", action="store_true", help="remove the pins")

    report = command("report", "Write a self-contained HTML report.", "--store")
    report.add_argument("--out", required=True, metavar="FILE.html")

    show = command("show", "Draw one example with its prediction and both true boxes.", "--dataset-root", "--runs-root")
    show.add_argument("result", metavar="RESULT", help="a result folder")
    show.add_argument("--example-id", metavar="ID", help="default: the example that gained most")
    show.add_argument("--out", required=True, metavar="FILE.png")

    score = command("score", "Score one set of predictions, and write nothing.", "--frame", "--format")
    score.add_argument(
        "benchmark", metavar="BENCHMARK", help="boxes, refcoco, toloka, sherlock, lavis-vqa, arctic, ..."
    )
    score.add_argument("predictions", metavar="PREDICTIONS")
    score.add_argument("--truth", metavar="PATH", help="the benchmark's truth file or folder, or a dataset root")

    validate = command("validate", "List every fault in a leaderboard submission.")
    validate.add_argument("benchmark", metavar="BENCHMARK", help="sherlock or arctic")
    validate.add_argument("submission", metavar="SUBMISSION", help="the zip")
    validate.add_argument(
        "--truth", metavar="PATH", help="ARCTIC's protocol file or data folder, to find missing sequences"
    )

    serve = command("serve", "Serve the nightly schedule and the other deployments, with the Prefect UI.", *roots)
    serve.add_argument("--cron", default="0 2 * * *", help="when the nightly batch runs, in UTC (default: %(default)s)")
    return top


def _add_shared(sub: ArgumentParser, flag: str) -> None:
    match flag:
        case "--runs-root":
            sub.add_argument(flag, action="append", default=[], metavar="R", help="a folder of runs; repeats")
        case "--dataset-root":
            sub.add_argument(flag, default="", metavar="D", help="the folder that holds datasets/")
        case "--store":
            sub.add_argument(flag, default="", metavar="S", help="default: .vlm-rescore under the first runs root")
        case "--dry-run":
            sub.add_argument(flag, action="store_true", help="say what would be done, and write nothing")
        case "--no-prefect":
            sub.add_argument(flag, action="store_true", help="do the same work with no Prefect server")
        case "--format":
            sub.add_argument(flag, choices=("table", "json"), default="table")
        case "--frame":
            sub.add_argument(flag, metavar="F", help=_FRAMES)
            sub.add_argument("--answers", metavar="A", help=_ANSWERS)
            for bound in ("min", "max"):
                sub.add_argument(
                    f"--{bound}-pixels", type=int, metavar="N", help=f"qwen2.5-vl's {bound}_pixels in that run"
                )
