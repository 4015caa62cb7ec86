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
    # Rows have equal `keys` if they ask for the same example, and equal `objects` if they refer to the same object.
    keys, objects, samples = truth.keys, truth.objects, rows.table["sample"]
    if samples.null_count() < len(samples) and samples.n_unique() > 1:
        # The model was sampled several times for each example. The sample's number is folded into the codes of the
        # example and its object, so that different samples do not count as repeated rows.
        numbers = samples.fill_null("").rank("dense").to_numpy().astype(np.intp)
        keys, objects = (codes * (numbers.max() + 1) + numbers for codes in (keys, objects))
        keys = np.unique(keys, return_inverse=True)[1]  # Renumber them from 0, without gaps.
    first = repeats.first_rows(keys, texts, objects, truth.allowed_repeats)
    kept, warnings = repeats.distinct_rows(first, texts, rows.origins, result)
    if unknown := int(np.count_nonzero(~truth.is_known[kept])):
        warnings.append(RowsUnidentified(unknown, len(kept)))
        kept = kept[truth.is_known[kept]]
    examples, missing_parts, other_targets = truth.select(kept, samples)
    source_ids = rows.table["own_id"]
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
        other_targets=other_targets,
        partial=bool(missing_parts),
        warnings=[*warnings, *truth.warnings, *missing_parts],
    )
    return saved, kept
