"""Describe why the per-row scores in a result's file differ from ours."""

from __future__ import annotations

from vlm_rescore.benchmarks.scored import LocalizationDetails
from vlm_rescore.core.audit_records import Disagreement
from vlm_rescore.core.words import count
from vlm_rescore.reports.decoding_text import excerpt

_CAUSES = {
    "unread_answer": "the evaluation script could not read the answer",
    "other_answer": "the evaluation script took different numbers from the reply",
    "other_frame": "the evaluation script decoded the coordinates differently",
    "other_metric": "the evaluation script used another metric",
    "rounding": "the two scores round differently at the threshold",
    "unexplained": "the cause is unknown",
}
_EXAMPLES_OF_A_CAUSE = 2


def summarize_disagreements(localization: LocalizationDetails) -> tuple[Disagreement, ...]:
    """Return a record for each cause for which the file's per-row scores differ from ours, the most common first."""
    disagreements = []
    for cause, rows in sorted(localization.disagreements.items(), key=lambda pair: len(pair[1]), reverse=True):
        examples = []
        for row, is_gain in rows[:_EXAMPLES_OF_A_CAUSE]:
            change = "now right" if is_gain else "now wrong"
            examples.append(
                f"id {localization.examples.table['id'][row]}, {change}: {excerpt(localization.texts[row])}"
            )
        gained = sum(row.is_gain for row in rows)
        detail = localization.cause_details.get(cause, "")
        disagreements.append(Disagreement(cause, gained, len(rows) - gained, tuple(examples), detail))
    return tuple(disagreements)


def describe_disagreement(disagreement: Disagreement) -> str:
    """Return the cause of a disagreement in words, with the number of rows that were gained and lost."""
    counts = {"now right": disagreement.gained, "now wrong": disagreement.lost}
    changes = ", ".join(f"{count(rows, 'row')} {change}" for change, rows in counts.items() if rows)
    return f"{cause_phrase(disagreement.cause, disagreement.detail)} ({changes})"


def cause_phrase(cause: str, detail: str = "") -> str:
    """Return a `DisagreementCause` in words, using the `detail` of what the script did where that is known."""
    if detail and cause in ("other_frame", "other_metric"):
        return f"the evaluation script {'took' if cause == 'other_frame' else 'used'} {detail}"
    return _CAUSES.get(cause, cause)
