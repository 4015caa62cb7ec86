"""Ground truth that is a list for each example, such as a set of boxes or several time spans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.datasets.true_shapes import Refuse, TrueShapes, number_lists, refuse_if_unsupported
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.grounding.syntax import Numbers


def targets_in(kind: ListKind, value: Any) -> list[Numbers] | None:
    """Return the targets in one row's ground-truth value, or None if it holds something other than targets.

    A value of only numbers, such as `[[1, 2, 3, 4]]` or the text of that, is converted directly, and a missing value
    counts as an empty list. Any other text is parsed like a model's answer.
    """
    lists_of_numbers = [] if value is None else number_lists(value)
    if lists_of_numbers is not None:  # The value holds only numbers.
        return kind.as_shapes(lists_of_numbers)
    if not isinstance(value, str):
        return None
    matches = kind.find_all(value, kind.any_syntax)
    return None if matches is None else [numbers for numbers, _syntax in matches]


def read_lists(kind: ListKind, values: Sequence[Any], name: str, refuse: Refuse) -> TrueShapes:
    """Return the targets in the values of the field `name`, or refuse the first row that holds something else."""
    lists = []
    for row, value in enumerate(values):
        targets = targets_in(kind, value)
        if targets is None:
            # Rotated boxes, 3D boxes and masks get a more specific refusal.
            for numbers in number_lists(value) or ():
                refuse_if_unsupported(numbers, row, name, refuse)
            detail = f"{name} is {str(value or '')[:40]!r}"
            raise refuse(Cause.BAD_TRUE_BOX, row, detail, f"Write its {kind.words.one}, or remove the line.", Refusal)
        lists.append(targets)
    members = Shapes.of_lists(lists)
    # The audit of the decoding uses one target of each row, and scoring uses them all.
    return TrueShapes(members.at(kind.representatives(members)), members=members)


def as_lists(values: Floats | Mask, counts: Indices) -> pl.Series:
    """Return a column with a list for each example, made of the next `counts[example]` items of `values`."""
    items = pa.array(values.ravel())
    if values.ndim > 1:  # Each item is itself a list, such as the edges of a box.
        item_offsets = np.arange(len(values) + 1) * values.shape[1]
        items = pa.LargeListArray.from_arrays(item_offsets, items)
    example_offsets = np.append(0, np.cumsum(counts))
    return pl.Series(pa.LargeListArray.from_arrays(example_offsets, items))


def as_shapes(lists: pl.Series) -> Shapes:
    """Return the boxes of a column that `as_lists` made."""
    numbers = lists.explode(empty_as_null=False).explode(empty_as_null=False).to_numpy()
    return Shapes(numbers.reshape(-1, 4).T.astype(float), lists.list.len().to_numpy().astype(np.intp))
