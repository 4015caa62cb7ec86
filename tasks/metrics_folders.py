"""Names and writes the metrics files of the results that share a folder.

Where a folder has several results, the names depend on the datasets of all of them, and a dump's dataset is known only
once it is scored. So the workers hand those files back, and they are written here when the whole folder is done.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Identity, Input, ResultOutcome
from vlm_rescore.storage.concurrency import catch_refusal, catch_refusals
from vlm_rescore.storage.location import Location
from vlm_rescore.tasks import metrics_file, metrics_names
from vlm_rescore.tasks.jobs import Job
from vlm_rescore.tasks.plan import Plan
from vlm_rescore.tasks.rescore import Rescored, mark_stale_if_refused


class MetricsFolders:
    """Writes the metrics files of one batch a folder at a time, and renames those whose neighbours have changed."""

    def __init__(self, plan: Plan) -> None:
        self._batch = plan.batch
        self._discovered = {discovered.identity: discovered for discovered in plan.discovery.results}
        self._unchanged_by_folder: dict[str, list[ResultOutcome]] = defaultdict(list)
        """The results that need no scoring, by folder. A folder is removed once its metrics files are named."""
        for outcome in plan.without_jobs:
            if outcome.is_scored:
                self._unchanged_by_folder[outcome.folder].append(outcome)
        self._renamed: dict[Identity, ResultOutcome] = {}
        """The new outcomes of the unchanged results whose metrics files have been given another name."""

    def finish(self, rescored: Sequence[tuple[Job, Rescored]]) -> list[ResultOutcome]:
        """Write the metrics files of one folder's rescored results, and return their outcomes.

        Where a folder has several results, each file is named after what distinguishes its result from the others,
        such as its dataset. A new result can thus change the names of the unchanged results' files too.
        """
        outcomes = [scoring.outcome for _, scoring in rescored]
        if self._batch.store_only:  # Such a batch writes no metrics files.
            return outcomes
        unchanged = self._unchanged_by_folder.pop(outcomes[0].folder, [])
        all_in_folder = [*unchanged, *outcomes]
        paths = self._paths(all_in_folder)
        self._rename(unchanged, paths)
        # If a result is alone in its folder, the worker has already written its file.
        if not any(job.shares_folder for job, _ in rescored):
            return outcomes
        # A refused result's old file is marked as stale, which must not happen to a file that now holds a valid score.
        with_valid_scores = {paths[outcome.identity] for outcome in all_in_folder if not outcome.problem}
        return self._write_shared_folder(rescored, paths, with_valid_scores)

    def _write_shared_folder(
        self,
        rescored: Sequence[tuple[Job, Rescored]],
        paths: Mapping[Identity, Location],
        with_valid_scores: set[Location],
    ) -> list[ResultOutcome]:
        """Write the metrics files of results that share a folder to their `paths`, and return their outcomes.

        A result that was refused, or whose file cannot be written, has its old file marked as stale, unless another
        result's scores are now there. `with_valid_scores` has the paths of the folder's scored results. A job without
        `shares_folder` is passed over, since its worker has already written or marked its file.
        """

        def write_file(index: int) -> ResultOutcome:
            job, scoring = rescored[index]
            if job.shares_folder and not scoring.outcome.problem:
                return self._write(job, scoring.outcome, scoring.metrics, paths[scoring.outcome.identity])
            return scoring.outcome

        outcomes = []
        writes = catch_refusals(write_file, range(len(rescored)), self._batch.timeout)
        for (job, _), written in zip(rescored, writes, strict=True):
            outcome = job.refused(written) if isinstance(written, Refusal) else written
            if outcome.problem:  # Its old file may now hold another result's scores, and must then be left alone.
                own_path = {paths[outcome.identity]} if isinstance(written, Refusal) else set()
                self._mark_old_file_stale(job, outcome, spared=with_valid_scores - own_path)
            outcomes.append(outcome)
        return outcomes

    def _mark_old_file_stale(self, job: Job, refused: ResultOutcome, spared: set[Location]) -> None:
        """Mark a refused result's last metrics file as stale, unless that file is among `spared`.

        This applies only to a job that writes a metrics file in a shared folder.
        """
        old_file = self._last_written(refused)
        if job.shares_folder and job.output and old_file and old_file not in spared:
            mark_stale_if_refused(job, refused, old_file)

    def rename_remaining_files(self) -> Mapping[Identity, ResultOutcome]:
        """Rename the metrics files where needed in the folders in which nothing was rescored.

        Return the new outcome of every result whose file this batch renamed without rescoring it.
        """
        while self._unchanged_by_folder and not self._batch.store_only:
            _, unchanged = self._unchanged_by_folder.popitem()
            self._rename(unchanged, self._paths(unchanged))
        return self._renamed

    def _paths(self, outcomes: Sequence[ResultOutcome]) -> dict[Identity, Location]:
        """Return where the metrics file of each result in one folder belongs.

        Results that share the folder get a file name with their dataset in it. So does a refused one that was scored
        before, so that a brief fault renames no other file. Any other result gets the default file name.
        """
        suffix = self._batch.suffix
        datasets = {}
        for outcome in outcomes:
            shares_folder = not self._discovered[outcome.identity].is_alone
            is_refused_and_never_scored = outcome.problem and not outcome.score_id
            if shares_folder and not is_refused_and_never_scored:
                datasets[outcome.name] = outcome.dataset
        names_with_dataset = metrics_names.names_in_a_folder(datasets, suffix) if datasets else {}
        default_name = metrics_names.file_name(suffix)
        paths = {}
        for outcome in outcomes:
            folder = self._discovered[outcome.identity].result.folder
            paths[outcome.identity] = folder / names_with_dataset.get(outcome.name, default_name)
        return paths

    def _write(self, job: Job, outcome: ResultOutcome, content: bytes, path: Location) -> ResultOutcome:
        """Write a metrics file, and return the outcome that records it. A dry run only checks what is at `path`."""
        old_content = metrics_file.read_existing(path)
        if self._batch.dry_run:
            return outcome
        return _with_output(outcome, metrics_file.save(path, content, old_content, force=job.force))

    def _rename(self, unchanged: Iterable[ResultOutcome], paths: Mapping[Identity, Location]) -> None:
        """Copy each unchanged result's metrics file to its name in `paths`. The old file is removed later."""
        moving = [outcome for outcome in unchanged if self._last_written(outcome) != paths[outcome.identity]]
        if not moving or self._batch.dry_run:
            return
        # All files are read before any is written, since one's new name may be another's old name.
        contents = catch_refusals(self._unedited_content, moving, self._batch.timeout)
        for outcome, content in zip(moving, contents, strict=True):
            # If the file was edited, or cannot be read or copied, the outcome records no metrics file. The next batch
            # then rescores the result and reports any fault.
            new_file = None
            if content and isinstance(content, bytes):
                attempt = catch_refusal(partial(_save_copy, content), paths[outcome.identity])
                new_file = None if isinstance(attempt, Refusal) else attempt
            self._renamed[outcome.identity] = _with_output(outcome, new_file)

    def _unedited_content(self, outcome: ResultOutcome) -> bytes | None:
        """Return the content of a result's metrics file, or None if it is no longer as it was written."""
        old_file = self._last_written(outcome)
        data = old_file.read() if old_file else b""
        recorded_hashes = [file.sha256 for file in outcome.files("output")]
        return data if recorded_hashes == [hashlib.sha256(data).hexdigest()] else None

    def _last_written(self, outcome: ResultOutcome) -> Location | None:
        """Return where a result's metrics file was last written, or None if it has none."""
        name = metrics_file.last_written_name(outcome, self._batch.suffix)
        return self._discovered[outcome.identity].result.folder / name if name else None


def _save_copy(content: bytes, path: Location) -> Input:
    return metrics_file.save(path, content, metrics_file.read_existing(path), force=False)


def _with_output(outcome: ResultOutcome, written: Input | None) -> ResultOutcome:
    """Return the outcome with `written` as the record of its metrics file, or with no such record."""
    others = (file for file in outcome.inputs if file.role != "output")
    return outcome.replace(inputs=(*others, *filter(None, [written])))
