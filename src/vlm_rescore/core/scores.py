"""The records of scores, which are stored in the store's `scores` table."""

from __future__ import annotations

from typing import Literal

from vlm_rescore.core.metric_keys import MetricKey, parse_metric_key
from vlm_rescore.core.records import Record

View = Literal["official", "image", "aspect"]


class Estimate(Record, frozen=True, kw_only=True):
    """One metric under the old and the new protocol, with standard errors that respect clusters."""

    view: View
    metric: str
    old: float | None
    new: float | None
    n: int
    clusters: int
    se: float | None
    delta_se: float | None
    gained: int | None
    lost: int | None
    lower_is_better: bool
    fraction: bool
    headline: bool
    split: str | None = None
    """The standard split that all of its examples are in."""
    cell: bool = False
    """Whether it is a part of another figure that papers print beside it, as icons on the web are of ScreenSpot."""

    @property
    def key(self) -> MetricKey:
        return parse_metric_key(self.metric)


class MetricScore(Estimate, frozen=True, kw_only=True):
    published: float | None
    score_id: str
    example_set: str | None = None
    """Equal for figures on the same examples, whichever harness saved them."""
    by_reading: float | None = None
    by_frame: float | None = None
    by_clamping: float | None = None
    """How much of `new - old` comes from reading answers otherwise, from the frame, and from clamping true boxes.

    Only the crop scores that releases before 0.3 stored have a part that comes from clamping.
    """


class StoredScore(MetricScore, frozen=True, kw_only=True):
    """A score as it is stored. The labels are for users' queries; we take them from the result's outcome."""

    root: str
    result: str
    name: str
    run: str
    benchmark: str
    dataset: str
