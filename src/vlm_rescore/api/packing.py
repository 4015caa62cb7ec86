"""The `validate` and `pack` commands. A leaderboard's zip file is written only after it has passed validation."""

from __future__ import annotations

import mmap
import os
import tempfile
import zipfile
from typing import Any, NamedTuple

from vlm_rescore.api.options import Path, as_location, benchmark_named, output_file
from vlm_rescore.api.scoring import ground_truth_location
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.submissions import Packing
from vlm_rescore.storage.location import Location, existing_folder, locate
from vlm_rescore.storage.writes import make_folder, write


class Packed(NamedTuple):
    """What `pack` did: the number of files in the zip, and any faults and warnings."""

    files: int
    faults: list[str]
    """What the leaderboard would reject. If there is anything, no zip was written."""
    warnings: list[str]


def validate(benchmark: str, submission: Path, truth: Path | None = None) -> list[str]:
    """Return everything that the leaderboard would reject in a submission."""
    return benchmark_named(benchmark).faults(as_location(submission), ground_truth_location(benchmark, truth))


def pack(benchmark: str, folder: Path, out: Path, truth: Path | None = None) -> Packed:
    """Write the zip that the leaderboard takes, unless it would have a fault."""
    truth_location = ground_truth_location(benchmark, truth)
    predictions = existing_folder(os.fspath(folder), "folder of predictions")
    leaderboard, target = benchmark_named(benchmark), output_file(out, ".zip")
    packing = leaderboard.packing(predictions, truth_location, target.name)
    faults = packing.faults or _write_if_valid(leaderboard, packing, target, truth_location)
    return Packed(len(packing.members), faults, packing.warnings)


def _write_if_valid(benchmark: Benchmark[Any], packing: Packing, out: Location, truth: Location | None) -> list[str]:
    """Zip a leaderboard submission in a temporary folder, copy it to `out` if it is valid, and return its faults."""
    # A submission can be larger than memory, so it is built on disk and then memory-mapped for the copy.
    with tempfile.TemporaryDirectory() as scratch:
        draft = locate(scratch) / out.name
        draft.retrying("write", lambda: _write_zip(packing, draft.path))
        faults = benchmark.faults(draft, truth)
        if not faults:
            make_folder(out.parent)
            with open(draft.path, "rb") as file:
                write(out, memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return faults


def _write_zip(packing: Packing, path: str) -> None:
    """Write the members in sorted order and without times, so that the same predictions give the same bytes."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in sorted(packing.members):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16  # The Unix mode of a regular file that everyone can read.
            archive.writestr(entry, packing.read(name), zipfile.ZIP_DEFLATED, compresslevel=1)
