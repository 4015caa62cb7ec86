"""Decides which significance tests are corrected together for multiple comparisons.

The tests that a command shows fall into families: one for the main metrics, one for their subsets, and one for each
further metric. Asking for more metrics therefore never changes the p-value of a main metric.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from vlm_rescore.analysis.selection import ResultScore
from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.stats import statistics


class Family(NamedTuple):
    """Identifies a family of tests. Tests with equal values are corrected together."""

    metric: str = ""
    """The name of a further metric, or an empty string for the main metrics."""
    is_of_subsets: bool = False
    is_shown: bool = True
    """False for the columns that only JSON and CSV have, so that they do not weaken the tests of the printed ones."""


class Corrected(NamedTuple):
    """P-values after Holm's correction."""

    p_values: Floats
    """The corrected values, with NaN where there was no test."""
    tests: list[int]
    """For each p-value, the number of tests in its family."""


def correct_p_values(p_values: Floats, families: Sequence[Family]) -> Corrected:
    """Apply Holm's correction within each family. A NaN stands for a missing test, and is not counted."""
    members: dict[Family, list[int]] = defaultdict(list)
    for index, family in enumerate(families):
        members[family].append(index)
    corrected, tests = np.full(len(p_values), np.nan), np.zeros(len(p_values), int)
    for indices in members.values():
        corrected[indices] = statistics.holm(p_values[indices])
        tests[indices] = np.count_nonzero(~np.isnan(p_values[indices]))
    return Corrected(corrected, tests.tolist())


def families_of(result_scores: Sequence[ResultScore]) -> list[Family]:
    """Return each score's family: the tests with which its p-value is corrected for multiple comparisons.

    The main metrics form one family, and each further metric forms its own. Scores on subsets are kept apart from
    totals. `result_scores` must be all the scores that are shown together.
    """
    # A score's siblings measure the same quantity, such as `accuracy@0.5`, of the same result on other examples.
    # They also share its `view`, which says how it was computed, such as by the official protocol.
    siblings_by_key: dict[Hashable, dict[str, MetricScore]] = defaultdict(dict)
    for outcome, score, _ in result_scores:
        siblings_by_key[outcome.identity, score.view, score.key.quantity][score.metric] = score
    families = []
    for outcome, score, _ in result_scores:
        siblings = list(siblings_by_key[outcome.identity, score.view, score.key.quantity].values())
        is_main_metric_on_subset = score.cell  # one cell of a paper's breakdown, such as ScreenSpot's web icons
        is_subset = is_main_metric_on_subset or any(is_part_of(score, whole, siblings) for whole in siblings)
        if score.headline or is_main_metric_on_subset:
            families.append(Family(is_of_subsets=is_subset))  # All main metrics share the family that names no metric.
        else:
            families.append(Family(metric=score.key.quantity, is_of_subsets=is_subset))
    return families


def is_part_of(score: MetricScore, whole: MetricScore, siblings: Sequence[MetricScore]) -> bool:
    """Return whether `score` covers a subset of the examples of `whole`.

    `siblings` are all of the result's scores of that quantity. `whole` is their total if it names no subset, or if it
    has as many examples as all the others together. A standard split never counts as a subset.
    """
    if score.split or not score.key.subset or score is whole:
        return False
    if not whole.key.subset:
        return True
    has_several_parts = len(siblings) > 2  # of just two equally large subsets, neither is the total
    examples_of_others = sum(sibling.n for sibling in siblings) - whole.n
    return has_several_parts and whole.n == examples_of_others
