"""A comparison's rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.selection import ResultScore, Space
from vlm_rescore.core.metric_keys import MetricKey, parse_metric_key
from vlm_rescore.core.outcomes import ResultOutcome, State
from vlm_rescore.core.scores import Estimate, MetricScore
from vlm_rescore.core.verdicts import Verdict
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.stats.statistics import SIGNIFICANT


class Row(Struct, kw_only=True, gc=False):
    """One metric of one result. Its fields are the keys of `compare --format json`."""

    run: str
    result: str
    name: str
    benchmark: str
    dataset: str
    metric: str
    published: float | None = None
    old: float | None
    new: float | None
    delta: float | None = None
    """`new` minus `old` or, against a baseline, minus `baseline_new`."""
    baseline: str | None = None
    baseline_old: float | None = None
    baseline_new: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    p_uncorrected: float | None = None
    comparisons: int = 0
    """How many tests `p_value` was corrected for."""
    new_ci_low: float | None = None
    new_ci_high: float | None = None
    gained: int | None
    lost: int | None
    n: int
    rank_old: int | None = None
    rank_new: int | None = None
    reversal: bool = False
    state: State
    verdict: Verdict | None
    changed: str | None = None
    lower_is_better: bool
    root: str
    source: str | None
    frame: str | None
    split: str | None
    space: Space
    new_in_image_space: float | None
    by_reading: float | None = None
    by_frame: float | None = None
    by_clamping: float | None = None
    partial: bool
    step: int | None
    answers: str | None
    decided_by: str | None
    training_run: str
    copy_of: str | None = None
    """The run with the same answers that counts in its place."""


class Line(Struct, gc=False):
    """A row, with what it was made from."""

    row: Row
    figure: ResultScore
    estimate: Estimate
    """The two sides of the row's test: the stored score, or a comparison with another result."""
    ranked_old: float | None
    ranked_new: float | None
    """The figures that its ranks go by."""
    label: str = ""
    is_test: bool = True
    """Whether it counts in the correction. A copy does not, nor a baseline against itself or a result that is gone."""
    has_baselines_config: bool = False

    @classmethod
    def of(cls, figure: ResultScore, space: Space, estimate: Estimate | None = None) -> Line:
        outcome, score, in_image = figure
        shown = estimate or score
        row = Row(
            run=outcome.run,
            result=outcome.result,
            name=outcome.name,
            benchmark=outcome.benchmark,
            dataset=outcome.dataset,
            metric=score.metric,
            published=score.published,
            old=shown.old,
            new=shown.new,
            delta=None if shown.old is None or shown.new is None else shown.new - shown.old,
            gained=shown.gained,
            lost=shown.lost,
            n=shown.n,
            state=outcome.state,
            verdict=outcome.audit.verdict if outcome.audit and outcome.is_scored else None,
            lower_is_better=score.lower_is_better,
            root=outcome.root,
            source=outcome.source,
            frame=outcome.frame,
            split=score.split,
            space="image" if in_image and (space == "image" or in_image is score) else "official",
            new_in_image_space=in_image.new if in_image else None,
            partial=outcome.partial,
            step=outcome.step,
            answers=outcome.answers,
            decided_by=outcome.decided_by,
            training_run=training_run_of(outcome),
        )
        if estimate is None:
            row.by_reading, row.by_frame, row.by_clamping = score.by_reading, score.by_frame, score.by_clamping
        return cls(row, figure, shown, shown.old, figure.in_space(space).new, is_test=outcome.is_scored)

    @property
    def outcome(self) -> ResultOutcome:
        return self.figure.outcome

    @property
    def score(self) -> MetricScore:
        return self.figure.score

    @property
    def is_significant(self) -> bool:
        return self.row.p_value is not None and self.row.p_value < SIGNIFICANT

    @property
    def merit(self) -> float:
        """The more, the better."""
        return self._as_merit(self.ranked_new or 0)

    @property
    def old_merit(self) -> float:
        return self._as_merit(self.ranked_old or 0)

    @property
    def quantity(self) -> str:
        return self.score.key.quantity

    def _as_merit(self, value: float) -> float:
        return -value if self.row.lower_is_better else value


class Lead(NamedTuple):
    """How far the best of several results is ahead of one that was fixed beforehand."""

    delta: float
    margin: float | None
    p_value: float | None
    """Corrected for the number of `rivals` that the best was chosen from."""
    rivals: int

    @property
    def is_significant(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANT


@dataclass
class Section:
    """The results that can be ranked against each other, best first."""

    dataset: str
    metric: str
    lines: list[Line]
    lead: Lead | None = None
    """Of a new leader over the former one, once `add_leads` has tested it."""

    @property
    def score(self) -> MetricScore:
        return self.lines[0].score

    @property
    def key(self) -> MetricKey:
        return parse_metric_key(self.metric)

    @property
    def has_one_protocol(self) -> bool:
        """Whether `old` merely repeats `new`."""
        return all(
            line.estimate.delta_se is None and not line.row.delta and line.row.gained is None for line in self.lines
        )

    def leaders(self) -> tuple[list[Line], list[Line]]:
        """Who was first before, and who is first now."""
        lines = [line for line in self.lines if line.row.copy_of is None]
        return [line for line in lines if line.row.rank_old == 1], [line for line in lines if line.row.rank_new == 1]

    @property
    def has_new_leader(self) -> bool:
        before, now = self.leaders()
        return bool(before and now and not any(line.row.rank_old == 1 for line in now))

    def absent_leaders(self) -> list[Line]:
        """Unranked results whose last figures, old or new, were ahead of all that are ranked."""
        ranked = [line for line in self.lines if line.row.rank_new]
        absent = [line for line in self.lines if not line.outcome.is_scored and line.ranked_new is not None]
        if not (ranked and absent):
            return []
        best_old = max((line.old_merit for line in ranked if line.ranked_old is not None), default=math.inf)
        return [line for line in absent if line.merit > ranked[0].merit or line.old_merit > best_old]


@dataclass
class Comparison:
    """Old with new, unless it has a `baseline` or `batches`."""

    sections: list[Section]
    warnings: list[ComparisonWarning]
    show_all: bool
    """Whether tables for people also list the metrics that are not headlines."""
    baseline: str | None = None
    batches: tuple[str, str] | None = None

    def rows(self, top: int = 0) -> list[Row]:
        return [line.row for section in self.sections for line in section.lines[: top or None]]

    def shown(self) -> list[Section]:
        return [section for section in self.sections if self.show_all or section.score.headline]
