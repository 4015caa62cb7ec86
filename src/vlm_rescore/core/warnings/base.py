"""The base classes of warnings, which tell a user of a doubt that does not stop a score."""

from __future__ import annotations

from msgspec import Struct


class Message(Struct):
    @property
    def code(self) -> str:
        """What notes are grouped by. The store keeps it beside the words."""
        return type(self).__name__


class ResultWarning(Message):
    """About a result that was scored."""


class BatchWarning(Message):
    """About the tree or the store, as a batch found them."""


class ComparisonWarning(Message):
    """About a comparison or a table."""
