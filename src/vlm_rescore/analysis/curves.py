"""Builds training curves: a score against the training step, for each training run and split."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median_high
from typing import NamedTuple

from vlm_rescore.analysis.baselines import find_baselines, match_to_baselines, may_cover
from vlm_rescore.analysis.checkpoints import without_small_results
from vlm_rescore.analysis.columns import column_order
from vlm_rescore.analysis.comparison import group_by_result
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.curve_records import Curve, Curves, Panel, Point
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.labels import Label, unmatched_label_warnings
from vlm_rescore.analysis.leads import assess_lead
from vlm_rescore.analysis.pairing import StoredRows, pool_of
from vlm_rescore.analysis.result_warnings import partial_warnings, store_warnings
from vlm_rescore.analysis.selection import (
    ResultScore,
    Selection,
    Space,
    pick_one_model,
    select_results,
    select_scores,
)
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.steps import checkpoint_of
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import GapsInCurve, NoBaselineLine, NoCurve, SeveralAtAStep, TooFewExamples
from vlm_rescore.core.words import natural_order
from vlm_rescore.stats import statistics
from vlm_rescore.stats.statistics import TIE_DECIMALS
from vlm_rescore.storage.store.store import Store


def curves(store: Store, selection: Selection, baseline: str | None) -> Curves:
    """Return the curves of the selected training runs, with the score of the `baseline` run on the same examples.

    The curves show the selected metrics, or else each benchmark's main (`headline`) metrics.
    """
    outcomes = store.latest(brief=True).values()
    selected = select_results(outcomes, selection)
    scored = [outcome for outcome in selected if outcome.is_scored]
    if all(outcome.step is None for outcome in scored):
        raise UsageError(
            "None of the selected results has a training step. Steps are read from names such as checkpoint-3000, "
            r"global_step200 and step-000500. For other names, add a label such as --label 'step=epoch(\d+)'."
        )
    bases = find_baselines(store, baseline, outcomes) if baseline else []
    checkpoints = [outcome for outcome in scored if outcome.step is not None]
    result_scores = [
        result_score
        for result_score in select_scores(store, checkpoints, selection)
        if selection.metrics or result_score.score.headline
    ]
    base_scores = group_by_result(select_scores(store, bases, Selection()))
    copies = find_copies(store, checkpoints)
    maker = PanelMaker(StoredRows(store), selection.space, selection.labels, baseline, base_scores, copies)
    # A result that could not be read has no known benchmark, so only its run can select it.
    all_of_selected_runs = select_results(outcomes, replace(selection, benchmarks=()))
    unscored = [outcome for outcome in all_of_selected_runs if outcome.is_present and not outcome.is_scored]
    panels = maker.panels(result_scores, unscored)
    warnings = maker.warnings + partial_warnings(checkpoints) + copies.warnings(checkpoints) + store_warnings(selected)
    return Curves(panels, warnings + unmatched_label_warnings(scored, selection.labels))


class _PanelKey(NamedTuple):
    """Identifies a panel by its pool of comparable results, its split and its metric."""

    pool: str
    split: str
    metric: str


def _panel_key(result_score: ResultScore) -> _PanelKey:
    """Return the key of the panel (one plot of curves) that a score belongs in.

    A standard split has one panel whichever harness saved it. Other scores are grouped by their dataset or, if they
    come from a custom dump of predictions, by its file name without the step.
    """
    outcome, score = result_score.outcome, result_score.score
    if score.split:
        # Harnesses name a split's metric differently, so only the measured quantity, such as accuracy, is used. A
        # `cell` is a score on a part of the split, such as ScreenSpot's web icons, and needs its full name.
        metric = score.metric if score.cell else score.key.quantity
        return _PanelKey(pool_of(outcome), score.split, metric)
    is_dump = bool(outcome.reading and outcome.reading.fields)  # Only a dump records the roles of its fields.
    name_without_step = _without_step(outcome.name)
    is_named_only_by_step = name_without_step == "."
    split = name_without_step if is_dump and not is_named_only_by_step else outcome.dataset
    return _PanelKey(pool_of(outcome), split, score.metric)


_StepsByRun = Mapping[tuple[str, str], set[int]]


class _MissingSteps(NamedTuple):
    """The steps that each training run is known to have, from which the gaps in its curves are found."""

    attempted: _StepsByRun
    """The steps of each training run that have a result on this split, or one that could not be scored."""
    scored_on_any_split: _StepsByRun
    """The steps of each training run that were scored on any split of the benchmark."""

    def gaps(self, result_scores: Sequence[ResultScore]) -> list[int]:
        """Return the steps that are missing from one curve.

        A step is a gap if it was attempted but has no point. One that was scored only on other splits is a gap only if
        this split has most of the steps. Otherwise the split is probably evaluated less often on purpose.
        """
        run = result_scores[0].outcome.root, training_run_of(result_scores[0].outcome)
        drawn = {result_score.outcome.step or 0 for result_score in result_scores}
        skipped = self.scored_on_any_split[run] - drawn
        gaps = self.attempted[run] - drawn
        if len(skipped) < len(drawn):
            gaps |= skipped
        return sorted(gaps)


def _steps_by_run(outcomes: Iterable[ResultOutcome]) -> _StepsByRun:
    """Return the training steps among `outcomes`, by root folder and training run. Any other run has an empty set."""
    steps = defaultdict(set)
    for outcome in outcomes:
        if outcome.step is not None:
            steps[outcome.root, training_run_of(outcome)].add(outcome.step)
    return steps


def _usual_size(result_scores: Sequence[ResultScore]) -> int:
    """Return the median number of examples."""
    return median_high(result_score.score.n for result_score in result_scores)


@dataclass
class PanelMaker:
    """Groups checkpoints' scores into panels of curves, and collects warnings about what it leaves out."""

    rows: StoredRows
    space: Space
    labels: Sequence[Label] = ()
    baseline: str | None = None
    bases: Mapping[ResultOutcome, Sequence[ResultScore]] = field(default_factory=dict)
    """The scores of each result that `baseline` matches.

    Each of a lab's experiments may have one, on its own splits.
    """
    copies: Copies = field(default_factory=Copies)
    warnings: list[ComparisonWarning] = field(default_factory=list)

    def panels(self, result_scores: Iterable[ResultScore], unscored: Collection[ResultOutcome] = ()) -> list[Panel]:
        """Group the scores of checkpoints into panels, each of which plots one metric on one split against the step.

        Results with unusually few examples are left out with a warning. They and the `unscored` results leave gaps in
        their runs' curves.
        """
        by_panel: dict[_PanelKey, list[ResultScore]] = defaultdict(list)
        for result_score in result_scores:
            if result_score.score.new is not None:
                by_panel[_panel_key(result_score)].append(result_score)
        scored = {result_score.outcome for panel_scores in by_panel.values() for result_score in panel_scores}
        panels = []
        for key in sorted(by_panel, key=lambda key: (column_order(key.split), key.split)):
            large = without_small_results(by_panel[key])
            self._warn_of_small_results(key.split, by_panel[key], large)
            missing = _MissingSteps(
                attempted=_steps_by_run([*unscored, *{result_score.outcome for result_score in by_panel[key]}]),
                scored_on_any_split=_steps_by_run(outcome for outcome in scored if pool_of(outcome) == key.pool),
            )
            panels += self._panels_of_split(key.split, self._series_by_run(large), missing)
        return panels

    def _panels_of_split(
        self, split: str, series: Mapping[str, Sequence[ResultScore]], missing: _MissingSteps
    ) -> list[Panel]:
        """Return the panels of one split. `series` holds each training run's scores.

        The runs that have at least half of the usual number of examples share a panel. Each smaller run gets its own,
        or only a warning if it has a single point. If the larger runs have no example in common, every run gets its
        own panel.
        """
        result_scores = list(chain.from_iterable(series.values()))
        full_size_runs = {
            run: run_scores
            for run, run_scores in series.items()
            if 2 * _usual_size(run_scores) >= _usual_size(result_scores)
        }
        shared_panel = self._make_panel(split, full_size_runs, missing)
        panels = [shared_panel] if shared_panel else []
        for run, run_scores in series.items():
            if shared_panel and run in full_size_runs:
                continue
            if shared_panel and len(run_scores) == 1:
                self._warn_of_small_results(split, run_scores, list(chain.from_iterable(full_size_runs.values())))
            elif separate_panel := self._make_panel(split, {run: run_scores}, missing):
                panels.append(separate_panel)
            else:
                self.warnings.append(NoCurve(run, split))
        return panels

    def _warn_of_small_results(
        self, split: str, result_scores: Sequence[ResultScore], shown_scores: Sequence[ResultScore]
    ) -> None:
        """Warn that each of `result_scores` that is not among `shown_scores` was left out for too few examples."""
        shown = {result_score.outcome for result_score in shown_scores}
        for outcome, score, _ in result_scores:
            if outcome not in shown:
                self.warnings.append(TooFewExamples(outcome.title, split, score.n, _usual_size(shown_scores)))

    def _series_by_run(self, result_scores: Sequence[ResultScore]) -> dict[str, list[ResultScore]]:
        """Return each training run's scores in the order of their steps, under the run's title.

        The title includes the root folder if runs in several roots have the same name. A run that saves several files
        at a step, under names that recur, gets a series for each name, which the title then includes. Of several
        scores at one step of a series, the last is kept, with a warning.
        """
        by_run: dict[tuple[str, str], list[ResultScore]] = defaultdict(list)
        for result_score in result_scores:
            by_run[training_run_of(result_score.outcome), result_score.outcome.root].append(result_score)
        roots_per_run = Counter(run for run, _ in by_run)
        series: dict[str, dict[int, ResultScore]] = defaultdict(dict)
        several_at_a_step = {}
        for (run, root), run_scores in by_run.items():
            names_without_step = [_without_step(result_score.outcome.name) for result_score in run_scores]
            steps = {result_score.outcome.step for result_score in run_scores}
            has_several_files_at_a_step = len(steps) < len(run_scores)
            file_names_recur = len(set(names_without_step)) < len(run_scores)
            has_series_per_file = has_several_files_at_a_step and file_names_recur
            for result_score, name in zip(run_scores, names_without_step, strict=True):
                details = [root] if roots_per_run[run] > 1 else []
                if has_series_per_file:
                    details.append(name)
                title = f"{run} ({', '.join(details)})" if details else run
                step = result_score.outcome.step or 0
                if step in series[title]:
                    several_at_a_step[title, step] = SeveralAtAStep(title, step, used=result_score.outcome.title)
                series[title][step] = result_score
        self.warnings += several_at_a_step.values()
        titles = sorted(series, key=natural_order)
        return {title: [series[title][step] for step in sorted(series[title])] for title in titles}

    def _make_panel(
        self, split: str, series: Mapping[str, Sequence[ResultScore]], missing: _MissingSteps
    ) -> Panel | None:
        """Return the panel of `series` on the examples that they all share, or None if they share none.

        `series` holds each training run's scores. The baseline is added as a point if it shares enough examples.
        """
        result_scores = list(chain.from_iterable(series.values()))
        base = self._baseline_of(result_scores[0])
        shared = self._examples_shared_with_baseline(split, result_scores, base) if base else None
        if base and shared:
            baseline_point = _make_point(base.outcome.run, step=None, split=split, result_score=base, shared=shared)
        else:
            baseline_point = None
            shared = SharedExamples.of(self.rows, result_scores, self.space)
            if shared is None:
                return None
            if self.baseline:
                self.warnings.append(NoBaselineLine(self.baseline, split))
        panel_curves = [
            self._make_curve(run, split, run_scores, shared, missing.gaps(run_scores))
            for run, run_scores in series.items()
        ]
        self.warnings += [GapsInCurve(curve.run, split, curve.gaps) for curve in panel_curves if curve.gaps]
        sizes = [result_score.score.n for result_score in result_scores]
        if base and baseline_point:
            sizes.append(self._baseline_size(base))
        return Panel(split, result_scores[0].score, panel_curves, baseline_point, most_examples=max(sizes))

    def _examples_shared_with_baseline(
        self, split: str, result_scores: Sequence[ResultScore], base: ResultScore
    ) -> SharedExamples | None:
        """Return the examples that the baseline `base` and all `result_scores` share, or None if there are none.

        A baseline with under half of the usual number of examples also gives None, with a warning.
        """
        shared = SharedExamples.of(self.rows, [*result_scores, base], self.space)
        if shared is None:
            return None
        base_size, usual_size = self._baseline_size(base), _usual_size(result_scores)
        if 2 * base_size < usual_size:
            self.warnings.append(TooFewExamples(base.outcome.title, split, base_size, usual_size))
            return None
        return shared

    def _baseline_size(self, base: ResultScore) -> int:
        """Return the number of examples that the baseline's result has on this split."""
        return max(result_score.score.n for result_score in self.bases[base.outcome] if may_cover([result_score], base))

    def _baseline_of(self, result_score: ResultScore) -> ResultScore | None:
        """Return the baseline's counterpart of a checkpoint's score, or None if no baseline result is on its split.

        The counterpart pairs the baseline's most similar result with the checkpoint's metric. Its value is still the
        checkpoint's. Clearing `example_set` makes `SharedExamples` recompute that value from the baseline's rows.
        """
        on_same_split = [base for base, base_scores in self.bases.items() if may_cover(base_scores, result_score)]
        if not (self.baseline and on_same_split):
            return None
        of_one_model = {base: self.bases[base] for base in pick_one_model("--baseline", self.baseline, on_same_split)}
        (most_similar,) = match_to_baselines([result_score], of_one_model)
        return result_score._replace(outcome=most_similar, score=result_score.score.replace(example_set=None))

    def _make_curve(
        self, run: str, split: str, result_scores: Sequence[ResultScore], shared: SharedExamples, gaps: Sequence[int]
    ) -> Curve:
        """Return one run's curve on the `shared` examples, with its best step tested. `gaps` are unscored steps."""
        points = [
            _make_point(run, result_score.outcome.step, split, result_score, shared) for result_score in result_scores
        ]
        labels = {label.name: label.value_of(result_scores[0].outcome) for label in self.labels if label.name != "step"}
        curve = Curve(run, {name: value for name, value in labels.items() if value}, points, gaps)
        self._assess_best_step(curve, result_scores, shared)
        return curve

    def _assess_best_step(self, curve: Curve, result_scores: Sequence[ResultScore], shared: SharedExamples) -> None:
        """Flag the curve's best point, and test its lead over the last or, if it is the last, over the second best.

        `result_scores` has the score behind each point. A tie goes to the later step, and steps whose answers are
        identical count as one.
        """
        points = curve.points
        sign = -1 if result_scores[0].score.lower_is_better else 1
        values = [round(sign * point.value, TIE_DECIMALS) for point in points]
        best, *others = sorted(range(len(points)), key=lambda index: (values[index], index), reverse=True)
        points[best].best = True
        answers = [self.copies.answers(result_score.outcome) for result_score in result_scores]
        others = [index for index in others if answers[index] != answers[best]]
        if not others:
            return

        last = len(points) - 1
        if best == last:  # the test of the best against the second best needs no correction
            alternative, comparisons = others[0], 1
        else:  # any other step might have beaten the last by chance, so the test is corrected for their number
            alternative, comparisons = last, len(set(answers)) - 1
        change = shared.difference(result_scores[best], result_scores[alternative])
        curve.alternative = points[alternative]
        curve.lead = assess_lead(points[best].value - points[alternative].value, change, comparisons)
        points[best].beats_last = None if best == last else curve.lead.is_significant


def _without_step(name: str) -> str:
    """Return a result's name without its training step, such as `ours` for `ours-global_step_200`."""
    return checkpoint_of(name).training_run


def _make_point(run: str, step: int | None, split: str, result_score: ResultScore, shared: SharedExamples) -> Point:
    """Return a result's score on the shared examples as a point, with its 95% interval."""
    estimate = shared.estimate(result_score)
    value, low, high = estimate.new or 0.0, None, None
    if estimate.se:  # a standard error of 0, as when every answer is right, gives no usable interval
        margin = statistics.margin(estimate.se, estimate.clusters)
        low, high = value - margin, value + margin
        if estimate.fraction:
            low, high = max(low, 0.0), min(high, 1.0)
    return Point(
        run=run,
        step=step,
        split=split,
        metric=result_score.score.metric,
        value=value,
        ci_low=low,
        ci_high=high,
        n=estimate.n,
        checkpoint=result_score.outcome.run,
        space="image" if estimate.view == "image" else "official",
        suspect=result_score.outcome.is_suspect,
        inferred=result_score.outcome.is_inferred,
        partial=result_score.outcome.partial,
    )
