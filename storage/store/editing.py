"""The commands `store move`, `store forget` and `store prune`. They leave alone what a running batch may be using."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain

import msgspec

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import NotFound, Refusal, UsageError
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.cache import CACHE_FILE
from vlm_rescore.storage.location import File, Location, locate
from vlm_rescore.storage.parquet import encode_records
from vlm_rescore.storage.store import renames, upkeep
from vlm_rescore.storage.store.outcome_tables import OUTCOMES_CACHE
from vlm_rescore.storage.store.roots import PathTranslation
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.tree import Tree, list_folder
from vlm_rescore.storage.writes import remove

_HEARTBEAT_TIMEOUT_SECONDS = 300
"""A running batch rewrites its record far more often than this. One that has not done so for this long is dead."""
_CLOCK_SKEW_SECONDS = 2
_CACHE_LIFETIME_SECONDS = 30 * 24 * 3600
"""An older cache file may be for a root or an answer key that is gone. If it is still needed, a batch rebuilds it."""


@dataclass(frozen=True)
class Removal:
    """What a command removes from the store, or would remove in a dry run."""

    files: list[File]
    """The files that are removed whole."""
    parts: dict[File, set[str]]
    """The packs that lose only some of their scores, with the ids of those scores."""
    bytes: int
    """An estimate of the space that is freed."""
    spared: int
    """The number of files that would have been removed or shrunk if no batch had been running."""


class _ForgetJob(msgspec.Struct):
    """What one `forget` is to remove. It is saved first, so that the next command can finish an interrupted one."""

    patterns: list[str]
    """The names and globs that the user gave."""
    outcomes: set[tuple[str, str, str, str]]
    """The outcomes to remove, each as its batch and its stored identity."""
    ids: set[str]
    """The scores and the ground truth that those outcomes point to."""


def move(store: Store, old: Location, new: Location, *, dry_run: bool) -> int:
    """Record that the runs folder (root) that was at `old` is now at `new`, and return how many results it has.

    Outcomes refer to a root by a fixed name, so usually only the path that is recorded for that name changes.
    """
    roots = store.roots
    name = roots.name_of(str(old)) or roots.name_of(str(old.real()))
    if name is None:
        raise UsageError(
            f"The store has no record of a root at {old}. Its roots are {abbreviate(roots.paths.values(), 8)}."
        )
    result_count = sum(root == roots.paths[name] for root, _, _ in store.recorded())
    # If a batch has already taken the moved tree for a new one, there are two histories to join.
    name_at_new = roots.name_of(str(new)) or name
    if name_at_new != name and _running_batches(store):
        raise UsageError(f"A running batch may be adding to the history of {new}. Move the root after it ends.")
    if dry_run:
        return result_count
    if name_at_new == name:
        store.add_root(roots.known[name].replace(path=str(new), store=str(store.at.real())))
    else:
        # The histories are joined by giving the old root's outcomes the new root's name, and removing its record.
        unchanged = {other: other for other in roots.paths}
        rename = PathTranslation(unchanged | {name: name_at_new}).outcome
        _rewrite_outcomes(store, lambda outcomes: list(map(rename, outcomes)))
        remove(store.at / roots.known[name].file)
    return result_count


def forget(
    store: Store, results: Mapping[Identity, ResultOutcome], patterns: Sequence[str], *, dry_run: bool
) -> Removal:
    """Remove all that the store has of these results, which the user named by `patterns`."""
    _require_whole_names(results.values(), patterns)
    history = store.history_as_stored()
    present_path = store.roots.to_present().text
    _require_undamaged(store)
    # Old outcomes may have a former root path or name, so each is matched by the present ones.
    to_forget = [
        outcome
        for outcome, name in zip(history, renames.latest_names(history), strict=True)
        if (present_path(outcome.root), outcome.result, name) in results
    ]
    job = _ForgetJob(list(patterns), set(map(_outcome_key, to_forget)), _stored_ids(to_forget))
    if dry_run:
        return _plan_forgetting(store, job)
    # The job is saved first, so that a later command can finish it if this one is interrupted.
    data = msgspec.json.encode(job)
    path = f"forgetting/{hashlib.sha256(data).hexdigest()[:16]}.json"
    store.put(path, data)
    return _run_forget_job(store, job, store.at / path)


def finish_forgetting(store: Store, *, dry_run: bool = False) -> list[str]:
    """Finish each `forget` that was interrupted, and return the patterns that those commands were given."""
    patterns = []
    for file in store.files("forgetting").values():
        try:
            data = Location.read(file)  # Unlike `file.read()`, this does not record the file's hash.
            job = msgspec.json.decode(data, type=_ForgetJob)
        except NotFound:  # The command was still running, and has ended since the folder was listed.
            continue
        except msgspec.DecodeError:
            store.damaged[str(file)] = file
            continue
        patterns += job.patterns
        if not dry_run:
            _run_forget_job(Store(store.at), job, file)
    return patterns


def prune(store: Store, *, dry_run: bool) -> Removal:
    """Remove the scores that are no result's latest, and the cache files that are over a month old."""
    stored_ids = set(chain.from_iterable(_ids_by_file(store).values()))
    caches = list_folder(store.at / "cache").matching(CACHE_FILE)
    old_caches = [file for file in caches if time.time() - file.modified > _CACHE_LIFETIME_SECONDS]
    latest_ids = _stored_ids(store.recorded().values())
    _require_undamaged(store)
    removal = _plan_removal(store, ids=stored_ids - latest_ids, known_ids=latest_ids)
    cache_bytes = sum(file.size for file in old_caches)
    removal = replace(removal, files=removal.files + old_caches, bytes=removal.bytes + cache_bytes)
    if not dry_run:
        _apply_removal(store, removal)
    return removal


def _require_whole_names(results: Iterable[ResultOutcome], patterns: Sequence[str]) -> None:
    """Raise a usage error if a result was selected only by a part of its name.

    What a part matches depends on what else is in the store: once `debug` is forgotten, it would match `debug-2`.
    """
    runs = {result.run for result in results if not any(_is_whole_name(pattern, result) for pattern in patterns)}
    if runs:
        raise UsageError(
            "Nothing was forgotten, because `store forget` needs a run's whole name, or a glob that matches it. "
            f"To forget {abbreviate(sorted(runs), 8)}, give the whole name."
        )


def _is_whole_name(pattern: str, result: ResultOutcome) -> bool:
    """Return whether `pattern` is the result's run, folder, title, root or table label, or a glob of its run's name.

    The folder may be relative to the root or in full. A table label is the run's name with details in parentheses.
    """
    trimmed = pattern.strip().rstrip("/")
    names = [result.run, result.result, result.folder, result.title]
    return (
        pattern in names
        or trimmed in names
        or fnmatchcase(result.run, trimmed)
        or (trimmed.startswith(f"{result.run} (") and trimmed.endswith(")"))
        or str(locate(pattern)) == result.root
    )


def _require_undamaged(store: Store) -> None:
    """Refuse if a damaged file has been met. Without every outcome, a score that is in use could look unused."""
    for file in store.damaged:
        remedy = "Use `run` first. It sets the damaged file aside, and rescores the results that were in it."
        raise Refusal(Cause.STORE_IS_DAMAGED, file, "it cannot be read, so nothing was removed", remedy)


def _run_forget_job(store: Store, job: _ForgetJob, job_file: Location) -> Removal:
    """Remove the job's outcomes, then the scores that no other outcome needs, and last the job's own file."""
    removal = _plan_forgetting(store, job)
    _rewrite_outcomes(
        store, lambda outcomes: [outcome for outcome in outcomes if _outcome_key(outcome) not in job.outcomes]
    )
    _apply_removal(store, removal)
    remove(job_file)
    return removal


def _plan_forgetting(store: Store, job: _ForgetJob) -> Removal:
    """Return the removal of the job's scores and ground truth, except what other outcomes also point to."""
    others = (outcome for outcome in store.history_as_stored() if _outcome_key(outcome) not in job.outcomes)
    still_needed = _stored_ids(others)
    return _plan_removal(store, ids=job.ids - still_needed, known_ids=job.ids | still_needed)


def _plan_removal(store: Store, ids: set[str], known_ids: set[str]) -> Removal:
    """Return the removal of the scores and ground truth with these `ids`, except what another batch may need.

    `known_ids` are the ids that outcomes pointed to when the caller read them. Any others are from a later batch.
    """
    ids_by_file, running = _ids_by_file(store), _running_batches(store)
    running_since = min((batch.time.timestamp() for batch in running), default=math.inf) - _CLOCK_SKEW_SECONDS
    # The store is opened again, since `store` remembers its listing and would miss what a batch has added.
    ids_of_later_batches = _stored_ids(Store(store.at).recorded().values()) - known_ids
    unwanted = ids - ids_of_later_batches
    whole_files, ids_by_partial_file = [], {}
    freed_bytes = spared_files = 0
    for file, ids_in_file in ids_by_file.items():
        to_remove = unwanted.intersection(ids_in_file)
        if not to_remove:
            continue
        # Ground truth is written once and then shared, so its age does not show whether a running batch relies on it.
        if file.modified >= running_since or (running and file.parent.name == "truths"):
            spared_files += 1
            continue
        freed_bytes += file.size * len(to_remove) // len(ids_in_file)
        if len(to_remove) == len(ids_in_file):
            whole_files.append(file)
        else:
            ids_by_partial_file[file] = to_remove
    return Removal(whole_files, ids_by_partial_file, freed_bytes, spared_files)


def _apply_removal(store: Store, removal: Removal) -> None:
    """Remove the whole `files`, drop some scores from the files in `parts`, and rebuild the cached tables."""
    for file in removal.files:
        # `file` is the version that was listed. If the one there now differs, a new batch has written it and needs it.
        current_version = file.as_file()
        if current_version == file:
            remove(file)
    for file, ids in removal.parts.items():
        upkeep.drop_scores(store, file, ids)
    remove(store.at / f"cache/{OUTCOMES_CACHE}")
    Store(store.at).refresh_cache()


def _rewrite_outcomes(store: Store, edit: Callable[[list[ResultOutcome]], list[ResultOutcome]]) -> None:
    """Apply `edit` to the outcomes of each batch that is not running, and save those that it changes."""
    running = {batch.batch for batch in _running_batches(store)}
    for batch_id, file in store.files("outcomes").items():
        if batch_id in running:
            continue
        outcomes = store.records(ResultOutcome, [file])
        edited = edit(outcomes)
        if edited == outcomes:
            continue
        # The batch's record is changed first. Otherwise the outcomes that are removed would seem to be lost.
        for batch in store.records(BatchRecord, [store.at / f"batches/{file.name}"]):
            updated = batch.replace(outcomes=tuple(outcome.short_hash for outcome in edited))
            store.put(f"batches/{file.name}", encode_records([updated]))
        if edited:
            store.put(f"outcomes/{file.name}", encode_records(edited))
        else:
            remove(file)


def _running_batches(store: Store) -> list[BatchRecord]:
    """Return the unfinished batches that have rewritten their record recently."""
    files = store.files("batches").values()
    recent = [file for file in files if time.time() - file.modified < _HEARTBEAT_TIMEOUT_SECONDS]
    return [batch for batch in store.records(BatchRecord, recent) if not batch.finished]


def _ids_by_file(store: Store) -> dict[File, list[str]]:
    """Return the ids of the scores, or of the ground truth, in each file that holds any."""
    tables = upkeep.list_tables(store, Tree())
    return store.ids_by_file(chain(tables["truths"], *upkeep.packed_tables(tables).values()))


def _stored_ids(outcomes: Iterable[ResultOutcome]) -> set[str]:
    """Return the ids of the scores and the ground truth that these outcomes point to."""
    return {stored_id for outcome in outcomes for stored_id in outcome.stored_ids}


def _outcome_key(outcome: ResultOutcome) -> tuple[str, str, str, str]:
    """Return the batch and the stored identity, which together identify one stored outcome."""
    return outcome.batch, *outcome.identity
