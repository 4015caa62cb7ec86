"""The records of scores, which are stored in the store's `scores` table."""

from __future__ import annotations

from typing import Literal

from vlm_rescore.core.metric_keys import MetricKey, parse_metric_key
from vlm_rescore.core.records import Record

View = Literal["official", "image", "aspect"]
"""How a score was computed: by the official protocol, on the original image, or for a group of aspect ratios."""


class Estimate(Record, frozen=True, kw_only=True):
    """One metric under the old and the new protocol, with standard errors that allow for clusters of examples."""

    view: View
    metric: str
    old: float | None
    new: float | None
    n: int
    """The number of examples."""
    clusters: int
    """The number of independent groups of examples, such as those on one image."""
    se: float | None
    """The standard error of `new`."""
    delta_se: float | None
    """The standard error of `new - old`."""
    gained: int | None
    """The number of examples that score better under the new protocol."""
    lost: int | None
    """The number of examples that score worse under the new protocol."""
    lower_is_better: bool
    fraction: bool
    """Whether the score lies between 0 and 1, and is shown as a percentage."""
    headline: bool
    """Whether it is one of the benchmark's main metrics, which are shown by default."""
    split: str | None = None
    """The standard split that all of its examples are in."""
    cell: bool = False
    """Whether it is one cell of a breakdown that papers print beside the total, such as ScreenSpot's web icons."""

    @property
    def key(self) -> MetricKey:
        """The parts of the metric's key."""
        return parse_metric_key(self.metric)


class MetricScore(Estimate, frozen=True, kw_only=True):
    """An estimate that belongs to a stored result, with the reported score and the causes of its change."""

    published: float | None
    """The score that the result's own files report."""
    score_id: str
    """The id that all scores and rows from one scoring of a result share."""
    example_set: str | None = None
    """A hash that is equal for scores on the same examples, whichever harness saved them."""
    by_reading: float | None = None
    """How much of `new - old` comes from parsing the answers in the model's coordinate convention."""
    by_frame: float | None = None
    """How much of `new - old` comes from placing the ground truth in the model's frame."""
    by_clamping: float | None = None
    """How much comes from clamping the ground truth to the crop. Only scores stored before 0.3 have such a part."""


class StoredScore(MetricScore, frozen=True, kw_only=True):
    """A row of the `scores` table. These labels are only for users' queries; our code takes them from the outcome."""

    root: str
    result: str
    name: str
    run: str
    benchmark: str
    dataset: str
