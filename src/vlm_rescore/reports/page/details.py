"""What the page shows of each result once its run is opened. A table is a list of rows, with the headers first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from vlm_rescore.analysis import history
from vlm_rescore.analysis.history import Move
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import has_two_spaces
from vlm_rescore.core.audit_records import Audit
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.reports import explanation
from vlm_rescore.reports.list_drawings import drawing_of
from vlm_rescore.reports.page.contents import Contents
from vlm_rescore.reports.picture import grades, has_an_old_box, is_a_dot
from vlm_rescore.reports.sentences import interval, move_cells, p_value, quoted
from vlm_rescore.reports.text import figure, metric_heading, with_detail, without_empty_columns

Table = list[list[str]]
_MOST_EXAMPLES, _MOST_READINGS, _MOST_HISTORY = 3, 6, 30


def details(contents: Contents, pictures: Collection[str]) -> list[dict[str, Any]]:
    lines: dict[Identity, list[Line]] = defaultdict(list)
    for section in contents.sections["official"]:
        for line in section.lines:
            lines[line.outcome.identity].append(line)
    past: dict[Identity, list[Move]] = defaultdict(list)
    for move in history.moves(contents.store, contents.changes):
        past[move.change.after.identity].append(move)
    on_truth: dict[str | None, dict[str, None]] = defaultdict(dict)
    for outcome in contents.outcomes:
        on_truth[outcome.truth_id][outcome.run] = None
    return [
        {
            "folder": with_detail(outcome.folder, outcome.name),
            "figures": _figures(lines[outcome.identity]),
            "facts": explanation.facts(
                outcome, [line.figure for line in lines[outcome.identity]], [*on_truth[outcome.truth_id]]
            ),
            "warnings": outcome.warnings,
            "command": outcome.suggestion,
            "readings": _readings(outcome.audit, with_iou=has_two_spaces(outcome)) if outcome.audit else [],
            "history": _history(past[outcome.identity][::-1][:_MOST_HISTORY]),
            "config": [(field.key, field.value) for field in outcome.config],
            "gained": sum(band.gained or 0 for band in contents.aspects[outcome.score_id]),
            "lost": sum(band.lost or 0 for band in contents.aspects[outcome.score_id]),
            "examples": list(_examples(contents.flips.get(outcome.identity, []), pictures)),
        }
        for outcome in contents.outcomes
    ]


def _figures(lines: Sequence[Line]) -> Table:
    def cells(line: Line) -> dict[str, str]:
        row = line.row

        has_old = bool(row.delta) or row.gained is not None
        return {
            "Metric": metric_heading(row.metric, fraction=line.score.fraction, lower_is_better=row.lower_is_better),
            "n": f"{row.n:,}",
            "Published": quoted(line, row.published),
            "Old": quoted(line, row.old if has_old else None),
            "New": quoted(line, row.new),
            "95% interval": interval(line, row.new_ci_low, row.new_ci_high),
            "Image space": quoted(line, row.new_in_image_space),
            "Change": quoted(line, row.delta if has_old else None, "+"),
            "Its interval": interval(line, row.ci_low, row.ci_high, "+"),
            "p": p_value(row.p_value),
            "Gained / lost": "-" if row.gained is None else f"{row.gained:,} / {row.lost:,}",
        }

    return without_empty_columns(list(map(cells, lines)), always=["New"]) if lines else []


def _readings(audit: Audit, *, with_iou: bool) -> Table:
    rows = [
        [
            " = ".join([f"{evidence.frame}/{evidence.answers}", *evidence.same_as]),
            *(figure(value, True) for value in (evidence.accuracy, evidence.mean_iou)),
            "-" if evidence.z is None else f"{evidence.z:+.1f}",
        ]
        for evidence in audit.readings[:_MOST_READINGS]
    ]
    if with_iou:
        return [["Frame / answers", "Accuracy@0.5", "Mean IoU", "z"], *rows]
    return [["Frame / answers", "Accuracy", "z"], *([name, accuracy, z] for name, accuracy, _, z in rows)]


def _history(moves: Sequence[Move]) -> Table:
    cells = [[f"{move.change.after.time:%Y-%m-%d %H:%M}", move.metric or "-", *move_cells(move)] for move in moves]
    return [["Batch (UTC)", "Metric", "Was", "Now", "Change", "Why"], *cells]


def _examples(flips: Sequence[Flip], pictures: Collection[str]) -> Iterator[dict[str, Any]]:
    """Boxes are x, y, width and height in the image's pixels, each where it lies in the model's frame."""
    for is_gain in (True, False):
        alike = [flip for flip in flips if flip.new_hit == is_gain]
        alike.sort(key=lambda flip: flip.image in pictures, reverse=True)
        for flip in alike[:_MOST_EXAMPLES]:
            has_old_box = has_an_old_box(flip)
            boxes = {"old": flip.old_truth if has_old_box else None, "new": flip.new_truth, "predicted": flip.predicted}
            yield {
                "isGain": is_gain,
                "id": flip.id,
                "expression": flip.expression,
                "answer": flip.answer,
                "grades": "Before: {}. Now: {}".format(*grades(flip)),
                "isPoint": is_a_dot(flip),
                "image": flip.image,
                "size": (flip.width, flip.height),
                "frame": list(map(round, flip.canvas_xywh)),
                "outlines": {name: _in_pixels(box, flip.canvas_xywh) for name, box in boxes.items() if box},
                **_lists(flip),
            }


def _lists(flip: Flip) -> dict[str, Any]:
    """Return what takes the place of the single boxes where an answer is a list."""
    drawing = drawing_of(flip)
    if drawing is None:
        return {"items": []}
    items = [
        (f"{name} matched" if is_matched else name, _in_pixels(box, (0, 0, 1, 1)))
        for name, layer in zip(("new", "predicted"), drawing.layers, strict=True)
        for box, is_matched in layer
    ]
    timeline = {"image": "", "seconds": round(drawing.seconds)} if drawing.seconds else {}
    return {"items": items, "outlines": {}, "size": drawing.size, "frame": [0, 0, *drawing.size], **timeline}


def _in_pixels(box: Sequence[float], frame: Sequence[float]) -> list[int]:
    (left, top, right, bottom), (x, y, width, height) = box, frame
    return [
        round(edge) for edge in (x + left * width, y + top * height, (right - left) * width, (bottom - top) * height)
    ]
