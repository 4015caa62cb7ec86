"""Works out from the store what each batch changed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from vlm_rescore.analysis.selection import Selection, select_results
from vlm_rescore.core.batches import BatchRecord, BatchResult
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.records import Record
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.signatures import Signature
from vlm_rescore.storage.location import is_within
from vlm_rescore.storage.store.store import Store


class BatchRow(Record, frozen=True, kw_only=True):
    """A row of `store history`."""

    batch: str
    time: datetime
    finished: bool
    results: int
    added: int
    rescored: int
    stopped: int
    vanished: int
    problems: tuple[str, ...]
    runs: tuple[str, ...]
    """The runs that the batch changed."""


class ChangeRow(Record, frozen=True, kw_only=True):
    """A row of `store history RUN`, which gives one score of a result that a batch changed."""

    batch: str
    time: datetime
    run: str
    result: str
    name: str
    dataset: str
    state: str
    change: str
    metric: str | None
    was: float | None
    now: float | None
    fraction: bool


class Change(NamedTuple):
    """A result before and after a batch changed it. `before` is None for a new result."""

    before: ResultOutcome | None
    after: ResultOutcome

    @property
    def kind(self) -> str:
        """One of `added`, `rescored`, `vanished` and `stopped`.

        A stopped result is still there, but could not be scored.
        """
        if not self.after.is_scored:
            return "vanished" if self.after.state == "vanished" else "stopped"
        return "rescored" if self.before and self.before.score_id else "added"

    @property
    def why(self) -> str:
        """The reason for the change, in a few words: why there is no score, or what led to the current one."""
        if not self.after.is_scored:
            return f"{self.after.state}: {self.after.reason}"
        if self.before is None or self.kind == "added":
            return "added"
        has_new_score = self.before.score_id != self.after.score_id
        if has_new_score:
            return f"{self.inputs} changed"
        # The result has its earlier score back, as after a time in which it was refused or had vanished.
        return f"was {self.before.state}"

    @property
    def is_rescored(self) -> bool:
        """Whether one score has replaced another."""
        return self.kind == "rescored" and self.before is not None and self.before.score_id != self.after.score_id

    @property
    def inputs(self) -> str:
        """The kinds of input that differ between a result's earlier and later score, such as `config, predictions`.

        It is `decoding` if only the settings in the scores' signatures differ, and `rescored` if nothing does.
        """
        before, after = self.before or self.after, self.after
        old_files, new_files = ({(file.role, file.sha256) for file in outcome.inputs} for outcome in (before, after))
        roles: set[str] = {role for role, _ in old_files ^ new_files}
        roles.discard("output")  # the metrics file that a score was written to is listed among its inputs
        if before.protocol != after.protocol:
            roles.add("protocol")
        was, now = (Signature.parse(outcome.signature or "").without_data_and_version() for outcome in (before, after))
        if not roles and was != now:
            roles.add("decoding")
        return ", ".join(sorted(roles)) or "rescored"


class ScoreChange(NamedTuple):
    """The change in one main score of a result. `score` is None if the result has no score now, or it was pruned."""

    change: Change
    score: MetricScore | None = None
    was: float | None = None

    @property
    def now(self) -> float | None:
        """The value after the change."""
        return self.score.new if self.score else None

    @property
    def run(self) -> str:
        """The name of the result's run."""
        return self.change.after.run

    @property
    def metric(self) -> str:
        """The name of the metric, or an empty string if there is no score."""
        return self.score.metric if self.score else ""

    def as_row(self) -> ChangeRow:
        """Return the change as a row of `store history RUN`."""
        outcome = self.change.after
        return ChangeRow(
            **{key: getattr(outcome, key) for key in ("batch", "time", "run", "result", "name", "dataset", "state")},
            change=self.change.why,
            metric=self.metric or None,
            was=self.was,
            now=self.now,
            fraction=bool(self.score and self.score.fraction),
        )


def changes(store: Store) -> list[Change]:
    """Return every change to a result in the store's history, oldest first."""
    last: dict[Identity, ResultOutcome] = {}
    all_changes = []
    for outcome in store.history():
        before = last.get(outcome.identity)
        if outcome.differs_from(before):
            all_changes.append(Change(before, outcome))
        last[outcome.identity] = outcome
    return all_changes


def changes_of(outcomes: Sequence[ResultOutcome], changed: Mapping[Identity, ResultOutcome | None]) -> list[Change]:
    """Return the changes of one batch. `changed` maps each changed result to its earlier outcome."""
    return [Change(changed[outcome.identity], outcome) for outcome in outcomes if outcome.identity in changed]


def read_batch(store: Store, batch: BatchRecord) -> BatchResult:
    """Rebuild a batch's result from the store: every result as it is now, and which of them have changed.

    A result has changed if it is in the folders that the batch searched, and differs from what the last published
    summary before the batch reported. A result that has vanished is included only if that is such a change.
    """
    last_reported, latest = store.announced_before(batch.batch), store.latest()

    def was_searched(outcome: ResultOutcome) -> bool:
        # If the batch recorded no folders, the result's whole runs root counts as searched.
        return is_within(outcome.folder, batch.searched or [outcome.root])

    changed = {
        identity: last_reported.get(identity)
        for identity, outcome in latest.items()
        if was_searched(outcome) and outcome.differs_from(last_reported.get(identity))
    }
    outcomes = tuple(result for result in latest.values() if result.state != "vanished" or result.identity in changed)
    return BatchResult(
        id=batch.batch,
        dry_run=False,
        outcomes=outcomes,
        problems=batch.problems,
        changed=changed,
        store=store.at,
        finished=batch.finished,
    )


def last_batch(store: Store) -> BatchResult:
    """Return the result of the store's most recent batch, or an empty one if there has been none."""
    batches = store.batches()
    return read_batch(store, batches[-1]) if batches else BatchResult(id="", dry_run=False, store=store.at)


def batch_rows(store: Store) -> list[BatchRow]:
    """Return a row for each batch, with the number of results that it changed in each way."""
    by_batch: dict[str, list[Change]] = defaultdict(list)
    for change in changes(store):
        by_batch[change.after.batch].append(change)
    rows = []
    for batch in store.batches():
        kinds = Counter(change.kind for change in by_batch[batch.batch])
        rows.append(
            BatchRow(
                batch=batch.batch,
                time=batch.time,
                finished=batch.finished,
                results=batch.results,
                **{kind: kinds[kind] for kind in ("added", "rescored", "stopped", "vanished")},
                problems=tuple(problem.cause for problem in batch.problems),
                runs=tuple(dict.fromkeys(change.after.run for change in by_batch[batch.batch])),
            )
        )
    return rows


def score_changes_of_runs(store: Store, runs: Sequence[str]) -> list[ScoreChange]:
    """Return every change in the main scores of the runs that the patterns match."""
    selected = {outcome.identity for outcome in select_results(store.recorded().values(), Selection(runs))}
    return score_changes(store, [change for change in changes(store) if change.after.identity in selected])


def score_changes(store: Store, changed: Sequence[Change]) -> list[ScoreChange]:
    """Return the change in each main score of each changed result, or one empty entry if it has no score now."""
    outcomes = [outcome for change in changed for outcome in (change.before, change.after) if outcome]
    ids = {outcome.score_id for outcome in outcomes if outcome.score_id}
    main_scores: dict[str | None, dict[str, MetricScore]] = defaultdict(dict)
    for score in store.scores(ids, "official"):
        if score.headline:
            main_scores[score.score_id][score.metric] = score
    score_changes = []
    for change in changed:
        earlier = main_scores[change.before.score_id] if change.before else {}
        scores = main_scores[change.after.score_id] if change.after.is_scored else {}
        for metric, score in scores.items():
            was = earlier[metric].new if metric in earlier else None  # `new` is a score's value after rescoring
            score_changes.append(ScoreChange(change, score, was))
        if not scores:
            score_changes.append(ScoreChange(change, score=None))
    return score_changes


def largest_first(candidates: Iterable[ScoreChange]) -> list[ScoreChange]:
    """Return the changes that have a score now, sorted by their size, largest first.

    A score between 0 and 1 counts by its absolute change, and any other by its relative change. New scores come after
    those that changed and before those that did not.
    """

    def relative_size(change: ScoreChange) -> float:
        if change.score is None or change.now is None or change.was is None:
            return 1e-9  # a new score sorts just above an unchanged one
        magnitude = max(abs(change.was), abs(change.now), 1e-9)  # the floor avoids a division by zero
        scale = 1 if change.score.fraction else magnitude
        return abs(change.now - change.was) / scale

    return sorted((change for change in candidates if change.now is not None), key=relative_size, reverse=True)
