"""Formats the output of `compare` as a terminal table, Markdown, LaTeX, CSV or JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from vlm_rescore.analysis.rows import Comparison, Line, Row, Section
from vlm_rescore.core.words import count
from vlm_rescore.reports import escaping, sentences, text
from vlm_rescore.reports.sentences import format_like_score
from vlm_rescore.reports.text import grid, paragraphs, wrapped

DEFAULT_TOP = 25
_MANY_METRICS = 6


def render(comparison: Comparison, form: str, top: int | None) -> str:
    """Return a comparison in the format `form`, with `top` rows for each metric. A `top` of 0 gives all rows."""
    if form == "table":
        return as_terminal(comparison, DEFAULT_TOP if top is None else top)
    if form in ("json", "csv"):
        rows = comparison.rows(top or 0)
        return text.as_json(rows) if form == "json" else text.records_as_csv(rows, Row)
    return _as_markdown_or_latex(comparison, form, top)


def _as_markdown_or_latex(comparison: Comparison, form: str, top: int | None) -> str:
    """Return a caption, a table of the `top` rows for each metric, and a legend. A `top` of 0 or None gives all."""
    parts, caption = [], sentences.caption(comparison)
    for section in comparison.shown():
        title = sentences.title(section)
        headers, *body = _table(comparison, section, section.lines[: top or None])
        # Only the terminal's narrow table abbreviates this heading.
        headers = ["published" if header == "publ." else header for header in headers]
        if form == "markdown":
            parts.append(f"### {escaping.markdown(title)}\n\n{text.markdown_table(headers, body)}")
        else:
            escaped = [[escaping.latex(cell.strip()) for cell in row] for row in (headers, *body)]
            parts.append(text.latex_lines(escaped, title))
    if form == "markdown":
        return paragraphs(escaping.markdown(caption), *parts, escaping.markdown(_legend(comparison)))
    return paragraphs(
        r"% Needs \usepackage{booktabs}.", escaping.latex(caption), *parts, escaping.latex(_legend(comparison))
    )


def as_terminal(comparison: Comparison, top: int) -> str:
    """Return a comparison as text: a table for each metric, or one table for a benchmark that has many metrics."""
    if not comparison.sections:
        return paragraphs(wrapped(sentences.caption(comparison)), "Nothing to compare.")
    by_dataset: dict[str, list[Section]] = defaultdict(list)
    for section in comparison.shown():
        by_dataset[section.dataset].append(section)
    parts = []
    for sections in by_dataset.values():
        if len(sections) >= _MANY_METRICS and all(_shows_scores_only(comparison, section) for section in sections):
            parts.append(_metrics_by_runs(sections, top))
        else:
            parts += [_section(comparison, section, top) for section in sections]
    hidden = len(comparison.sections) - len(comparison.shown())
    more = f" With --metric '*', `compare` shows {count(hidden, 'further metric')}." if hidden else ""
    return paragraphs(wrapped(sentences.caption(comparison)), *parts, wrapped((_legend(comparison) + more).strip()))


def _legend(comparison: Comparison) -> str:
    """Return the text below the tables, which explains their symbols."""
    sections = comparison.shown()
    if all(_shows_scores_only(comparison, section) for section in sections):
        return "Ranks go by score alone: `compare --pairs` tests the differences between runs."
    correction = sentences.correction(line.row.comparisons for section in sections for line in section.lines)
    legend = f"±: 95% interval of the change; *: p < 0.05 {correction}."
    if not comparison.baseline:
        legend += " !: changed order with another run."
        legend += " Ranks go by score alone; `compare --pairs` tests the differences."
    return legend


def label(line: Line) -> str:
    """Return a line's name, followed in brackets by anything that a reader must know before quoting its score."""
    applies = {
        line.row.state: not line.outcome.is_scored,
        "suspect": line.outcome.is_suspect,
        "inferred": line.outcome.is_inferred,
        "partial": line.row.partial,
        "copy": line.row.copy_of is not None,
        "same config": line.differs_only_by_seed,
    }
    flags = [flag for flag, applies_to_line in applies.items() if applies_to_line]
    if what_changed := line.row.changed:  # Between two batches, this is a text such as "added" or "config".
        flags.append(what_changed)
    return f"{line.label} [{'; '.join(flags)}]" if flags else line.label


def _shows_scores_only(comparison: Comparison, section: Section) -> bool:
    """Return whether a section has only one score for each run, and so no change to show."""
    return not (comparison.baseline or comparison.batches) and section.has_one_protocol


def _headers_of_old_and_new(comparison: Comparison) -> tuple[str, str]:
    """Return the two score columns' headings: for a baseline and a run, two batches, or before and after rescoring."""
    if comparison.baseline:
        return "base", "run"
    return ("A", "B") if comparison.batches else ("old", "new")


def _cells(comparison: Comparison, line: Line, scores_only: bool) -> dict[str, str]:
    """Return the formatted table cells of one run's line, by their column headings.

    With `scores_only`, there is no change to show. Otherwise `*` marks a significant change, `!` a run that changed
    order with another, and `gain/loss` counts the examples that became right and wrong.
    """
    row = line.row
    formatted = partial(format_like_score, line)
    cells = {"publ.": formatted(row.published)}
    if scores_only:
        cells["score"] = formatted(row.new)
        cells["95% interval"] = sentences.interval(line, row.new_ci_low, row.new_ci_high)
        cells["n"], cells["rank"] = f"{row.n:,}", str(row.rank_new or "-")
        return cells
    old_header, new_header = _headers_of_old_and_new(comparison)
    cells[old_header], cells[new_header] = formatted(line.estimate.old), formatted(row.new)
    cells["change"] = formatted(row.delta, "+") + ("*" if line.is_significant else " ")
    cells["±"] = "-" if row.ci_high is None or row.delta is None else formatted(row.ci_high - row.delta)
    cells["gain/loss"] = "-" if row.gained is None else f"{row.gained}/{row.lost}"
    if row.rank_new:
        cells["rank"] = f"{row.rank_old or '-'}→{row.rank_new}" + ("!" if row.reversal else "")
    else:
        cells["rank"] = "-"
    return cells


def _table(comparison: Comparison, section: Section, lines: Sequence[Line]) -> list[list[str]]:
    """Return the cells of a section's table, with the headings as the first row and without empty columns."""
    scores_only = _shows_scores_only(comparison, section)
    cells = [_cells(comparison, line, scores_only) for line in lines]
    _, new_header = _headers_of_old_and_new(comparison)
    score_rows = text.without_empty_columns(cells, always=(new_header, "score"))
    return [[name, *row] for name, row in zip(["run", *map(label, lines)], score_rows, strict=True)]


def _section(comparison: Comparison, section: Section, top: int) -> str:
    """Return one section as text, with its title, its `top` rows and sentences about what changed."""
    lines = section.lines[: top or None]
    if not any(line.row.rank_old == 1 for line in lines):  # The former leader is shown however far it fell.
        former_leaders, _ = section.leaders()
        lines += former_leaders[:1]
    headers, *body = _table(comparison, section, lines)
    footnotes = [
        sentences.describe_new_leader(section),
        sentences.describe_absent_leader(section),
        sentences.describe_largest_change(section.lines),
    ]
    if omitted := len(section.lines) - len(lines):
        footnotes.append(f"{omitted:,} more: narrow `compare` with --run, or see all with --top 0.")
    return "\n".join([wrapped(sentences.title(section)), grid(headers, body), *map(wrapped, filter(None, footnotes))])


def _score_with_margin(line: Line) -> str:
    """Return a line's score and, if it has a 95% interval, the distance to its upper end, as in `85.20 ± 0.66`."""
    score = format_like_score(line, line.row.new)
    if line.row.new_ci_high is None:
        return score
    margin = line.row.new_ci_high - (line.row.new or 0)
    return f"{score} ± {format_like_score(line, margin)}"


def _metrics_by_runs(sections: Sequence[Section], top: int) -> str:
    """Return one table with a row for each metric and a column for each run. Runs are numbered to keep it narrow."""
    runs = list(dict.fromkeys(label(line) for section in sections for line in section.lines))
    shown, rows = runs[: top or None], []
    for section in sections:
        cells = dict.fromkeys(shown, "-")
        for line in section.lines:
            is_best = line.row.rank_new == 1 and len(section.lines) > 1
            cells[label(line)] = _score_with_margin(line) + ("*" if is_best else " ")
        heading = text.metric_heading(section.metric, lower_is_better=section.score.lower_is_better)
        rows.append([heading, *(cells[run] for run in shown)])
    legend = [f"#{number}: {run}" for number, run in enumerate(shown, 1)]
    if len(runs) > len(shown):
        legend.append(f"{len(runs) - len(shown):,} more: `compare` shows all with --top 0.")
    table = text.wide_grid(["metric", *(f"#{number + 1}" for number in range(len(shown)))], rows)
    title = f"{sections[0].dataset} (±: 95% interval; *: best score, not tested; ↓: lower is better)"
    return "\n".join([wrapped(title), table, *map(wrapped, legend)])
