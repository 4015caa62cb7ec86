"""The records that discovery returns."""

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
    """A result, with its benchmark, its runs root and the name of its run."""

    benchmark_name: str
    root: Location
    result: ResultFiles
    run_name: str
    is_alone: bool = True
    """Whether it is the only result in its folder. For a harness's result, dumps beside it are not counted."""
    run_decoding: str | None = None
    """The decoding that the checkpoints of its training run show together, as JSON."""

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

    @cached_property
    def step(self) -> int | None:
        """The training step in its path or its file's name, or None."""
        return checkpoint_of(f"{self.identity[1]}/{self.result.name}").step

    @property
    def training_run(self) -> str:
        return checkpoint_of(self.run_name).training_run

    def with_run_decoding(self, choices: str | None) -> DiscoveredResult:
        """Return the result with the decoding of its training run, which `choices` gives as JSON."""
        if choices is None:
            return self
        result = replace(self.result, run_decoding=Decoding.named(**json.loads(choices)))
        return replace(self, result=result, run_decoding=choices)


@dataclass(frozen=True)
class Discovery:
    """Everything that one search found."""

    tree: Tree
    results: list[DiscoveredResult]
    searched: list[Location]
    unreachable: list[Location]
    """Places that could not be read. A known result in one of them is not recorded as vanished."""
    excluded: list[Location]
    """Places that the user excluded. Known results in them are not recorded as vanished either."""
    skipped: list[Location]
    """Folders of logs or caches that were not searched."""
    warnings: list[BatchWarning]
    problems: list[Problem]
    metrics_files: list[File]
    """The existing files that are named like this batch's metrics files, in folders that were fully searched."""

    @property
    def has_checkpoints(self) -> bool:
        return any(result.is_a_dump and result.step is not None for result in self.results)
