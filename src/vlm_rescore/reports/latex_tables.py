"""Writes a table's layout as a LaTeX float. It needs booktabs, and with graphicx it shrinks to fit the line."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from vlm_rescore.reports import escaping
from vlm_rescore.reports.layouts import Entry, Layout

PREAMBLE_COMMENT = (
    r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a table that is too wide shrinks to fit."
)
_EMPHASIS = {"best": r"\textbf{{{}}}", "near best": r"\underline{{{}}}", None: "{}"}
_SHRINK_IF_TOO_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_NO_SHRINKING_WITHOUT_GRAPHICX = r"\providecommand{\resizebox}[3]{#3}"
_NARROW_COLUMNS, _NARROW_NAME_LENGTH = 4, 24
"""A table within both limits takes one column of a two-column paper. Any other spans the page."""
_MAX_COLUMNS, _MAX_COLUMNS_WITH_SPREAD = 15, 9
"""A table with more columns is set in several parts, because shrinking it would make it unreadable."""


def latex_float(layout: Layout, caption: str, signatures: Sequence[str]) -> str:
    """Return a `table` or `table*` environment with the layout, its caption and the signatures of its scores."""
    names = [layout.corner, *(row.name for row in layout.rows), *(row.section for row in layout.rows)]
    is_narrow = len(layout.columns) <= _NARROW_COLUMNS and max(map(len, names)) <= _NARROW_NAME_LENGTH
    environment = "table" if is_narrow else "table*"
    return "\n".join(
        [
            rf"\begin{{{environment}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            _NO_SHRINKING_WITHOUT_GRAPHICX,
            "\n\\par\\medskip\n".join(f"{_SHRINK_IF_TOO_WIDE}{{%\n{_tabular(part)}}}" for part in _split(layout)),
            rf"\caption{{{_escape_with_breaks(caption)}}}",
            "{\\scriptsize " + " \\\\ ".join(map(_escape_with_breaks, signatures)) + "\\par}",
            rf"\end{{{environment}}}",
        ]
    )


def _split(layout: Layout) -> list[Layout]:
    """Split a layout that has too many columns into parts of about equal size."""
    # An entry with a spread (mean ± deviation) is wider, so fewer columns fit.
    has_spread = any(entry.spread for row in layout.rows for entry in row.entries)
    columns = range(len(layout.columns))
    parts = math.ceil(len(columns) / (_MAX_COLUMNS_WITH_SPREAD if has_spread else _MAX_COLUMNS))
    size = math.ceil(len(columns) / parts)
    # A part takes one more column if that is the last of a group, so that it stays under the group's heading.
    starts, group_starts = [0], [indices[0] for _, indices in _groups(layout)]
    while starts[-1] + size < len(columns):
        start = starts[-1] + size
        splits_off_last_column = start not in group_starts and start + 1 in group_starts
        starts.append(start + 1 if splits_off_last_column else start)
    return [layout.with_columns_at(columns[start:end]) for start, end in pairwise([*starts, len(columns)])]


def _groups(layout: Layout) -> list[tuple[str, list[int]]]:
    """Return each group's heading with the indices of the adjacent columns under it."""
    neighbours = groupby(range(len(layout.columns)), key=lambda index: layout.columns[index][0])
    return [(group, list(indices)) for group, indices in neighbours]


def _tabular(layout: Layout) -> str:
    """Return a layout as a booktabs `tabular` environment."""
    columns = len(layout.columns)
    lines = [rf"\begin{{tabular}}{{l{'r' * columns}}}", r"\toprule", *_group_headings(layout)]
    lines.append(_table_row([escaping.latex(name) for name in (layout.corner, *(name for _, name in layout.columns))]))
    for section, rows in groupby(layout.rows, key=lambda row: row.section):
        lines.append(r"\midrule")
        if section:
            lines.append(_table_row([rf"\multicolumn{{{columns + 1}}}{{l}}{{\textit{{{escaping.latex(section)}}}}}"]))
        for row in rows:
            indent = r"\quad " if section else ""
            citation = rf"~\cite{{{row.cite}}}" if row.cite else ""
            name = indent + escaping.latex(row.name) + _symbols(row.symbols) + citation
            lines.append(_table_row([name, *map(_entry, row.entries)]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _group_headings(layout: Layout) -> list[str]:
    """Return the line of headings that span several columns, and the rules under them. Most tables have none."""
    groups = _groups(layout)
    if not any(group for group, _ in groups):
        return []
    spans = [rf"\multicolumn{{{len(indices)}}}{{c}}{{{escaping.latex(group)}}}" for group, indices in groups]
    # LaTeX counts columns from 1, and the first holds the row names, so index 0 is its column 2.
    rules = [rf"\cmidrule(lr){{{indices[0] + 2}-{indices[-1] + 2}}}" for group, indices in groups if group]
    return [_table_row(["", *spans]), " ".join(rules)]


def _table_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _entry(entry: Entry) -> str:
    spread = rf"{{\tiny$\pm${entry.spread}}}" if entry.spread else ""
    return _EMPHASIS[entry.emphasis].format(escaping.latex(entry.text.strip())) + spread + _symbols(entry.symbols)


def _symbols(symbols: str) -> str:
    """Return footnote symbols as LaTeX superscripts."""
    return escaping.latex(symbols).replace("{*}", "$^*$")


def _escape_with_breaks(text: str) -> str:
    """Escape text for LaTeX, and allow line breaks after separators, because run names are long and have no spaces."""
    # A break may follow a slash, an underscore, a bar, or a comma inside a word that is not a thousands separator.
    pieces = re.split(r"(?<=[/_|])|(?<=\S,)(?=\S)(?!\d)", text)
    return r"\allowbreak{}".join(map(escaping.latex, filter(None, pieces)))
