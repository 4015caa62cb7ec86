"""What a summary consists of. All of its text is plain, and each renderer escapes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.reports.text import joined

T = TypeVar("T")


@dataclass(frozen=True)
class Item:
    """One statement, which may stand for many results."""

    text: str
    results: Sequence[ResultOutcome] = ()
    """Those whose runs it names."""
    remedy: str = ""
    command: str = ""
    """It runs as it stands."""
    details: Sequence[Item] = ()
    """The results that it stands for, one by one."""
    is_grave: bool = False
    is_minor: bool = False
    """Whether a short summary only counts it."""
    alternative: str = ""
    """Introduces a command that is another way out than the remedy."""

    @property
    def advice(self) -> str:
        return joined(self.remedy, self.alternative)


class Details(Sequence[Item], Generic[T]):
    """Items that are worded only when they are read. Of thousands, a short summary needs only their number."""

    def __init__(self, subjects: Sequence[T], word: Callable[[T], Item]) -> None:
        self._subjects, self._word = subjects, word

    def __len__(self) -> int:
        return len(self._subjects)

    def __getitem__(self, place: Any) -> Any:
        chosen = self._subjects[place]
        return list(map(self._word, chosen)) if isinstance(place, slice) else self._word(chosen)


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    answer: str
    """The whole section in one sentence."""
    items: Sequence[Item] = ()
    """The most important first."""
    legend: str = ""
    """How its tests were made."""
    unlisted: int = 0
    """How many more items there are than even a full summary lists."""
    command: str = ""
    """What lists those."""
    highlight: str = ""
    """The gist of its items, for where the answer is shown apart from them."""
    needs_details: bool = False
    """Whether its items say too little without their first detail."""


@dataclass(frozen=True)
class Summary:
    verdict: str
    headline: str
    ok: bool
    sections: Sequence[Section]
    names: ShortNames
    command: str
    """What lists everything, with full names."""

    @property
    def status(self) -> str:
        return joined(self.verdict, self.headline)

    @property
    def about_names(self) -> str:
        """State once what the short names leave out."""
        if not self.names.is_needed:
            return ""
        left_out = " and ".join(f"“{part}”" for part in self.names.left_out)
        return joined(
            f"Names leave out {left_out}." if left_out else "", "@500 is step 500." if self.names.has_steps else ""
        )

    def in_one_line(self) -> str:
        """Return the counts and, if something failed, the gravest fault with its remedy."""
        if self.ok or not self.sections[0].items:
            return self.headline or self.verdict
        first, *others = self.sections[0].items
        more = f"The summary lists {len(others):,} more." if others else ""
        return " ".join(joined(first.text, first.remedy, self.headline, more).split())
