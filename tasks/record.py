"""Step 7: keep what a batch found out. A result of which there is nothing new to say takes no room."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable
from typing import Self

from vlm_rescore.core.batches import BatchRecord, BatchResult
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity, Problem, ResultOutcome
from vlm_rescore.storage.location import File
from vlm_rescore.storage.store import upkeep
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.writes import remove
from vlm_rescore.tasks.batch import log
from vlm_rescore.tasks.metrics_folders import MetricsFolders
from vlm_rescore.tasks.open_store import upgrade
from vlm_rescore.tasks.orphans import clear_orphans
from vlm_rescore.tasks.plan import Plan

CHECKPOINT_SECONDS = 10.0


class Progress:
    """Saves a batch's outcomes so far, by the clock and when it is stopped, so that the next one need not redo them."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._lock, self._ended = plan, threading.Lock(), threading.Event()
        self._outcomes: list[ResultOutcome] = []
        self._saved = 0
        self._news: list[ResultOutcome] = []

    def __enter__(self) -> Self:
        plan, store = self._plan, self._plan.stored.store
        if not plan.is_recorded:
            return self
        if not plan.stored.exists:
            upgrade(store)
        store.add_batch(_batch_record(plan))
        _remember_roots(plan)
        plan.discovery.tree.memory.save(forget_the_rest=not plan.batch.only)
        clear_leftovers(plan.stored.leftovers)
        if not plan.batch.store_only:
            clear_leftovers(plan.discovery.tree.leftovers())
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error and self._plan.is_recorded:
            self._save(wait=5)
        self._ended.set()

    def end(self) -> None:
        """Wait for a save that is under way, which must not follow the batch's last word."""
        with self._lock:
            self._ended.set()

    def add(self, outcome: ResultOutcome, total: int) -> None:
        self._outcomes.append(outcome)
        log.info("Rescoring", extra={"progress": (len(self._outcomes), total)})

    def _tick(self) -> None:
        """Each save writes all outcomes so far, so with many thousands it comes less often."""
        pause = CHECKPOINT_SECONDS
        while not self._ended.wait(pause):
            began = time.monotonic()
            self._save(wait=-1)
            pause = min(max(CHECKPOINT_SECONDS, 50 * (time.monotonic() - began)), 6 * CHECKPOINT_SECONDS)

    def _save(self, wait: float) -> None:
        if not self._lock.acquire(timeout=wait):
            return
        try:
            with contextlib.suppress(Refusal):  # `record` will meet the same fault, and report it
                if not self._ended.is_set():
                    outcomes, store = self._outcomes.copy(), self._plan.stored.store
                    if len(outcomes) > self._saved:
                        news = _news(self._plan, outcomes)
                        store.add_outcomes(news)
                        self._saved, self._news = len(outcomes), news
                    store.add_batch(
                        _batch_record(self._plan, self._news)
                    )  # which tells `store prune` that we are alive
        finally:
            self._lock.release()


def record(
    plan: Plan, rescored: Iterable[ResultOutcome], progress: Progress, folders: MetricsFolders, first_try: str | None
) -> BatchResult:
    """Store the outcomes, and return them with what is news. A retry repeats the news since its `first_try`."""
    progress.end()
    store, problems = plan.stored.store, list(plan.discovery.problems)
    renamed = folders.renamed()
    settled = [renamed.get(outcome.identity, outcome) for outcome in plan.settled]
    outcomes = sorted([*settled, *rescored], key=lambda outcome: outcome.identity)
    news = _news(plan, outcomes)
    try:
        if plan.is_recorded:
            store.add_outcomes(news)
            store.add_batch(_batch_record(plan, news).replace(finished=True, unannounced=True))
            with contextlib.suppress(Refusal):  # readers do without it, and the next batch tries again
                _tidy(plan, set().union(*(outcome.stored_ids for outcome in news if outcome.state == "scored")))
    except Refusal as refusal:
        problems.append(Problem.of(refusal))
    last_told: dict[Identity, ResultOutcome | None] = {**plan.previous, **plan.stored.unannounced}
    if first_try:
        told_then = store.announced_before(first_try)
        last_told |= {
            one.identity: told_then.get(one.identity)
            for one in outcomes
            if one.differs_from(told_then.get(one.identity))
        }
    changed = [outcome for outcome in outcomes if outcome.differs_from(last_told.get(outcome.identity))]
    warnings = [(warning, str(warning)) for warning in plan.warnings]
    return BatchResult(
        id=plan.batch.id,
        dry_run=plan.batch.dry_run,
        outcomes=tuple(outcomes),
        done=tuple(map(str, [*plan.done, *clear_orphans(plan, outcomes)])),
        warnings=tuple(said for _, said in warnings),
        unread=tuple(said for warning, said in warnings if warning.may_hide_results),
        problems=tuple(problems),
        changed={outcome.identity: last_told.get(outcome.identity) for outcome in changed},
        store=store.at,
    )


def _tidy(plan: Plan, scored: set[str]) -> None:
    """`scored` has the ids of the scores and truths that this batch kept."""
    store = plan.stored.store
    upkeep.drop_repeats(store, upkeep.tables(store, Tree()))
    store.refresh_cache(scored)
    store.pack_memory.save(forget_the_rest=True)


def _news(plan: Plan, outcomes: Iterable[ResultOutcome]) -> list[ResultOutcome]:
    def is_new(outcome: ResultOutcome) -> bool:
        before = plan.stored.previous.get(outcome.identity)
        if before is None or outcome.state == "scored" or outcome.standing != before.standing:
            return True
        return outcome.replace(batch=before.batch, time=before.time, state=before.state, reason=before.reason) != before

    ended = {"batch": plan.batch.id, "time": plan.batch.time, "reason": "it has another name now"}
    return [*filter(is_new, outcomes), *(outcome.vanished().replace(**ended) for outcome in plan.renamed)]


def _remember_roots(plan: Plan) -> None:
    store = plan.stored.store
    if plan.batch.dataset_root:
        store.add_root(store.roots.seen(plan.batch.dataset_root, ["datasets"]))
    for root in plan.batch.roots:
        paths = (found.identity[1] for found in plan.discovery.results if found.root == root)
        store.add_root(store.roots.seen(root, [path.partition("/")[0] for path in paths]))


def _batch_record(plan: Plan, news: Iterable[ResultOutcome] = ()) -> BatchRecord:
    return BatchRecord(
        batch=plan.batch.id,
        time=plan.batch.time,
        searched=_as_utf8(plan.discovery.searched),
        unreachable=_as_utf8([*plan.discovery.unreachable, *plan.discovery.excluded]),
        results=len(plan.discovery.results),
        problems=tuple(plan.discovery.problems),
        outcomes=tuple(outcome.mark for outcome in news),
    )


def _as_utf8(places: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(place).encode(errors="replace").decode() for place in places)


def clear_leftovers(files: Iterable[File]) -> None:
    for file in files:
        with contextlib.suppress(Refusal):  # a colleague's, in a folder that is not ours to change
            remove(file)
