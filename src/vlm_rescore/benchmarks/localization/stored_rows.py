"""The columns that the store keeps for each graded example."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.localization.grading import Grading
from vlm_rescore.benchmarks.scored import TEXT, WHOLE
from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_STATUSES = ("invalid", "incorrect", "correct")
_STATUS_VALUES = pl.Series(_STATUSES, dtype=pl.Enum(_STATUSES))
_REASONS = (None, *(problem.value for problem in AnswerProblem))
_REASON_VALUES = pl.Series(_REASONS, dtype=pl.Enum(list(filter(None, _REASONS))))
_EXCERPT_BYTES = 48
_NUMBERS = r"[\[(<{]*-?[0-9][[:digit:][:punct:][:space:]]{5,40}[0-9][\])>}]*"
_TEXT = pl.first()
_SHORTENED = _TEXT.str.extract(_NUMBERS, 0).fill_null(_TEXT.str.tail(_EXCERPT_BYTES))
_EXCERPT = "…" + pl.when(_TEXT.str.len_bytes() <= _EXCERPT_BYTES).then(_TEXT).otherwise(_SHORTENED).str.strip_chars()


def rows_of_examples(grading: Grading, kind_columns: Mapping[str, object]) -> pl.DataFrame:
    """Return the per-row scores: the examples' labels, the columns that all kinds share, and `kind_columns`."""
    saved, predictions = grading.saved, grading.predictions
    status = predictions.was_read.astype(np.uint32) + grading.official.hit  # an index into `_STATUSES`
    columns: dict[str, object] = {
        "status": _STATUS_VALUES.gather(status),
        "reason": _reasons(predictions.problems, len(status)),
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
    indices = np.zeros(rows, np.uint32)
    indices[list(problems)] = [_REASONS.index(problem) for problem in problems.values()]
    return _REASON_VALUES.gather(indices)


def _excerpts(saved: SavedAnswers) -> pl.Series:
    """Return each answer, with a long one shortened to its first numbers after the reasoning, or else to its end."""
    answers = saved.texts
    long_rows = (answers.str.len_bytes() > _EXCERPT_BYTES).arg_true()
    if long_rows.is_empty():
        return answers
    final_parts = pl.Series(saved.answers.final_parts(long_rows.to_list()), dtype=TEXT)
    return answers.clone().scatter(long_rows, final_parts.to_frame().select_seq(_EXCERPT).to_series())
