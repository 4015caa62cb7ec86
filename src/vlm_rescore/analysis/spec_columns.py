"""Which scores a column of a spec names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from vlm_rescore.analysis.cells import printed_name
from vlm_rescore.analysis.selection import ResultScore, Selection, Space, select_scores
from vlm_rescore.analysis.specs import ColumnSpec
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets import splits
from vlm_rescore.storage.store.store import Store


def figures_of_column(
    store: Store,
    scored: Sequence[ResultOutcome],
    rows: Sequence[Collection[ResultOutcome]],
    column: ColumnSpec,
    space: Space,
) -> list[ResultScore]:
    """Return the column's score for each result that has one. A heading is of the benchmark that most `rows` have."""
    metrics = [column.metric] if column.metric else []
    try:
        figures = select_scores(store, scored, Selection(metrics=metrics, space=space))
    except UsageError as error:
        raise UsageError(f"The column {column.split}: {error}") from None
    figures = [figure for figure in figures if figure.score.new is not None]
    main = [figure for figure in figures if metrics or figure.score.headline]
    name = re.sub(r",? n=[\d,]+$", "", column.split)
    wanted = {name, splits.split_named(name), _words(name).replace(" ", "_")} - {None}
    found = (
        [figure for figure in main if figure.score.split in wanted]
        or [figure for figure in main if name == figure.score.key.subset]
        or [figure for figure in main if name == figure.outcome.dataset]
        or [figure for figure in figures if _words(name) in _headings(figure)]
    )
    if not found:
        known = sorted({figure.score.split or figure.outcome.dataset for figure in main})
        raise UsageError(
            f"No result covers the split {column.split}. Available splits: {abbreviate(known, 20) or 'none'}."
        )
    in_rows = Counter(split for row in rows for split in {one.score.split for one in found if one.outcome in row})
    found = [figure for figure in found if in_rows[figure.score.split] == max(in_rows.values(), default=0)]
    if len(places := sorted({figure.score.split for figure in found if figure.score.split})) > 1:
        raise UsageError(
            f"The column {column.split} exists in {abbreviate(places, 20)}. Name one, as in split: {places[0]} {name}."
        )
    if len({_what_is_measured(figure) for figure in found}) > 1:
        keys = abbreviate(sorted({figure.score.metric for figure in found}), 20)
        raise UsageError(f"The column {column.split} matches several metrics. Set `metric` to one of {keys}.")
    return found


def _headings(figure: ResultScore) -> set[str]:
    """Return what `table` calls a cell or the total beside it, alone and after the name of its benchmark."""
    outcome, score, _ = figure
    if not (score.cell or (score.headline and not score.key.subset)):
        return set()
    names = list(filter(None, (printed_name(score), score.key.subset)))
    return {_words(f"{place} {name}") for place in ("", score.split or outcome.dataset) for name in names}


def _words(name: str) -> str:
    return " ".join(re.split(r"[-_\s]+", name.casefold())).strip()


def _what_is_measured(figure: ResultScore) -> str:
    """Harnesses name one split's score differently."""
    score = figure.score
    return score.key.quantity if score.split and not score.cell else score.metric
