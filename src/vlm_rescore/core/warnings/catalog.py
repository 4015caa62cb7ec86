"""The list of all kinds of warning, from which the reference manual is generated."""

from __future__ import annotations

import importlib
import pkgutil

from vlm_rescore.core import warnings
from vlm_rescore.core.warnings.base import BaseWarning


def warning_classes() -> dict[type[BaseWarning], list[type[BaseWarning]]]:
    """Return the warning classes under each of the three base classes, sorted by code."""
    # `__subclasses__` finds only the classes whose modules have been imported.
    for module in pkgutil.iter_modules(warnings.__path__):
        importlib.import_module(f"{warnings.__name__}.{module.name}")
    return {base: sorted(base.__subclasses__(), key=lambda cls: cls.code) for base in BaseWarning.__subclasses__()}
