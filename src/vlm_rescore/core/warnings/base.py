"""The base classes of warnings. A warning tells the user of something that did not stop the work.

To add a warning, write one subclass of `ResultWarning`, `BatchWarning` or `ComparisonWarning` in this package:

- its fields hold the facts of one occurrence;
- `__str__` returns the message, which no code reads back and which can therefore be reworded freely;
- its docstring is its meaning, and `remedy` says what to do, both as the reference manual prints them;
- the other class attributes of its base class say how it is grouped.

The warning's code is the name of its class. Stores keep the codes of result warnings, and users' scripts read them, so
a code that has been released never changes: a class that is renamed sets `code` to its former name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import ClassVar, Self

from msgspec import Struct, structs


class BaseWarning(Struct):
    """What all warnings have in common."""

    code: ClassVar[str]
    """The name of this kind of warning. The summary lists the warnings of one code together."""
    remedy: ClassVar[str]
    """What a user can do about this kind of warning."""

    def __init_subclass__(cls) -> None:
        cls.code = cls.__dict__.get("code", cls.__name__)

    @classmethod
    def meaning(cls) -> str:
        """Return what this kind of warning means, which is the docstring of its class on one line."""
        return " ".join((cls.__doc__ or "").split())


class ResultWarning(BaseWarning):
    """A warning about one result that was scored. Its message is printed after the name of the result."""

    makes_result_partial: ClassVar[bool] = False
    """Whether a result with this warning is marked `partial`, because it covers only a part of its examples."""


class BatchWarning(BaseWarning):
    """A warning about the runs root or the store, as a batch found them."""

    may_hide_results: ClassVar[bool] = False
    """Whether it names a place that could not be read. The summary lists these together, as needing action."""

    @property
    def merge_key(self) -> Hashable | None:
        """A key that the warnings which `merge` turns into one have in common, or None if it is shown by itself."""
        return None

    @classmethod
    def merge(cls, warnings: Sequence[Self]) -> Self:
        """Return one warning that stands for several with the same `merge_key`."""
        raise NotImplementedError


class ComparisonWarning(BaseWarning):
    """A warning about a comparison, a table or a curve, or about the store that they were read from."""

    needs_action: ClassVar[bool] = False
    """Whether a batch's summary also lists it, as a fault of the store that needs action."""


def sort_and_merge(warnings: Iterable[BatchWarning]) -> list[BatchWarning]:
    """Return the warnings sorted by their fields. Those that can be merged are merged, and come last."""
    separate = []
    groups: dict[Hashable, list[BatchWarning]] = defaultdict(list)
    for warning in sorted(warnings, key=lambda warning: str(structs.astuple(warning))):
        if warning.merge_key is None:
            separate.append(warning)
        else:
            groups[warning.code, warning.merge_key].append(warning)
    return [*separate, *(group[0].merge(group) for group in groups.values())]
