"""The main program of a worker process. It runs the functions that arrive on a socket, and ends with its parent."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import threading

from vlm_rescore.storage.concurrency import catch_refusal


def serve(connection: socket.socket) -> None:
    """Receive pickled pairs of a function and its argument, and send back each result, until the socket closes."""
    for handled_by_parent in (signal.SIGINT, signal.SIGTERM):
        signal.signal(handled_by_parent, signal.SIG_IGN)
    threading.Thread(target=_end_with_input, daemon=True).start()
    gc.set_threshold(200_000)  # Imports and decoding make a great many objects, and few cycles.
    importlib.import_module("vlm_rescore.tasks.rescore")  # This is done while the parent is still busy.
    with connection.makefile("rb") as stream, contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        while True:
            action, item = pickle.load(stream)
            connection.sendall(pickle.dumps(catch_refusal(action, item)))
            del action, item  # They are not kept in memory while the worker waits.


def _end_with_input() -> None:
    """Exit when standard input closes. The parent holds it open and never writes, so this happens when it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
