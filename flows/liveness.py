"""Find out whether the process of a flow run, or the `serve` that started it, is still alive."""

from __future__ import annotations

import contextlib
import socket

import psutil

SERVED_FROM = "VLM_RESCORE_SERVED_FROM"
"""The environment variable in which `serve` gives its flow runs the folder whose `reports/` it serves."""

SERVED_BY = "VLM_RESCORE_SERVED_BY"
"""The environment variable in which `serve` gives its flow runs its own `process_name`."""


def process_name(pid: int | None = None) -> str:
    """Return `host:pid:start time` for a process, by default this one. The pid alone may be reused after a reboot."""
    process = psutil.Process(pid)
    return f"{socket.gethostname()}:{process.pid}:{process.create_time():.0f}"


def is_alive(name: str) -> bool | None:
    """Return whether the process with this `process_name` is alive, or None if it is on another host."""
    host, pid, started = name.rsplit(":", 2)
    if host != socket.gethostname():
        return None
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(int(pid))
        # The start time tells a reused pid apart. It shifts when the clock is adjusted, so 60 seconds are allowed.
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - int(started)) < 60
    return False
