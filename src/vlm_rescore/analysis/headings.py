"""Which table each figure belongs in, and under which heading, as papers lay them out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlm_rescore.analysis.cells import cell_heading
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
    table: str
    group: str
    name: str


def headings_of(sections: Sequence[Section], *, are_chosen: bool) -> dict[int, Heading]:
    """By the places of those that a reader is shown, in their order. Unless they `are_chosen`, that is not all."""
    smallest_first = sorted((one for one in sections if one.score.headline), key=lambda section: section.score.n)
    examples = {line.outcome: section.score.n for section in smallest_first for line in section.lines}
    tables: dict[str, list[int]] = defaultdict(list)
    for place, section in enumerate(sections):
        if are_chosen or section.score.headline or section.score.cell:
            tables[_table_of(section, examples)].append(place)
    headings: dict[int, Heading] = {}
    for table, places in sorted(tables.items(), key=lambda pair: column_order(sections[pair[1][0]].score.split)):
        places.sort(key=lambda place: column_order(sections[place].score.split))
        own = {place: sections[place] for place in places}
        has_cells = any(section.score.cell for section in own.values())
        headings |= _of_cells(table, own, are_chosen=are_chosen) if has_cells else _of_splits(table, own)
    return headings


def _table_of(section: Section, examples: Mapping[ResultOutcome, int]) -> str:
    split, outcome = section.score.split, section.lines[0].outcome
    if split in splits.SPLITS:
        return _REFCOCO
    if split is None and isinstance(KINDS.get(outcome.kind or ""), ListKind):
        # Each has several columns, and no packaged set tells one of a lab's data sets from another.
        return f"{section.dataset}, n={max(examples.get(outcome, 0), section.score.n):,}"
    if split is None:
        return section.dataset
    return (
        f"{paper_name(split)}, n={examples[outcome]:,}"
        if outcome.partial and outcome in examples
        else paper_name(split)
    )


def _of_splits(table: str, sections: Mapping[int, Section]) -> dict[int, Heading]:
    """What the names of several standard splits would all end in, such as `n=2,000`, is said once, in the title."""
    names = dict(zip(sections, column_names(list(sections.values())), strict=True))
    if table != _REFCOCO:
        return {place: Heading(table, "", name) for place, name in names.items()}
    endings = {place: name.removeprefix(sections[place].score.split or "") for place, name in names.items()}
    ending, *others = set(endings.values())
    if ending and not others and len(sections) > 1:
        table, endings = f"{table},{ending}", dict.fromkeys(endings, "")
    headings = {}
    for place, section in sections.items():
        family, part = paper_name(section.score.split or "").split()
        headings[place] = Heading(table, family, part + endings[place])
    return headings


def _of_cells(table: str, sections: Mapping[int, Section], *, are_chosen: bool) -> dict[int, Heading]:
    """Each group by text and icon, and then the same for all rows, with the overall figure last."""
    parts: dict[int, Heading] = {}
    overall: dict[int, Heading] = {}
    for place, section in sections.items():
        (parts if section.key.subset else overall)[place] = Heading(table, *cell_heading(section.score))
    if not are_chosen:  # a group's own figure would make the table half as wide again
        divided = {heading.group for heading in parts.values() if heading.name in ELEMENTS}
        parts = {place: own for place, own in parts.items() if own.name in ELEMENTS or own.group not in divided}
    return parts | overall
