"""A comparison as a terminal table, Markdown, LaTeX, CSV or JSON."""

from __future__ import annotations

import csv
import io
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len

from vlm_rescore.analysis.rows import Comparison, Line, Row, Section
from vlm_rescore.errors import count, some
from vlm_rescore.reports import escaping

LEGEND = "±: 95% interval of the change; *: p < 0.05 after Holm's correction; !: swapped order with another result."


def cells(comparison: Comparison, line: Line) -> dict[str, str]:
    row = line.row
    margin = None if row.ci_high is None or row.delta is None else row.ci_high - row.delta
    rank = f"{row.rank_old or '-'}→{row.rank_new}{'!' * row.reversal}" if row.rank_new else "-"
    return {
        "publ.": line.figure(row.published),
        comparison.old_is: line.figure(row.old),
        comparison.new_is: line.figure(row.new),
        "change": line.figure(row.delta, "+") + ("*" if line.is_significant else " "),
        "±": line.figure(margin),
        "gain/loss": "-" if row.gained is None else f"{row.gained}/{row.lost}",
        "rank": rank,
    }


def label(line: Line) -> str:
    marks = [line.row.state] * (not line.outcome.is_scored) + ["suspect"] * (line.row.verdict == "suspect")
    marks += [line.row.changed] if line.row.changed else []
    return f"{line.label} [{'; '.join(marks)}]" if marks else line.label


def as_terminal(comparison: Comparison, top: int) -> str:
    parts = [wrapped(comparison.caption)] if comparison.caption else []
    parts += [_section(comparison, section, top) for section in comparison.shown()]
    if not comparison.sections:
        return "\n\n".join([*parts, "Nothing to compare."])
    hidden = len(comparison.sections) - len(comparison.shown())
    more = f" `compare --metric '*'` shows {count(hidden, 'further metric')}." if hidden else ""
    return "\n\n".join([*parts, wrapped(LEGEND + more)])


def _section(comparison: Comparison, section: Section, top: int) -> str:
    lines = section.lines[: top or None]
    if not any(line.row.rank_old == 1 for line in lines):  # whoever led before stays in view, however far they fell
        lines += [line for line in section.lines if line.row.rank_old == 1][:1]
    table = [cells(comparison, line) for line in lines]
    headers = [key for key in table[0] if key == comparison.new_is or any(row[key].strip() != "-" for row in table)]
    body = [[label(line), *(row[key] for key in headers)] for line, row in zip(lines, table, strict=True)]
    notes = []
    if (before := section.leaders()[0]) and (now := section.leaders()[1]) and not set(before) & set(now):
        notes.append(f"The best is now {some(now, 1)}; it was {some(before, 1)}.")
    if rest := len(section.lines) - len(lines):
        notes.append(f"{rest:,} more: narrow with `compare --run PATTERN`, or see all with `compare --top 0`.")
    return "\n".join([wrapped(section.title), grid(["run", *headers], body), *map(wrapped, notes)])


def grid(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names on the left and figures on the right. If the names do not fit, each gets a line of its own, uncut."""
    table = [[escaping.terminal(cell) for cell in row] for row in (headers, *rows)]
    first, *widths = (max(map(cell_len, column)) for column in zip(*table, strict=True))
    room = width() - sum(widths)
    gap = "  " if first + 2 * len(widths) <= room or first + len(widths) > room >= 2 * len(widths) + 3 else " "
    lines = []
    for name, *figures in table:
        right = "".join(gap + figure.rjust(size) for figure, size in zip(figures, widths, strict=True)).rstrip()
        if first + len(widths) <= room:
            lines.append(name + " " * (first - cell_len(name)) + right)
        elif not lines:
            lines.append((name if len(name) <= 3 else "").ljust(3) + right)
        else:
            lines += [name[start : start + width()] for start in range(0, len(name), width())] + ["   " + right]
    return "\n".join([lines[0], "─" * min(width(), max(map(cell_len, lines))), *lines[1:]])


def width() -> int:
    return shutil.get_terminal_size().columns


def wrapped(text: str, indent: str = "") -> str:
    """Paths are never broken, so that they can be copied."""
    options = {
        "initial_indent": indent,
        "subsequent_indent": indent,
        "break_long_words": False,
        "break_on_hyphens": False,
    }
    return textwrap.fill(escaping.terminal(text), width(), **options)  # type: ignore[arg-type]


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    rule = ["---" if column < text_columns else "---:" for column in range(len(headers))]
    lines = [
        map(escaping.markdown, headers),
        rule,
        *((escaping.markdown(cell.strip()) for cell in row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _body(comparison: Comparison, section: Section) -> tuple[list[str], list[list[str]]]:
    headers = ["published" if key == "publ." else key for key in cells(comparison, section.lines[0])]
    return ["run", *headers], [[label(line), *cells(comparison, line).values()] for line in section.lines]


def as_markdown(comparison: Comparison) -> str:
    tables = [
        f"### {escaping.markdown(section.title)}\n\n{markdown_table(*_body(comparison, section), text_columns=1)}"
        for section in comparison.shown()
    ]
    return "\n\n".join(filter(None, [escaping.markdown(comparison.caption), *tables, escaping.markdown(LEGEND)]))


def as_latex(comparison: Comparison) -> str:
    def line(row: Sequence[str]) -> str:
        return " & ".join(escaping.latex(cell.strip()) for cell in row) + r" \\"

    tables = []
    for section in comparison.shown():
        headers, rows = _body(comparison, section)
        title = rf"\multicolumn{{{len(headers)}}}{{l}}{{{escaping.latex(section.title)}}} \\"
        opening = [rf"\begin{{tabular}}{{l{'r' * (len(headers) - 1)}}}", r"\toprule", title, line(headers), r"\midrule"]
        tables.append("\n".join([*opening, *map(line, rows), r"\bottomrule", r"\end{tabular}"]))
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *tables])


def as_csv(comparison: Comparison) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(Row.__struct_fields__)
    for row in map(msgspec.structs.astuple, comparison.rows()):
        writer.writerow(escaping.spreadsheet(cell) if isinstance(cell, str) else cell for cell in row)
    return stream.getvalue().removesuffix("\n")


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()
