"""The headings under which papers print the parts of a benchmark, such as ScreenSpot's `Mobile text`."""

from __future__ import annotations

from vlm_rescore.benchmarks.localization.points import ELEMENTS
from vlm_rescore.core.scores import MetricScore


def cell_heading(score: MetricScore) -> tuple[str, str]:
    """Return the group and the name of a score's column, in a table that has cells."""
    subset = score.key.subset
    group, _, element = subset.rpartition("_")
    if element in ELEMENTS:
        return _capitalized(group) or "All", element
    if subset:
        return _capitalized(subset), "all"
    return "", "Mean of cells" if score.cell else "Overall"


def printed_name(score: MetricScore) -> str:
    return " ".join(filter(None, cell_heading(score)))


def _capitalized(name: str) -> str:
    return name[:1].upper() + name[1:]
