"""The step that gives each result the `image_transform.json` that its run's config calls for."""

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
class BackfillResult:
    """What the backfill step found and wrote."""

    by_result: dict[Identity, Backfill | Refusal]
    """For each result that uses a transform file: the file that it should have, or why that is unknown."""
    written: list[TransformWritten]
    """The files that were written, or would be in a dry run."""
    dry_run: bool

    @property
    def refused(self) -> dict[Identity, Refusal]:
        """The results whose transform file could not be checked or written."""
        return {identity: entry for identity, entry in self.by_result.items() if isinstance(entry, Refusal)}

    @property
    def summary(self) -> Action:
        """The action that says how many files were written."""
        return TransformsWritten(len(self.written), self.dry_run)


def backfill(batch: Batch, results: Sequence[DiscoveredResult], tree: Tree) -> BackfillResult:
    """Write each result's `image_transform.json`, which records how its images were resized for the model.

    A file is written if it is absent, or if vlm-rescore wrote it and it is outdated. A dry run only lists such files.
    """
    written: list[TransformWritten] = []

    def backfill_one(discovered: DiscoveredResult) -> Backfill | None:
        """Return a result's transform, and write its file if needed, unless the batch may write only in the store."""
        benchmark, result = discovered.benchmark, discovered.result
        transform = benchmark.backfill(replace(result, run_files=benchmark.run_files(result, tree)))
        if transform and transform.new_file and not batch.store_only:
            new_file = transform.new_file
            check_writable(new_file.target)
            if batch.dry_run or write(new_file.target, new_file.content, replace=new_file.replaces):
                written.append(TransformWritten(str(new_file.target), transform.policy))
            tree.refresh(new_file.target)
        return transform

    transforms = zip(results, catch_refusals(backfill_one, results, batch.timeout), strict=True)
    by_result = {discovered.identity: transform for discovered, transform in transforms if transform}
    return BackfillResult(by_result, sorted(written, key=lambda action: action.file), batch.dry_run)
