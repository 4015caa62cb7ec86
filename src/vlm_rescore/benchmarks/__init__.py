"""The registry. A benchmark is one module and one entry here; nothing outside this package knows its name."""

from __future__ import annotations

from typing import Any

from vlm_rescore.benchmarks.arctic import Arctic
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.box_table import BoxTable
from vlm_rescore.benchmarks.lavis.accuracy import Aokvqa, Classification
from vlm_rescore.benchmarks.lavis.caption import Caption
from vlm_rescore.benchmarks.lavis.retrieval import Retrieval
from vlm_rescore.benchmarks.lavis.vqa import Vqa
from vlm_rescore.benchmarks.localization import Localization
from vlm_rescore.benchmarks.sherlock import Sherlock
from vlm_rescore.benchmarks.toloka import Toloka

BENCHMARKS: dict[str, Benchmark[Any]] = {
    benchmark.name: benchmark
    for benchmark in (
        Localization("refcoco", threshold=0.5),
        Localization("ocid-ref", threshold=0.25, pooled="OCIDRef-All"),
        BoxTable(),
        Toloka(),
        Sherlock(),
        Retrieval(),
        Vqa(),
        Aokvqa(),
        Classification(),
        Caption(),
        Arctic(),
    )
}
