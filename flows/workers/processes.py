"""A pool of spawned worker processes, in which a death costs one item at most.

`ProcessPoolExecutor` fails all pending work when one worker dies, outlives a killed parent, and imports the parent's
main module, which under a Prefect worker is Prefect. Pebble replaces a dead worker, but spawns through
`multiprocessing` too, and cannot give its workers an environment of their own.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import queue
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal, timed_out
from vlm_rescore.storage.concurrency import in_thread

T = TypeVar("T")
R = TypeVar("R")

ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Each result takes buffers of some megabytes. Left alone, each allocator (glibc's, Arrow's and Polars') keeps a stock
# of its own, returns it to the kernel, and faults it in again.
_KEEP_BUFFERS = {
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "_RJEM_MALLOC_CONF": "narenas:1",
}
_SIGNS_OF_DEATH = (EOFError, OSError, pickle.UnpicklingError)
RERUN = "Run again. If it recurs, memory is probably short: use fewer --workers."


def cores() -> int:
    """Return how many cores this job may use: the least of its affinity, SLURM allocation and container quota."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    with contextlib.suppress(OSError, ValueError):  # Without a limit, the file is missing or its quota is "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(limits))


class _Process:
    """One worker process, and the socket that connects to it."""

    def __init__(self) -> None:
        """Start a worker process, which receives its work and sends its results over a socket."""
        self._socket, child_socket = socket.socketpair()
        self._stream = self._socket.makefile("rb")
        with child_socket:
            self._child = subprocess.Popen(
                # -P keeps the working directory off the import path.
                [sys.executable, "-P", "-m", "vlm_rescore.flows.workers.process", str(child_socket.fileno())],
                pass_fds=[child_socket.fileno()],
                stdin=subprocess.PIPE,  # The worker exits when this pipe closes, so it cannot outlive us.
                stdout=subprocess.DEVNULL,  # Libraries print, and our standard output is for results.
                env=os.environ | ONE_THREAD | _KEEP_BUFFERS,
            )

    def call(self, action: Callable[[T], R], item: T, timeout: float) -> R | Refusal:
        """Run `action` on `item` in the process, and return the result. Raise if the process dies or times out."""
        self._socket.settimeout(timeout)
        self._socket.sendall(pickle.dumps((action, item)))
        answer: R | Refusal = pickle.load(self._stream)
        return answer

    def kill(self) -> None:
        """Kill the process, without waiting for it to end."""
        self._child.kill()

    def stop(self) -> int | None:
        """Kill the process, and return its exit status. One that is stuck on a hung mount is left, and gives None."""
        self.kill()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(2)
        return self._child.returncode


class Processes:
    """An executor with a fixed number of worker processes, which replaces any that die."""

    def __init__(self, size: int, timeout: float) -> None:
        self.size, self._timeout = size, timeout
        self._threads, self._closed = ThreadPoolExecutor(size), False
        self._processes = [_Process() for _ in range(size)]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        """The positions in `_processes` of those that are waiting for work."""
        for slot in range(size):
            in_thread(partial(self._add_when_ready, slot))

    def _add_when_ready(self, slot: int) -> None:
        """Make a process available once it has finished importing, so that no item waits for it needlessly."""
        with contextlib.suppress(*_SIGNS_OF_DEATH):
            self._processes[slot].call(bool, None, self._timeout)  # Any trivial call returns once the imports are done.
        self._idle.put(slot)

    def submit(self, action: Callable[[T], R], item: T) -> Future[R | Refusal]:
        return self._threads.submit(self._call, action, item)

    def _call(self, action: Callable[[T], R], item: T) -> R | Refusal:
        """Run `action` on an idle process. If that dies or times out, try once more in a new one, and then refuse."""
        slot = self._idle.get()
        try:
            for _ in range(2):  # The first death or stall may have had nothing to do with this item.
                try:
                    return self._processes[slot].call(action, item, self._timeout)
                except _SIGNS_OF_DEATH as error:
                    stalled = isinstance(error, TimeoutError)
                    status = self._processes[slot].stop()
                    if self._closed:
                        break
                    self._processes[slot] = _Process()
            detail = f"two worker processes died on it, the last with status {status}"
            return timed_out(item, self._timeout) if stalled else Failure(Cause.WORKER_DIED, item, detail, RERUN)
        finally:
            self._idle.put(slot)

    def close(self) -> None:
        """Cancel the work that has not started, and kill the worker processes."""
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:  # All are killed first, so that they free their memory at the same time.
            process.kill()
        for process in self._processes:
            process.stop()
