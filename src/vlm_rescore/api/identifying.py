"""Which benchmark a file or a folder holds results of, where the user does not say."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.identifying import result_in
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import NotFound, Refusal
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover


def identified(
    path: Location, tree: Tree, chosen: Mapping[str, object], truth: Location | None
) -> tuple[Benchmark[Any], ResultFiles]:
    if not path.info():
        hint = f" To score {path.name}, name the predictions after it." if path.name in BENCHMARKS else ""
        raise NotFound(Cause.NOT_FOUND, path, "there is no such file or folder", f"Check the path.{hint}")
    return _of_a_folder(path, tree) if path.is_folder() else result_in(path.file(), tree, chosen, truth)


def _of_a_folder(path: Location, tree: Tree) -> tuple[Benchmark[Any], ResultFiles]:
    found = discover(Batch(roots=[path.real()])).results
    found = [one for one in found if one.identity[1] == "."] or found
    if len(found) == 1:
        return found[0].benchmark, found[0].result
    names = [posixpath.normpath(f"{one.identity[1]}/{one.result.name}") for one in found]
    detail = (
        f"it holds {count(len(found), 'result')}: {abbreviate(names)}" if found else "it holds no result that we know"
    )
    raise Refusal(Cause.NOT_ONE_RESULT, path, detail, "Name one file, or score them all with `run`.")
