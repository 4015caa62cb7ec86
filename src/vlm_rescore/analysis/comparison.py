"""Makes the three comparisons of `compare`: old scores with new, runs with a baseline, and one batch with another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from vlm_rescore.analysis.baselines import ambiguous_baseline, find_baselines, match_to_baselines
from vlm_rescore.analysis.copies import Copies, find_copies
from vlm_rescore.analysis.history import Change
from vlm_rescore.analysis.labels import unmatched_label_warnings
from vlm_rescore.analysis.leads import add_leads
from vlm_rescore.analysis.paired_lines import Pairer
from vlm_rescore.analysis.ranking import tabulate
from vlm_rescore.analysis.result_warnings import partial_warnings, size_mismatch_warnings, store_warnings
from vlm_rescore.analysis.rows import Comparison, Line, Section
from vlm_rescore.analysis.selection import (
    ResultScore,
    Selection,
    Space,
    pick_one_model,
    select_results,
    select_scores,
)
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import (
    NoCounterpart,
    OnlySeedsDiffer,
    StandingChanged,
    WithoutScore,
)
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.store.store import Store


def old_and_new(store: Store, outcomes: Collection[ResultOutcome], selection: Selection) -> Comparison:
    """Compare each selected result's corrected scores with its old ones, and rank the results by both."""
    selected = select_results(outcomes, selection)
    lines = [Line.of(result_score, selection.space) for result_score in select_scores(store, selected, selection)]
    warnings = size_mismatch_warnings(lines)
    unscored = [outcome for outcome in selected if not outcome.score_id and outcome.state != "vanished"]
    if unscored:
        warnings.append(WithoutScore({outcome.title: outcome.reason for outcome in unscored}))
    copies = find_copies(store, selected)
    warnings += (
        partial_warnings(selected)
        + copies.warnings(selected)
        + store_warnings(selected)
        + unmatched_label_warnings(selected, selection.labels)
    )
    comparison = Comparison(tabulate(lines, copies), warnings, show_all=bool(selection.metrics))
    add_leads(store, comparison.shown())
    return comparison


def against_baseline(store: Store, baseline: str, selection: Selection) -> Comparison:
    """Compare each selected result with the result of the `baseline` run that has the same examples.

    A warning names the runs that differ significantly from the baseline although only their seed is different.
    """
    outcomes = store.latest(brief=True).values()
    bases = pick_one_model("--baseline", baseline, find_baselines(store, baseline, outcomes))
    baseline_name = _baseline_name(baseline, bases, outcomes)
    selected = select_results(outcomes, selection)
    base_scores = group_by_result(select_scores(store, bases, Selection()))
    pairer = Pairer(store, selection.space)
    copies = find_copies(store, [*selected, *bases])
    lines = []
    for result_scores in group_by_result(select_scores(store, selected, selection)).values():
        lines += _lines_against_baseline(result_scores, baseline_name, base_scores, pairer, copies)
    sections = tabulate(lines, copies, ranked=False)
    warnings = pairer.warnings + copies.warnings(selected)
    _refuse_ambiguous_baseline(sections, bases)
    other_seeds = sorted({line.row.run for line in lines if line.differs_only_by_seed and line.is_significant})
    if other_seeds:
        warnings.append(OnlySeedsDiffer(other_seeds))
    # `tabulate` tests each line's `new` against its `old`, so until here `old` holds the baseline's score. For the
    # output, that score moves to its own column, and `old` becomes the run's own score from before rescoring.
    for line in lines:
        line.row.baseline_new = line.row.old
        line.row.old = _old_score([line.result_score], line)
    warnings += (
        partial_warnings(selected) + store_warnings(selected) + unmatched_label_warnings(selected, selection.labels)
    )
    return Comparison(sections, warnings, show_all=bool(selection.metrics), baseline=baseline_name)


def _baseline_name(pattern: str, matched: Sequence[ResultOutcome], all_outcomes: Iterable[ResultOutcome]) -> str:
    """Return the name to show for the baseline, given the user's `pattern` and the results that it matched.

    That is the run's full name, unless the pattern matched fewer results than the run has scored ones.
    """
    run = matched[0].run
    scored_in_run = sum(outcome.run == run and outcome.is_scored for outcome in all_outcomes)
    return pattern if len(matched) < scored_in_run else run


def _lines_against_baseline(
    result_scores: Sequence[ResultScore],
    baseline: str,
    base_scores: Mapping[ResultOutcome, Sequence[ResultScore]],
    pairer: Pairer,
    copies: Copies,
) -> list[Line]:
    """Return a table line for each of one result's scores, paired with the baseline's most similar result.

    If no result of the baseline matches, a warning is added to `pairer.warnings`.
    """
    outcome = result_scores[0].outcome
    counterparts = match_to_baselines(result_scores, base_scores)
    if not counterparts:
        pairer.warnings.append(NoCounterpart(baseline, outcome.dataset))
    lines = []
    for base, matched_scores in counterparts.items():
        for line in pairer.lines(matched_scores, base, baseline):
            # A result with the baseline's own answers does not count in the correction for multiple comparisons.
            line.counts_in_correction = line.counts_in_correction and copies.answers(base) != copies.answers(outcome)
            line.ranked_new = line.row.new  # Lines are ordered by their score on the examples shared with the baseline.
            line.differs_only_by_seed = base.run != outcome.run and _has_same_config_but_for_seed(outcome, base)
            line.row.baseline, line.row.baseline_old = baseline, _old_score(base_scores[base], line)
            lines.append(line)
    return lines


def _old_score(result_scores: Iterable[ResultScore], line: Line) -> float | None:
    """Return a result's stored old score on exactly the line's metric and examples, if it has one."""
    for _, score, _ in result_scores:
        # Harnesses name one split's metric differently, so on a standard split only the measured quantity must match.
        # That does not hold for a `cell`, which is a score on a part of the split, such as ScreenSpot's web icons.
        is_same_split = score.split and score.split == line.score.split and not (score.cell or line.score.cell)
        is_same_metric = score.metric == line.score.metric or (is_same_split and score.key.quantity == line.quantity)
        # `view` is how a score was computed, such as by the official protocol or on the original image.
        if is_same_metric and (score.view, score.n) == (line.estimate.view, line.row.n):
            return score.old
    return None


def between_batches(store: Store, first: str, second: str, selection: Selection) -> Comparison:
    """Compare the store's scores after the batch `first` with those after `second`, and list only what changed."""
    first, second = _resolve_batch_id(store, first), _resolve_batch_id(store, second)
    before, after = store.latest(until=first), store.latest(until=second)
    selected = select_results(after.values(), selection)
    # A score's space says whether it follows the benchmark's protocol or is measured on the original images. With
    # `keep_space`, each score is paired with the earlier one in that same space.
    pairer = Pairer(store, selection.space, keep_space=True)
    lines = []
    for outcome, result_scores in group_by_result(select_scores(store, selected, selection)).items():
        lines += _lines_since(before.get(outcome.identity), result_scores, pairer)
    _rank_by_earlier_scores(store, lines, before.values(), selection)

    # Ranks are among all results, so they are worked out before the unchanged ones are dropped.
    sections = tabulate(lines, find_copies(store, selected))
    # Each metric has a section. Without --metric, only those of a benchmark's main (`headline`) metrics are shown.
    shown_sections = [section for section in sections if selection.metrics or section.score.headline]
    add_leads(store, shown_sections)  # This tests any new first place against the former one.
    for section in sections:
        section.lines = [line for line in section.lines if line.row.changed]
    sections = [section for section in sections if section.lines]
    warnings = _state_change_warnings(before, after) + pairer.warnings
    return Comparison(sections, warnings, show_all=bool(selection.metrics), batches=(first, second))


def _rank_by_earlier_scores(
    store: Store, lines: Iterable[Line], earlier_outcomes: Iterable[ResultOutcome], selection: Selection
) -> None:
    """Make each line's old rank depend on the whole score that its result had earlier.

    The old score that a line shows may differ from that, as it covers only the examples that both batches scored.
    """
    earlier = _scores_by_result_and_metric(store, earlier_outcomes, selection)
    for line in lines:
        if earlier_score := earlier.get((line.outcome.identity, line.row.metric)):
            line.ranked_old = earlier_score.in_space(selection.space).new


def _scores_by_result_and_metric(
    store: Store, outcomes: Iterable[ResultOutcome], selection: Selection
) -> dict[tuple[Identity, str], ResultScore]:
    """Return the scores of `outcomes` in the selected space, by their result's identity and their metric."""
    scored = [outcome for outcome in outcomes if outcome.is_scored]
    if not scored:
        return {}
    # The user's patterns would raise an error if they matched no metric of `outcomes`, so "*" takes their place.
    metric_patterns = ["*"] if selection.metrics else []
    result_scores = select_scores(store, scored, Selection(space=selection.space, metrics=metric_patterns))
    return {(result_score.outcome.identity, result_score.score.metric): result_score for result_score in result_scores}


def _refuse_ambiguous_baseline(sections: Sequence[Section], bases: Collection[ResultOutcome]) -> None:
    """Raise a usage error if `--baseline` matched so many results that none is left to compare with it.

    `bases` are the results that it matched. The error lists those in the first table (section) with several of them.
    """
    # The correction for multiple comparisons counts only real tests, and not the baseline compared with itself.
    has_real_test = any(line.counts_in_correction for section in sections for line in section.lines)
    if has_real_test:
        return
    base_ids = {base.identity for base in bases}
    for section in sections:
        baseline_results = [line.outcome for line in section.lines if line.outcome.identity in base_ids]
        if len(baseline_results) > 1:
            raise ambiguous_baseline(baseline_results)


def group_by_result(result_scores: Iterable[ResultScore]) -> dict[ResultOutcome, list[ResultScore]]:
    """Group scores by their result, in the order given."""
    results: dict[ResultOutcome, list[ResultScore]] = defaultdict(list)
    for result_score in result_scores:
        results[result_score.outcome].append(result_score)
    return results


def _lines_since(before: ResultOutcome | None, result_scores: Sequence[ResultScore], pairer: Pairer) -> list[Line]:
    """Return the lines that compare one result with its state `before`, each of which says what changed."""
    now = result_scores[0].outcome
    changed: str | None
    if before is None or not before.score_id:
        lines = [_unpaired_line(result_score, pairer.space, old=None) for result_score in result_scores]
        changed = "added"
    elif before.score_id == now.score_id:  # It was not rescored, so its old scores equal its new ones.
        lines = [
            _unpaired_line(result_score, pairer.space, old=result_score.score.new) for result_score in result_scores
        ]
        changed = None if before.comparable_state == now.comparable_state else f"now {now.comparable_state}"
    else:
        lines = pairer.lines(result_scores, before, other_name="the first batch")
        changed = Change(before, now).inputs  # the kinds of input that differ, such as "config, predictions"
    for line in lines:
        line.row.changed = changed
    return lines


def _unpaired_line(result_score: ResultScore, space: Space, old: float | None) -> Line:
    """Return a line with the given old score and no paired test."""
    return Line.of(result_score, space, result_score.score.replace(old=old, delta_se=None, gained=None, lost=None))


def _state_change_warnings(
    before: Mapping[Identity, ResultOutcome], after: Mapping[Identity, ResultOutcome]
) -> list[ComparisonWarning]:
    """Return a warning for each result whose state differs between two batches."""
    changes: list[ComparisonWarning] = []
    for identity, outcome in sorted({**before, **after}.items()):
        was = before[identity].comparable_state if identity in before else "absent"
        now = after[identity].comparable_state if identity in after else "absent"
        if was != now:
            changes.append(StandingChanged(outcome.title, was, now))
    return changes


def _has_same_config_but_for_seed(outcome: ResultOutcome, other: ResultOutcome) -> bool:
    """Return whether two results have the same step, decoding and config, apart from seeds and names."""
    # `answers` is the coordinate convention that the answers were decoded with.
    has_same_decoding = (outcome.frame, outcome.answers) == (other.frame, other.answers)
    # `recipe` is a hash of the config without its seed and name. It is empty if the config is unknown.
    has_same_config = bool(outcome.recipe) and outcome.recipe == other.recipe
    return outcome.step == other.step and has_same_decoding and has_same_config


def _resolve_batch_id(store: Store, name: str) -> str:
    """Return the id of the batch that `latest`, `previous` or the start of an id refers to."""
    with_outcomes = store.files("outcomes")
    ids = [batch.batch for batch in store.batches() if batch.finished or batch.batch in with_outcomes]
    by_keyword = {"latest": ids[-1:], "previous": ids[-2:-1]}
    matches = by_keyword.get(name) or [batch_id for batch_id in ids if batch_id.startswith(name)]
    if len(matches) != 1:
        raise UsageError(
            f"--batches: {name} matches {len(matches)} batches. Give `previous`, `latest`, "
            f"or the start of a batch's id. The newest ids are {abbreviate(ids[::-1], 8)}."
        )
    return matches[0]
