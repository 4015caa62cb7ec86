"""Turns the run names in the summary's sentences into links to those runs' pages."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from vlm_rescore.analysis.fields import step_or_final, training_run_of
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.reports.page.contents import Contents


class Piece(NamedTuple):
    """A part of a sentence."""

    text: str
    run: str | None
    """The run that the text links to, or None for plain text."""


def split_at_run_names(
    contents: Contents, names: ShortNames, text: str, results: Sequence[ResultOutcome]
) -> list[Piece]:
    """Split a sentence at the names of `results`. A training run's name links to its last checkpoint among them."""
    link_targets = {}
    for outcome in sorted(results, key=step_or_final):
        unique_name = contents.with_unique_name(outcome).run
        # A run is mentioned by its short name, unless another runs root has a run of the same name.
        name_in_text = names.of_run(outcome.run) if unique_name == outcome.run else unique_name
        link_targets[names.of_training_run(training_run_of(outcome))] = unique_name
        link_targets[name_in_text] = unique_name
    mentioned = sorted((name for name in link_targets if name in text), key=len, reverse=True)
    if not mentioned:
        return [Piece(text, None)]
    any_name = "|".join(map(re.escape, mentioned))
    # Only whole words match. Because the pattern has a group, every second part is a name.
    parts = re.split(rf"(?<!\S)({any_name})(?=[;:,.]?(?: |$))", text)
    return [Piece(part, link_targets[part] if index % 2 else None) for index, part in enumerate(parts) if part]
