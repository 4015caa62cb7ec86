"""Assigns each metric to a table and gives it a column heading, in the way that papers lay them out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlm_rescore.analysis.cell_names import cell_heading
from vlm_rescore.analysis.columns import column_names, column_order
from vlm_rescore.analysis.rows import Section
from vlm_rescore.benchmarks.localization.points import ELEMENTS
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.datasets import splits
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind

_REFCOCO = "RefCOCO"


class Heading(NamedTuple):
    """A column's table, the heading that it shares with its neighbours, and its own heading."""

    table: str
    group: str
    name: str


def headings_of(sections: Sequence[Section], *, show_all: bool) -> dict[int, Heading]:
    """Return the heading of each printed section by its index in `sections`, in the order of the columns.

    Unless `show_all` is set, only main metrics and cells (parts of a benchmark, such as `Mobile text`) are printed.
    """
    main_sections = [section for section in sections if section.score.headline]
    # A result's size is that of its largest main score, which sorts last and so overwrites the others.
    smallest_first = sorted(main_sections, key=lambda section: section.score.n)
    examples = {line.outcome: section.score.n for section in smallest_first for line in section.lines}
    tables: dict[str, list[int]] = defaultdict(list)
    for index, section in enumerate(sections):
        if show_all or section.score.headline or section.score.cell:
            tables[_table_title(section, examples)].append(index)
    headings: dict[int, Heading] = {}

    def position(index: int) -> int:
        return column_order(sections[index].score.split)

    for table in sorted(tables, key=lambda title: position(tables[title][0])):
        table_sections = {index: sections[index] for index in sorted(tables[table], key=position)}
        if any(section.score.cell for section in table_sections.values()):
            headings |= _cell_headings(table, table_sections, show_all=show_all)
        else:
            headings |= _split_headings(table, table_sections)
    return headings


def _table_title(section: Section, examples: Mapping[ResultOutcome, int]) -> str:
    """Return the title of the table for a section, which holds the results' scores on one metric.

    All RefCOCO splits share one table. Any other is named after its standard split or else its dataset, with the number
    of examples if it covers only part of the split. `examples` holds the size of each result.
    """
    split, outcome = section.score.split, section.lines[0].outcome
    if split in splits.SPLITS:
        return _REFCOCO
    if split is None and isinstance(KINDS.get(outcome.kind or ""), ListKind):
        # Sets and spans have no standard splits, so only the size tells a lab's datasets apart.
        return f"{section.dataset}, n={max(examples.get(outcome, 0), section.score.n):,}"
    if split is None:
        return section.dataset
    if outcome.partial and outcome in examples:
        return f"{paper_name(split)}, n={examples[outcome]:,}"
    return paper_name(split)


def _split_headings(title: str, sections: Mapping[int, Section]) -> dict[int, Heading]:
    """Return the headings of the table `title`, which has a column for each split, by the keys of `sections`.

    RefCOCO columns have two levels, such as `RefCOCO+` above `testA`. If all their names have the same ending after the
    split, such as `n=2,000`, it moves to the table's title.
    """
    names = dict(zip(sections, column_names(list(sections.values())), strict=True))
    if title != _REFCOCO:
        return {index: Heading(title, group="", name=name) for index, name in names.items()}
    endings = {index: name.removeprefix(sections[index].score.split or "") for index, name in names.items()}
    ending, *other_endings = set(endings.values())
    all_share_the_ending = len(sections) > 1 and not other_endings
    if ending and all_share_the_ending:
        title = f"{title},{ending}"
        endings = dict.fromkeys(endings, "")
    headings = {}
    for index, section in sections.items():
        dataset, split = paper_name(section.score.split or "").split()
        headings[index] = Heading(title, group=dataset, name=split + endings[index])
    return headings


def _cell_headings(title: str, sections: Mapping[int, Section], *, show_all: bool) -> dict[int, Heading]:
    """Return the headings of a benchmark's breakdown: text and icon for each group, such as Mobile, then the total.

    A group that is divided into these UI elements also gets its own total only if `show_all` is set.
    """
    parts: dict[int, Heading] = {}
    overall: dict[int, Heading] = {}
    for index, section in sections.items():
        heading = Heading(title, *cell_heading(section.score))
        if section.key.subset:
            parts[index] = heading
        else:
            overall[index] = heading
    if not show_all:  # each group's total would make the table 50% wider
        divided_groups = {heading.group for heading in parts.values() if heading.name in ELEMENTS}
        parts = {
            index: heading
            for index, heading in parts.items()
            if heading.name in ELEMENTS or heading.group not in divided_groups
        }
    return parts | overall
