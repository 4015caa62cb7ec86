"""The records of what an audit finds. `reports/audits.py` puts them into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from vlm_rescore.core.verdicts import Verdict
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetNouns
from vlm_rescore.grounding.predictions import MixedScales
from vlm_rescore.grounding.problems import AnswerProblem


class Drift(NamedTuple):
    """A systematic error: the answers are `scale * truth + offset`, in fractions of the frame or in seconds."""

    scale_xy: tuple[float, ...]
    offset_xy: tuple[float, ...]
    axes: Sequence[str] = "xy"


@dataclass(frozen=True)
class Fits:
    """The decoding fits the answers, and no alternative comes close."""

    decoding: Decoding
    accuracy: float


@dataclass(frozen=True)
class AlternativeFitsBetter:
    """Another decoding fits the answers clearly better than the one in use."""

    alternative: Decoding
    threshold: float | None
    """The stricter IoU at which the accuracies were measured, if they hardly differ at the usual one."""
    alternative_accuracy: float
    accuracy_in_use: float


@dataclass(frozen=True)
class UnexplainedDrift:
    """The predictions have a clear systematic error that no known decoding explains."""

    drift: Drift
    nearest: Decoding | None
    """The decoding under which the drift was measured, or None if that is the one in use."""


@dataclass(frozen=True)
class PossibleDrift:
    """The predictions may have a systematic error, but the evidence is not clear."""

    drift: Drift


@dataclass(frozen=True)
class CloseAlternative:
    """Another decoding fits about as well, so the answers do not decide between the two."""

    decoding: Decoding
    alternative: Decoding


@dataclass(frozen=True)
class UnreadBoxes:
    """This share of the answers has coordinates that the decoding does not accept."""

    share: float


@dataclass(frozen=True)
class TooFewImages:
    """The result has fewer images than the audit needs."""

    needed: int


@dataclass(frozen=True)
class FailedCalls:
    """This many answers are the error messages of failed calls to the model."""

    calls: int


@dataclass(frozen=True)
class MixedFormatAnswers:
    """Some answers match their targets only under another decoding than the rest."""

    share: float
    """Their share of the answers that match their targets under either decoding."""
    decoding: Decoding


@dataclass(frozen=True)
class AnswersCopyGroundTruth:
    """Nearly every answer is a copy of its ground truth."""


@dataclass(frozen=True)
class ScoredAsSaved:
    """A script's own predictions were scored, so how it decoded the model's text is unchecked."""


@dataclass(frozen=True)
class SizesUnknown:
    """The image sizes are unknown, so the decodings that need them could not be tried."""


@dataclass(frozen=True)
class LostWithoutCause:
    """This many rows are correct according to the file, but are misses here for no known reason."""

    rows: int


class Undecided(StrEnum):
    """The reasons for an inconclusive verdict that need no further details."""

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
"""The main result of an audit, which explains its verdict."""


FurtherFinding = (
    FailedCalls | MixedFormatAnswers | AnswersCopyGroundTruth | ScoredAsSaved | SizesUnknown | LostWithoutCause
)
"""A further finding that keeps a result from being confirmed, however well its decoding fits."""


class FewAnswersRead(NamedTuple):
    """Many answers were not read, most often for this reason."""

    commonest_problem: AnswerProblem
    example: str
    """The first answer with that problem, after its reasoning."""


@dataclass(frozen=True)
class DecodingFit:
    """How well one decoding fits the targets, on the original images."""

    decoding: Decoding
    accuracy: float
    mean_iou: float
    fit: float
    """The mean of `TargetKind.fit`, from 0 to 1, by which the audit ranks decodings."""
    z: float | None
    """The paired z-score of its fit against the judged decoding, or None for the judged decoding itself."""
    same_as: tuple[Decoding, ...]
    """The other decodings that give the same predictions."""


@dataclass(frozen=True, kw_only=True)
class AuditFindings:
    """Everything that the audit found out about one result."""

    verdict: Verdict
    finding: Finding
    suggested: Decoding | None
    is_clear: bool
    """Whether the suggested decoding beats every other clearly enough to be accepted without review."""
    fits: tuple[DecodingFit, ...]
    """The decodings that fit best, in descending order of fit."""
    read_share: float
    """The share of the answers that the judged decoding reads."""
    few_read: FewAnswersRead | None
    mixed_scales: MixedScales | None
    is_possible: bool
    """Whether the predictions stay inside their frame under the judged decoding."""
    indistinguishable: DecodingFit | None
    """A decoding that is indistinguishable from the judged one, but gives another accuracy."""
    words: TargetNouns
    further_findings: tuple[FurtherFinding, ...] = ()

    @property
    def is_mostly_unread(self) -> bool:
        """Return whether most answers have numbers, but none that are valid under the audited decoding."""
        rejected = (AnswerProblem.OUT_OF_RANGE, AnswerProblem.EMPTY_OR_REVERSED, AnswerProblem.NOT_A_BARE_LIST)
        commonest_problem = self.few_read.commonest_problem if self.few_read else None
        return self.read_share < 0.5 and commonest_problem in rejected

    def with_further_findings(self, further_findings: Sequence[FurtherFinding]) -> AuditFindings:
        """Return a copy with these further findings. If there are any, a confirmed verdict becomes inconclusive."""
        verdict = "inconclusive" if further_findings and self.verdict == "confirmed" else self.verdict
        return replace(self, verdict=verdict, further_findings=(*self.further_findings, *further_findings))
