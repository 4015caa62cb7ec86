"""The three comparisons, all from the store alone: old with new, runs with a baseline, one batch with another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_rescore.analysis.copies import find_copies
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.history import Change
from vlm_rescore.analysis.labels import unmatched
from vlm_rescore.analysis.leads import add_leads
from vlm_rescore.analysis.pairing import StoredRows, pool_of
from vlm_rescore.analysis.ranking import tabulate
from vlm_rescore.analysis.rows import Comparison, Line, Section
from vlm_rescore.analysis.selection import (
    ResultScore,
    Selection,
    Space,
    one_model_among,
    repeated_evaluations,
    results_named,
    scored_among,
    select_results,
    select_scores,
)
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import (
    FileIsDamaged,
    FileIsMissing,
    NoCounterpart,
    NothingShared,
    OnlySeedsDiffer,
    PartlyShared,
    ResultsArePartial,
    RootIsGone,
    RowsAreGone,
    SameAnswers,
    ScoresAreOutdated,
    StandingChanged,
    UnlikeExampleSets,
    WithoutScore,
)
from vlm_rescore.core.words import abbreviate
from vlm_rescore.stats.metrics import estimate
from vlm_rescore.storage.store.store import Store


def old_and_new(store: Store, outcomes: Collection[ResultOutcome], selection: Selection) -> Comparison:
    chosen = select_results(outcomes, selection)
    lines = [Line.of(figure, selection.space) for figure in select_scores(store, chosen, selection)]
    warnings = unlike_sets(lines)
    unscored = [outcome for outcome in chosen if not outcome.score_id and outcome.state != "vanished"]
    if unscored:
        warnings.append(WithoutScore({outcome.title: outcome.reason for outcome in unscored}))
    copies = find_copies(store, chosen)
    warnings += (
        partial_results(chosen) + copies.warnings(chosen) + store_warnings(chosen) + unmatched(chosen, selection.labels)
    )
    compared = Comparison(tabulate(lines, copies), warnings, bool(selection.metrics))
    add_leads(store, compared.shown())
    return compared


def against_baseline(store: Store, baseline: str, selection: Selection) -> Comparison:
    outcomes = store.latest(brief=True).values()
    bases = one_model_among("--baseline", baseline, baselines_named(store, baseline, outcomes))
    is_one_of_its_runs = len(bases) < sum(outcome.run == bases[0].run and outcome.is_scored for outcome in outcomes)
    baseline = baseline if is_one_of_its_runs else bases[0].run
    chosen = select_results(outcomes, selection)
    base_figures = figures_by_result(select_scores(store, bases, Selection()))
    pairer = Pairer(store, selection.space)
    copies, lines = find_copies(store, [*chosen, *bases]), []
    for outcome, figures in figures_by_result(select_scores(store, chosen, selection)).items():
        counterparts = counterparts_of(figures, base_figures)
        if not counterparts:
            pairer.warnings.append(NoCounterpart(baseline, outcome.dataset))
        for base, its_figures in counterparts.items():
            for line in pairer.lines(its_figures, base, baseline):
                line.is_test = line.is_test and copies.answers(base) != copies.answers(outcome)
                line.ranked_new = line.row.new
                line.has_baselines_config = base.run != outcome.run and _is_another_seed(outcome, base)
                line.row.baseline, line.row.baseline_old = baseline, _old_score(base_figures[base], line)
                lines.append(line)
    sections, warnings = tabulate(lines, copies, ranked=False), pairer.warnings + copies.warnings(chosen)
    _check_that_it_compares(sections, bases)
    if seeds := sorted({line.row.run for line in lines if line.has_baselines_config and line.is_significant}):
        warnings.append(OnlySeedsDiffer(seeds))
    for line in lines:  # the baseline has stood on the old side of each test
        line.row.baseline_new, line.row.old = line.row.old, _old_score([line.figure], line)
    warnings += partial_results(chosen) + store_warnings(chosen) + unmatched(chosen, selection.labels)
    return Comparison(sections, warnings, bool(selection.metrics), baseline=baseline)


def baselines_named(store: Store, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the scored results that `--baseline` names. Of copies in several runs, one run's will do."""
    named = results_named("--baseline", [pattern], scored_among("--baseline", pattern, outcomes))
    if len({training_run_of(outcome) for outcome in named}) == 1:
        return named
    originals = find_copies(store, named).originals(named)
    runs = {outcome.run for outcome in named if outcome.identity not in originals}
    return [outcome for outcome in named if outcome.run in runs]


def _old_score(figures: Iterable[ResultScore], line: Line) -> float | None:
    """Return a result's stored old score on exactly the line's metric and examples, if it has one."""
    for _, score, _ in figures:
        is_its_split = score.split and score.split == line.score.split and not (score.cell or line.score.cell)
        is_its_metric = score.metric == line.score.metric or (is_its_split and score.key.quantity == line.quantity)
        if is_its_metric and (score.view, score.n) == (line.estimate.view, line.row.n):
            return score.old
    return None


def between_batches(store: Store, first: str, second: str, selection: Selection) -> Comparison:
    """The store as each batch left it. Only what differs is listed."""
    first, second = _batch_id(store, first), _batch_id(store, second)
    before, after = store.latest(until=first), store.latest(until=second)
    chosen = select_results(after.values(), selection)
    in_view = Selection(space=selection.space, metrics=["*"] if selection.metrics else [])
    scored_before = [outcome for outcome in before.values() if outcome.is_scored]
    earlier_figures = select_scores(store, scored_before, in_view) if scored_before else []
    earlier = {(figure.outcome.identity, figure.score.metric): figure for figure in earlier_figures}

    pairer = Pairer(store, selection.space, own_figures=True)
    lines = []
    for outcome, figures in figures_by_result(select_scores(store, chosen, selection)).items():
        for line in _since(before.get(outcome.identity), figures, pairer):
            if then := earlier.get((outcome.identity, line.row.metric)):
                line.ranked_old = then.in_space(selection.space).new
            lines.append(line)
    sections = tabulate(lines, find_copies(store, chosen))  # ranked among all, before the unchanged ones are left out
    add_leads(store, (section for section in sections if selection.metrics or section.score.headline))
    for section in sections:
        section.lines = [line for line in section.lines if line.row.changed]
    sections = [section for section in sections if section.lines]
    warnings = _changes_of_standing(before, after) + pairer.warnings
    return Comparison(sections, warnings, bool(selection.metrics), batches=(first, second))


@dataclass
class Pairer:
    """Makes lines with one result's figures as `new` and another's as `old`, on the examples that both have."""

    store: Store
    space: Space
    own_figures: bool = False
    """For a run at two times, whose figures stay as they were asked for, and are not put in `space`."""
    warnings: list[ComparisonWarning] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rows = StoredRows(self.store)

    def lines(self, figures: Sequence[ResultScore], other: ResultOutcome, other_name: str) -> list[Line]:
        outcome = figures[0].outcome
        paired = self._rows.paired(outcome, other)
        if paired is None:
            self.warnings.append(RowsAreGone(outcome.title, other_name))
            return []
        if paired.rows.is_empty():
            self.warnings.append(NothingShared(outcome.title, other_name))
            return []
        metrics = BENCHMARKS[outcome.benchmark].metrics(paired.rows)
        usable = {(metric.view, metric.key): metric for metric in metrics if paired.is_whole or metric.by_row}
        wanted = {}
        for figure in figures:
            score = figure.score if self.own_figures else figure.in_space(self.space)
            if (score.view, score.metric) in usable:
                wanted[figure] = usable[score.view, score.metric]
        estimates = estimate(paired.rows, list(wanted.values()))
        lines = [Line.of(figure, self.space, shared) for figure, shared in zip(wanted, estimates, strict=True)]
        # Two harnesses cut the splits into files differently, so only the splits at hand need to be whole.
        whole_splits = [line for line in lines if line.score.split and line.row.n == line.score.n]
        is_whole = paired.is_whole or (outcome.source != other.source and len(whole_splits) == len(figures))
        if not is_whole:
            shared_rows = paired.rows.height
            self.warnings.append(PartlyShared(outcome.title, other_name, paired.ours, paired.theirs, shared_rows))
        return lines


def damage_in(store: Store) -> list[ComparisonWarning]:
    """Return the files that reading the store has had to pass over so far."""
    missing = sorted(store.missing - store.damaged.keys())
    return [*map(FileIsDamaged, store.damaged), *map(FileIsMissing, missing)]


def partial_results(outcomes: Iterable[ResultOutcome]) -> list[ComparisonWarning]:
    titles = dict.fromkeys(outcome.title for outcome in outcomes if outcome.partial and outcome.is_scored)
    return [ResultsArePartial(list(titles))] if titles else []


def store_warnings(outcomes: Collection[ResultOutcome]) -> list[ComparisonWarning]:
    gone = sorted({outcome.root for outcome in outcomes if outcome.state == "unreachable"})
    outdated: dict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.outdated and outcome.state == "stale":
            outdated[outcome.outdated].append(outcome.title)
    return [
        *(ScoresAreOutdated(results, why) for why, results in outdated.items()),
        *map(RootIsGone, gone),
        *(SameAnswers(copy.title, first.title) for copy, first in repeated_evaluations(outcomes).items()),
    ]


def _check_that_it_compares(sections: Sequence[Section], bases: Collection[ResultOutcome]) -> None:
    """Two evaluations of the baseline's run, with nothing else to compare, would each be set against itself."""
    if any(line.is_test for section in sections for line in section.lines):
        return
    for section in sections:
        own = [line.outcome for line in section.lines if line.outcome.identity in {base.identity for base in bases}]
        if len(own) > 1:
            raise _several(own)


def _several(bases: Sequence[ResultOutcome]) -> UsageError:
    titles = abbreviate([base.title for base in bases], longest=500)
    return UsageError(f"--baseline matches several {bases[0].dataset} results. Name one: {titles}.")


def unlike_sets(lines: Sequence[Line]) -> list[ComparisonWarning]:
    """For each pool, the first figure that runs have on different numbers of examples."""
    runs_by_size: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for line in lines:
        if line.outcome.is_scored and not line.score.cell:
            row = line.row
            runs_by_size[pool_of(line.outcome), row.split or row.metric].setdefault(row.n, row.run)
    warnings: dict[str, ComparisonWarning] = {}
    for (pool, metric), runs in runs_by_size.items():
        if len(runs) > 1:
            warnings.setdefault(pool, UnlikeExampleSets(pool, metric, runs))
    return list(warnings.values())


def figures_by_result(figures: Iterable[ResultScore]) -> dict[ResultOutcome, list[ResultScore]]:
    results: dict[ResultOutcome, list[ResultScore]] = defaultdict(list)
    for figure in figures:
        results[figure.outcome].append(figure)
    return results


def _since(before: ResultOutcome | None, figures: Sequence[ResultScore], pairer: Pairer) -> list[Line]:
    """One result's lines against its own earlier score, each saying what changed."""
    now = figures[0].outcome
    changed: str | None
    if before is None or not before.score_id:
        lines, changed = [_unpaired_line(figure, pairer.space, None) for figure in figures], "added"
    elif before.score_id == now.score_id:
        lines = [_unpaired_line(figure, pairer.space, figure.score.new) for figure in figures]
        changed = None if before.standing == now.standing else f"now {now.standing}"
    else:
        lines, changed = pairer.lines(figures, before, "the first batch"), Change(before, now).inputs
    for line in lines:
        line.row.changed = changed
    return lines


def _unpaired_line(figure: ResultScore, space: Space, old: float | None) -> Line:
    return Line.of(figure, space, figure.score.replace(old=old, delta_se=None, gained=None, lost=None))


def _changes_of_standing(
    before: Mapping[Identity, ResultOutcome], after: Mapping[Identity, ResultOutcome]
) -> list[ComparisonWarning]:
    changes: list[ComparisonWarning] = []
    for identity, outcome in sorted({**before, **after}.items()):
        was = before[identity].standing if identity in before else "absent"
        now = after[identity].standing if identity in after else "absent"
        if was != now:
            changes.append(StandingChanged(outcome.title, was, now))
    return changes


class _Likeness(NamedTuple):
    """How well a baseline's result suits a figure. What matters most comes first."""

    is_itself: bool
    has_its_examples: bool
    has_its_dataset: bool
    has_its_name: bool
    shared_folders: int
    examples: int


def counterparts_of(
    figures: Sequence[ResultScore], bases: Mapping[ResultOutcome, Sequence[ResultScore]]
) -> dict[ResultOutcome, list[ResultScore]]:
    """For each figure, the baseline's result of that split which is most like its own."""
    chosen: dict[ResultOutcome, list[ResultScore]] = defaultdict(list)
    for figure in figures:
        likeness = {base: _likeness(figure, theirs) for base, theirs in bases.items() if may_cover(theirs, figure)}
        best = [base for base in likeness if likeness[base] == max(likeness.values())]
        if len(best) > 1:
            raise _several(best)
        if best:
            chosen[best[0]].append(figure)
    return chosen


def may_cover(theirs: Sequence[ResultScore], figure: ResultScore) -> bool:
    if pool_of(theirs[0].outcome) != pool_of(figure.outcome):
        return False
    return not figure.score.split or any(other.score.split in (figure.score.split, None) for other in theirs)


def _likeness(figure: ResultScore, theirs: Sequence[ResultScore]) -> _Likeness:
    ours, base, score = figure.outcome, theirs[0].outcome, figure.score
    their_sets = {other.score.example_set for other in theirs}
    return _Likeness(
        is_itself=base.identity == ours.identity,
        has_its_examples=score.example_set is not None and score.example_set in their_sets,
        has_its_dataset=base.dataset == ours.dataset,
        has_its_name=base.name == ours.name,
        shared_folders=len(set(base.result.removeprefix(base.run).split("/")) & set(ours.result.split("/"))),
        examples=max((other.score.n for other in theirs if other.score.split == score.split), default=0),
    )


def _is_another_seed(one: ResultOutcome, other: ResultOutcome) -> bool:
    is_read_alike = (one.step, one.frame, one.answers) == (other.step, other.frame, other.answers)
    return is_read_alike and bool(one.recipe) and one.recipe == other.recipe


def _batch_id(store: Store, given: str) -> str:
    with_outcomes = store.files("outcomes")
    ids = [batch.batch for batch in store.batches() if batch.finished or batch.batch in with_outcomes]
    by_place = {"latest": ids[-1:], "previous": ids[-2:-1]}
    named = by_place.get(given) or [batch_id for batch_id in ids if batch_id.startswith(given)]
    if len(named) != 1:
        raise UsageError(
            f"--batches: {given} matches {len(named)} batches. Give `previous`, `latest`, "
            f"or the start of a batch's id. The newest ids are {abbreviate(ids[::-1], 8)}."
        )
    return named[0]
