"""Decides for each discovered result whether its stored score still holds, and makes a job of it if not."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from vlm_rescore.core.errors import Failure, Refusal
from vlm_rescore.core.outcomes import Identity, ResultOutcome, Role
from vlm_rescore.runs.fields import describe_configs, readable_configs
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks import freshness, metrics_file, metrics_names
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discovered import DiscoveredResult
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.metadata import CheckedMetadata, MetadataByBenchmark
from vlm_rescore.tasks.open_store import StoreSnapshot

_FIELDS_OF_THE_LATEST_SCORE = (
    "score_id", "dataset", "inputs", "protocol", "frame", "answers", "signature", "config", "outdated",
    "truth_id", "partial", "pin", "recipe", "answers_id", "decided_by", "reading", "disagreements", "run_decoding",
    "corrects_its_file",
)  # fmt: skip
"""The fields of an outcome that a result keeps until it is scored again, even if it is refused in between."""


def new_outcome(batch: Batch, discovered: DiscoveredResult) -> ResultOutcome:
    """Return the outcome of a result that has been found and is not in the store."""
    root, result, name = discovered.identity
    return ResultOutcome(
        batch=batch.id,
        time=batch.time,
        root=root,
        result=result,
        name=name,
        run=discovered.run_name,
        benchmark=discovered.benchmark_name,
        dataset=discovered.result.dataset,
        source=discovered.result.source,
        step=discovered.step,
        training_run=discovered.training_run,
        file=discovered.result.predictions[0].name if discovered.result.predictions else None,
        state="new",
        reason="not in the store yet",
    )


@dataclass
class Planner:
    """Compares discovered results with their stored outcomes. The last three fields are only for the final plan."""

    batch: Batch
    stored: StoreSnapshot
    tree: Tree
    previous: Mapping[Identity, ResultOutcome]
    """Each result's last stored outcome."""
    checked_metadata: MetadataByBenchmark = field(default_factory=dict)
    backfill_refusals: Mapping[Identity, Refusal] = field(default_factory=dict)
    first_outcomes: Mapping[Identity, ResultOutcome] = field(default_factory=dict)
    """The outcomes of the first plan. Their reasons name the user's change, not what this batch has written since."""

    def plan_results(self, results: Sequence[DiscoveredResult]) -> tuple[list[Job], list[ResultOutcome]]:
        """Return the jobs for the results that need work, and the outcomes of those that are current."""
        jobs, current = [], []
        decisions = catch_refusals(self._plan_result, results, self.batch.timeout)
        for discovered, decision in zip(results, decisions, strict=True):
            if isinstance(decision, ResultOutcome):
                current.append(decision)
            elif isinstance(decision, Refusal):
                jobs.append(self._refused_job(discovered, decision))
            else:
                jobs.append(decision)
        return jobs, current

    def _plan_result(self, discovered: DiscoveredResult) -> Job | ResultOutcome:
        """Return a job for the result, or its outcome if its stored score still holds.

        If it was refused and its files are unchanged, the job repeats that refusal and nothing is scored.
        """
        batch, before = self.batch, self._last_outcome(discovered)
        result = self._with_all_inputs(discovered)
        if before and not batch.force and freshness.is_still_refused(before, discovered, result):
            return self._job(discovered, before.replace(batch=batch.id, time=batch.time), result)
        reason = None
        if before and before.score_id:
            inputs = self._files_to_compare(before, result)
            reasons = self._reasons_to_rescore(discovered, before, result, inputs)
            if not reasons:
                return self._current_outcome(discovered, before, result, inputs)
            reason = ", ".join(reasons)
        elif before and before.problem:
            reason = f"was {before.state} ({before.cause})"
        outcome = self._unscored_outcome(discovered)
        if reason:
            outcome = outcome.replace(reason=reason)
        # A batch plans a result again after writing its metadata or transform file. The first plan's outcome is kept,
        # because its reason names what the user changed.
        outcome = self.first_outcomes.get(discovered.identity, outcome)
        job = self._job(discovered, outcome, result)
        # If the job is refused, this hash of its files' versions shows a later batch whether to try again.
        return replace(job, listing=freshness.listing_hash(discovered, result))

    def _current_outcome(
        self, discovered: DiscoveredResult, before: ResultOutcome, result: ResultFiles, inputs: freshness.Inputs
    ) -> ResultOutcome:
        """Return the outcome of an unchanged result: its last one, with the names and times that it has now."""
        if before.recipe is None:  # An earlier release scored it, and did not store its config.
            before = before.replace(**describe_configs(readable_configs(result.run_files.configs))._asdict())
        return before.replace(
            batch=self.batch.id,
            time=self.batch.time,
            state="current",
            reason="unchanged",
            inputs=freshness.with_current_stamps(before, inputs),
            run=discovered.run_name,
            source=discovered.result.source,
            step=discovered.step,
            training_run=discovered.training_run,
        )

    def _refused_job(self, discovered: DiscoveredResult, refusal: Refusal) -> Job:
        """Return the job of a result that was refused in planning. It only marks the metrics file as stale."""
        job = self._job(discovered, self._unscored_outcome(discovered), discovered.result)
        job = replace(job, outcome=job.refused(refusal))
        # If the storage failed, the inputs may be unchanged, so the metrics file is left alone.
        return replace(job, output=None) if isinstance(refusal, Failure) else job

    def _last_outcome(self, discovered: DiscoveredResult) -> ResultOutcome | None:
        """Return the result's last stored outcome, unless that was of another benchmark."""
        before = self.previous.get(discovered.identity)
        return before if before and before.benchmark == discovered.benchmark_name else None

    def _unscored_outcome(self, discovered: DiscoveredResult) -> ResultOutcome:
        """Return the outcome of a result that awaits scoring: `stale` if it has an earlier score, otherwise `new`."""
        outcome, before = new_outcome(self.batch, discovered), self._last_outcome(discovered)
        if before and before.score_id:
            return outcome.replace(state="stale", **{key: getattr(before, key) for key in _FIELDS_OF_THE_LATEST_SCORE})
        return outcome

    def _with_all_inputs(self, discovered: DiscoveredResult) -> ResultFiles:
        """Return the result with its configs, decoding pins and ground truth.

        Raise any refusal that this batch met earlier, in checking the ground truth or in backfilling the result's image
        transform file.
        """
        truth_folder = self.batch.truth_folder(discovered.benchmark_name)
        result = discovered.benchmark.completed(discovered.result, truth_folder, self.tree)
        # Checking a benchmark's ground truth gave either the checked metadata or a refusal.
        metadata_or_refusal = self.checked_metadata.get(discovered.benchmark_name) if result.needs_metadata else None
        # Refusals are raised as copies, because one may stop many results, on many threads.
        if isinstance(metadata_or_refusal, Refusal):
            raise copy.copy(metadata_or_refusal)
        backfill_refusal = self.backfill_refusals.get(discovered.identity)
        if backfill_refusal is not None:
            raise copy.copy(backfill_refusal)
        if isinstance(metadata_or_refusal, CheckedMetadata):
            return metadata_or_refusal.apply_to(result)
        return result

    def _files_to_compare(self, before: ResultOutcome, result: ResultFiles) -> freshness.Inputs:
        """Return the result's input files and, if the batch writes in the tree, its metrics file."""
        inputs = result.inputs()
        if not self.batch.store_only:
            written = self.tree[result.folder].pick(metrics_file.last_written_name(before, self.batch.suffix))
            inputs += [("output", file) for file in written]
        return inputs

    def _reasons_to_rescore(
        self, discovered: DiscoveredResult, before: ResultOutcome, result: ResultFiles, inputs: freshness.Inputs
    ) -> list[str]:
        """Return every reason why the score in `before` no longer holds. With none, the result is current.

        `inputs` pairs each present file with its role, such as `predictions`, or `output` for our own metrics file.
        """
        reasons = freshness.changed_inputs(before, inputs, self._roles_to_compare(before, inputs))
        files_are_unchanged = not reasons
        # The images are compared by one hash of them all, and are named only if no other file changed.
        scored_images_digest = next((stored.sha256 for stored in before.files("images")), None)
        if files_are_unchanged and scored_images_digest != (result.images_digest or None):
            reasons.append("images changed")
        if before.outdated:
            reasons.append("outdated")
        elif before.protocol not in (None, discovered.benchmark.protocol_of(result)):
            reasons.append("protocol changed")
        if before.run_decoding != discovered.run_decoding:  # the decoding that a run's checkpoints suggest together
            reasons.append("its run's other checkpoints changed")
        if not before.stored_ids <= self.stored.intact_ids:
            reasons.append("missing from the store")
        was_refused = bool(before.problem)
        if was_refused:
            # A file may have broken after it was scored, and been restored since. Then only its stamp shows the change.
            if files_are_unchanged:
                reasons += [f"{role} changed" for role in freshness.rewritten_roles(before, inputs) if role != "output"]
            reasons.append(f"was {before.state}")
        if self.batch.force:
            reasons.append("forced")
        return reasons

    def _roles_to_compare(self, before: ResultOutcome, inputs: freshness.Inputs) -> list[Role]:
        """Return the roles, such as `predictions`, whose files must be unchanged for the score in `before` to hold.

        They are the roles of the files that were scored, of our metrics file (`output`), and of the present `inputs`.
        """
        roles: list[Role] = [*(stored.role for stored in before.inputs), "output", *(role for role, _ in inputs)]
        ignored = {"images"}  # Images are not compared file by file.
        was_refused = bool(before.problem)
        # A `store_only` batch writes no metrics file. After a refusal, we changed that file by marking it as stale.
        if self.batch.store_only or was_refused:
            ignored.add("output")
        return [role for role in dict.fromkeys(roles) if role not in ignored]

    def _job(self, discovered: DiscoveredResult, outcome: ResultOutcome, result: ResultFiles) -> Job:
        """Return the job that carries a result and its planned outcome to a worker."""
        batch = self.batch
        digests = {file: self._truth_digests.get((str(file), file.stamp)) for file in result.truth}
        return Job(
            outcome=outcome,
            result=replace(result, cache=self.stored.cache),
            output=None if batch.store_only else result.folder / metrics_names.file_name(batch.suffix),
            shares_folder=not discovered.is_alone,
            store=None if batch.dry_run else self.stored.store.at,
            root_name=self._root_names[str(discovered.root)],
            force=batch.force,
            run_decoding=discovered.run_decoding,
            known_digests={file: digest for file, digest in digests.items() if digest},
        )

    @cached_property
    def _root_names(self) -> dict[str, str]:
        """The store's name for each root, by the root's present path."""
        return {path: name for name, path in self.stored.store.roots.paths.items()}

    @cached_property
    def _truth_digests(self) -> dict[tuple[str, str], str]:
        """The hashes that earlier batches took of files of ground truth, by each file's path and stamp."""
        return {
            (file.file, file.stamp): file.sha256
            for outcome in self.stored.previous.values()
            for file in outcome.files("metadata")
        }
