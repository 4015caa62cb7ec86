"""The three comparisons, all from the store alone: old with new, runs with a baseline, one batch with another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import polars as pl
from msgspec import structs

from vlm_rescore.analysis.metrics import OLD, estimate
from vlm_rescore.analysis.rows import Comparison, Line, tabulate
from vlm_rescore.analysis.selection import Selection, select
from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.errors import UsageError, count, some
from vlm_rescore.records import Batch, Outcome, Score
from vlm_rescore.storage.store import ROW_LABELS, Store


def of_batch(store: Store, batch: Batch) -> Comparison:
    return old_and_new(store, [outcome for outcome in batch.outcomes if outcome.is_scored], Selection())


def old_and_new(store: Store, outcomes: Collection[Outcome], selection: Selection) -> Comparison:
    selected = select(store, outcomes, selection)
    lines = [Line.of(outcome, score, score.published) for outcome, scores in selected for score in scores]
    warnings = _unlike_sets(lines)
    if unscored := [outcome for outcome in outcomes if not outcome.score_id and outcome.state != "vanished"]:
        warnings.append(
            f"{count(len(unscored), 'result')} without a score: {some([f'{o.title} ({o.reason})' for o in unscored])}"
        )
    return Comparison(tabulate(lines), warnings, show_all=bool(selection.metrics))


def against_baseline(store: Store, baseline: str, selection: Selection) -> Comparison:
    outcomes = store.latest().values()
    bases = [
        each for each in outcomes if each.is_scored and baseline.rstrip("/") in (each.run, each.result, each.folder)
    ]
    if not bases:
        runs = sorted({outcome.run for outcome in outcomes if outcome.is_scored})
        raise UsageError(f"--baseline: no scored run or result is called {baseline}. The runs are {some(runs, 8)}.")
    base_scores = {outcome.identity: scores for outcome, scores in select(store, bases, Selection(view=selection.view))}
    lines: list[Line] = []
    warnings: list[str] = []
    rows_of_base: dict[str | None, pl.DataFrame] = {}
    for outcome, scores in select(store, outcomes, selection):
        base = _counterpart(outcome, [each for each in bases if each.identity in base_scores])
        if base is None:
            warnings.append(f"{baseline} has no {outcome.dataset} result, so none is compared")
            continue
        if base.score_id not in rows_of_base:
            rows_of_base[base.score_id] = store.rows(base_scores[base.identity][0])
        lines += _paired(outcome, scores, store.rows(scores[0]), rows_of_base[base.score_id], baseline, warnings)
    caption = f"Each run against the baseline, {baseline}, both under the corrected protocol."
    sections = tabulate(lines, ranked=False)
    return Comparison(sections, list(dict.fromkeys(warnings)), "base", "run", caption, bool(selection.metrics))


def between_batches(store: Store, first: str, second: str, selection: Selection) -> Comparison:
    """The store as each batch left it. Only what differs is listed."""
    first, second = _batch_id(store, first), _batch_id(store, second)
    before, after = store.latest(until=first), store.latest(until=second)
    earlier = {
        outcome.identity: scores for outcome, scores in select(store, before.values(), Selection(view=selection.view))
    }
    lines: list[Line] = []
    notes = [
        f"{(after.get(key) or before[key]).title}: {was} in the first batch, {now} in the second"
        for key in sorted(before.keys() | after.keys())
        if (was := _standing(before.get(key))) != (now := _standing(after.get(key)))
    ]
    for outcome, scores in select(store, after.values(), selection):
        old = before.get(outcome.identity)
        if old and old.score_id == outcome.score_id:
            mine = [Line.of(outcome, structs.replace(score, old=score.new, delta_se=None)) for score in scores]
            changed = None if _standing(old) == _standing(outcome) else f"now {_standing(outcome)}"
            for line in mine:
                line.row.gained = line.row.lost = None
        elif old and outcome.identity in earlier:
            rows, earlier_rows = store.rows(scores[0]), store.rows(earlier[outcome.identity][0])
            mine = _paired(outcome, scores, rows, earlier_rows, "the first batch", notes)
            changed = _changed_inputs(old, outcome)
        else:
            blank = {"old": None, "delta_se": None, "gained": None, "lost": None}
            mine, changed = [Line.of(outcome, structs.replace(score, **blank)) for score in scores], "added"
        for line in mine:
            line.row.changed = changed
        lines += mine
    sections = tabulate(lines)  # ranked among all, before the unchanged ones are left out
    for section in sections:
        section.lines = [line for line in section.lines if line.row.changed]
    caption = f"What changed from batch A, {first}, to batch B, {second}."
    return Comparison([each for each in sections if each.lines], notes, "A", "B", caption, bool(selection.metrics))


def _unlike_sets(lines: Sequence[Line]) -> list[str]:
    sizes: dict[tuple[str, str], dict[int, Line]] = defaultdict(dict)
    for line in lines:
        # Elsewhere one benchmark has many datasets, and some figures count only the rows where they are defined.
        group = line.row.benchmark if line.outcome.audit else line.row.dataset
        if line.outcome.is_scored:
            sizes[group, line.row.metric].setdefault(line.row.n, line)
    warnings: dict[str, str] = {}
    for (group, metric), by_size in sizes.items():
        if len(by_size) > 1:
            counts = some([f"{n:,} examples for {line.row.run}" for n, line in sorted(by_size.items())])
            advice = "--baseline compares runs on the examples that they share"
            warnings.setdefault(group, f"{group} was scored on different example sets ({metric}: {counts}); {advice}")
    return list(warnings.values())


def _counterpart(outcome: Outcome, bases: Sequence[Outcome]) -> Outcome | None:
    """The baseline's result that is most like this one: by dataset, then by name, then by path."""

    def likeness(base: Outcome) -> tuple[bool, bool, bool, int]:
        shared = len({*base.result.removeprefix(base.run).split("/")} & {*outcome.result.split("/")})
        return base == outcome, base.dataset == outcome.dataset, base.name == outcome.name, shared

    rivals = [
        base
        for base in bases
        if base.benchmark == outcome.benchmark and (base.audit or base.dataset == outcome.dataset)
    ]
    best = [base for base in rivals if likeness(base) == max(map(likeness, rivals))]
    if len(best) > 1:
        raise UsageError(
            f"--baseline has several {outcome.dataset} results. Name one: {some([each.result for each in best])}."
        )
    return best[0] if best else None


def _paired(
    outcome: Outcome, scores: Sequence[Score], rows: pl.DataFrame, others: pl.DataFrame, other: str, warnings: list[str]
) -> list[Line]:
    """A result's figures as `new` and another's as `old`, on the examples that both have."""
    benchmark, wanted = BENCHMARKS[outcome.benchmark], {(score.view, score.metric): score for score in scores}
    values = [name for name in rows.columns if name not in ROW_LABELS and not name.startswith(OLD)]
    theirs = others.select("id", "cluster", pl.col(values).name.prefix(OLD))
    shared = rows.select(*ROW_LABELS, *values).join(theirs, on=["id", "cluster"], maintain_order="left")
    alike = shared.height == rows.height == others.height
    if not alike:
        warnings.append(
            f"{outcome.title} has {rows.height:,} examples and {other} has {others.height:,}; "
            f"they are compared on the {shared.height:,} that they share"
        )
    if shared.is_empty():
        return []
    metrics = [each for each in benchmark.metrics(shared) if (each.view, each.key) in wanted and (alike or each.by_row)]
    return [Line.of(outcome, each, wanted[each.view, each.metric].published) for each in estimate(shared, metrics)]


def _standing(outcome: Outcome | None) -> str:
    return "absent" if outcome is None else "scored" if outcome.is_scored else outcome.state


def _changed_inputs(old: Outcome, new: Outcome) -> str:
    differing = {(each.role, each.sha256) for each in old.inputs} ^ {(each.role, each.sha256) for each in new.inputs}
    roles = {role for role, _ in differing} - {"output"} | ({"protocol"} if old.protocol != new.protocol else set())
    return ", ".join(sorted(roles)) or "rescored"


def _batch_id(store: Store, given: str) -> str:
    ids = list(store.batches())
    named = {"latest": ids[-1:], "previous": ids[-2:-1]}.get(given) or [each for each in ids if each.startswith(given)]
    if len(named) != 1:
        raise UsageError(
            f"--batches: {given} names {len(named)} batches. Give `previous`, `latest`, or the start of an id. "
            f"The newest are {some(ids[::-1], 8)}."
        )
    return named[0]
