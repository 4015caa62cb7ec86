"""Which comparisons between runs come out otherwise by the corrected scores than by the saved ones."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from vlm_rescore.analysis.conclusions import conclusions
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.core.commands import store_command
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.reports import conclusions as in_words
from vlm_rescore.reports import sentences
from vlm_rescore.reports.summary.context import Context, last_checkpoints, place_of
from vlm_rescore.reports.summary.model import Item, Section

_KEY, _TITLE = "conclusions", "Conclusions"
_MOST_LISTED = 100
_MOST_COMPARISONS = 250_000
"""The number of pairs grows with the square of the number of runs, and a batch must not wait minutes for them."""


def section(context: Context, *, complete: bool) -> Section:
    if not (context.changes or complete):
        return Section(_KEY, _TITLE, "No score changed in this batch, so no conclusion did.")
    command = store_command(context.opened.at, "compare", "--pairs", "--top", "0")
    leaders = list(_leaders(context))
    last = last_checkpoints(context.figures, context.everything)
    runs = Counter(place_of(figure.outcome, figure.score) for figure in last)
    if sum(number * (number - 1) // 2 for number in runs.values()) > _MOST_COMPARISONS:
        answer = "There are too many runs to compare every pair. Choose some with `compare --pairs --run`."
        return Section(_KEY, _TITLE, answer, leaders)
    found = conclusions(context.opened, context.everything, Selection())
    news = {change.after.run for change in context.changes}
    changed = sorted(found.changed, key=lambda pair: pair.run not in news and pair.baseline not in news)
    by_run = {outcome.run: outcome for outcome in context.everything}
    items = [
        Item(
            in_words.sentence(pair, context.names.of_run),
            [by_run[run] for run in (pair.run, pair.baseline) if run in by_run],
        )
        for pair in changed[:_MOST_LISTED]
    ]
    legend = f"p-values are {sentences.correction(pair.comparisons for pair in found.pairs)}." if items else ""
    in_order = [*items[:1], *leaders, *items[1:]]
    return Section(_KEY, _TITLE, in_words.headline(found), in_order, legend, len(changed) - len(items), command)


def _leaders(context: Context) -> Iterator[Item]:
    """Yield the first places that rescoring changed, and the leaders that no longer have a score."""
    places: dict[str, list[str]] = defaultdict(list)
    named: dict[str, list[ResultOutcome]] = defaultdict(list)
    for ranked in context.leaderboard:
        before, now = ranked.leaders()
        for sentence in filter(None, (sentences.new_best(ranked), sentences.absent_leader(ranked))):
            places[sentence].append(place_of(ranked.lines[0].outcome, ranked.score))
            named[sentence] += [line.outcome for line in (*before, *now, *ranked.absent_leaders())]
    for sentence, own in places.items():
        yield Item(f"On {abbreviate(own)}, {sentence}", named[sentence])
