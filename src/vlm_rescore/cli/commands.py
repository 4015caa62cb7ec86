"""Each command calls the API and prints. Its answer is the exit code."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from typing import Any

from vlm_rescore.analysis import history
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.api import answers, batches, packing, pinning, scoring, upkeep
from vlm_rescore.api.options import as_labels, as_location, output_file
from vlm_rescore.api.store_view import StoreView, open_store, selection
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.commands import flag_words, store_command
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.words import count
from vlm_rescore.reports import (
    example_lists,
    explanation,
    listings,
    text,
)
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.summary import terminal as summary_text
from vlm_rescore.reports.summary.build import summarize
from vlm_rescore.storage.writes import make_folder, write

_DECODING = ("frame", "answers", "min_pixels", "max_pixels", "longest_side", "screen", "scale_factor", "column")
_FOR_MACHINES = ("json", "csv")
"""These formats have no caption or legend, so what those would say goes to stderr."""


def dispatch(arguments: Namespace) -> int:
    """Run a command. Whichever it is, and however it ends, it tells of any damage that it met in the store."""
    try:
        code: int = globals()[arguments.command.replace("-", "_")](arguments)
    finally:
        if "opened" in arguments:
            _warn(arguments.opened.damage())
    return code


def run(arguments: Namespace) -> int:
    flags = ("store", "dry_run", "try_one", "metrics_suffix", "force", "workers", "dask", "store_only", "timeout")
    publish = partial(_tell, verbose=arguments.verbose, all_scores=arguments.verbose or bool(arguments.try_one))
    options = _flags(arguments, *flags, "no_prefect", "exclude")
    return 0 if batches.run(arguments.runs_root, arguments.dataset_root, **options, publish=publish).ok else 1


def summary(arguments: Namespace) -> int:
    summarized = summarize(history.last_batch(_store(arguments).read()), complete=True)
    print(summary_text.render_in_full(summarized) if arguments.verbose else summary_text.render(summarized))
    return 0


def demo(arguments: Namespace) -> int:
    batch, drawn = batches.demo(arguments.folder, no_prefect=arguments.no_prefect)
    print("The runs, pictures and answers of this demo are simulated.\n")
    code = _tell(batch)
    print(f"\n{listings.next_steps(batch, drawn)}")
    return code


def backfill(arguments: Namespace) -> int:
    flags = _flags(arguments, "runs_root", "dataset_root", "datasets", "exclude", "dry_run", "no_prefect")
    return _conclude(batches.backfill(**flags))


def build_metadata(arguments: Namespace) -> int:
    flags = _flags(arguments, "dataset_root", "datasets", "exclude", "suffix", "dry_run", "no_prefect")
    return _conclude(batches.build_metadata(**flags))


def serve(arguments: Namespace) -> int:
    flags = _flags(arguments, "runs_root", "dataset_root", "store", "cron", "workers", "exclude")
    batches.serve(**flags, say=lambda line: print(line, flush=True))
    return 0


def compare(arguments: Namespace) -> int:
    flags = _flags(arguments, "baseline", "by", "batches", "pairs", "checkpoints", "top")
    return _print(answers.compare(_store(arguments).read(), _selection(arguments), **flags), arguments.format)


def table(arguments: Namespace) -> int:
    view, own = _store(arguments), _flags(arguments, "spec", "group_by", "checkpoints")
    flags = own | _flags(arguments, "label", "run", "benchmark", "metric", "space", "format")
    flags["spec"] = arguments.spec and as_location(arguments.spec)  # which is absolute, and has no credentials
    command = store_command(view.at, "table", *flag_words(flags))
    return _print(answers.table(view.read(), _selection(arguments), **own, command=command), arguments.format)


def curve(arguments: Namespace) -> int:
    answer = answers.curve(
        _store(arguments).read(), _selection(arguments), **_flags(arguments, "baseline", "out", "bands")
    )
    if arguments.out:
        print(terminal(f"Wrote {arguments.out}"), file=sys.stderr)
    return _print(answer, arguments.format)


def examples(arguments: Namespace) -> int:
    view, chosen = _store(arguments), selection(benchmark=arguments.benchmark, space=arguments.space)
    found = view.run_examples(arguments.name, arguments.against, chosen, arguments.dataset_root)
    table = view.listed(found, arguments.only, arguments.by, arguments.example_id)
    top = 0 if arguments.example_id and arguments.top is None else arguments.top
    drawn = view.draw(found, table, top, arguments.dataset_root, arguments.out) if arguments.out else None
    if drawn:
        _say(f"Wrote {arguments.out}, with {count(drawn.examples, 'example')}.")
    else:
        print(example_lists.render(table, arguments.format, top, found.other_run))
    return _warn(view.warnings_of(found, table, drawn))


def explain(arguments: Namespace) -> int:
    print(explanation.explain(_store(arguments).read(), arguments.name, selection(benchmark=arguments.benchmark)))
    return 0


def audit(arguments: Namespace) -> int:
    view = _store(arguments)
    outcomes = view.audited(arguments.run, arguments.verdict)
    if arguments.format == "json":
        print(text.as_json(listings.audit_rows(outcomes)))
    else:
        print(listings.audit_table(outcomes, view.at, everything=bool(arguments.run or arguments.verdict)))
    return 0


def pin(arguments: Namespace) -> int:
    options = _flags(arguments, *_DECODING, "files", "clear", "reason")
    if not arguments.accept:
        said = pinning.pin(arguments.paths, dry_run=arguments.dry_run, **options)
    elif arguments.paths or any(options.values()):
        raise UsageError("--accept takes no PATH and no choices: narrow it with --run.")
    else:
        view = _store(arguments)
        said = pinning.accept(view.audited(arguments.run), view.at, dry_run=arguments.dry_run)
    then = "Dry run: nothing was written." if arguments.dry_run else "The next `run` rescores what this concerns."
    return _say(*said, then)


def store(arguments: Namespace) -> int:
    opened = _store(arguments).read()
    if arguments.action == "move":
        return _say(*upkeep.move(opened, arguments.old, arguments.new, dry_run=arguments.dry_run))
    if arguments.action == "prune":
        return _say(*upkeep.prune(opened, dry_run=arguments.dry_run))
    runs = [*arguments.names, *arguments.run]
    if arguments.action == "forget":
        return _say(*upkeep.forget(opened, runs, dry_run=arguments.dry_run))
    as_json = arguments.format == "json"
    if runs:
        moves = history.moves_of_runs(opened, runs)
        print(text.as_json([move.as_row() for move in moves]) if as_json else listings.run_history(moves))
    else:
        rows = history.batch_rows(opened)
        print(text.as_json(rows) if as_json else listings.batch_history(rows))
    return 0


def report(arguments: Namespace) -> int:
    from vlm_rescore.reports.page.render import render_report

    out = output_file(arguments.out, ".html", ".htm")
    page = render_report(_store(arguments).read(), as_labels(arguments.label), baseline=arguments.baseline)
    make_folder(out.parent)
    write(out, page.encode())
    return _say(f"Wrote {out}")


def show(arguments: Namespace) -> int:
    from vlm_rescore.api import showing  # these import Pillow's drawing
    from vlm_rescore.reports import picture

    flags = _flags(arguments, "example_id", "dataset_root", "runs_root", "store", "benchmark")
    drawn = showing.show(arguments.result, arguments.out, **flags)
    if not picture.has_an_old_box(drawn):
        grades = "{} before; {} now".format(*picture.grades(drawn))
    else:
        grades = f"IoU {drawn.old_iou:.3f} old, {drawn.new_iou:.3f} new"
    return _say(f"Example {drawn.id}: {grades}", f"Wrote {arguments.out}")


def score(arguments: Namespace) -> int:
    scored = scoring.score(
        arguments.benchmark, arguments.predictions, **_flags(arguments, "truth", "where", *_DECODING)
    )
    if arguments.format == "json":
        head = {"benchmark": scored.benchmark, "dataset": scored.dataset, "n_examples": scored.rows.height}
        print(text.as_json({**head, **scored.figures()}))
    else:
        print(listings.single_score(scored))
    return _warn(scored.warnings)


def validate(arguments: Namespace) -> int:
    name = arguments.submission
    if faults := packing.validate(arguments.benchmark, name, arguments.truth):
        return _list_faults(name, faults)
    if arguments.truth:
        return _say(f"{name} is valid.")
    return _say(f"{name} is valid. With --truth, it is also checked against the split.")


def pack(arguments: Namespace) -> int:
    packed = packing.pack(arguments.benchmark, arguments.folder, arguments.out, arguments.truth)
    if packed.faults:
        return _list_faults(arguments.folder, packed.faults, "Nothing was written.")
    return _say(*packed.warnings, f"Wrote {arguments.out}, with {count(packed.files, 'file')}. It is valid.")


def _list_faults(name: str, faults: list[str], *then: str) -> int:
    _say(f"{name} has {count(len(faults), 'fault')}:", *(f"- {fault}" for fault in faults), *then)
    return 1


def _tell(batch: BatchResult, *, verbose: bool = False, all_scores: bool = False) -> int:
    if batch.dry_run or all_scores:
        lead = summary_text.plan(batch) if batch.dry_run else listings.scores_of(batch)
        print(lead, end="\n\n" if lead else "")
    if not batch.dry_run:
        print(terminal(f"Batch {batch.id}, store {batch.store}"), file=sys.stderr)
    return _conclude(batch, verbose or batch.dry_run)


def _conclude(batch: BatchResult, verbose: bool = True) -> int:
    summarized = summarize(batch)
    print(summary_text.render_in_full(summarized) if verbose else summary_text.render(summarized), flush=True)
    return 0 if batch.ok else 1


def _flags(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _store(arguments: Namespace) -> StoreView:
    arguments.opened = view = open_store(arguments.store, runs_root=arguments.runs_root)
    return view


def _selection(arguments: Namespace) -> Selection:
    return selection(**_flags(arguments, "run", "benchmark", "metric", "space", "label"))


def _say(*lines: str) -> int:
    print(*map(terminal, lines), sep="\n")
    return 0


def _warn(warnings: Iterable[str]) -> int:
    for warning in dict.fromkeys(warnings):
        print(text.wrapped(f"Warning: {warning}"), file=sys.stderr)
    return 0


def _print(answer: answers.Answer, form: str) -> int:
    print(answer.text(form))
    return _warn(answer.warning_texts(with_legend=form in _FOR_MACHINES))
