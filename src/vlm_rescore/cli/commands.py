"""The commands that need no batch. None of them imports Prefect."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from vlm_rescore.analysis import comparison
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.errors import UsageError, count
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.reports import comparison_tables as tables
from vlm_rescore.reports import summary
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.runs import pins
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.store import DEFAULT_NAME, Store
from vlm_rescore.storage.writes import make_folder, write
from vlm_rescore.tasks import single


def compare(arguments: Namespace) -> int:
    store = _store(arguments)
    selection = Selection(arguments.run, arguments.benchmark, arguments.metric, arguments.space)
    if arguments.baseline:
        compared = comparison.against_baseline(store, arguments.baseline, selection)
    elif arguments.batches:
        compared = comparison.between_batches(store, arguments.batches[0], arguments.batches[1], selection)
    else:
        compared = comparison.old_and_new(store, store.latest().values(), selection)
    formats = {
        "table": lambda: tables.as_terminal(compared, max(0, arguments.top)),
        "json": lambda: tables.as_json(compared.rows()),
        "csv": lambda: tables.as_csv(compared),
        "markdown": lambda: tables.as_markdown(compared),
        "latex": lambda: tables.as_latex(compared),
    }
    print(formats[arguments.format]())
    _warn(compared.warnings)
    return 0


def audit(arguments: Namespace) -> int:
    outcomes = list(_store(arguments).latest().values())
    print(tables.as_json(summary.audit_rows(outcomes)) if arguments.format == "json" else summary.audit_table(outcomes))
    return 0


def pin(arguments: Namespace) -> int:
    folders, chosen = [locate(path) for path in arguments.paths], _chosen(arguments)
    if arguments.clear == bool(chosen):
        raise UsageError("Give --frame, --answers or a pixel limit to set a pin, or else --clear.")
    done = pins.clear_pins(folders) if arguments.clear else pins.set_pins(folders, chosen, arguments.reason)
    print(*map(terminal, done), "The next `run` rescores what this concerns.", sep="\n")
    return 0


def report(arguments: Namespace) -> int:
    from vlm_rescore.reports.page import render_report

    out = _out(arguments, ".html", ".htm")
    return _save(out, render_report(_store(arguments)).encode())


def show(arguments: Namespace) -> int:
    from vlm_rescore.reports import picture

    out = _out(arguments, ".png")
    if not (dataset_root := arguments.dataset_root or from_environment("dataset_root")):
        raise UsageError("Give --dataset-root, or set VLM_RESCORE_DATASET_ROOT.")
    roots, data = [locate(url) for url in arguments.runs_root or from_environment("runs_root")], locate(dataset_root)
    example = single.example_of(arguments.result, roots, data, arguments.example_id)
    image = Location(data.fs, data.prefix, example.image.removeprefix(data.prefix))
    if image == out:
        raise UsageError(f"--out names the dataset's own image, {image}.")
    print(terminal(f"Example {example.id}: IoU {example.old_iou:.3f} old, {example.new_iou:.3f} new"))
    return _save(out, picture.encode(picture.draw(example, image), "PNG"))


def score(arguments: Namespace) -> int:
    truth = arguments.truth or from_environment("dataset_root")
    benchmark, chosen = _benchmark(arguments), pins.Pin.model_validate(_chosen(arguments))
    evaluation = single.score_one(benchmark, locate(arguments.predictions), locate(truth) if truth else None, chosen)
    scored, figures = evaluation.scored, evaluation.figures()
    if arguments.format == "json":
        print(
            tables.as_json(
                {"benchmark": benchmark.name, "dataset": scored.dataset, "n_examples": scored.rows.height, **figures}
            )
        )
    else:
        counts = ", ".join(f"{number:,} {status}" for status, number in evaluation.counts().items())
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in evaluation.invalid_reasons().items())
        counts += f" ({reasons})" if reasons else ""
        print(summary.single_score(evaluation.estimates, evaluation.published, counts, scored.audit))
    _warn(evaluation.warnings)
    return 0


def validate(arguments: Namespace) -> int:
    submission = locate(arguments.submission)
    if submission.is_folder():
        raise UsageError(f"{submission} is a folder. Validate the zip that you will upload.")
    faults = _benchmark(arguments).faults(submission, locate(arguments.truth) if arguments.truth else None)
    verdict = f"{submission} has {count(len(faults), 'fault')}:" if faults else f"{submission} is valid."
    print(*map(terminal, [verdict, *(f"- {fault}" for fault in faults)]), sep="\n")
    return 1 if faults else 0


def _store(arguments: Namespace) -> Store:
    if url := arguments.store or from_environment("store"):
        return Store(locate(url)).require()
    if roots := from_environment("runs_root"):
        return Store(locate(roots[0]) / DEFAULT_NAME).require()
    raise UsageError(f"Give --store, or set VLM_RESCORE_STORE. By default `run` keeps it at RUNS_ROOT/{DEFAULT_NAME}.")


def _benchmark(arguments: Namespace) -> Benchmark[Any]:
    if arguments.benchmark not in BENCHMARKS:
        raise UsageError(f"There is no benchmark {arguments.benchmark}. There are {', '.join(BENCHMARKS)}.")
    return BENCHMARKS[arguments.benchmark]


def _chosen(arguments: Namespace) -> dict[str, object]:
    given = {key: getattr(arguments, key) for key in ("frame", "answers", "min_pixels", "max_pixels")}
    return {key: value for key, value in given.items() if value is not None}


def _out(arguments: Namespace, *suffixes: str) -> Location:
    """The suffix is insisted on, so that a slip of the hand cannot replace a metrics file."""
    if not arguments.out.lower().endswith(suffixes):
        raise UsageError(f"--out must end in {suffixes[0]}.")
    return locate(arguments.out)


def _save(out: Location, data: bytes) -> int:
    make_folder(out.parent)
    write(out, data)
    print(terminal(f"Wrote {out}"))
    return 0


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(tables.wrapped(f"Warning: {warning}"), file=sys.stderr)
