"""Format scores, sentences and tables as text: for a terminal, or as Markdown, LaTeX, CSV or JSON."""

from __future__ import annotations

import csv
import io
import shutil
import textwrap
from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal

import msgspec
from rich.cells import cell_len

from vlm_rescore.reports import escaping

Cells = Sequence[str]
_MARGIN = 3
"""The indent of a table's values where the names are too long to stand beside them."""


def format_score(value: float | None, fraction: bool, sign: str = "", size: float | None = None) -> str:
    """Return a score as papers print it, or `-` for None.

    A `fraction` is shown as a percentage with two decimals. Any other value gets three decimals if it is below 2, and
    otherwise two. `size` decides that in the value's place, so that a difference gets the decimals of its score.
    `sign` is `+` to show a plus sign.
    """
    if value is None:
        return "-"
    if fraction:
        return f"{100 * value:{sign}z.2f}"
    decimals = 3 if abs(value if size is None else size) < 2 else 2
    return f"{value:{sign}z.{decimals}f}"


def to_decimals(value: float, fraction: bool, decimals: int) -> str:
    """Return a score with a given number of decimals, rounding halves up.

    1,631 hits in 2,000 is 81.55%. As a float it lies just below that, so ordinary formatting would print 81.5.
    """
    exact = Decimal(f"{100 * value if fraction else value:.9f}")
    return str(exact.quantize(Decimal(10) ** -decimals, ROUND_HALF_UP))


def width() -> int:
    """Return the width of the terminal, in columns."""
    return shutil.get_terminal_size().columns


def wrapped(text: str, indent: str = "") -> str:
    """Return text escaped and wrapped for the terminal. Long words are never broken, so that paths can be copied."""
    wrapper = textwrap.TextWrapper(width(), indent, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(escaping.terminal(text))


def bullet(text: str) -> str:
    """Return text as an item of a list, wrapped for the terminal."""
    return "-" + wrapped(text, "  ")[1:]


def headed(facts: Sequence[tuple[str, str]]) -> str:
    """Return a line for each pair of a heading and a text, with the texts aligned."""
    indent = " " * max(len(heading) + 2 for heading, _ in facts)
    lines = []
    for heading, text in facts:
        label = f"{heading}:" if heading else ""
        lines.append(label.ljust(len(indent)) + wrapped(text, indent).lstrip())
    return "\n".join(lines)


def paragraphs(*parts: str) -> str:
    """Join the parts that are not empty with blank lines."""
    return "\n\n".join(filter(None, parts))


def joined(*sentences: str) -> str:
    """Join the sentences that are not empty with spaces."""
    return " ".join(filter(None, sentences))


def with_detail(text: str, detail: str | None) -> str:
    """Return text followed by a detail in parentheses, if there is one."""
    return f"{text} ({detail})" if detail else text


def tally(counts: Iterable[tuple[str, int]]) -> str:
    """Return counts as a list, such as `3 scored, 1 blocked`."""
    return ", ".join(f"{number:,} {kind}" for kind, number in counts)


def metric_heading(name: str, *, fraction: bool = False, lower_is_better: bool = False) -> str:
    """Return a metric's name with `(%)` for a fraction, and `↓` if lower is better."""
    return joined(name, "(%)" if fraction else "", "↓" if lower_is_better else "")


def without_empty_columns(rows: Sequence[Mapping[str, str]], always: Container[str] = ()) -> list[list[str]]:
    """Return the headers and then the rows, without the columns that are all `-` unless they are in `always`."""
    headers = [name for name in rows[0] if name in always or any(row.get(name, "-").strip() != "-" for row in rows)]
    return [headers, *([row.get(name, "-") for name in headers] for row in rows)]


def grid(headers: Cells, rows: Sequence[Cells]) -> str:
    """Return a table for the terminal, with names on the left and values on the right.

    A row with only one cell is a heading for the rows below it. If the names do not fit, each gets a line of its own.
    `rich.Table` would fold or cut a long name inside its column, and it could then not be copied into a command.
    """
    table = [[escaping.terminal(cell) for cell in row] for row in (headers, *rows)]
    name_width, *value_widths = _column_widths(table)
    room_for_names_and_gaps = width() - sum(value_widths)
    gap_count = len(value_widths)
    names_fit = name_width + gap_count <= room_for_names_and_gaps
    margin = name_width if names_fit else _MARGIN
    gap = "  " if margin + 2 * gap_count <= room_for_names_and_gaps else " "
    lines: list[str] = []
    for name, *values in table:
        if value_widths and not values:  # The row is a heading.
            lines.append(name)
            continue
        right = "".join(gap + cell.rjust(size) for cell, size in zip(values, value_widths, strict=True)).rstrip()
        is_header = not lines
        if names_fit or (is_header and len(name) <= margin):
            lines.append(name + " " * (margin - cell_len(name)) + right)
        elif is_header:  # The headers must stay on one line, above the rule, so that of the names is left out.
            lines.append(" " * margin + right)
        else:
            lines += [name[start : start + width()] for start in range(0, len(name), width())]
            lines.append(" " * margin + right)
    rule = "─" * min(width(), max(map(cell_len, lines)))
    return "\n".join([lines[0], rule, *lines[1:]])


def wide_grid(headers: Cells, rows: Sequence[Cells]) -> str:
    """Return a table as `grid` does, split into as many tables as its columns need in order to fit the terminal.

    Each of them repeats the names, and leaves out the rows that have no value in its columns.
    """
    widths = [size + 2 for size in _column_widths([headers, *rows])]  # Each includes the gap between columns.
    # No room is kept for names that take half of the terminal, since `grid` can give them lines of their own.
    margin = widths[0] if widths[0] < width() // 2 else _MARGIN
    room = width() - margin
    grids, start = [], 1  # Column 0 holds the names.
    while start < len(headers):
        stop = start + 1  # A table takes one column of values, and then as many more as fit.
        while stop < len(headers) and sum(widths[start : stop + 1]) <= room:
            stop += 1
        body = [[row[0], *row[start:stop]] for row in rows if set(row[start:stop]) != {"-"}]
        grids.append(grid([headers[0], *headers[start:stop]], body))
        start = stop
    return paragraphs(*grids)


def _column_widths(table: Sequence[Cells]) -> list[int]:
    """Return the width of each column on the screen, ignoring rows that are only a heading."""
    whole_rows = (row for row in table if len(row) == len(table[0]))
    return [max(map(cell_len, column)) for column in zip(*whole_rows, strict=True)]


def markdown_table(headers: Cells, rows: Iterable[Cells], text_columns: int = 1) -> str:
    """Return a Markdown table of plain-text cells. The first `text_columns` are aligned left, and the others right."""
    escaped = [[escaping.markdown(cell.strip()) for cell in row] for row in (headers, *rows)]
    return markdown_lines(escaped, text_columns)


def markdown_lines(escaped: Sequence[Cells], text_columns: int = 1) -> str:
    """Return a Markdown table of cells that are already escaped. The first row holds the headers."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(escaped[0]))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (escaped[0], rule, *escaped[1:]))


def latex_lines(escaped: Sequence[Cells], title: str = "") -> str:
    """Return a booktabs `tabular` of cells that are already escaped. The first row holds the headers."""
    header, *rows = (" & ".join(row) + r" \\" for row in escaped)
    columns = len(escaped[0])
    above = [rf"\multicolumn{{{columns}}}{{l}}{{{escaping.latex(title)}}} \\"] if title else []
    opening = [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", *above, header, r"\midrule"]
    return "\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}"])


def as_csv(headers: Cells, rows: Iterable[Sequence[object]]) -> str:
    """Return a table as CSV that is safe to open in a spreadsheet. A list in a cell is written as JSON."""

    def cell(value: object) -> object:
        text = as_json(value, indent=0) if isinstance(value, list | tuple) else value
        return escaping.spreadsheet(text) if isinstance(text, str) else text

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([headers, *(map(cell, row) for row in rows)])
    return stream.getvalue().removesuffix("\n")


def records_as_csv(records: Iterable[msgspec.Struct], record: type[msgspec.Struct]) -> str:
    """Return records as CSV, with a column for each field of their class `record`."""
    return as_csv(record.__struct_fields__, map(msgspec.structs.astuple, records))


def as_json(value: object, indent: int = 2) -> str:
    """Return a value, which may hold records, as JSON."""
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
