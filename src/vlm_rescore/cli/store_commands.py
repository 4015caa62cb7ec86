"""The commands that read or maintain the store, and `pin`, which can take its decodings from the store."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from vlm_rescore.analysis import history
from vlm_rescore.analysis.selection import Selection, select_results
from vlm_rescore.api import maintenance, pinning, tables
from vlm_rescore.api.examples import ExampleListing
from vlm_rescore.api.options import as_labels, as_location, as_selection, output_file
from vlm_rescore.api.store_reader import StoreReader, find_store
from vlm_rescore.cli.commands import flag_values
from vlm_rescore.cli.output import print_lines, print_warnings
from vlm_rescore.core.commands import flag_words, store_command
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import count
from vlm_rescore.reports import example_lists, explanation, listings, text
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.summary import terminal as summary_text
from vlm_rescore.reports.summary.build import summarize
from vlm_rescore.runs.pins import CHOICES
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.writes import make_folder, write

_FORMATS_WITHOUT_LEGEND = ("json", "csv")
"""What a caption or a legend would say goes to stderr in these formats."""


def summary(arguments: Namespace) -> None:
    """Print the last batch's summary."""
    last = summarize(history.last_batch(_read_store(arguments)), complete=True)
    print(summary_text.render_in_full(last) if arguments.verbose else summary_text.render(last))


def compare(arguments: Namespace) -> None:
    """Print a comparison of old and new scores, or of runs, groups or batches."""
    options = flag_values(arguments, "baseline", "by", "batches", "pairs", "checkpoints", "top")
    _print_table(tables.compare(_read_store(arguments), _selection(arguments), **options), arguments.format)


def table(arguments: Namespace) -> None:
    """Print a table for a paper. In LaTeX, it has a comment with the command that makes it again."""
    stored = _read_store(arguments)
    options = flag_values(arguments, "spec", "group_by", "checkpoints")
    flags = options | flag_values(arguments, "label", "run", "benchmark", "metric", "space", "format")
    flags["spec"] = arguments.spec and as_location(arguments.spec)  # A location is absolute, and shows no credentials.
    command = store_command(stored.at, "table", *flag_words(flags))
    _print_table(tables.table(stored, _selection(arguments), **options, command=command), arguments.format)


def curve(arguments: Namespace) -> None:
    """Print the training curves, and draw them if --out is given."""
    options = flag_values(arguments, "baseline", "out", "bands")
    output = tables.curve(_read_store(arguments), _selection(arguments), **options)
    if arguments.out:
        print(terminal(f"Wrote {arguments.out}"), file=sys.stderr)
    _print_table(output, arguments.format)


def examples(arguments: Namespace) -> None:
    """Print a run's examples, or draw them if --out is given."""
    listing = ExampleListing(
        _read_store(arguments),
        arguments.name,
        as_selection(benchmark=arguments.benchmark, space=arguments.space),
        example_ids=arguments.example_id,
        **flag_values(arguments, "against", "only", "by", "dataset_root"),
    )
    top = arguments.top
    if top is None and arguments.example_id:
        top = 0  # This lifts the default limit, so that every requested example is shown.
    if arguments.out:
        drawn = listing.draw(arguments.out, top)
        print_lines(f"Wrote {arguments.out}, with {count(drawn, 'example')}.")
    else:
        print(example_lists.render(listing.table, arguments.format, top, listing.other_run))
    print_warnings(listing.warnings())


def explain(arguments: Namespace) -> None:
    """Print how each of a run's scores was computed."""
    print(explanation.explain(_read_store(arguments), arguments.name, as_selection(benchmark=arguments.benchmark)))


def audit(arguments: Namespace) -> None:
    """Print the audit's verdict on each result."""
    stored = _read_store(arguments)
    outcomes = _audited_results(stored, arguments.run, arguments.verdict)
    if arguments.format == "json":
        print(text.as_json(listings.audit_rows(outcomes)))
    else:
        print(listings.audit_table(outcomes, stored.at, everything=bool(arguments.run or arguments.verdict)))


def pin(arguments: Namespace) -> None:
    """Write or remove pins, the files that record how to decode a run's answers, and print what they apply to.

    With --accept, the decodings are not given by flags, but are those that were inferred or that the audit suggests.
    """
    options = flag_values(arguments, *CHOICES, "column", "files", "clear", "reason")
    if not arguments.accept:
        lines = pinning.pin(arguments.paths, dry_run=arguments.dry_run, **options)
    elif arguments.paths or any(options.values()):
        raise UsageError("--accept cannot be combined with a PATH or a decoding. To limit it, use --run.")
    else:
        stored = _read_store(arguments)
        lines = pinning.accept(_audited_results(stored, arguments.run), stored.at, dry_run=arguments.dry_run)
    print_lines(*lines)
    print_lines(
        "Dry run: nothing was written." if arguments.dry_run else "The next `run` rescores the affected results."
    )


def store(arguments: Namespace) -> None:
    """Carry out `store move`, `store prune`, `store forget` or `store history`."""
    stored = _read_store(arguments)
    if arguments.action == "move":
        print_lines(*maintenance.move(stored, arguments.old, arguments.new, dry_run=arguments.dry_run))
    elif arguments.action == "prune":
        print_lines(*maintenance.prune(stored, dry_run=arguments.dry_run))
    elif arguments.action == "forget":
        print_lines(*maintenance.forget(stored, [*arguments.names, *arguments.run], dry_run=arguments.dry_run))
    else:
        _print_history(stored, [*arguments.names, *arguments.run], as_json=arguments.format == "json")


def report(arguments: Namespace) -> None:
    """Write the HTML report."""
    from vlm_rescore.reports.page.render import render_report  # The other commands do not need its imports.

    out = output_file(arguments.out, ".html", ".htm")
    page = render_report(_read_store(arguments), as_labels(arguments.label), baseline=arguments.baseline)
    make_folder(out.parent)
    write(out, page.encode())
    print_lines(f"Wrote {out}")


def _read_store(arguments: Namespace) -> Store:
    """Return the store that the flags name. Its reader is left in `arguments`, for `dispatch` to report any damage."""
    reader = arguments.store_reader = StoreReader(find_store(arguments.store, arguments.runs_root))
    return reader.read()


def _selection(arguments: Namespace) -> Selection:
    return as_selection(**flag_values(arguments, "run", "benchmark", "metric", "space", "label"))


def _audited_results(stored: Store, runs: Sequence[str], verdicts: Sequence[str] = ()) -> list[ResultOutcome]:
    """Return the results of `runs` whose audit has one of `verdicts`. An empty list of either selects all."""
    outcomes = select_results(stored.latest().values(), as_selection(runs))
    return [outcome for outcome in outcomes if outcome.audit and (not verdicts or outcome.audit.verdict in verdicts)]


def _print_history(stored: Store, runs: Sequence[str], *, as_json: bool) -> None:
    """Print each change to the scores of `runs` or, with no runs, the list of batches."""
    if runs:
        changes = history.score_changes_of_runs(stored, runs)
        print(text.as_json([change.as_row() for change in changes]) if as_json else listings.run_history(changes))
    else:
        rows = history.batch_rows(stored)
        print(text.as_json(rows) if as_json else listings.batch_history(rows))


def _print_table(output: tables.TableOutput, output_format: str) -> None:
    print(output.render(output_format))
    print_warnings(output.warning_texts(with_legend=output_format in _FORMATS_WITHOUT_LEGEND))
