"""Follows a result's history through changes of its name, as when a second shard arrives.

The batch that sees the change stores a last outcome under the old name, with the new name in `renamed_to`.
"""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.outcomes import Identity, ResultOutcome


def latest_names(history: Sequence[ResultOutcome]) -> list[str]:
    """Return, for each outcome of a history that is oldest first, the name that its result has at the end."""
    final_names: dict[Identity, str] = {}
    names = []
    for outcome in reversed(history):
        if outcome.renamed_to is not None:
            new_identity = outcome.root, outcome.result, outcome.renamed_to
            # If the result was renamed again later, that name is already known, as the loop runs back in time.
            final_names[outcome.identity] = final_names.get(new_identity, outcome.renamed_to)
        names.append(final_names.get(outcome.identity, outcome.name))
    return names[::-1]


def under_latest_names(history: Sequence[ResultOutcome]) -> list[ResultOutcome]:
    """Return the history as if each result had always had its latest name.

    The outcomes that only record a renaming are left out.
    """
    named = zip(history, latest_names(history), strict=True)
    return [outcome.replace(name=name) for outcome, name in named if outcome.renamed_to is None]
