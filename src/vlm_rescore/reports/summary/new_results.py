"""How the results that are new in a batch did, and how the scores of changed ones moved."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from vlm_rescore.analysis import history
from vlm_rescore.analysis.columns import column_order
from vlm_rescore.analysis.history import Move
from vlm_rescore.analysis.new_checkpoints import Difference, NewCheckpoint, new_checkpoints
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.rows import Section as Ranked
from vlm_rescore.analysis.selection import ResultScore
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.words import count
from vlm_rescore.reports import sentences
from vlm_rescore.reports.summary.context import Context, place_of
from vlm_rescore.reports.summary.model import Item, Section
from vlm_rescore.reports.text import figure, joined, tally

_KEY, _TITLE = "news", "New results"
_MOST_SCORES = 3


def section(context: Context) -> Section:
    added = {change.after.identity for change in context.changes if change.kind == "added"}
    rescored = [change for change in context.changes if change.kind == "rescored"]
    if not added and not rescored:
        return Section(_KEY, _TITLE, "None since the last batch.")
    current = [one for one in context.figures if one.outcome.is_scored]
    checkpoints = sorted(new_checkpoints(context.opened, current, added), key=_worst_first)
    moved = list(_moved(context, history.moves(context.opened, rescored)))
    fell = [checkpoint for checkpoint in checkpoints if _fell(checkpoint)]
    steady = [checkpoint for checkpoint in checkpoints if not _fell(checkpoint)]
    # Of a training run that is new as a whole, its rank says more than its last step does.
    of_new_runs = [one for one in checkpoints if one.previous.other.outcome.identity in added]
    compared = {one.figure.outcome.identity for one in checkpoints} - {
        one.figure.outcome.identity for one in of_new_runs
    }
    items = [
        *(_checkpoint(context, checkpoint) for checkpoint in fell),
        *moved,
        *(_checkpoint(context, one) for one in steady if one.figure.outcome.identity in compared),
        *_ranked(context, added - compared),
        *(_checkpoint(context, one) for one in steady if one.figure.outcome.identity not in compared),
    ]
    counts = {"new": len(added), "rescored": len(rescored)}
    answer = f"{tally((kind, number) for kind, number in counts.items() if number)}."
    if runs := {checkpoint.figure.outcome.run for checkpoint in fell}:
        answer += f" {count(len(runs), 'checkpoint')} scored significantly worse than an earlier one."
    tests = sum(len(checkpoint.differences) for checkpoint in checkpoints)
    legend = f"p-values are {sentences.correction([tests])}." if tests > 1 else ""
    highlight = items[0].text if items else ""
    if fell:
        (outcome, score, _), worst = fell[0].figure, fell[0].highest
        fall = f"{figure(worst.delta, score.fraction, '+', score.new)} against step {worst.other.outcome.step}"
        highlight = f"The largest fall: {context.run(outcome)} on {place_of(outcome, score)}, {fall}."
    return Section(_KEY, _TITLE, answer, items, legend, highlight=highlight)


def _fell(checkpoint: NewCheckpoint) -> bool:
    return any(difference.is_significant and difference.is_worse for difference in checkpoint.differences)


def _worst_first(checkpoint: NewCheckpoint) -> tuple[float, int]:
    outcome, score, _ = checkpoint.figure
    return -abs(checkpoint.highest.delta) if _fell(checkpoint) else -(outcome.step or 0), column_order(score.split)


def _checkpoint(context: Context, checkpoint: NewCheckpoint) -> Item:
    outcome, score, _ = own = checkpoint.figure
    top = "lowest" if score.lower_is_better else "highest"
    roles = [f"the previous and {top}"] if len(checkpoint.differences) == 1 else ["the previous", f"the {top}"]
    against = [_against(own, *pair) for pair in zip(checkpoint.differences, roles, strict=True)]
    scores = f"{_marked(context, outcome)} scores {figure(score.new, score.fraction)} on {place_of(outcome, score)}"
    return Item(joined(f"{scores}: {', and '.join(against)}.", _copy_of(context, outcome)), [outcome])


def _against(own: ResultScore, difference: Difference, role: str) -> str:
    size = figure(abs(difference.delta), own.score.fraction, size=own.score.new)
    distance = f"{size} {'above' if difference.delta > 0 else 'below'}" if float(size) else "level with"
    p_value = sentences.p_value(difference.p_value)
    test = "untested" if difference.p_value is None else "not significant"
    if difference.is_significant:
        test = f"p {p_value.replace('<', '< ') if '<' in p_value else f'= {p_value}'}"
    if difference.examples < max(own.score.n, difference.other.score.n):
        test = f"on {count(difference.examples, 'shared example')}; {test}"
    return f"{distance} step {difference.other.outcome.step}, {role} ({test})"


def _copy_of(context: Context, outcome: ResultOutcome) -> str:
    original = context.copies.of(outcome)[0]
    return "" if original.identity == outcome.identity else f"Its answers are a copy of {context.run(original)}."


def _marked(context: Context, outcome: ResultOutcome) -> str:
    return joined(context.run(outcome), "(suspect)" if outcome.is_suspect else "")


def _moved(context: Context, moves: Sequence[Move]) -> Iterator[Item]:
    """Yield the score that moved most of each rescored result, the largest move first."""
    largest: dict[Identity, Move] = {}
    for move in history.largest_first(moves):
        largest.setdefault(move.change.after.identity, move)
    for move in largest.values():
        outcome, (was, now, change, _) = move.change.after, sentences.move_cells(move)
        assert move.score
        went = f"still scores {now}" if was == now else f"went from {was} to {now} ({change})"
        went = f"scores {now}" if move.was is None else went
        text = f"{_marked(context, outcome)} {went} on {place_of(outcome, move.score)}: {move.change.why}."
        yield Item(text, [outcome])


def _ranked(context: Context, added: Collection[Identity]) -> Iterator[Item]:
    """Yield each other new run with its scores and its ranks in the store, the best ranks first."""
    by_run: dict[str, list[tuple[Line, int]]] = defaultdict(list)
    for ranked in sorted(context.leaderboard, key=lambda ranked: column_order(ranked.score.split)):
        runs = _runs_in(ranked)
        for line in ranked.lines:
            if line.outcome.identity in added:
                by_run[context.run(line.outcome)].append((line, runs))
    for own in sorted(
        by_run.values(), key=lambda own: min((line.row.rank_new or math.inf, -runs) for line, runs in own)
    ):
        outcome, scores = own[0][0].outcome, [_score(*pair) for pair in own]
        more = f", and has {count(len(scores) - _MOST_SCORES, 'more score')}" if len(scores) > _MOST_SCORES else ""
        quoted = ", ".join(scores[place] for place in _most_telling([line for line, _ in own]))
        text = f"{_marked(context, outcome)} scores {quoted}{more}."
        details = [Item(f"{score}.") for score in scores] if more else []
        yield Item(joined(text, _copy_of(context, outcome)), [outcome], details=details)


def _most_telling(lines: Sequence[Line]) -> list[int]:
    """Return the places of the few scores to quote: first each result's on the most examples, and then its others."""
    seen: Counter[Identity] = Counter()
    turns = {}
    for place in sorted(range(len(lines)), key=lambda place: lines[place].row.n, reverse=True):
        seen[lines[place].outcome.identity] += 1
        turns[place] = seen[lines[place].outcome.identity]
    return sorted(sorted(turns, key=turns.__getitem__)[:_MOST_SCORES])


def _runs_in(ranked: Ranked) -> int:
    return sum(bool(line.row.rank_new) and line.row.copy_of is None for line in ranked.lines)


def _score(line: Line, runs: int) -> str:
    remarks = ["partial"] if line.row.partial else []
    remarks += [f"rank {line.row.rank_new} of {runs:,}"] if line.row.rank_new and runs > 1 else []
    said = f"{sentences.quoted(line, line.row.new)} on {place_of(line.outcome, line.score)}"
    return f"{said} ({'; '.join(remarks)})" if remarks else said
