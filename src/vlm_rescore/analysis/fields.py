"""The fields by which runs are grouped: their configs' keys, and what we know of them ourselves."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate

OWN_FIELDS = ("frame", "source", "answers", "step")


def field_reader(name: str, outcomes: Collection[ResultOutcome]) -> Callable[[ResultOutcome], str | None]:
    """A config key by its last name or its whole path, or one of `OWN_FIELDS`."""
    if name in OWN_FIELDS:
        return lambda outcome: None if getattr(outcome, name) is None else str(getattr(outcome, name))
    keys = {setting.key for outcome in outcomes for setting in outcome.config}
    if not any(is_called(key, name) for key in keys):
        known = [*OWN_FIELDS, *sorted(set(map(last_name, keys)))]
        kept = (
            "The store keeps only a config's flags, numbers and short names. --label can take a field from a run's name"
        )
        raise UsageError(f"No run's config has the field {name}. The fields are {abbreviate(known, 40)}. {kept}.")

    def read(outcome: ResultOutcome) -> str | None:
        found = {setting.key: setting.value for setting in outcome.config if is_called(setting.key, name)}
        if name in found:
            return found[name]
        if len(set(found.values())) > 1:
            raise UsageError(f"Several config keys of {outcome.run} end in {name}. Name one of {abbreviate(found)}.")
        return next(iter(found.values()), None)

    return read


def is_called(key: str, name: str) -> bool:
    return key == name or key.endswith(f".{name}")


def last_name(key: str) -> str:
    return key.rpartition(".")[2]


def training_run_of(outcome: ResultOutcome) -> str:
    return outcome.training_run or outcome.run


def step_or_final(outcome: ResultOutcome) -> float:
    """A result with no step is taken for the final model's."""
    return math.inf if outcome.step is None else outcome.step
