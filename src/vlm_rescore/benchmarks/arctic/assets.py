"""Read the licensed files that scoring needs from ARCTIC's `data` folder: MANO, the object meshes and the splits."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np

from vlm_rescore.benchmarks.arctic.geometry import Hand, Shape
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

SPLITS = "arctic_data/data/splits_json"
_META = "arctic_data/data/meta"
_REMEDY = "Lay out ARCTIC's data folder there, with MANO converted to .npz (docs/arctic.md)."
_MANO_SHAPES = {
    "v_template": (778, 3),
    "shapedirs": (778, 3, 10),
    "posedirs": (778, 3, 135),
    "J_regressor": (16, 778),
    "weights": (778, 16),
    "kintree_table": (2, 16),
    "hands_mean": (45,),
}


class _Meta(msgspec.Struct):
    """The part of an entry of `object_meta.json` that we use."""

    diameter: float


def find(place: Location, tree: Tree) -> tuple[File, ...]:
    """Return the files that scoring needs from ARCTIC's data folder `place`, starting with the two hand models."""
    hands = tree[place / "body_models/mano"].pick("MANO_LEFT.npz", "MANO_RIGHT.npz")
    if len(hands) < 2:
        raise Skipped(Cause.NO_TRUTH, place / "body_models/mano", "MANO_LEFT.npz or MANO_RIGHT.npz is missing", _REMEDY)
    templates = tree[place / f"{_META}/object_vtemplates"]
    objects = [file for name in templates.folders for file in tree[templates.at / name].pick("mesh.obj", "parts.json")]
    splits = tree[place / SPLITS].pick("protocol_p1.json", "protocol_p2.json")
    return (*hands, *tree[place / _META].pick("object_meta.json"), *splits, *objects)


def read_splits(file: File) -> dict[str, list[str]]:
    """Return the takes of each split in a protocol file. A take is one recording, seen from several views."""
    return read_json(file, Annotated[dict[str, list[str]], msgspec.Meta(min_length=1)])  # type: ignore[arg-type]


class Assets:
    """Reads the files that `find` returned, on demand."""

    def __init__(self, files: Sequence[File]) -> None:
        self._root = files[0].parent.parent.parent
        self._files = {file.below(self._root): file for file in files}

    def _file(self, path: str) -> File:
        """Return the file at `path` below ARCTIC's data folder, or skip the result if it is missing."""
        if path not in self._files:
            raise Skipped(Cause.NO_TRUTH, self._root / path, "there is no such file", _REMEDY)
        return self._files[path]

    def splits(self, protocol: str) -> dict[str, list[str]]:
        """Return the takes of each split of the protocol `p1` or `p2`."""
        return read_splits(self._file(f"{SPLITS}/protocol_{protocol}.json"))

    @cached_property
    def hands(self) -> dict[str, Hand]:
        """Return the MANO models under the keys `r` and `l`."""
        return {
            side[0].lower(): _read_hand(self._file(f"body_models/mano/MANO_{side}.npz")) for side in ("RIGHT", "LEFT")
        }

    def shape(self, name: str) -> Shape:
        """Return an object's mesh in metres, with its two parts and its diameter."""
        mesh, parts = (self._file(f"{_META}/object_vtemplates/{name}/{file}") for file in ("mesh.obj", "parts.json"))
        meta = read_json(self._file(f"{_META}/object_meta.json"), dict[str, _Meta])
        bottom = np.array(read_json(parts, list[bool]))
        try:
            # Read directly, because mesh libraries merge and reorder vertices, and parts.json goes by their order.
            lines = [line.split() for line in mesh.read().decode("utf-8-sig").splitlines()]
            millimetres = np.array([line[1:4] for line in lines if line[:1] == ["v"]], dtype=float)
        except ValueError as error:
            raise Refusal(Cause.UNEXPECTED_CONTENT, mesh, str(error), _REMEDY) from None
        if millimetres.shape != (len(bottom), 3) or not bottom.any() or name not in meta:
            detail = f"its {len(millimetres):,} vertices do not fit parts.json, or object_meta.json lacks {name}"
            raise Refusal(Cause.UNEXPECTED_CONTENT, mesh, detail, _REMEDY)
        return Shape(millimetres / 1000, bottom, meta[name].diameter)


def _read_hand(file: File) -> Hand:
    """Read a MANO hand model from an `.npz` file."""
    try:
        saved = np.load(io.BytesIO(file.read()), allow_pickle=False)
        arrays = {key: saved[key].astype(float).reshape(shape) for key, shape in _MANO_SHAPES.items()}
    except (KeyError, ValueError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise Refusal(Cause.UNEXPECTED_CONTENT, file, f"not a converted MANO model: {error}", _REMEDY) from None
    # The table's first row gives each joint's parent. Joint 0, the wrist, has none.
    parents = arrays.pop("kintree_table")[0, 1:].astype(int).tolist()
    return Hand(parents=parents, joint_regressor=arrays.pop("J_regressor"), **arrays)
