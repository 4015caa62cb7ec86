"""Step 5: score one result, write its metrics file, and keep its rows. This is what runs in the workers."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from vlm_rescore.benchmarks.base import FrameUnknown
from vlm_rescore.errors import Refusal
from vlm_rescore.records import Audit, Flip, Input, Outcome, Score
from vlm_rescore.storage.cache import ArrayCache
from vlm_rescore.storage.store import Store
from vlm_rescore.storage.writes import check_writable
from vlm_rescore.tasks import metrics_file
from vlm_rescore.tasks.evaluate import Evaluation, evaluate
from vlm_rescore.tasks.jobs import Job, digest


def rescore(job: Job) -> Outcome:
    """A dry run does all but the writing, so that it finds every fault that a real one would."""
    result = replace(
        job.found.result,
        truth=tuple(file for role, file in job.inputs if role == "metadata"),
        reading=job.framing.reading,
        cache=ArrayCache(job.store and job.store / "cache"),
    )
    try:
        evaluation = evaluate(job.found.benchmark, result, job.framing.warnings)
    except FrameUnknown as unknown:
        blocked = job.outcome.refused(job.framing.unknown or unknown)
        return blocked.but(audit=unknown.audit, suggestion=_pin_command(job, unknown.audit))
    scored = evaluation.scored
    outcome = job.outcome.but(
        dataset=scored.dataset,
        warnings=tuple(evaluation.warnings),
        published_matches=evaluation.published_matches,
        audit=scored.audit,
        suggestion=_pin_command(job, scored.audit) if scored.audit and scored.audit.verdict == "suspect" else None,
    )
    check_writable(job.output)
    there = metrics_file.existing(job.output)
    if job.store is None:
        return outcome

    inputs = _hashed(job)
    origin = metrics_file.provenance(job, scored.dataset, inputs)
    outcome = outcome.but(
        state="scored",
        score_id=_score_id(outcome, origin.protocol, inputs),
        **{key: getattr(origin, key) for key in ("protocol", "frame", "frame_source", "answers", "signature")},
    )
    data = metrics_file.encode(job, evaluation, origin)
    with ThreadPoolExecutor(1) as background:  # the wait for the disk is spent encoding Parquet
        saved = background.submit(metrics_file.save, job.output, data, there, force=job.force)
        _keep(Store(job.store), job, outcome, evaluation)
    return outcome.but(inputs=(*inputs, saved.result()))


def _hashed(job: Job) -> list[Input]:
    inputs = []
    for role, file in job.inputs:
        try:
            sha256 = job.digests.get(file) or digest(role, file)
        except Refusal:  # a file that the score did not need, such as an unreadable metrics.json
            sha256 = ""
        inputs.append(Input(role, str(file), file.size, file.stamp, sha256))
    return inputs


def _score_id(outcome: Outcome, protocol: int, inputs: Sequence[Input]) -> str:
    """The same for every batch that scores the same thing, so that doing it twice stores it once."""
    what = (outcome.identity, outcome.benchmark, protocol, [(each.role, each.sha256) for each in inputs])
    return hashlib.sha256(msgspec.json.encode(what)).hexdigest()[:24]


def _keep(store: Store, job: Job, outcome: Outcome, evaluation: Evaluation) -> None:
    labels = {
        key: getattr(outcome, key) for key in ("score_id", "root", "result", "name", "run", "benchmark", "dataset")
    }
    scores = [
        Score(
            **msgspec.structs.asdict(each),
            published=evaluation.published.get(each.metric) if each.view == "official" else None,
            **labels,
        )
        for each in evaluation.estimates
    ]
    flips = [Flip(**msgspec.structs.asdict(each), score_id=labels["score_id"]) for each in evaluation.scored.flips]
    store.add_score(scores, evaluation.scored.rows, job.found.benchmark.columns, flips)


def _pin_command(job: Job, audit: Audit) -> str | None:
    """It names the result folder, whose pin is the nearest, and repeats the pixel limits that such a pin would hide."""
    if not (audit.best_frame and audit.best_answers):
        return None
    words = ["vlm-rescore", "pin", job.outcome.folder, "--frame", audit.best_frame, "--answers", audit.best_answers]
    reading = job.framing.reading
    if audit.best_answers == reading.answers:
        limits = {"--min-pixels": reading.min_pixels, "--max-pixels": reading.max_pixels}
        words += [word for flag, limit in limits.items() if limit for word in (flag, str(limit))]
    return shlex.join(words)
