"""The one rule for which tests are corrected together.

A family is the tests of one kind that a command shows: those of the main metrics, those of their subsets, and those of
each further metric. Rows that are not shown by default therefore never change the p-value of a row that is.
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
    metric: str = ""
    """Empty for the main metrics."""
    is_of_subsets: bool = False
    is_shown: bool = True


class Corrected(NamedTuple):
    p_values: Floats
    """NaN where there was no test."""
    tests: list[int]
    """For each p-value, how many tests its family has."""


def correct(p_values: Floats, families: Sequence[Family]) -> Corrected:
    """Apply Holm's correction within each family. A NaN is no test, and is not counted."""
    members: dict[Family, list[int]] = defaultdict(list)
    for place, family in enumerate(families):
        members[family].append(place)
    corrected, tests = np.full(len(p_values), np.nan), np.zeros(len(p_values), int)
    for places in members.values():
        corrected[places] = statistics.holm(p_values[places])
        tests[places] = np.count_nonzero(~np.isnan(p_values[places]))
    return Corrected(corrected, tests.tolist())


def families_of(figures: Sequence[ResultScore]) -> list[Family]:
    """Return the family of each of the scores that are shown together."""
    alike: dict[Hashable, dict[str, MetricScore]] = defaultdict(dict)
    for outcome, score, _ in figures:
        alike[outcome.identity, score.view, score.key.quantity][score.metric] = score
    families = []
    for outcome, score, _ in figures:
        siblings = list(alike[outcome.identity, score.view, score.key.quantity].values())
        metric = "" if score.headline or score.cell else score.key.quantity
        families.append(Family(metric, score.cell or any(is_part_of(score, whole, siblings) for whole in siblings)))
    return families


def is_part_of(score: MetricScore, whole: MetricScore, siblings: Sequence[MetricScore]) -> bool:
    """Return whether `whole` has the examples of all `siblings`. A standard split is a benchmark, and not a subset."""
    if score.split or not score.key.subset or score is whole:
        return False
    return not whole.key.subset or (len(siblings) > 2 and 2 * whole.n == sum(sibling.n for sibling in siblings))
