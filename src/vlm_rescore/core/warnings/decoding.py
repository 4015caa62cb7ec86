"""Warnings about how a result's answers were decoded."""

from __future__ import annotations

from vlm_rescore.core.warnings.base import ResultWarning


class TransformContradictsConfig(ResultWarning):
    transform_policy: str | None
    config_policy: str | None


class WholeImageAssumed(ResultWarning):
    pass


class AnswersTooLong(ResultWarning):
    answers: int
    limit_bytes: int


class ScalesAreMixed(ResultWarning):
    fractions: int
    larger: int


class AnswersContradictName(ResultWarning):
    named: str
    used: str
    """Each a decoding, as a pin's flags."""


class ResizingUnknown(ResultWarning):
    """Whether the harness resized once or twice cannot be told, and the other would give another figure."""

    resized_twice: bool
    other_accuracy: float


class CallsFailed(ResultWarning):
    failed: int
    answers: int
    accuracy_of_the_rest: float | None


class RepliesCutOff(ResultWarning):
    cut_off: int
    answers: int


class IndistinguishableDecoding(ResultWarning):
    """A decoding that cannot be told from the one in use, as a pin's flags."""

    flags: str
    accuracy: float


class SavedPredictionsScored(ResultWarning):
    field: str


class DecodingOfTrainingRun(ResultWarning):
    pass


class BenchmarkIsClicks(ResultWarning):
    benchmark: str
    """The one that scores them."""
    file: str


class PointsOnBoxSet(ResultWarning):
    pass
