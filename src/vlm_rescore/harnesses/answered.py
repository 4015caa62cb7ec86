"""Reducing the rows of a dump or a log to one answer for each example."""

from __future__ import annotations

import numpy as np
import polars as pl

from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.warnings.examples import RowsUnidentified
from vlm_rescore.datasets.example_rows import ExampleRows
from vlm_rescore.datasets.ground_truth import GroundTruth
from vlm_rescore.harnesses import repeats
from vlm_rescore.harnesses.saved_answers import SavedAnswers, as_answers
from vlm_rescore.runs.declarations import DecodingHints
from vlm_rescore.runs.results import ResultFiles


def answered_examples(
    rows: ExampleRows, truth: GroundTruth, replies: list[str], hints: DecodingHints, result: ResultFiles, dataset: str
) -> tuple[SavedAnswers, Indices]:
    """Return one answer for each example, and the positions of the rows that those answers come from.

    Repeated rows and rows without a known target are left out, with a warning. `dataset` names the result if its
    examples are not those of a standard split.
    """
    texts = pl.Series(replies, dtype=pl.String)
    samples = rows.table["sample"]  # Each row's sample number, if the model answered each example several times.
    first_row_of_example = _first_row_of_each_example(truth, texts, samples)
    kept, warnings = repeats.distinct_rows(first_row_of_example, texts, rows.origins, result)
    if unknown_count := int(np.count_nonzero(~truth.is_known[kept])):
        warnings.append(RowsUnidentified(unknown_count, len(kept)))
        kept = kept[truth.is_known[kept]]
    examples, incomplete_split_warnings, targets_of_ambiguous_rows = truth.select(kept, samples)
    source_ids = rows.table["own_id"]  # The ids that the result's own files give the rows.
    if len(kept) < len(texts):
        texts, source_ids = texts.gather(kept), source_ids.gather(kept)
        replies = texts.to_list()
    saved = SavedAnswers(
        dataset=examples.split or dataset,
        examples=examples,
        texts=texts,
        answers=as_answers(texts, replies),
        hints=hints,
        source_ids=source_ids,
        missing_sizes=truth.missing_sizes(kept, rows),
        other_targets=targets_of_ambiguous_rows,
        partial=bool(incomplete_split_warnings),
        warnings=[*warnings, *truth.warnings, *incomplete_split_warnings],
    )
    return saved, kept


def _first_row_of_each_example(truth: GroundTruth, texts: pl.Series, samples: pl.Series) -> Indices:
    """Return, for each row, the position of the first row that answers the same example.

    `texts` and `samples` have each row's answer and sample number. If the model was sampled several times for each
    example, every sample counts as an example of its own.
    """
    # Rows have equal `keys` if they ask for the same example, and equal `objects` if they refer to the same object.
    # Both are needed because some standard sets ask a question about an object twice, and such rows are not repeats.
    keys, objects = truth.keys, truth.objects
    has_several_samples = samples.null_count() < len(samples) and samples.n_unique() > 1
    if has_several_samples:
        sample_numbers = samples.fill_null("").rank("dense").to_numpy().astype(np.intp)
        # Give each pair of a code and a sample number a code of its own.
        keys, objects = (codes * (sample_numbers.max() + 1) + sample_numbers for codes in (keys, objects))
        keys = np.unique(keys, return_inverse=True)[1]  # Renumber them from 0, without gaps.
    return repeats.first_rows(keys, texts, objects, truth.allowed_repeats)
