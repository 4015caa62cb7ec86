"""Start a Prefect server that listens on loopback, asks for a password, and stops when this process ends.

A server is not stopped any earlier, because Prefect's client sends its last logs and events only as Python exits. If
the server were already gone, the client's retries would hold up the exit for over a minute.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import IO

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure
from vlm_rescore.deployments import home, supervisor
from vlm_rescore.deployments.connection import connected_to
from vlm_rescore.deployments.environment import NO_TELEMETRY, loopback_without_proxy, temporary_environment
from vlm_rescore.flows import liveness
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import locate

_UI_SERVER_DEFAULTS = {
    "PREFECT_SERVER_UI_API_URL": "/api",  # Otherwise the UI calls port 4200, whichever port served it.
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_LOG_RETRYABLE_ERRORS": "true",
    # With Prefect's defaults, the server records about one task a second, and drops the backlog when it stops.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "200",
    # Prefect rounds this down to whole seconds, and keeps a core busy if the result is 0.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
_PYTHON = (sys.executable, "-P")  # With -P, a file in the working folder cannot take the place of a module.
_EMPTY_DATABASE = "empty-database.bin"
_STARTUP_SECONDS = 300
_MAX_LOG_BYTES = 10 * 2**20


@contextlib.contextmanager
def temporary_server() -> Iterator[None]:
    """Use this process's temporary server, which is started on first use and keeps nothing."""
    with connected_to(*_start_temporary_server()):
        yield


@contextlib.contextmanager
def ui_server(port: int, password: str) -> Iterator[Path]:
    """Start and use a server that has the UI and the reports, and keeps its database. Yield the path of its log."""
    log_path, scratch = home.folder() / "server.log", tempfile.mkdtemp(prefix="vlm-rescore-")
    if log_path.exists() and log_path.stat().st_size > _MAX_LOG_BYTES:
        log_path.replace(log_path.with_suffix(".log.1"))
    # Prefect copies its UI to a folder that is in site-packages by default, and so may be read-only.
    defaults = {**_UI_SERVER_DEFAULTS, "PREFECT_SERVER_UI_STATIC_DIRECTORY": f"{scratch}/ui"}
    command = [*_PYTHON, "-m", "vlm_rescore.deployments.server_app", str(port)]
    # This variable tells the server, and the flow runs that we start, in which folder the reports are kept.
    with temporary_environment({liveness.SERVED_FROM: str(home.folder())}):
        with log_path.open("ab+") as log:
            url = _start(command, port, password, {**defaults, **os.environ}, log, scratch, seconds_to_stop=15)
        with connected_to(url, password):
            yield log_path


def free_port(wanted: int) -> int:
    """Return the port `wanted` or, if it is 0 or is still in use after ten seconds, any free port.

    The wait is for the server of an earlier `serve`, which takes a moment to give up its port.
    """
    deadline = time.monotonic() + 10
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        while True:
            with contextlib.suppress(OSError):
                probe.bind(("127.0.0.1", wanted if time.monotonic() < deadline else 0))
                return int(probe.getsockname()[1])
            time.sleep(0.2)


@functools.cache  # A process needs only one such server.
def _start_temporary_server() -> tuple[str, str]:
    """Run `prefect server start` on an empty database, and return the API's URL and its password.

    The database is in the temporary folder, because SQLite's write-ahead log fails on parallel file systems. Creating
    its tables takes several seconds, so that is done once for each version of Prefect, and a copy is kept. SQLite never
    opens the copy, so PREFECT_HOME may be on any file system, and two batches may start at once.
    """
    port, password = free_port(0), f"batch:{secrets.token_hex(16)}"
    cache, prefect_version = Cache(locate(str(home.folder()))), version("prefect")
    scratch = tempfile.mkdtemp(prefix="vlm-rescore-")
    database = Path(scratch, "prefect.db")
    empty_database = cache.get(_EMPTY_DATABASE, key=prefect_version)
    if empty_database:
        database.write_bytes(empty_database)
    settings = {
        "PREFECT_HOME": scratch,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false" if empty_database else "true",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    # The background services schedule runs and record tasks for the UI, and this server has no use for either.
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-services"]
    command = [*_PYTHON, "-m", "prefect", "server", "start", *options]
    with tempfile.TemporaryFile() as log:
        url = _start(command, port, password, {**os.environ, **settings}, log, scratch, seconds_to_stop=0)
    if not empty_database:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            cache.put(_EMPTY_DATABASE, connection.serialize(), key=prefect_version)
    return url, password


def _start(
    command: Sequence[str],
    port: int,
    password: str,
    environment: Mapping[str, str],
    log: IO[bytes],
    scratch: str,
    *,
    seconds_to_stop: float,
) -> str:
    """Run a server's command under `supervisor`, wait until it listens on `port`, and return the URL of its API.

    When this process ends, the server is given `seconds_to_stop`, and then the folder `scratch` is deleted.
    """
    address = f"http://127.0.0.1:{port}"
    login = {"PREFECT_API_AUTH_STRING": password, "PREFECT_SERVER_API_AUTH_STRING": password}
    process = subprocess.Popen(
        [*_PYTHON, supervisor.__file__, scratch, str(seconds_to_stop), *command],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env={**environment, **NO_TELEMETRY, **loopback_without_proxy(), **login, "PREFECT_API_URL": f"{address}/api"},
        start_new_session=True,  # Ctrl-C must not stop the server while this process still needs it.
    )
    atexit.register(_stop, process)
    importlib.import_module("prefect.flows")  # This slow import overlaps with the server's own start-up.
    if not _wait_until_listening(process, port):
        _stop(process)
        remedy = "Check PREFECT_HOME and the database's URL. `run --no-prefect` needs no server."
        raise Failure(Cause.SERVER_DID_NOT_START, address, _last_error(log), remedy)
    return f"{address}/api"


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Tell the supervisor to stop its server, and wait until it has."""
    if process.poll() is None:
        process.communicate(b"\n")  # Closing the pipe is not enough, since a forked child may still hold it open.


def _wait_until_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    """Return whether the port opened in time. Prefect opens it only once the database is ready."""
    deadline = time.monotonic() + _STARTUP_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return True
        time.sleep(0.03)
    return False


def _last_error(log: IO[bytes]) -> str:
    """Return the line of a server's log that is most likely to say why it did not start."""
    log.seek(0)
    end_of_log = log.read()[-2000:].decode(errors="replace")
    lines = [line for line in end_of_log.splitlines() if line.strip()]
    # A traceback indents the code that it quotes, but not the error itself.
    errors = [line for line in lines if "Error" in line and not line.startswith(" ")]
    if errors:
        return errors[-1]
    return lines[-1] if lines else "the server did not answer in time"
