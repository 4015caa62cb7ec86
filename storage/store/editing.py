"""`store move`, `forget` and `prune`. What a running batch may be using is left alone."""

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
from vlm_rescore.storage.store.roots import Translation
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.tree import Tree, list_folder
from vlm_rescore.storage.writes import remove

SILENCE_SECONDS = 300
"""A running batch rewrites its record far more often. One that has not for this long is dead."""
_CLOCK_SKEW_SECONDS = 2
_CACHE_LIFETIME_SECONDS = 30 * 24 * 3600
"""An older cache file may be for a root or an answer key that is gone. If it is still needed, a batch rebuilds it."""


@dataclass(frozen=True)
class Removal:
    files: list[File]
    """Those that go whole."""
    parts: dict[File, set[str]]
    """Packs that only lose some scores."""
    bytes: int
    spared: int
    """Files that would have gone or shrunk, had no batch been running."""


def running_batches(store: Store) -> list[BatchRecord]:
    recent = [file for file in store.files("batches").values() if time.time() - file.modified < SILENCE_SECONDS]
    return [batch for batch in store.records(BatchRecord, recent) if not batch.finished]


def move(store: Store, old: Location, new: Location, *, dry_run: bool) -> int:
    """Say that the root that was at `old` is now at `new`. The answer is how many results it has."""
    roots = store.roots
    name = roots.name_of(str(old)) or roots.name_of(str(old.real()))
    if name is None:
        raise UsageError(f"The store knows no root at {old}. Its roots are {abbreviate(roots.paths.values(), 8)}.")
    results = sum(root == roots.paths[name] for root, _, _ in store.recorded())
    twin = roots.name_of(str(new))
    if twin not in (None, name) and running_batches(store):
        raise UsageError(f"A batch is running. Move the root after it ends: it is adding to the history of {new}.")
    if dry_run:
        return results
    if twin and twin != name:  # a batch has taken it for a new tree, so there are two histories to join
        unchanged = {other: other for other in roots.paths}
        rename = Translation(unchanged | {name: twin}).outcome
        _rewrite_outcomes(store, lambda outcomes: list(map(rename, outcomes)))
        remove(store.at / roots.known[name].file)
    else:
        store.add_root(roots.known[name].replace(path=str(new), store=str(store.at.real())))
    return results


class _Forgetting(msgspec.Struct):
    """What one `forget` is to remove. It is written first, so that whoever comes next can finish the job."""

    patterns: list[str]
    outcomes: set[tuple[str, str, str, str]]
    """Each as its batch and its stored identity."""
    ids: set[str]


def forget(
    store: Store, results: Mapping[Identity, ResultOutcome], patterns: Sequence[str], *, dry_run: bool
) -> Removal:
    """Drop all that the store has of these results, which the user named by `patterns`."""
    _require_whole_names(results.values(), patterns)
    history, present = store.history_as_stored(), store.roots.to_present()
    _require_undamaged(store)
    theirs = [
        outcome
        for outcome, name in zip(history, renames.latest_names(history), strict=True)
        if (present.text(outcome.root), outcome.result, name) in results
    ]
    job = _Forgetting(list(patterns), set(map(_key, theirs)), _ids(theirs))
    if dry_run:
        return _removal_of(store, job)
    data = msgspec.json.encode(job)
    path = f"forgetting/{hashlib.sha256(data).hexdigest()[:16]}.json"
    store.put(path, data)
    return _finish(store, job, store.at / path)


def _require_whole_names(results: Iterable[ResultOutcome], patterns: Sequence[str]) -> None:
    """Raise a usage error if a result was selected only by a part of its name.

    What a part matches depends on what else is in the store: once `debug` is forgotten, it would match `debug-2`.
    """
    runs = {result.run for result in results if not any(_names_in_full(pattern, result) for pattern in patterns)}
    if runs:
        raise UsageError(
            f"Nothing was forgotten, because `store forget` needs a run's whole name, or a glob that matches it. "
            f"To forget {abbreviate(sorted(runs), 8)}, give the whole name."
        )


def _names_in_full(pattern: str, result: ResultOutcome) -> bool:
    """Return whether `pattern` is the result's run, folder, root or table label, or a glob of its run's name."""
    trimmed = pattern.strip().rstrip("/")
    return (
        not {pattern, trimmed}.isdisjoint([result.run, result.result, result.folder, result.title])
        or fnmatchcase(result.run, trimmed)
        or (trimmed.startswith(f"{result.run} (") and trimmed.endswith(")"))
        or str(locate(pattern)) == result.root
    )


def finish_forgetting(store: Store, *, dry_run: bool = False) -> list[str]:
    """Finish each `forget` that was interrupted, and return the patterns that those were given."""
    patterns = []
    for file in store.files("forgetting").values():
        try:
            job = msgspec.json.decode(Location.read(file), type=_Forgetting)
        except NotFound:  # it was still running, and has ended
            continue
        except msgspec.DecodeError:
            store.damaged[str(file)] = file
            continue
        patterns += job.patterns
        if not dry_run:
            _finish(Store(store.at), job, file)
    return patterns


def _finish(store: Store, job: _Forgetting, file: Location) -> Removal:
    removal = _removal_of(store, job)
    _rewrite_outcomes(store, lambda outcomes: [outcome for outcome in outcomes if _key(outcome) not in job.outcomes])
    _carry_out(store, removal)
    remove(file)
    return removal


def _removal_of(store: Store, job: _Forgetting) -> Removal:
    still_needed = _ids(outcome for outcome in store.history_as_stored() if _key(outcome) not in job.outcomes)
    return _removal(store, job.ids - still_needed, job.ids | still_needed)


def _key(outcome: ResultOutcome) -> tuple[str, str, str, str]:
    return outcome.batch, *outcome.identity


def _require_undamaged(store: Store) -> None:
    """Without every outcome, a score that is still in use could be taken for nobody's."""
    for file in store.damaged:
        remedy = "Use `run` first, which sets it aside and scores again what it held."
        raise Refusal(Cause.STORE_IS_DAMAGED, file, "it cannot be read, so nothing was removed", remedy)


def prune(store: Store, *, dry_run: bool) -> Removal:
    """Remove the scores that are no result's latest, and the cache files that are over a month old."""
    stored = set(chain.from_iterable(_holdings(store).values()))
    caches = list_folder(store.at / "cache").matching(CACHE_FILE)
    older = [file for file in caches if time.time() - file.modified > _CACHE_LIFETIME_SECONDS]
    latest = _ids(store.recorded().values())
    _require_undamaged(store)
    removal = _removal(store, stored - latest, latest)
    removal = replace(removal, files=removal.files + older, bytes=removal.bytes + sum(file.size for file in older))
    if not dry_run:
        _carry_out(store, removal)
    return removal


def _holdings(store: Store) -> dict[File, list[str]]:
    """The ids of the scores, or of the truth, in each file."""
    listed = upkeep.tables(store, Tree())
    return store.holdings(chain(listed["truths"], *upkeep.of_scores(listed).values()))


def _ids(outcomes: Iterable[ResultOutcome]) -> set[str]:
    return {stored_id for outcome in outcomes for stored_id in outcome.stored_ids}


def _removal(store: Store, ids: set[str], known: set[str]) -> Removal:
    """These scores and truths, less those that a batch wrote or may still point to."""
    holdings, running = _holdings(store), running_batches(store)
    since = min((batch.time.timestamp() for batch in running), default=math.inf) - _CLOCK_SKEW_SECONDS
    # A batch that ended meanwhile has recorded scores that were not `known`, which `ids` may take for nobody's.
    unwanted = ids - (_ids(Store(store.at).recorded().values()) - known)
    files, parts, size, spared = [], {}, 0, 0
    for file, held in holdings.items():
        going = unwanted.intersection(held)
        if not going:
            continue
        # A truth is written once and then shared, so its age does not tell whether a running batch relies on it.
        if file.modified >= since or (running and file.parent.name == "truths"):
            spared += 1
            continue
        size += file.size * len(going) // len(held)
        if len(going) == len(held):
            files.append(file)
        else:
            parts[file] = going
    return Removal(files, parts, size, spared)


def _carry_out(store: Store, removal: Removal) -> None:
    for file in removal.files:
        if file.as_file() == file:  # or a batch that began just now has written it again
            remove(file)
    for file, ids in removal.parts.items():
        upkeep.drop_scores(store, file, ids, are_all=False)
    remove(store.at / "cache/latest.bin")
    Store(store.at).refresh_cache()


def _rewrite_outcomes(store: Store, edit: Callable[[list[ResultOutcome]], list[ResultOutcome]]) -> None:
    running = {batch.batch for batch in running_batches(store)}
    for batch_id, file in store.files("outcomes").items():
        if batch_id in running:
            continue
        outcomes = store.records(ResultOutcome, [file])
        edited = edit(outcomes)
        if edited == outcomes:
            continue
        for batch in store.records(BatchRecord, [store.at / f"batches/{file.name}"]):  # first, so that none seems lost
            kept = batch.replace(outcomes=tuple(outcome.mark for outcome in edited))
            store.put(f"batches/{file.name}", encode_records([kept]))
        if edited:
            store.put(f"outcomes/{file.name}", encode_records(edited))
        else:
            remove(file)
