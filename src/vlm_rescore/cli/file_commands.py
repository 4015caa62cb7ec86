"""The commands that work on one result or submission: `score`, `show`, `validate` and `pack`."""

from argparse import Namespace

from vlm_rescore.api import packing, scoring
from vlm_rescore.cli.commands import flag_values
from vlm_rescore.cli.output import print_lines, print_warnings
from vlm_rescore.core.words import count
from vlm_rescore.reports import listings, text
from vlm_rescore.runs.pins import CHOICES


def score(arguments: Namespace) -> None:
    """Score one set of predictions, and print its scores."""
    options = flag_values(arguments, "truth", "where", "column", *CHOICES)
    result = scoring.score(arguments.benchmark, arguments.predictions, **options)
    if arguments.format == "json":
        header = {"benchmark": result.benchmark, "dataset": result.dataset, "n_examples": result.rows.height}
        print(text.as_json({**header, **result.to_json_entries()}))
    else:
        print(listings.single_score(result))
    print_warnings(result.warnings)


def show(arguments: Namespace) -> None:
    """Draw one example, and print how it scored before and after rescoring."""
    from vlm_rescore.api import showing  # This imports Matplotlib, which the other commands do not need.
    from vlm_rescore.reports.drawings import describe_grades

    options = flag_values(arguments, "example_id", "dataset_root", "runs_root", "store", "benchmark")
    example = showing.show(arguments.result, arguments.out, **options)
    print_lines(f"Example {example.id}: {describe_grades(example)}", f"Wrote {arguments.out}")


def validate(arguments: Namespace) -> int:
    """Print every fault of a submission, or that it is valid."""
    name = arguments.submission
    if faults := packing.validate(arguments.benchmark, name, arguments.truth):
        _print_faults(name, faults)
        return 1
    hint = "" if arguments.truth else " With --truth, it is also checked against the split."
    print_lines(f"{name} is valid.{hint}")
    return 0


def pack(arguments: Namespace) -> int:
    """Write a leaderboard's zip file, or print the faults that prevent it."""
    packed = packing.pack(arguments.benchmark, arguments.folder, arguments.out, arguments.truth)
    if packed.faults:
        _print_faults(arguments.folder, packed.faults)
        print_lines("Nothing was written.")
        return 1
    print_lines(*packed.warnings, f"Wrote {arguments.out}, with {count(packed.files, 'file')}. It is valid.")
    return 0


def _print_faults(name: str, faults: list[str]) -> None:
    print_lines(f"{name} has {count(len(faults), 'fault')}:", *(f"- {fault}" for fault in faults))
