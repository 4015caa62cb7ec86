"""What one step hands to the next. These cross to worker processes, so they hold locations and never data."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.benchmarks.base import Benchmark, Result
from vlm_rescore.errors import Refusal
from vlm_rescore.grounding.readings import Reading
from vlm_rescore.records import Identity, Outcome
from vlm_rescore.storage.location import File, Location

Inputs = list[tuple[str, File]]
"""Each file after its role: predictions, published, metadata, config, transform or pin."""


def digest(role: str, file: File) -> str:
    """A hash of an input. A published metrics file repeats every prediction, but its figures lie at one end."""
    return hashlib.sha256(file.ends(2**15)).hexdigest() if role == "published" else file.sha256()


@dataclass(frozen=True)
class Found:
    """A result, placed in its tree."""

    benchmark_name: str
    root: Location
    result: Result
    run_name: str
    runs: tuple[Location, ...]
    """The run folders whose configs and pins speak for it."""
    alone: bool
    """Whether it is the only result in its folder."""

    @property
    def benchmark(self) -> Benchmark[Any]:
        return BENCHMARKS[self.benchmark_name]

    @property
    def identity(self) -> Identity:
        return str(self.root), self.result.folder.below(self.root) or ".", self.result.name

    def output(self, suffix: str) -> Location:
        name = "" if self.alone else f".{self.result.name or self.benchmark_name}"
        return self.result.folder / f"metrics_{suffix}{name}.json"


@dataclass(frozen=True)
class Framing:
    """How a result's answers are to be read, and on whose word."""

    reading: Reading = field(default_factory=lambda: Reading(None))
    source: str | None = None
    unknown: Refusal | None = None
    """Why there is no frame."""
    pin: Mapping[str, object] | None = None
    tags: Mapping[str, object] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """A result that needs scoring."""

    found: Found
    outcome: Outcome
    """As planned: new or stale, with the reason."""
    output: Location
    store: Location | None
    """None in a dry run."""
    force: bool
    inputs: Inputs = field(default_factory=list)
    digests: Mapping[File, str] = field(default_factory=dict)
    """Hashes that are known already, of inputs that many results share."""
    framing: Framing = field(default_factory=Framing)

    def __str__(self) -> str:
        return self.outcome.title
