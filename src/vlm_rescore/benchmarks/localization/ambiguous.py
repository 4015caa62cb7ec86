"""Scoring of each interpretation of an ambiguous result, so that its refusal offers only those that work."""

from __future__ import annotations

from collections.abc import Callable

from vlm_rescore.core.errors import Failure, Refusal
from vlm_rescore.core.words import count
from vlm_rescore.harnesses.ambiguity import Ambiguous
from vlm_rescore.runs.results import ResultFiles

_MAX_TRIED = 8


def refusal_with_scores(ambiguous: Ambiguous, score: Callable[[ResultFiles], tuple[float, int]]) -> Refusal:
    """Return the refusal of files that can be read in several ways, extended with what each way would score.

    `score` gives a result's accuracy and number of examples. A way that it refuses is left out, but a failure of the
    file system or of a process is raised.
    """
    scored = []
    for label, result in list(ambiguous.options.items())[:_MAX_TRIED]:
        try:
            accuracy, examples = score(result)
        except Failure:
            raise
        except Refusal:
            continue
        scored.append(f"{label} would score {100 * accuracy:.2f} on {count(examples, 'example')}")
    if untried := list(ambiguous.options)[_MAX_TRIED:]:
        scored.append(f"{len(untried):,} more were not tried")
    detail = f"{ambiguous.detail}: {'; '.join(scored)}" if scored else ambiguous.detail
    return ambiguous.kind(ambiguous.cause, ambiguous.file, detail, ambiguous.remedy)
