"""A figure against the training step, for each training run and split."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median_high
from typing import NamedTuple

from msgspec import Struct

from vlm_rescore.analysis.checkpoints import without_small_results
from vlm_rescore.analysis.columns import column_order
from vlm_rescore.analysis.comparison import (
    baselines_named,
    counterparts_of,
    figures_by_result,
    may_cover,
    partial_results,
    store_warnings,
)
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.labels import Label, unmatched
from vlm_rescore.analysis.leads import lead_of
from vlm_rescore.analysis.pairing import StoredRows, pool_of
from vlm_rescore.analysis.rows import Lead
from vlm_rescore.analysis.selection import (
    ResultScore,
    Selection,
    Space,
    one_model_among,
    select_results,
    select_scores,
)
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.core.steps import checkpoint_of
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import GapsInCurve, NoBaselineLine, NoCurve, SeveralAtAStep, TooFewExamples
from vlm_rescore.core.words import natural_order
from vlm_rescore.stats import statistics
from vlm_rescore.stats.statistics import TIE_DECIMALS
from vlm_rescore.storage.store.store import Store


class Point(Struct, kw_only=True):
    """Its fields are the keys of `curve --format json`."""

    run: str
    """The same for all checkpoints of one training run."""
    step: int | None
    """None for the baseline."""
    split: str
    metric: str
    value: float
    ci_low: float | None
    ci_high: float | None
    n: int
    checkpoint: str
    """What the other commands call this run."""
    space: Space
    best: bool = False
    beats_last: bool | None = None
    """For a best step that is not the last: whether it is significantly better than the last."""
    suspect: bool
    inferred: bool
    partial: bool


@dataclass
class Curve:
    run: str
    labels: Mapping[str, str]
    points: list[Point]
    gaps: Sequence[int] = ()
    """The steps at which the run has a checkpoint, and no score here."""
    rival: Point | None = None
    """The step that the best is tested against: the last or, if that is the best, the second best."""
    lead: Lead | None = None

    @property
    def best(self) -> Point:
        return next(point for point in self.points if point.best)


@dataclass
class Panel:
    """The curves of one split and metric, all on the same examples."""

    split: str
    score: MetricScore
    """Of one of its points, for the metric's name and units."""
    curves: list[Curve]
    baseline: Point | None
    most_examples: int
    """Of any one of its results."""

    @property
    def examples(self) -> int:
        return self.curves[0].points[0].n


class Curves(NamedTuple):
    panels: list[Panel]
    warnings: list[ComparisonWarning]

    def points(self) -> list[Point]:
        points = []
        for panel in self.panels:
            points += [point for curve in panel.curves for point in curve.points]
            points += [panel.baseline] if panel.baseline else []
        return points


def curves(store: Store, selection: Selection, baseline: str | None) -> Curves:
    outcomes = store.latest(brief=True).values()
    selected = select_results(outcomes, selection)
    chosen = [outcome for outcome in selected if outcome.is_scored]
    if all(outcome.step is None for outcome in chosen):
        raise UsageError(
            "None of the selected results has a training step. Steps are read from names such as checkpoint-3000, "
            r"global_step200 and step-000500. For other names, add a label such as --label 'step=epoch(\d+)'."
        )
    bases = baselines_named(store, baseline, outcomes) if baseline else []
    checkpoints = [outcome for outcome in chosen if outcome.step is not None]
    figures = [
        figure for figure in select_scores(store, checkpoints, selection) if selection.metrics or figure.score.headline
    ]
    base_figures = figures_by_result(select_scores(store, bases, Selection()))
    copies = find_copies(store, checkpoints)
    maker = PanelMaker(StoredRows(store), selection.space, selection.labels, baseline, base_figures, copies)
    # A result that could not be read has no known benchmark, so only its run can select it.
    of_the_runs = select_results(outcomes, replace(selection, benchmarks=()))
    panels = maker.panels(figures, [outcome for outcome in of_the_runs if outcome.is_present and not outcome.is_scored])
    warnings = maker.warnings + partial_results(checkpoints) + copies.warnings(checkpoints) + store_warnings(selected)
    return Curves(panels, warnings + unmatched(chosen, selection.labels))


class _PanelKey(NamedTuple):
    pool: str
    split: str
    metric: str


def _panel_of(figure: ResultScore) -> _PanelKey:
    """A standard split is the same whichever harness saved it. Any other dump is known by its file's name."""
    outcome, score = figure.outcome, figure.score
    if score.split:
        return _PanelKey(pool_of(outcome), score.split, score.metric if score.cell else score.key.quantity)
    is_dump = bool(outcome.reading and outcome.reading.fields)
    name = checkpoint_of(outcome.name).training_run
    place = name if is_dump and name != "." else outcome.dataset
    return _PanelKey(pool_of(outcome), place, score.metric)


_StepsByRun = Mapping[tuple[str, str], set[int]]


class _MissingSteps(NamedTuple):
    tried: _StepsByRun
    """The steps of each training run that have a result on this split, or one that could not be scored."""
    elsewhere: _StepsByRun
    """Those that were scored on any split of the benchmark."""

    def of(self, figures: Sequence[ResultScore]) -> list[int]:
        """Return the gaps in one curve. A split that is evaluated only now and then has none for that reason."""
        run = figures[0].outcome.root, training_run_of(figures[0].outcome)
        drawn = {figure.outcome.step or 0 for figure in figures}
        skipped = self.elsewhere[run] - drawn
        return sorted((self.tried[run] - drawn) | (skipped if len(skipped) < len(drawn) else set()))


def _steps(outcomes: Iterable[ResultOutcome]) -> _StepsByRun:
    steps = defaultdict(set)
    for outcome in outcomes:
        if outcome.step is not None:
            steps[outcome.root, training_run_of(outcome)].add(outcome.step)
    return steps


def _usual_size(figures: Sequence[ResultScore]) -> int:
    return median_high(figure.score.n for figure in figures)


@dataclass
class PanelMaker:
    rows: StoredRows
    space: Space
    labels: Sequence[Label] = ()
    baseline: str | None = None
    bases: Mapping[ResultOutcome, Sequence[ResultScore]] = field(default_factory=dict)
    """The results that `baseline` names. A lab's experiments may each have such a run, on splits of their own."""
    copies: Copies = field(default_factory=Copies)
    warnings: list[ComparisonWarning] = field(default_factory=list)

    def panels(self, figures: Iterable[ResultScore], unscored: Collection[ResultOutcome] = ()) -> list[Panel]:
        """Make the panels from the scores of checkpoints. `unscored` results leave gaps in their runs' curves."""
        by_panel: dict[_PanelKey, list[ResultScore]] = defaultdict(list)
        for figure in figures:
            if figure.score.new is not None:
                by_panel[_panel_of(figure)].append(figure)
        scored, panels = {figure.outcome for own in by_panel.values() for figure in own}, []
        for key in sorted(by_panel, key=lambda key: (column_order(key.split), key.split)):
            large = without_small_results(by_panel[key])
            self._note_small(key.split, by_panel[key], large)
            missing = _MissingSteps(
                _steps([*unscored, *{figure.outcome for figure in by_panel[key]}]),
                _steps(outcome for outcome in scored if pool_of(outcome) == key.pool),
            )
            panels += self._of_a_split(key.split, self._series(large), missing)
        return panels

    def _of_a_split(
        self, split: str, series: Mapping[str, Sequence[ResultScore]], missing: _MissingSteps
    ) -> list[Panel]:
        """Make one panel for all runs, and one for each that has too few examples, or none, in common with them."""
        figures = list(chain.from_iterable(series.values()))
        usual = {run: own for run, own in series.items() if 2 * _usual_size(own) >= _usual_size(figures)}
        together = self._panel(split, usual, missing)
        panels = [together] if together else []
        for run, own in series.items():
            if together and run in usual:
                continue
            if together and len(own) == 1:
                self._note_small(split, own, list(chain.from_iterable(usual.values())))
            elif alone := self._panel(split, {run: own}, missing):
                panels.append(alone)
            else:
                self.warnings.append(NoCurve(run, split))
        return panels

    def _note_small(self, split: str, figures: Sequence[ResultScore], kept: Sequence[ResultScore]) -> None:
        shown = {figure.outcome for figure in kept}
        for outcome, score, _ in figures:
            if outcome not in shown:
                self.warnings.append(TooFewExamples(outcome.title, split, score.n, _usual_size(kept)))

    def _series(self, figures: Sequence[ResultScore]) -> dict[str, list[ResultScore]]:
        """Each training run's figures, by step. Files that every checkpoint has several of are a series each."""
        by_run: dict[tuple[str, str], list[ResultScore]] = defaultdict(list)
        for figure in figures:
            by_run[training_run_of(figure.outcome), figure.outcome.root].append(figure)
        roots_of_a_run = Counter(run for run, _ in by_run)
        series: dict[str, dict[int, ResultScore]] = defaultdict(dict)
        for (run, root), own in by_run.items():
            names = [checkpoint_of(figure.outcome.name).training_run for figure in own]
            has_several = len({figure.outcome.step for figure in own}) < len(own) and len(set(names)) < len(names)
            for figure, name in zip(own, names, strict=True):
                details = [root] if roots_of_a_run[run] > 1 else []
                details += [name] if has_several else []
                title, step = f"{run} ({', '.join(details)})" if details else run, figure.outcome.step or 0
                if step in series[title]:
                    self.warnings.append(SeveralAtAStep(title, step, figure.outcome.title))
                series[title][step] = figure
        return {run: [series[run][step] for step in sorted(series[run])] for run in sorted(series, key=natural_order)}

    def _panel(self, split: str, series: Mapping[str, Sequence[ResultScore]], missing: _MissingSteps) -> Panel | None:
        figures = list(chain.from_iterable(series.values()))
        base = self._baseline_of(figures[0])
        shared = SharedExamples.of(self.rows, [*figures, base], self.space) if base else None
        if shared and base and 2 * self._examples_of(base) < _usual_size(figures):
            examples = self._examples_of(base)
            self.warnings.append(TooFewExamples(base.outcome.title, split, examples, _usual_size(figures)))
            shared = None
        if shared is None:
            base, shared = None, SharedExamples.of(self.rows, figures, self.space)
            if shared is None:
                return None
            if self.baseline:
                self.warnings.append(NoBaselineLine(self.baseline, split))
        level = _point(base.outcome.run, None, split, base, shared) if base else None
        drawn = [self._curve(run, split, own, shared, missing.of(own)) for run, own in series.items()]
        self.warnings += [GapsInCurve(curve.run, split, curve.gaps) for curve in drawn if curve.gaps]
        most_examples = max(figure.score.n for figure in (*figures, *filter(None, [base])))
        return Panel(split, figures[0].score, drawn, level, most_examples)

    def _examples_of(self, base: ResultScore) -> int:
        return max(figure.score.n for figure in self.bases[base.outcome] if may_cover([figure], base))

    def _baseline_of(self, figure: ResultScore) -> ResultScore | None:
        """That result of the baseline, with this figure's metric."""
        possible = [base for base, figures in self.bases.items() if may_cover(figures, figure)]
        if not (self.baseline and possible):
            return None
        of_one_run = {base: self.bases[base] for base in one_model_among("--baseline", self.baseline, possible)}
        (base,) = counterparts_of([figure], of_one_run)
        return figure._replace(outcome=base, score=figure.score.replace(example_set=None))

    def _curve(
        self, run: str, split: str, figures: Sequence[ResultScore], shared: SharedExamples, gaps: Sequence[int]
    ) -> Curve:
        points = [_point(run, figure.outcome.step, split, figure, shared) for figure in figures]
        sign, last = -1 if figures[0].score.lower_is_better else 1, len(points) - 1
        best, *others = sorted(
            range(len(points)), key=lambda place: (round(sign * points[place].value, TIE_DECIMALS), place), reverse=True
        )
        values = {label.name: label.value_of(figures[0].outcome) for label in self.labels if label.name != "step"}
        curve = Curve(run, {name: value for name, value in values.items() if value}, points, gaps)
        points[best].best = True
        answers = [self.copies.answers(figure.outcome) for figure in figures]
        if others := [place for place in others if answers[place] != answers[best]]:
            # The last step is fixed, so any other could have been its rival. The first two need no such allowance.
            rival, rivals = (others[0], 1) if best == last else (last, len(set(answers)) - 1)
            change = shared.difference(figures[best], figures[rival])
            curve.rival, curve.lead = points[rival], lead_of(points[best].value - points[rival].value, change, rivals)
            points[best].beats_last = None if best == last else curve.lead.is_significant
        return curve


def _point(run: str, step: int | None, split: str, figure: ResultScore, shared: SharedExamples) -> Point:
    estimate = shared.estimate(figure)
    value, low, high = estimate.new or 0.0, None, None
    if estimate.se:  # a sample with no spread cannot say how wide its interval is
        margin = statistics.margin(estimate.se, estimate.clusters)
        low, high = value - margin, value + margin
        if estimate.fraction:
            low, high = max(low, 0.0), min(high, 1.0)
    return Point(
        run=run,
        step=step,
        split=split,
        metric=figure.score.metric,
        value=value,
        ci_low=low,
        ci_high=high,
        n=estimate.n,
        checkpoint=figure.outcome.run,
        space="image" if estimate.view == "image" else "official",
        suspect=figure.outcome.is_suspect,
        inferred=figure.outcome.is_inferred,
        partial=figure.outcome.partial,
    )
