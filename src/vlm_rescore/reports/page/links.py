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
    runs = {}
    for outcome in sorted(results, key=step_or_final):
        run = contents.with_unique_name(outcome).run
        runs[names.of_training_run(training_run_of(outcome))] = run
        runs[names.of_run(outcome.run) if run == outcome.run else run] = run
    mentioned = sorted((name for name in runs if name in text), key=len, reverse=True)
    if not mentioned:
        return [Piece(text, None)]
    # Only whole words match. Because the pattern has a group, every second part is a name.
    parts = re.split(rf"(?<!\S)({'|'.join(map(re.escape, mentioned))})(?=[;:,.]?(?: |$))", text)
    return [Piece(part, runs[part] if index % 2 else None) for index, part in enumerate(parts) if part]
