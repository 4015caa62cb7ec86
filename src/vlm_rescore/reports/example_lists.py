"""Formats the output of `examples` as text, Markdown, CSV or JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from vlm_rescore.analysis import misses
from vlm_rescore.core.words import abbreviate
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.reports import text
from vlm_rescore.reports.escaping import terminal

_DEFAULT_TOP = 20
_MAX_LISTED_ITEMS = 6


def render(table: pl.DataFrame, form: str, top: int | None, against: str | None) -> str:
    """Return the first `top` rows of `table` in the format `form`. A `top` of 0 gives all rows.

    A row is an example or a band, which is a group of examples that `--by` makes. `against` names the run to compare
    with, if any. Without `top`, a list of examples for the terminal is cut to a default length, and nothing else is.
    """
    has_bands = "band" in table
    if top is None and form == "table" and not has_bands:
        top = _DEFAULT_TOP
    shown = table.head(top) if top else table
    if form == "json":
        return text.as_json(shown.to_dicts())
    if form == "csv":
        return text.as_csv(shown.columns, shown.iter_rows())
    if table.is_empty():
        return "No example matches."
    parts = []
    for (result, name, space), rows in shown.group_by("result", "name", "space", maintain_order=True):
        title = text.with_detail(result, name) + (", in image space" if space == "image" else "")
        layout = _band_table if has_bands else _example_list
        parts.append(layout(title, rows, form, against))
    if shown.height < table.height:
        parts.append(f"{table.height - shown.height:,} more: see all with --top 0.")
    return text.paragraphs(*parts)


def _band_table(title: str, rows: pl.DataFrame, form: str, against: str | None) -> str:
    """Return a text or Markdown table of one result's bands, which are the groups of examples that `--by` makes."""
    are_kinds_of_miss = rows["band"].is_in(misses.IN_ORDER).all()
    cells_by_band = [_band_cells(row, are_kinds_of_miss, against) for row in rows.to_dicts()]
    headers, *body = text.without_empty_columns(cells_by_band)
    if form == "markdown":
        # The title takes the place of the first column's heading.
        return text.markdown_table([title, *headers[1:]], body)
    return f"{terminal(title)}\n{text.grid(headers, body)}"


def _band_cells(row: Mapping[str, Any], are_misses: bool, against: str | None) -> dict[str, str]:
    """Return the formatted table cells of one band (a group of examples that `--by` makes), by column heading.

    `are_misses` says that the bands are kinds of miss, which show shares in place of accuracies. `against` names the
    run to compare with, whose values are in the row's `old_` fields.
    """

    def percent(key: str, sign: str = "") -> str:
        return text.format_score(row[key], fraction=True, sign=sign)

    cells = {"miss" if are_misses else "band": row["band"], "n": f"{row['n']:,}"}
    if are_misses:
        cells |= {"other's %": percent("old_share"), "% of all": percent("share")}
    else:
        cells |= {"other" if against else "old": percent("old_accuracy"), "accuracy": percent("accuracy")}
    if against:
        interval = "-" if row["ci_low"] is None else f"{percent('ci_low', '+')} to {percent('ci_high', '+')}"
        return cells | {"change": percent("delta", "+"), "95% interval": interval}
    return cells | {"mean IoU": percent("mean_iou")}


def _example_list(title: str, rows: pl.DataFrame, form: str, against: str | None) -> str:
    """Return one result's examples as a Markdown table, or as text with three lines for each.

    Each grade is shown beside that of the run named `against`, or else beside the grade before rescoring.
    """
    old, body = against or "old", list(map(_cells, rows.iter_rows(named=True)))
    if form == "markdown":
        headers = [title, "expression", "answer", "prediction", "ground truth", "grade", old]
        return text.markdown_table(headers, body, text_columns=5)
    lines, shape = [terminal(title)], KINDS[rows["kind"][0]].words.one
    for example_id, expression, answer, predicted, truth, grade, old_grade in body:
        lines.append(terminal(f"{example_id}  {expression}"))
        lines.append(text.wrapped(f"answer: {answer}", "    "))
        lines.append(text.wrapped(f"{shape} {predicted}, ground truth {truth}, {grade} ({old}: {old_grade})", "    "))
    return "\n".join(lines)


def _cells(row: Mapping[str, Any]) -> list[str]:
    """Return an example's id, expression, answer, prediction, ground truth, grade and old grade, all as text.

    Missing coordinates are shown as "none", with the row's `reason`, which says why its answer could not be read.
    """
    missing = f"none ({row['reason']})"
    has_single_target = row.get("targets") is None
    if has_single_target:
        prediction = _format_pixels(row["predicted"]) if row["predicted"] else missing
        truth = _format_pixels(row["truth"]) if row["truth"] else missing
    else:  # The example has lists of boxes or spans. `matched` and `found` flag the items that have a partner.
        prediction = missing if row["reason"] else _format_items(row["predictions"], row["matched"])
        truth = _format_items(row["targets"], row["found"])
    texts = [row[key] or "" for key in ("id", "expression", "excerpt")]
    grade = ", ".join(filter(None, (_format_grade(row["iou"], row["hit"]), row["error"])))
    return [*texts, prediction, truth, grade, _format_grade(row["old_iou"], row["old_hit"])]


def _format_pixels(coordinates: list[float]) -> str:
    return str([round(number) for number in coordinates])


def _format_items(items: list[list[float | None]], matched: list[bool]) -> str:
    """Format a list of boxes or spans, with a tick after each that is matched."""
    texts = []
    for numbers, is_matched in zip(items, matched, strict=True):
        coordinates = "invalid" if None in numbers else f"[{', '.join(f'{number:g}' for number in numbers)}]"
        texts.append(f"{coordinates}✓" if is_matched else coordinates)
    return abbreviate(texts, _MAX_LISTED_ITEMS) or "none"


def _format_grade(iou: float | None, is_hit: bool | None) -> str:
    if iou is not None:
        return f"IoU {iou:.2f}"
    return {True: "right", False: "wrong", None: "-"}[is_hit]
