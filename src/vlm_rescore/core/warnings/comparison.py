"""Warnings about a comparison, a table or a curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vlm_rescore.core.warnings.base import ComparisonWarning


class WithoutScore(ComparisonWarning):
    reasons: Mapping[str, str]
    """By each result's title."""


class UnlikeExampleSets(ComparisonWarning):
    pool: str
    metric: str
    runs: Mapping[int, str]
    """A run for each number of examples."""


class RootIsGone(ComparisonWarning):
    root: str


class ScoresAreOutdated(ComparisonWarning):
    results: Sequence[str]
    why: str


class FileIsDamaged(ComparisonWarning):
    file: str


class FileIsMissing(ComparisonWarning):
    file: str


class SameAnswers(ComparisonWarning):
    result: str
    counted_as: str


class CopiesCountOnce(ComparisonWarning):
    run: str
    copies: Sequence[str]


class ResultsArePartial(ComparisonWarning):
    results: Sequence[str]


class NoCounterpart(ComparisonWarning):
    baseline: str
    dataset: str


class RowsAreGone(ComparisonWarning):
    result: str
    other: str


class NothingShared(ComparisonWarning):
    result: str
    other: str


class PartlyShared(ComparisonWarning):
    result: str
    other: str
    ours: int
    theirs: int
    shared: int


class OnlySeedsDiffer(ComparisonWarning):
    runs: Sequence[str]


class StandingChanged(ComparisonWarning):
    result: str
    was: str
    now: str


class TooFewRuns(ComparisonWarning):
    group: str
    runs: int


class NoSpread(ComparisonWarning):
    pass


class SeveralResultsARun(ComparisonWarning):
    group: str
    column: str


class Confounded(ComparisonWarning):
    group: str
    baseline: str
    fields: Sequence[str]


class LabelUnmatched(ComparisonWarning):
    label: str
    runs: Sequence[str]


class SeveralAtAStep(ComparisonWarning):
    run: str
    step: int
    used: str


class TooFewExamples(ComparisonWarning):
    result: str
    split: str
    examples: int
    usual: int


class GapsInCurve(ComparisonWarning):
    run: str
    split: str
    steps: Sequence[int]


class NoBaselineLine(ComparisonWarning):
    baseline: str
    split: str


class NoCurve(ComparisonWarning):
    run: str
    split: str
