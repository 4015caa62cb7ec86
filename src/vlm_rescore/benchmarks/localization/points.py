"""The benchmarks whose answers are clicks: the ScreenSpot sets, OSWorld-G, and any table of such answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from vlm_rescore.benchmarks.localization import stored_rows
from vlm_rescore.benchmarks.localization.benchmark import Localization, aspect_ratio_metrics
from vlm_rescore.benchmarks.localization.grading import Grading
from vlm_rescore.benchmarks.scored import FLAG, TEXT, WHOLE
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.stats.metrics import Mean, Metric

MEAN_OF_CELLS = "accuracy_mean_of_cells"
"""The key of the score that the first ScreenSpot paper reports. Later papers weigh all rows equally."""
ELEMENTS = ("text", "icon")
_GROUPS = ("mobile", "desktop", "web", "Dev", "Creative", "CAD", "Scientific", "Office", "OS")
"""The groups of the standard sets, in the order in which their papers list them."""
COLUMNS: Mapping[str, pl.DataType] = {
    "reason": TEXT,
    "aspect": TEXT,
    "hit": FLAG,
    "old_hit": FLAG,
    "split": TEXT,
    "answer": TEXT,
    "element": TEXT,
    "cell": TEXT,
    "predicted_x": WHOLE,
    "predicted_y": WHOLE,
}


class Points(Localization):
    """A localization benchmark with one point for each example."""

    columns = COLUMNS

    def __init__(self, name: str, harnesses: Sequence[Harness]) -> None:
        super().__init__(name, harnesses, PointKind(), overall="")

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the overall accuracy, and the accuracy of each group, cell, element and band of aspect ratio.

        A group is a subset such as `web`, an element is text or icon, and a cell is one element in one group. The
        first ScreenSpot set also gets the unweighted mean of its cells, which its paper reports.
        """
        splits = rows["split"].unique().to_list()
        metric = partial(Metric, fraction=True, split=splits[0] if len(splits) == 1 else None)
        parts = _partial_accuracies(rows)
        metrics = [metric("accuracy", [Mean("hit")])]
        metrics += [metric(accuracy_key(str(part.group)), [part], headline=False, cell=True) for part in parts]
        cell_means = [part for part in parts if part.by == "cell"]
        # The first ScreenSpot set has three groups with two elements each. Rows that name no split may be that set.
        if len(cell_means) == 6 and splits in (["screenspot"], [None]):
            metrics.append(metric(MEAN_OF_CELLS, cell_means, headline=False, cell=True))
        return metrics + aspect_ratio_metrics(rows)

    def kind_columns(self, grading: Grading) -> dict[str, object]:
        """Return the stored columns that are particular to points.

        They are the predicted point and, where known, the `element` (text or icon), the `cell` (the subset and element
        together) and the hit that the file itself reports.
        """
        saved, table = grading.saved, grading.saved.examples.table
        columns = stored_rows.in_whole_pixels("xy", grading.predicted_pixels[:2])
        if "element" in table:
            cache = saved.examples.targets.derived
            columns |= cache.get("cells", lambda: _elements_and_cells(table))
        if saved.reported:
            return {**columns, "old_hit": saved.reported.hit}
        return dict(columns)  # the copy only widens the type of the values


def _partial_accuracies(rows: pl.DataFrame) -> list[Mean]:
    """Return the mean hit of each part of the rows, in the papers' order: `web_text`, `web_icon`, `web`, ..., `icon`.

    A group is a subset such as `web`, an element is text or icon, and a cell is one element in one group.
    """
    subsets = set(rows["subset"].unique())
    elements = set(rows["element"].unique()) if "element" in rows else set()
    cells = set(rows["cell"].unique()) if "cell" in rows else set()
    groups = [*(name for name in _GROUPS if name in subsets), *sorted(subsets - set(_GROUPS))]
    if "" in subsets:  # rows whose group is unknown could belong to any, so no group's score is known
        groups = []
    parts = []
    for group in groups:
        group_cells = [f"{group}_{element}" for element in ELEMENTS]
        parts += [Mean("hit", cell, by="cell") for cell in group_cells if cell in cells]
        parts.append(Mean("hit", group))
    return parts + [Mean("hit", name, by="element") for name in ELEMENTS if name in elements]


def _elements_and_cells(table: pl.DataFrame) -> dict[str, pl.Series]:
    """Return each row's element, which is text or icon, and its cell, which is its subset and element together."""
    elements = table["element"].fill_null("")
    return {"element": elements, "cell": table["subset"] + "_" + elements}
