"""Step 5: give each result the `image_transform.json` that its run's config calls for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vlm_rescore.core.actions import Action, TransformsWritten, TransformWritten
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.runs.results import Backfill
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.writes import check_writable, write
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discovered import DiscoveredResult


@dataclass(frozen=True)
class Backfilled:
    answers: dict[Identity, Backfill | Refusal]
    """For each result that has a use for a transform."""
    written: list[TransformWritten]
    dry_run: bool

    @property
    def refused(self) -> dict[Identity, Refusal]:
        return {identity: answer for identity, answer in self.answers.items() if isinstance(answer, Refusal)}

    @property
    def summary(self) -> Action:
        return TransformsWritten(len(self.written), self.dry_run)


def backfill(batch: Batch, results: Sequence[DiscoveredResult], tree: Tree) -> Backfilled:
    written: list[TransformWritten] = []

    def backfill_one(found: DiscoveredResult) -> Backfill | None:
        benchmark, result = found.benchmark, found.result
        wanted = benchmark.backfill(replace(result, run_files=benchmark.run_files(result, tree)))
        if wanted and wanted.new_file and not batch.store_only:
            new = wanted.new_file
            check_writable(new.target)
            if batch.dry_run or write(new.target, new.content, replace=new.replaces):
                written.append(TransformWritten(str(new.target), wanted.policy))
            tree.refresh(new.target)
        return wanted

    answers = zip(results, catch_refusals(backfill_one, results, batch.timeout), strict=True)
    by_identity = {found.identity: answer for found, answer in answers if answer}
    return Backfilled(by_identity, sorted(written, key=lambda action: action.file), batch.dry_run)
