"""What the search of a tree finds."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.outcomes import Identity, Problem
from vlm_rescore.core.steps import checkpoint_of
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.harnesses.dumps import finding as dumps
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree


@dataclass(frozen=True)
class DiscoveredResult:
    benchmark_name: str
    root: Location
    result: ResultFiles
    run_name: str
    alone: bool = True
    """Whether it is the only result in its folder. A dump that was merely found does not count against the others."""
    run_decoding: str | None = None
    """What its training run's checkpoints suggest together, as JSON."""

    def __str__(self) -> str:
        return str(self.result.folder)

    @property
    def benchmark(self) -> Benchmark[Any]:
        return BENCHMARKS[self.benchmark_name]

    @cached_property
    def identity(self) -> Identity:
        return str(self.root), self.result.folder.below(self.root) or ".", self.result.name

    @property
    def is_a_dump(self) -> bool:
        return self.result.source == dumps.SOURCE

    @property
    def step(self) -> int | None:
        """From its folder's path, or from its own name if that is a file's."""
        return checkpoint_of(f"{self.identity[1]}/{self.result.name}").step

    @property
    def training_run(self) -> str:
        return checkpoint_of(self.run_name).training_run

    def with_run_decoding(self, choices: str | None) -> DiscoveredResult:
        if choices is None:
            return self
        result = replace(self.result, run_decoding=Decoding.named(**json.loads(choices)))
        return replace(self, result=result, run_decoding=choices)


@dataclass(frozen=True)
class Discovery:
    tree: Tree
    results: list[DiscoveredResult]
    searched: list[Location]
    unreachable: list[Location]
    """What the search could not look into. A known result there is not taken to have vanished."""
    excluded: list[Location]
    """Likewise, but at the user's wish."""
    skipped: list[Location]
    warnings: list[BatchWarning]
    problems: list[Problem]
    metrics_files: list[File]
    """All that have a name which this batch might write, in the folders whose results are all known."""

    @property
    def has_checkpoints(self) -> bool:
        return any(found.is_a_dump and found.step is not None for found in self.results)
