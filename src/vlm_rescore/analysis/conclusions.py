"""Finds the comparisons between runs that rescoring reversed, made significant or made no longer significant."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec import Struct

from vlm_rescore.analysis.baselines import find_baselines
from vlm_rescore.analysis.checkpoints import Checkpoints, select_checkpoints
from vlm_rescore.analysis.comparison import group_by_result
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.families import Family, correct_p_values, families_of
from vlm_rescore.analysis.labels import unmatched_label_warnings
from vlm_rescore.analysis.pair_tests import Differences, PairTester, PairTests
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.ranking import add_labels
from vlm_rescore.analysis.result_warnings import partial_warnings, store_warnings
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import ResultScore, Selection, pick_one_model, select_results, select_scores
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import WithoutScore
from vlm_rescore.core.words import natural_order
from vlm_rescore.stats.statistics import SIGNIFICANT
from vlm_rescore.storage.store.store import Store

Conclusion = Literal["reversed", "gone", "new", "same"]


class Pair(Struct, kw_only=True, gc=False):
    """A comparison of two runs on one metric. Its fields are the keys of `compare --pairs --format json`."""

    run: str
    baseline: str
    metric: str
    split: str | None
    conclusion: Conclusion = "same"
    old_delta: float | None
    delta: float | None
    """The score of `run` minus that of `baseline`. `old_delta` is the same for the old scores."""
    old_p_value: float | None = None
    p_value: float | None = None
    comparisons: int = 0
    """The number of tests that the p-values were corrected for."""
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
    """The comparisons of all pairs of runs, with any warnings."""

    pairs: list[Pair]
    """The pairs, ordered by conclusion (reversed, gone, new, same) and then by the size of the change."""
    warnings: list[ComparisonWarning]
    runs: Collection[str] = ()
    """All runs, selected or not, among which a short name must be unique."""

    @property
    def changed(self) -> list[Pair]:
        """The pairs whose conclusion rescoring changed."""
        return [pair for pair in self.pairs if pair.conclusion != "same"]

    @property
    def counts(self) -> Counter[Conclusion]:
        """The number of pairs with each conclusion."""
        return Counter(pair.conclusion for pair in self.pairs)


def conclusions(
    store: Store,
    outcomes: Collection[ResultOutcome],
    selection: Selection,
    baseline: str | None = None,
    checkpoints: Checkpoints = "last",
) -> Conclusions:
    """Compare every two selected runs, or each with `baseline`, by the old scores and by the new."""
    selected = select_results(outcomes, selection)
    bases = pick_one_model("--baseline", baseline, find_baselines(store, baseline, outcomes)) if baseline else []
    base_ids = {base.identity for base in bases}
    result_scores = _scores_to_compare(store, [outcome for outcome in selected if outcome.is_scored], selection)
    result_scores = select_checkpoints(result_scores, checkpoints, selection, outcomes)
    if bases:
        result_scores = _with_baseline_scores(store, result_scores, bases)
    result_scores = _without_smaller_evaluations(result_scores)
    with_copies = group_by_result(result_scores)
    copies = find_copies(store, with_copies)
    results = _without_copies(with_copies, copies, base_ids)
    tester = PairTester(store)
    pairs = _compare_pairs(tester, results, base_ids)

    warnings = tester.warnings + partial_warnings(results) + copies.warnings(with_copies)
    if unscored := [outcome for outcome in selected if outcome.is_present and not outcome.is_scored]:
        warnings.append(WithoutScore({outcome.title: outcome.reason for outcome in unscored}))
    warnings += store_warnings(selected) + unmatched_label_warnings(selected, selection.labels)
    return Conclusions(pairs, warnings, {outcome.run for outcome in outcomes})


def _with_baseline_scores(
    store: Store, result_scores: Sequence[ResultScore], bases: Sequence[ResultOutcome]
) -> list[ResultScore]:
    """Return the other runs' scores, followed by the baseline's on the same metrics, whether or not it was selected."""
    base_ids = {base.identity for base in bases}
    compared_metrics = set(map(_metric_on_split, result_scores))
    others = [result_score for result_score in result_scores if result_score.outcome.identity not in base_ids]
    base_scores = select_scores(store, bases, Selection())
    return others + [base_score for base_score in base_scores if _metric_on_split(base_score) in compared_metrics]


def _compare_pairs(
    tester: PairTester, results: Mapping[ResultOutcome, list[ResultScore]], base_ids: Collection[Identity]
) -> list[Pair]:
    """Return the tested pairs of results, ordered by their conclusion and then by the size of the change."""
    result_scores = [result_score for scores in results.values() for result_score in scores]
    names = _result_names(result_scores)
    by_name = sorted(names, key=lambda identity: natural_order(names[identity]))
    name_order = {identity: index for index, identity in enumerate(by_name)}
    family_of = dict(zip(result_scores, families_of(result_scores), strict=True))
    pairs: list[Pair] = []
    families: list[Family] = []
    for tests in tester.tests(results, base_ids):
        new_pairs = list(_make_pairs(tests, names, name_order, base_ids))
        pairs += new_pairs
        families += [family_of[tests.result_score]] * len(new_pairs)
    _set_conclusions(pairs, families)
    conclusion_order = {conclusion: index for index, conclusion in enumerate(get_args(Conclusion))}

    def sort_key(pair: Pair) -> tuple[int, float]:
        change_by_rescoring = abs((pair.delta or 0) - (pair.old_delta or 0))
        return conclusion_order[pair.conclusion], -round(change_by_rescoring, 9)  # Rounding noise must not break ties.

    pairs.sort(key=sort_key)
    return pairs


def _scores_to_compare(store: Store, outcomes: Collection[ResultOutcome], selection: Selection) -> list[ResultScore]:
    """Return the scores that `--metric` selects, or else those on each benchmark's main (`headline`) metrics.

    Metrics that are computed on the original image, and not by the official protocol, raise a usage error.
    """
    result_scores = select_scores(store, outcomes, selection)
    if selection.space == "image" or any(result_score.score.view == "image" for result_score in result_scores):
        raise UsageError(
            "--pairs needs each example's old score, which is stored only for the official metrics. "
            "Leave out --space image, and any metric of image space, such as accuracy@0.9."
        )
    return [result_score for result_score in result_scores if selection.metrics or result_score.score.headline]


def _metric_on_split(result_score: ResultScore) -> Hashable:
    """Return a key that is equal for scores of one benchmark, split and metric, whichever harness saved them."""
    outcome, score, _ = result_score
    # Harnesses name a standard split's metric differently, so only the measured quantity, such as accuracy, is used.
    # A `cell` is a score on a part of the split, such as ScreenSpot's web icons, and needs its full name.
    metric = score.key.quantity if score.split and not score.cell else score.metric
    return pool_of(outcome), score.split, metric


def _without_smaller_evaluations(result_scores: Sequence[ResultScore]) -> list[ResultScore]:
    """Return the scores without those on part of a split, where the same checkpoint also has a larger evaluation."""

    def checkpoint_metric(result_score: ResultScore) -> Hashable:
        outcome = result_score.outcome
        return outcome.root, outcome.run, outcome.step, _metric_on_split(result_score)

    smallest_first = sorted(result_scores, key=lambda result_score: result_score.score.n)
    most_examples = {checkpoint_metric(result_score): result_score.score.n for result_score in smallest_first}

    def is_superseded(result_score: ResultScore) -> bool:
        is_smaller = result_score.score.n < most_examples[checkpoint_metric(result_score)]
        # Outside the standard splits, a smaller result may be another dataset, unless it is known to be partial.
        return is_smaller and bool(result_score.score.split or result_score.outcome.partial)

    return [result_score for result_score in result_scores if not is_superseded(result_score)]


def _without_copies(
    results: Mapping[ResultOutcome, list[ResultScore]], copies: Copies, base_ids: Collection[Identity]
) -> dict[ResultOutcome, list[ResultScore]]:
    """Return the results with only one of each set of copies, preferring a baseline and then the original.

    Copies whose old scores differ all stay, because rescoring removed a difference between them.
    """
    original_of_copy = copies.originals(results)

    def preferred_first(outcome: ResultOutcome) -> tuple[bool, bool]:
        is_baseline, is_copy = outcome.identity in base_ids, outcome.identity in original_of_copy
        return not is_baseline, is_copy

    counted: dict[Hashable, ResultOutcome] = {}
    for outcome in sorted(results, key=preferred_first):
        old_scores = frozenset(round(result_score.score.old or 0, 9) for result_score in results[outcome])
        counted.setdefault((copies.answers(outcome), old_scores), outcome)
    representatives = set(counted.values())
    return {outcome: result_scores for outcome, result_scores in results.items() if outcome in representatives}


def _result_names(result_scores: Sequence[ResultScore]) -> dict[Identity, str]:
    """Name each result by its run. Where a run has several results on one split, add what tells them apart."""
    by_metric: dict[Hashable, list[Line]] = defaultdict(list)
    for result_score in result_scores:
        outcome, score = result_score.outcome, result_score.score
        split = score.split or outcome.dataset
        # A pool is a group of results that can have examples in common.
        by_metric[pool_of(outcome), split, score.metric].append(Line.of(result_score, space="official"))
    names: dict[Identity, str] = {}
    for lines in by_metric.values():
        add_labels(lines)  # This sets each `line.label` to its run, plus what tells it apart from the other lines.
        for line in lines:  # the longest label tells the result apart on every metric
            names[line.outcome.identity] = max(line.label, names.get(line.outcome.identity, ""), key=len)
    return names


def _make_pairs(
    tests: PairTests, names: Mapping[Identity, str], order: Mapping[Identity, int], base_ids: Collection[Identity]
) -> Iterator[Pair]:
    """Yield a `Pair` for each test between two results with different names.

    A pair's baseline is the result in `base_ids` or, if none are given, the one whose name sorts first.
    """
    score = tests.result_score.score
    old_differences, new_differences = _each_difference(tests.old), _each_difference(tests.new)
    for (run, base), old, new in zip(tests.pairs, old_differences, new_differences, strict=True):
        if names[run.identity] == names[base.identity]:
            continue
        run_is_the_baseline = (run.identity in base_ids) if base_ids else (order[run.identity] < order[base.identity])
        if run_is_the_baseline:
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
    """Two scores, with the margin and the p-value of the first minus the second."""

    first: float | None
    second: float | None
    margin: float | None
    p_value: float | None

    @property
    def delta(self) -> float | None:
        return None if self.first is None or self.second is None else self.first - self.second

    def swapped(self) -> _Difference:
        return _Difference(self.second, self.first, self.margin, self.p_value)


def _each_difference(differences: Differences) -> Iterator[_Difference]:
    """Yield the arrays' entries pair by pair, with None for NaN."""
    return map(_Difference, *([_nan_to_none(value) for value in column.tolist()] for column in differences))


def _nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def _set_conclusions(pairs: Sequence[Pair], families: Sequence[Family]) -> None:
    """Correct the old and the new p-values for multiple comparisons, and set each pair's conclusion from them.

    `families` has, for each pair, the family of tests in which it is corrected. The conclusion says whether a
    significant difference is `reversed`, `gone`, `new` or the `same` after rescoring. A pair that lacks either p-value
    keeps the default conclusion, `same`.
    """
    old = correct_p_values(np.array([pair.old_p_uncorrected for pair in pairs], float), families)
    new = correct_p_values(np.array([pair.p_uncorrected for pair in pairs], float), families)
    for pair, old_p, p, n_tests in zip(pairs, old.p_values.tolist(), new.p_values.tolist(), new.tests, strict=True):
        pair.old_p_value, pair.p_value, pair.comparisons = _nan_to_none(old_p), _nan_to_none(p), n_tests
        if old_p < SIGNIFICANT and p < SIGNIFICANT:
            pair.conclusion = "reversed" if (pair.old_delta or 0) * (pair.delta or 0) < 0 else "same"
        elif old_p < SIGNIFICANT <= p:
            pair.conclusion = "gone"
        elif p < SIGNIFICANT <= old_p:
            pair.conclusion = "new"
