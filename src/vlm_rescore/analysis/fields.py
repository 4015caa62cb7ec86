"""Reads the fields by which runs are grouped: the keys of their configs, and a few that every result has."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate

BUILT_IN_FIELDS = ("frame", "source", "answers", "step")


def field_reader(name: str, outcomes: Collection[ResultOutcome]) -> Callable[[ResultOutcome], str | None]:
    """Return a function that reads the field `name` from a result, or raise a usage error if no result has it.

    `name` is one of `BUILT_IN_FIELDS`, a dotted config key, or the end of such a key.
    """
    if name in BUILT_IN_FIELDS:
        return lambda outcome: None if getattr(outcome, name) is None else str(getattr(outcome, name))
    keys = {setting.key for outcome in outcomes for setting in outcome.config}
    if not any(key_matches(key, name) for key in keys):
        known = [*BUILT_IN_FIELDS, *sorted(set(map(last_key_part, keys)))]
        advice = (
            "The store keeps only a config's flags, numbers and short names. --label can take a field from a run's name"
        )
        raise UsageError(f"No run's config has the field {name}. The fields are {abbreviate(known, 40)}. {advice}.")

    def read(outcome: ResultOutcome) -> str | None:
        values = {setting.key: setting.value for setting in outcome.config if key_matches(setting.key, name)}
        if name in values:
            return values[name]
        if len(set(values.values())) > 1:
            raise UsageError(f"Several config keys of {outcome.run} end in {name}. Name one of {abbreviate(values)}.")
        return next(iter(values.values()), None)

    return read


def key_matches(key: str, name: str) -> bool:
    """Return whether a dotted config key is `name` or ends in it."""
    return key == name or key.endswith(f".{name}")


def last_key_part(key: str) -> str:
    """Return the part of a dotted config key after its last dot."""
    return key.rpartition(".")[2]


def training_run_of(outcome: ResultOutcome) -> str:
    """Return the name of a result's training run, which is its run's name if it is not a checkpoint."""
    return outcome.training_run or outcome.run


def step_or_final(outcome: ResultOutcome) -> float:
    """Return a result's step for sorting. A result without a step counts as the final model, and sorts last."""
    return math.inf if outcome.step is None else outcome.step
