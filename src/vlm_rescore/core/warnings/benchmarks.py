"""Warnings of the benchmarks other than localization."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.warnings.base import ResultWarning


class ImagesUnanswered(ResultWarning):
    unanswered: int
    images: int


class ImagesWithoutBox(ResultWarning):
    invalid: int
    images: int


class SomeRetrievalSplits(ResultWarning):
    scored: int
    offered: int


class TiedAssignments(ResultWarning):
    images: int
    lowest: float
    highest: float


class SomeImagesCaptioned(ResultWarning):
    captioned: int
    images: int


class CorpusTooSmall(ResultWarning):
    images: int


class NotTenAnswers(ResultWarning):
    questions: int


class OtherSequences(ResultWarning):
    split: str
    others: Sequence[str]
