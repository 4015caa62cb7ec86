"""A worker process: it calls what arrives on a pipe, and ends when the pipe does, however its parent ended."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from vlm_rescore.errors import Failure, Refusal

T = TypeVar("T")
R = TypeVar("R")


def attempt(action: Callable[[T], R], item: T) -> R | Refusal:
    """Whatever goes wrong with one item is that item's outcome, and not the batch's."""
    try:
        return action(item)
    except Refusal as refusal:
        return refusal.with_traceback(None)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Polars is not an Exception
        place = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{type(error).__name__}: {str(error)[:300]} (at {os.path.basename(place.filename)}:{place.lineno})"
        return Failure("unexpected error", item, detail, "This is a fault in vlm-rescore. Please report it.")


def serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    gc.set_threshold(200_000)  # imports and decoding make a great many objects, and few cycles
    importlib.import_module("vlm_rescore.tasks.rescore")  # while the parent is still at work
    try:
        while True:
            pipe.send(attempt(*pipe.recv()))
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
