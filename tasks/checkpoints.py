"""The step that finds one decoding for all checkpoints of a training run, if nothing declares theirs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks import freshness
from vlm_rescore.tasks.batch import Batch, Workers
from vlm_rescore.tasks.discovered import DiscoveredResult, Discovery
from vlm_rescore.tasks.open_store import StoreSnapshot

_MOST_SAMPLED = 4
"""How many checkpoints of a run are read. They are spread over the run, as the first ones may answer poorly."""


@dataclass(frozen=True)
class _TrainingRun:
    """The sampled checkpoints of one training run."""

    benchmark: str
    checkpoints: tuple[ResultFiles, ...]
    listing: tuple[str, ...]
    """A hash of each checkpoint's files, under which their decoding is cached."""

    def __str__(self) -> str:
        return str(self.checkpoints[0].folder)


def resolve_shared_decodings(batch: Batch, stored: StoreSnapshot, discovery: Discovery, workers: Workers) -> Discovery:
    """Return the discovery, with each dump of a checkpoint given the decoding of its training run."""
    if batch.only:  # `--try-one` finds only one checkpoint, so it keeps what the last full batch found.
        decodings = {identity: outcome.run_decoding for identity, outcome in stored.previous.items()}
    else:
        decodings = _decodings_by_result(batch, discovery, workers)
    results = [result.with_run_decoding(decodings.get(result.identity)) for result in discovery.results]
    return replace(discovery, results=results)


def _decodings_by_result(batch: Batch, discovery: Discovery, workers: Workers) -> dict[Identity, str | None]:
    """Return the decoding that each checkpoint shares with its training run, as JSON, or None.

    A training run's decoding is cached under its `listing`, the hashes of its sampled checkpoints' files. Only runs
    that are not cached are read.
    """
    memory = discovery.tree.memory
    runs_by_listing = {}
    for checkpoints in _by_training_run(discovery.results):
        run = catch_refusal(partial(_sample_checkpoints, batch, discovery.tree), checkpoints)
        if isinstance(run, _TrainingRun):
            runs_by_listing[run.listing] = run, checkpoints
    unresolved = [run for run, _ in runs_by_listing.values() if not memory.knows(run.listing)]
    # Workers are started only once, so there must be enough of them to score all the results afterwards.
    workers.start(len(discovery.results) if unresolved else 0)
    for run, answer in workers.map(_shared_decoding, unresolved):
        if not isinstance(answer, Refusal):  # A refusal is reported later, when each checkpoint is scored.
            memory.keep(run.listing, answer)
    decodings: dict[Identity, str | None] = {}
    for listing, (_, checkpoints) in runs_by_listing.items():
        if memory.knows(listing):
            decodings |= dict.fromkeys((result.identity for result in checkpoints), memory.answer(listing, str | None))
    return decodings


def _by_training_run(results: Sequence[DiscoveredResult]) -> list[list[DiscoveredResult]]:
    """Return the dumps of each training run that has several, in order of their steps."""
    runs = defaultdict(list)
    for result in results:
        if result.is_a_dump and result.step is not None:
            runs[result.root, result.benchmark_name, result.training_run].append(result)
    return [
        sorted(checkpoints, key=lambda result: result.step or 0)
        for checkpoints in runs.values()
        if len(checkpoints) > 1
    ]


def _sample_checkpoints(batch: Batch, tree: Tree, checkpoints: Sequence[DiscoveredResult]) -> _TrainingRun:
    """Return a few checkpoints, spread evenly from the first to the last, with all the files that they need.

    Each comes with a hash of its files' versions, under which the run's decoding is cached.
    """
    positions = sorted({index * (len(checkpoints) - 1) // (_MOST_SAMPLED - 1) for index in range(_MOST_SAMPLED)})
    chosen = [checkpoints[position] for position in positions]
    benchmark = checkpoints[0].benchmark
    truth_folder = batch.truth_folder(benchmark.name)
    with_all_files = tuple(benchmark.completed(checkpoint.result, truth_folder, tree) for checkpoint in chosen)
    hashes = tuple(map(freshness.listing_hash, chosen, with_all_files))
    return _TrainingRun(benchmark.name, checkpoints=with_all_files, listing=hashes)


def _shared_decoding(run: _TrainingRun) -> str | None:
    """Return the decoding that a run's sampled checkpoints show, as JSON, or None. This runs in a worker."""
    decoding = BENCHMARKS[run.benchmark].shared_decoding(run.checkpoints)
    return json.dumps(decoding.choices) if decoding else None
