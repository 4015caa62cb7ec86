"""The records of examples that can be drawn, such as those in the store's `flips` table."""

from __future__ import annotations

from vlm_rescore.core.records import Record


class DrawnLists(Record, frozen=True, kw_only=True):
    """All predictions and targets of an example that can have several.

    Each is four consecutive numbers, its edges, in pixels of the original image or in seconds.
    """

    predictions: tuple[float, ...]
    matched: tuple[bool, ...]
    """Whether each prediction was matched to a target."""
    targets: tuple[float, ...]
    found: tuple[bool, ...]
    """Whether each target was matched to a prediction."""


class DrawnExample(Record, frozen=True, kw_only=True):
    """An example and its answer, with what is needed to draw them. Boxes are xyxy, in 0..1 of the model's frame."""

    id: str
    image: str
    width: int
    height: int
    expression: str
    answer: str
    canvas_xywh: tuple[float, ...]
    """The model's frame, in pixels of the original image."""
    predicted: tuple[float, ...] | None
    """The prediction, or None if the answer has none."""
    old_truth: tuple[float, ...]
    """The ground truth as the old protocol placed it."""
    new_truth: tuple[float, ...]
    """The ground truth as the corrected protocol places it."""
    old_iou: float
    new_iou: float
    old_hit: bool
    new_hit: bool
    cause: str | None = None
    """Why `old_hit` differs from `new_hit`, or empty if it does not. None unless `old_hit` comes from the file."""
    kind: str = "box"
    """The name of its kind of target."""
    lists: DrawnLists | None = None
    """All of its predictions and targets, for the kinds of target that can have several."""
    seen_wh: tuple[float, ...] = ()
    """The size to which the frame was stretched for the model, where that is known."""


class Flip(DrawnExample, frozen=True, kw_only=True):
    """An example that rescoring turned from a miss into a hit, or from a hit into a miss."""

    score_id: str
