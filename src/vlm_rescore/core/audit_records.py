"""The stored records of how a result's answers were decoded, and of what the audit found."""

from __future__ import annotations

from sys import intern
from typing import Literal

from msgspec import structs

from vlm_rescore.core.records import Record
from vlm_rescore.core.verdicts import Verdict

DisagreementCause = Literal["unread_answer", "other_answer", "other_frame", "other_metric", "rounding", "unexplained"]
LIMIT_FIELDS = ("min_pixels", "max_pixels", "longest_side", "screen", "scale_factor")


class CandidateFit(Record, frozen=True):
    """How well one decoding of the answers fits the truth, in image space."""

    frame: str
    answers: str
    accuracy: float
    mean_iou: float
    fit: float
    z: float | None
    """The paired statistic of this decoding's fit against the one in use (or, with none in use, the best)."""
    same_as: tuple[str, ...]

    def __post_init__(self) -> None:
        self._share("frame", "answers")
        structs.force_setattr(self, "same_as", tuple(map(intern, self.same_as)))


class Audit(Record, frozen=True):
    verdict: Verdict
    reason: str
    best_frame: str | None
    best_answers: str | None
    readings: tuple[CandidateFit, ...]
    best_min_pixels: int | None = None
    best_max_pixels: int | None = None
    is_clear: bool = True
    """Whether the suggestion beats every other decoding clearly enough to be accepted unseen."""
    read_share: float | None = None
    """The share of the answers in which the decoding in use found a box."""
    best_longest_side: int | None = None
    best_screen: str | None = None
    best_scale_factor: float | None = None

    @property
    def best(self) -> dict[str, str | int]:
        """The suggested decoding, as the choices of a pin."""
        return {name: value for name in ("frame", "answers", *LIMIT_FIELDS) if (value := getattr(self, f"best_{name}"))}


class DecodingSummary(Record, frozen=True):
    """How a result's answers were read, in a few words."""

    fields: str
    """Of a dump: which is which."""
    answer: str
    read_as: str
    """What that one answer came to, in pixels of its image."""
    min_pixels: int | None = None
    max_pixels: int | None = None
    longest_side: int | None = None
    screen: str | None = None
    scale_factor: float | None = None

    @property
    def limits(self) -> dict[str, object]:
        return {name: value for name in LIMIT_FIELDS if (value := getattr(self, name))}


class Disagreement(Record, frozen=True):
    """The rows on which a file's own marks differ from ours for one cause."""

    cause: str
    gained: int
    lost: int
    examples: tuple[str, ...]
    detail: str = ""
    """What the file's script did, such as the metric that it used."""
