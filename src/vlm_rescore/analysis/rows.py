"""A comparison's rows, and the statistics and ranks that depend on the table as a whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from vlm_rescore.analysis import statistics
from vlm_rescore.grounding.boxes import Floats
from vlm_rescore.records import Estimate, Outcome


class Row(Struct, kw_only=True):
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
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    p_uncorrected: float | None = None
    new_ci_low: float | None = None
    new_ci_high: float | None = None
    gained: int | None
    lost: int | None
    n: int
    rank_old: int | None = None
    rank_new: int | None = None
    reversal: bool = False
    state: str
    verdict: str | None
    changed: str | None = None
    lower_is_better: bool
    root: str


@dataclass
class Line:
    """A row, with what it was made from."""

    row: Row
    outcome: Outcome
    estimate: Estimate
    label: str = ""

    @classmethod
    def of(cls, outcome: Outcome, estimate: Estimate, published: float | None = None) -> Line:
        row = Row(
            run=outcome.run,
            result=outcome.result,
            name=outcome.name,
            benchmark=outcome.benchmark,
            dataset=outcome.dataset,
            metric=estimate.metric,
            published=published,
            old=estimate.old,
            new=estimate.new,
            delta=None if estimate.old is None or estimate.new is None else estimate.new - estimate.old,
            gained=estimate.gained,
            lost=estimate.lost,
            n=estimate.n,
            state=outcome.state,
            verdict=outcome.audit.verdict if outcome.audit and outcome.is_scored else None,
            lower_is_better=estimate.lower_is_better,
            root=outcome.root,
        )
        return cls(row, outcome, estimate)

    def figure(self, value: float | None, sign: str = "") -> str:
        """A value of this metric, as people quote it."""
        if value is None:
            return "-"
        if self.estimate.fraction:
            return f"{100 * value:{sign}.2f}"
        return f"{value:{sign}.{3 if abs(self.estimate.new or 0) < 2 else 2}f}"

    @property
    def is_significant(self) -> bool:
        return self.row.p_value is not None and self.row.p_value < 0.05


@dataclass
class Section:
    """The results that can be ranked against each other, best first."""

    dataset: str
    metric: str
    lines: list[Line]

    @property
    def title(self) -> str:
        first = self.lines[0]
        units = ["%"] * first.estimate.fraction + ["lower is better"] * first.estimate.lower_is_better
        return f"{self.dataset}: {self.metric}" + (f" ({', '.join(units)})" if units else "")

    def leaders(self) -> tuple[list[str], list[str]]:
        """Who was first before, and who is first now."""
        lines = self.lines
        return [each.label for each in lines if each.row.rank_old == 1], [
            each.label for each in lines if each.row.rank_new == 1
        ]


@dataclass
class Comparison:
    sections: list[Section]
    warnings: list[str] = field(default_factory=list)
    old_is: str = "old"
    new_is: str = "new"
    caption: str = ""
    """What `old` and `new` stand for, where it is not the two protocols."""
    show_all: bool = False
    """Whether tables for people also list the metrics that are not headlines."""

    def rows(self) -> list[Row]:
        return [line.row for section in self.sections for line in section.lines]

    def shown(self) -> list[Section]:
        return [section for section in self.sections if self.show_all or section.lines[0].estimate.headline]


def tabulate(lines: Sequence[Line], *, ranked: bool = True) -> list[Section]:
    _add_statistics(lines)
    groups: dict[tuple[str, str], list[Line]] = defaultdict(list)
    for line in lines:
        groups[line.row.dataset, line.row.metric].append(line)
    for group in groups.values():
        _label(group)
        if ranked:
            _rank([line.row for line in group if line.outcome.is_scored and line.row.new is not None])
        group.sort(key=_best_first)
    return [Section(*key, groups[key]) for key in sorted(groups, key=lambda key: key[0])]


def _best_first(line: Line) -> tuple[bool, float, str]:
    unranked = not line.outcome.is_scored or line.row.new is None
    return unranked, (line.row.new or 0) * (1 if line.row.lower_is_better else -1), line.label


def _floats(values: Iterable[float | None]) -> Floats:
    return np.array(list(values), dtype=float)


def _add_statistics(lines: Sequence[Line]) -> None:
    clusters, errors = (
        _floats(line.estimate.clusters for line in lines),
        _floats(line.estimate.delta_se for line in lines),
    )
    deltas, news = _floats(line.row.delta for line in lines), _floats(line.row.new for line in lines)
    # A sample with no spread, such as one with every answer right, cannot say how wide its interval is.
    spreads = statistics.margins(_floats(line.estimate.se or None for line in lines), clusters)
    margins, p = statistics.margins(errors, clusters), statistics.p_values(deltas, errors, clusters)
    fraction = np.array([line.estimate.fraction for line in lines], dtype=bool)
    columns = {
        "ci_low": deltas - margins,
        "ci_high": deltas + margins,
        "p_uncorrected": p,
        "p_value": statistics.holm(p),
        "new_ci_low": np.where(fraction, np.maximum(news - spreads, 0), news - spreads),
        "new_ci_high": np.where(fraction, np.minimum(news + spreads, 1), news + spreads),
    }
    for name, values in columns.items():
        for line, value in zip(lines, values.tolist(), strict=True):
            setattr(line.row, name, None if value != value else value)


def _rank(rows: Sequence[Row]) -> None:
    """Ties share a rank. A reversal is a row that swapped order with some other."""
    if not rows:
        return
    sign = -1 if rows[0].lower_is_better else 1
    old, new = sign * _floats(row.old for row in rows), sign * _floats(row.new for row in rows)
    behind_before, behind_now = old[:, None] < old, new[:, None] < new
    swapped = behind_before & behind_now.T
    swaps = (swapped | swapped.T).sum(axis=1)
    for row, before, now, reversal in zip(rows, behind_before.sum(axis=1), behind_now.sum(axis=1), swaps, strict=True):
        row.rank_old, row.rank_new = None if row.old is None else int(before) + 1, int(now) + 1
        row.reversal = bool(reversal)


def _label(lines: Sequence[Line]) -> None:
    """A result goes by its run. Where a run has several, the parts of their paths that differ are added."""
    by_run: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        by_run[line.row.run].append(line)
    for run, group in by_run.items():
        paths = [f"{line.outcome.folder}/{line.row.name}".split("/") for line in group] if len(group) > 1 else [[]]
        common = set(paths[0]).intersection(*paths)
        for line, path in zip(group, paths, strict=True):
            own = "/".join(dict.fromkeys(part for part in path if part and part not in common))
            line.label = f"{run} ({own})" if own else run
