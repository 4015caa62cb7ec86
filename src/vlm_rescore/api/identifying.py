"""Work out which benchmark a file or a folder belongs to, when the user does not say."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.identifying import identify_file
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import NotFound, Refusal
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover
from vlm_rescore.tasks.discovered import DiscoveredResult


def identify_result(
    path: Location, tree: Tree, chosen: Mapping[str, object], truth: Location | None
) -> tuple[Benchmark[Any], ResultFiles]:
    """Return the benchmark and the result of a file or a folder. `chosen` holds the decoding flags of `score`."""
    if not path.info():
        hint = f" To score {path.name}, name the predictions after it." if path.name in BENCHMARKS else ""
        raise NotFound(Cause.NOT_FOUND, path, "there is no such file or folder", f"Check the path.{hint}")
    return _only_result_in_folder(path) if path.is_folder() else identify_file(path.file(), tree, chosen, truth)


def _only_result_in_folder(path: Location) -> tuple[Benchmark[Any], ResultFiles]:
    """Return the one result directly in a folder or, if it has none, the one below it. Refuse several."""
    results = discover(Batch(roots=[path.real()])).results
    directly_inside = [discovered for discovered in results if _relative_folder(discovered) == "."]
    results = directly_inside or results
    if len(results) == 1:
        return results[0].benchmark, results[0].result
    detail = "it holds no result in a known format"
    if results:
        names = [posixpath.normpath(f"{_relative_folder(each)}/{each.result.name}") for each in results]
        detail = f"it holds {count(len(names), 'result')}: {abbreviate(names)}"
    raise Refusal(Cause.NOT_ONE_RESULT, path, detail, "Name one file, or score them all with `run`.")


def _relative_folder(discovered: DiscoveredResult) -> str:
    """Return a result's folder, relative to the folder that was searched."""
    _, folder, _ = discovered.identity
    return folder
