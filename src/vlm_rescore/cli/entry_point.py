"""The entry point of the command line. Results go to stdout, and progress and errors go to stderr."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from vlm_rescore.cli.arguments import parser
from vlm_rescore.cli.progress import progress_on_stderr
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.reports.escaping import terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 if everything was done, 1 if something was not, and 2 for wrong usage.

    As in a shell, a signal gives 128 plus its number: 130 for Ctrl-C, 141 for a broken pipe and 143 for SIGTERM.
    """
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A character that the terminal cannot encode must not be an error.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Otherwise it starts a thread for each core of a login node.
    # Imports and parsing create many objects and few cycles, so collect rarely, and not at all when Python exits.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # A normal exit also stops the workers and any server.

    try:
        return _dispatch(arguments)
    except UsageError as error:
        return _report_error(str(error), 2)
    except Refusal as refusal:
        return _report_error(str(refusal), 1)
    except KeyboardInterrupt:
        return _report_error("interrupted. No file was left half written. Run the command again to finish.", 130)
    except BrokenPipeError:  # The reader has gone, as after `| head`. Discard the rest, or the last flush fails too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(arguments: Namespace) -> int:
    """Run the command while showing its progress. It is imported only here, so that --help answers at once."""
    from vlm_rescore.cli import commands

    with progress_on_stderr():
        code = commands.dispatch(arguments)
    sys.stdout.flush()
    return code


def _report_error(message: str, code: int) -> int:
    """Print an error on stderr, and return the exit code `code`."""
    print("vlm-rescore:", "\n".join(map(terminal, message.split("\n"))), file=sys.stderr)
    return code
