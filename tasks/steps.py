"""The steps of a batch as the Prefect UI shows them: each function with its name, its title and its summary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, ParamSpec, TypeVar

from vlm_rescore.core.words import count
from vlm_rescore.tasks import backfill, checkpoints, discover, metadata, open_store, plan, record, report, single_steps
from vlm_rescore.tasks.discovered import Discovery

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Step(Generic[P, R]):
    """One step of a batch."""

    name: str
    """The name of its Prefect task."""
    title: str
    """The name of its task run, for people."""
    action: Callable[P, R]
    summary: Callable[[R], str] | None = None
    """A function that sums up in a sentence what `action` returned."""

    def describe_output(self, result: R) -> str:
        """Return the sentence that sums up what the step returned, or empty text."""
        return self.summary(result) if self.summary else ""


def _describe_discovery(discovery: Discovery) -> str:
    total = f"Found {count(len(discovery.results), 'result')}."
    if not discovery.skipped:
        return total
    skipped = f"{count(len(discovery.skipped), 'folder')} of logs or caches, such as {discovery.skipped[0]}"
    return f"{total} Not searched: {skipped}. To search one, give it as --runs-root."


def _describe_plan(first: plan.Plan) -> str:
    return f"{len(first.to_score):,} to score."


def _describe_metadata(checked: metadata.MetadataByBenchmark) -> str:
    return ". ".join(map(str, metadata.actions(checked)))


def _describe_backfill(backfilled: backfill.BackfillResult) -> str:
    return str(backfilled.summary) if backfilled.written else ""


OPEN_STORE = Step("open-store", "Open the store", open_store.open_store)
DISCOVER = Step("discover", "Discover results", discover.discover, _describe_discovery)
JUDGE = Step("judge-checkpoints", "Infer each training run's decoding", checkpoints.resolve_shared_decodings)
PLAN = Step("plan", "Plan the work", plan.plan, _describe_plan)
BUILD_METADATA = Step("build-metadata", "Build metadata", plan.build_metadata, _describe_metadata)
BACKFILL = Step("backfill", "Backfill transforms", plan.backfill_transforms, _describe_backfill)
MAKE_JOBS = Step("make-jobs", "Make the jobs", plan.make_jobs)
RECORD = Step("record", "Record in the store", record.record)
REPORT = Step("report", "Write the report", report.write_report, lambda batch: batch.report or "")
BACKFILL_ONLY = Step("backfill", "Backfill transforms", single_steps.backfill_only)
METADATA_ONLY = Step("build-metadata", "Build metadata", single_steps.metadata_only)
