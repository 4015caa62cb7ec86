"""The only code that changes a file system. A reader sees the old file or the new one, never a part. No locks."""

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

TEMPORARY = ".vlm-rescore-tmp"


def write(target: Location, data: bytes | memoryview, *, replace: bool = True, like: Location | None = None) -> bool:
    """Put `data` at `target`. Without `replace`, a file that is there stays, and the answer is False.

    The file takes the group and permissions of `like`, else of the file that it replaces, else the umask's.
    """
    try:
        return target.retrying("write", lambda: _write(target, data, replace, like or target))
    except NotFound:
        # Another batch took our temporary file for a leftover. That is what lets it clear leftovers with no lock.
        return target.retrying("write", lambda: _write(target, data, replace, like or target))


def _write(target: Location, data: bytes | memoryview, replace: bool, like: Location) -> bool:
    fs = target.fs
    if fs.async_impl:  # an object store, where an object appears whole or not at all
        return _put_object(target, bytes(data), replace)
    temporary = (target.parent / f".{secrets.token_hex(8)}{TEMPORARY}").path
    try:
        if target.is_local:
            with open(temporary, "wb") as stream:
                _copy_permissions(like, temporary, 0o666)
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())  # a full disk may show only here, and must show before the rename
        else:
            with fs.open(temporary, "wb") as stream:
                stream.write(data)
        if not replace:
            if target.is_local:
                with contextlib.suppress(OSError):  # the name is taken, or there are no hard links here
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
    try:
        target.fs.pipe_file(target.path, data, mode="overwrite" if replace else "create")
    except FileExistsError:
        return False
    except OSError as error:
        response = getattr(error.__cause__, "response", None) or {}
        status = None if replace else response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status == HTTPStatus.PRECONDITION_FAILED:  # s3fs knows it for "exists" only in Amazon's own words
            return False
        if status == HTTPStatus.CONFLICT:  # another write is under way, and may yet fail
            raise OSError(errno.EBUSY, error.strerror) from None
        if status == HTTPStatus.NOT_IMPLEMENTED:  # this provider has no exclusive write, so looking first must do
            return not target.as_file() and _put_object(target, data, replace=True)
        raise
    return True


def _copy_permissions(source: Location, path: str, bits: int) -> None:
    with contextlib.suppress(OSError):  # there is no source, or this file system has no permissions
        wanted = os.stat(source.path)
        with contextlib.suppress(PermissionError):  # we are not in that group
            os.chown(path, -1, wanted.st_gid)
        os.chmod(path, stat.S_IMODE(wanted.st_mode) & bits)


def make_folder(folder: Location) -> None:
    if not folder.fs.async_impl:  # object stores have no folders, and s3fs would create a bucket
        folder.retrying("create", lambda: folder.fs.makedirs(folder.path, exist_ok=True))


def write_below(top: Location, path: str, data: bytes) -> None:
    """Write a file in `top`. It, and any folder made for it, is as open to others as `top` is, whatever the umask."""
    target = top / path
    for folder in reversed(target.ancestors()[1 : 1 + path.count("/")]):
        if not folder.fs.async_impl and not folder.is_folder():
            make_folder(folder)
            if folder.is_local:
                _copy_permissions(top, folder.path, 0o7777)
    write(target, data, like=top)


def check_writable(target: Location) -> None:
    """Raise now what writing `target` in the tree would, as far as that can be known without trying."""
    if target.is_local and not os.access(target.parent.path, os.W_OK | os.X_OK):
        remedy = "Use --store-only, which scores it and writes only in the store. Or give this account access to it."
        raise Failure(Cause.PERMISSION_DENIED, target.parent, f"cannot write {target.name} in this folder", remedy)


def remove(target: Location) -> None:
    with contextlib.suppress(NotFound):
        target.retrying("remove", lambda: target.fs.rm_file(target.path))
