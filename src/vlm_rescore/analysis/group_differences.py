"""Compares groups of runs with a baseline group by Welch's t-test, in which each run is one observation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from msgspec import Struct

from vlm_rescore.analysis.checkpoints import Checkpoints
from vlm_rescore.analysis.families import Family, correct_p_values
from vlm_rescore.analysis.fields import key_matches, last_key_part
from vlm_rescore.analysis.groups import group_runs
from vlm_rescore.analysis.selection import Selection, Space
from vlm_rescore.analysis.table_cells import Cell, Table
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import Confounded, NoSpread, TooFewRuns
from vlm_rescore.core.words import abbreviate
from vlm_rescore.stats import statistics
from vlm_rescore.stats.statistics import SIGNIFICANT
from vlm_rescore.storage.store.store import Store

_ENOUGH_RUNS = 3


def compare_with_group(
    store: Store, name: str, baseline: str, selection: Selection, checkpoints: Checkpoints
) -> tuple[list[Difference], Table]:
    """Group the runs by the field `name`, and compare each group with the one whose value is `baseline`.

    Each metric gets Welch's test over the runs, corrected for multiple comparisons. Return the differences, and the
    table of group means, with added warnings about small groups, runs that do not vary, and confounding settings.
    """
    table = group_runs(store, [name], selection, checkpoints)
    baseline = _find_group(baseline, table)
    bases = {cell.column: cell for cell in table.cells if cell.group == baseline}
    pairs = [(cell, bases[cell.column]) for cell in table.cells if cell.column in bases and cell.group != baseline]
    tests = [statistics.welch(table.run_scores(cell), table.run_scores(base)) for cell, base in pairs]
    families = table.families()
    corrected = correct_p_values(
        np.array([test.p for test in tests], dtype=float), [families[cell.column] for cell, _ in pairs]
    )
    differences = [
        _make_difference(cell, base, test, p, size, families[cell.column])
        for (cell, base), test, p, size in zip(pairs, tests, corrected.p_values.tolist(), corrected.tests, strict=True)
    ]

    small_groups = {cell.group: cell.runs for cell in chain.from_iterable(pairs) if cell.runs < _ENOUGH_RUNS}
    table.warnings += [TooFewRuns(group, runs) for group, runs in small_groups.items()]
    if any(row.p_value is None and min(row.runs, row.baseline_runs) > 1 for row in differences):
        table.warnings.append(NoSpread())
    table.warnings += _confounder_warnings(table, name, baseline)
    return differences, table


def keep_top_groups(differences: Sequence[Difference], top: int) -> list[Difference]:
    """Return the differences of the `top` groups that gain most over the baseline. A `top` of 0 keeps all.

    Groups are ranked by their largest gain, and the benchmarks' main metrics take precedence over the others.
    """
    by_gain = sorted(differences, key=lambda row: (row.is_main, row.gain), reverse=True)
    best = list(dict.fromkeys(row.group for row in by_gain))[: top or None]
    return [row for row in differences if row.group in best]


def _find_group(wanted: str, table: Table) -> str:
    """Return the group whose name is `wanted`, or else the only one whose name contains it."""
    groups = sorted({cell.group for cell in table.cells})
    if wanted.strip() in groups:
        return wanted.strip()
    matches = [group for group in groups if wanted.strip() in group]
    if len(matches) != 1:
        choices = abbreviate(groups, 12) or "none"
        raise UsageError(
            f"--baseline: {wanted} does not select one value of {table.fields[0]}. The values are {choices}."
        )
    return matches[0]


def _make_difference(
    cell: Cell, base: Cell, test: statistics.Test, corrected_p: float, comparisons: int, family: Family
) -> Difference:
    """Return the output row for the test of a group's mean, `cell`, against the baseline group's mean, `base`.

    `corrected_p` is corrected for the `comparisons` tests in `family`. The default `Family()` is that of the main
    metrics.
    """
    delta = cell.mean - base.mean
    return Difference(
        group=cell.group,
        metric=cell.metric,
        delta=delta,
        ci_low=None if test.margin is None else delta - test.margin,
        ci_high=None if test.margin is None else delta + test.margin,
        p_value=None if test.p is None else corrected_p,
        runs=cell.runs,
        p_uncorrected=test.p,
        comparisons=comparisons,
        is_main=family == Family(),
        partial=cell.partial or base.partial,
        mean=cell.mean,
        sd=cell.sd,
        baseline=base.group,
        baseline_mean=base.mean,
        baseline_runs=base.runs,
        column=cell.column,
        dataset=cell.dataset,
        split=cell.split,
        space=cell.space,
        suspect=cell.suspect or base.suspect,
        inferred=cell.inferred or base.inferred,
        fraction=cell.fraction,
        lower_is_better=cell.lower_is_better,
    )


def _confounder_warnings(table: Table, name: str, baseline: str) -> Iterator[ComparisonWarning]:
    """Yield a warning for each group that also differs from the baseline in another config field, in all its runs.

    `name` is the field that the runs are grouped by. A field whose value is the group's name counts as that field too.
    """
    configs: dict[str, list[dict[str, str]]] = defaultdict(list)
    for (_, row), lines in table.lines.items():
        configs[row.group] += [{setting.key: setting.value for setting in line.outcome.config} for line in lines]
    for group in sorted(configs.keys() - {baseline}):
        fields = []
        for key in configs[group][0]:
            ours = {config.get(key) for config in configs[group]}
            theirs = {config.get(key) for config in configs[baseline]}
            is_the_grouping_field = key_matches(key, name) or ours == {group}
            always_differs = len(ours) == len(theirs) == 1 and ours != theirs
            if always_differs and not is_the_grouping_field:
                fields.append(last_key_part(key))
        if fields:
            yield Confounded(group, baseline, fields)


class Difference(Struct, kw_only=True):
    """One group's difference from the baseline group on one metric. Its fields are the keys of `compare --by`."""

    group: str
    metric: str
    delta: float
    ci_low: float | None
    ci_high: float | None
    p_value: float | None
    runs: int
    p_uncorrected: float | None
    comparisons: int
    """The number of tests that `p_value` was corrected for."""
    is_main: bool
    """Whether the metric is a main one, rather than a subset or a further metric."""
    partial: bool
    mean: float
    sd: float | None
    baseline: str
    baseline_mean: float
    baseline_runs: int
    column: str
    dataset: str
    split: str | None
    space: Space
    suspect: bool
    inferred: bool
    fraction: bool
    lower_is_better: bool

    @property
    def gain(self) -> float:
        """The difference, with its sign chosen so that positive is better."""
        return -self.delta if self.lower_is_better else self.delta

    @property
    def is_significant(self) -> bool:
        """Whether the corrected p-value is below 0.05."""
        return self.p_value is not None and self.p_value < SIGNIFICANT
