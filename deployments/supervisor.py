"""Run a command until this process's standard input closes, then stop it and delete its scratch folder.

    python supervisor.py SCRATCH_FOLDER SECONDS_TO_STOP COMMAND ...

The input closes however the parent process ends, even by SIGKILL, so a server that is started this way is never left
running. Only the standard library is imported, so that this adds nothing to the server's start-up.
"""

import os
import shutil
import subprocess
import sys
import threading


def supervise(command: list[str], scratch: str, seconds_to_stop: float) -> None:
    """Run `command` until it ends or our standard input closes, and then delete the folder `scratch`.

    The command is killed if it takes more than `seconds_to_stop` to stop.
    """
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def stop_when_input_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        process.terminate()
        try:
            process.wait(seconds_to_stop)
        except subprocess.TimeoutExpired:
            process.kill()

    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    process.wait()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    supervise(command=sys.argv[3:], scratch=sys.argv[1], seconds_to_stop=float(sys.argv[2]))
