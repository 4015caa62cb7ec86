"""The files that we keep in PREFECT_HOME: the server's password, and the lock that allows only one `serve`."""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.flows.liveness import is_alive, process_name
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.writes import make_folder, remove, write

_TOUCH_SECONDS = 20
_ABANDONED_SECONDS = 6 * _TOUCH_SECONDS
"""A lock of another host that has not been touched for this long is taken to be that of a dead process."""


class _LockContent(msgspec.Struct):
    """The content of a lock file: the process that is serving, and the address of its UI."""

    process: str
    address: str


def folder() -> Path:
    """Return our folder in PREFECT_HOME, which also holds the server's log, recent reports and a cache."""
    return Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser().absolute() / "vlm-rescore"


def password_file() -> Path:
    """Return the path of the file that holds our server's `user:password`."""
    return folder() / "password"


def password() -> str:
    """Return the `user:password` of the server that we start, which is generated on first use.

    Anyone who can reach a Prefect server can run code as its user, and on a login node everyone can reach loopback.
    """
    if not password_file().exists():
        # Only its owner can read a temporary file, and the password file is given the same permissions.
        with tempfile.NamedTemporaryFile(dir=folder()) as private:
            text = f"vlm-rescore:{secrets.token_urlsafe(18)}\n"
            write(locate(str(password_file())), text.encode(), replace=False, like=locate(private.name))
    if saved := password_file().read_text().strip():
        return saved
    raise Refusal(Cause.BAD_SETTING, password_file(), "the file is empty", "Write user:password in it, or delete it.")


def password_for(address: str) -> str | None:
    """Return our password if the server at `address` is the one that our own `serve` is running now."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        lock = msgspec.json.decode((folder() / "serve-own.json").read_bytes(), type=_LockContent)
        if lock.address == address.replace("//localhost:", "//127.0.0.1:") and is_alive(lock.process):
            return password_file().read_text().strip()
    return None


class ServeLock:
    """The lock file of this process's `serve`."""

    def __init__(self, file: Path) -> None:
        self._file = locate(str(file))

    def record_address(self, address: str, *, replace: bool = True) -> bool:
        """Write this process's name and the address of its UI in the file, and return whether it was written."""
        return write(self._file, msgspec.json.encode(_LockContent(process_name(), address)), replace=replace)


@contextlib.contextmanager
def serve_lock(address: str | None) -> Iterator[ServeLock]:
    """Hold a lock that refuses a second `serve`, which would pause the first one's schedule when it ended.

    The lock is a file that names this process. It is touched regularly, because another host that shares the folder has
    no other way to tell that we are alive. `address` is that of the configured server, or None if we are about to start
    one, whose address the caller then records in the lock.
    """
    name = hashlib.sha256(address.encode()).hexdigest()[:12] if address else "own"
    lock_file, ended = folder() / f"serve-{name}.json", threading.Event()
    make_folder(locate(str(folder())))

    lock = ServeLock(lock_file)
    while True:  # If another `serve` creates the file first, the next round refuses.
        for file in folder().glob("serve-*.json"):
            # A lock with our file name conflicts at any address. Others conflict only if they are for our server.
            _refuse_if_serving(file, address, at_any_address=file == lock_file)
        if lock.record_address(address or "a port that it is still choosing", replace=False):
            break

    def keep_touching() -> None:
        while not ended.wait(_TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(lock_file)

    threading.Thread(target=keep_touching, daemon=True).start()
    try:
        yield lock
    finally:
        ended.set()
        remove(locate(str(lock_file)))


def _refuse_if_serving(file: Path, address: str | None, *, at_any_address: bool) -> None:
    """Raise a refusal if a lock file's process is alive and serves at `address`, or anywhere if `at_any_address`.

    A lock file is removed if its process is dead or its content cannot be decoded.
    """
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        other = msgspec.json.decode(file.read_bytes(), type=_LockContent)
        alive = is_alive(other.process)
        if alive is None:  # The process is on another host, where it touches the file for as long as it lives.
            alive = time.time() - file.stat().st_mtime < _ABANDONED_SECONDS
        if alive:
            if other.address != address and not at_any_address:
                return
            host, pid, _ = other.process.rsplit(":", 2)
            detail = f"`serve` is already running on {host}, as process {pid}, with its UI at {other.address}"
            raise Refusal(Cause.ALREADY_SERVING, file.parent.parent, detail, "Use that one, or stop it first.")
    remove(locate(str(file)))
