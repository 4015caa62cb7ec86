"""The stored records of how a result's answers were decoded, and of what the audit found."""

from __future__ import annotations

from sys import intern
from typing import Literal

from msgspec.structs import force_setattr

from vlm_rescore.core.records import Record
from vlm_rescore.core.verdicts import Verdict

DisagreementCause = Literal["unread_answer", "other_answer", "other_frame", "other_metric", "rounding", "unexplained"]
"""Why a file's own per-row scores differ from ours."""
LIMIT_FIELDS = ("min_pixels", "max_pixels", "longest_side", "screen", "scale_factor")
"""The options of a decoding that say how the image was resized for the model."""


class CandidateFit(Record, frozen=True):
    """How well one candidate decoding of the answers fits the ground truth, in image space."""

    frame: str
    answers: str
    """The coordinate convention, followed by any size limits."""
    accuracy: float
    mean_iou: float
    fit: float
    """The measure by which the audit ranks the candidates. Higher is better."""
    z: float | None
    """The paired test statistic of this fit against that of the decoding in use or, if there is none, the best one."""
    same_as: tuple[str, ...]
    """Other candidates that give the same predictions, each as `frame/answers`."""

    def __post_init__(self) -> None:
        # Many records repeat these strings, so interning them saves memory.
        force_setattr(self, "frame", intern(self.frame))
        force_setattr(self, "answers", intern(self.answers))
        force_setattr(self, "same_as", tuple(map(intern, self.same_as)))


class Audit(Record, frozen=True):
    """What the audit concluded about a result's decoding. The `best_*` fields hold the decoding that it suggests."""

    verdict: Verdict
    reason: str
    """The findings behind the verdict, in words."""
    best_frame: str | None
    best_answers: str | None
    readings: tuple[CandidateFit, ...]
    """The candidate decodings, with the best fit first."""
    best_min_pixels: int | None = None
    best_max_pixels: int | None = None
    is_clear: bool = True
    """Whether the suggestion beats every other decoding clearly enough for `pin --accept` to pin it."""
    read_share: float | None = None
    """The share of the answers from which the decoding in use got a prediction."""
    best_longest_side: int | None = None
    best_screen: str | None = None
    best_scale_factor: float | None = None

    @property
    def best(self) -> dict[str, str | int]:
        """The decoding that the audit suggests, as command options: the `best_*` fields that are set, by name."""
        options = {name: getattr(self, f"best_{name}") for name in ("frame", "answers", *LIMIT_FIELDS)}
        return {name: value for name, value in options.items() if value}


class DecodingSummary(Record, frozen=True):
    """How a result's answers were decoded: the fields that were used, one example, and any size limits."""

    fields: str
    """The role of each field of a dump, in words. It is empty for other results."""
    answer: str
    """An excerpt of one answer, as an example."""
    read_as: str
    """The prediction that this answer was decoded to, in pixels of its image."""
    min_pixels: int | None = None
    max_pixels: int | None = None
    longest_side: int | None = None
    screen: str | None = None
    scale_factor: float | None = None

    @property
    def limits(self) -> dict[str, object]:
        """The size limits that are set, by name."""
        return {name: value for name in LIMIT_FIELDS if (value := getattr(self, name))}


class Disagreement(Record, frozen=True):
    """The rows whose per-row scores in the file differ from ours for one cause."""

    cause: str
    """One of `DisagreementCause`."""
    gained: int
    """The number of rows that the file scores as misses and we score as hits."""
    lost: int
    """The number of rows that the file scores as hits and we score as misses."""
    examples: tuple[str, ...]
    """A few of the rows, in words."""
    detail: str = ""
    """What the evaluation script did, such as the metric that it used."""
