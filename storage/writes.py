"""The only code that changes a file system. A reader sees the old file or the new one, never a part. No locks."""

from __future__ import annotations

import contextlib
import os
import secrets

from vlm_rescore.errors import Failure, NotFound
from vlm_rescore.storage.location import GIVE_ACCESS, Location

TEMPORARY = ".vlm-rescore-tmp"


def write(target: Location, data: bytes, *, replace: bool = True) -> bool:
    """Put `data` at `target`. Without `replace`, a file that is there stays, and the answer is False."""
    try:
        return target.attempt("write", lambda: _write(target, data, replace))
    except NotFound:
        # Another batch took our temporary file for a leftover. That is what lets it clear leftovers with no lock.
        return target.attempt("write", lambda: _write(target, data, replace))


def _write(target: Location, data: bytes, replace: bool) -> bool:
    fs = target.fs
    if fs.async_impl:  # an object store, where an object appears whole or not at all
        try:
            fs.pipe_file(target.path, data, mode="overwrite" if replace else "create")
        except FileExistsError:
            return False
        return True
    temporary = (target.parent / f".{secrets.token_hex(8)}{TEMPORARY}").path
    try:
        with fs.open(temporary, "wb") as stream:
            stream.write(data)
            if target.is_local:
                stream.flush()
                os.fsync(stream.fileno())  # a full disk may show only here, and must show before the rename
        if not replace:
            if target.is_local:
                with contextlib.suppress(OSError):  # the name is taken, or there are no hard links here
                    fs.link(temporary, target.path)
                    return True
            if fs.lexists(target.path):
                return False
        # fsspec's local move falls back to a copy, which is not atomic.
        (os.replace if target.is_local else fs.mv)(temporary, target.path)
        return True
    finally:
        with contextlib.suppress(OSError):
            fs.rm_file(temporary)


def make_folder(folder: Location) -> None:
    if not folder.fs.async_impl:  # object stores have no folders, and s3fs would create a bucket
        folder.attempt("create", lambda: folder.fs.makedirs(folder.path, exist_ok=True))


def check_writable(target: Location) -> None:
    """Raise now what writing `target` would, as far as that can be known without trying."""
    if target.is_local and not os.access(target.parent.path, os.W_OK | os.X_OK):
        raise Failure("permission denied", target.parent, f"cannot write {target.name} in this folder", GIVE_ACCESS)


def remove(target: Location) -> None:
    with contextlib.suppress(NotFound):
        target.attempt("remove", lambda: target.fs.rm_file(target.path))
