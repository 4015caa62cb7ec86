"""Step 4: give each result the `image_transform.json` that its run's config calls for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vlm_rescore.errors import Refusal, count
from vlm_rescore.runs.framing import Sources
from vlm_rescore.runs.transforms import TRANSFORM_FILE
from vlm_rescore.storage.tree import Tree, concurrently
from vlm_rescore.storage.writes import check_writable, write
from vlm_rescore.tasks.jobs import Found, Framing


@dataclass(frozen=True)
class Backfilled:
    framings: list[Framing | Refusal]
    """One for each result."""
    written: list[str]

    def summary(self, dry_run: bool) -> list[str]:
        verb = "Would write" if dry_run else "Wrote"
        return [f"{verb} {TRANSFORM_FILE} for {count(len(self.written), 'result')}"] if self.written else []


def backfill(results: Sequence[Found], tree: Tree, dry_run: bool) -> Backfilled:
    written: list[str] = []

    def one(found: Found) -> Framing | Refusal:
        if not found.benchmark.framed:
            return Framing()
        try:
            sources, target = Sources.of(found, tree), found.result.folder / TRANSFORM_FILE
            if transform := sources.to_backfill():
                check_writable(target)
                if dry_run or write(target, transform.encode(), replace=sources.transform is not None):
                    written.append(f"{target}: {transform.policy}")
                tree.notice(target)
            return Sources.of(found, tree).framing()
        except Refusal as refusal:
            return refusal

    return Backfilled(concurrently(one, results), sorted(written))
