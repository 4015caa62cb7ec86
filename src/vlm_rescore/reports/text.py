"""Figures, and tables of cells in each format."""

from __future__ import annotations

import csv
import io
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len

from vlm_rescore.reports import escaping

Cells = Sequence[str]


def figure(value: float | None, fraction: bool, sign: str = "", size: float | None = None) -> str:
    """A value as people quote it. The `size` of the metric's values says how many decimals matter."""
    if value is None:
        return "-"
    if fraction:
        return f"{100 * value:{sign}z.2f}"
    return f"{value:{sign}z.{3 if abs(value if size is None else size) < 2 else 2}f}"


def width() -> int:
    return shutil.get_terminal_size().columns


def wrapped(text: str, indent: str = "") -> str:
    """Paths are never broken, so that they can be copied."""
    wrapper = textwrap.TextWrapper(width(), indent, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(escaping.terminal(text))


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def grid(headers: Cells, rows: Sequence[Cells]) -> str:
    """Names on the left and figures on the right. If the names do not fit, each gets a line of its own, uncut."""
    table = [[escaping.terminal(cell) for cell in row] for row in (headers, *rows)]
    first, *widths = (max(map(cell_len, column)) for column in zip(*table, strict=True))
    room = width() - sum(widths)
    gap = "  " if first + 2 * len(widths) <= room or first + len(widths) > room >= 2 * len(widths) + 3 else " "
    lines = []
    for name, *figures in table:
        right = "".join(gap + cell.rjust(size) for cell, size in zip(figures, widths, strict=True)).rstrip()
        if first + len(widths) <= room:
            lines.append(name + " " * (first - cell_len(name)) + right)
        elif not lines:
            lines.append((name if len(name) <= 3 else "").ljust(3) + right)
        else:
            lines += [name[start : start + width()] for start in range(0, len(name), width())] + ["   " + right]
    return "\n".join([lines[0], "─" * min(width(), max(map(cell_len, lines))), *lines[1:]])


def wide_grid(headers: Cells, rows: Sequence[Cells]) -> str:
    """`grid`, in as many parts as it takes to fit the columns in. A part leaves out the rows it has nothing of."""
    first, *widths = (max(map(cell_len, column)) + 2 for column in zip(headers, *rows, strict=True))
    room, parts = width() - (first if first < width() // 2 else 3), [[0]]
    for column, size in enumerate(widths, 1):
        if len(parts[-1]) > 1 and size + sum(widths[each - 1] for each in parts[-1][1:]) > room:
            parts.append([0])
        parts[-1].append(column)
    tables = ([[row[at] for at in part] for row in (headers, *rows)] for part in parts)
    return paragraphs(*(grid(top, [row for row in body if set(row[1:]) != {"-"}]) for top, *body in tables))


def markdown_table(headers: Cells, rows: Iterable[Cells], text_columns: int = 1) -> str:
    escaped = [[escaping.markdown(cell.strip()) for cell in row] for row in (headers, *rows)]
    return markdown_lines(escaped, text_columns)


def markdown_lines(escaped: Sequence[Cells], text_columns: int = 1) -> str:
    rule = ["---" if column < text_columns else "---:" for column in range(len(escaped[0]))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (escaped[0], rule, *escaped[1:]))


def latex_lines(escaped: Sequence[Cells], title: str = "") -> str:
    """One booktabs `tabular`."""
    header, *rows = (" & ".join(row) + r" \\" for row in escaped)
    columns = len(escaped[0])
    above = [rf"\multicolumn{{{columns}}}{{l}}{{{escaping.latex(title)}}} \\"] if title else []
    opening = [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", *above, header, r"\midrule"]
    return "\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}"])


def as_csv(headers: Cells, rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        text = as_json(value, indent=0) if isinstance(value, list | tuple) else value
        return escaping.spreadsheet(text) if isinstance(text, str) else text

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([headers, *(map(cell, row) for row in rows)])
    return stream.getvalue().removesuffix("\n")


def records_as_csv(records: Iterable[msgspec.Struct], record: type[msgspec.Struct]) -> str:
    return as_csv(record.__struct_fields__, map(msgspec.structs.astuple, records))


def as_json(value: object, indent: int = 2) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
