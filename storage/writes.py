"""The only code that changes a file system. Writes are atomic, so a reader never sees part of a file."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from http import HTTPStatus

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, NotFound
from vlm_rescore.storage.location import Location

TEMPORARY_SUFFIX = ".vlm-rescore-tmp"


def write(target: Location, data: bytes | memoryview, *, replace: bool = True, like: Location | None = None) -> bool:
    """Write `data` to `target` atomically, and return whether it was written.

    Without `replace`, an existing file is left as it is. The new file takes the group and permissions of `like`, or
    else those of the file that it replaces, or else the umask's.
    """
    try:
        return target.retrying("write", lambda: _write(target, data, replace, like or target))
    except NotFound:
        # Batches remove old temporary files without a lock, so another one may have removed ours.
        return target.retrying("write", lambda: _write(target, data, replace, like or target))


def _write(target: Location, data: bytes | memoryview, replace: bool, like: Location) -> bool:
    """Write a temporary file with the permissions of `like`, and move it to `target`. Return whether it was written.

    Without `replace`, an existing file is left as it is.
    """
    fs = target.fs
    if fs.async_impl:  # Only object stores have an asynchronous implementation.
        return _put_object(target, bytes(data), replace)
    temporary = (target.parent / f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}").path
    try:
        if target.is_local:
            with open(temporary, "wb") as stream:
                _copy_permissions(like, temporary, mask=0o666)
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())  # A full disk may show only here, and must show before the move.
        else:
            with fs.open(temporary, "wb") as stream:
                stream.write(data)
        if not replace:
            if target.is_local:
                # A hard link is made only if the name is free. Some file systems have no hard links.
                with contextlib.suppress(OSError):
                    os.link(temporary, target.path)
                    return True
            if fs.lexists(target.path):
                return False
        # fsspec's local move falls back to a copy, which is not atomic.
        move = os.replace if target.is_local else fs.mv
        move(temporary, target.path)
        return True
    finally:
        with contextlib.suppress(OSError):
            fs.rm_file(temporary)


def _put_object(target: Location, data: bytes, replace: bool) -> bool:
    """Make one attempt at `write` in an object store, where an object appears whole or not at all."""
    try:
        target.fs.pipe_file(target.path, data, mode="overwrite" if replace else "create")
    except FileExistsError:
        return False
    except OSError as error:
        response = getattr(error.__cause__, "response", None) or {}
        status = None if replace else response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status == HTTPStatus.PRECONDITION_FAILED:  # The object exists. s3fs recognizes only Amazon's message.
            return False
        if status == HTTPStatus.CONFLICT:  # Another write is under way and may yet fail, so this one is retried.
            raise OSError(errno.EBUSY, error.strerror) from None
        if status == HTTPStatus.NOT_IMPLEMENTED:  # This provider has no exclusive write, so we look first.
            return not target.as_file() and _put_object(target, data, replace=True)
        raise
    return True


def _copy_permissions(source: Location, path: str, mask: int) -> None:
    """Give `path` the group of `source`, and those of its permission bits that are set in `mask`."""
    with contextlib.suppress(OSError):  # The source is absent, or this file system has no permissions.
        source_status = os.stat(source.path)
        with contextlib.suppress(PermissionError):  # This account is not in that group.
            os.chown(path, -1, source_status.st_gid)
        os.chmod(path, stat.S_IMODE(source_status.st_mode) & mask)


def make_folder(folder: Location) -> None:
    """Create a folder and its parents, unless it exists."""
    if not folder.fs.async_impl:  # Object stores have no folders, and s3fs would create a bucket.
        folder.retrying("create", lambda: folder.fs.makedirs(folder.path, exist_ok=True))


def write_below(top: Location, path: str, data: bytes) -> None:
    """Write a file at `path` inside `top`. The file and any new folders get the permissions of `top`."""
    target = top / path
    folders_below_top = target.parent.ancestors()[: path.count("/")]
    for folder in reversed(folders_below_top):
        is_in_object_store = folder.fs.async_impl  # Object stores have no folders.
        if not is_in_object_store and not folder.is_folder():
            make_folder(folder)
            if folder.is_local:
                _copy_permissions(top, folder.path, mask=0o7777)
    write(target, data, like=top)


def check_writable(target: Location) -> None:
    """Raise a failure if `target` is in a local folder that this account may not write in. Others are not checked."""
    if target.is_local and not os.access(target.parent.path, os.W_OK | os.X_OK):
        remedy = "Give this account access to the folder, or use --store-only to write scores only in the store."
        raise Failure(Cause.PERMISSION_DENIED, target.parent, f"cannot write {target.name} in this folder", remedy)


def remove(target: Location) -> None:
    """Remove a file, if it exists."""
    with contextlib.suppress(NotFound):
        target.retrying("remove", lambda: target.fs.rm_file(target.path))
