"""From a stored result back to its files, for what the store does not keep: whole answers, labels and images."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import polars as pl
from PIL import Image

from vlm_rescore.api.options import Path
from vlm_rescore.api.scoring import completed
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.datasets.image_search import ImageSearch
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import Location, existing_folder
from vlm_rescore.storage.store.store import DEFAULT_NAME, Store
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover
from vlm_rescore.tasks.discovered import DiscoveredResult


def dataset_roots(store: Store, given: Path | None) -> list[Location]:
    """The one given, else the environment's, else those that the store's batches were given."""
    given = given or from_environment("dataset_root")
    if given:
        return [existing_folder(os.fspath(given), "dataset root")]
    outcomes = store.recorded().values()
    of_the_truth = (
        truth.file.rpartition("/datasets/")[0] for outcome in outcomes for truth in outcome.files("metadata")
    )
    runs_roots = {outcome.root for outcome in outcomes}
    others = (path for path in store.roots.paths.values() if path not in runs_roots)
    return [store.at.reached(path) for path in dict.fromkeys([*of_the_truth, *others]) if path]


def read_again(store: Store, dataset_root: Location | None, outcome: ResultOutcome) -> pl.DataFrame | None:
    """None unless its predictions are still the very files that were scored."""
    scored = [file.sha256 for file in outcome.files("predictions")]
    if not scored:
        return None
    with contextlib.suppress(Refusal):
        first = store.at.reached(outcome.files("predictions")[0].file)
        results, tree = results_at(first, [store.at.reached(outcome.root)])
        for found in results:
            if [file.sha256() for file in found.result.predictions] == scored:
                return found.benchmark.as_saved(with_its_truth(found, dataset_root, tree))
    return None


def with_its_truth(found: DiscoveredResult, dataset_root: Location | None, tree: Tree) -> ResultFiles:
    place = Batch(dataset_root=dataset_root).truth_place(found.benchmark_name)
    return completed(found.benchmark, found.result, place, tree)


def results_at(path: Location, roots: Sequence[Location]) -> tuple[list[DiscoveredResult], Tree]:
    """In the flat layout a result's run lies elsewhere. With no root given, the store's folder serves as one."""
    real, is_folder = path.real(), path.is_folder()
    folder = real if is_folder else real.parent
    holders = [root for root in roots if folder.below(root)]
    if not holders:
        holders = [above for above in folder.ancestors() if (above / DEFAULT_NAME).is_folder()][:1]
    discovery = discover(Batch(roots=holders, only=str(folder)) if holders else Batch(roots=[folder]))
    return [found for found in discovery.results if is_folder or found.result.has_file(real)], discovery.tree


def image_of(name: str, size: tuple[int, int], search: ImageSearch, out: Location) -> Image.Image | None:
    """For a picture that is to be written to `out`."""
    found = search.picture(name, size)
    if found and found[0].real().path == out.real().path:
        raise UsageError(f"--out names the dataset's own image, {out}.")
    return found[1] if found else None
