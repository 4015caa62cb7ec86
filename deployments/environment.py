"""The environment variables that configure Prefect's client. This module does not import Prefect."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
"""These must be set before Prefect is imported, because the import itself can send an event."""


@contextlib.contextmanager
def temporary_environment(changes: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore their earlier values afterwards."""
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def loopback_without_proxy() -> dict[str, str]:
    """Return the variables that stop Prefect's client from sending loopback requests to `http_proxy`."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if exempt != "*":
        exempt = f"{exempt},127.0.0.1,localhost".lstrip(",")
    return {"no_proxy": exempt, "NO_PROXY": exempt}
