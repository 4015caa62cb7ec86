"""Handling examples that are answered more than once, as after a restart or when a sampler pads its shards."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.examples import LastAnswerCounts, RepeatedRows
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.datasets.example_rows import Origins
from vlm_rescore.harnesses.ambiguity import Ambiguous
from vlm_rescore.runs.results import ResultFiles

_MOST_CONFLICTS = 0.01
"""If this share of the examples has different answers, the files hold several evaluations."""
_RUN_LENGTH = 10
"""This many consecutive rows that equal earlier consecutive rows are a repeat. Single rows may be equal by chance."""
_ORDINALS = ("first", "second", "third", "fourth")


class DistinctRows(NamedTuple):
    """The rows that are scored, and warnings about those that are not."""

    rows: Indices
    """One row for each example, in the order in which the examples first appear."""
    warnings: list[ResultWarning]


def first_rows(keys: Indices, answers: pl.Series, objects: Indices, allowed_repeats: Indices) -> Indices:
    """Return, for each row, the position of the first row that answers the same example.

    Rows with equal `keys`, which count up from 0, look like the same example. They are found to be repeats in two ways:

    1. A long sequence of varied keys that equals an earlier sequence, as after a restart, is a repeat.
    2. Any other row with an earlier row's key is a repeat, unless its object has an allowance for it. Some standard
       sets really do ask a question twice, so each object (rows with equal `objects`) may keep `allowed_repeats` such
       rows as examples of their own. A negative allowance marks rows that cannot be identified, which skip this step.
    """
    first = np.arange(len(keys))
    shares_key = np.bincount(keys)[keys] > 1
    if not shares_key.any():
        return first

    # Step 1 can find a sequence only if `_RUN_LENGTH` consecutive rows each share their key with some other row.
    shared_keys_per_window = np.convolve(shares_key, np.ones(_RUN_LENGTH), "same")
    if shared_keys_per_window.max() == _RUN_LENGTH:
        _mark_repeated_runs(keys, first)

    # Step 2 decides the rows that step 1 left unmarked.
    is_unmarked = first == np.arange(len(keys))
    is_undecided = is_unmarked & shares_key & (allowed_repeats >= 0)
    by_key: dict[int, list[int]] = defaultdict(list)
    for row in np.flatnonzero(is_undecided).tolist():
        by_key[int(keys[row])].append(row)
    for later_rows in _later_rows_by_object(by_key.values(), answers, objects):
        allowance = allowed_repeats[later_rows[0].row]
        # Rows with a new answer sort first. They are likeliest to be examples of their own, so they get the allowance.
        for repeat in sorted(later_rows)[allowance:]:
            first[repeat.row] = repeat.earlier_row
    while (first[first] != first).any():  # A row may repeat a row that is itself a repeat.
        first = first[first]
    return first


class _LaterRow(NamedTuple):
    """A row with the same key as an earlier row. Those that sort first are likeliest to be examples of their own."""

    has_earlier_answer: bool
    position_in_key: float
    """Its position among the rows with its key, divided by their number. This favours the most repeated expression."""
    row: int
    earlier_row: int


def _later_rows_by_object(
    rows_of_keys: Iterable[list[int]], answers: pl.Series, objects: Indices
) -> Iterable[list[_LaterRow]]:
    """Return all but the first row of each key, grouped by the object that they refer to.

    Each list in `rows_of_keys` has the rows of one key, which look like one example. Each later row is returned with
    the row that it may repeat: the first one with the same answer, or else the first of its list.
    """
    by_object: dict[int, list[_LaterRow]] = defaultdict(list)
    for rows in rows_of_keys:
        first_with_answer = {answers[rows[0]]: rows[0]}
        for position, row in enumerate(rows[1:], 1):
            same_answer_row = first_with_answer.setdefault(answers[row], row)
            has_earlier_answer = same_answer_row != row
            earlier_row = same_answer_row if has_earlier_answer else rows[0]
            # Later rows are ranked by this as examples of their own, lowest first, which favours the most repeated key.
            relative_position = position / len(rows)
            by_object[int(objects[row])].append(_LaterRow(has_earlier_answer, relative_position, row, earlier_row))
    return by_object.values()


def _mark_repeated_runs(keys: Indices, first: Indices) -> None:
    """Find the runs of consecutive rows whose keys repeat an earlier run, as after a restart.

    For each row of such a run, `first` is set in place to the position of the earlier row that it repeats.
    """
    if len(keys) < 2 * _RUN_LENGTH:
        return
    windows = np.lib.stride_tricks.sliding_window_view(keys, _RUN_LENGTH)
    # A sum with random weights serves as a hash of each window.
    weights = np.random.default_rng(0).integers(2**62, size=_RUN_LENGTH)
    _, earliest, group = np.unique(windows @ weights, return_index=True, return_inverse=True)
    # A window whose key hardly changes may equal an earlier one by chance.
    is_varied = np.count_nonzero(np.diff(windows), axis=1) >= _RUN_LENGTH // 3
    starts_after_earliest_ends = earliest[group] + _RUN_LENGTH <= np.arange(len(windows))
    starts = np.flatnonzero(starts_after_earliest_ends & is_varied)
    for offset in range(_RUN_LENGTH):
        first[starts + offset] = earliest[group[starts]] + offset


def distinct_rows(first: Indices, answers: pl.Series, origins: Origins, result: ResultFiles) -> DistinctRows:
    """Return the row to score for each example, or refuse if many examples have different answers.

    `first` has, for each row, the position of the first row of the same example. Of different answers to one example,
    the last is scored, unless `result.turn` gives the index of the one to use.
    """
    rows = np.flatnonzero(first == np.arange(len(first)))
    if len(rows) == len(first):
        return DistinctRows(rows, [])
    table = pl.DataFrame({"row": np.arange(len(first)), "first": first, "answer": answers})
    # A row's turn is the number of earlier answers to the same example.
    table = table.with_columns(turn=pl.int_range(pl.len()).over("first"))
    if result.turn is not None:
        return DistinctRows(table.filter(turn=result.turn)["row"].to_numpy().astype(np.intp), [])
    examples = table.group_by("first", maintain_order=True).agg(pl.last("row"), answers=pl.col("answer").n_unique())
    conflicts = examples.filter(pl.col("answers") > 1)
    if conflicts.height >= _MOST_CONFLICTS * len(rows):
        raise _conflicting_answers_refusal(table, conflicts, origins, result)
    scored_rows = examples.select(pl.when(pl.col("answers") > 1).then("row").otherwise("first")).to_series().to_numpy()
    warnings: list[ResultWarning] = []
    if repeats := len(first) - int(examples["answers"].sum()):
        warnings.append(RepeatedRows(repeats))
    if conflicts.height:
        warnings.append(LastAnswerCounts(conflicts.height))
    return DistinctRows(scored_rows.astype(np.intp), warnings)


def distinct_by_id(
    ids: pl.Series, answers: pl.Series, origins: Origins, result: ResultFiles
) -> tuple[Sequence[int], list[ResultWarning]]:
    """Return the rows to score in a harness's log, where each example has an id, and any warnings."""
    keys = ids.rank("dense").to_numpy().astype(np.intp)
    # Rows with the same id are always the same example, so each id is its own object and is allowed no repeats.
    first = first_rows(keys, answers, objects=keys, allowed_repeats=np.zeros(len(ids), np.intp))
    rows, warnings = distinct_rows(first, answers, origins, result)
    return rows.tolist(), warnings


def _conflicting_answers_refusal(
    table: pl.DataFrame, conflicts: pl.DataFrame, origins: Origins, result: ResultFiles
) -> Ambiguous:
    """Return the refusal for files with several answers to each example. Each set of answers is an option.

    In `table`, a row's `turn` is the number of earlier answers to its example. `conflicts` has the first and the last
    row of each example with different answers, as `first` and `row`.
    """
    earlier, later = conflicts.select("first", "row").row(0)
    places = [f"line {origins.lines[row]} of {origins.file(row).name}" for row in (earlier, later)]
    detail = f"{count(conflicts.height, 'example')} have different answers, such as on {' and '.join(places)}"
    options = {}
    for turn, ordinal in enumerate(_ORDINALS[: table["turn"].n_unique()]):
        files = Counter(origins.file(row).name for row in table.filter(turn=turn)["row"])
        where = f" (in {abbreviate(files)})" if len(origins.files) > 1 else ""
        options[f"the {ordinal} answers{where}"] = replace(result, turn=turn)
    remedy = "Keep the rows of one evaluation, or add a field such as `model` or `sample` to distinguish them."
    if len(origins.files) > 1:
        remedy = "Files of an earlier evaluation with more GPUs are probably left here. Move them away."
    return Ambiguous(Cause.CONFLICTING_IDS, result.predictions[0], detail, remedy, options)
