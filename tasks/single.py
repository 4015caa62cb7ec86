"""One result named on the command line, for `score` and `show`. Nothing is written."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from vlm_rescore.benchmarks.base import Benchmark, Result
from vlm_rescore.errors import NotFound, UsageError
from vlm_rescore.records import Example
from vlm_rescore.runs.framing import Sources
from vlm_rescore.runs.pins import Pin
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.discover import discover
from vlm_rescore.tasks.evaluate import Evaluation, evaluate
from vlm_rescore.tasks.jobs import Found
from vlm_rescore.tasks.plan import truth_place


def score_one(benchmark: Benchmark[Any], path: Location, truth: Location | None, chosen: Pin) -> Evaluation:
    """`chosen` holds the flags, which go before any pin."""
    if chosen.choices and not benchmark.framed:
        raise UsageError(f"{benchmark.name} has no frame or answer convention to choose.")
    tree = Tree()
    result = _with_truth(benchmark, benchmark.given(path, tree), truth, tree)
    if not benchmark.framed:
        return evaluate(benchmark, result)
    found = Found(benchmark.name, result.folder, result, "", (result.run,) if result.run else (), alone=True)
    sources = Sources.of(found, tree) if path.is_folder() or result.run else Sources(found, [], None, [])
    framing = sources.framing(chosen)
    return evaluate(benchmark, replace(result, reading=framing.reading), framing.warnings)


def _with_truth(benchmark: Benchmark[Any], result: Result, truth: Location | None, tree: Tree) -> Result:
    """`truth` is a dataset root, or the benchmark's own file or folder."""
    if truth is None:
        if benchmark.overrides("truth"):
            raise UsageError(f"{benchmark.name} needs --truth.")
        return result
    if not truth.info():
        raise NotFound("not found", truth, "there is no such file or folder", "Check --truth.")
    place = inside if (inside := truth_place(truth, benchmark.name)).is_folder() else truth
    return replace(result, truth=benchmark.truth(result, place, tree))


def example_of(url: str, roots: list[Location], dataset_root: Location, example_id: str | None) -> Example:
    """`url` may be relative to a runs root, as `compare` prints it. Only the flat layout needs the roots otherwise."""
    folder = next((at for at in [locate(url), *(root / url for root in roots)] if at.is_folder()), None)
    if folder is None:
        raise UsageError(f"There is no folder {locate(url)}.")
    holders = [root for root in roots if folder.real().below(root.real())]
    survey = discover(holders or [folder], only=str(folder) if holders else None)
    if len(survey.found) != 1:
        raise UsageError(f"{folder} holds {len(survey.found)} results. Name one result folder.")
    found = survey.found[0]
    result = _with_truth(found.benchmark, found.result, truth_place(dataset_root, found.benchmark_name), survey.tree)
    framing = Sources.of(found, survey.tree).framing()
    if framing.unknown and found.benchmark.framed:
        raise framing.unknown
    return found.benchmark.example(found.benchmark.load(replace(result, reading=framing.reading)), example_id)
