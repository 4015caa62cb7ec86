"""Step 3: decide what needs scoring, and make a job of each."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from vlm_rescore.core.actions import Action
from vlm_rescore.core.errors import Failure, Refusal
from vlm_rescore.core.outcomes import Identity, ResultOutcome, Role
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import OutOfReach
from vlm_rescore.runs.fields import described, readable_configs
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.store.store import is_within
from vlm_rescore.tasks import freshness, metadata, metrics_file, metrics_names
from vlm_rescore.tasks.backfill import Backfilled, backfill
from vlm_rescore.tasks.batch import Batch, Workers
from vlm_rescore.tasks.discovered import DiscoveredResult, Discovery
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.metadata import Checked, CheckedMetadata
from vlm_rescore.tasks.open_store import StoreSnapshot

_OF_THE_LATEST_SCORE = (
    "score_id", "dataset", "inputs", "protocol", "frame", "answers", "signature", "config", "outdated",
    "truth_id", "partial", "pin", "recipe", "answers_id", "decided_by", "reading", "disagreements", "run_decoding",
    "corrects_its_file",
)  # fmt: skip


@dataclass(frozen=True)
class Plan:
    batch: Batch
    stored: StoreSnapshot
    discovery: Discovery
    jobs: list[Job]
    settled: list[ResultOutcome]
    """Results that are current, or have vanished."""
    done: Sequence[Action] = ()
    """What the steps so far have written."""
    renamed: Sequence[ResultOutcome] = ()
    """The last outcomes of the results that are now found under another name, each with its `renamed_to`."""

    @cached_property
    def previous(self) -> Mapping[Identity, ResultOutcome]:
        """Each result's last stored outcome, also if it had another name then."""
        previous = dict(self.stored.previous)
        for outcome in self.renamed:
            successor = outcome.replace(name=outcome.renamed_to, renamed_to=None)
            if successor.identity not in previous or not previous[successor.identity].is_present:
                previous[successor.identity] = successor
        return previous

    @property
    def outcomes(self) -> list[ResultOutcome]:
        return sorted([*self.settled, *(job.outcome for job in self.jobs)], key=lambda outcome: outcome.identity)

    @property
    def to_score(self) -> list[DiscoveredResult]:
        wanted = {job.outcome.identity for job in self.jobs if not job.outcome.problem}
        return [found for found in self.discovery.results if found.identity in wanted]

    @property
    def is_recorded(self) -> bool:
        """A store is not made only to say that a root was empty."""
        return not self.batch.dry_run and bool(self.stored.exists or self.discovery.results)

    @property
    def warnings(self) -> list[BatchWarning]:
        warnings = [*self.stored.warnings, *self.discovery.warnings]
        if unseen := _not_found(self.stored, self.discovery).out_of_reach:
            warnings.append(OutOfReach([outcome.title for outcome in unseen]))
        return warnings


def plan(batch: Batch, stored: StoreSnapshot, discovery: Discovery) -> Plan:
    """As things stand before the metadata and the transforms are brought up to date."""
    gone = _not_found(stored, discovery).gone
    renamed = _renamed(gone, discovery.results)
    vanished = [
        outcome.vanished().replace(batch=batch.id, time=batch.time)
        for outcome in gone
        if outcome.identity not in renamed and not batch.only
    ]
    first = Plan(batch, stored, discovery, [], vanished, renamed=list(renamed.values()))
    return _Planner(first).with_results(discovery.results)


def _renamed(gone: Sequence[ResultOutcome], results: Sequence[DiscoveredResult]) -> dict[Identity, ResultOutcome]:
    """Return those of `gone` whose predictions belong to a result of another name now."""
    folders = {outcome.identity[:2] for outcome in gone}
    names = {
        (*found.identity[:2], file.name): found.result.name
        for found in reversed(results)
        if found.identity[:2] in folders
        for file in found.result.predictions
    }
    renamed = {}
    for outcome in gone:
        files = [outcome.file or "", *(file.name for file in outcome.files("predictions"))]
        if now := [names[key] for file in files if (key := (outcome.root, outcome.result, file)) in names]:
            renamed[outcome.identity] = outcome.replace(renamed_to=now[0])
    return renamed


def build_metadata(first: Plan, workers: Workers) -> Checked:
    return metadata.build_all(first.batch, first.discovery, first.stored.cache, workers)


def backfill_transforms(first: Plan) -> Backfilled:
    return backfill(first.batch, first.to_score, first.discovery.tree)


def make_jobs(first: Plan, checked: Checked, transforms: Backfilled) -> Plan:
    """The final plan. What the steps in between may have touched is looked at again."""
    touched = {name for name, answer in checked.items() if isinstance(answer, Refusal) or not answer.is_as_planned}
    again = {job.outcome.identity for job in first.jobs}
    for found in first.discovery.results:
        if found.result.needs_metadata and found.benchmark_name in touched:
            again.add(found.identity)
    done = metadata.actions(checked)
    if transforms.written:
        done.append(transforms.summary)
    settled = [outcome for outcome in first.settled if outcome.identity not in again]
    planned = {job.outcome.identity: job.outcome for job in first.jobs if not job.outcome.problem}
    planner = _Planner(replace(first, jobs=[], settled=settled, done=done), checked, transforms.refused, planned)
    return planner.with_results([found for found in first.discovery.results if found.identity in again])


class _NotFound(NamedTuple):
    gone: list[ResultOutcome]
    out_of_reach: list[ResultOutcome]


def _not_found(stored: StoreSnapshot, discovery: Discovery) -> _NotFound:
    """The stored results that lay where the search went, and that it did not find."""
    here = {found.identity for found in discovery.results}
    searched, unreachable = list(map(str, discovery.searched)), list(map(str, discovery.unreachable))
    excluded, roots = list(map(str, discovery.excluded)), {root for root, _, _ in here}.union(searched)
    absent = _NotFound([], [])
    for identity, outcome in stored.previous.items():
        if identity in here or outcome.state == "vanished":
            continue
        if outcome.root in roots and is_within(outcome.folder, searched):
            paths = [outcome.folder, *(predictions.file for predictions in outcome.files("predictions"))]
            if any(is_within(path, unreachable) for path in paths):
                absent.out_of_reach.append(outcome)
            elif not any(is_within(path, excluded) for path in paths):
                absent.gone.append(outcome)
    return absent


def draft(batch: Batch, found: DiscoveredResult) -> ResultOutcome:
    root, result, name = found.identity
    return ResultOutcome(
        batch=batch.id,
        time=batch.time,
        root=root,
        result=result,
        name=name,
        run=found.run_name,
        benchmark=found.benchmark_name,
        dataset=found.result.dataset,
        source=found.result.source,
        step=found.step,
        training_run=found.training_run,
        file=found.result.predictions[0].name if found.result.predictions else None,
        state="new",
        reason="not in the store yet",
    )


@dataclass
class _Planner:
    base: Plan
    checked: Checked = field(default_factory=dict)
    refused: Mapping[Identity, Refusal] = field(default_factory=dict)
    planned: Mapping[Identity, ResultOutcome] = field(default_factory=dict)
    """The first plan's reason is the user's change, and not what this batch wrote because of it."""

    def with_results(self, results: Sequence[DiscoveredResult]) -> Plan:
        jobs, settled = [], list(self.base.settled)
        for found, answer in zip(results, catch_refusals(self._assess, results, self.base.batch.timeout), strict=True):
            if isinstance(answer, ResultOutcome):
                settled.append(answer)
            elif isinstance(answer, Refusal):
                jobs.append(self._refused_job(found, answer))
            else:
                jobs.append(answer)
        return replace(self.base, jobs=jobs, settled=settled)

    def _assess(self, found: DiscoveredResult) -> Job | ResultOutcome:
        """A job, or the outcome of a result that is current."""
        batch, before = self.base.batch, self._before(found)
        result = self._completed(found)
        if before and not batch.force and freshness.is_still_refused(before, found, result):
            return self._job(found, before.replace(batch=batch.id, time=batch.time), result)
        reason = None
        if before and before.score_id:
            inputs = self._inputs(before, result)
            reasons = self._why_stale(found, before, result, inputs)
            if not reasons:
                if before.recipe is None:  # its config was never described
                    before = before.replace(**described(readable_configs(result.run_files.configs))._asdict())
                return before.replace(
                    batch=batch.id,
                    time=batch.time,
                    state="current",
                    reason="unchanged",
                    inputs=freshness.restamped(before, inputs),
                    run=found.run_name,
                    source=found.result.source,
                    step=found.step,
                    training_run=found.training_run,
                )
            reason = ", ".join(reasons)
        elif before and before.problem:
            reason = f"was {before.state} ({before.cause})"
        outcome = self._draft(found).replace(reason=reason) if reason else self._draft(found)
        job = self._job(found, self.planned.get(found.identity, outcome), result)
        return replace(job, listing=freshness.listing_hash(found, result))

    def _refused_job(self, found: DiscoveredResult, refusal: Refusal) -> Job:
        job = self._job(found, self._draft(found), found.result)
        job = replace(job, outcome=job.refused(refusal))
        # Where we could not even look, nothing says that its metrics file is out of date.
        return replace(job, output=None) if isinstance(refusal, Failure) else job

    def _before(self, found: DiscoveredResult) -> ResultOutcome | None:
        before = self.base.previous.get(found.identity)
        return before if before and before.benchmark == found.benchmark_name else None

    def _draft(self, found: DiscoveredResult) -> ResultOutcome:
        outcome, before = draft(self.base.batch, found), self._before(found)
        if before and before.score_id:
            return outcome.replace(state="stale", **{key: getattr(before, key) for key in _OF_THE_LATEST_SCORE})
        return outcome

    def _completed(self, found: DiscoveredResult) -> ResultFiles:
        place = self.base.batch.truth_place(found.benchmark_name)
        result = found.benchmark.completed(found.result, place, self.base.discovery.tree)
        checked = self.checked.get(found.benchmark_name) if result.needs_metadata else None
        for refusal in (checked, self.refused.get(found.identity)):
            if isinstance(refusal, Refusal):
                raise copy.copy(refusal)  # one refusal may stop many results, on many threads
        result = replace(result, cache=self.base.stored.cache)
        return checked.applied(result) if isinstance(checked, CheckedMetadata) else result

    def _inputs(self, before: ResultOutcome, result: ResultFiles) -> freshness.Inputs:
        """Its metrics file counts among them, where the batch writes one."""
        batch, inputs = self.base.batch, result.inputs()
        if not batch.store_only:
            written = self.base.discovery.tree[result.folder].pick(metrics_file.last_name(before, batch.suffix))
            inputs += [("output", file) for file in written]
        return inputs

    def _why_stale(
        self, found: DiscoveredResult, before: ResultOutcome, result: ResultFiles, inputs: freshness.Inputs
    ) -> list[str]:
        batch = self.base.batch
        roles: list[Role] = [*(stored.role for stored in before.inputs), "output", *(role for role, _ in inputs)]
        # We ourselves marked the metrics file of a result that was stopped.
        ignored = ("images", "output") if batch.store_only or before.problem else ("images",)
        reasons = freshness.changed_inputs(before, inputs, dict.fromkeys(role for role in roles if role not in ignored))
        files_are_the_same = not reasons
        scored_images = next((stored.sha256 for stored in before.files("images")), None)
        if files_are_the_same and scored_images != (result.images_digest or None):
            reasons.append("images changed")
        if before.outdated:
            reasons.append("outdated")
        elif before.protocol not in (None, found.benchmark.protocol_of(result)):
            reasons.append("protocol changed")
        if before.run_decoding != found.run_decoding:
            reasons.append("its run's other checkpoints changed")
        if not before.stored_ids <= self.base.stored.whole:
            reasons.append("missing from the store")
        if files_are_the_same and before.problem:  # so they are back as they were when it was last scored
            reasons += [f"{role} changed" for role in freshness.rewritten(before, inputs) if role != "output"]
        if before.problem:
            reasons.append(f"was {before.state}")
        if batch.force:
            reasons.append("forced")
        return reasons

    def _job(self, found: DiscoveredResult, outcome: ResultOutcome, result: ResultFiles) -> Job:
        batch = self.base.batch
        digests = {file: self._digests.get((str(file), file.stamp)) for file in result.truth}
        return Job(
            outcome=outcome,
            result=result,
            output=None if batch.store_only else result.folder / metrics_names.file_name(batch.suffix),
            shares_folder=not found.alone,
            store=None if batch.dry_run else self.base.stored.store.at,
            root_name=self._root_names[str(found.root)],
            force=batch.force,
            run_decoding=found.run_decoding,
            known_digests={file: digest for file, digest in digests.items() if digest},
        )

    @cached_property
    def _root_names(self) -> dict[str, str]:
        return {path: name for name, path in self.base.stored.store.roots.paths.items()}

    @cached_property
    def _digests(self) -> dict[tuple[str, str], str]:
        """Of the truth files that earlier batches hashed, by path and stamp."""
        digests: dict[tuple[str, str], str] = {}
        for outcome in self.base.stored.previous.values():
            digests |= {(truth.file, truth.stamp): truth.sha256 for truth in outcome.files("metadata")}
        return digests
