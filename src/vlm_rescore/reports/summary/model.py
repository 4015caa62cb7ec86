"""The parts of a summary: sections and their items. All text in them is plain, and each renderer escapes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.reports.text import joined

T = TypeVar("T")


@dataclass(frozen=True)
class Item:
    """One statement in a section, which may be about many results."""

    text: str
    results: Sequence[ResultOutcome] = ()
    """The results whose runs it names."""
    remedy: str = ""
    command: str = ""
    """A command to print after the remedy, which runs exactly as printed."""
    details: Sequence[Item] = ()
    """The items below it, usually one for each of its results."""
    is_grave: bool = False
    """Whether the report highlights it as an error."""
    is_minor: bool = False
    """Whether a short summary only counts it."""
    alternative: str = ""
    """The sentence that introduces `command`, where that is an alternative to the remedy."""

    @property
    def advice(self) -> str:
        """The remedy, followed by any alternative."""
        return joined(self.remedy, self.alternative)


class LazyItems(Sequence[Item], Generic[T]):
    """A list of items that are built only when they are read. Of thousands, a short summary shows only a few."""

    def __init__(self, subjects: Sequence[T], make_item: Callable[[T], Item]) -> None:
        self._indices = range(len(subjects))
        self._item_at = cache(lambda index: make_item(subjects[index]))

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return list(map(self._item_at, chosen)) if isinstance(index, slice) else self._item_at(chosen)


@dataclass(frozen=True)
class Section:
    """The part of a summary that answers one question."""

    key: str
    """The name by which renderers recognize it."""
    title: str
    answer: str
    """The whole section in one sentence."""
    items: Sequence[Item] = ()
    """Its statements, with the most important first."""
    legend: str = ""
    """How the p-values in its items were computed."""
    unlisted: int = 0
    """How many more items there are than even a full summary lists."""
    command: str = ""
    """The command that lists the unlisted items."""
    highlight: str = ""
    """Its most important fact, for renderers that show `answer` apart from the items."""
    needs_details: bool = False
    """Whether its items say too little without their first detail."""


@dataclass(frozen=True)
class Summary:
    """The summary of a batch."""

    verdict: str
    """Whether the batch finished, in a few words."""
    headline: str
    """The number of results in each state."""
    ok: bool
    """Whether the batch finished, and nothing was blocked or failed."""
    sections: Sequence[Section]
    names: ShortNames
    command: str
    """The command that lists everything, with the full names of runs."""

    @property
    def status(self) -> str:
        """The first line of the summary."""
        return joined(self.verdict, self.headline)

    @property
    def about_names(self) -> str:
        """The footnote that explains the short names of runs, or '' if names are not shortened."""
        if not self.names.is_needed:
            return ""
        left_out = " and ".join(f"“{part}”" for part in self.names.left_out)
        about_parts = f"Run names are shown without {left_out}." if left_out else ""
        about_steps = "In a name, @500 means training step 500." if self.names.has_steps else ""
        return joined(about_parts, about_steps)

    def in_one_line(self) -> str:
        """Return the number of results in each state and, if something failed, the most serious fault with its remedy.

        `headline` holds those numbers. If it is empty, `verdict` says whether the batch finished.
        """
        faults = () if self.ok else self.sections[0].items  # The first section lists what the user must act on.
        if not faults:
            return self.headline or self.verdict
        first, *others = faults
        more = f"The summary lists {len(others):,} more." if others else ""
        return " ".join(joined(first.text, first.remedy, self.headline, more).split())
