"""Gives each result in a folder its metrics file.

Where a folder has several results, the names depend on the datasets of all of them, and a dump's dataset is known only
once it is scored. So the workers hand those files back, and they are written here when the whole folder is done.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity, Input, ResultOutcome
from vlm_rescore.storage.concurrency import catch_refusal, catch_refusals
from vlm_rescore.storage.location import Location
from vlm_rescore.tasks import metrics_file, metrics_names
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.plan import Plan
from vlm_rescore.tasks.rescore import Rescored, mark_if_stopped


class MetricsFolders:
    def __init__(self, plan: Plan) -> None:
        self._batch = plan.batch
        self._found = {found.identity: found for found in plan.discovery.results}
        self._current: dict[str, list[ResultOutcome]] = defaultdict(list)
        """The results that need no scoring, in each folder that is not finished yet."""
        for outcome in plan.settled:
            if outcome.is_scored:
                self._current[outcome.folder].append(outcome)
        self._renamed: dict[Identity, ResultOutcome] = {}

    def finish(self, rescored: Sequence[tuple[Job, Rescored]]) -> list[ResultOutcome]:
        """Write the metrics files of all jobs of one folder, and return their outcomes."""
        outcomes = [answer.outcome for _, answer in rescored]
        if self._batch.store_only:
            return outcomes
        current = self._current.pop(outcomes[0].folder, [])
        places = self._places([*current, *outcomes])
        self._rename(current, places)
        taken = {places[outcome.identity] for outcome in (*current, *outcomes) if not outcome.problem}

        def finished(place: int) -> ResultOutcome:
            job, (outcome, metrics) = rescored[place]
            if job.shares_folder and not outcome.problem:
                return self._written(job, outcome, metrics, places[outcome.identity])
            return outcome

        if any(job.shares_folder for job, _ in rescored):
            answers = catch_refusals(finished, range(len(rescored)), self._batch.timeout)
            for place, ((job, _), answer) in enumerate(zip(rescored, answers, strict=True)):
                outcomes[place] = job.refused(answer) if isinstance(answer, Refusal) else answer
                last = self._last_written(outcomes[place])
                if job.shares_folder and job.output and last and (last not in taken or isinstance(answer, Refusal)):
                    mark_if_stopped(job, outcomes[place], last)
        return outcomes

    def renamed(self) -> Mapping[Identity, ResultOutcome]:
        """Finish the folders that had no job, and return the current results whose files got another name."""
        while self._current and not self._batch.store_only:
            _, current = self._current.popitem()
            self._rename(current, self._places(current))
        return self._renamed

    def _places(self, outcomes: Sequence[ResultOutcome]) -> dict[Identity, Location]:
        """A result that is stopped keeps its claim on a name, so that a passing fault renames no neighbour's file."""
        suffix, places = self._batch.suffix, {}
        sharing = [outcome for outcome in outcomes if not self._found[outcome.identity].alone]
        datasets = {outcome.name: outcome.dataset for outcome in sharing if outcome.score_id or not outcome.problem}
        names = metrics_names.names_in_a_folder(datasets, suffix)
        for outcome in outcomes:
            folder = self._found[outcome.identity].result.folder
            places[outcome.identity] = folder / names.get(outcome.name, metrics_names.file_name(suffix))
        return places

    def _written(self, job: Job, outcome: ResultOutcome, metrics: bytes, place: Location) -> ResultOutcome:
        there = metrics_file.existing(place)
        if self._batch.dry_run:
            return outcome
        return _with_output(outcome, metrics_file.save(place, metrics, there, force=job.force))

    def _rename(self, current: Iterable[ResultOutcome], places: Mapping[Identity, Location]) -> None:
        """Copy each file to its new name. The old one is then an orphan, and is removed with the others."""
        moving = [outcome for outcome in current if self._last_written(outcome) != places[outcome.identity]]
        if not moving or self._batch.dry_run:
            return
        # All are read first, since one's new name may be another's old one.
        contents = catch_refusals(self._content, moving, self._batch.timeout)
        for outcome, content in zip(moving, contents, strict=True):
            place = places[outcome.identity]
            written = content if isinstance(content, Refusal) else catch_refusal(_copy, (content, place))
            # With no metrics file on record, the next batch rescores it and reports any fault.
            self._renamed[outcome.identity] = _with_output(outcome, None if isinstance(written, Refusal) else written)

    def _content(self, outcome: ResultOutcome) -> bytes | None:
        """Return its metrics file, if that is still as it was written."""
        last = self._last_written(outcome)
        data = last.read() if last else b""
        return data if [hashlib.sha256(data).hexdigest()] == [file.sha256 for file in outcome.files("output")] else None

    def _last_written(self, outcome: ResultOutcome) -> Location | None:
        found = self._found[outcome.identity]
        name = metrics_file.last_name(outcome, self._batch.suffix)
        return found.result.folder / name if name else None


def _copy(content_and_place: tuple[bytes | None, Location]) -> Input | None:
    content, place = content_and_place
    return metrics_file.save(place, content, metrics_file.existing(place), force=False) if content else None


def _with_output(outcome: ResultOutcome, written: Input | None) -> ResultOutcome:
    others = (file for file in outcome.inputs if file.role != "output")
    return outcome.replace(inputs=(*others, *filter(None, [written])))
