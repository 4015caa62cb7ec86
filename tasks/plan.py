"""Step 2: decide what needs scoring. For an unchanged result that takes the listings already made, and nothing else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial

from vlm_rescore.errors import Refusal
from vlm_rescore.records import Identity, Input, Outcome
from vlm_rescore.runs.framing import Sources
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.store import Store
from vlm_rescore.storage.tree import Tree, concurrently
from vlm_rescore.tasks.jobs import Found, Inputs, Job, digest


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    settled: list[Outcome]
    """Results that need no work, or can be refused without any."""

    @classmethod
    def of(cls, items: Sequence[Job | Outcome]) -> Plan:
        return cls(
            [item for item in items if isinstance(item, Job)], [item for item in items if isinstance(item, Outcome)]
        )


def truth_place(dataset_root: Location, benchmark: str) -> Location:
    return dataset_root / f"datasets/{benchmark}"


def draft(found: Found, batch: str, time: datetime) -> Outcome:
    root, result, name = found.identity
    return Outcome(
        batch=batch,
        time=time,
        root=root,
        result=result,
        name=name,
        run=found.run_name,
        benchmark=found.benchmark_name,
        dataset=found.result.dataset,
        state="new",
        reason="not in the store yet",
    )


@dataclass(frozen=True)
class Planner:
    batch: str
    time: datetime
    tree: Tree
    dataset_root: Location
    store: Store
    previous: Mapping[Identity, Outcome]
    suffix: str
    force: bool
    dry_run: bool

    def plan(self, results: Sequence[Found]) -> Plan:
        return Plan.of(concurrently(partial(self._plan_one, self.store.score_ids(self.tree)), results))

    def with_inputs(self, job: Job) -> Job:
        """The job with its inputs as they are now that the metadata and the transform have been written."""
        inputs = self._inputs(job.found)
        digests = {file: known for _, file in inputs if (known := self._digests.get((str(file), file.stamp)))}
        return replace(job, inputs=inputs, digests=digests)

    @cached_property
    def _digests(self) -> dict[tuple[str, str], str]:
        inputs = (each for outcome in self.previous.values() for each in outcome.inputs if each.role == "metadata")
        return {(each.file, each.stamp): each.sha256 for each in inputs}

    def _inputs(self, found: Found) -> Inputs:
        truth = found.benchmark.truth(found.result, truth_place(self.dataset_root, found.benchmark_name), self.tree)
        roles = {"predictions": found.result.predictions, "published": found.result.published, "metadata": truth}
        inputs = [(role, file) for role, files in roles.items() for file in files]
        return inputs + (Sources.of(found, self.tree).inputs() if found.benchmark.framed else [])

    def _plan_one(self, stored: set[str], found: Found) -> Job | Outcome:
        outcome, output = draft(found, self.batch, self.time), found.output(self.suffix)
        before = self.previous.get(found.identity)
        if before and before.score_id and before.benchmark == found.benchmark_name:
            outcome = outcome.but(state="stale", dataset=before.dataset, score_id=before.score_id, inputs=before.inputs)
        try:
            inputs = self._inputs(found) + [("output", file) for file in self.tree[output.parent].pick(output.name)]
            if before and outcome.score_id:
                if not (reason := self._why_stale(found, before, inputs, stored)):
                    same = [_restamped(old, file) for old, (_, file) in zip(before.inputs, inputs, strict=True)]
                    again = {"batch": self.batch, "time": self.time, "run": found.run_name, "inputs": tuple(same)}
                    return before.but(state="current", reason="unchanged", **again)
                outcome = outcome.but(reason=reason)
            elif before and before.problem:
                outcome = outcome.but(reason=f"was {before.state} ({before.problem.cause})")
        except Refusal as refusal:
            return outcome.refused(refusal)
        return Job(found, outcome, output, None if self.dry_run else self.store.at, self.force)

    def _why_stale(self, found: Found, before: Outcome, inputs: Inputs, stored: set[str]) -> str:
        reasons = []
        for role in dict.fromkeys([role for role, _ in inputs] + [each.role for each in before.inputs]):
            old, new = (
                [each for each in before.inputs if each.role == role],
                [file for at, file in inputs if at == role],
            )
            if len(old) != len(new) or not all(map(_is_same, old, new)):
                reasons.append(f"{role} changed" if old and new else f"{role} added" if new else f"{role} missing")
        others = {
            "protocol changed": before.protocol not in (None, found.benchmark.protocol),
            "missing from the store": before.score_id not in stored,
            f"was {before.state}": before.problem is not None and not reasons,
            "forced": self.force,
        }
        return ", ".join(reasons + [reason for reason, holds in others.items() if holds])


def _is_same(old: Input, file: File) -> bool:
    """A file that was only touched or copied over is read once more, and found to be the same."""
    if (old.file.rpartition("/")[2], old.size) != (file.name, file.size):
        return False
    return (old.file, old.stamp) == (str(file), file.stamp) or old.sha256 == digest(old.role, file)


def _restamped(old: Input, file: File) -> Input:
    return Input(old.role, str(file), old.size, file.stamp, old.sha256)
