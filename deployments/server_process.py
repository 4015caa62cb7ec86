"""The Prefect server that `server.local_server` starts. It stops when its input closes, so it is never orphaned."""

from __future__ import annotations

import gc
import os
import sys
import tempfile
import threading


def main(port: int, lasting: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="vlm-rescore-") as scratch:
        if lasting:
            # Prefect copies its UI to a folder of its own, by default in site-packages, which may be read-only.
            os.environ.setdefault("PREFECT_SERVER_UI_STATIC_DIRECTORY", f"{scratch}/ui")
        else:
            os.environ.update(
                PREFECT_HOME=scratch,
                PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{scratch}/prefect.db",
                PREFECT_SERVER_UI_ENABLED="false",
                PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
            )
        gc.set_threshold(200_000)  # or much of the start is spent collecting garbage that is not there
        import uvicorn
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=not lasting)
        server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="error", timeout_graceful_shutdown=3))

        def stop_with_parent() -> None:
            os.read(sys.stdin.fileno(), 1)
            server.should_exit = True

        threading.Thread(target=stop_with_parent, daemon=True).start()
        server.run()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "1")
