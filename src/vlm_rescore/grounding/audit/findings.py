"""What an audit finds, as records. `reports/audits.py` puts them into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from vlm_rescore.core.verdicts import Verdict
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import Words
from vlm_rescore.grounding.predictions import MixedScales
from vlm_rescore.grounding.problems import AnswerProblem


class Drift(NamedTuple):
    """Answers are `scale * truth + offset`, in 0..1 of the frame or in seconds."""

    scale_xy: tuple[float, ...]
    offset_xy: tuple[float, ...]
    axes: Sequence[str] = "xy"


@dataclass(frozen=True)
class Fits:
    decoding: Decoding
    accuracy: float


@dataclass(frozen=True)
class AlternativeFitsBetter:
    rival: Decoding
    threshold: float | None
    """The IoU at which the difference shows, if it does not at the usual one."""
    alternative_accuracy: float
    accuracy_in_use: float


@dataclass(frozen=True)
class UnexplainedDrift:
    drift: Drift
    nearest: Decoding | None
    """The decoding that it was measured under, unless that is the one in use."""


@dataclass(frozen=True)
class PossibleDrift:
    drift: Drift


@dataclass(frozen=True)
class CloseAlternative:
    decoding: Decoding
    rival: Decoding


@dataclass(frozen=True)
class UnreadBoxes:
    share: float


@dataclass(frozen=True)
class TooFewImages:
    needed: int


@dataclass(frozen=True)
class FailedCalls:
    calls: int


@dataclass(frozen=True)
class MixedFormatAnswers:
    share: float
    """Of the answers that find their targets in either way."""
    decoding: Decoding


@dataclass(frozen=True)
class AnswersAreTruth:
    pass


@dataclass(frozen=True)
class ScoredAsSaved:
    """A script's own predictions were scored, so how it decoded the model's text is unchecked."""


@dataclass(frozen=True)
class SizesUnknown:
    """Without the images' sizes, the decodings that need them could not be tried."""


@dataclass(frozen=True)
class LostWithoutCause:
    """Rows that the file itself marks right."""

    rows: int


class Undecided(StrEnum):
    """The findings that have no figure of their own."""

    DOES_NOT_LOCALIZE = "does not localize"
    NOTHING_FITS = "nothing fits"
    SQUARE_IMAGES = "square images"
    MIXED_SCALES = "mixed scales"
    TOO_FEW_HITS = "too few hits"


Finding = (
    Fits
    | AlternativeFitsBetter
    | UnexplainedDrift
    | PossibleDrift
    | CloseAlternative
    | UnreadBoxes
    | TooFewImages
    | Undecided
)


Reservation = FailedCalls | MixedFormatAnswers | AnswersAreTruth | ScoredAsSaved | SizesUnknown | LostWithoutCause
"""What keeps a result from `confirmed`, however well its decoding fits."""


class FewAnswersRead(NamedTuple):
    commonest_problem: AnswerProblem
    example: str
    """The first answer with that problem, after its reasoning."""


@dataclass(frozen=True)
class DecodingFit:
    """How well one decoding fits the targets, in image space."""

    decoding: Decoding
    accuracy: float
    mean_iou: float
    fit: float
    z: float | None
    """The paired statistic of its fit against the one in use (or, with none in use, the best)."""
    same_as: tuple[Decoding, ...]
    """Those that give the same boxes."""


@dataclass(frozen=True, kw_only=True)
class AuditFindings:
    verdict: Verdict
    finding: Finding
    suggested: Decoding | None
    is_clear: bool
    """Whether the suggestion beats every other decoding clearly enough to be accepted unseen."""
    fits: tuple[DecodingFit, ...]
    """The best first."""
    read_share: float
    few_read: FewAnswersRead | None
    mixed_scales: MixedScales | None
    is_possible: bool
    """Whether the answers stay inside their frame, as the judged decoding reads them."""
    indistinguishable: DecodingFit | None
    """One that cannot be told from the judged decoding, and gives another accuracy."""
    words: Words
    reservations: tuple[Reservation, ...] = ()

    @property
    def is_mostly_unread(self) -> bool:
        """Whether answers that hold numbers come to nothing, as the judged decoding reads them."""
        misread = (AnswerProblem.OUT_OF_RANGE, AnswerProblem.EMPTY_OR_REVERSED, AnswerProblem.NOT_A_BARE_LIST)
        return self.read_share < 0.5 and self.few_read is not None and self.few_read.commonest_problem in misread

    def with_reservations(self, reservations: Sequence[Reservation]) -> AuditFindings:
        verdict = "inconclusive" if reservations and self.verdict == "confirmed" else self.verdict
        return replace(self, verdict=verdict, reservations=(*self.reservations, *reservations))
