"""Formats the output of `table` and of `compare --by` as text, Markdown, LaTeX, CSV or JSON."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby

from vlm_rescore.analysis.group_differences import Difference
from vlm_rescore.analysis.groups import signatures_of
from vlm_rescore.analysis.independent_runs import LeftOut
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.table_cells import Cell, Table
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.steps import checkpoint_of
from vlm_rescore.core.words import abbreviate, count, natural_order
from vlm_rescore.reports import escaping, latex_tables, text
from vlm_rescore.reports.layouts import INFERRED, SUSPECT, Entry, Layout, LayoutRow, layouts_of
from vlm_rescore.reports.sentences import correction, p_value
from vlm_rescore.reports.text import format_score, paragraphs, with_detail, wrapped

_EMPHASIS = {
    "table": {"best": "[{}]", "near best": "({})", None: "{}"},
    "markdown": {"best": "**{}**", "near best": "_{}_", None: "{}"},
}
_STYLES = {"table": ("[ ]", "( )"), "markdown": ("Bold", "Italics"), "latex": ("Bold", "Underlined")}
_INFERRED = "§: a result's decoding was inferred from its answers."
_WELCH = "Welch's t-test over runs"
_LEFT_OUT = {
    "not scored": "{what}: {state}",
    "no field": "has no field {what}",
    "few examples": "under half of its run's usual examples",
    "differs from copies": "its answers differ from those of most results with its name",
    "part of a split": "covers only part of {what}",
}


def render_paper_table(table: Table, form: str, command: str) -> str:
    """Return the table in the format `form`. LaTeX output records `command`, which makes the same table again."""
    if form == "json":
        return text.as_json(table.cells)
    if form == "csv":
        return text.records_as_csv(table.cells, Cell)
    layouts = layouts_of(table)
    if not layouts:
        return paragraphs("There are no scores to put in a table.", *map(wrapped, describe_omissions(table)))
    if form == "latex":
        return paragraphs(latex_tables.PREAMBLE_COMMENT, *(_as_latex(table, layout, command) for layout in layouts))
    legend = _legend([cell for layout in layouts for cell in layout.cells], table, form)
    return _as_text(layouts, text.joined(*legend, *describe_omissions(table)), list(map(str, table.signatures)), form)


def _omissions_relevant_to(
    layout: Layout, outcomes: Sequence[ResultOutcome], left_out: Sequence[LeftOut]
) -> list[LeftOut]:
    """Return the omitted runs that the caption of one table should name. `outcomes` are the results in that table."""
    splits = {cell.split for cell in layout.cells}
    pools = set(map(pool_of, outcomes))  # A pool is a set of datasets whose results can have examples in common.

    def is_relevant(omitted: LeftOut) -> bool:
        if omitted.why == "part of a split":
            partly_evaluated_split = omitted.what
            return partly_evaluated_split in splits
        return not omitted.pool or omitted.pool in pools  # A run with no recorded pool is named in every caption.

    return list(filter(is_relevant, left_out))


def _as_latex(table: Table, layout: Layout, command: str) -> str:
    """Return one layout as a LaTeX float.

    Its caption covers only its own benchmark, since a paper may print it alone.
    """
    outcomes = [line.outcome for cell in layout.cells for line in table.lines_of(cell)]
    left_out = _omissions_relevant_to(layout, outcomes, table.left_out)
    title = f"{layout.title.rstrip('/')}." if layout.title else ""
    caption = text.joined(title, *_legend(layout.cells, table, "latex"), *describe_omissions(table, left_out))
    # The digest lets an author see whether a table in the paper still has the current numbers.
    data = [(cell.section, cell.group, cell.column, round(cell.mean, 10), cell.runs, cell.n) for cell in layout.cells]
    digest = hashlib.sha256(text.as_json([data, [row.entries for row in layout.rows]]).encode()).hexdigest()[:12]
    signatures = list(map(str, signatures_of(outcomes, table.space)))
    comments = [f"% {escaping.terminal(command)}", f"% data: {digest}"]
    return "\n".join([*comments, latex_tables.latex_float(layout, caption, signatures)])


def _as_text(layouts: Sequence[Layout], legend: str, signatures: Sequence[str], form: str) -> str:
    """Return the layouts as terminal text or Markdown, followed by the legend and the signatures."""
    if form == "markdown":
        tables = [_as_markdown(layout, is_titled=len(layouts) > 1) for layout in layouts]
        return paragraphs(*tables, escaping.markdown(legend), *map(escaping.markdown, signatures))
    return paragraphs(*map(_as_terminal, layouts), wrapped(legend), "\n".join(map(escaping.terminal, signatures)))


def _as_terminal(layout: Layout) -> str:
    lines: list[list[str]] = []
    for section, rows in groupby(layout.rows, key=lambda row: row.section):
        if section:
            lines.append([section])
        indent = "  " if section else ""
        lines += [
            [indent + row.name + row.symbols, *(_format_entry(entry, "table") for entry in row.entries)] for row in rows
        ]
    return "\n".join(filter(None, [wrapped(layout.title), text.wide_grid(_headers(layout), lines)]))


def _as_markdown(layout: Layout, *, is_titled: bool) -> str:
    lines = [list(map(escaping.markdown, _headers(layout)))]
    for section, rows in groupby(layout.rows, key=lambda row: row.section):
        if section:
            lines.append([f"_{escaping.markdown(section)}_", *[""] * len(layout.columns)])
        for row in rows:
            name = escaping.markdown(with_detail(row.name + row.symbols, row.cite))
            lines.append([name, *(_format_entry(entry, "markdown") for entry in row.entries)])
    return paragraphs(f"### {escaping.markdown(layout.title)}" if is_titled else "", text.markdown_lines(lines))


def _headers(layout: Layout) -> list[str]:
    return [layout.corner, *(text.joined(*heading) for heading in layout.columns)]


def _format_entry(entry: Entry, form: str) -> str:
    """Return an entry as terminal text or Markdown, with its emphasis, spread and footnote symbols."""
    escape = escaping.markdown if form == "markdown" else str
    value = escaping.markdown(entry.text.strip()) if form == "markdown" else entry.text
    emphasized = _EMPHASIS[form][entry.emphasis].format(value)
    return emphasized + (f" ± {entry.spread}" if entry.spread else "") + escape(entry.symbols)


def render_differences(rows: Sequence[Difference], table: Table, form: str) -> str:
    """Return the groups' differences from the baseline group in the format `form`."""
    if form == "json":
        return text.as_json(rows)
    if form == "csv":
        return text.records_as_csv(rows, Difference)
    if not rows:
        return "Nothing to compare: no other group has a result on the baseline's examples."
    layout = _difference_layout(rows, table.fields[0])
    legend = [
        *_describe_significance(rows),
        f"Each group's mean is compared with that of {rows[0].baseline}, and runs gives the size of both groups. "
        f"The interval covers the variation between runs ({_WELCH}). "
        f"*: p < 0.05 {correction(row.comparisons for row in rows)}.",
    ]
    if any(row.suspect for row in rows):
        legend.append("†: includes a result whose decoding the audit suspects is wrong.")
    if any(row.inferred for row in rows):
        legend.append(_INFERRED)
    caption = text.joined(*legend, *describe_omissions(table))
    signatures = list(map(str, table.signatures))
    if form == "latex":
        return f"{latex_tables.PREAMBLE_COMMENT}\n{latex_tables.latex_float(layout, caption, signatures)}"
    return _as_text([layout], caption, signatures, form)


def _difference_layout(rows: Sequence[Difference], field: str) -> Layout:
    """Return the table of `compare --by`, sorted by group. `field` is what the runs are grouped by."""
    headers = ["runs", "mean", "base", "change", "95% interval", "p"]
    layout_rows = []
    for row in sorted(rows, key=lambda row: natural_order(row.group)):
        name, *cells = _difference_cells(row)
        layout_rows.append(LayoutRow(section="", name=name, entries=list(map(Entry, cells))))
    return Layout(title="", corner=field, columns=[("", header) for header in headers], rows=layout_rows)


def _difference_cells(row: Difference) -> list[str]:
    """Return the formatted cells of one row of `compare --by`."""

    def formatted(value: float | None, sign: str = "") -> str:
        return format_score(value, row.fraction, sign, size=row.mean)

    interval = "-" if row.p_value is None else f"{formatted(row.ci_low, '+')} to {formatted(row.ci_high, '+')}"
    name = row.group + (SUSPECT if row.suspect else "") + (INFERRED if row.inferred else "")
    change = formatted(row.delta, "+") + ("*" if row.is_significant else " ")
    runs = f"{row.runs}:{row.baseline_runs}"
    return [
        f"{name}: {row.column}",
        runs,
        formatted(row.mean),
        formatted(row.baseline_mean),
        change,
        interval,
        p_value(row.p_value),
    ]


def _describe_significance(rows: Sequence[Difference]) -> list[str]:
    """Return a sentence for each group that counts the metrics on which it is significantly better or worse.

    Only main metrics are counted if there are any, because their subsets add no independent evidence.
    """
    rows = [row for row in rows if row.is_main] or rows
    verdicts = []
    for group in sorted({row.group for row in rows}, key=natural_order):
        tested = [row for row in rows if row.group == group and row.p_value is not None]
        significant_gains = [row.gain for row in tested if row.is_significant]
        better, worse = sum(gain > 0 for gain in significant_gains), sum(gain < 0 for gain in significant_gains)
        tally = f"significantly better on {better} and significantly worse on {worse} of {count(len(tested), 'score')}"
        verdict = tally if tested else "not tested, because a test needs more runs"
        verdicts.append(f"Against {rows[0].baseline}, {group} is {verdict}.")
    return verdicts


def _legend(cells: Sequence[Cell], table: Table, form: str) -> list[str]:
    """Return the sentences that explain the emphasis, the tests and the footnote symbols that `cells` use."""
    legend, tests = [], []
    if all(cell.fraction for cell in cells):
        legend.append("Percentages.")
    if any(cell.runs > 1 for cell in cells):
        runs = " or ".join(map(str, sorted({cell.runs for cell in cells if cell.runs > 1})))
        has_column_of_run_counts = bool(table.fields)
        which_runs = "runs" if has_column_of_run_counts else f"{runs} runs"
        legend.append(f"Mean ± standard deviation over {which_runs}.")
        tests.append(_WELCH)
    if any(cell.runs == 1 for cell in cells):
        tests.append("a paired test of single runs, which ignores the variation between seeds")
    best_style, near_best_style = _STYLES[form]
    has_published_scores = any(cell.published for cell in cells)
    has_scored_runs = any(cell.runs >= 1 for cell in cells)
    if has_scored_runs:
        legend.append(f"{best_style}: the best score{' of those scored here' if has_published_scores else ''}.")
    if any(cell.p_value is not None for cell in cells):
        corrected = correction(cell.comparisons for cell in cells)
        criterion = f"p is 0.05 or more {corrected}, by {', or '.join(tests)}"
        legend.append(f"{near_best_style}: not significantly worse ({criterion}).")
    if table.spec:
        legend += _spec_legend(cells, table)
    if has_published_scores:
        legend.append("*: as published elsewhere, and not rescored or tested.")
    if any(cell.on_other_examples for cell in cells):
        legend.append("¶: not ranked, because its examples differ from the rest of its column.")
    if any(cell.untested for cell in cells):
        legend.append("‡: not tested against the best, because a test needs two runs that differ, or shared examples.")
    if any(cell.suspect for cell in cells):
        legend.append("†: the audit suspects that a result's decoding is wrong.")
    if any(cell.inferred for cell in cells):
        legend.append(_INFERRED)
    if any(cell.space == "image" for cell in cells):
        legend.append("Box answers are scored in image space.")
    return legend


def _spec_legend(cells: Sequence[Cell], table: Table) -> list[str]:
    """Return sentences on which splits were only partly evaluated, and which columns the average leaves out.

    They are for a table that the user laid out in a spec, because the user's own headings do not show this.
    """
    sentences = []
    scored_cells = [cell for cell in cells if table.lines_of(cell)]  # These are neither averages nor published scores.
    partial_cells = [cell for cell in scored_cells if cell.partial and not cell.on_other_examples]
    if sizes := {_full_heading(table, cell.column): cell.n for cell in partial_cells}:
        listed = ", ".join(f"{name} (n={n:,})" for name, n in sizes.items())
        sentences.append(f"Only part of the split was evaluated: {listed}.")
    if names := [_full_heading(table, column) for column in table.not_averaged]:
        sentences.append(f"The average leaves out {', '.join(names)}, whose examples are in other columns too.")
    return sentences


def _full_heading(table: Table, column: str) -> str:
    """Return a column's heading, after the one that it shares with its neighbours."""
    heading = table.headings[column]
    return text.joined(heading.group, heading.name)


def describe_omissions(table: Table, left_out: Sequence[LeftOut] | None = None) -> list[str]:
    """Return sentences that say which results are not in the table, and why. `left_out` limits them to some."""
    left_out = list(dict.fromkeys(table.left_out if left_out is None else left_out))
    sentences = [_checkpoint_sentence(table)] if any(omitted.why == "other checkpoint" for omitted in left_out) else []
    # Runs that have the same reason, and one name to be listed under, are described in one phrase.
    runs_by_reason: dict[tuple[str, str], set[str]] = defaultdict(set)
    for omitted in left_out:
        if omitted.why == "copy":
            original_run = omitted.what
            runs_by_reason[original_run, omitted.why].add(omitted.run)
        elif omitted.why == "shared baseline":
            baseline_name = omitted.run.rpartition("/")[2]
            runs_by_reason[baseline_name, omitted.why].add(omitted.run)
        elif omitted.why != "other checkpoint":
            reason = _LEFT_OUT[omitted.why].format(**omitted._asdict())
            runs_by_reason[checkpoint_of(omitted.run).training_run, reason].add(omitted.run)
    if phrases := [_describe_omitted_runs(name, reason, runs) for (name, reason), runs in runs_by_reason.items()]:
        sentences.append(f"Left out: {abbreviate(phrases, most=10, longest=300)}.")
    return sentences


def _checkpoint_sentence(table: Table) -> str:
    """Return the sentence that says which checkpoint of each training run the table shows."""
    has_named_steps = table.spec and any(row.step for row in table.spec.rows)
    subject = "Unless its row names a step, each training run" if has_named_steps else "Each training run"
    if table.checkpoints != "best":
        return f"{subject} is shown at its last scored checkpoint."
    return (
        f"{subject} is shown at its best checkpoint, which was chosen on these same examples, "
        "so its score is optimistic."
    )


def _describe_omitted_runs(name: str, reason: str, runs: Collection[str]) -> str:
    """Describe runs that were left out of a table for one reason.

    `name` is the run or the baseline that they are copies of or, for any other reason, their training run.
    """
    copies = f"{len(runs):,} {'copy' if len(runs) == 1 else 'copies'} of {name}"
    if reason == "copy":
        return f"{copies} (the same answers)" if len(runs) > 1 else f"{min(runs)} (the same answers as {name})"
    if reason == "shared baseline":
        return f"{copies} (a baseline that other experiments have too)"
    return f"{min(runs)} ({reason})" if len(runs) == 1 else f"{len(runs)} checkpoints of {name} ({reason})"
