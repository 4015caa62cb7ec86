"""The states of results that are not stored, but follow from the records of later batches.

A batch stores nothing about a result that has not changed. Its own record says which folders it searched, and from that
a reader can tell that the result was still there.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.storage.location import is_within


def was_searched_after(folder: str, batch_id: str, newest_first: Iterable[BatchRecord]) -> bool:
    """Return whether one of the batches that are later than `batch_id` searched `folder` and could read it."""
    for batch in newest_first:
        if batch.batch <= batch_id:
            break
        if is_within(folder, batch.searched) and not is_within(folder, batch.unreachable):
            return True
    return False


def announcement_test(batches: Sequence[BatchRecord]) -> Callable[[ResultOutcome], bool]:
    """Return a function that says whether a published summary has reported an outcome.

    `batches` are oldest first. If a batch published no summary, the next one to search the folder reports its outcomes.
    """
    announced = [batch for batch in reversed(batches) if batch.is_announced]
    unannounced_ids = {batch.batch for batch in batches if not batch.is_announced}

    def was_announced(outcome: ResultOutcome) -> bool:
        return outcome.batch not in unannounced_ids or was_searched_after(outcome.folder, outcome.batch, announced)

    return was_announced


def with_current_state(
    outcome: ResultOutcome,
    finished_batches: Sequence[BatchRecord],
    lost_outcomes: Mapping[str, BatchRecord],
    gone_roots: Container[str] | None,
) -> ResultOutcome:
    """Return a result's last stored outcome, with its state brought up to date.

    A batch stores nothing about an unchanged result. So one that was `scored` becomes `current` once a later batch has
    searched its folder. A result becomes `stale` if a newer outcome was lost or its score is outdated, and
    `unreachable` if its runs root is gone.

    Args:
        outcome: The last outcome of the result that can be read.
        finished_batches: The batches that finished, newest first.
        lost_outcomes: By a result's hash, the last batch that stored an outcome of it which cannot be read.
        gone_roots: The runs roots that no longer exist. None asks for a past state, which ignores both the roots that
            are gone now and the scores that are outdated now.
    """
    lost_batch = lost_outcomes.get(outcome.short_hash) if lost_outcomes else None
    # A newer outcome was lost, and no batch has searched the result's folder since, so `outcome` may be out of date.
    if (
        lost_batch
        and lost_batch.batch > outcome.batch
        and is_within(outcome.folder, lost_batch.searched)
        and not was_searched_after(outcome.folder, lost_batch.batch, finished_batches)
    ):
        return outcome.replace(state="stale", reason="its latest outcome is missing from the store")
    if gone_roots is not None:
        if outcome.root in gone_roots and outcome.state != "vanished":
            return outcome.replace(state="unreachable", reason="its runs root is gone")
        if outcome.outdated and outcome.is_scored:  # An earlier release computed a score that must not be quoted.
            return outcome.replace(state="stale", reason="its score is outdated")
    if outcome.state == "scored" and was_searched_after(outcome.folder, outcome.batch, finished_batches):
        return outcome.replace(state="current", reason="unchanged")
    return outcome
