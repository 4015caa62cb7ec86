"""What `serve` adds to Prefect's web application: the reports, and another try when SQLite is busy."""

from __future__ import annotations

import asyncio
import base64
import hmac
import re
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_REPORT = re.compile(r"/reports/\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}\.html")
_TRIES = 20


def with_reports(app: ASGIApp, folder: Path, password: str | None) -> ASGIApp:
    """Serve `folder/reports/<batch>.html`, and nothing else of that folder."""
    login = b"Basic " + base64.b64encode((password or "").encode())

    def respond(scope: Scope) -> Response:
        if password and not hmac.compare_digest(Headers(scope=scope).get("authorization", "").encode("latin-1"), login):
            return PlainTextResponse(
                "The server's password is needed.", 401, {"WWW-Authenticate": 'Basic realm="reports"'}
            )
        file = folder / scope["path"].lstrip("/")
        if not _REPORT.fullmatch(scope["path"]) or not file.is_file() or file.is_symlink():
            return PlainTextResponse("There is no such report. Only the last 30 are kept.", 404)
        # The sandbox keeps a page that holds other people's text away from the UI's stored password.
        return FileResponse(
            file, headers={"Content-Security-Policy": "sandbox allow-scripts allow-downloads allow-modals"}
        )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_report = scope["type"] == "http" and scope["path"].startswith("/reports/")
        await (respond(scope) if is_report else app)(scope, receive, send)

    return serve


def with_retries(app: ASGIApp) -> ASGIApp:
    """Repeat a request that Prefect rolled back with a 503, as its Python client would and its UI does not.

    A request that reads and then writes, such as a form's submission, fails at once with "database is locked" if
    another wrote in between: SQLite does not wait for a lock on a snapshot that is already out of date.
    """
    turn = asyncio.Lock()  # requests that have collided go one by one, so that they do not collide again

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        if await _answered(app, dict(scope), request.copy(), receive, send, last=False):
            return
        async with turn:
            for tries_left in reversed(range(_TRIES)):
                if await _answered(app, dict(scope), request.copy(), receive, send, last=not tries_left):
                    return
                await asyncio.sleep(0.02)

    return serve


async def _answered(
    app: ASGIApp, scope: Scope, request: list[Message], more: Receive, send: Send, *, last: bool
) -> bool:
    busy = False

    async def receive() -> Message:
        return request.pop(0) if request else await more()

    async def forward(message: Message) -> None:
        nonlocal busy
        busy = busy or (message.get("status") == 503 and not last)
        if not busy:
            await send(message)

    try:
        await app(scope, receive, forward)
    except Exception:  # Starlette raises an error again after it has answered it
        if not busy:
            raise
    return not busy
