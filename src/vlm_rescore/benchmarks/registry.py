"""The list of all benchmarks. Code outside this package never refers to a benchmark by its name."""

from __future__ import annotations

from typing import Any

from vlm_rescore.benchmarks.arctic.benchmark import Arctic
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.lavis.caption import Caption
from vlm_rescore.benchmarks.lavis.classification import Classification
from vlm_rescore.benchmarks.lavis.open_qa import OpenQa
from vlm_rescore.benchmarks.lavis.retrieval import Retrieval
from vlm_rescore.benchmarks.lavis.vqa import Vqa
from vlm_rescore.benchmarks.localization.boxes import SingleBoxes
from vlm_rescore.benchmarks.localization.lists import Lists
from vlm_rescore.benchmarks.localization.points import Points
from vlm_rescore.benchmarks.sherlock.benchmark import Sherlock
from vlm_rescore.benchmarks.toloka.benchmark import Toloka
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.harnesses.dumps.harness import Dumps
from vlm_rescore.harnesses.lmms_eval import LmmsEval
from vlm_rescore.harnesses.lmms_eval_clicks import LmmsEvalClicks
from vlm_rescore.harnesses.vlm_evaluation import VlmEvaluation
from vlm_rescore.harnesses.vlmevalkit import VlmEvalKit
from vlm_rescore.harnesses.vlmevalkit_clicks import VlmEvalKitClicks
from vlm_rescore.runs.dump_schema import DumpSchema

_ALL: list[Benchmark[Any]] = [
    SingleBoxes("refcoco", [VlmEvaluation("refcoco"), LmmsEval(), VlmEvalKit()], BoxKind(threshold=0.5)),
    SingleBoxes("ocid-ref", [VlmEvaluation("ocid-ref")], BoxKind(threshold=0.25), overall="OCIDRef-All"),
    SingleBoxes("boxes", [Dumps(BoxKind())], BoxKind(), overall="", pool="refcoco"),
    Points("points", [LmmsEvalClicks(), VlmEvalKitClicks(), Dumps(PointKind())]),
    *(Lists(kind, [Dumps(kind)]) for kind in KINDS.values() if isinstance(kind, ListKind)),
    Toloka(),
    Sherlock(),
    Retrieval(),
    Vqa(),
    OpenQa(),
    Classification(),
    Caption(),
    Arctic(),
]
BENCHMARKS = {benchmark.name: benchmark for benchmark in _ALL}


def benchmark_of_dump(schema: DumpSchema | None) -> Benchmark[Any]:
    """Return the benchmark for a dump's kind of target. With no schema, return that of boxes, to report the fault."""
    return BENCHMARKS[(KINDS[schema.kind] if schema else BoxKind()).benchmark]
