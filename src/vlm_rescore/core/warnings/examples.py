"""Warnings about which rows and examples a result has."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.warnings.base import ResultWarning


class RepeatedRows(ResultWarning):
    rows: int


class RanksDisagree(ResultWarning):
    ids: Sequence[str]


class ShardsDisagree(ResultWarning):
    ids: Sequence[str]


class LastAnswerCounts(ResultWarning):
    examples: int


class OneShard(ResultWarning):
    pass


class TruthJoined(ResultWarning):
    file_name: str
    key: str


class MatchedByContent(ResultWarning):
    metadata_file: str


class PartialRun(ResultWarning):
    rows: int
    rows_of_the_task: int


class RowsOutsideSplit(ResultWarning):
    split: str
    outside: int
    rows: int


class PartOfSplit(ResultWarning):
    split: str
    examples: int
    size: int


class NonstandardBoxes(ResultWarning):
    pass


class SplitUnknown(ResultWarning):
    pass


class TruthUnitsInferred(ResultWarning):
    units: str


class SizesUnknown(ResultWarning):
    source: str = "image"


class PolygonsRepaired(ResultWarning):
    polygons: int


class NoRefusalRows(ResultWarning):
    pass


class ScreenSpotVersionUnknown(ResultWarning):
    pass


class RowsDifferFromSet(ResultWarning):
    split: str
    rows: int


class RowsUnidentified(ResultWarning):
    unidentified: int
    rows: int


class RowsAmbiguous(ResultWarning):
    """Each may be one of several examples, and is graded alike as any of them."""

    rows: int


class ExamplesUnanswered(ResultWarning):
    unanswered: int
    examples: int
