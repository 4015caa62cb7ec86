"""Paths on any fsspec file system, and reading from them. Every error is raised as a `Refusal`."""

from __future__ import annotations

import errno
import hashlib
import os
import posixpath
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from sys import intern
from typing import Any, TypeVar

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.implementations.local import LocalFileSystem
from msgspec import Struct

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, NotFound, Refusal, UsageError
from vlm_rescore.storage.credentials import scrub, split_url
from vlm_rescore.storage.local_disk import LocalDisk

T = TypeVar("T")

MAX_FILE_BYTES = 2 * 2**30
RETRY_DELAYS = (0.2, 1.0, 3.0)
# ESHUTDOWN is what a Lustre client returns while it reconnects after an eviction.
# EREMOTEIO (121) is how s3fs reports a server's internal error. Only Linux has a name for it.
_TRANSIENT_ERRORS = {121, errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ESHUTDOWN}
_GIVE_ACCESS = "Give this account access to it, or run as its owner."
_REMEDIES = {
    errno.EACCES: (Cause.PERMISSION_DENIED, _GIVE_ACCESS),
    errno.EPERM: (Cause.PERMISSION_DENIED, _GIVE_ACCESS),
    errno.EROFS: (Cause.READ_ONLY_FILE_SYSTEM, "Run on a machine where this file system is mounted for writing."),
    errno.ENOSPC: (Cause.DISK_FULL, "Free some disk space and run again."),
    errno.EDQUOT: (Cause.DISK_FULL, "Free some disk space and run again."),
}
_DEFAULT_REMEDY = (Cause.STORAGE_ERROR, "Check that the storage is available, and run again.")


class Location(Struct, frozen=True, eq=False, gc=False):
    """The path of a file or folder, which need not exist. Its `str()` never holds credentials."""

    fs: AbstractFileSystem
    prefix: str
    """What stands before `path` in its URL, such as `s3://`. It is empty for a local path."""
    path: str

    def __str__(self) -> str:
        return self.prefix + self.path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.path == other.path and self._key() == other._key()

    def __ne__(self, other: object) -> bool:
        """Negate `__eq__`. The method that a Struct inherits would compare identities."""
        return not self == other

    def __hash__(self) -> int:
        return hash(self.path)

    def _key(self) -> tuple[object, ...]:
        """Return the values that decide whether two locations are equal."""
        return self.prefix, self.path

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, self.prefix, f"{self.path.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """The name without its extension."""
        return posixpath.splitext(self.name)[0]

    @property
    def parent(self) -> Location:
        """The folder that holds it."""
        above, slash, _ = self.path.rpartition("/")
        return Location(self.fs, self.prefix, above or slash)

    @property
    def is_local(self) -> bool:
        """Whether it is on a file system that this machine has mounted."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_top(self) -> bool:
        """Whether it has no parent, as `/` and a bucket have none."""
        return self.path == "/" or "/" not in self.path

    def real(self) -> Location:
        """Return this location with symlinks resolved."""
        if sftp := getattr(self.fs, "ftp", None):  # fsspec's SFTP file system keeps its client under this name.
            return self.with_path(self.retrying("resolve", lambda: sftp.normalize(self.path)))
        return self.with_path(os.path.realpath(self.path) if self.is_local else self.path)

    def with_path(self, path: str) -> Location:
        """Return another path on the same file system."""
        return Location(self.fs, self.prefix, path)

    def locate_with_credentials(self, url: str) -> Location:
        """Return the location of a path or URL. If it is on the same storage as this one, reuse the credentials."""
        if self.prefix and url.startswith(self.prefix):
            return self.with_path(url.removeprefix(self.prefix))
        return locate(url)

    def ancestors(self) -> list[Location]:
        """Return this location and each folder above it, nearest first."""
        return [self] if self.is_top else [self, *self.parent.ancestors()]

    def below(self, ancestor: Location) -> str | None:
        """Return the path relative to `ancestor`: "." if they are the same, and None if this is not inside it."""
        path, ancestor_path = str(self), str(ancestor).rstrip("/") + "/"
        if path + "/" == ancestor_path:
            return "."
        return path.removeprefix(ancestor_path) if path.startswith(ancestor_path) else None

    def retrying(self, verb: str, action: Callable[[], T]) -> T:
        """Return the result of `action`, which works on this location, retrying it after a transient error.

        Any other error is raised as a refusal, whose message says "cannot <verb> it".
        """
        retries = 0
        while True:
            try:
                return action()
            except (FileNotFoundError, NotADirectoryError):
                raise NotFound(Cause.NOT_FOUND, self, "there is no such file or folder", "Check the path.") from None
            except Refusal:
                raise
            except Exception as error:  # Each fsspec backend has exception classes of its own.
                code = errno.EACCES if isinstance(error, PermissionError) else getattr(error, "errno", None)
                is_transient = code in _TRANSIENT_ERRORS or isinstance(error, ConnectionError | TimeoutError)
                if is_transient and retries < len(RETRY_DELAYS):
                    time.sleep(RETRY_DELAYS[retries])
                    retries += 1
                    continue
                cause, remedy = _REMEDIES.get(code or 0, _DEFAULT_REMEDY)
                reason = scrub(str(getattr(error, "strerror", None) or error), self.fs.storage_options)
                raise Failure(cause, self, f"cannot {verb} it: {reason}", remedy) from None

    def info(self) -> dict[str, Any] | None:
        """Return fsspec's description of what is at this path, or None if nothing is."""
        try:
            return dict(self.retrying("look up", lambda: self.fs.info(self.path)))
        except NotFound:
            return None

    def is_folder(self) -> bool:
        """Return whether a folder exists at this path."""
        return (self.info() or {}).get("type") == "directory"

    def as_file(self) -> File | None:
        """Return the file that is at this path now, or None if there is none."""
        info = self.info()
        return self.file_from_info(info) if info and info["type"] == "file" else None

    def file(self) -> File:
        """Return the file that is at this path now, and refuse if there is none."""
        if file := self.as_file():
            return file
        raise NotFound(Cause.NOT_FOUND, self, "there is no such file", "Check the path.")

    def file_from_info(self, info: dict[str, Any]) -> File:
        """Return the file at this path, with its size, version stamp and modification time from fsspec's `info`."""
        # Backends differ in the keys they give, and in whether a time is a number or a datetime.
        # "created" is the inode's change time on Linux, which catches a rewrite that kept size and mtime.
        stamp = info.get("ETag") or info.get("etag") or f"{info.get('mtime')}/{info.get('created')}"
        seconds = info.get("mtime") or info.get("LastModified") or info.get("created") or 0
        if not isinstance(seconds, (float, int)):
            seconds = seconds.timestamp() if isinstance(seconds, datetime) else 0
        # The store's records hold the same strings, so interning them saves memory.
        return File(self.fs, self.prefix, intern(self.path), info["size"], intern(str(stamp)), seconds)

    def read(self) -> bytes:
        """Return the bytes at this path now. A file that a score depends on is read with `File.read` instead."""
        data: bytes = self.retrying("read", lambda: self.fs.cat_file(self.path))
        return data


_digests: dict[tuple[File, str], str] = {}
"""The hashes of what this process has read, by the version of the file and the part: "whole" or "ends"."""
_END_BYTES = 2**15


class File(Location, frozen=True):
    """One version of a file, as a listing saw it. Two are equal only if the file has not changed in between."""

    size: int
    stamp: str
    """Its ETag or its times, which change whenever the file does."""
    modified: float
    """When it was last written, in seconds since the epoch, or 0 if that is unknown."""

    def _key(self) -> tuple[object, ...]:
        return self.prefix, self.path, self.size, self.stamp

    @property
    def version(self) -> str:
        """Text that changes whenever the file does, for the key of a cache."""
        return f"{self} {self.size} {self.stamp}"

    def read(self, limit: int = MAX_FILE_BYTES) -> bytes:
        """Return the file's bytes and record their hash. Refuse a file of more than `limit` bytes."""
        if self.size > limit:
            detail = f"it has {self.size:,} bytes, and the limit for such a file is {limit:,}"
            raise Refusal(Cause.FILE_TOO_LARGE, self, detail, "Check that this is the right file.")
        return self._record_hash("whole", Location.read(self))

    def head(self, length: int) -> bytes:
        """Return the first `length` bytes, which tell what kind of file this is. Their hash is not recorded."""
        return self.retrying("read", lambda: self.fs.cat_file(self.path, start=0, end=length)) if self.size else b""

    def ends(self) -> bytes:
        """Return the first and the last 32 KiB, or all of a small file, and record their hash."""
        if self.size <= 2 * _END_BYTES:
            return self._record_hash("ends", self.read())
        tail: bytes = self.retrying("read", lambda: self.fs.cat_file(self.path, start=self.size - _END_BYTES))
        return self._record_hash("ends", self.head(_END_BYTES) + tail)

    def sha256(self, *, of_ends: bool = False) -> str:
        """Return the hash of the whole file or, with `of_ends`, of only its first and last 32 KiB.

        If this process has already read those bytes, the hash that was recorded then is returned.
        """
        key = self, "ends" if of_ends else "whole"
        return _digests.get(key) or hashlib.sha256(self.ends() if of_ends else self.read()).hexdigest()

    @property
    def was_read(self) -> bool:
        """Whether this process has read all of this version of the file."""
        return (self, "whole") in _digests

    def _record_hash(self, part: str, data: bytes) -> bytes:
        """Record the hash of `data` and return `data`. Fail if an earlier read of this version gave other bytes.

        Otherwise the stored hash could be of other bytes than those that were scored.
        """
        digest = hashlib.sha256(data).hexdigest()
        if _digests.setdefault((self, part), digest) != digest:
            raise Failure(Cause.CHANGED_DURING_THE_BATCH, self, "it was changed while it was being read", "Run again.")
        return data


class UnhashedFile(File, frozen=True):
    """A file whose hash is not recorded when it is read, because no score depends on that read."""

    def _record_hash(self, part: str, data: bytes) -> bytes:
        return data


def locate(url: str) -> Location:
    """Return the location that a path or an fsspec URL names."""
    shown, options = split_url(url)
    if "://" not in shown:
        return Location(LocalDisk(), "", os.path.abspath(os.path.expanduser(shown)))
    try:
        # A remembered listing would hide what changed since an earlier batch in this process.
        fs, path = url_to_fs(shown, use_listings_cache=False, **options)
    except (ImportError, ValueError) as error:
        hint = " Install the `s3` extra." if shown.startswith("s3") else ""
        raise UsageError(f"Cannot open {shown}: {error}.{hint}") from None
    path = path.rstrip("/") or "/"
    # The prefix is what precedes the path in the URL, such as `s3://`. A `file://` URL is shown as a plain path.
    prefix = "" if type(fs) is LocalFileSystem else shown.rstrip("/").removesuffix(path)
    return Location(fs, prefix, path)


def existing_folder(url: str, role: str) -> Location:
    """Return the location of a folder, or raise a usage error if it is none. `role` names it in the message."""
    folder = locate(url)
    if not folder.is_folder():
        raise UsageError(f"The {role} {folder} is not a folder.")
    return folder


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Return whether `path` is one of `folders`, or is inside one."""
    return f"{path}/".startswith(tuple([f"{folder}/" for folder in folders]))
