"""Show a batch's progress on stderr: a bar in a terminal, or a line for every tenth of the work in a log file."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vlm_rescore.reports.escaping import terminal

if TYPE_CHECKING:
    from rich.progress import Progress


@contextlib.contextmanager
def progress_on_stderr() -> Iterator[None]:
    """Send the package's log to stderr while the block runs."""
    log, handler = logging.getLogger("vlm_rescore"), _ProgressHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.stop_bar()


def _completes_a_tenth(done: int, total: int) -> bool:
    return done * 10 // total > (done - 1) * 10 // total


class _ProgressHandler(logging.Handler):
    """Prints log records. A record with a `progress` of (done, total) updates the progress display instead."""

    _bar: Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        """Print a record's message on stderr or, if it has a `progress` attribute, show that progress.

        A terminal gets a bar. A log file gets a line at the end, and at each tenth of a job of more than ten steps.
        """
        done, total = getattr(record, "progress", (0, 0))
        if not total:
            print(terminal(record.getMessage()), file=sys.stderr, flush=True)
        elif sys.stderr.isatty():
            self._update_bar(record.getMessage(), done, total)
        elif done == total or (total > 10 and _completes_a_tenth(done, total)):
            print(f"{record.getMessage()}: {done:,}/{total:,}", file=sys.stderr, flush=True)

    def _update_bar(self, title: str, done: int, total: int) -> None:
        """Move the progress bar to `done`. The first call starts it, and it stops when `done` reaches `total`."""
        if self._bar is None:
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            self._bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
            self._bar.add_task(title, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done)
        if done == total:
            self.stop_bar()

    def stop_bar(self) -> None:
        """Finish the progress bar, if one is showing."""
        if self._bar:
            self._bar.stop()
