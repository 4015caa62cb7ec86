"""The commands and their flags. Those that the manual shows keep working from one release to the next."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter, _SubParsersAction
from collections.abc import Sequence
from typing import TypeAlias

from vlm_rescore.cli.shared_flags import (
    DECODING_FLAGS,
    REPEATABLE,
    SELECTION_FLAGS,
    SEVERAL_VALUES,
    SHARED_FLAGS,
    STORE_FLAGS,
)
from vlm_rescore.core.version import __version__

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"

_ROOT_FLAGS = ("--runs-root", "--dataset-root", "--store")
_COMMAND_GROUPS = {
    "rescore a folder": ("demo", "run", "serve", "score", "audit", "pin"),
    "read the results": ("summary", "compare", "explain", "report", "show"),
    "make a paper's tables and figures": ("table", "curve", "examples"),
    "submit to a leaderboard": ("validate", "pack"),
    "run single steps, and maintain the store": ("backfill", "build-metadata", "store"),
}
_RUN_HELP = "The run, as its name, a glob or a unique part of its name."


def parser() -> ArgumentParser:
    """Build the parser of the whole command line."""
    top = ArgumentParser(
        prog="vlm-rescore",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        epilog="example:\n  vlm-rescore run --runs-root RUNS\n\n"
        "Roots are paths or fsspec URLs. They can also come from VLM_RESCORE_RUNS_ROOT\n"
        "(comma-separated), VLM_RESCORE_DATASET_ROOT and VLM_RESCORE_STORE.",
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND", prog=top.prog, help=SUPPRESS)
    _add_batch_commands(commands)
    _add_single_step_commands(commands)
    _add_comparison_commands(commands)
    _add_inspection_commands(commands)
    _add_single_result_commands(commands)
    _add_submission_commands(commands)
    _add_store_commands(commands)
    top.description = "Rescore saved vision-language predictions in the frame the model answered in."
    for heading, names in _COMMAND_GROUPS.items():
        top.description += f"\n\n{heading}:"
        top.description += "".join(f"\n  {name:16}{commands.choices[name].description}" for name in names)
    return top


def _add_command(
    commands: Commands, name: str, description: str, *, example: str, flags: Sequence[str] = ()
) -> ArgumentParser:
    """Add a command that takes the given `flags` of `SHARED_FLAGS`, and return its parser."""
    command = commands.add_parser(
        name, help=description, description=description, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
    )
    command.epilog = f"example:\n  {command.prog} {example}"
    for flag in flags:
        command.add_argument(flag, **SHARED_FLAGS[flag])
    return command


def _add_format_flag(command: ArgumentParser, *other_formats: str) -> None:
    """Add `--format`, which offers a terminal table, JSON and `other_formats`."""
    command.add_argument(
        "--format",
        choices=("table", "json", *other_formats),
        default="table",
        help="The output format. Default: table, which is meant for a terminal.",
    )


def _add_batch_commands(commands: Commands) -> None:
    demo = _add_command(
        commands,
        "demo",
        "Write a small folder of simulated runs, and rescore it.",
        example="my-demo",
        flags=["--no-prefect"],
    )
    demo.add_argument(
        "folder",
        nargs="?",
        default="vlm-rescore-demo",
        metavar="DIR",
        help="A new or empty folder to write the demo in. Default: %(default)s.",
    )

    run = _add_command(
        commands,
        "run",
        "Find every result, and rescore those that are new or changed.",
        example="--runs-root RUNS --dataset-root DATA",
        flags=[*_ROOT_FLAGS, "--exclude", "--dry-run", "--no-prefect"],
    )
    run.add_argument(
        "--try-one",
        metavar="RUN",
        help="Rescore only this run, and print its scores. Give its folder, or a unique part of its name.",
    )
    run.add_argument(
        "--metrics-suffix",
        default="v2",
        metavar="SUFFIX",
        help="Write the scores beside each result as metrics_SUFFIX.json. Default: v2.",
    )
    run.add_argument("--force", action="store_true", help="Also rescore results that have not changed.")
    run.add_argument(
        "--store-only",
        action="store_true",
        help="Write only to the store, and not in the runs' folders or the dataset root.",
    )
    run.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="The number of worker processes. Default: one for each core. With --dask slurm, the number of SLURM jobs.",
    )
    run.add_argument(
        "--dask",
        metavar="ADDRESS",
        help="Score on a Dask cluster. Give its scheduler's address, or `slurm` to start workers with sbatch.",
    )
    run.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="Give up on a folder or a result that takes longer than this. Default: 3600.",
    )
    run.add_argument(
        "--verbose", action="store_true", help="Print every score, every warning and every result that was not scored."
    )

    serve = _add_command(
        commands,
        "serve",
        "Rescore every night, and serve the Prefect UI.",
        example="--runs-root RUNS --dataset-root DATA",
        flags=[*_ROOT_FLAGS, "--exclude"],
    )
    serve.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="The number of worker processes of a batch. Default: one for each core.",
    )
    serve.add_argument(
        "--cron",
        default="0 2 * * *",
        metavar="SCHEDULE",
        help="When the nightly batch starts, as a cron expression in UTC. Default: '%(default)s', which is 02:00.",
    )


def _add_single_step_commands(commands: Commands) -> None:
    backfill = _add_command(
        commands,
        "backfill",
        "Write image_transform.json for vlm-evaluation results, from their configs.",
        example="--runs-root RUNS",
        flags=["--runs-root", "--dataset-root", "--exclude", "--dry-run", "--no-prefect"],
    )
    backfill.add_argument(
        "--datasets",
        **SEVERAL_VALUES,
        metavar="NAME",
        help="Use only the results on these datasets, such as refcoco-full. Default: all.",
    )

    build = _add_command(
        commands,
        "build-metadata",
        "Add image sizes and pixel boxes to a copy of vlm-evaluation's metadata.",
        example="--dataset-root DATA",
        flags=["--exclude", "--dry-run", "--no-prefect"],
    )
    build.add_argument(
        "--dataset-root",
        "--root-dir",
        default="",
        metavar="DATA",
        help="The folder that holds datasets/ and the images. Default: VLM_RESCORE_DATASET_ROOT.",
    )
    build.add_argument(
        "--datasets",
        **SEVERAL_VALUES,
        metavar="NAME",
        help="The datasets to build: refcoco, ocid-ref or both. Default: those that the dataset root has.",
    )
    build.add_argument("--suffix", default="v2", help="Write the copy as metadata-full-SUFFIX.json. Default: v2.")


def _add_comparison_commands(commands: Commands) -> None:
    compare = _add_command(
        commands,
        "compare",
        "Compare old and new scores, or runs, groups of runs, or batches.",
        example="--runs-root RUNS --by frame --baseline letterbox",
        flags=[*STORE_FLAGS, *SELECTION_FLAGS, "--checkpoints"],
    )
    against = compare.add_mutually_exclusive_group()
    against.add_argument(
        "--baseline",
        metavar="RUN",
        help="Compare each run with this one. With --by, give the value of FIELD that the baseline group has.",
    )
    against.add_argument(
        "--batches",
        nargs=2,
        metavar=("A", "B"),
        help="Compare the scores after two batches. Each is `latest`, `previous` or the start of a batch's id.",
    )
    compare.add_argument(
        "--pairs",
        action="store_true",
        help="Test every pair of runs on the old and on the new scores, and list the conclusions that changed.",
    )
    compare.add_argument(
        "--by",
        metavar="FIELD",
        help="Group the runs by this field, and compare each group with the --baseline group. "
        "A field is a config key, a --label, `frame`, `source`, `answers` or `step`.",
    )
    compare.add_argument(
        "--top",
        type=int,
        metavar="N",
        help="Print at most N rows for each metric, or N groups or pairs. 0 prints all. "
        "Default: a screenful in the table format, and all in the others.",
    )
    _add_format_flag(compare, "csv", "markdown", "latex")

    table = _add_command(
        commands,
        "table",
        "Make a table of scores for a paper.",
        example="--runs-root RUNS --group-by image_resize_strategy --format latex",
        flags=[*STORE_FLAGS, *SELECTION_FLAGS, "--checkpoints"],
    )
    table.add_argument(
        "--group-by",
        **SEVERAL_VALUES,
        metavar="FIELD",
        help="Give the mean and standard deviation of the runs that agree on these fields. "
        "A field is a config key, a --label, `frame`, `source`, `answers` or `step`.",
    )
    table.add_argument("--spec", metavar="FILE.yaml", help="A YAML file that lists the table's rows and columns.")
    _add_format_flag(table, "csv", "markdown", "latex")

    curve = _add_command(
        commands,
        "curve",
        "Print or draw the score at each checkpoint of a training run.",
        example="--runs-root RUNS --run my-run --baseline base-model --out curve.pdf",
        flags=[*STORE_FLAGS, *SELECTION_FLAGS],
    )
    curve.add_argument("--baseline", metavar="RUN", help="Add this run's score as a horizontal line.")
    curve.add_argument("--out", metavar="FILE", help="Also draw the curves in this .pdf, .png or .svg file.")
    curve.add_argument(
        "--no-bands", dest="bands", action="store_false", help="Leave the 95%% confidence intervals out of the drawing."
    )
    _add_format_flag(curve, "csv")


def _add_inspection_commands(commands: Commands) -> None:
    examples = _add_command(
        commands,
        "examples",
        "List or draw a run's examples, or break its accuracy down.",
        example="crop --runs-root RUNS --only lost",
        flags=[*_ROOT_FLAGS, "--benchmark", "--space"],
    )
    examples.add_argument("name", metavar="RUN", help=_RUN_HELP)
    examples.add_argument(
        "--against",
        metavar="RUN",
        help="Compare with this other run, and list the examples that only one of the two got right.",
    )
    examples.add_argument(
        "--only",
        choices=("gained", "lost", "wrong", "invalid"),
        help="List only the examples that became right (gained) or wrong (lost) relative to the old scores or the "
        "--against run, those that are wrong now, or those whose answer could not be parsed (invalid).",
    )
    examples.add_argument(
        "--by",
        metavar="PROPERTY",
        help="Break the accuracy down by `error` (the kind of miss), `size` (of the target), `length` (of the "
        "expression), `aspect` (of the image), `spatial` (whether the expression has a spatial word) or any label "
        "that the examples have.",
    )
    examples.add_argument(
        "--example-id", **SEVERAL_VALUES, metavar="ID", help="List only these examples, in this order."
    )
    examples.add_argument(
        "--top",
        type=int,
        metavar="N",
        help="Use at most N examples. 0 uses all. Default: 20 in the table format, 8 with --out, and otherwise all.",
    )
    examples.add_argument("--out", metavar="FILE", help="Draw the examples as a grid in this .pdf, .png or .svg file.")
    _add_format_flag(examples, "csv", "markdown")

    explain = _add_command(
        commands,
        "explain",
        "Explain how each of a run's scores was computed.",
        example="crop --runs-root RUNS",
        flags=[*STORE_FLAGS, "--benchmark"],
    )
    explain.add_argument("name", metavar="RUN", help=_RUN_HELP)

    audit = _add_command(
        commands,
        "audit",
        "Show whether each result's answers fit the decoding that was used.",
        example="--runs-root RUNS --verdict suspect",
        flags=[*STORE_FLAGS, "--run"],
    )
    audit.add_argument(
        "--verdict",
        **REPEATABLE,
        choices=("suspect", "inconclusive", "confirmed"),
        help="List only the results with this verdict. May be repeated.",
    )
    _add_format_flag(audit)

    summary = _add_command(
        commands,
        "summary",
        "Print the last batch's summary again.",
        example="--runs-root RUNS --verbose",
        flags=[*STORE_FLAGS],
    )
    summary.add_argument("--verbose", action="store_true", help="Print every list in full, with each run's full name.")

    report = _add_command(
        commands,
        "report",
        "Write a self-contained HTML report.",
        example="--runs-root RUNS --out r.html",
        flags=[*STORE_FLAGS, "--label"],
    )
    report.add_argument("--out", required=True, metavar="FILE.html", help="The file to write.")
    report.add_argument(
        "--baseline",
        metavar="RUN",
        help="Draw this run's score as a horizontal line in every training curve. "
        "Default: a run beside the training run whose name has a word such as `base` or `baseline`.",
    )


def _add_single_result_commands(commands: Commands) -> None:
    score = _add_command(
        commands,
        "score",
        "Score one set of predictions, and write nothing.",
        example="answers.json",
        flags=[*DECODING_FLAGS],
    )
    score.add_argument(
        "benchmark",
        nargs="?",
        metavar="BENCHMARK",
        help="What to score the predictions as: boxes, points, sets, spans, or a benchmark such as refcoco or toloka. "
        "Default: it is worked out from the file's content.",
    )
    score.add_argument("predictions", metavar="PREDICTIONS", help="A file of predictions, or a folder of its shards.")
    score.add_argument(
        "--truth",
        "--dataset-root",
        metavar="PATH",
        help="The file or folder with the ground truth, or a dataset root. Default: VLM_RESCORE_DATASET_ROOT.",
    )
    score.add_argument(
        "--where",
        **REPEATABLE,
        metavar="FIELD=VALUE",
        help="Choose one evaluation of a file that holds several, as in step=100. May be repeated.",
    )
    _add_format_flag(score)

    pin = _add_command(
        commands,
        "pin",
        "Record how a run's answers are to be decoded, in rescore_pin.json.",
        example="RUNS/my-run --frame letterbox --reason 'padded labels'",
        flags=[*DECODING_FLAGS, *STORE_FLAGS, "--run", "--dry-run"],
    )
    pin.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="A file of predictions, or a folder. A folder's pin applies to every result below it.",
    )
    pin.add_argument(
        "--files",
        metavar="GLOB",
        help="Pin only the files below PATH that match this glob. Unless a harness wrote them, they count as dumps.",
    )
    pin.add_argument(
        "--reason", metavar="TEXT", help="Why you chose this decoding. It is saved in the pin and in the metrics file."
    )
    pin.add_argument("--clear", action="store_true", help="Remove the pin of each PATH.")
    pin.add_argument(
        "--accept",
        action="store_true",
        help="Pin every decoding that was inferred or that the audit clearly suggests. "
        "It takes --store or --runs-root and an optional --run, and no PATH.",
    )

    show = _add_command(
        commands,
        "show",
        "Draw one example with its prediction and its ground truth.",
        example="crop --runs-root RUNS --out box.png",
        flags=[*_ROOT_FLAGS, "--benchmark"],
    )
    show.add_argument("result", metavar="RUN", help="A run's name, a result's folder, or a file of predictions.")
    show.add_argument(
        "--example-id", metavar="ID", help="The example to draw. Default: the one that gained most from rescoring."
    )
    show.add_argument("--out", required=True, metavar="FILE.png", help="The file to write.")


def _add_submission_commands(commands: Commands) -> None:
    validate = _add_command(
        commands,
        "validate",
        "List everything that a leaderboard would reject in a submission.",
        example="arctic pose_p1_test.zip",
    )
    validate.add_argument("benchmark", metavar="BENCHMARK", help="The leaderboard: sherlock, arctic or toloka.")
    validate.add_argument(
        "submission", metavar="SUBMISSION", help="A zip file, a folder that is to be packed, or Toloka's answer.csv."
    )
    validate.add_argument(
        "--truth",
        "--dataset-root",
        metavar="PATH",
        help="Also check that the submission covers the split. "
        "Give Sherlock's instance ids, ARCTIC's protocol file, Toloka's questions, or a dataset root.",
    )

    pack = _add_command(
        commands,
        "pack",
        "Make and validate the zip file that a leaderboard takes.",
        example="sherlock scores/ --out test_set_predictions.zip",
    )
    pack.add_argument("benchmark", metavar="BENCHMARK", help="The leaderboard: sherlock or arctic.")
    pack.add_argument("folder", metavar="FOLDER", help="The folder that holds the predictions.")
    pack.add_argument("--out", required=True, metavar="FILE.zip", help="The file to write, if it is valid.")
    pack.add_argument(
        "--truth",
        "--dataset-root",
        metavar="PATH",
        help="Sherlock's instance ids, ARCTIC's protocol file, or a dataset root. "
        "Sherlock needs it for JSON predictions and for the validation set.",
    )


def _add_store_commands(commands: Commands) -> None:
    store = _add_command(
        commands, "store", "Show the store's history, or clean the store up.", example="history --runs-root RUNS"
    )
    actions = store.add_subparsers(dest="action", required=True, metavar="ACTION", help="What to do with the store.")

    history = _add_command(
        actions,
        "history",
        "List the batches, and what each one changed.",
        example="--store STORE",
        flags=[*STORE_FLAGS, "--run"],
    )
    history.add_argument("names", nargs="*", metavar="RUN", help="List each change to these runs' scores instead.")
    _add_format_flag(history)

    move = _add_command(
        actions,
        "move",
        "Tell the store that a root has moved. No run is moved.",
        example="/old/runs /new/runs --store STORE",
        flags=[*STORE_FLAGS, "--dry-run"],
    )
    move.add_argument("old", metavar="OLD", help="The path or URL that the root used to have.")
    move.add_argument("new", metavar="NEW", help="The path or URL that it has now.")

    forget = _add_command(
        actions,
        "forget",
        "Remove runs and their history from the store. Their own files are not touched.",
        example="'debug-*' --store STORE --dry-run",
        flags=[*STORE_FLAGS, "--run", "--dry-run"],
    )
    forget.add_argument(
        "names", nargs="*", metavar="RUN", help="A run's whole name, a glob, or the path of a runs root."
    )

    _add_command(
        actions,
        "prune",
        "Remove superseded scores and caches from the store.",
        example="--store STORE --dry-run",
        flags=[*STORE_FLAGS, "--dry-run"],
    )
