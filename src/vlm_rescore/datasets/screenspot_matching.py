"""Recognizing rows as examples of a ScreenSpot set, by their image, instruction and box."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Mask
from vlm_rescore.datasets import screenspot
from vlm_rescore.datasets.box_formats import BoxFormat, possible_formats
from vlm_rescore.datasets.example_rows import ExampleRows
from vlm_rescore.grounding.boxes import EDGES, Boxes


@dataclass(frozen=True)
class ScreenspotMatch:
    """The ScreenSpot set that some rows belong to, and the examples that each row may be."""

    split: str | None
    """The set's name, or None if the rows fit both the first set and v2."""
    candidates: pl.DataFrame
    """The examples that each `row` may be, with the columns of `screenspot.examples`. Most rows have one."""
    size: int
    """The number of examples in the whole set."""
    format: BoxFormat

    def first(self, row_count: int) -> pl.DataFrame:
        """Return one example for each row, or nulls for a row that matches none.

        `candidates` has a line for each pair of a `row` and an example that it may be, which `number` identifies.
        Rows that share several candidate examples take one each, in order.
        """
        # Each line's example is the `nth` of the row's `choices` examples.
        options = self.candidates.with_columns(nth=pl.int_range(pl.len()).over("row"), choices=pl.len().over("row"))
        each_row_has_one_example = options.height == options["row"].n_unique() == row_count
        if each_row_has_one_example:
            return options
        # The first row that shares the examples takes example 0, the second takes example 1, and so on, wrapping round.
        earlier_rows_with_example = pl.col("row").rank("dense").over("number") - 1
        options = _without_guessed_subsets(options.with_columns(turn=earlier_rows_with_example % pl.col("choices")))
        # The example whose turn it is sorts first. A row that has no such example takes another of its examples.
        is_out_of_turn = pl.col("nth") != pl.col("turn")
        chosen = options.sort("row", is_out_of_turn).unique("row", keep="first")
        return pl.DataFrame({"row": np.arange(row_count)}).join(chosen, on="row", how="left", maintain_order="left")


def _without_guessed_subsets(options: pl.DataFrame) -> pl.DataFrame:
    """Empty the `subset`, such as `web`, of each row for which it would be a guess.

    Each line pairs a `row` with one of its `choices` candidate examples, which `number` identifies. The subset is known
    if all those examples have the same one, or if enough rows share the examples for every one to be taken.
    """
    has_one_subset = pl.col("subset").n_unique().over("row") == 1
    rows_with_example = pl.len().over("number")
    has_enough_rows = (rows_with_example >= pl.col("choices")).all().over("row")
    return options.with_columns(pl.when(has_enough_rows | has_one_subset).then("subset").otherwise(pl.lit("")))


def match_screenspot(rows: ExampleRows) -> ScreenspotMatch | None:
    """Match the rows to the ScreenSpot set that has most of them. Return None if it has fewer than half.

    A tie goes to the set that has more of the rows' instructions, and then to the one that the file's name mentions.
    """
    candidates, form = _agreeing_candidates(rows)
    counted = candidates.group_by("split").agg(
        rows=pl.col("row").n_unique(), same_instruction_rows=pl.col("row").filter("same_words").n_unique()
    )
    evidence = {split: (matched, same_instruction_rows) for split, matched, same_instruction_rows in counted.rows()}
    if not evidence:
        return None
    best_evidence = max(evidence.values())
    matched_rows, _ = best_evidence
    if matched_rows < rows.table.height / 2:
        return None
    best = [split for split in screenspot.SETS if evidence.get(split) == best_evidence]
    named = screenspot.set_named(rows.name)
    # If sets tie and the file names none of them, the last one supplies the examples, but the split stays unknown.
    chosen_set = named if named and named in best else best[-1]
    split = chosen_set if chosen_set == named or len(best) == 1 else None
    return ScreenspotMatch(
        split, candidates.filter(split=chosen_set).sort("row", "number"), screenspot.size(chosen_set), form
    )


def _agreeing_candidates(rows: ExampleRows) -> tuple[pl.DataFrame, BoxFormat]:
    """Return the ScreenSpot examples that have each row's box, and the format of the rows' boxes.

    Rows without boxes are matched by instruction. The column `same_words` says whether the instructions are equal.
    """
    numbers = rows.shapes.numbers if rows.shapes else None
    candidates = _candidates(rows.table, numbers).with_columns(same_words=pl.col("words") == pl.col("instruction"))
    if numbers is None:
        return candidates.filter("same_words"), BoxFormat()
    # The rows' boxes are taken to be in the order and units that agree with the most candidates.
    masks = {form: _boxes_agree(candidates, numbers, form) for form in possible_formats(numbers, rows.declared)}
    form = max(masks, key=lambda form: np.count_nonzero(masks[form]))
    candidates = candidates.filter(masks[form])
    # If some of a row's candidates in a set have its instruction, the others are dropped.
    return candidates.filter(pl.col("same_words") == pl.col("same_words").any().over("row", "split")), form


def _candidates(rows: pl.DataFrame, numbers: Boxes | None) -> pl.DataFrame:
    """Return each row's candidate examples: those on its image or else those with its instruction or box corner.

    `numbers` are the rows' ground-truth boxes as written. In the result, `words` is the hash of the row's instruction,
    `instruction` is that of the example's, and `number` identifies the example.
    """
    examples = screenspot.examples()
    words = pl.Series(map(screenspot.instruction_hash, rows["expression"].to_list()), dtype=pl.Int64)
    keys = pl.DataFrame({"row": np.arange(rows.height), "key": screenspot.image_keys(rows["image"]), "words": words})
    pairs = keys.join(examples, on="key").select("row", "words", "number")
    others = keys.join(examples, on="key", how="anti")
    if others.height:
        joins = [others.join(examples, left_on="words", right_on="instruction")]
        if numbers is not None:
            left, top = np.rint(numbers[:2, others["row"].to_numpy()])
            joins.append(others.with_columns(left=left, top=top).join(examples, on=["left", "top"]))
        pairs = pl.concat([pairs, *(join.select(pairs.columns) for join in joins)]).unique()
    return pairs.join(examples, on="number")


def _boxes_agree(pairs: pl.DataFrame, numbers: Boxes, form: BoxFormat) -> Mask:
    """Return, for each pair of a row and a candidate example, whether their boxes agree within rounding."""
    standard_boxes, sizes = pairs.select(EDGES).to_numpy().T, pairs.select("width", "height").to_numpy().T
    row_boxes = form.in_pixels(numbers[:, pairs["row"].to_numpy()], sizes)
    # Rounding may move an edge by a pixel or, in relative coordinates, by a thousandth of the image's side. Both limits
    # have a little slack.
    tolerance = 1.01 if form.scale is None else np.maximum(1.01, 0.0011 * np.tile(sizes, (2, 1)))
    is_near: Mask = (np.abs(row_boxes - standard_boxes) <= tolerance).all(axis=0)
    return is_near
