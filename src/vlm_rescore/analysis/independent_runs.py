"""Decides which results count as independent runs in a table's row. Copies of one evaluation are not seeds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from vlm_rescore.analysis.copies import Copies
from vlm_rescore.core.outcomes import Identity, ResultOutcome

_MANY_COPIES = 3


class LeftOut(NamedTuple):
    """A run that is not in a table, with the reason."""

    run: str
    why: Literal[
        "not scored",
        "no field",
        "other checkpoint",
        "few examples",
        "part of a split",
        "copy",
        "shared baseline",
        "differs from copies",
    ]
    what: str = ""
    """The dataset, field or split that the reason refers to, or the run that counts in this one's place."""
    state: str = ""
    """The state of a result that is not scored."""
    pool: str = ""
    """The name of the set of datasets whose results can be compared with this one."""


def find_non_independent(
    results: Sequence[ResultOutcome], copies: Copies, in_table: Collection[Identity]
) -> dict[Identity, LeftOut]:
    """Return which of the results averaged in one table cell are not independent runs, each with the reason.

    They are left out of the mean, but at least one result always counts. `copies` finds results that are copies of one
    evaluation, and `in_table` holds the results of the whole table.
    """
    left_out: dict[Identity, LeftOut] = {}
    shared = list(_shared_baselines(results, copies, in_table))
    if len(shared) < len(results):
        left_out |= {outcome.identity: LeftOut(outcome.run, "shared baseline") for outcome in shared}
    results = [outcome for outcome in results if outcome.identity not in left_out]
    originals = copies.originals(results)
    for outcome in results:
        if original := originals.get(outcome.identity):
            left_out[outcome.identity] = LeftOut(outcome.run, "copy", original.run)
    return left_out | dict(_differing_from_copies(results, originals))


def _shared_baselines(
    results: Sequence[ResultOutcome], copies: Copies, in_table: Collection[Identity]
) -> Iterator[ResultOutcome]:
    """Yield the evaluations of a base model that were copied into this experiment from elsewhere.

    `results` are those averaged in one table cell, and `in_table` holds those of the whole table. A result is taken
    for a copied base model if it has no training step and has a copy outside the cell that is more than a backup.
    """
    in_cell = {outcome.identity for outcome in results}
    cell_has_checkpoints = any(outcome.step for outcome in results)
    for outcome in results:
        outside_copies = [copy for copy in copies.of(outcome) if copy.identity not in in_cell]
        if outcome.step or not outside_copies:
            continue
        table_has_copy_of_same_name = any(
            copy.identity in in_table and _folder_name(copy) == _folder_name(outcome) for copy in outside_copies
        )
        # Without one of these signs, the copy may be just the backup of a real run.
        if cell_has_checkpoints or table_has_copy_of_same_name or len(outside_copies) > 1:
            yield outcome


def _folder_name(outcome: ResultOutcome) -> str:
    return outcome.run.rpartition("/")[2]


def _differing_from_copies(
    results: Sequence[ResultOutcome], originals: dict[Identity, ResultOutcome]
) -> Iterator[tuple[Identity, LeftOut]]:
    """Yield the results that differ from the rest, if all have the same name and most are copies of one evaluation.

    Such a model has no seeds. A result with its name but other answers must have been evaluated in another way.
    `originals` maps each copy to the result that it repeats.
    """
    if not originals:
        return
    original, repeats = Counter(originals.values()).most_common(1)[0]
    identical = repeats + 1  # the original and its copies
    is_mostly_copies = identical >= _MANY_COPIES and 2 * identical > len(results)
    have_one_name = len(set(map(_folder_name, results))) == 1
    is_training_checkpoint = bool(original.step)
    if is_mostly_copies and have_one_name and not is_training_checkpoint:
        for outcome in results:
            if originals.get(outcome.identity, outcome) != original:
                yield outcome.identity, LeftOut(outcome.run, "differs from copies", original.run)
