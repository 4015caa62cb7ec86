"""What the Sherlock leaderboard would reject in a test-set submission."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from vlm_rescore.errors import Refusal, some
from vlm_rescore.storage.formats import Archive, decode_npy, open_zip
from vlm_rescore.storage.location import File

FOLDER = "test_set_predictions"
_SIDES = "1000 989 996 1004 982 989 996 991 988 992 992 1000 997 990 988 987 998 983 996 983 985 992 998"
RETRIEVAL = {f"retrieval_{split}.npy": int(side) ** 2 for split, side in enumerate(_SIDES.split())}
LENGTHS = {"comparison.npy": 4_719, "localization.npy": 2_365_256} | RETRIEVAL


def faults(file: File) -> list[str]:
    found = [] if file.name == f"{FOLDER}.zip" else [_misnamed("the zip", file.name, f"{FOLDER}.zip")]
    with open_zip(file) as archive:
        folders = sorted({name.rpartition("/")[0] for name in archive.members} - {FOLDER})
        found += [_misnamed("the folder of its files", folder or "(none)", FOLDER) for folder in folders]
        names = {name.rpartition("/")[2] for name in archive.members}
        if "comparison.npy" not in names:
            found.append("comparison.npy is missing, and is required")
        if 0 < len(absent := [name for name in RETRIEVAL if name not in names]) < len(RETRIEVAL):
            hint = " (the leaderboard's README wrongly says 22)" if absent == ["retrieval_22.npy"] else ""
            found.append(f"retrieval counts only with all 23 splits{hint}; missing: {some(absent, 23)}")
        return found + [f"{name}: {fault}" for name in sorted(archive.members) for fault in _in_member(archive, name)]


def _misnamed(what: str, name: str, right: str) -> str:
    hint = " (the leaderboard's README wrongly says test_set_submission)" if "submission" in name else ""
    return f"{what} is named {name}, and must be {right}{hint}"


def _in_member(archive: Archive, name: str) -> Iterator[str]:
    if not (length := LENGTHS.get(name.rpartition("/")[2])):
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
