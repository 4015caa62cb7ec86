"""Runs file work on threads that can be abandoned, since a read on a hung mount never returns."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal, timed_out

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 32
_QUICK_SECONDS = 1e-4
_SLACK_SECONDS = 0.002
_SLACK_SECONDS_PER_ITEM = 1e-5


def catch_refusal(action: Callable[[T], R], item: T) -> R | Refusal:
    """Return `action(item)`, or a refusal if it raises any error, so that one item cannot stop the batch."""
    try:
        return action(item)
    except Refusal as refusal:
        return refusal.with_traceback(None)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Polars is not an `Exception`.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{type(error).__name__}: {str(error)[:300]} (at {os.path.basename(frame.filename)}:{frame.lineno})"
        return Failure(Cause.UNEXPECTED_ERROR, item, detail, "This is a bug in vlm-rescore. Please report it.")


def in_thread(action: Callable[[], R]) -> Future[R]:
    """Start `action` on a thread that does not keep the process from ending, and return its future."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def catch_refusal_within(seconds: float, action: Callable[[T], R], item: T) -> R | Refusal:
    """Return `action(item)`, or a refusal if it raises an error or takes longer than `seconds`."""
    try:
        return in_thread(partial(catch_refusal, action, item)).result(seconds)
    except TimeoutError:
        return timed_out(item, seconds)


def catch_refusals(action: Callable[[T], R], items: Sequence[T], timeout: float | None) -> list[R | Refusal]:
    """Apply `action` as `concurrently` does, with a refusal for each item that fails or exceeds `timeout` seconds."""
    return _AdaptiveMap(partial(catch_refusal, action), items).run(timeout)


def concurrently(action: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `action(item)` for each item, in order. Many threads are used if the work mostly waits for storage."""
    return _AdaptiveMap(action, items).run(None)


class _AdaptiveMap:
    """Maps a function over items on one thread, and adds threads once that one spends over half its time waiting.

    On a fast disk, more threads would only compete for the GIL.
    """

    def __init__(self, action: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._action = action
        self._items = items
        self._unstarted = iter(range(len(items)))
        self._results: dict[int, Any] = {}
        self._running_since: dict[int, float] = {}
        self._errors: list[BaseException] = []
        self._ended = threading.Event()

    def run(self, timeout: float | None) -> list[Any]:
        """Return the results in order, or raise the first error. An item that exceeds `timeout` gives a refusal."""
        self._start_thread(may_add_threads=True)
        check_interval = timeout and min(timeout, 1)
        try:
            while self._items and not self._ended.wait(check_interval):
                for index, since in self._running_since.copy().items():
                    if timeout and time.monotonic() - since > timeout:
                        self._set_result(index, timed_out(self._items[index], timeout))
                        self._start_thread()  # It replaces the thread that is stuck.
        finally:
            self._ended.set()
        if self._errors:
            raise self._errors[0]
        return [self._results[index] for index in range(len(self._items))]

    def _start_thread(self, *, may_add_threads: bool = False) -> None:
        threading.Thread(target=self._work, args=[may_add_threads], daemon=True).start()

    def _work(self, may_add_threads: bool) -> None:
        """Process items until none is left. This is the body of each thread.

        With `may_add_threads`, it starts more threads once it finds that it mostly waits for I/O.
        """
        began = time.monotonic()
        # Without this slack, one brief stall of a fast disk would start the threads and slow all the remaining items.
        slack = _SLACK_SECONDS + _SLACK_SECONDS_PER_ITEM * len(self._items)
        try:
            for index in self._unstarted:
                if self._ended.is_set():
                    return
                self._running_since[index] = item_began = time.monotonic()
                self._set_result(index, self._action(self._items[index]))
                now = time.monotonic()
                # Asking for the thread's CPU time is a system call, so it is not done after a quick item.
                was_slow = now - item_began > _QUICK_SECONDS
                if may_add_threads and was_slow and now - began > 2 * time.thread_time() + slack:
                    # This thread has spent over half of its time waiting.
                    may_add_threads = False
                    items_left = len(self._items) - index - 1
                    for _ in range(min(IO_THREADS - 1, items_left)):
                        self._start_thread()
        except BaseException as error:
            self._errors.append(error)
            self._ended.set()

    def _set_result(self, index: int, result: object) -> None:
        """Record an item's result, unless it has already timed out."""
        self._results.setdefault(index, result)
        self._running_since.pop(index, None)
        if len(self._results) == len(self._items):
            self._ended.set()
