"""The backfill and metadata steps by themselves, as the commands `backfill` and `build-metadata` run them."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.actions import MetadataIsBuilt
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import Problem, ResultOutcome
from vlm_rescore.runs.results import Backfill
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks import metadata
from vlm_rescore.tasks.backfill import backfill
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discovered import Discovery
from vlm_rescore.tasks.plan import draft
from vlm_rescore.tasks.record import clear_leftovers
from vlm_rescore.tasks.rescore import with_warnings


def backfill_only(batch: Batch, discovery: Discovery, datasets: Sequence[str]) -> BatchResult:
    results = discovery.results
    if datasets:
        results = [found for found in results if found.result.dataset in datasets or found.benchmark_name in datasets]
    if discovery.results and not results:
        there = ", ".join(sorted({found.result.dataset or found.benchmark_name for found in discovery.results}))
        raise UsageError(f"--datasets: no result is of {', '.join(datasets)}. The tree has {there}.")
    if not batch.dry_run:
        clear_leftovers(discovery.tree.leftovers())
    filled = backfill(batch, results, discovery.tree)
    answered = [found for found in results if found.identity in filled.answers]
    return BatchResult(
        id=batch.id,
        dry_run=batch.dry_run,
        outcomes=tuple(_framed(draft(batch, found), filled.answers[found.identity]) for found in answered),
        done=tuple(map(str, [*filled.written, filled.summary])),
        warnings=tuple(map(str, discovery.warnings)),
        problems=tuple(discovery.problems),
    )


def _framed(outcome: ResultOutcome, answer: Backfill | Refusal) -> ResultOutcome:
    if isinstance(answer, Refusal):
        return outcome.refused(answer)
    if answer.refusal:
        return outcome.refused(answer.refusal)
    return with_warnings(outcome.replace(state="framed"), answer.warnings)


def metadata_only(batch: Batch, wanted: Sequence[str], suffix: str) -> BatchResult:
    places = {name: batch.truth_place(name) for name, benchmark in BENCHMARKS.items() if benchmark.has_metadata}
    if unknown := [name for name in wanted if name not in places]:
        raise UsageError(f"--datasets: {', '.join(unknown)} is not one of {', '.join(places)}.")
    tree = Tree()
    present = [name for name, place in places.items() if place and tree[place].files]
    if not batch.dry_run:
        clear_leftovers(tree.leftovers())
    chosen = wanted or present or places
    datasets = [
        metadata.Dataset(name, place, batch, suffix)
        for name, place in sorted(places.items())
        if place and name in chosen and not (batch.excludes(place) or batch.excludes(place.parent))
    ]
    done, problems = [], []
    for dataset, answer in zip(datasets, catch_refusals(metadata.build, datasets, batch.timeout), strict=True):
        if isinstance(answer, Refusal):
            problems.append(Problem.of(answer))
        else:
            done.append(str(answer.done or MetadataIsBuilt(dataset.benchmark)))
    return BatchResult(id=batch.id, dry_run=batch.dry_run, done=tuple(done), problems=tuple(problems))
