"""Read one sequence's `.pt` files as checked arrays. This is the only module that imports torch."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

SEQUENCE = re.compile(r"(s\d+)_(.+)_(\d+)")
VIEWS = {"p1": range(1, 9), "p2": range(1)}
HAND_VERTICES = 778
IMAGES, OBJECTS = "meta_info.imgname", "meta_info.query_names"
Shape = tuple[int | None, ...]
"""An array's shape without its first axis, which is the frames. None allows any size."""


def _pose_shapes(source: str, pose: Shape) -> dict[str, Shape]:
    """Return the per-frame shape of each MANO hand array and object array, by its key in ARCTIC's files.

    `source` is `targets` or `pred`, and `pose` is the shape of one hand's joint rotations.
    """
    hand: dict[str, Shape] = {"beta": (10,), "cam_t": (3,), "pose": pose}
    hands = {f"{source}.mano.{part}.{side}": shape for part, shape in hand.items() for side in "lr"}
    return hands | {f"{source}.object.cam_t": (3,), f"{source}.object.rot": (3,), f"{source}.object.radian": ()}


TARGETS = _pose_shapes("targets", (48,)) | {f"targets.{which}_valid": () for which in ("is", "left", "right")}
PREDICTED: dict[str, dict[str, Shape]] = {
    "pose": _pose_shapes("pred", (16, 3, 3)),
    "field": {
        f"pred.dist.{direction}": (None if direction[0] == "o" else HAND_VERTICES,)
        for direction in ("ro", "lo", "or", "ol")
    },
}
NEEDED = {IMAGES, OBJECTS, *TARGETS, *PREDICTED["pose"], *PREDICTED["field"]}
_REMEDY = "Extract the predictions again with ARCTIC's extraction script."


@dataclass(frozen=True)
class Sequence:
    """One view of one recording, with its predictions and its ground truth."""

    at: Location
    tasks: list[str]
    object_name: str
    length: int
    arrays: Mapping[str, Floats]


def files_by_sequence(folder: Folder, tree: Tree) -> dict[str, dict[str, File]]:
    """Return, for each sequence of an `eval` folder, the `.pt` files that we read, by their names without `.pt`."""
    by_sequence: dict[str, dict[str, File]] = {}
    for name in filter(SEQUENCE.fullmatch, folder.folders):
        by_sequence[name] = {}
        for part in ("meta_info", "preds", "targets"):
            files = tree[folder.at / f"{name}/{part}"].ending(".pt")
            by_sequence[name] |= {file.stem: file for file in files if file.stem in NEEDED}
    return by_sequence


def tasks_in(keys: Collection[str]) -> list[str]:
    """Return the tasks that these keys have predictions for. A sequence with only image features has none."""
    return [task for task, predicted in PREDICTED.items() if not predicted.keys().isdisjoint(keys)]


def has_targets(keys: Collection[str]) -> bool:
    """Return whether these keys include any ground truth."""
    return not TARGETS.keys().isdisjoint(keys)


def protocol_of(sequence: str) -> str:
    """Return `p2` for a sequence of the egocentric camera, which is view 0, and `p1` for any other."""
    return "p2" if sequence.endswith("_0") else "p1"


def take_of(sequence: str) -> str:
    """Return a sequence's recording as the protocol files name it: `s01/box_use_01` for `s01_box_use_01_0`."""
    return sequence.rpartition("_")[0].replace("_", "/", 1)


def encode_pt(value: Floats | list[str]) -> bytes:
    """Return a `.pt` file that holds a list of strings or a 32-bit tensor."""
    import torch

    stream = io.BytesIO()
    torch.save(value if isinstance(value, list) else torch.tensor(value, dtype=torch.float32), stream)
    return stream.getvalue()


def decode_pt(data: bytes, source: object) -> Floats | list[str]:
    """Return the tensor, as 64-bit floats, or the list of strings in a `.pt` file.

    Anything else is refused, and no code in the file is run.
    """
    try:
        import torch
    except ImportError:
        raise Skipped(
            Cause.MISSING_EXTRA, source, "reading .pt files needs torch", "Install the `arctic` extra."
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        if isinstance(value, torch.Tensor):
            return value.detach().double().numpy()
    except Exception:  # torch's own messages are not shown, since they advise turning the protection off.
        detail = "it is damaged, or holds objects other than tensors and strings; nothing in it was run"
        raise Refusal(Cause.UNSAFE_PT, source, detail, _REMEDY) from None
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return list(value)
    detail = f"it holds a {type(value).__name__}, not a tensor or a list of strings"
    raise Refusal(Cause.UNSAFE_PT, source, detail, _REMEDY)


def array_faults(value: Floats | list[str], shape: Shape, frames: int | None) -> Iterator[str]:
    """Yield what is wrong with the first `frames` frames of an array. The last batch's padding may follow them."""
    if isinstance(value, list):
        yield "it holds strings, not a tensor"
        return
    if not _has_shape(value, shape):
        wanted = ", ".join(["n", *(str(size or "vertices") for size in shape)])
        yield f"its shape is {value.shape}, and must be ({wanted})"
        return
    if frames and len(value) < frames:
        yield f"it has {len(value):,} frames, but {IMAGES} lists {frames:,}"
    value = value[:frames]
    if bad := np.count_nonzero(~np.isfinite(value)):
        yield f"{bad:,} values are NaN or infinite"
    elif shape[-2:] == (3, 3):  # These are rotation matrices.
        # 16-bit floats leave a valid rotation about 0.001 from orthonormal.
        tolerance = 0.02
        skew = np.abs(value @ value.swapaxes(-1, -2) - np.eye(3)).max(axis=(-1, -2), initial=0)
        if bad := np.count_nonzero((skew > tolerance) | (np.linalg.det(value) <= 0)):
            yield f"{bad:,} of its matrices are not rotations"


def _has_shape(array: Floats, shape: Shape) -> bool:
    """Return whether each frame of an array has this shape."""
    if array.ndim != 1 + len(shape):
        return False
    return all(expected in (None, actual) for expected, actual in zip(shape, array.shape[1:], strict=True))


def read_sequence(at: Location, files: Mapping[str, File], tasks: list[str]) -> Sequence:
    """Read and check the ground truth of a sequence, and its predictions for `tasks`."""

    def read(key: str) -> Floats | list[str]:
        if key not in files:
            raise Refusal(Cause.MISSING_FILE, at, f"it has no {key}.pt", _REMEDY)
        return decode_pt(files[key].read(), files[key])

    images, objects = read(IMAGES), read(OBJECTS)
    if not (isinstance(images, list) and images and isinstance(objects, list) and len(set(objects)) == 1):
        raise Refusal(
            Cause.UNEXPECTED_CONTENT, at, f"{IMAGES} must list images, and {OBJECTS} must name one object", _REMEDY
        )
    shapes, arrays = dict(TARGETS), {}
    for task in tasks:
        shapes |= PREDICTED[task]
    for key, shape in shapes.items():
        value = read(key)
        if fault := next(array_faults(value, shape, len(images)), None):
            raise Refusal(Cause.UNEXPECTED_CONTENT, files[key], fault, _REMEDY)
        arrays[key] = np.asarray(value)[: len(images)]
    return Sequence(at, tasks, objects[0], len(images), arrays)
