"""The records of examples that can be drawn, such as those in the store's `flips` table."""

from __future__ import annotations

from vlm_rescore.core.records import Record


class DrawnLists(Record, frozen=True, kw_only=True):
    """All predictions and targets of an example, as four edges each, in pixels of the original image or in seconds."""

    predictions: tuple[float, ...]
    matched: tuple[bool, ...]
    targets: tuple[float, ...]
    found: tuple[bool, ...]


class DrawnExample(Record, frozen=True, kw_only=True):
    """One box answer, with all that is needed to draw it. Boxes are xyxy, 0..1 of the model's frame."""

    id: str
    image: str
    width: int
    height: int
    expression: str
    answer: str
    canvas_xywh: tuple[float, ...]
    """The model's frame, in pixels of the original image."""
    predicted: tuple[float, ...] | None
    old_truth: tuple[float, ...]
    new_truth: tuple[float, ...]
    old_iou: float
    new_iou: float
    old_hit: bool
    new_hit: bool
    cause: str | None = None
    """Where `old_hit` is the file's own mark: why it differs, or empty if it does not."""
    kind: str = "box"
    """The name of its kind of target."""
    lists: DrawnLists | None = None
    seen_wh: tuple[float, ...] = ()
    """The size to which the frame was stretched for the model, where that is known."""


class Flip(DrawnExample, frozen=True, kw_only=True):
    """An example that rescoring turned from wrong to right, or back."""

    score_id: str
