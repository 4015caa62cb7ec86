"""`examples`, in each format."""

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
_MOST_ITEMS = 6


def render(table: pl.DataFrame, form: str, top: int | None, against: str | None) -> str:
    has_bands = "band" in table
    if top is None and form == "table" and not has_bands:
        top = _DEFAULT_TOP
    shown = table.head(top) if top else table
    if form in ("json", "csv"):
        return text.as_json(shown.to_dicts()) if form == "json" else text.as_csv(shown.columns, shown.iter_rows())
    if table.is_empty():
        return "No example matches."
    parts = []
    for (result, name, space), rows in shown.group_by("result", "name", "space", maintain_order=True):
        title = text.with_detail(result, name) + (", in image space" if space == "image" else "")
        layout = _bands if has_bands else _examples
        parts.append(layout(title, rows, form, against))
    if shown.height < table.height:
        parts.append(f"{table.height - shown.height:,} more: see all with --top 0.")
    return text.paragraphs(*parts)


def _bands(title: str, rows: pl.DataFrame, form: str, against: str | None) -> str:
    are_misses = rows["band"].is_in(misses.IN_ORDER).all()
    headers, *body = text.without_empty_columns([_band_cells(row, are_misses, against) for row in rows.to_dicts()])
    if form == "markdown":
        return text.markdown_table([title, *headers[1:]], body)
    return f"{terminal(title)}\n{text.grid(headers, body)}"


def _band_cells(row: Mapping[str, Any], are_misses: bool, against: str | None) -> dict[str, str]:
    def percent(key: str, sign: str = "") -> str:
        return text.figure(row[key], True, sign)

    cells = {"miss" if are_misses else "band": row["band"], "n": f"{row['n']:,}"}
    if are_misses:
        cells |= {"other's %": percent("old_share"), "% of all": percent("share")}
    else:
        cells |= {"other" if against else "old": percent("old_accuracy"), "accuracy": percent("accuracy")}
    if against:
        interval = "-" if row["ci_low"] is None else f"{percent('ci_low', '+')} to {percent('ci_high', '+')}"
        return cells | {"change": percent("delta", "+"), "95% interval": interval}
    return cells | {"mean IoU": percent("mean_iou")}


def _examples(title: str, rows: pl.DataFrame, form: str, against: str | None) -> str:
    old, body = against or "old", list(map(_cells, rows.iter_rows(named=True)))
    if form == "markdown":
        return text.markdown_table([title, "expression", "answer", "prediction", "ground truth", "grade", old], body, 5)
    lines, shape = [terminal(title)], KINDS[rows["kind"][0]].words.one
    for example_id, expression, answer, predicted, truth, grade, old_grade in body:
        lines.append(terminal(f"{example_id}  {expression}"))
        lines.append(text.wrapped(f"answer: {answer}", "    "))
        lines.append(text.wrapped(f"{shape} {predicted}, ground truth {truth}, {grade} ({old}: {old_grade})", "    "))
    return "\n".join(lines)


def _cells(row: Mapping[str, Any]) -> list[str]:
    def place(numbers: list[float] | None) -> str:
        return str([round(number) for number in numbers]) if numbers else f"none ({row['reason']})"

    def places(lists: list[list[float | None]], are_matched: list[bool]) -> str:
        said = [
            ("invalid" if None in numbers else f"[{', '.join(f'{number:g}' for number in numbers)}]") + "✓" * is_matched
            for numbers, is_matched in zip(lists, are_matched, strict=True)
        ]
        return abbreviate(said, _MOST_ITEMS) or "none"

    def grade(overlap: float | None, is_hit: bool | None) -> str:
        if overlap is not None:
            return f"IoU {overlap:.2f}"
        return {True: "right", False: "wrong", None: "-"}[is_hit]

    texts = [row[key] or "" for key in ("id", "expression", "excerpt")]
    ours = ", ".join(filter(None, (grade(row["iou"], row["hit"]), row["error"])))
    if row.get("targets") is None:
        shapes = place(row["predicted"]), place(row["truth"])
    else:
        predicted = place(None) if row["reason"] else places(row["predictions"], row["matched"])
        shapes = predicted, places(row["targets"], row["found"])
    return [*texts, *shapes, ours, grade(row["old_iou"], row["old_hit"])]
