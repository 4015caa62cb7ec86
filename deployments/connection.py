"""Find the Prefect server that the user has configured, and connect Prefect's client to a server."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure
from vlm_rescore.deployments import home
from vlm_rescore.deployments.environment import loopback_without_proxy, temporary_environment
from vlm_rescore.storage.credentials import split_url

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def configured_url() -> str | None:
    """Return the API URL of the server that the user has configured, if there is one.

    Importing Prefect takes about two seconds, so it is asked only if one of its settings files mentions a URL.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    profiles = os.environ.get("PREFECT_PROFILES_PATH", home.folder().parent / "profiles.toml")
    for name in (profiles, ".env", "prefect.toml", "pyproject.toml"):
        with contextlib.suppress(OSError):
            text = Path(name).read_bytes().lower()
            has_prefect_settings = name != "pyproject.toml" or b"tool.prefect" in text
            if has_prefect_settings and b"url" in text:
                from prefect.settings import get_current_settings

                return get_current_settings().api.url
    return None


def address_of(url: str) -> str:
    """Return the address of a server's UI, given the URL of its API. Any credentials are left out."""
    return split_url(url)[0].rstrip("/").removesuffix("/api")


@contextlib.contextmanager
def configured_server(url: str) -> Iterator[None]:
    """Use the server that the user has configured, after checking that it answers and accepts the password.

    If the user has set no password and the server is that of our own `serve`, its saved password is used. A server on
    loopback is reached without a proxy. A 422 response inside the block becomes a `Failure` that advises an upgrade.
    """
    from prefect.exceptions import PrefectHTTPStatusError
    from prefect.settings import PREFECT_API_AUTH_STRING, get_current_settings, temporary_settings

    saved_password = None if get_current_settings().api.auth_string else home.password_for(address_of(url))
    with (
        temporary_environment(loopback_without_proxy() if urlsplit(url).hostname in _LOOPBACK else {}),
        temporary_settings({PREFECT_API_AUTH_STRING: saved_password} if saved_password else {}),
    ):
        _check_server(url)
        try:
            yield
        except PrefectHTTPStatusError as error:
            if error.response.status_code != 422:  # This is how a server answers a field that it does not know.
                raise
            detail = "the server rejected a request (422), probably because its Prefect is older than ours"
            remedy = f"Upgrade the server to Prefect {version('prefect')} or later."
            raise Failure(Cause.BAD_SETTING, address_of(url), detail, remedy) from None


@contextlib.contextmanager
def connected_to(url: str, password: str) -> Iterator[None]:
    """Make this process and its children use a server that we started on loopback."""
    # Prefect keeps the settings that it finds on import, so it is imported before the environment changes.
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    with (
        temporary_environment(
            {**loopback_without_proxy(), "PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
        ),
        temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}),
    ):
        yield


def _check_server(url: str) -> None:
    """Raise a `Failure` if the server does not answer, or rejects the password."""
    import httpx
    from prefect import get_client

    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
        try:
            if not error:
                client.hello()  # The health check does not ask for the password.
        except httpx.HTTPError as http_error:
            error = http_error
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
        detail = "the server needs a password, and none or a wrong one was given"
        remedy = "Set PREFECT_API_AUTH_STRING to the server's user:password, or use --no-prefect."
        raise Failure(Cause.WRONG_PREFECT_PASSWORD, address_of(url), detail, remedy)
    if error:
        detail = f"the server does not answer ({type(error).__name__})"
        remedy = "Start it, correct PREFECT_API_URL, add its host to no_proxy, or use --no-prefect."
        raise Failure(Cause.NO_PREFECT_SERVER, address_of(url), detail, remedy)
