"""Read from a stored result's original files what the store does not keep: whole answers, labels and images."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import polars as pl
from PIL import Image

from vlm_rescore.api.options import Path
from vlm_rescore.api.scoring import with_ground_truth
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.datasets.image_search import ImageSearch
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import Location, existing_folder
from vlm_rescore.storage.store.roots import DEFAULT_NAME
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover
from vlm_rescore.tasks.discovered import DiscoveredResult


def dataset_roots(store: Store, dataset_root: Path | None) -> list[Location]:
    """Return the given dataset root, or else the environment's, or else those that the store's batches used."""
    dataset_root = dataset_root or from_environment("dataset_root")
    if dataset_root:
        return [existing_folder(os.fspath(dataset_root), "dataset root")]
    outcomes = store.recorded().values()
    # A ground truth's metadata file is at <dataset root>/datasets/...
    metadata_roots = (
        truth.file.rpartition("/datasets/")[0] for outcome in outcomes for truth in outcome.files("metadata")
    )
    runs_roots = {outcome.root for outcome in outcomes}
    # The store lists its runs roots and dataset roots together, so any that holds no result may be a dataset root.
    other_roots = (path for path in store.roots.paths.values() if path not in runs_roots)
    return [store.at.locate_with_credentials(path) for path in dict.fromkeys([*metadata_roots, *other_roots]) if path]


def read_saved_rows(store: Store, dataset_root: Location | None, outcome: ResultOutcome) -> pl.DataFrame | None:
    """Return each example's whole answer, ids and labels, read from the predictions files of a stored result.

    Return None if those files are gone, cannot be read, or have changed since scoring.
    """
    scored_hashes = [file.sha256 for file in outcome.files("predictions")]
    if not scored_hashes:
        return None
    with contextlib.suppress(Refusal):
        first_file = store.at.locate_with_credentials(outcome.files("predictions")[0].file)
        results, tree = results_at(first_file, [store.at.locate_with_credentials(outcome.root)])
        for discovered in results:
            if [file.sha256() for file in discovered.result.predictions] == scored_hashes:
                return discovered.benchmark.as_saved(add_ground_truth(discovered, dataset_root, tree))
    return None


def add_ground_truth(discovered: DiscoveredResult, dataset_root: Location | None, tree: Tree) -> ResultFiles:
    """Return a discovered result's files, together with its ground truth from the dataset root."""
    truth_location = Batch(dataset_root=dataset_root).truth_folder(discovered.benchmark_name)
    return with_ground_truth(discovered.benchmark, discovered.result, truth_location, tree)


def results_at(path: Location, roots: Sequence[Location]) -> tuple[list[DiscoveredResult], Tree]:
    """Return the results in a folder or a file, and the listing of the tree that they were found in.

    A result's config may be elsewhere under its runs root, so the search starts from there. If none of `roots` holds
    the path, the nearest folder above it that has a store is taken as its runs root.
    """
    real, is_folder = path.real(), path.is_folder()
    folder = real if is_folder else real.parent
    runs_roots = [root for root in roots if folder.below(root)]
    if not runs_roots:
        runs_roots = [above for above in folder.ancestors() if (above / DEFAULT_NAME).is_folder()][:1]
    discovery = discover(Batch(roots=runs_roots, only=str(folder)) if runs_roots else Batch(roots=[folder]))
    results = [discovered for discovered in discovery.results if is_folder or discovered.result.has_file(real)]
    return results, discovery.tree


def find_image(name: str, size: tuple[int, int], search: ImageSearch, out: Location) -> Image.Image | None:
    """Return a dataset's image, or None if it is not found. Refuse an `out` that would overwrite that image."""
    match = search.picture(name, size)
    if not match:
        return None
    file, image = match
    if file.real().path == out.real().path:
        raise UsageError(f"--out would overwrite the dataset's own image, {out}. Choose another file.")
    return image
