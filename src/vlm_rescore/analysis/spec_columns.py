"""Finds the scores that a column of a table spec refers to."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from vlm_rescore.analysis.cell_names import printed_name
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, select_scores
from vlm_rescore.analysis.specs import ColumnSpec
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets import splits
from vlm_rescore.storage.store.store import Store


def scores_of_column(
    store: Store,
    scored: Sequence[ResultOutcome],
    rows: Sequence[Collection[ResultOutcome]],
    column: ColumnSpec,
    space: Space,
) -> list[ResultScore]:
    """Return the column's score for each result that has one, or raise a usage error if it is unknown or ambiguous.

    `column.split` is the name that the user gave: a split, a dataset, a subset or a printed heading. `rows` holds the
    results in each row of the table. If the name matches scores on several splits, the split in most rows is chosen.
    """
    metrics = [column.metric] if column.metric else []
    try:
        result_scores = select_scores(store, scored, Selection(metrics=metrics, space=space))
    except UsageError as error:
        raise UsageError(f"The column {column.split}: {error}") from None
    result_scores = [result_score for result_score in result_scores if result_score.score.new is not None]
    name = re.sub(r",? n=[\d,]+$", "", column.split)  # a heading copied from a table may end in its size
    matches = _on_most_common_split(_scores_named(name, column, result_scores), rows)
    split_names = sorted({result_score.score.split for result_score in matches if result_score.score.split})
    if len(split_names) > 1:
        raise UsageError(
            f"The column {column.split} exists in {abbreviate(split_names, 20)}. "
            f"Name one, as in split: {split_names[0]} {name}."
        )
    if len({_metric_name(result_score) for result_score in matches}) > 1:
        keys = abbreviate(sorted({result_score.score.metric for result_score in matches}), 20)
        raise UsageError(f"The column {column.split} matches several metrics. Set `metric` to one of {keys}.")
    return matches


def _scores_named(name: str, column: ColumnSpec, result_scores: Sequence[ResultScore]) -> list[ResultScore]:
    """Return the scores that `name`, a table column's heading, refers to, or raise a usage error if there are none.

    The name is tried as a standard split, a subset, a dataset and a printed heading, in that order.
    """
    # Unless the column names a metric, only each benchmark's main metrics are considered.
    main = [result_score for result_score in result_scores if column.metric or result_score.score.headline]
    split_spellings = {name, splits.split_named(name), _normalized(name).replace(" ", "_")} - {None}
    matches = (
        [result_score for result_score in main if result_score.score.split in split_spellings]
        or [result_score for result_score in main if name == result_score.score.key.subset]
        or [result_score for result_score in main if name == result_score.outcome.dataset]
        or [result_score for result_score in result_scores if _normalized(name) in _printed_headings(result_score)]
    )
    if not matches:
        known = sorted({result_score.score.split or result_score.outcome.dataset for result_score in main})
        raise UsageError(
            f"No result covers the split {column.split}. Available splits: {abbreviate(known, 20) or 'none'}."
        )
    return matches


def _on_most_common_split(
    matches: Sequence[ResultScore], rows: Sequence[Collection[ResultOutcome]]
) -> list[ResultScore]:
    """Return the matches on the split that most of the table's rows have. If several splits tie, all of them stay."""
    rows_per_split: Counter[str | None] = Counter()
    for row in rows:
        rows_per_split.update({match.score.split for match in matches if match.outcome in row})
    most_rows = max(rows_per_split.values(), default=0)
    return [match for match in matches if rows_per_split[match.score.split] == most_rows]


def _printed_headings(result_score: ResultScore) -> set[str]:
    """Return the names by which a table spec can select this score, which are the headings that `table` prints.

    Each heading is returned alone and after its benchmark's name, such as `avg` and `screenspot avg`. A score that
    `table` does not print by default has none.
    """
    outcome, score, _ = result_score
    is_total = score.headline and not score.key.subset
    is_part_of_a_total = score.cell  # For example, ScreenSpot's icons on the web.
    if not (is_total or is_part_of_a_total):
        return set()
    names = list(filter(None, (printed_name(score), score.key.subset)))
    return {_normalized(f"{prefix} {name}") for prefix in ("", score.split or outcome.dataset) for name in names}


def _normalized(name: str) -> str:
    """Return a name in lower case, with single spaces in place of dashes and underscores."""
    return " ".join(re.split(r"[-_\s]+", name.casefold())).strip()


def _metric_name(result_score: ResultScore) -> str:
    """Return a name for the score's metric that is the same for one split in every harness.

    The total of a standard split is named without its subset, as in `accuracy@0.5`. Any other score keeps its full
    name, including a part of a total (a `cell`), such as ScreenSpot's web icons.
    """
    score = result_score.score
    return score.key.quantity if score.split and not score.cell else score.metric
