"""What we keep in PREFECT_HOME: who is serving, the server's password and log, recent reports, an empty database."""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.flows.liveness import is_alive, process_name
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.writes import make_folder, remove, write

_TOUCH_SECONDS = 20


class _Serving(msgspec.Struct):
    process: str
    address: str


def folder() -> Path:
    return Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser().absolute() / "vlm-rescore"


def password_file() -> Path:
    return folder() / "password"


def password() -> str:
    """Return the `user:password` of the server that we start, which is made up the first time.

    Whoever can reach a Prefect server can run code as its user, and on a login node everyone can reach loopback.
    """
    if not password_file().exists():
        with tempfile.NamedTemporaryFile(dir=folder()) as private:  # only its owner may read it, and so the password
            text = f"vlm-rescore:{secrets.token_urlsafe(18)}\n"
            write(locate(str(password_file())), text.encode(), replace=False, like=locate(private.name))
    if saved := password_file().read_text().strip():
        return saved
    raise Refusal(Cause.BAD_SETTING, password_file(), "it is empty", "Write user:password in it, or delete it.")


def password_for(address: str) -> str | None:
    """Return our password if the server at `address` is the one that our own `serve` is running now."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        serving = msgspec.json.decode((folder() / "serve-own.json").read_bytes(), type=_Serving)
        if serving.address == address.replace("//localhost:", "//127.0.0.1:") and is_alive(serving.process):
            return password_file().read_text().strip()
    return None


@contextlib.contextmanager
def serve_lock(address: str | None) -> Iterator[Callable[[str], object]]:
    """Refuse to be a second `serve`, which would pause the first one's schedule when it ends.

    A file says who serves. It is touched now and then, which is all that another host sharing the home can go by.
    With no `address`, we are to start a server, and the answer is a function that records where.
    """
    name = hashlib.sha256(address.encode()).hexdigest()[:12] if address else "own"
    mine, ended = folder() / f"serve-{name}.json", threading.Event()
    make_folder(locate(str(folder())))

    def publish(at: str, *, replace: bool = True) -> bool:
        return write(locate(str(mine)), msgspec.json.encode(_Serving(process_name(), at)), replace=replace)

    while True:
        for file in folder().glob("serve-*.json"):
            _refuse_if_serving(file, None if file == mine else address or "")
        if publish(address or "a port that it is still choosing", replace=False):
            break

    def touch() -> None:
        while not ended.wait(_TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(mine)

    threading.Thread(target=touch, daemon=True).start()
    try:
        yield publish
    finally:
        ended.set()
        remove(locate(str(mine)))


def _refuse_if_serving(file: Path, address: str | None) -> None:
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        other = msgspec.json.decode(file.read_bytes(), type=_Serving)
        alive = is_alive(other.process)
        if alive or (alive is None and time.time() - file.stat().st_mtime < 6 * _TOUCH_SECONDS):
            if address not in (None, other.address):
                return
            host, pid, _ = other.process.rsplit(":", 2)
            detail = f"`serve` is already running on {host}, as process {pid}, with its UI at {other.address}"
            raise Refusal(Cause.ALREADY_SERVING, file.parent.parent, detail, "Use that one, or stop it first.")
    remove(locate(str(file)))
