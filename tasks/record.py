"""The step that stores a batch's outcomes, and the saving of its progress before that.

Only the outcomes that differ from the stored ones are written, so an unchanged result takes no more space.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Self

from vlm_rescore.core.batches import BatchRecord, BatchResult
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity, Problem, ResultOutcome
from vlm_rescore.storage.location import File
from vlm_rescore.storage.store import upkeep
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.writes import remove
from vlm_rescore.tasks.batch import log
from vlm_rescore.tasks.metrics_folders import MetricsFolders
from vlm_rescore.tasks.open_store import create_or_upgrade
from vlm_rescore.tasks.orphans import clear_orphans
from vlm_rescore.tasks.plan import Plan

CHECKPOINT_SECONDS = 10.0
"""The shortest time between two saves of a batch's progress."""
_PAUSE_PER_SECOND_OF_SAVING = 50


class Progress:
    """Saves a batch's outcomes at intervals and when it is stopped, so that the next batch need not redo them.

    It is a context manager. Entering it creates the store if necessary, and records that the batch has begun.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._outcomes: list[ResultOutcome] = []
        self._count_at_last_save = 0
        self._saved_outcomes: list[ResultOutcome] = []
        """The outcomes that the last save wrote, which are only those that differed from the stored ones."""

    def __enter__(self) -> Self:
        """Record in the store that the batch has begun, remove leftover temporary files, and start saving progress."""
        plan, store = self._plan, self._plan.stored.store
        if not plan.is_recorded:
            return self
        if not plan.stored.exists:
            create_or_upgrade(store)
        store.add_batch(_batch_record(plan))
        _save_roots(plan)
        # Cache what the search learned about files. `--try-one` looks at few of them, so it drops no cached entry.
        plan.discovery.tree.memory.save(drop_unused=not plan.batch.only)
        remove_temporary_files(plan.stored.temporary_files)
        if not plan.batch.store_only:
            remove_temporary_files(plan.discovery.tree.temporary_files())
        threading.Thread(target=self._save_periodically, daemon=True).start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """Stop saving progress. If an error ends the batch, first try to store the outcomes so far."""
        if error and self._plan.is_recorded:
            self._save(lock_timeout=5)
        self._ended.set()

    def end(self) -> None:
        """Stop saving, and wait for a save that is under way, which must not overwrite the batch's final record."""
        with self._lock:
            self._ended.set()

    def add(self, outcome: ResultOutcome, total: int) -> None:
        """Add the outcome of a finished job, and log how many of the `total` are done."""
        self._outcomes.append(outcome)
        log.info("Rescoring", extra={"progress": (len(self._outcomes), total)})

    def _save_periodically(self) -> None:
        """Save until the batch ends. Each save writes all outcomes so far, so slow saves are made less often."""
        pause, longest_pause = CHECKPOINT_SECONDS, 6 * CHECKPOINT_SECONDS
        while not self._ended.wait(pause):
            began = time.monotonic()
            self._save(lock_timeout=-1)
            proportional_pause = _PAUSE_PER_SECOND_OF_SAVING * (time.monotonic() - began)
            pause = min(max(CHECKPOINT_SECONDS, proportional_pause), longest_pause)

    def _save(self, lock_timeout: float) -> None:
        """Store the outcomes so far. Wait `lock_timeout` seconds for another save to end, or for ever if -1."""
        if not self._lock.acquire(timeout=lock_timeout):
            return
        try:
            if self._ended.is_set():
                return
            outcomes, store = self._outcomes.copy(), self._plan.stored.store
            with contextlib.suppress(Refusal):  # `record` will meet the same fault, and report it.
                if len(outcomes) > self._count_at_last_save:
                    to_store = _outcomes_to_store(self._plan, outcomes)
                    store.add_outcomes(to_store)
                    self._count_at_last_save, self._saved_outcomes = len(outcomes), to_store
                # Rewriting the record shows `store prune` that this batch is still running.
                store.add_batch(_batch_record(self._plan, self._saved_outcomes))
        finally:
            self._lock.release()


def record(
    plan: Plan, rescored: Iterable[ResultOutcome], progress: Progress, folders: MetricsFolders, first_try: str | None
) -> BatchResult:
    """Store the batch's outcomes, clear orphaned metrics files, and return the result of the batch.

    If this batch is a retry, `first_try` is the id of the first attempt, whose changes are then reported again.
    """
    progress.end()
    problems = list(plan.discovery.problems)
    # A result that was not rescored may still need its metrics file renamed, which gives it a new outcome.
    after_renaming = folders.rename_remaining_files()
    not_rescored = [after_renaming.get(outcome.identity, outcome) for outcome in plan.without_jobs]
    outcomes = sorted([*not_rescored, *rescored], key=lambda outcome: outcome.identity)
    if plan.is_recorded:
        to_store = _outcomes_to_store(plan, outcomes)
        try:
            _store_finished_batch(plan, to_store)
        except Refusal as refusal:
            problems.append(Problem.of(refusal))
    warnings = [(warning, str(warning)) for warning in plan.warnings]
    warnings_of_unread_places = tuple(text for warning, text in warnings if warning.may_hide_results)
    actions = [*plan.done, *clear_orphans(plan, outcomes)]
    return BatchResult(
        id=plan.batch.id,
        dry_run=plan.batch.dry_run,
        outcomes=tuple(outcomes),
        done=tuple(map(str, actions)),
        warnings=tuple(text for _, text in warnings),
        unread=warnings_of_unread_places,
        problems=tuple(problems),
        changed=_changes_to_announce(plan, outcomes, first_try),
        store=plan.stored.store.at,
    )


def _store_finished_batch(plan: Plan, outcomes: list[ResultOutcome]) -> None:
    """Store the outcomes, record that the batch has finished, and then try to tidy the store."""
    store = plan.stored.store
    store.add_outcomes(outcomes)
    # Publishing the batch's summary clears `unannounced`. If that never happens, the next batch reports these changes.
    store.add_batch(_batch_record(plan, outcomes).replace(finished=True, unannounced=True))
    with contextlib.suppress(Refusal):  # Readers do not depend on the tidying, and the next batch tries again.
        _tidy_store(store, outcomes)


def remove_temporary_files(files: Iterable[File]) -> None:
    """Remove the files that interrupted writes have left, except those that this account may not remove."""
    for file in files:
        with contextlib.suppress(Refusal):
            remove(file)


def _changes_to_announce(
    plan: Plan, outcomes: Sequence[ResultOutcome], first_try: str | None
) -> dict[Identity, ResultOutcome | None]:
    """Return the results whose score or state has changed since a batch's summary last reported them.

    Each maps to the outcome that was reported then, or to None if there was none. If this batch is a retry, `first_try`
    is the id of the first attempt. A result is then compared first with what had been reported before that attempt, so
    that the attempt's changes are reported again.
    """
    # Where no summary reported a result's previous outcome, `unannounced` holds the older one that was reported.
    last_announced: dict[Identity, ResultOutcome | None] = {**plan.previous, **plan.stored.unannounced}
    before_first_try = plan.stored.store.announced_before(first_try) if first_try else {}
    changes: dict[Identity, ResultOutcome | None] = {}
    for outcome in outcomes:
        identity = outcome.identity
        if first_try and outcome.differs_from(before_first_try.get(identity)):
            changes[identity] = before_first_try.get(identity)
        elif outcome.differs_from(last_announced.get(identity)):
            changes[identity] = last_announced.get(identity)
    return changes


def _tidy_store(store: Store, stored_outcomes: Iterable[ResultOutcome]) -> None:
    """Drop the scores that are stored twice, and update the caches for the outcomes that were just stored."""
    upkeep.drop_duplicate_scores(store)
    rescored_ids = set().union(*(outcome.stored_ids for outcome in stored_outcomes if outcome.state == "scored"))
    store.refresh_cache(rescored_ids)
    store.file_index.save(drop_unused=True)


def _outcomes_to_store(plan: Plan, outcomes: Iterable[ResultOutcome]) -> list[ResultOutcome]:
    """Return the outcomes that differ from the stored ones, and a last outcome under each renamed result's old name."""

    def differs_from_stored(outcome: ResultOutcome) -> bool:
        before = plan.stored.previous.get(outcome.identity)
        was_just_scored = outcome.state == "scored"  # A result that keeps its earlier score has the state `current`.
        if before is None or was_just_scored:
            return True
        if outcome.comparable_state != before.comparable_state:  # Going from `scored` to `current` is no change.
            return True
        # Compare all fields but these four. The files' version stamps, for one, change whenever they are rewritten.
        aligned = outcome.replace(batch=before.batch, time=before.time, state=before.state, reason=before.reason)
        return aligned != before

    under_old_names = [
        outcome.vanished().replace(batch=plan.batch.id, time=plan.batch.time, reason="it has another name now")
        for outcome in plan.renamed
    ]
    return [*filter(differs_from_stored, outcomes), *under_old_names]


def _save_roots(plan: Plan) -> None:
    """Store where the batch's roots are, with some subfolders of each by which it can be recognized after a move."""
    store = plan.stored.store
    if plan.batch.dataset_root:
        store.add_root(store.roots.record_for(plan.batch.dataset_root, subfolders=["datasets"]))
    for root in plan.batch.roots:
        identities = (discovered.identity for discovered in plan.discovery.results if discovered.root == root)
        top_folders = [path_below_root.partition("/")[0] for _, path_below_root, _ in identities]
        store.add_root(store.roots.record_for(root, subfolders=top_folders))


def _batch_record(plan: Plan, stored_outcomes: Iterable[ResultOutcome] = ()) -> BatchRecord:
    """Return the record of the batch, not yet finished, that has stored these outcomes."""
    # Excluded folders count as unreachable, so that later batches know that this one saw none of their results.
    unsearched_folders = [*plan.discovery.unreachable, *plan.discovery.excluded]
    return BatchRecord(
        batch=plan.batch.id,
        time=plan.batch.time,
        searched=_as_utf8(plan.discovery.searched),
        unreachable=_as_utf8(unsearched_folders),
        results=len(plan.discovery.results),
        problems=tuple(plan.discovery.problems),
        outcomes=tuple(outcome.short_hash for outcome in stored_outcomes),
    )


def _as_utf8(paths: Iterable[object]) -> tuple[str, ...]:
    """Return the paths as text that Parquet can hold, with a question mark for each byte that is not UTF-8."""
    return tuple(str(path).encode(errors="replace").decode() for path in paths)
