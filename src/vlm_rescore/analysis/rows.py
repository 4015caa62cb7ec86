"""Defines a comparison and its parts: sections of lines, each of which holds one output row."""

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
    """One result's score on one metric. Its fields are the keys of `compare --format json`."""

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
    """The value of `new` minus `old` or, in a comparison with a baseline, minus `baseline_new`."""
    baseline: str | None = None
    baseline_old: float | None = None
    baseline_new: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    p_uncorrected: float | None = None
    comparisons: int = 0
    """The number of tests that `p_value` was corrected for."""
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
    """The part of `delta` that comes from decoding. It and the next two are copied from `MetricScore`."""
    by_frame: float | None = None
    by_clamping: float | None = None
    partial: bool
    step: int | None
    answers: str | None
    decided_by: str | None
    training_run: str
    copy_of: str | None = None
    """The run that has the same answers and counts in this one's place."""


class Line(Struct, gc=False):
    """An output row, together with the stored score that it was made from and what is needed to rank it."""

    row: Row
    result_score: ResultScore
    estimate: Estimate
    """The two values that the row's test compares: the old and the new score, or another result's and this one's."""
    ranked_old: float | None
    ranked_new: float | None
    """The score that decides the new rank. `ranked_old` decides the old one."""
    label: str = ""
    counts_in_correction: bool = True
    """Whether its test counts in the correction for multiple comparisons.

    It does not for a copy, for a baseline against itself, or for a result with no current score.
    """
    differs_only_by_seed: bool = False
    """Whether the run differs from the baseline only in seeds and names."""

    @classmethod
    def of(cls, result_score: ResultScore, space: Space, estimate: Estimate | None = None) -> Line:
        """Return the table row for a stored score, with what is needed to rank it.

        `space` says whether it is ranked by its official score or by its score on the original images. An `estimate`,
        such as one on shared examples, replaces the stored old and new values in the row. `ranked_new`, the score to
        rank by, remains the stored one.
        """
        outcome, score, in_image = result_score
        shown = estimate or score
        # `in_image` is the score's counterpart on the original images, or the score itself if it was computed on them.
        is_ranked_in_image = in_image is not None and (space == "image" or in_image is score)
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
            space="image" if is_ranked_in_image else "official",
            new_in_image_space=in_image.new if in_image else None,
            partial=outcome.partial,
            step=outcome.step,
            answers=outcome.answers,
            decided_by=outcome.decided_by,
            training_run=training_run_of(outcome),
        )
        if estimate is None:  # these break the stored change down by cause, so they do not apply to another estimate
            row.by_reading, row.by_frame, row.by_clamping = score.by_reading, score.by_frame, score.by_clamping
        ranked_new = result_score.in_space(space).new
        # Only the test of a current score counts in the correction for multiple comparisons.
        return cls(
            row,
            result_score,
            shown,
            ranked_old=shown.old,
            ranked_new=ranked_new,
            counts_in_correction=outcome.is_scored,
        )

    @property
    def outcome(self) -> ResultOutcome:
        """The result that the line is about."""
        return self.result_score.outcome

    @property
    def score(self) -> MetricScore:
        """The stored score."""
        return self.result_score.score

    @property
    def is_significant(self) -> bool:
        """Whether the corrected p-value is below 0.05."""
        return self.row.p_value is not None and self.row.p_value < SIGNIFICANT

    @property
    def sort_value(self) -> float:
        """The new score, negated if lower is better."""
        return self._as_sort_value(self.ranked_new or 0)

    @property
    def old_sort_value(self) -> float:
        """The old score, negated if lower is better."""
        return self._as_sort_value(self.ranked_old or 0)

    @property
    def quantity(self) -> str:
        """What the metric measures, without its subset, such as `accuracy`."""
        return self.score.key.quantity

    def _as_sort_value(self, value: float) -> float:
        return -value if self.row.lower_is_better else value


class Lead(NamedTuple):
    """How far the best of several results is ahead of a result that was fixed beforehand."""

    delta: float
    margin: float | None
    p_value: float | None
    """The p-value, corrected for the number of `alternatives` that the best was chosen from."""
    alternatives: int

    @property
    def is_significant(self) -> bool:
        """Whether the corrected p-value is below 0.05."""
        return self.p_value is not None and self.p_value < SIGNIFICANT


@dataclass
class Section:
    """The results that can be ranked against each other, best first."""

    dataset: str
    metric: str
    lines: list[Line]
    lead: Lead | None = None
    """The lead of a new first place over the former one, once `add_leads` has tested it."""

    @property
    def score(self) -> MetricScore:
        """The first line's score, which gives the metric's units and the number of examples."""
        return self.lines[0].score

    @property
    def key(self) -> MetricKey:
        """The parsed name of the metric."""
        return parse_metric_key(self.metric)

    @property
    def has_one_protocol(self) -> bool:
        """Whether this table's results were scored in only one way, so that there is no old score to compare with.

        No row then has a change, a standard error of a change, or a count of the hits that it gained.
        """
        return all(
            line.estimate.delta_se is None and not line.row.delta and line.row.gained is None for line in self.lines
        )

    def leaders(self) -> tuple[list[Line], list[Line]]:
        """Return the lines that ranked first before, and those that rank first now."""
        lines = [line for line in self.lines if line.row.copy_of is None]
        return [line for line in lines if line.row.rank_old == 1], [line for line in lines if line.row.rank_new == 1]

    @property
    def has_new_leader(self) -> bool:
        """Whether none of the former leaders is still first."""
        before, now = self.leaders()
        return bool(before and now and not any(line.row.rank_old == 1 for line in now))

    def absent_leaders(self) -> list[Line]:
        """Return the table rows with no current score whose last score, old or new, was ahead of all ranked rows."""
        ranked = [line for line in self.lines if line.row.rank_new]
        absent = [line for line in self.lines if not line.outcome.is_scored and line.ranked_new is not None]
        if not (ranked and absent):
            return []
        best_new = ranked[0].sort_value  # the lines are sorted best first
        old_scores = [line.old_sort_value for line in ranked if line.ranked_old is not None]
        best_old = max(old_scores, default=math.inf)  # without an old ranking, nothing was ahead in it
        return [line for line in absent if line.sort_value > best_new or line.old_sort_value > best_old]


@dataclass
class Comparison:
    """The output of `compare`. It compares old scores with new ones, unless `baseline` or `batches` is set."""

    sections: list[Section]
    warnings: list[ComparisonWarning]
    show_all: bool
    """Whether printed tables list every metric, and not only the main ones."""
    baseline: str | None = None
    batches: tuple[str, str] | None = None

    def rows(self, top: int = 0) -> list[Row]:
        """Return the first `top` rows of every section. A `top` of 0 returns all."""
        return [line.row for section in self.sections for line in section.lines[: top or None]]

    def shown(self) -> list[Section]:
        """Return the sections that printed tables show."""
        return [section for section in self.sections if self.show_all or section.score.headline]
