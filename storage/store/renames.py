"""Follows a result's history through changes of its name, as when a second shard arrives.

The batch that sees the change stores a last outcome under the old name, with the new name in `renamed_to`.
"""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.outcomes import Identity, ResultOutcome


def latest_names(history: Sequence[ResultOutcome]) -> list[str]:
    """Return, for each outcome of a history that is oldest first, the name that its result has at the end."""
    renamed: dict[Identity, str] = {}
    names = []
    for outcome in reversed(history):
        if outcome.renamed_to is not None:
            successor = outcome.root, outcome.result, outcome.renamed_to
            renamed[outcome.identity] = renamed.get(successor, outcome.renamed_to)
        names.append(renamed.get(outcome.identity, outcome.name))
    return names[::-1]


def under_latest_names(history: Sequence[ResultOutcome]) -> list[ResultOutcome]:
    """Return the history as if each result had always had its latest name."""
    named = zip(history, latest_names(history), strict=True)
    return [outcome.replace(name=name) for outcome, name in named if outcome.renamed_to is None]
