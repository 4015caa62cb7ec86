"""Owning a Prefect server on loopback. What we use of Prefect's internals is here and in `server_process`."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from vlm_rescore.errors import Failure
from vlm_rescore.storage.credentials import split_url

NO_CALLS_HOME = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_SERVER = {
    "PREFECT_SERVER_UI_API_URL": "/api",  # or the UI asks port 4200, whichever it came from
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # The defaults record about one task a second, and drop the backlog on exit.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "0.5",
}
_STARTUP_SECONDS = 300


def configured_url() -> str | None:
    """The server that the user has set. Prefect, which takes over a second to import, is asked only if it may know."""
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    for name in (
        os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"),
        ".env",
        "prefect.toml",
        "pyproject.toml",
    ):
        with contextlib.suppress(OSError):
            if b"url" in (text := Path(name).read_bytes().lower()) and (
                name != "pyproject.toml" or b"tool.prefect" in text
            ):
                from prefect.settings import get_current_settings

                return get_current_settings().api.url
    return None


def reach(url: str) -> str:
    """The address of the configured server, once it has answered."""
    from prefect import get_client

    shown = split_url(url)[0].rstrip("/")
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            remedy = "Start it, correct PREFECT_API_URL, or use --no-prefect."
            raise Failure("no Prefect server", shown, f"it does not answer ({type(error).__name__})", remedy)
    return shown.removesuffix("/api")


@contextlib.contextmanager
def local_server(*, lasting: bool) -> Iterator[str]:
    """Start a server, make it this process's and its children's, and give its address.

    A `lasting` one has the UI and keeps its database in PREFECT_HOME. The other kind keeps it in a temporary folder,
    on local disk, because SQLite's write-ahead log fails on parallel file systems.
    """
    port = _free_port(int(os.environ.get("PREFECT_SERVER_API_PORT", "4200")) if lasting else 0)
    address = f"http://127.0.0.1:{port}"
    os.environ.update(NO_CALLS_HOME, PREFECT_API_URL=f"{address}/api")
    command = [sys.executable, "-P", "-m", "vlm_rescore.deployments.server_process", str(port), str(int(lasting))]
    with tempfile.TemporaryFile() as log:
        # In a session of its own, Ctrl-C does not stop it before we have finished with it.
        server = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=_SERVER | dict(os.environ),
            start_new_session=True,
        )
        try:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker
            from prefect.settings import PREFECT_API_URL, temporary_settings

            if not _answers(server, port):
                log.seek(0)
                detail = log.read()[-600:].decode(errors="replace").strip() or "it did not answer in time"
                raise Failure(
                    "the Prefect server did not start", address, detail, "`run --no-prefect` does without it."
                )
            with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
                try:
                    yield address
                finally:  # or they go on trying a server that is gone, and hold up our exit for over a minute
                    APILogWorker.drain_all(timeout=10)
                    EventsWorker.drain_all(timeout=10)
        finally:
            try:
                server.communicate(timeout=20)  # closing its input tells it to stop
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()


def _free_port(wanted: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _answers(server: subprocess.Popen[bytes], port: int) -> bool:
    """The port opens only once the database is ready."""
    deadline = time.monotonic() + _STARTUP_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return True
        time.sleep(0.1)
    return False
