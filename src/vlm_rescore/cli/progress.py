"""Following a batch on stderr: a bar on a terminal, and a line for each tenth in a log."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from vlm_rescore.flows.runner import Watcher

if TYPE_CHECKING:
    from rich.progress import Progress


class StderrWatcher(Watcher):
    _bar: Progress | None = None

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def advance(self, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            if done == total or (total > 10 and done * 10 // total > (done - 1) * 10 // total):
                self.say(f"Rescoring: {done:,}/{total:,}")
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            self._bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
            self._bar.add_task("Rescoring", total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
