"""Build the flags and commands that we print for users to run, quoted for a shell.

Every printed command that starts with `vlm-rescore` must run exactly as printed, so it has no placeholder and it names
its store.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping


def as_flags(options: Mapping[str, object]) -> str:
    """Return options as flags, such as `--frame letterbox --max-pixels 1024`."""
    words = []
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)


def flag_words(options: Mapping[str, object]) -> list[str]:
    """Return the options that are set, each as `--name=value`. That form allows a value that starts with a dash."""
    words = []
    for name, option in options.items():
        values = option if isinstance(option, list) else [option]
        words += [f"--{name.replace('_', '-')}={value}" for value in values if value]
    return words


def pin_command(path: str, options: Mapping[str, object]) -> str:
    """Return the command that pins a decoding for a file or folder."""
    return f"vlm-rescore pin {shlex.quote(path)} {as_flags(options)}"


def store_command(store: object, *words: str) -> str:
    """Return the command that has these arguments and works on this store."""
    return shlex.join(["vlm-rescore", *words, "--store", str(store)])


def score_command(benchmark: str, path: str) -> str:
    """Return the command that scores a file or folder as this benchmark."""
    return shlex.join(["vlm-rescore", "score", benchmark, path])
