"""The benchmarks whose answers are single boxes: RefCOCO, OCID-Ref, and any table of such answers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

import polars as pl

from vlm_rescore.benchmarks.localization import stored_rows
from vlm_rescore.benchmarks.localization.benchmark import Localization, aspect_ratio_metrics
from vlm_rescore.benchmarks.localization.grading import Grading
from vlm_rescore.benchmarks.scored import FLAG, TEXT, WHOLE
from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.core.metric_keys import MetricKey, accuracy_key
from vlm_rescore.grounding.boxes import EDGES, as_pixels
from vlm_rescore.stats.metrics import OLD, Mean, Metric

THRESHOLDS = {0.25: "image_hit_25", 0.5: "image_hit_50", 0.75: "image_hit_75", 0.9: "image_hit_90"}
COLUMNS: Mapping[str, pl.DataType] = {
    "reason": TEXT,
    "aspect": TEXT,
    "hit": FLAG,
    "old_hit": FLAG,
    "iou": pl.Float32(),
    "old_iou": pl.Float32(),
    "image_iou": pl.Float32(),
    **dict.fromkeys(THRESHOLDS.values(), FLAG),
    "split": TEXT,
    "image_hit": FLAG,
    "answer": TEXT,
    **{f"predicted_{edge}": WHOLE for edge in EDGES},
}


class SingleBoxes(Localization):
    """A localization benchmark with one box for each example."""

    columns = COLUMNS

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return each subset's official accuracy and scores on the original images, and accuracy by aspect ratio."""
        subsets = self._subsets(rows)
        splits = _standard_splits(rows, subsets.values())
        official, in_image = [], []
        for name, subset in subsets.items():
            metric = partial(Metric, fraction=True, split=splits[subset])
            official.append(metric(accuracy_key(name), [Mean("hit", subset)]))
            for threshold, column in THRESHOLDS.items():
                key = str(MetricKey("accuracy", str(threshold), name))
                is_headline = threshold == self.kind.threshold
                in_image.append(metric(key, [Mean(column, subset)], view="image", headline=is_headline))
            key = str(MetricKey("mean_iou", subset=name))
            in_image.append(metric(key, [Mean("image_iou", subset)], view="image", headline=False))
        # `_overall` is the name of the total over all subsets. It is empty only for `boxes`, the benchmark of users'
        # own tables of answers, which also has an official mean IoU.
        if self._overall == "":
            official.append(Metric("mean_iou", [Mean("iou")], fraction=True, headline=False, split=splits[None]))
        return official + in_image + aspect_ratio_metrics(rows)

    def kind_columns(self, grading: Grading) -> dict[str, object]:
        """Return the per-row scores and predicted boxes to store.

        `iou` follows the benchmark's protocol, and the `image_` columns are measured on the original image. The `old_`
        columns are computed from the boxes that the harness scored, or else copied from the scores in the file.
        """
        saved = grading.saved
        columns: dict[str, object] = {
            "iou": grading.official.overlap,
            "image_hit": grading.in_image.hit,
            **_in_image_space(grading.in_image.overlap),
            **stored_rows.in_whole_pixels(EDGES, grading.predicted_pixels),
        }
        if saved.harness_boxes:
            targets = saved.examples.targets
            old_in_image = grading.score_boxes(as_pixels(saved.harness_boxes.predicted, targets.sizes), targets.boxes)
            columns |= {"old_hit": grading.old.hit, "old_iou": grading.old.overlap}
            columns |= _in_image_space(old_in_image.overlap, prefix=OLD)
        elif reported := saved.reported:
            if reported.overlap is not None:
                columns |= {"old_iou": reported.overlap, **_in_image_space(reported.overlap, prefix=OLD)}
            # At the benchmark's own threshold, the file's hits replace any that were just derived from its IoU.
            hit_at_threshold = THRESHOLDS[grading.kind.threshold]
            columns |= {"old_hit": reported.hit, OLD + hit_at_threshold: reported.hit}
        return columns


def _in_image_space(overlap: Floats, prefix: str = "") -> dict[str, Floats | Mask]:
    """Return the IoU on the original image, and the hits at each threshold.

    Hits have columns of their own, because the store's 32-bit IoU could fall on the other side of a threshold.
    """
    hits = {prefix + column: overlap >= threshold for threshold, column in THRESHOLDS.items()}
    return {f"{prefix}image_iou": overlap, **hits}


def _standard_splits(rows: pl.DataFrame, subsets: Collection[str | None]) -> dict[str | None, str | None]:
    """Return the standard split that each subset's examples are all in, or None. A total of subsets has none.

    The subset None stands for all rows. It is a total if there are other subsets too.
    """
    pairs = rows.select("subset", "split").unique().rows()
    common_splits = {}
    for subset in subsets:
        splits = {split for name, split in pairs if subset in (None, name)}
        is_whole_of_parts = subset is None and len(subsets) > 1
        common_splits[subset] = splits.pop() if len(splits) == 1 and not is_whole_of_parts else None
    return common_splits
