"""Names the parts of a benchmark as papers print them, such as ScreenSpot's `Mobile text`. Such a part is a cell."""

from __future__ import annotations

from vlm_rescore.benchmarks.localization.points import ELEMENTS
from vlm_rescore.core.scores import MetricScore


def cell_heading(score: MetricScore) -> tuple[str, str]:
    """Return the upper and the lower heading of a score's column, such as `("Mobile", "text")` or `("", "Overall")`.

    The score's subset is a group and a UI element (`mobile_text`), only an element (`text`), only a group, or empty.
    """
    subset = score.key.subset
    group, _, element = subset.rpartition("_")
    if element in ELEMENTS:
        return _capitalized(group) or "All", element
    if subset:
        return _capitalized(subset), "all"
    # `cell` marks the scores in a benchmark's breakdown. The only one with no subset is the mean of the cells.
    return "", "Mean of cells" if score.cell else "Overall"


def printed_name(score: MetricScore) -> str:
    """Return a score's column heading as one string, such as `Mobile text`."""
    return " ".join(filter(None, cell_heading(score)))


def _capitalized(name: str) -> str:
    return name[:1].upper() + name[1:]
