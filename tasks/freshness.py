"""Whether a stored score still holds. For an unchanged result that takes only the listings already made."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from vlm_rescore.core.outcomes import Input, ResultOutcome, Role
from vlm_rescore.core.version import __version__
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File
from vlm_rescore.tasks.discovered import DiscoveredResult

Inputs = Sequence[tuple[Role, File]]


def changed_inputs(before: ResultOutcome, inputs: Inputs, roles: Iterable[Role]) -> list[str]:
    """What has become of each of `roles` whose files are not those that were scored."""
    changes = []
    for role in roles:
        old, new = before.files(role), [file for its_role, file in inputs if its_role == role]
        if not old:
            changes.append(f"{role} added" if new else f"{role} missing")
        elif not new:
            changes.append(f"{role} missing")
        elif len(old) != len(new) or not all(map(_is_same, old, new)):
            changes.append(f"{role} changed")
    return changes


def rewritten(before: ResultOutcome, inputs: Inputs) -> list[Role]:
    """The roles of the files that were written again, whatever they hold now."""
    stamps = {(stored.role, stored.name): stored.stamp for stored in before.inputs}
    return list(dict.fromkeys(role for role, file in inputs if stamps.get((role, file.name)) != file.stamp))


def restamped(before: ResultOutcome, inputs: Inputs) -> tuple[Input, ...]:
    """`before`'s inputs, with the paths and times that the same files have now."""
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


def is_still_refused(before: ResultOutcome, found: DiscoveredResult, result: ResultFiles) -> bool:
    return bool(before.refused_inputs) and before.refused_inputs == listing_hash(found, result)


def listing_hash(found: DiscoveredResult, result: ResultFiles) -> str:
    """It changes with anything that might make a refused result pass."""
    files = [(str(file), file.size, file.stamp) for _, file in result.inputs()]
    code = __version__, found.benchmark.protocol_of(result)
    what = (*code, found.run_name, result.name, found.run_decoding, result.images_digest, files)
    return hashlib.sha256(ascii(what).encode()).hexdigest()[:16]


def _is_same(old: Input, file: File) -> bool:
    """A file that was only touched or copied is read once more, and found to be the same."""
    if (old.name, old.size) != (file.name, file.size):
        return False
    return old.stamp == file.stamp or old.sha256 == file.sha256(of_ends=old.role == "published")
