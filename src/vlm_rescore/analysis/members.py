"""Which of the results that a table's row names are its runs. Copies are not seeds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from vlm_rescore.analysis.copies import Copies
from vlm_rescore.core.outcomes import Identity, ResultOutcome

_MANY_COPIES = 3


class LeftOut(NamedTuple):
    run: str
    why: Literal[
        "not scored",
        "no field",
        "other checkpoint",
        "few examples",
        "part of a split",
        "copy",
        "shared baseline",
        "namesake",
    ]
    what: str = ""
    """The dataset, the field, the split, or the run that counts in its place."""
    state: str = ""
    pool: str = ""


def not_runs_of_their_own(
    results: Sequence[ResultOutcome], copies: Copies, in_table: Collection[Identity]
) -> dict[Identity, LeftOut]:
    """Return those of one cell's results that do not count in its mean, with the reason. At least one does count."""
    left_out: dict[Identity, LeftOut] = {}
    shared = list(_shared_baselines(results, copies, in_table))
    if len(shared) < len(results):
        left_out |= {outcome.identity: LeftOut(outcome.run, "shared baseline") for outcome in shared}
    results = [outcome for outcome in results if outcome.identity not in left_out]
    originals = copies.originals(results)
    for outcome in results:
        if original := originals.get(outcome.identity):
            left_out[outcome.identity] = LeftOut(outcome.run, "copy", original.run)
    return left_out | dict(_namesakes(results, originals))


def _shared_baselines(
    results: Sequence[ResultOutcome], copies: Copies, in_table: Collection[Identity]
) -> Iterator[ResultOutcome]:
    """Yield each base model's evaluation that was copied into this experiment, and says nothing about it.

    One copy elsewhere is no evidence by itself, since it may be a backup of a real run.
    """
    inside = {outcome.identity for outcome in results}
    has_checkpoints = any(outcome.step for outcome in results)
    for outcome in results:
        elsewhere = [copy for copy in copies.of(outcome) if copy.identity not in inside]
        in_another_row = any(copy.identity in in_table and _name(copy) == _name(outcome) for copy in elsewhere)
        if elsewhere and not outcome.step and (has_checkpoints or in_another_row or len(elsewhere) > 1):
            yield outcome


def _name(outcome: ResultOutcome) -> str:
    return outcome.run.rpartition("/")[2]


def _namesakes(
    results: Sequence[ResultOutcome], originals: dict[Identity, ResultOutcome]
) -> Iterator[tuple[Identity, LeftOut]]:
    """Yield the exceptions, where most experiments hold one and the same evaluation of a model under one name.

    That model has no seeds, so a result of its name with other answers was evaluated in another way.
    """
    for original, repeats in Counter(originals.values()).most_common(1):
        is_everywhere = repeats + 1 >= _MANY_COPIES and 2 * (repeats + 1) > len(results)
        if is_everywhere and len(set(map(_name, results))) == 1 and not original.step:
            for outcome in results:
                if originals.get(outcome.identity, outcome) != original:
                    yield outcome.identity, LeftOut(outcome.run, "namesake", original.run)
