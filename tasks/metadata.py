"""Step 3: build what a dataset's truth lacks, once for all of its results."""

from __future__ import annotations

from dataclasses import dataclass

from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.writes import check_writable, write


@dataclass(frozen=True)
class Dataset:
    benchmark: str
    place: Location
    suffix: str
    dry_run: bool

    def __str__(self) -> str:
        return self.benchmark


def build_metadata(dataset: Dataset) -> str | None:
    """What was done, if anything was needed."""
    derived = BENCHMARKS[dataset.benchmark].derive(dataset.place, dataset.suffix)
    if derived is None:
        return None
    target, data = derived
    check_writable(target)
    if dataset.dry_run:
        return f"Would write {target}"
    return f"Wrote {target}" if write(target, data, replace=False) else None
