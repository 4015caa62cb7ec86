"""fsspec's local file system, with cheaper listings, lookups and reads.

A batch makes several of these calls for each result. fsspec's general versions take far longer than the system calls.
Paths must be absolute, as those of a `Location` are.
"""

from __future__ import annotations

import os
import stat
from typing import Any

from fsspec.implementations.local import LocalFileSystem


class LocalDisk(LocalFileSystem):  # type: ignore[misc]
    """The file system of every path that is not a URL."""

    def ls(self, path: str, detail: bool = True) -> list[dict[str, Any]]:
        """List a folder without looking up its subfolders, since on Lustre each lookup is a round trip."""
        listing: list[dict[str, Any]] = []
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_symlink():
                    listing.append({"name": entry.path, "type": "link"})
                elif entry.is_file():
                    try:
                        listing.append(_file_info(entry.path, entry.stat()))
                    except FileNotFoundError:  # It was removed after the folder was read.
                        continue
                else:
                    listing.append({"name": entry.path, "type": "directory" if entry.is_dir() else "other"})
        return listing

    def info(self, path: str) -> dict[str, Any]:
        """Describe what is at `path`, following symlinks."""
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return _file_info(path, status)
        return {"name": path, "type": "directory" if stat.S_ISDIR(status.st_mode) else "other"}

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return the bytes of a file from offset `start` up to `end`. By default, that is the whole file."""
        with open(path, "rb") as stream:
            if start:
                stream.seek(start)
            return stream.read(-1 if end is None else end - (start or 0))


def _file_info(path: str, status: os.stat_result) -> dict[str, Any]:
    """Describe a regular file with the keys that fsspec uses."""
    created = getattr(status, "st_birthtime", status.st_ctime)  # as in fsspec, so that a file's stamps agree
    return {"name": path, "type": "file", "size": status.st_size, "mtime": status.st_mtime, "created": created}
