"""`show`: one example as a picture."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlm_rescore.analysis.selection import Selection, matching, one_model, select_results
from vlm_rescore.api.options import Path, Paths, as_location, as_urls, output_file
from vlm_rescore.api.sources import dataset_roots, image_of, results_at, with_its_truth
from vlm_rescore.api.store_view import open_store
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.datasets.image_search import ImageSearch
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.reports import picture
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.writes import make_folder, write
from vlm_rescore.tasks.discovered import DiscoveredResult


class _Whereabouts(NamedTuple):
    results: Mapping[Location, str | None]
    """Each with what its training run's checkpoints suggested together."""
    roots: list[Location]
    dataset_roots: list[Location]
    benchmarks: Sequence[str] = ()
    """Patterns that the store has not applied."""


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
    """Draw one example into `out`. `result` is a path, or a run's name in the store."""
    target = output_file(out, ".png")
    where = _whereabouts(result, dataset_root, runs_root, store, benchmark)
    example = _example(where, example_id)
    image = image_of(example.image, (example.width, example.height), ImageSearch(where.dataset_roots), target)
    make_folder(target.parent)
    write(target, picture.as_png(picture.draw(example, image)))
    return example


def _whereabouts(
    result: str, dataset_root: Path, runs_root: Paths, store: Path, benchmarks: Sequence[str]
) -> _Whereabouts:
    """From the options, and from the store for what they leave open."""
    roots = [locate(url).real() for url in as_urls(runs_root) or from_environment("runs_root")]
    dataset_root = dataset_root or from_environment("dataset_root")
    data = [as_location(dataset_root)] if dataset_root else []
    possible_paths = [locate(result), *(root / result for root in roots)]
    path = next((place for place in possible_paths if place.info()), None)
    if path and not (store or runs_root):
        return _Whereabouts({path: None}, roots, data, benchmarks)
    try:
        stored = _as_stored(open_store(store, runs_root=runs_root).read(), result, benchmarks)
    except UsageError:
        if path is None:
            raise
        return _Whereabouts({path: None}, roots, data, benchmarks)
    return _Whereabouts(stored.results, roots or stored.roots, data or stored.dataset_roots)


def _as_stored(store: Store, run: str, benchmarks: Sequence[str]) -> _Whereabouts:
    outcomes = select_results(one_model("RUN", run, store.latest().values()), Selection(benchmarks=benchmarks))
    results = {}
    for outcome in outcomes:
        own_files = outcome.files("predictions") if outcome.name else []
        results[store.at.reached(own_files[0].file if own_files else outcome.folder)] = outcome.run_decoding
    roots = [store.at.reached(outcome.root) for outcome in outcomes]
    return _Whereabouts(results, roots, dataset_roots(store, None))


def _example(where: _Whereabouts, example_id: str | None) -> DrawnExample:
    """From the first result that has such an example."""
    refusals: list[Refusal] = []
    for path, run_decoding in where.results.items():
        results, tree = results_at(path, where.roots)
        for found in matching("--benchmark", where.benchmarks, results, _names_of_benchmark):
            try:
                result = with_its_truth(
                    found.with_run_decoding(run_decoding), next(iter(where.dataset_roots), None), tree
                )
                return found.benchmark.example(found.benchmark.load(result), example_id)
            except Refusal as refusal:
                refusals.append(refusal)
    raise refusals[0] if refusals else UsageError(f"{next(iter(where.results))} holds no result.")


def _names_of_benchmark(found: DiscoveredResult) -> tuple[str, ...]:

    return found.benchmark_name, found.result.dataset
