"""Which comparisons between runs were reversed by rescoring, lost their significance, or gained it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec import Struct

from vlm_rescore.analysis.checkpoints import Checkpoints, of_checkpoints
from vlm_rescore.analysis.comparison import baselines_named, figures_by_result, partial_results, store_warnings
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.families import Family, correct, families_of
from vlm_rescore.analysis.labels import unmatched
from vlm_rescore.analysis.pair_tests import Differences, PairTester, PairTests
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.ranking import add_labels
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import ResultScore, Selection, one_model_among, select_results, select_scores
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import WithoutScore
from vlm_rescore.core.words import natural_order
from vlm_rescore.stats.statistics import SIGNIFICANT
from vlm_rescore.storage.store.store import Store

Conclusion = Literal["reversed", "gone", "new", "same"]


class Pair(Struct, kw_only=True, gc=False):
    """Two runs on one metric. Its fields are the keys of `compare --pairs --format json`."""

    run: str
    baseline: str
    metric: str
    split: str | None
    conclusion: Conclusion = "same"
    old_delta: float | None
    delta: float | None
    """Both are `run` minus `baseline`."""
    old_p_value: float | None = None
    p_value: float | None = None
    comparisons: int = 0
    """How many tests these p-values were corrected for."""
    old_p_uncorrected: float | None
    p_uncorrected: float | None
    old_margin: float | None
    margin: float | None
    """Half the width of the difference's 95% interval."""
    old: float | None
    new: float | None
    baseline_old: float | None
    baseline_new: float | None
    n: int
    benchmark: str
    dataset: str
    fraction: bool
    lower_is_better: bool
    suspect: bool
    partial: bool


class Conclusions(NamedTuple):
    pairs: list[Pair]
    """Those that were reversed, then those that are gone, new and the same. The largest changes come first."""
    warnings: list[ComparisonWarning]
    runs: Collection[str] = ()
    """All runs, selected or not, among which a short name must be unique."""

    @property
    def changed(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.conclusion != "same"]

    @property
    def counts(self) -> Counter[Conclusion]:
        return Counter(pair.conclusion for pair in self.pairs)


def conclusions(
    store: Store,
    outcomes: Collection[ResultOutcome],
    selection: Selection,
    baseline: str | None = None,
    checkpoints: Checkpoints = "last",
) -> Conclusions:
    """Compare every two selected runs, or each with `baseline`, by the old scores and by the new."""
    chosen = select_results(outcomes, selection)
    bases = one_model_among("--baseline", baseline, baselines_named(store, baseline, outcomes)) if baseline else []
    against = {base.identity for base in bases}
    figures = _main_figures(store, [outcome for outcome in chosen if outcome.is_scored], selection)
    figures = of_checkpoints(figures, checkpoints, selection, outcomes)
    if bases:
        shown = set(map(_what_is_scored, figures))
        figures = [figure for figure in figures if figure.outcome.identity not in against]
        figures += [figure for figure in select_scores(store, bases, Selection()) if _what_is_scored(figure) in shown]
    figures = _on_the_most_examples(figures)
    with_copies = figures_by_result(figures)
    copies = find_copies(store, with_copies)
    results = _counted_once(with_copies, copies, against)
    figures = [figure for own in results.values() for figure in own]

    tester, names = PairTester(store), _names(figures)
    by_name = sorted(names, key=lambda identity: natural_order(names[identity]))
    name_order = {identity: index for index, identity in enumerate(by_name)}
    family_of = dict(zip(figures, families_of(figures), strict=True))
    pairs: list[Pair] = []
    families: list[Family] = []
    for tests in tester.tests(results, against):
        pairs += _pairs(tests, names, name_order, against)
        families += [family_of[tests.figure]] * (len(pairs) - len(families))
    _conclude(pairs, families)
    order = {conclusion: place for place, conclusion in enumerate(get_args(Conclusion))}
    pairs.sort(key=lambda pair: (order[pair.conclusion], -round(abs((pair.delta or 0) - (pair.old_delta or 0)), 9)))

    warnings = tester.warnings + partial_results(results) + copies.warnings(with_copies)
    if unscored := [outcome for outcome in chosen if outcome.is_present and not outcome.is_scored]:
        warnings.append(WithoutScore({outcome.title: outcome.reason for outcome in unscored}))
    warnings += store_warnings(chosen) + unmatched(chosen, selection.labels)
    return Conclusions(pairs, warnings, {outcome.run for outcome in outcomes})


def _main_figures(store: Store, outcomes: Collection[ResultOutcome], selection: Selection) -> list[ResultScore]:
    figures = select_scores(store, outcomes, selection)
    if selection.space == "image" or any(figure.score.view == "image" for figure in figures):
        raise UsageError(
            "--pairs needs each example's old score, which is stored only for the official metrics. "
            "Leave out --space image, and any metric of image space, such as accuracy@0.9."
        )
    return [figure for figure in figures if selection.metrics or figure.score.headline]


def _what_is_scored(figure: ResultScore) -> Hashable:
    """Return a key that is equal for one metric on one split, which harnesses name differently."""
    outcome, score, _ = figure
    return pool_of(outcome), score.split, score.key.quantity if score.split and not score.cell else score.metric


def _on_the_most_examples(figures: Sequence[ResultScore]) -> list[ResultScore]:
    """A trial on a few examples does not count beside its run's whole evaluation."""

    def place(figure: ResultScore) -> Hashable:
        return figure.outcome.root, figure.outcome.run, figure.outcome.step, _what_is_scored(figure)

    most = {place(figure): figure.score.n for figure in sorted(figures, key=lambda figure: figure.score.n)}
    return [
        figure
        for figure in figures
        if figure.score.n == most[place(figure)] or not (figure.score.split or figure.outcome.partial)
    ]


def _counted_once(
    results: Mapping[ResultOutcome, list[ResultScore]], copies: Copies, against: Collection[Identity]
) -> dict[ResultOutcome, list[ResultScore]]:
    """Keep one of each set of copies. Copies whose old scores differ both stay, since that difference is gone."""
    originals = copies.originals(results)
    counted: dict[Hashable, ResultOutcome] = {}
    for outcome in sorted(results, key=lambda one: (one.identity not in against, one.identity in originals)):
        old_scores = frozenset(round(figure.score.old or 0, 9) for figure in results[outcome])
        counted.setdefault((copies.answers(outcome), old_scores), outcome)
    kept = set(counted.values())
    return {outcome: figures for outcome, figures in results.items() if outcome in kept}


def _names(figures: Sequence[ResultScore]) -> dict[Identity, str]:
    """Name each result by its run and, where the run has several on the same split, by what tells them apart."""
    alike: dict[Hashable, list[Line]] = defaultdict(list)
    for figure in figures:
        place = figure.score.split or figure.outcome.dataset
        alike[pool_of(figure.outcome), place, figure.score.metric].append(Line.of(figure, "official"))
    names: dict[Identity, str] = {}
    for lines in alike.values():
        add_labels(lines)
        for line in lines:
            names[line.outcome.identity] = max(line.label, names.get(line.outcome.identity, ""), key=len)
    return names


def _pairs(
    tests: PairTests, names: Mapping[Identity, str], order: Mapping[Identity, int], against: Collection[Identity]
) -> Iterator[Pair]:
    """The baseline is the run that was named as such, or else the one whose name sorts first."""
    score = tests.figure.score
    for (run, base), old, new in zip(tests.pairs, _numbers(tests.old), _numbers(tests.new), strict=True):
        if names[run.identity] == names[base.identity]:
            continue
        if run.identity in against if against else order[run.identity] < order[base.identity]:
            run, base, old, new = base, run, old.swapped(), new.swapped()
        yield Pair(
            run=names[run.identity],
            baseline=names[base.identity],
            metric=score.metric,
            split=score.split,
            old_delta=old.delta,
            delta=new.delta,
            old_p_uncorrected=old.p_value,
            p_uncorrected=new.p_value,
            old_margin=old.margin,
            margin=new.margin,
            old=old.first,
            new=new.first,
            baseline_old=old.second,
            baseline_new=new.second,
            n=tests.examples,
            benchmark=run.benchmark,
            dataset=run.dataset,
            fraction=score.fraction,
            lower_is_better=score.lower_is_better,
            suspect=run.is_suspect or base.is_suspect,
            partial=run.partial or base.partial,
        )


class _Difference(NamedTuple):
    first: float | None
    second: float | None
    margin: float | None
    p_value: float | None

    @property
    def delta(self) -> float | None:
        return None if self.first is None or self.second is None else self.first - self.second

    def swapped(self) -> _Difference:
        return _Difference(self.second, self.first, self.margin, self.p_value)


def _numbers(differences: Differences) -> Iterator[_Difference]:
    return map(_Difference, *([_or_none(value) for value in column.tolist()] for column in differences))


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def _conclude(pairs: Sequence[Pair], families: Sequence[Family]) -> None:
    old = correct(np.array([pair.old_p_uncorrected for pair in pairs], float), families)
    new = correct(np.array([pair.p_uncorrected for pair in pairs], float), families)
    for pair, old_p, p, tests in zip(pairs, old.p_values.tolist(), new.p_values.tolist(), new.tests, strict=True):
        pair.old_p_value, pair.p_value, pair.comparisons = _or_none(old_p), _or_none(p), tests
        if old_p < SIGNIFICANT and p < SIGNIFICANT:
            pair.conclusion = "reversed" if (pair.old_delta or 0) * (pair.delta or 0) < 0 else "same"
        elif old_p < SIGNIFICANT <= p:
            pair.conclusion = "gone"
        elif p < SIGNIFICANT <= old_p:
            pair.conclusion = "new"
