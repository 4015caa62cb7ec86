"""The examples that are worth drawing: those that rescoring turned from wrong to right, or back."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from vlm_rescore.benchmarks.localization.grading import Grading
from vlm_rescore.core.arrays import Floats, Indices
from vlm_rescore.core.drawn_examples import DrawnExample, DrawnLists
from vlm_rescore.grounding.boxes import is_box
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.targets import Targets

_OTHER_FLIPS = 3


class _Flipped(NamedTuple):
    rows: Indices
    change: Floats
    """How far each row's IoU moved."""

    @property
    def clearest(self) -> int:
        return int(self.rows[self.change.argmax()])


def most_telling_row(grading: Grading) -> int:
    return next((flipped.clearest for flipped in _gained_and_lost(grading)), 0)


def specimen(grading: Grading) -> DrawnExample:
    """The first hit or, with none, the first answer that was read."""
    return example(grading, int((grading.predictions.was_read.astype(int) + grading.official.hit).argmax()))


def flips(grading: Grading) -> list[DrawnExample]:
    """The clearest, and other clear ones from the first images in one order, so that results share pictures."""
    gained_and_lost = _gained_and_lost(grading)
    shown = [flipped.clearest for flipped in gained_and_lost]
    for rows, change in gained_and_lost:
        clear = rows[change >= change.mean()] if len(rows) > 10 * _OTHER_FLIPS else rows
        _, first_of_each_image = np.unique(grading.saved.examples.targets.images[clear], return_index=True)
        shown += clear[first_of_each_image[:_OTHER_FLIPS]].tolist()
    return [example(grading, row) for row in dict.fromkeys(shown)]


def example(grading: Grading, row: int) -> DrawnExample:
    saved, frame = grading.saved, grading.frame
    targets = saved.examples.official_targets

    def of_row(columns: Floats) -> tuple[float, ...]:
        return tuple(columns[:, row].tolist())

    width, height = of_row(targets.sizes)
    is_placed = row not in grading.predictions.problems and not np.isnan(grading.predictions.in_frame[0, row])
    return DrawnExample(
        id=saved.id_of(row),
        image=saved.examples.image(row),
        width=0 if targets.unsized and not grading.kind.has_frames else math.ceil(width),
        height=int(height),
        expression=saved.examples.table["expression"][row] or "",
        answer=saved.answers.texts[row][-500:],
        canvas_xywh=of_row(targets.canvas_origin(frame)) + of_row(targets.canvas_size(frame)),
        predicted=of_row(grading.predictions.in_frame) if is_placed else None,
        old_truth=of_row(saved.harness_boxes.truth if saved.harness_boxes else targets.fractions),
        new_truth=of_row(grading.true_boxes),
        old_iou=float(grading.old.overlap[row]),
        new_iou=float(grading.official.overlap[row]),
        old_hit=bool(grading.old.hit[row]),
        new_hit=bool(grading.official.hit[row]),
        cause=grading.differences.causes.get(row, "") if saved.reported else None,
        kind=grading.kind.name,
        lists=_lists(grading, row),
        seen_wh=_seen_size(grading.decoding, targets, row),
    )


def _lists(grading: Grading, row: int) -> DrawnLists | None:
    matching, truth = grading.matching, grading.saved.examples.targets.members
    if matching is None or truth is None:
        return None
    ours, theirs = (shapes.places(np.array([row])) for shapes in (matching.predicted, truth))
    ours = ours[is_box(matching.predicted.boxes[:, ours])]
    return DrawnLists(
        predictions=tuple(matching.predicted.boxes[:, ours].T.ravel().tolist()),
        matched=tuple(matching.is_matched[ours].tolist()),
        targets=tuple(truth.boxes[:, theirs].T.ravel().tolist()),
        found=tuple(matching.is_found[theirs].tolist()),
    )


def _seen_size(decoding: Decoding, targets: Targets, row: int) -> tuple[float, ...]:
    if decoding.convention.has_pixel_limits:
        return tuple(targets.seen_size(decoding)[:, row].tolist())
    height_and_width = decoding.known_frame.target_hw or ()
    return tuple(map(float, reversed(height_and_width)))


def _gained_and_lost(grading: Grading) -> list[_Flipped]:
    old, new = grading.old, grading.official
    gained, lost = np.flatnonzero(new.hit & ~old.hit), np.flatnonzero(old.hit & ~new.hit)
    return [_Flipped(rows, np.abs(new.overlap[rows] - old.overlap[rows])) for rows in (gained, lost) if len(rows)]
