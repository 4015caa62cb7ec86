"""Orders and names the columns of a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vlm_rescore.analysis.rows import Section
from vlm_rescore.datasets import splits


def column_order(split: str | None) -> int:
    """Return a split's position in the order that papers use. Anything but a standard split comes last."""
    return splits.IN_ORDER.index(split) if split in splits.IN_ORDER else len(splits.IN_ORDER)


def column_names(sections: Sequence[Section]) -> list[str]:
    """Return a unique name for each section's column, with no more detail than it takes to tell the columns apart."""
    has_several_quantities = len({section.key.quantity for section in sections}) > 1

    def column_name(number: int, detail: int) -> str:
        """Name one column. A `detail` of 1 adds its dataset, 2 also its size, and 3 also its number."""
        section = sections[number]
        split, examples = section.score.split, section.score.n
        base_name = split or section.key.subset or section.dataset
        parts = [base_name]
        # `cell` marks one entry of a split's breakdown, such as ScreenSpot's web icons.
        if split and section.score.cell:
            parts.append(section.key.subset)
        if has_several_quantities:
            parts.append(section.key.quantity)
        # A reader takes the bare name of a standard split for the whole of it. One missing example is tolerated.
        is_part_of_split = split and not section.score.cell and examples < splits.size(split) - 1
        if detail >= 2 or is_part_of_split:
            parts.append(f"n={examples:,}")
        if detail >= 1 and section.dataset != base_name:
            parts.append(f"({section.dataset})")
        if detail >= 3:
            parts.append(f"#{number + 1}")
        return " ".join(filter(None, parts))

    names = [column_name(number, detail=0) for number in range(len(sections))]
    for detail in (1, 2, 3):
        name_counts = Counter(names)
        names = [column_name(number, detail) if name_counts[short] > 1 else short for number, short in enumerate(names)]
    return names
