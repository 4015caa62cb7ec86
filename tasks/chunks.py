"""Handing jobs to the workers in chunks. The scores of one chunk are written to the store together."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.tasks.batch import Workers
from vlm_rescore.tasks.jobs import Chunk, Job
from vlm_rescore.tasks.metrics_folders import MetricsFolders
from vlm_rescore.tasks.record import Progress
from vlm_rescore.tasks.rescore import Rescored, rescore

_MOST_JOBS = 100
_JOBS_SORTED_TOGETHER = 200
"""A folder's outcomes are saved only once all its jobs are done, so sorting must not move them far apart."""
_FEWEST_BYTES, _MOST_BYTES = 4 * 2**20, 32 * 2**20


def rescore_all(
    jobs: Sequence[Job], total: int, workers: Workers, progress: Progress, folders: MetricsFolders
) -> list[ResultOutcome]:
    """Score the jobs on the workers, write their metrics files, and return their outcomes.

    `total` is the number of jobs in the whole batch. `jobs` may be fewer, but must include all jobs of their folders.
    """
    job_count_by_folder = Counter(job.outcome.folder for job in jobs)
    # Jobs that answer the same examples are put side by side, so that a worker prepares those examples once.
    parts = in_whole_folders(jobs, _JOBS_SORTED_TOGETHER)
    ordered = [job for part in parts for job in sorted(part, key=_likely_examples)]
    most_jobs = min(_MOST_JOBS, math.ceil(total / (2 * workers.size)))  # Each worker gets two chunks or more.
    chunks = _make_chunks(ordered, most_jobs, workers.size)

    done_by_folder: dict[str, list[tuple[Job, Rescored]]] = defaultdict(list)
    outcomes: list[ResultOutcome] = []
    for job, rescored in _rescore_chunks(chunks, workers):
        folder = job.outcome.folder
        done_by_folder[folder].append((job, rescored))
        if len(done_by_folder[folder]) == job_count_by_folder[folder]:
            for outcome in folders.finish(done_by_folder.pop(folder)):
                outcomes.append(outcome)
                progress.add(outcome, total)
    return outcomes


def _rescore_chunks(chunks: list[Chunk], workers: Workers) -> Iterator[tuple[Job, Rescored]]:
    """Yield each job with its score or refusal as the workers finish, and resubmit the jobs that they leave undone."""
    while chunks:
        unfinished = []
        for chunk, answer in workers.map(rescore, chunks):
            if not isinstance(answer, Refusal):
                done = answer
            elif len(chunk.jobs) == 1:
                done = [Rescored(chunk.jobs[0].refused(answer))]
            else:  # One of the jobs killed or stalled its worker, so each is tried again by itself.
                done = []
            # A worker that runs out of time leaves jobs over. They go in chunks of the size that it managed.
            unfinished += _make_chunks(chunk.jobs[len(done) :], max(1, len(done)), workers.size)
            yield from zip(chunk.jobs, done, strict=False)
        chunks = unfinished


def in_whole_folders(jobs: Sequence[Job], size: int) -> list[list[Job]]:
    """Split the jobs into parts of about `size`, without splitting a folder."""
    parts: list[list[Job]] = []
    for _, folder_jobs in groupby(jobs, key=lambda job: job.outcome.folder):
        if not parts or len(parts[-1]) >= size:
            parts.append([])
        parts[-1] += folder_jobs
    return parts


def _likely_examples(job: Job) -> tuple[str, str, str]:
    """Return a key that is equal for jobs that probably answer the same examples, which a worker prepares once."""
    return job.outcome.benchmark, job.result.dataset, job.result.name


def _make_chunks(jobs: Sequence[Job], most_jobs: int, worker_count: int) -> list[Chunk]:
    """Split the jobs into chunks, which get smaller towards the end so that the workers finish together."""
    sizes = [sum(file.size for file in job.result.predictions) for job in jobs]
    chunks: list[Chunk] = []
    bytes_left, bytes_free = sum(sizes), 0
    for job, size in zip(jobs, sizes, strict=True):
        if not chunks or len(chunks[-1].jobs) == most_jobs or size > bytes_free:
            chunks.append(Chunk([]))
            half_a_workers_share = bytes_left // (2 * worker_count)
            bytes_free = min(max(_FEWEST_BYTES, half_a_workers_share), _MOST_BYTES)
        chunks[-1].jobs.append(job)
        bytes_free -= size
        bytes_left -= size
    return chunks
