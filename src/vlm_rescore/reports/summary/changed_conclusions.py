"""The summary's section on the comparisons between runs whose conclusion changes with the corrected scores."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from vlm_rescore.analysis.conclusions import conclusions
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.core.commands import store_command
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.reports import sentences
from vlm_rescore.reports.conclusions import headline, sentence
from vlm_rescore.reports.summary.context import Context, scored_on
from vlm_rescore.reports.summary.model import Item, Section

_KEY, _TITLE = "conclusions", "Conclusions"
_MOST_LISTED = 100
_MOST_COMPARISONS = 250_000
"""The number of pairs grows with the square of the number of runs, and a batch must not wait minutes for them."""


def section(context: Context, *, complete: bool) -> Section:
    """Return the section "Conclusions". Runs are compared only if some score changed, or if `complete` is set."""
    if not (context.changes or complete):
        return Section(_KEY, _TITLE, "No score changed in this batch, so no conclusion did.")
    leaders = list(_leader_items(context))
    if _number_of_comparisons(context) > _MOST_COMPARISONS:
        answer = "There are too many runs to compare every pair. Choose some with `compare --pairs --run`."
        return Section(_KEY, _TITLE, answer, leaders)

    compared = conclusions(context.store, context.all_outcomes, Selection())
    changed_runs = {change.after.run for change in context.changes}
    # Pairs with a run that changed in this batch come first.
    changed = sorted(compared.changed, key=lambda pair: changed_runs.isdisjoint((pair.run, pair.baseline)))
    by_run = {outcome.run: outcome for outcome in context.all_outcomes}
    items = [
        Item(
            sentence(pair, context.names.of_run),
            [by_run[run] for run in (pair.run, pair.baseline) if run in by_run],
        )
        for pair in changed[:_MOST_LISTED]
    ]
    legend = f"p-values are {sentences.correction(pair.comparisons for pair in compared.pairs)}." if items else ""
    return Section(
        _KEY,
        _TITLE,
        headline(compared),
        [*items[:1], *leaders, *items[1:]],  # A short summary then shows both a changed pair and a new leader.
        legend,
        unlisted=len(changed) - len(items),
        command=store_command(context.store.at, "compare", "--pairs", "--top", "0"),
    )


def _number_of_comparisons(context: Context) -> int:
    """Return the number of pairs of runs that have a score for the same metric on the same split."""
    runs = Counter(scored_on(scored.outcome, scored.score) for scored in context.last_checkpoint_scores)
    return sum(number * (number - 1) // 2 for number in runs.values())


def _leader_items(context: Context) -> Iterator[Item]:
    """Yield the first places that rescoring changed, and the leaders that no longer have a score."""
    splits_by_sentence: dict[str, list[str]] = defaultdict(list)
    results_by_sentence: dict[str, list[ResultOutcome]] = defaultdict(list)
    shorten = context.names.of_run
    for ranking in context.leaderboard:
        before, now = ranking.leaders()
        texts = sentences.describe_new_leader(ranking, shorten), sentences.describe_absent_leader(ranking, shorten)
        for text in filter(None, texts):
            splits_by_sentence[text].append(scored_on(ranking.lines[0].outcome, ranking.score))
            results_by_sentence[text] += [line.outcome for line in (*before, *now, *ranking.absent_leaders())]
    for text, splits in splits_by_sentence.items():
        yield Item(f"On {abbreviate(splits)}, {text}", results_by_sentence[text])
