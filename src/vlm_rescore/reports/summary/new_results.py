"""The summary's section on how the new results scored, and how the scores of rescored results changed."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from vlm_rescore.analysis import history
from vlm_rescore.analysis.columns import column_order
from vlm_rescore.analysis.history import Change, ScoreChange
from vlm_rescore.analysis.new_checkpoints import Difference, NewCheckpoint, new_checkpoints
from vlm_rescore.analysis.rows import Line
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.words import count
from vlm_rescore.reports import sentences
from vlm_rescore.reports.summary.context import Context, scored_on
from vlm_rescore.reports.summary.model import Item, LazyItems, Section
from vlm_rescore.reports.text import format_score, joined, tally, with_detail

_KEY, _TITLE = "news", "New results"
_MOST_SCORES = 3


class _RankedScore(NamedTuple):
    """One line of a leaderboard, and the number of runs that are ranked on it."""

    line: Line
    runs: int


def section(context: Context) -> Section:
    """Return the section "New results": checkpoints that got worse, then rescored results, then other new ones."""
    added = {change.after.identity for change in context.changes if change.kind == "added"}
    rescored = [change for change in context.changes if change.kind == "rescored"]
    if not added and not rescored:
        return Section(_KEY, _TITLE, "None since the last batch.")

    current = [scored for scored in context.main_scores if scored.outcome.is_scored]
    checkpoints = sorted(new_checkpoints(context.store, current, added), key=_worst_first)
    worse = [checkpoint for checkpoint in checkpoints if _got_worse(checkpoint)]
    items = _items_in_order(context, checkpoints, added, rescored)

    counts = {"new": len(added), "rescored": len(rescored)}
    answer = f"{tally((kind, number) for kind, number in counts.items() if number)}."
    highlight = items[0].text if items else ""
    if worse:
        runs = {checkpoint.result_score.outcome.run for checkpoint in worse}
        answer += f" {count(len(runs), 'checkpoint')} scored significantly worse than an earlier one."
        highlight = _describe_largest_fall(context, worse[0])
    tests = sum(len(checkpoint.differences) for checkpoint in checkpoints)
    legend = f"p-values are {sentences.correction([tests])}." if tests > 1 else ""
    return Section(_KEY, _TITLE, answer, items, legend, highlight=highlight)


def _items_in_order(
    context: Context, checkpoints: Sequence[NewCheckpoint], added: set[Identity], rescored: Sequence[Change]
) -> Sequence[Item]:
    """Return the items about new (`added`) and rescored results, with the most important first.

    Each of `checkpoints` gets an item on its change from earlier checkpoints. A new result gets an item on its rank,
    unless it continues a training run that was scored before.
    """
    # A training run counts as new if the checkpoint before this one was also just added.
    of_new_runs = {
        _identity(checkpoint) for checkpoint in checkpoints if checkpoint.from_previous.other.outcome.identity in added
    }
    of_known_runs = set(map(_identity, checkpoints)) - of_new_runs
    worse = [checkpoint for checkpoint in checkpoints if _got_worse(checkpoint)]
    not_worse = [checkpoint for checkpoint in checkpoints if not _got_worse(checkpoint)]
    in_known_runs = [checkpoint for checkpoint in not_worse if _identity(checkpoint) in of_known_runs]
    in_new_runs = [checkpoint for checkpoint in not_worse if _identity(checkpoint) in of_new_runs]
    item_makers = [
        *(partial(_checkpoint_item, context, checkpoint) for checkpoint in worse),
        *(partial(_rescored_item, context, score_change) for score_change in _largest_changes(context, rescored)),
        *(partial(_checkpoint_item, context, checkpoint) for checkpoint in in_known_runs),
        *(partial(_ranked_item, context, scores) for scores in _scores_by_run(context, added - of_known_runs)),
        *(partial(_checkpoint_item, context, checkpoint) for checkpoint in in_new_runs),
    ]
    return LazyItems(item_makers, lambda make_item: make_item())


def _identity(checkpoint: NewCheckpoint) -> Identity:
    return checkpoint.result_score.outcome.identity


def _got_worse(checkpoint: NewCheckpoint) -> bool:
    """Return whether a checkpoint is significantly worse than the previous one or the best earlier one."""
    return any(difference.is_significant and difference.is_worse for difference in checkpoint.differences)


def _worst_first(checkpoint: NewCheckpoint) -> tuple[float, int]:
    """Return a sort key: the largest fall first among checkpoints that got worse, and the latest among the others.

    A fall is measured from the best earlier checkpoint. Ties follow the order in which papers list the splits.
    """
    outcome, score, _ = checkpoint.result_score
    if _got_worse(checkpoint):
        return -abs(checkpoint.from_best.delta), column_order(score.split)
    return -(outcome.step or 0), column_order(score.split)


def _describe_largest_fall(context: Context, checkpoint: NewCheckpoint) -> str:
    """Return the sentence that names this checkpoint as the one that fell furthest below an earlier one."""
    outcome, score, _ = checkpoint.result_score
    from_best_earlier = checkpoint.from_best
    change = format_score(from_best_earlier.delta, score.fraction, sign="+", size=score.new)
    fall = f"{change} against step {from_best_earlier.other.outcome.step}"
    return f"The largest fall: {context.run_name(outcome)} on {scored_on(outcome, score)}, {fall}."


def _checkpoint_item(context: Context, checkpoint: NewCheckpoint) -> Item:
    """Return a new checkpoint's score, compared with the previous checkpoint and with the best earlier one."""
    outcome, score, _ = checkpoint.result_score
    best = "lowest" if score.lower_is_better else "highest"
    roles = ["the previous checkpoint", f"the {best} earlier one"]
    if len(checkpoint.differences) == 1:  # The previous checkpoint is also the best earlier one.
        roles = [" and ".join(roles)]
    comparisons = [
        _describe_difference(score, difference, role)
        for difference, role in zip(checkpoint.differences, roles, strict=True)
    ]
    value = format_score(score.new, score.fraction)
    text = f"{_run_label(context, outcome)} scores {value} on {scored_on(outcome, score)}"
    return Item(joined(f"{text}: {', and '.join(comparisons)}.", _describe_copy(context, outcome)), [outcome])


def _describe_difference(score: MetricScore, difference: Difference, role: str) -> str:
    """Return a comparison such as `5.00 below step 300, the previous checkpoint (untested)`."""
    size = format_score(abs(difference.delta), score.fraction, size=score.new)
    direction = "above" if difference.delta > 0 else "below"
    distance = f"{size} {direction}" if float(size) else "level with"
    if difference.p_value is None:
        test = "untested"
    elif difference.is_significant:
        test = sentences.p_value_equation(difference.p_value)
    else:
        test = "not significant"
    if difference.examples < max(score.n, difference.other.score.n):
        test = f"on {count(difference.examples, 'shared example')}; {test}"
    return f"{distance} step {difference.other.outcome.step}, {role} ({test})"


def _describe_copy(context: Context, outcome: ResultOutcome) -> str:
    """Return a sentence that names the run whose answers this result repeats, or '' if it is not a copy."""
    original = context.copies.of(outcome)[0]
    return "" if original.identity == outcome.identity else f"Its answers are a copy of {context.run_name(original)}."


def _run_label(context: Context, outcome: ResultOutcome) -> str:
    """Return the name of a result's run, followed by `(suspect)` if the result is."""
    return joined(context.run_name(outcome), "(suspect)" if outcome.is_suspect else "")


def _largest_changes(context: Context, rescored: Sequence[Change]) -> list[ScoreChange]:
    """Return the score that changed most in each rescored result, with the largest change first."""
    largest: dict[Identity, ScoreChange] = {}
    for score_change in history.largest_first(history.score_changes(context.store, rescored)):
        largest.setdefault(score_change.change.after.identity, score_change)
    return list(largest.values())


def _rescored_item(context: Context, score_change: ScoreChange) -> Item:
    """Return how a score changed when its result was rescored, and why."""
    assert score_change.score
    outcome = score_change.change.after
    was, now, delta, _ = sentences.change_cells(score_change)
    if score_change.was is None:
        change = f"scores {now}"
    elif was == now:
        change = f"still scores {now}"
    else:
        change = f"went from {was} to {now} ({delta})"
    split, reason = scored_on(outcome, score_change.score), score_change.change.why
    return Item(f"{_run_label(context, outcome)} {change} on {split}: {reason}.", [outcome])


def _scores_by_run(context: Context, results: Collection[Identity]) -> list[list[_RankedScore]]:
    """Return the leaderboard scores of these results, in a list for each run. The best-ranked run is first.

    Each score comes with the number of runs that are ranked on it, not counting those that repeat another's answers.
    """
    by_run: dict[str, list[_RankedScore]] = defaultdict(list)
    for ranking in sorted(context.leaderboard, key=lambda ranking: column_order(ranking.score.split)):
        ranked_runs = sum(line.row.rank_new is not None and line.row.copy_of is None for line in ranking.lines)
        for line in ranking.lines:
            if line.outcome.identity in results:
                by_run[context.run_key(line.outcome)].append(_RankedScore(line, ranked_runs))
    return sorted(by_run.values(), key=_best_rank)


def _best_rank(scores: Sequence[_RankedScore]) -> tuple[float, int]:
    """Return a sort key for a run: its best rank and, among equal ranks, the most runs that it was ranked with."""
    return min((line.row.rank_new or math.inf, -runs) for line, runs in scores)


def _ranked_item(context: Context, scores: Sequence[_RankedScore]) -> Item:
    """Return the item of one run, which quotes a few of its scores. If it has more, all are in the details."""
    outcome = scores[0].line.outcome
    quoted = ", ".join(_describe_score(scores[index]) for index in _indices_to_quote([line for line, _ in scores]))
    text, details = f"{_run_label(context, outcome)} scores {quoted}", []
    if len(scores) > _MOST_SCORES:
        text += f", and has {count(len(scores) - _MOST_SCORES, 'more score')}"
        details = [Item(f"{_describe_score(score)}.") for score in scores]
    return Item(joined(f"{text}.", _describe_copy(context, outcome)), [outcome], details=details)


def _indices_to_quote(lines: Sequence[Line]) -> list[int]:
    """Return the indices of the few scores to quote, in ascending order.

    Each result's score on the most examples is chosen first, then each result's second such score, and so on.
    """
    scores_seen: Counter[Identity] = Counter()
    priority = {}
    for index in sorted(range(len(lines)), key=lambda index: lines[index].row.n, reverse=True):
        identity = lines[index].outcome.identity
        scores_seen[identity] += 1
        priority[index] = scores_seen[identity]
    by_priority = sorted(priority, key=lambda index: priority[index])
    return sorted(by_priority[:_MOST_SCORES])


def _describe_score(score: _RankedScore) -> str:
    """Return a score with its split and its rank, such as `91.35 on refcoco_val (partial; rank 1 of 3)`."""
    line, runs = score
    details = ["partial"] if line.row.partial else []
    if line.row.rank_new and runs > 1:
        details.append(f"rank {line.row.rank_new} of {runs:,}")
    text = f"{sentences.format_like_score(line, line.row.new)} on {scored_on(line.outcome, line.score)}"
    return with_detail(text, "; ".join(details))
