"""The command line."""

from vlm_rescore.cli.entry_point import main

__all__ = ["main"]
