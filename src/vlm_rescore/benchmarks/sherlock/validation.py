"""What the Sherlock leaderboard takes, and what it would reject."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
"""Those of the test set."""


class _Split(NamedTuple):
    name: str
    instance_ids: Mapping[str, File]
    """By the name of the task's file in the zip."""


def faults(file: File, truth: Location | None) -> list[str]:
    with open_zip(file) as archive:
        split = _split([*archive.members, file.name], truth)
        return [*_in_name(file.name, split), *_in_members(archive, split)]


def packing(folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
    tree = Tree()
    inside = [name for name in _FOLDERS.values() if name in tree[folder].folders]
    there = tree[folder / inside[0] if len(inside) == 1 else folder]
    split = _split([there.at.name, zip_name or ""], truth)
    files = there.matching(predictions.PART)
    made = Packing(
        {
            f"{_FOLDERS[split.name]}/{file.stem}.npy": partial(
                _as_npy, file, split.instance_ids.get(f"{file.stem}.npy")
            )
            for file in files
        }
    )
    twice = [task for task, times in Counter(file.stem for file in files).items() if times > 1]
    made.faults += [f"there are both {task}.json and {task}.npy: keep one" for task in twice]
    if zip_name:
        made.faults += _in_name(zip_name, split)
    made.faults += _in_members(made, split)
    if others := sorted(there.files.keys() - {zip_name, *(file.name for file in files)}):
        made.warnings.append(f"Left out: {abbreviate(others, 8)}")
    return made


def _split(names: Sequence[str], truth: Location | None) -> _Split:
    """The split that the first of `names` names, else the only one in the truth, else the test set."""
    known = keys.files_by_split(truth, Tree()) if truth else {}
    only = next(iter(known)) if len(known) == 1 and known.keys() <= _FOLDERS.keys() else "test"
    name = next(filter(None, map(keys.split_named, names)), only)
    ids = {
        f"{file.stem.removeprefix(f'{name}_').removesuffix('_instance_ids')}.npy": file
        for file in known.get(name, ())
        if file.stem.endswith("_instance_ids")
    }
    if name != "test" and not ids:
        raise UsageError("For the validation set, give --truth: the folder with val_<task>/*_instance_ids.json.")
    return _Split(name, ids)


def _as_npy(file: File, ids_file: File | None) -> bytes:
    """One flat array of floats, with no score changed."""
    if file.name.endswith(".npy"):
        scores = np.atleast_1d(decode_npy(file.read(), file).squeeze())
        scores = scores.astype(np.float32 if np.can_cast(scores.dtype, np.float32) else np.float64)
    elif ids_file:
        scores = predictions.in_order(file.read(), file, ids_file)
    else:
        detail = f"{file.name} is put in the order of its instance ids. Give their folder as --truth"
        raise Refusal(Cause.NO_INSTANCE_IDS, file, detail, "")
    stream = io.BytesIO()
    np.save(stream, scores)
    return stream.getvalue()


def _in_name(name: str, split: _Split) -> Iterator[str]:
    right = f"{_FOLDERS[split.name]}.zip"
    if name != right and "test" in (split.name, keys.split_named(name)):  # only the test set has a leaderboard
        yield _misnamed("the zip", name, right)


def _in_members(archive: Members, split: _Split) -> Iterator[str]:
    right = _FOLDERS[split.name]
    for folder in sorted({name.rpartition("/")[0] for name in archive.members} - {right}):
        yield _misnamed("the folder of its files", folder or "(none)", right)
    names = {name.rpartition("/")[2] for name in archive.members}
    built_in = LENGTHS if split.name == "test" else {}
    if "comparison.npy" not in names:
        yield "comparison.npy is missing, and is required"
    retrieval = [name for name in {**built_in, **split.instance_ids} if name.startswith("retrieval")]
    absent = [name for name in retrieval if name not in names]
    if 0 < len(absent) < len(retrieval):
        hint = " (the leaderboard's README wrongly says 22)" if absent == ["retrieval_22.npy"] else ""
        yield f"retrieval counts only with all {len(retrieval)} splits{hint}; missing: {abbreviate(absent, 23)}"
    for name in sorted(archive.members):
        task = name.rpartition("/")[2]
        ids_file = split.instance_ids.get(task)
        length = len(read_json(ids_file, list[str])) if ids_file else built_in.get(task)
        yield from (f"{name}: {fault}" for fault in _in_member(archive, name, length))


def _misnamed(what: str, name: str, right: str) -> str:
    hint = " (the leaderboard's README wrongly says test_set_submission)" if "submission" in name else ""
    return f"{what} is named {name}, and must be {right}{hint}"


def _in_member(archive: Members, name: str, length: int | None) -> Iterator[str]:
    if not length and name.rpartition("/")[2] in LENGTHS:
        yield "--truth has no instance ids for it"
        return
    if not length:
        yield "not a file that the leaderboard reads (comparison.npy, localization.npy, retrieval_<0..22>.npy)"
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
