"""Presents rows that a caller has in memory as a file, so that they are read just like a file on a disk."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from fsspec.archive import AbstractArchiveFileSystem

from vlm_rescore.core.errors import BadArgument
from vlm_rescore.storage.location import File, Location

_FOLDER = "<memory>"


class _SingleFileSystem(AbstractArchiveFileSystem):  # type: ignore[misc]
    """A file system that holds one file. fsspec's own memory file system would be shared by the whole process."""

    cachable = False

    def __init__(self, path: str, data: bytes) -> None:
        super().__init__()
        self._data = data
        # fsspec's base class lists files and looks up their sizes in `dir_cache`.
        self.dir_cache = {path: {"name": path, "type": "file", "size": len(data)}}
        self.dir_cache[_FOLDER] = {"name": _FOLDER, "type": "directory", "size": 0}

    def _get_dirs(self) -> None:
        """Do nothing, since the listing is made in `__init__`."""

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        return self._data[start:end]


class _InMemoryFile(File, frozen=True):
    """A file in memory. Its hash is not recorded when it is read, since that would keep every call's rows alive."""

    def as_file(self) -> File:
        return self

    def read(self, limit: int = 0) -> bytes:
        return Location.read(self)


def as_file(rows: object) -> File:
    """Return a JSON file of `rows`, which is a list of dicts or a table of Polars, pandas or Arrow."""
    data = msgspec.json.encode(_as_dicts(rows), enc_hook=_as_json_value)
    path = f"{_FOLDER}/rows.json"
    stamp = secrets.token_hex(8)  # Every such file has the same path, so a random version stamp tells them apart.
    return _InMemoryFile(_SingleFileSystem(path, data), prefix="", path=path, size=len(data), stamp=stamp, modified=0)


def _as_dicts(rows: Any) -> list[Mapping[str, object]]:
    """Convert a table or an iterable of dicts to a list of dicts, and raise an error if it has no rows."""
    if hasattr(rows, "to_dicts"):  # Polars
        rows = rows.to_dicts()
    elif hasattr(rows, "to_pylist"):  # Arrow
        rows = rows.to_pylist()
    elif hasattr(rows, "iloc"):  # pandas, whose missing values are turned into None
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    listed = list(rows) if isinstance(rows, Iterable) else [rows]
    if not listed or not all(isinstance(row, Mapping) for row in listed):
        raise BadArgument(
            "The predictions must be a path, or a list of dicts or a Polars, pandas or Arrow table that is not empty."
        )
    return listed


def _as_json_value(value: Any) -> object:
    """Convert a value that JSON cannot hold. Arrays and tensors become numbers, and others, like images, None."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | os.PathLike):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else None
