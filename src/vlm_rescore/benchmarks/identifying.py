"""Work out which benchmark a file belongs to, when the user does not say."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.registry import BENCHMARKS, benchmark_of_dump
from vlm_rescore.harnesses.dumps.result_schema import whole_schema_of
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree


def identify_file(
    file: File, tree: Tree, chosen: Mapping[str, object], truth: Location | None
) -> tuple[Benchmark[Any], ResultFiles]:
    """Return the benchmark that a file of predictions belongs to, and the result that the file holds.

    A file that no benchmark knows by its name is read as a table of answers (a dump). Its ground truth then decides
    between the benchmarks for boxes, points, sets and spans. The user's decoding flags (`chosen`) and location of the
    ground truth (`truth`) serve only that decision, and are not part of the returned result.
    """
    for benchmark in BENCHMARKS.values():
        if benchmark.knows_by_name(file, tree):
            return benchmark, benchmark.given(file, tree)
    # Finding the ground-truth files takes a benchmark, so the one for boxes stands in until the right one is known.
    box_benchmark = benchmark_of_dump(schema=None)
    result = box_benchmark.given(file, tree)
    result_with_flags = replace(result, chosen=chosen)
    result_with_truth_files = box_benchmark.completed(result_with_flags, truth, tree)
    return benchmark_of_dump(whole_schema_of(result_with_truth_files)), result
