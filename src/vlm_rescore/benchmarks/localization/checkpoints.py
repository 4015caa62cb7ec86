"""Finding one decoding for all checkpoints of a training run, so that their scores are comparable."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import polars as pl

from vlm_rescore.benchmarks.localization.resolved import ResolvedDecoding
from vlm_rescore.benchmarks.localization.resolver import resolve_decoding
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.grounding.boxes import EDGES
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.harnesses.saved_answers import SavedAnswers, as_answers
from vlm_rescore.runs.declarations import Declarations

_MAX_ROWS = 4096


def training_run_decoding(
    kind: TargetKind, first_to_last: Iterable[tuple[SavedAnswers, Declarations]]
) -> Decoding | None:
    """Return the decoding of a training run, from its checkpoints that declare none.

    That is the named model's decoding if a checkpoint confirms it. Otherwise it is the one that the pooled answers
    confirm, or else the first that a single checkpoint confirms.
    """
    undeclared, confirmed = [], []
    for saved, declared in first_to_last:
        if declared.decoding or saved.are_the_truth:
            continue
        undeclared.append((saved, declared))
        resolved = resolve_decoding(kind, saved, declared)
        if isinstance(resolved, ResolvedDecoding) and _is_confirmed(resolved):
            if resolved.decided_by == "name":  # the other checkpoints then need not be read
                return resolved.decoding
            confirmed.append(resolved.decoding)
    if not undeclared:
        return None
    last_saved, last_declared = undeclared[-1]
    # Checkpoints can be pooled only if their ground truth is in the same units.
    alike = [
        saved for saved, _ in undeclared if saved.examples.units_if_unsized == last_saved.examples.units_if_unsized
    ]
    if len(alike) > 1:
        pooled = resolve_decoding(kind, _pool_checkpoints(alike), last_declared)
        if isinstance(pooled, ResolvedDecoding) and _is_confirmed(pooled):
            return pooled.decoding
    return confirmed[0] if confirmed else None


def _is_confirmed(resolved: ResolvedDecoding) -> bool:
    """Return whether the audit confirmed a decoding of the model's text, not of predictions that a script saved."""
    is_of_saved_predictions = resolved.decided_by == "saved" or resolved.uses_saved_predictions
    return resolved.findings.verdict == "confirmed" and not is_of_saved_predictions


def _pool_checkpoints(checkpoints: Sequence[SavedAnswers]) -> SavedAnswers:
    """Return one result of at most about `_MAX_ROWS` rows, sampled evenly from all checkpoints.

    Each checkpoint starts its sample at the next offset, so that together they cover more examples.
    """
    tables, texts = [], []
    for index, saved in enumerate(checkpoints):
        step = 1 + len(saved.texts) * len(checkpoints) // _MAX_ROWS
        offset = index % step
        # `targets` is selected by a regular expression, because not every table has that column.
        table = saved.examples.table.select("id", "subset", "split", "image", "width", "height", *EDGES, "^targets$")
        tables.append(table.gather_every(step, offset))
        texts.append(saved.texts.gather_every(step, offset))
    last, all_texts = checkpoints[-1], pl.concat(texts)
    return SavedAnswers(
        dataset=last.dataset,
        examples=Examples(pl.concat(tables), units_if_unsized=last.examples.units_if_unsized),
        texts=all_texts,
        answers=as_answers(all_texts),
        hints=last.hints,
        missing_sizes=last.missing_sizes,
    )
