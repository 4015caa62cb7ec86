"""Read Sherlock's predicted scores, which are one file for each task in a folder or a zip."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.archives import open_zip
from vlm_rescore.storage.formats import decode_json, read_json
from vlm_rescore.storage.location import File
from vlm_rescore.storage.npy import decode_npy

TASK_FILE = re.compile(r"(comparison|localization|retrieval_\d+)\.(?:npy|json)")
_REMEDY = "Give one finite score for each id of the instance_ids file, in its order."


def parts(files: Sequence[File]) -> Iterator[tuple[str, str, bytes]]:
    """Yield each task's name, the path of its scores, and their bytes."""
    if files[0].name.endswith(".zip"):
        with open_zip(files[0]) as archive:
            for task, name in _file_by_task(list(archive.members), files[0]).items():
                yield task, f"{files[0]}/{name}", archive.read(name)
    else:
        by_name = {file.name: file for file in files}
        for task, name in _file_by_task(list(by_name), files[0].parent).items():
            yield task, str(by_name[name]), by_name[name].read()


def _file_by_task(names: list[str], source: object) -> dict[str, str]:
    """Return the file name of each task, and refuse a folder or zip with no task or with two files for one."""
    by_task: dict[str, str] = {}
    for name in sorted(names):
        if match := TASK_FILE.fullmatch(name.rpartition("/")[2]):
            task = match[1]
            if task in by_task:
                raise Refusal(
                    Cause.AMBIGUOUS_PREDICTIONS, source, f"it has two files for {task}", "Keep one for each task."
                )
            by_task[task] = name
    if not by_task:
        remedy = "Name them comparison.npy, localization.npy and retrieval_<n>.npy."
        raise Refusal(
            Cause.NO_PREDICTIONS, source, f"none of its files is named after a task: {abbreviate(names)}", remedy
        )
    return by_task


def in_order(data: bytes, source: object, ids_file: File) -> Floats:
    """Return the scores of a JSON object in the order of `ids_file`, and refuse missing or unknown ids."""
    score_by_id = decode_json(data, dict[str, float | None], source)
    ids = read_json(ids_file, list[str])
    unknown = sorted(score_by_id.keys() - set(ids))
    missing = sorted(set(ids) - score_by_id.keys())
    if unknown:
        detail = f"these ids are not in {ids_file.name}: {abbreviate(unknown)}"
        if missing:
            detail += f"; and these are missing: {abbreviate(missing)}"
        raise Refusal(Cause.UNKNOWN_IDS, source, detail, _REMEDY)
    if missing:
        raise Refusal(Cause.MISSING_IDS, source, f"it lacks ids of {ids_file.name}: {abbreviate(missing)}", _REMEDY)
    return np.array([score_by_id[instance] for instance in ids], dtype=float)


def scores(source: str, data: bytes, length: int, ids_file: File) -> Floats:
    """Return one finite score for each id of `ids_file`, in its order.

    `data` is the content of the JSON or `.npy` file at `source`, and `length` is the number of ids.
    """
    if source.endswith(".json"):
        values = in_order(data, source, ids_file)
    else:
        values = decode_npy(data, source).astype(float)
        is_vector = max(values.shape, default=1) == values.size  # A single row or column counts too.
        if values.size != length or not is_vector:
            raise Refusal(
                Cause.WRONG_LENGTH, source, f"its shape is {values.shape}; {ids_file.name} has {length:,} ids", _REMEDY
            )
    bad = np.flatnonzero(~np.isfinite(values))
    if bad.size:
        detail = f"{bad.size:,} scores are NaN or infinite, the first at position {bad[0]}"
        raise Refusal(Cause.NAN_SCORES, source, detail, _REMEDY)
    return values.ravel()
