"""The command line. Results go to stdout, progress to stderr. Exit 0: all done; 1: something was not; 2: usage."""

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
from vlm_rescore.cli.progress import shown_on_stderr
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.reports.escaping import terminal


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or it starts a thread for each core of a login node
    gc.set_threshold(200_000)  # imports and decoding make a great many objects, and few cycles
    atexit.register(gc.freeze)  # or Python searches them all for cycles once more as it ends
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that workers and servers are stopped on the way out

    try:
        return _dispatch(arguments)
    except UsageError as error:
        return _complain(str(error), 2)
    except Refusal as refusal:
        return _complain(str(refusal), 1)
    except KeyboardInterrupt:
        return _complain("interrupted. No file is half written, and running again finishes the job.", 130)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(arguments: Namespace) -> int:
    """The commands are imported only now, so that --help answers at once."""
    from vlm_rescore.cli import commands

    with shown_on_stderr():
        code = commands.dispatch(arguments)
    sys.stdout.flush()
    return code


def _complain(message: str, code: int) -> int:
    print("vlm-rescore:", "\n".join(map(terminal, message.split("\n"))), file=sys.stderr)
    return code
