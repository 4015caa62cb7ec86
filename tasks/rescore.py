"""The step that runs in the workers: score results, save them to the store, and write their metrics files."""

from __future__ import annotations

import contextlib
import hashlib
import posixpath
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import polars as pl
from msgspec.structs import asdict

from vlm_rescore.benchmarks.evaluation import Evaluation, evaluate
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.benchmarks.scored import FrameUnknown, Scored
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.errors import Failure, NotFound, Refusal, Skipped
from vlm_rescore.core.outcomes import Input, ResultOutcome
from vlm_rescore.core.scores import StoredScore
from vlm_rescore.core.signatures import Signature
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.harnesses.dumps import finding as dumps
from vlm_rescore.reports import audits
from vlm_rescore.reports.score import Score
from vlm_rescore.runs.fields import describe_configs, readable_configs
from vlm_rescore.runs.pins import Pin
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusal, concurrently
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.store.packs import ROW_LABELS, ScoreTables
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.writes import check_writable
from vlm_rescore.tasks import metrics_file
from vlm_rescore.tasks.jobs import Chunk, Job

_CHUNK_SECONDS = 5.0
"""After this long, a worker saves what it has scored and hands back the rest of its chunk."""


class _Unsaved(NamedTuple):
    """A scored result, with everything that has yet to be written."""

    outcome: ResultOutcome
    tables: ScoreTables
    truth: pl.DataFrame | None
    metrics: bytes
    existing_metrics: bytes | None
    """The content of the metrics file that this one replaces, if there is one."""


class Rescored(NamedTuple):
    """What a worker returns for one job."""

    outcome: ResultOutcome
    metrics: bytes = b""
    """The content of its metrics file, if it shares its folder and so has not been written yet."""


def rescore(chunk: Chunk) -> list[Rescored]:
    """Score a chunk's jobs in order, write their scores to the store and metrics files, and return their outcomes.

    If time runs out, the later jobs are left out.
    """
    attempts: list[tuple[Job, _Unsaved | ResultOutcome]] = []
    deadline = time.monotonic() + _CHUNK_SECONDS
    for job in chunk.jobs:
        attempts.append((job, _try_to_score(job)))
        if time.monotonic() > deadline:
            break
    unsaved = [attempt for _, attempt in attempts if isinstance(attempt, _Unsaved)]
    # The store is written before the metrics files, so that no run's folder has a score that the store lacks.
    store_refusal = catch_refusal(partial(_save_to_store, unsaved), chunk.jobs[0]) if unsaved else None
    return concurrently(lambda job_and_attempt: _update_metrics_file(*job_and_attempt, store_refusal), attempts)


def _try_to_score(job: Job) -> _Unsaved | ResultOutcome:
    """Return what must be saved for a job. Return just its outcome if it is refused, or in a dry run."""
    if job.outcome.problem:  # It was refused before it reached this worker.
        return job.outcome
    attempt = catch_refusal(_score, job)
    return job.refused(attempt) if isinstance(attempt, Refusal) else attempt


def _update_metrics_file(job: Job, attempt: _Unsaved | ResultOutcome, store_refusal: Refusal | None) -> Rescored:
    """Write a job's metrics file, or mark the old one as stale if the job was refused, and return the final outcome.

    `store_refusal` is set if the scores could not be stored, and then a scored job is refused too. Results that share a
    folder have their metrics files named together later, so for those the content is returned and no file is touched.
    """
    if not isinstance(attempt, _Unsaved):  # The job was refused, or this is a dry run.
        outcome = attempt
    elif store_refusal:
        outcome = job.refused(store_refusal)
    elif job.shares_folder:
        return Rescored(attempt.outcome, attempt.metrics)
    else:
        written = catch_refusal(partial(_write_metrics, attempt), job)
        outcome = job.refused(written) if isinstance(written, Refusal) else written
    if job.output and not job.shares_folder:
        mark_stale_if_refused(job, outcome, job.output)
    return Rescored(outcome)


def _score(job: Job) -> _Unsaved | ResultOutcome:
    """Score one job, and return what must be saved. Return just the outcome if it is refused, or in a dry run.

    A dry run does everything but write, so that it finds every fault that a real run would.
    """
    configs = readable_configs(job.result.run_files.configs)
    outcome = job.outcome.replace(**describe_configs(configs)._asdict())
    try:
        evaluation = evaluate(BENCHMARKS[outcome.benchmark], job.result)
    except FrameUnknown as unknown:
        return _unknown_frame_outcome(job, outcome, unknown)
    except Refusal as refusal:
        return _refused_outcome(job, outcome, refusal)

    scored, score = evaluation.scored, Score(evaluation)
    outcome = with_warnings(outcome, evaluation.warnings).replace(
        dataset=scored.dataset,
        published_matches=evaluation.published_matches,
        audit=score.audit,
        **describe_configs([*configs, scored.config])._asdict(),  # This adds the settings in the predictions' files.
        answers_id=scored.answers_id,
        partial=scored.partial,
        reading=score.reading,
        disagreements=score.disagreements,
        run_decoding=job.run_decoding,
        **_decoding_fields(scored),
    )
    decoding_is_in_doubt = outcome.is_inferred or (score.audit and score.audit.verdict == "suspect")
    if decoding_is_in_doubt:  # Suggest the `pin` command, with which the user can settle it.
        outcome = outcome.with_pin_suggestion(_pin_path(job.result))
    existing_metrics = None
    if job.output:
        check_writable(job.output)
        if not job.shares_folder:  # In a shared folder, the metrics file gets its name later.
            existing_metrics = metrics_file.read_existing(job.output)
    if job.store is None:  # This is a dry run.
        return outcome
    return _prepare_to_save(job, outcome, evaluation, score, existing_metrics)


def _unknown_frame_outcome(job: Job, outcome: ResultOutcome, unknown: FrameUnknown) -> ResultOutcome:
    """Return the outcome of a result whose coordinate frame is unknown, with the audit and any decoding to suggest.

    Setting `refused_inputs` stops retries until the result's files change, so it is not set if a file was missing.
    """
    refused_inputs = None if isinstance(unknown.why, NotFound) else job.listing
    refused = job.refused(unknown.why, outcome)
    refused = refused.replace(refused_inputs=refused_inputs, audit=audits.to_record(unknown.findings))
    return refused.with_pin_suggestion(_pin_path(job.result))


def _refused_outcome(job: Job, outcome: ResultOutcome, refusal: Refusal) -> ResultOutcome:
    """Return the outcome of a result that could not be scored.

    If the refusal will last, the outcome keeps a hash of the files' names and times (`job.listing`). Later batches then
    retry the result only when that hash changes.
    """
    refused = job.refused(refusal, outcome)
    is_prediction_dump = job.result.source == dumps.SOURCE
    # Other kinds of result may be skipped for lack of an optional package, which the user can still install.
    may_lack_a_package = isinstance(refusal, Skipped) and not is_prediction_dump
    may_be_temporary = may_lack_a_package or isinstance(refusal, Failure | NotFound)
    return refused.replace(refused_inputs=None if may_be_temporary else job.listing)


def _prepare_to_save(
    job: Job, outcome: ResultOutcome, evaluation: Evaluation, score: Score, existing_metrics: bytes | None
) -> _Unsaved:
    """Return what to write for a scored result: its final outcome, store rows, ground truth and metrics file."""
    scored = evaluation.scored
    inputs = _hash_inputs(job)
    provenance = metrics_file.provenance(job, scored, inputs)
    outcome = outcome.replace(
        state="scored",
        outdated=None,
        inputs=tuple(inputs),
        score_id=_score_id(job, provenance, inputs, scored),
        protocol=provenance.protocol,
        signature=provenance.signature,
        pin=_describe_pin(scored.localization.decision.pin) if scored.localization else None,
        truth_id=scored.localization.examples.id if scored.localization else None,
    )
    truth = scored.localization.examples.stored if scored.localization else None
    metrics = metrics_file.encode(job, scored, score, provenance) if job.output else b""
    return _Unsaved(outcome, _score_tables(job, outcome, evaluation), truth, metrics, existing_metrics)


def _decoding_fields(scored: Scored) -> dict[str, object]:
    """Return the fields of an outcome that describe its decoding, if its benchmark has one."""
    if scored.localization is None:
        return {}
    decision = scored.localization.decision
    return {
        "frame": str(decision.decoding.frame),
        "answers": decision.decoding.convention.name,
        "decided_by": decision.decided_by,
        "kind": scored.localization.typical_example.kind,
        "corrects_its_file": scored.localization.corrects_its_file,
    }


def with_warnings(outcome: ResultOutcome, warnings: Sequence[ResultWarning]) -> ResultOutcome:
    """Return the outcome with the messages and the codes of `warnings`."""
    codes = tuple(warning.code for warning in warnings)
    return outcome.replace(warnings=tuple(map(str, warnings)), warning_codes=codes)


def _hash_inputs(job: Job) -> list[Input]:
    """Return a record, with a hash of the content, of every file that the job's score depends on.

    The images share one record, whose hash covers them all.
    """
    inputs = []
    for role, file in job.result.inputs():
        try:
            # A file that was read here gets the hash of those very bytes. Otherwise a stored hash saves reading it.
            known = None if file.was_read else job.known_digests.get(file)
            # A harness's metrics file repeats every prediction, but its scores are at one end, so the ends suffice.
            is_harness_metrics = role == "published"
            sha256 = known or file.sha256(of_ends=is_harness_metrics)
        except Refusal:
            # The result was scored without this file. An empty stamp makes the next batch try it again.
            inputs.append(Input(role, str(file), file.size, stamp="", sha256=""))
        else:
            inputs.append(Input(role, str(file), file.size, file.stamp, sha256))
    if digest := job.result.images_digest:
        images_source = (job.result.image_folders or job.result.truth)[0]
        inputs.append(Input("images", str(images_source), size=0, stamp="", sha256=digest))
    return inputs


def _score_id(job: Job, provenance: metrics_file.Provenance, inputs: Sequence[Input], scored: Scored) -> str:
    """Return an id that is the same whenever the same files are scored in the same way, so that it is stored once.

    The files' contents are not enough, because a file's name can change its decoding and its examples. So the id also
    covers the signature's settings, which include the decoding, and the id of the ground truth.
    """
    # The root's name takes the place of its path, so that moving the tree changes no id.
    identity = (job.root_name, job.outcome.result, job.outcome.name)
    contents = [(file.role, file.sha256) for file in inputs]
    settings = Signature.parse(provenance.signature).without_data_and_version()
    truth_id = scored.localization.examples.id if scored.localization else None
    identifying_values = (identity, job.outcome.benchmark, contents, settings, truth_id)
    return hashlib.sha256(msgspec.json.encode(identifying_values)).hexdigest()[:24]


def _score_tables(job: Job, outcome: ResultOutcome, evaluation: Evaluation) -> ScoreTables:
    """Return the rows that a result adds to the store's tables.

    They are its metrics, its per-example rows, and some examples that rescoring flipped between right and wrong. A
    metric of the official protocol also gets the harness's published value, and its change broken down by cause.
    """
    scored = evaluation.scored
    if any(scored.rows[label].has_nulls() for label in ROW_LABELS):
        raise ValueError(f"every row needs each of {ROW_LABELS}")
    labels = {key: getattr(outcome, key) for key in ("score_id", "result", "name", "run", "benchmark", "dataset")}
    scores = []
    for metric, estimate in zip(evaluation.metrics, evaluation.estimates, strict=True):
        score = StoredScore(
            **asdict(estimate), **labels, root=job.root_name, published=None, example_set=scored.example_set(metric)
        )
        if metric.view == "official":
            score = score.replace(published=evaluation.published.get(metric.key), **scored.causes.get(metric.key, {}))
        scores.append(score)
    flipped = scored.localization.flips if scored.localization else ()
    flips = [Flip(**asdict(example), score_id=labels["score_id"]) for example in flipped]
    return ScoreTables(scores, scored.rows, flips)


def _save_to_store(unsaved: Sequence[_Unsaved], job: Job) -> None:
    """Write the scores and the ground truth of a chunk. `job` is any of its jobs, and names the store and the batch."""
    assert job.store
    store = Store(job.store)
    for truth_id, truth in {result.outcome.truth_id: result.truth for result in unsaved}.items():
        if truth_id and truth is not None:
            store.add_truth(truth_id, truth)
    columns = {name: benchmark.columns for name, benchmark in BENCHMARKS.items()}
    store.add_scores(job.outcome.batch, [result.tables for result in unsaved], columns)


def _write_metrics(unsaved: _Unsaved, job: Job) -> ResultOutcome:
    """Write a result's metrics file, and return its outcome with that file recorded."""
    if job.output is None:
        return unsaved.outcome
    written = metrics_file.save(job.output, unsaved.metrics, unsaved.existing_metrics, force=job.force)
    return unsaved.outcome.replace(inputs=(*unsaved.outcome.inputs, written))


def mark_stale_if_refused(job: Job, outcome: ResultOutcome, output: Location) -> None:
    """If the outcome is a refusal, mark the result's earlier metrics file as stale so that nobody quotes it."""
    problem, is_dry_run = outcome.problem, job.store is None
    if problem and not is_dry_run:
        reason = f"{problem.cause}: {posixpath.basename(problem.file)}: {problem.detail[:500]}"
        with contextlib.suppress(Refusal):  # The outcome already reports that this result has a problem.
            metrics_file.mark_stale(output, reason)


def _describe_pin(pin: Pin | None) -> str | None:
    """Return who made a pin, when and why, as one line."""
    if pin is None:
        return None
    return ", ".join(part for part in (pin.who, pin.when, pin.reason) if part is not None) or "unsigned"


def _pin_path(result: ResultFiles) -> str:
    """Return the path that a suggested pin should name: the result's own file, or its folder."""
    return str(result.predictions[0] if result.name else result.folder)
