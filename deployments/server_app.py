"""The server that `serve` starts: Prefect's web application, with the reports and with retries when SQLite is busy.

`prefect server start` can add neither, so the application comes from `create_app`, which Prefect's REST API guide
shows.
"""

from __future__ import annotations

import asyncio
import base64
import hmac
import os
import re
import sys
import time
from pathlib import Path

import uvicorn
from prefect.server.api.server import create_app
from starlette.datastructures import Headers
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlm_rescore.flows import liveness

_REPORT = re.compile(r"/reports/\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}\.html")
_TRIES = 20


def main(port: int) -> None:
    """Serve the application on loopback until SIGTERM."""
    app = with_retries(create_app())
    app = with_reports(app, Path(os.environ[liveness.SERVED_FROM]), os.environ["PREFECT_SERVER_API_AUTH_STRING"])
    print(f"{time.ctime()}: starting on port {port}", flush=True)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=3)


def with_reports(app: ASGIApp, folder: Path, password: str) -> ASGIApp:
    """Wrap `app` so that it also serves `folder/reports/<batch>.html`, to those who have the password."""
    login = b"Basic " + base64.b64encode(password.encode())

    def respond(scope: Scope) -> Response:
        if not hmac.compare_digest(Headers(scope=scope).get("authorization", "").encode("latin-1"), login):
            return PlainTextResponse(
                "The server's password is needed.", 401, {"WWW-Authenticate": 'Basic realm="reports"'}
            )
        file = folder / scope["path"].lstrip("/")
        if not _REPORT.fullmatch(scope["path"]) or not file.is_file() or file.is_symlink():
            return PlainTextResponse("There is no such report. Only the last 30 are kept.", 404)
        # A report holds other people's text, so the sandbox keeps it away from the password that the UI stores.
        return FileResponse(
            file, headers={"Content-Security-Policy": "sandbox allow-scripts allow-downloads allow-modals"}
        )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_report = scope["type"] == "http" and scope["path"].startswith("/reports/")
        handler = respond(scope) if is_report else app
        await handler(scope, receive, send)

    return serve


def with_retries(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that it retries a request after a 503, as Prefect's Python client would but its UI does not.

    A request that reads and then writes, such as the submission of a form, fails at once with "database is locked" if
    another request wrote in between. Prefect rolls it back, so it is safe to repeat.
    """
    retry_lock = asyncio.Lock()  # Requests are retried one at a time, so that they do not collide again.

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        # The whole body is read first, so that each try can be given its own copy.
        body_parts = [await receive()]
        while body_parts[-1].get("more_body"):
            body_parts.append(await receive())
        answered = await _try_request(app, dict(scope), body_parts.copy(), receive, send, last=False)
        if answered:
            return
        async with retry_lock:
            for retry in range(1, _TRIES + 1):
                answered = await _try_request(app, dict(scope), body_parts.copy(), receive, send, last=retry == _TRIES)
                if answered:
                    return
                await asyncio.sleep(0.02)

    return serve


async def _try_request(
    app: ASGIApp, scope: Scope, request: list[Message], receive_more: Receive, send: Send, *, last: bool
) -> bool:
    """Pass a request to `app`, and return whether its response was sent. A 503 is sent only on the `last` try."""
    busy = False

    async def receive() -> Message:
        return request.pop(0) if request else await receive_more()

    async def forward(message: Message) -> None:
        nonlocal busy
        busy = busy or (message.get("status") == 503 and not last)
        if not busy:
            await send(message)

    try:
        await app(scope, receive, forward)
    except Exception:  # Starlette raises the error again after it has sent the 503.
        if not busy:
            raise
    return not busy


if __name__ == "__main__":
    main(int(sys.argv[1]))
