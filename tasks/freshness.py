"""Checks whether a result's files are still those that were scored. Unchanged files are not opened."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from vlm_rescore.core.outcomes import Input, ResultOutcome, Role
from vlm_rescore.core.version import __version__
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File
from vlm_rescore.tasks.discovered import DiscoveredResult

Inputs = Sequence[tuple[Role, File]]
"""The files of a result as they are now, each with its role."""


def changed_inputs(before: ResultOutcome, inputs: Inputs, roles: Iterable[Role]) -> list[str]:
    """Return a phrase such as `config changed` for each of `roles` whose files are not those that were scored."""
    changes = []
    for role in roles:
        old, new = before.files(role), [file for file_role, file in inputs if file_role == role]
        if not new:
            changes.append(f"{role} missing")
        elif not old:
            changes.append(f"{role} added")
        elif len(old) != len(new) or not all(map(_has_same_content, old, new)):
            changes.append(f"{role} changed")
    return changes


def rewritten_roles(before: ResultOutcome, inputs: Inputs) -> list[Role]:
    """Return the roles of the files that were written again since they were scored, even with the same content."""
    stamps = {(stored.role, stored.name): stored.stamp for stored in before.inputs}
    return list(dict.fromkeys(role for role, file in inputs if stamps.get((role, file.name)) != file.stamp))


def with_current_stamps(before: ResultOutcome, inputs: Inputs) -> tuple[Input, ...]:
    """Return the stored inputs of an unchanged result, with the paths and stamps that its files have now.

    As the result is unchanged, `inputs` has the same files in the same order, for the roles that it includes.
    """
    compared_roles = {role for role, _ in inputs}
    files_in_order = (file for _, file in inputs)
    stamped = []
    for old in before.inputs:
        if old.role in compared_roles:
            file = next(files_in_order)
            if (str(file), file.stamp) != (old.file, old.stamp):
                old = old.replace(file=str(file), stamp=file.stamp)
        stamped.append(old)
    return tuple(stamped)


def is_still_refused(before: ResultOutcome, discovered: DiscoveredResult, result: ResultFiles) -> bool:
    """Return whether the result was refused last time, and nothing that could change that has changed."""
    return bool(before.refused_inputs) and before.refused_inputs == listing_hash(discovered, result)


def listing_hash(discovered: DiscoveredResult, result: ResultFiles) -> str:
    """Return a hash of the versions of the result's files, and of all else that could make a refused result pass.

    While the hash stays the same, a refused result need not be tried again.
    """
    files = [(str(file), file.size, file.stamp) for _, file in result.inputs()]
    versions = __version__, discovered.benchmark.protocol_of(result)
    key = (*versions, discovered.run_name, result.name, discovered.run_decoding, result.images_digest, files)
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def _has_same_content(old: Input, file: File) -> bool:
    """Return whether a file has the content that was scored. It is read only if its stamp (times or ETag) changed.

    Of a harness's metrics file (`published`), only the start and the end are hashed, since its scores are at one end.
    """
    if (old.name, old.size) != (file.name, file.size):
        return False
    return old.stamp == file.stamp or old.sha256 == file.sha256(of_ends=old.role == "published")
