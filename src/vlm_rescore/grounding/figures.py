"""The per-example values and metrics that every benchmark of box answers shares."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from vlm_rescore.analysis.metrics import Mean, Metric
from vlm_rescore.grounding.answers import MAX_ANSWER_BYTES
from vlm_rescore.grounding.boxes import Floats, Mask, Sizes

THRESHOLDS = {0.25: "image_hit_25", 0.5: "image_hit_50", 0.75: "image_hit_75", 0.9: "image_hit_90"}
ASPECTS = ("under 0.7", "0.7 to 0.9", "0.9 to 1.1", "1.1 to 1.4", "over 1.4")
_STATUSES = pl.Series(["invalid", "incorrect", "correct"], dtype=pl.Enum(["invalid", "incorrect", "correct"]))


def status(valid: Mask, hit: Mask) -> pl.Series:
    return _STATUSES.gather(valid.astype(np.uint8) + hit)


def aspects(sizes: Sizes) -> pl.Series:
    """Bands of width over height. A wrong frame costs nothing on square images, and most on the others."""
    return pl.Series(ASPECTS, dtype=pl.Enum(ASPECTS)).gather(np.digitize(sizes[0] / sizes[1], [0.7, 0.9, 1.1, 1.4]))


def image_columns(overlap: Floats, prefix: str = "") -> dict[str, Floats | Mask]:
    """Hits have columns of their own, because the store's 32-bit IoU could fall on the other side of a threshold."""
    hits = {prefix + column: overlap >= threshold for threshold, column in THRESHOLDS.items()}
    return {f"{prefix}image_iou": overlap, **hits}


def image_metrics(groups: Mapping[str, str | None], headline: float) -> list[Metric]:
    """For each key suffix and its subset (None is all rows): accuracy at each threshold, and mean IoU."""
    names = {f"accuracy@{threshold}": column for threshold, column in THRESHOLDS.items()} | {"mean_iou": "image_iou"}
    return [
        Metric(
            name + suffix, [Mean(column, subset)], view="image", fraction=True, headline=name.endswith(f"@{headline}")
        )
        for suffix, subset in groups.items()
        for name, column in names.items()
    ]


def answer_warnings(reasons: pl.Series) -> list[str]:
    too_long = (reasons == "too long").sum()
    return [f"{too_long:,} answers are over the limit of {MAX_ANSWER_BYTES:,} bytes, and invalid"] if too_long else []
