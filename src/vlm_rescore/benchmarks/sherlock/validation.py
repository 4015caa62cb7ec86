"""Pack a submission for the Sherlock leaderboard, and find what it would reject."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vlm_rescore.benchmarks.sherlock import keys, predictions
from vlm_rescore.benchmarks.submissions import Members, Packing
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.archives import open_zip
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.npy import decode_npy
from vlm_rescore.storage.tree import Tree

_FOLDERS = {"test": "test_set_predictions", "val": "validation_set_predictions"}
_SIDES = "1000 989 996 1004 982 989 996 991 988 992 992 1000 997 990 988 987 998 983 996 983 985 992 998"
LENGTHS = {"comparison.npy": 4_719, "localization.npy": 2_365_256} | {
    f"retrieval_{split}.npy": int(side) ** 2 for split, side in enumerate(_SIDES.split())
}
"""The number of scores in each file of the test set."""


class _Split(NamedTuple):
    """The split that a submission is for."""

    name: str
    instance_ids: Mapping[str, File]
    """The file of instance ids for each task, by the name of the task's file in the zip."""


def faults(file: File, truth: Location | None) -> list[str]:
    """Return every fault of a zip file."""
    with open_zip(file) as archive:
        split = _choose_split([*archive.members, file.name], truth)
        return [*_zip_name_faults(file.name, split), *_archive_faults(archive, split)]


def packing(folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
    """Return the files to put into the submission's zip for a folder of predictions, and any faults in them.

    `truth` is the folder of the leaderboard's files, which gives the order of each task's instances.
    """
    tree = Tree()
    # `folder` may also be the parent of one folder with the leaderboard's name, such as test_set_predictions.
    subfolders = [name for name in _FOLDERS.values() if name in tree[folder].folders]
    listing = tree[folder / subfolders[0] if len(subfolders) == 1 else folder]
    # The split, val or test, decides the name of the folder inside the zip.
    split = _choose_split([listing.at.name, zip_name or ""], truth)
    files = listing.matching(predictions.TASK_FILE)
    members = {}
    for file in files:
        name = f"{file.stem}.npy"
        members[f"{_FOLDERS[split.name]}/{name}"] = partial(_as_npy, file, split.instance_ids.get(name))
    submission = Packing(members)
    duplicated = [task for task, times in Counter(file.stem for file in files).items() if times > 1]
    submission.faults += [f"there are both {task}.json and {task}.npy: keep one" for task in duplicated]
    if zip_name:
        submission.faults += _zip_name_faults(zip_name, split)
    submission.faults += _archive_faults(submission, split)
    if others := sorted(listing.files.keys() - {zip_name, *(file.name for file in files)}):
        submission.warnings.append(f"Left out: {abbreviate(others, 8)}")
    return submission


def _choose_split(names: Sequence[str], truth: Location | None) -> _Split:
    """Return the split that a submission is for, with its files of instance ids from the ground truth `truth`.

    It is the first split that the paths `names` mention, or else the only one in `truth`, or else the test set. Only
    the test set can be checked without instance ids.
    """
    files_by_split = keys.files_by_split(truth, Tree()) if truth else {}
    has_one_split = len(files_by_split) == 1 and files_by_split.keys() <= _FOLDERS.keys()
    default = next(iter(files_by_split)) if has_one_split else "test"
    name = next(filter(None, map(keys.split_named, names)), default)
    ids = {}
    for file in files_by_split.get(name, ()):
        if file.stem.endswith("_instance_ids"):
            task = file.stem.removeprefix(f"{name}_").removesuffix("_instance_ids")
            ids[f"{task}.npy"] = file
    if name != "test" and not ids:
        raise UsageError("For the validation set, give --truth: the folder with val_<task>/*_instance_ids.json.")
    return _Split(name, ids)


def _as_npy(file: File, ids_file: File | None) -> bytes:
    """Return a task's scores as a `.npy` file with one flat array of floats. No score is changed."""
    if file.name.endswith(".npy"):
        scores = np.atleast_1d(decode_npy(file.read(), file).squeeze())
        fits_float32 = np.can_cast(scores.dtype, np.float32)  # The leaderboard takes only float32 and float64.
        scores = scores.astype(np.float32 if fits_float32 else np.float64)
    elif ids_file:
        scores = predictions.in_order(file.read(), file, ids_file)
    else:
        detail = f"{file.name} must be put in the order of its instance ids. Give their folder as --truth"
        raise Refusal(Cause.NO_INSTANCE_IDS, file, detail, "")
    stream = io.BytesIO()
    np.save(stream, scores)
    return stream.getvalue()


def _zip_name_faults(name: str, split: _Split) -> Iterator[str]:
    """Yield a fault if the zip's name is not the one that the leaderboard requires."""
    expected = f"{_FOLDERS[split.name]}.zip"
    is_for_test_set = split.name == "test" or keys.split_named(name) == "test"
    if name != expected and is_for_test_set:  # Only the test set has a leaderboard.
        yield _misnamed("the zip", name, expected)


def _archive_faults(archive: Members, split: _Split) -> Iterator[str]:
    """Yield the faults of the zip's folder name, of its list of files, and of each file."""
    expected = _FOLDERS[split.name]
    for folder in sorted({name.rpartition("/")[0] for name in archive.members} - {expected}):
        yield _misnamed("the folder of its files", folder or "(none)", expected)
    # The number of scores in each file of the test set is known even without its instance ids.
    known_lengths = LENGTHS if split.name == "test" else {}
    file_names = {name.rpartition("/")[2] for name in archive.members}
    yield from _missing_file_faults(file_names, task_files={**known_lengths, **split.instance_ids}.keys())
    for name in sorted(archive.members):
        task = name.rpartition("/")[2]
        ids_file = split.instance_ids.get(task)
        length = len(read_json(ids_file, list[str])) if ids_file else known_lengths.get(task)
        yield from (f"{name}: {fault}" for fault in _member_faults(archive, name, length))


def _missing_file_faults(present: Collection[str], task_files: Collection[str]) -> Iterator[str]:
    """Yield a fault if the comparison file is not `present`, or if only some of the retrieval `task_files` are."""
    if "comparison.npy" not in present:
        yield "comparison.npy is missing, and is required"
    retrieval = [name for name in task_files if name.startswith("retrieval")]
    absent = [name for name in retrieval if name not in present]
    if 0 < len(absent) < len(retrieval):
        hint = " (the leaderboard's README wrongly says 22)" if absent == ["retrieval_22.npy"] else ""
        listed = abbreviate(absent, 23)  # The test set has 23 retrieval splits, so none is left out.
        yield f"retrieval counts only with all {len(retrieval)} splits{hint}; missing: {listed}"


def _misnamed(what: str, name: str, expected: str) -> str:
    """Return the fault for a zip or a folder with the wrong name."""
    hint = " (the leaderboard's README wrongly says test_set_submission)" if "submission" in name else ""
    return f"{what} is named {name}, and must be {expected}{hint}"


def _member_faults(archive: Members, name: str, length: int | None) -> Iterator[str]:
    """Yield the faults of one file of scores, which should have `length` of them. None means that this is unknown."""
    is_task_file = name.rpartition("/")[2] in LENGTHS
    if not length and is_task_file:
        yield "--truth has no instance ids for it"
        return
    if not length:
        yield "the leaderboard reads no such file (only comparison.npy, localization.npy, retrieval_<0..22>.npy)"
        return
    try:
        scores = decode_npy(archive.read(name), name)
    except Refusal as refusal:
        yield f"{refusal.cause}: {refusal.detail}"
        return
    if scores.dtype.kind != "f" or scores.dtype.itemsize not in (4, 8):
        yield f"the type is {scores.dtype}, and must be float32 or float64"
    if scores.shape != (length,):
        yield f"the shape is {scores.shape}, and must be of length {length:,}"
    if bad := np.count_nonzero(~np.isfinite(scores)):
        yield f"{bad:,} scores are NaN or infinite"
