"""Makes the lines that compare two results on the examples that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from vlm_rescore.analysis.pairing import Paired, StoredRows
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import ResultScore, Space
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import NothingShared, PartlyShared, RowsAreGone
from vlm_rescore.stats.metrics import Metric, estimate
from vlm_rescore.storage.store.store import Store


@dataclass
class Pairer:
    """Compares two results on the examples that they share, and collects warnings about those that they do not."""

    store: Store
    space: Space
    keep_space: bool = False
    """Whether each score stays in its own space, whatever `space` is. This is for comparing a result with its past."""
    warnings: list[ComparisonWarning] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rows = StoredRows(self.store)

    def lines(self, result_scores: Sequence[ResultScore], other: ResultOutcome, other_name: str) -> list[Line]:
        """Return a table row for each of one result's scores, with that score as `new` and `other`'s as `old`.

        Both are computed on the examples that the two results share. If they share only some or none, a warning is
        recorded, in which `other` is called `other_name`.
        """
        outcome = result_scores[0].outcome
        paired = self._rows.paired(outcome, other)
        if paired is None:
            self.warnings.append(RowsAreGone(outcome.title, other_name))
            return []
        if paired.rows.is_empty():
            self.warnings.append(NothingShared(outcome.title, other_name))
            return []
        metric_of = self._computable_metrics(result_scores, paired)
        estimates = estimate(paired.rows, list(metric_of.values()))
        lines = [
            Line.of(result_score, self.space, shared) for result_score, shared in zip(metric_of, estimates, strict=True)
        ]
        whole_splits = [line for line in lines if line.score.split and line.row.n == line.score.n]
        are_all_splits_whole = len(whole_splits) == len(result_scores)
        # Harnesses divide the splits into files differently, so between two of them, sharing whole splits is enough.
        is_other_harness = outcome.source != other.source
        shares_enough = paired.is_whole or (is_other_harness and are_all_splits_whole)
        if not shares_enough:
            shared_rows = paired.rows.height
            self.warnings.append(PartlyShared(outcome.title, other_name, paired.ours, paired.theirs, shared_rows))
        return lines

    def _computable_metrics(self, result_scores: Sequence[ResultScore], paired: Paired) -> dict[ResultScore, Metric]:
        """Return the metric of each of one result's scores that can be computed on the rows shared with another."""
        metrics = BENCHMARKS[result_scores[0].outcome.benchmark].metrics(paired.rows)
        # A score of the whole corpus (one that is not `by_row`) cannot be computed again on a part of the rows.
        usable = {(metric.view, metric.key): metric for metric in metrics if paired.is_whole or metric.by_row}
        metric_of = {}
        for result_score in result_scores:
            # `space` chooses between the official score and the one on the original images, unless `keep_space` is set.
            score = result_score.score if self.keep_space else result_score.in_space(self.space)
            if (score.view, score.metric) in usable:
                metric_of[result_score] = usable[score.view, score.metric]
        return metric_of
