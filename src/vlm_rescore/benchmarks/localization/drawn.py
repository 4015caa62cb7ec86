"""The choice of examples to draw, mainly those that rescoring changed from wrong to right or from right to wrong."""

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
    """The rows that rescoring changed in one direction."""

    rows: Indices
    change: Floats
    """How much each row's overlap changed."""

    @property
    def clearest(self) -> int:
        """Return the row whose overlap changed most."""
        return int(self.rows[self.change.argmax()])


def most_informative_row(grading: Grading) -> int:
    """Return the clearest gained row, or else the clearest lost row, or else the first row."""
    return next((flipped.clearest for flipped in _gained_and_lost(grading)), 0)


def typical_example(grading: Grading) -> DrawnExample:
    """Return the first hit or, if there is none, the first answer that was read."""
    preference = grading.predictions.was_read.astype(int) + grading.official.hit  # 2 for a hit, 1 for a miss
    return example(grading, int(preference.argmax()))


def changed_examples(grading: Grading) -> list[DrawnExample]:
    """Return examples to draw that rescoring turned into hits or into misses.

    In each direction, these are the one whose overlap changed most and a few others. The others come from the first
    images in a fixed order, so that different results tend to show the same images.
    """
    gained_and_lost = _gained_and_lost(grading)
    shown = [flipped.clearest for flipped in gained_and_lost]
    for rows, change in gained_and_lost:
        # If there are plenty, choose only among those that changed by at least the mean.
        candidates = rows[change >= change.mean()] if len(rows) > 10 * _OTHER_FLIPS else rows
        _, first_of_each_image = np.unique(grading.saved.examples.targets.images[candidates], return_index=True)
        shown += candidates[first_of_each_image[:_OTHER_FLIPS]].tolist()
    return [example(grading, row) for row in dict.fromkeys(shown)]


def example(grading: Grading, row: int) -> DrawnExample:
    """Return everything that is needed to draw one row, as the harness scored it (`old_`) and as we do (`new_`)."""
    saved, frame = grading.saved, grading.frame
    targets = saved.examples.official_targets

    def of_row(columns: Floats) -> tuple[float, ...]:
        return tuple(columns[:, row].tolist())

    width, height = of_row(targets.sizes)
    has_prediction = row not in grading.predictions.problems and not np.isnan(grading.predictions.in_frame[0, row])
    return DrawnExample(
        id=saved.id_of(row),
        image=saved.examples.image(row),
        # A video's width is its duration, which is given as 0 if it is unknown.
        width=0 if targets.units_if_unsized and not grading.kind.is_spatial else math.ceil(width),
        height=int(height),
        expression=saved.examples.table["expression"][row] or "",
        # Only the last 500 characters of a long answer are kept.
        answer=saved.answers.texts[row][-500:],
        canvas_xywh=of_row(targets.canvas_origin(frame)) + of_row(targets.canvas_size(frame)),
        predicted=of_row(grading.predictions.in_frame) if has_prediction else None,
        old_truth=of_row(saved.harness_boxes.truth if saved.harness_boxes else targets.fractions),
        new_truth=of_row(grading.true_boxes),
        old_iou=float(grading.old.overlap[row]),
        new_iou=float(grading.official.overlap[row]),
        old_hit=bool(grading.old.hit[row]),
        new_hit=bool(grading.official.hit[row]),
        cause=grading.differences.causes.get(row, "") if saved.reported else None,
        kind=grading.kind.name,
        lists=_drawn_lists(grading, row),
        seen_wh=_seen_size(grading.decoding, targets, row),
    )


def _drawn_lists(grading: Grading, row: int) -> DrawnLists | None:
    """Return all valid predictions and all targets of a row, or None if the answers are not lists."""
    matching, truth = grading.matching, grading.saved.examples.targets.members
    if matching is None or truth is None:
        return None
    rows = np.array([row])
    predicted_indices, target_indices = matching.predicted.indices_of(rows), truth.indices_of(rows)
    valid_indices = predicted_indices[is_box(matching.predicted.boxes[:, predicted_indices])]
    # Each column of `boxes` is one box. They are flattened to four numbers for each box, one box after another.
    return DrawnLists(
        predictions=tuple(matching.predicted.boxes[:, valid_indices].T.ravel().tolist()),
        matched=tuple(matching.is_matched[valid_indices].tolist()),
        targets=tuple(truth.boxes[:, target_indices].T.ravel().tolist()),
        found=tuple(matching.is_found[target_indices].tolist()),
    )


def _seen_size(decoding: Decoding, targets: Targets, row: int) -> tuple[float, ...]:
    """Return the width and height at which the model saw a row's image, or an empty tuple if that is unknown."""
    if decoding.convention.has_pixel_limits:
        return tuple(targets.seen_size(decoding)[:, row].tolist())
    height_and_width = decoding.known_frame.target_hw or ()
    return tuple(map(float, reversed(height_and_width)))


def _gained_and_lost(grading: Grading) -> list[_Flipped]:
    """Return the gained rows and then the lost rows, leaving out either if there are none."""
    old, new = grading.old, grading.official
    gained, lost = np.flatnonzero(new.hit & ~old.hit), np.flatnonzero(old.hit & ~new.hit)
    return [_Flipped(rows, np.abs(new.overlap[rows] - old.overlap[rows])) for rows in (gained, lost) if len(rows)]
