"""Checking whether a result covers the whole of its standard splits."""

from __future__ import annotations

import polars as pl

from vlm_rescore.core.warnings.examples import PartOfSplit
from vlm_rescore.datasets import splits


def missing_parts(split_of_each_example: pl.Series, *, by_object: bool = False) -> list[PartOfSplit]:
    """Return a warning for each split that is covered only in part. `by_object` counts objects, not expressions."""
    counts = dict(split_of_each_example.drop_nulls().value_counts().rows())
    sizes = {split: splits.size(split, objects_only=by_object) for split in splits.IN_ORDER if split in counts}
    return [PartOfSplit(split, counts[split], size) for split, size in sizes.items() if counts[split] < size]
