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
    """Return the file's benchmark and result.

    A file that no benchmark knows by its name is read as a table of answers (a dump), whose kind of target decides the
    benchmark. `chosen` holds the user's flags, and `truth` is where the user says that the ground truth is.
    """
    for benchmark in BENCHMARKS.values():
        if benchmark.knows_by_name(file, tree):
            return benchmark, benchmark.given(file, tree)
    # The ground truth shows the kind of target. Until that is known, the benchmark for boxes is used to find the files.
    box_benchmark = benchmark_of_dump(schema=None)
    result = box_benchmark.given(file, tree)
    with_truth_files = box_benchmark.completed(replace(result, chosen=chosen), truth, tree)
    schema = whole_schema_of(with_truth_files)
    return benchmark_of_dump(schema), result
