"""The steps that plan a batch: they decide which results need scoring, and make a job of each.

A first plan says which metadata and transform files are needed. Once those are written, the final plan is made.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vlm_rescore.core.actions import Action
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import OutOfReach
from vlm_rescore.tasks import metadata
from vlm_rescore.tasks.absent_results import absent_results, renamed_results
from vlm_rescore.tasks.backfill import BackfillResult, backfill
from vlm_rescore.tasks.batch import Batch, Workers
from vlm_rescore.tasks.discovered import DiscoveredResult, Discovery
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.metadata import MetadataByBenchmark
from vlm_rescore.tasks.open_store import StoreSnapshot
from vlm_rescore.tasks.planner import Planner


@dataclass(frozen=True)
class Plan:
    """What a batch is going to do with each result."""

    batch: Batch
    stored: StoreSnapshot
    discovery: Discovery
    jobs: list[Job]
    """The results that are new, stale or refused."""
    without_jobs: list[ResultOutcome]
    """The outcomes of the results that need no work, because they are current or have vanished."""
    done: Sequence[Action] = ()
    """What the steps so far have written."""
    renamed: Sequence[ResultOutcome] = ()
    """The last outcomes of the results that are now found under another name, each with its `renamed_to`."""

    @cached_property
    def previous(self) -> Mapping[Identity, ResultOutcome]:
        """Each result's last stored outcome, by the result's identity.

        A renamed result inherits the outcome stored under its former name. An outcome stored under the new name takes
        precedence, unless it says that the result's files were gone.
        """
        previous = dict(self.stored.previous)
        for outcome in self.renamed:
            inherited = outcome.replace(name=outcome.renamed_to, renamed_to=None)
            under_new_name = previous.get(inherited.identity)
            if under_new_name is None or not under_new_name.is_present:
                previous[inherited.identity] = inherited
        return previous

    @property
    def outcomes(self) -> list[ResultOutcome]:
        """The planned outcome of every result, in order."""
        return sorted([*self.without_jobs, *(job.outcome for job in self.jobs)], key=lambda outcome: outcome.identity)

    @property
    def to_score(self) -> list[DiscoveredResult]:
        """The results that have a job and have not been refused."""
        identities = {job.outcome.identity for job in self.jobs if not job.outcome.problem}
        return [discovered for discovered in self.discovery.results if discovered.identity in identities]

    @property
    def is_recorded(self) -> bool:
        """Whether the batch writes to the store. A dry run does not, and no store is created for an empty root."""
        return not self.batch.dry_run and bool(self.stored.exists or self.discovery.results)

    @property
    def warnings(self) -> list[BatchWarning]:
        """The warnings about the store and the tree."""
        warnings = [*self.stored.warnings, *self.discovery.warnings]
        if out_of_reach := absent_results(self.stored, self.discovery).out_of_reach:
            warnings.append(OutOfReach([outcome.title for outcome in out_of_reach]))
        return warnings


def plan(batch: Batch, stored: StoreSnapshot, discovery: Discovery) -> Plan:
    """Return which results need scoring and which are current or gone, judging by the files as they are now.

    This plan is provisional, since the batch may still update the dataset metadata and the image transforms.
    """
    gone = absent_results(stored, discovery).gone
    renamed = renamed_results(gone, discovery.results)
    # A batch that `--try-one` limits to one run marks no result as vanished.
    vanished = [
        outcome.vanished().replace(batch=batch.id, time=batch.time)
        for outcome in gone
        if outcome.identity not in renamed and not batch.only
    ]
    first = Plan(batch, stored, discovery, jobs=[], without_jobs=vanished, renamed=list(renamed.values()))
    jobs, current = Planner(batch, stored, discovery.tree, first.previous).plan_results(discovery.results)
    return replace(first, jobs=jobs, without_jobs=[*vanished, *current])


def build_metadata(first: Plan, workers: Workers) -> MetadataByBenchmark:
    """Update the metadata of each dataset that the batch's results need."""
    return metadata.build_all(first.batch, first.discovery, first.stored.cache, workers)


def backfill_transforms(first: Plan) -> BackfillResult:
    """Write the transform file of each result that is going to be scored."""
    return backfill(first.batch, first.to_score, first.discovery.tree)


def make_jobs(first: Plan, checked_metadata: MetadataByBenchmark, transforms: BackfillResult) -> Plan:
    """Return the final plan, once the batch has updated the dataset metadata and the image transform files.

    `first` is the plan from before those updates. Each result that has a job in it is planned again, and so is each
    result whose benchmark's metadata has changed or was refused.
    """
    changed_benchmarks = {
        name for name, checked in checked_metadata.items() if isinstance(checked, Refusal) or checked.changes_the_plan
    }
    to_replan = {job.outcome.identity for job in first.jobs}
    for discovered in first.discovery.results:
        if discovered.result.needs_metadata and discovered.benchmark_name in changed_benchmarks:
            to_replan.add(discovered.identity)
    updates_made = metadata.actions(checked_metadata)
    if transforms.written:
        updates_made.append(transforms.summary)
    # A job keeps its first outcome, whose reason names what the user changed rather than what this batch has written.
    first_outcomes = {job.outcome.identity: job.outcome for job in first.jobs if not job.outcome.problem}
    planner = Planner(
        first.batch,
        first.stored,
        first.discovery.tree,
        previous=first.previous,
        checked_metadata=checked_metadata,
        backfill_refusals=transforms.refused,
        first_outcomes=first_outcomes,
    )
    results = [discovered for discovered in first.discovery.results if discovered.identity in to_replan]
    jobs, up_to_date = planner.plan_results(results)
    first.discovery.tree.clear()  # No later step needs the listings, and the outcomes can then reuse their memory.
    unaffected = [outcome for outcome in first.without_jobs if outcome.identity not in to_replan]
    return replace(first, jobs=jobs, without_jobs=[*unaffected, *up_to_date], done=updates_made)
