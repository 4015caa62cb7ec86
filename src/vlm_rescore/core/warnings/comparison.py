"""Warnings about a comparison, a table or a curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vlm_rescore.core.warnings.base import Caveat


class WithoutScore(Caveat):
    reasons: Mapping[str, str]
    """By each result's title."""


class UnlikeExampleSets(Caveat):
    pool: str
    metric: str
    runs: Mapping[int, str]
    """A run for each number of examples."""


class RootIsGone(Caveat):
    root: str


class ScoresAreOutdated(Caveat):
    results: Sequence[str]
    why: str


class FileIsDamaged(Caveat):
    file: str


class FileIsMissing(Caveat):
    file: str


class SameAnswers(Caveat):
    result: str
    counted_as: str


class CopiesCountOnce(Caveat):
    run: str
    copies: Sequence[str]


class ResultsArePartial(Caveat):
    results: Sequence[str]


class NoCounterpart(Caveat):
    baseline: str
    dataset: str


class RowsAreGone(Caveat):
    result: str
    other: str


class NothingShared(Caveat):
    result: str
    other: str


class PartlyShared(Caveat):
    result: str
    other: str
    ours: int
    theirs: int
    shared: int


class OnlySeedsDiffer(Caveat):
    runs: Sequence[str]


class StandingChanged(Caveat):
    result: str
    was: str
    now: str


class TooFewRuns(Caveat):
    group: str
    runs: int


class NoSpread(Caveat):
    pass


class SeveralResultsARun(Caveat):
    group: str
    column: str


class Confounded(Caveat):
    group: str
    baseline: str
    fields: Sequence[str]


class LabelUnmatched(Caveat):
    label: str
    runs: Sequence[str]


class SeveralAtAStep(Caveat):
    run: str
    step: int
    used: str


class TooFewExamples(Caveat):
    result: str
    split: str
    examples: int
    usual: int


class GapsInCurve(Caveat):
    run: str
    split: str
    steps: Sequence[int]


class NoBaselineLine(Caveat):
    baseline: str
    split: str


class NoCurve(Caveat):
    run: str
    split: str
