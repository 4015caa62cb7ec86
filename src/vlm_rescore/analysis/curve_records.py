"""Defines training curves, their points and the panels that hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from vlm_rescore.analysis.rows import Lead
from vlm_rescore.analysis.selection import Space
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.warnings.base import ComparisonWarning


class Point(Struct, kw_only=True):
    """One checkpoint's score on a curve. Its fields are the keys of `curve --format json`."""

    run: str
    """The name of the training run, which is the same for all its checkpoints."""
    step: int | None
    """The training step, or None for the baseline."""
    split: str
    metric: str
    value: float
    ci_low: float | None
    ci_high: float | None
    n: int
    checkpoint: str
    """The run name that the other commands use for this checkpoint."""
    space: Space
    best: bool = False
    beats_last: bool | None = None
    """Whether the best step is significantly better than the last.

    It is None for other steps, or if they are the same.
    """
    suspect: bool
    inferred: bool
    partial: bool


@dataclass
class Curve:
    """One training run's scores on one split, in the order of their steps."""

    run: str
    labels: Mapping[str, str]
    points: list[Point]
    gaps: Sequence[int] = ()
    """The steps at which the run has a checkpoint but no score on this split."""
    alternative: Point | None = None
    """The point that the best is tested against: the last one or, if that is the best, the second best."""
    lead: Lead | None = None

    @property
    def best(self) -> Point:
        """The point with the best score."""
        return next(point for point in self.points if point.best)


@dataclass
class Panel:
    """The curves of one split and metric, all on the same examples."""

    split: str
    score: MetricScore
    """The score of one of the points, which gives the metric's name and units."""
    curves: list[Curve]
    baseline: Point | None
    most_examples: int
    """The largest number of examples that any single result in the panel has."""

    @property
    def examples(self) -> int:
        """The number of examples that all points share."""
        return self.curves[0].points[0].n


class Curves(NamedTuple):
    """The panels of the `curve` command, with any warnings."""

    panels: list[Panel]
    warnings: list[ComparisonWarning]

    def points(self) -> list[Point]:
        """Return the points of all curves and baselines."""
        points = []
        for panel in self.panels:
            points += [point for curve in panel.curves for point in curve.points]
            if panel.baseline:
                points.append(panel.baseline)
        return points
