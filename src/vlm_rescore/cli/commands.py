"""Choose the function that carries out a command.

Each command is a function of the same name, which calls the API and prints. It returns its exit code, or None for 0.
"""

import importlib
from argparse import Namespace
from typing import Any

from vlm_rescore.cli.output import print_warnings

_MODULES = {
    **dict.fromkeys(("run", "demo", "backfill", "build-metadata", "serve"), "batch_commands"),
    **dict.fromkeys(("score", "show", "validate", "pack"), "file_commands"),
}
"""The module of each command that is not in `store_commands`. Only that module is imported, to save start-up time."""


def dispatch(arguments: Namespace) -> int:
    """Run a command and return its exit code. However it ends, warn of any damage that it met in the store."""
    module_name = _MODULES.get(arguments.command, "store_commands")
    module = importlib.import_module(f"vlm_rescore.cli.{module_name}")
    command_function = getattr(module, arguments.command.replace("-", "_"))
    try:
        return command_function(arguments) or 0  # A command that returns None has succeeded.
    finally:
        if "store_reader" in arguments:  # A command that reads the store leaves its reader here.
            print_warnings(arguments.store_reader.damage_warnings())


def flag_values(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Return the values of the named flags, to be passed on as keyword arguments."""
    return {name: getattr(arguments, name) for name in names}
