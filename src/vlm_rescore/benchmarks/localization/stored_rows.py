"""The columns that the store keeps for each graded example."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.localization.grading import Grading
from vlm_rescore.benchmarks.scored import TEXT, WHOLE
from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.answers import EXCERPT_LENGTH
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_STATUSES = ("invalid", "incorrect", "correct")
_STATUS_VALUES = pl.Series(_STATUSES, dtype=pl.Enum(_STATUSES))
_REASONS = (None, *(problem.value for problem in AnswerProblem))
_REASON_VALUES = pl.Series(_REASONS, dtype=pl.Enum(list(filter(None, _REASONS))))


def rows_of_examples(grading: Grading, kind_columns: Mapping[str, object]) -> pl.DataFrame:
    """Return a row for each example: its labels, its grade and its answer, followed by `kind_columns`.

    Those are the columns that depend on the kind of target, such as a predicted box's edges.
    """
    saved, predictions = grading.saved, grading.predictions
    # The sum is 0 for an answer that could not be read ("invalid"), 1 for a miss ("incorrect") and 2 for a hit.
    status_index = predictions.was_read.astype(np.uint32) + grading.official.hit
    columns: dict[str, object] = {
        "status": _STATUS_VALUES[status_index],
        "reason": _reasons(predictions.problems, rows=len(status_index)),
        "hit": grading.official.hit,
        "answer": _excerpts(saved),
        **kind_columns,
    }
    return saved.examples.row_labels.hstack(pl.DataFrame(columns))


def in_whole_pixels(names: Iterable[str], pixels: Floats) -> dict[str, pl.Series]:
    """Return a `predicted_<name>` column for each coordinate, rounded to whole pixels."""
    return {
        f"predicted_{name}": pl.Series(values).cast(WHOLE, strict=False)
        for name, values in zip(names, np.rint(pixels), strict=True)
    }


def _reasons(problems: Mapping[int, AnswerProblem], rows: int) -> pl.Series:
    """Return the reason for each row whose answer was not read, and null for the others."""
    indices = np.zeros(rows, np.uint32)  # into `_REASONS`, whose first entry is None
    indices[list(problems)] = [_REASONS.index(problem) for problem in problems.values()]
    return _REASON_VALUES[indices]


def _excerpts(saved: SavedAnswers) -> pl.Series:
    """Return each answer, with a long one shortened to the part that shows its numbers."""
    has_long_answers = (saved.texts.str.len_bytes() > EXCERPT_LENGTH).any()
    return pl.Series(saved.answers.excerpts(), dtype=TEXT) if has_long_answers else saved.texts
