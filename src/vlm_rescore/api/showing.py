"""The `show` command, which draws one example."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlm_rescore.analysis.name_patterns import matching
from vlm_rescore.analysis.selection import Selection, match_one_model, select_results
from vlm_rescore.api.options import Path, Paths, as_location, as_urls, output_file
from vlm_rescore.api.sources import add_ground_truth, dataset_roots, find_image, results_at
from vlm_rescore.api.store_reader import StoreReader, find_store
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.datasets.image_search import ImageSearch
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.reports.figures import gallery
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.writes import make_folder, write
from vlm_rescore.tasks.discovered import DiscoveredResult


class _Locations(NamedTuple):
    """Where a run's results, its runs roots and its dataset roots are."""

    results: Mapping[Location, str | None]
    """The path of each result, with the decoding that its training run's checkpoints suggested together."""
    roots: list[Location]
    dataset_roots: list[Location]
    benchmarks: Sequence[str] = ()
    """The `--benchmark` patterns that have yet to be applied to the results."""


def show(
    result: str,
    out: Path,
    *,
    example_id: str | None,
    dataset_root: Path,
    runs_root: Paths,
    store: Path,
    benchmark: Sequence[str],
) -> DrawnExample:
    """Draw one example in the file `out`, and return it. `result` is a path, or a run's name in the store."""
    target = output_file(out, ".png")
    locations = _find_locations(result, dataset_root, runs_root, store, benchmark)
    example = _first_example(locations, example_id)
    image = find_image(example.image, (example.width, example.height), ImageSearch(locations.dataset_roots), target)
    make_folder(target.parent)
    write(target, gallery.example_png(example, image))
    return example


def _find_locations(
    result: str, dataset_root: Path, runs_root: Paths, store: Path, benchmarks: Sequence[str]
) -> _Locations:
    """Return where the result's files, its runs roots and its dataset roots are.

    `result` is a path or a run's name. The store supplies what the options do not give, but is not read if `result` is
    an existing path and neither `store` nor `runs_root` is given.
    """
    roots = [locate(url).real() for url in as_urls(runs_root) or from_environment("runs_root")]
    dataset_root = dataset_root or from_environment("dataset_root")
    given_dataset_roots = [as_location(dataset_root)] if dataset_root else []
    possible_paths = [locate(result), *(root / result for root in roots)]
    path = next((candidate for candidate in possible_paths if candidate.info()), None)
    from_options = _Locations({path: None}, roots, given_dataset_roots, benchmarks) if path else None
    if from_options and not (store or runs_root):
        return from_options
    try:
        stored = _locations_in_store(StoreReader(find_store(store, runs_root)).read(), result, benchmarks)
    except UsageError:
        if from_options is None:
            raise
        return from_options  # An existing path can be shown even if there is no store, or it lacks this run.
    # The stored results are already filtered by `benchmarks`, so those patterns are not passed on.
    return _Locations(stored.results, roots or stored.roots, given_dataset_roots or stored.dataset_roots)


def _locations_in_store(store: Store, run: str, benchmarks: Sequence[str]) -> _Locations:
    """Return the locations that the store has recorded for a run."""
    outcomes = select_results(match_one_model("RUN", run, store.latest().values()), Selection(benchmarks=benchmarks))
    results = {}
    for outcome in outcomes:
        # A result with a name may share its folder with others, so it is located by its first predictions file.
        predictions = outcome.files("predictions") if outcome.name else []
        path = predictions[0].file if predictions else outcome.folder
        results[store.at.locate_with_credentials(path)] = outcome.run_decoding
    roots = [store.at.locate_with_credentials(outcome.root) for outcome in outcomes]
    return _Locations(results, roots, dataset_roots(store, dataset_root=None))


def _first_example(locations: _Locations, example_id: str | None) -> DrawnExample:
    """Return the example from the first result that has it. If every result is refused, raise the first refusal."""
    refusals: list[Refusal] = []
    dataset_root = next(iter(locations.dataset_roots), None)
    for path, run_decoding in locations.results.items():
        results, tree = results_at(path, locations.roots)
        for discovered in matching("--benchmark", locations.benchmarks, results, _benchmark_names):
            try:
                result = add_ground_truth(discovered.with_run_decoding(run_decoding), dataset_root, tree)
                return discovered.benchmark.example(discovered.benchmark.load(result), example_id)
            except Refusal as refusal:
                refusals.append(refusal)
    if refusals:
        raise refusals[0]
    first_path = next(iter(locations.results))
    raise UsageError(f"{first_path} holds no result.")


def _benchmark_names(discovered: DiscoveredResult) -> tuple[str, ...]:
    return discovered.benchmark_name, discovered.result.dataset
