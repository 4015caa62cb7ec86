"""The steps as the Prefect UI shows them: each function with its name, and what it has to say once it is done."""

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
    name: str
    title: str
    action: Callable[P, R]
    summary: Callable[[R], str] | None = None

    def said_of(self, answer: R) -> str:
        return self.summary(answer) if self.summary else ""


def _discovered(discovery: Discovery) -> str:
    found = f"Found {count(len(discovery.results), 'result')}."
    if not discovery.skipped:
        return found
    skipped = f"{count(len(discovery.skipped), 'folder')} of logs or caches, such as {discovery.skipped[0]}"
    return f"{found} Not searched: {skipped}; name one with --runs-root to search it."


def _planned(first: plan.Plan) -> str:
    return f"{len(first.to_score):,} to score."


def _built(checked: metadata.Checked) -> str:
    return ". ".join(map(str, metadata.actions(checked)))


def _backfilled(filled: backfill.Backfilled) -> str:
    return str(filled.summary) if filled.written else ""


OPEN_STORE = Step("open-store", "Open the store", open_store.open_store)
DISCOVER = Step("discover", "Discover results", discover.discover, _discovered)
JUDGE = Step("judge-checkpoints", "Judge checkpoints together", checkpoints.judge_together)
PLAN = Step("plan", "Plan the work", plan.plan, _planned)
BUILD_METADATA = Step("build-metadata", "Build metadata", plan.build_metadata, _built)
BACKFILL = Step("backfill", "Backfill transforms", plan.backfill_transforms, _backfilled)
MAKE_JOBS = Step("make-jobs", "Make the jobs", plan.make_jobs)
RECORD = Step("record", "Record in the store", record.record)
REPORT = Step("report", "Write the report", report.write_report, lambda batch: batch.report or "")
BACKFILL_ONLY = Step("backfill", "Backfill transforms", single_steps.backfill_only)
METADATA_ONLY = Step("build-metadata", "Build metadata", single_steps.metadata_only)
