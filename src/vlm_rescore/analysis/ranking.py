"""Adds what depends on a table as a whole: corrected p-values, ranks and unique row labels."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from vlm_rescore.analysis.copies import Copies
from vlm_rescore.analysis.families import correct_p_values, families_of
from vlm_rescore.analysis.rows import Line, Section
from vlm_rescore.analysis.selection import parts_of_path
from vlm_rescore.core.arrays import Floats, Mask
from vlm_rescore.stats import statistics
from vlm_rescore.stats.statistics import TIE_DECIMALS


def tabulate(lines: Sequence[Line], copies: Copies | None = None, *, ranked: bool = True) -> list[Section]:
    """Add p-values and labels to the table's lines, and return them in sections with the same metric and examples.

    Each section is ranked unless `ranked` is false. A copy, which is a result with the same answers as another, is
    listed with its original's rank, and counts in no other test or rank.
    """
    copies_with_originals = _flag_copies(lines, copies or Copies())
    add_statistics(lines)
    for line, original in copies_with_originals:  # the same test must show the same corrected p-value
        if (line.row.delta, line.row.p_uncorrected) == (original.row.delta, original.row.p_uncorrected):
            line.row.p_value, line.row.comparisons = original.row.p_value, original.row.comparisons
    groups = _group_by_examples(lines)
    groups_per_split = Counter(_split_and_quantity(group[0]) for group in groups if _scored_lines(group))
    sections = []
    for group in groups:
        add_labels(group)
        scored = _scored_lines(group)
        # A result on only part of a split, alone in its group, would rank first, as if it led the whole split.
        is_lone_partial = len(scored) == 1 and scored[0].row.partial
        split_has_other_groups = groups_per_split[_split_and_quantity(group[0])] > 1
        if ranked and not (is_lone_partial and split_has_other_groups):
            _assign_ranks([line for line in scored if line.ranked_new is not None])
        sections.append(_as_section(group))
    return sorted(sections, key=lambda section: section.dataset)


def _split_and_quantity(line: Line) -> tuple[str, str]:
    """Return the line's standard split, or else its dataset, and its metric's name without the subset."""
    return line.row.split or line.row.dataset, line.quantity


def _as_section(lines: Sequence[Line]) -> Section:
    """Return lines with the same metric and examples as one section of a table, best first."""
    if len({(line.row.dataset, line.row.metric) for line in lines}) == 1:
        dataset, metric = lines[0].row.dataset, lines[0].row.metric
    else:  # several harnesses saved this split under different names
        dataset, metric = _split_and_quantity(lines[0])
    return Section(dataset, metric, _best_first(lines))


def _flag_copies(lines: Sequence[Line], copies: Copies) -> list[tuple[Line, Line]]:
    """Set `copy_of` on each line whose result repeats another's answers, and return those lines with the originals."""
    originals = copies.originals(line.outcome for line in lines)
    by_metric = {(line.outcome.identity, line.score.view, line.row.metric): line for line in lines}
    repeats = []
    for line in lines:
        first = originals.get(line.outcome.identity)
        original = by_metric.get((first.identity, line.score.view, line.row.metric)) if first else None
        if original:
            line.row.copy_of = original.row.run
            # A copy's change from old to new is a significance test of its own only if its old score differs.
            line.counts_in_correction = line.counts_in_correction and line.row.old != original.row.old
            repeats.append((line, original))
    return repeats


def add_statistics(lines: Sequence[Line]) -> None:
    """Fill in each row's confidence intervals, for its change and for its new score, and its change's p-value.

    The p-values get Holm's correction within each family of tests, such as all those of the main metrics.
    """
    clusters = _to_array(line.estimate.clusters for line in lines)
    deltas = _to_array(line.row.delta for line in lines)
    delta_errors = _to_array(line.estimate.delta_se for line in lines)
    delta_margins = statistics.margins(delta_errors, clusters)
    p_values = statistics.p_values(deltas, delta_errors, clusters)
    corrected, family_sizes = _correct_within_families(lines, p_values)
    for line, family_size in zip(lines, family_sizes, strict=True):
        line.row.comparisons = family_size

    new_scores = _to_array(line.row.new for line in lines)
    # A standard error of 0, as when every answer is right, gives no usable interval.
    margins = statistics.margins(_to_array(line.estimate.se or None for line in lines), clusters)
    is_fraction = np.array([line.estimate.fraction for line in lines], dtype=bool)
    columns = {
        "ci_low": deltas - delta_margins,
        "ci_high": deltas + delta_margins,
        "p_uncorrected": p_values,
        "p_value": corrected,
        "new_ci_low": np.where(is_fraction, np.maximum(new_scores - margins, 0), new_scores - margins),
        "new_ci_high": np.where(is_fraction, np.minimum(new_scores + margins, 1), new_scores + margins),
    }
    for name, values in columns.items():
        for line, value in zip(lines, values.tolist(), strict=True):
            setattr(line.row, name, None if math.isnan(value) else value)


def _correct_within_families(lines: Sequence[Line], p_values: Floats) -> tuple[Floats, Sequence[int]]:
    """Return each line's p-value after Holm's correction, and the number of tests that count in its family of tests.

    Some lines, such as a copy of another run, do not count as tests. The other lines are corrected without them.
    They still get a p-value, from a second correction that includes every line.
    """
    counts_as_test = np.array([line.counts_in_correction for line in lines], dtype=bool)
    families = families_of([line.result_score for line in lines])
    among_tests = correct_p_values(np.where(counts_as_test, p_values, np.nan), families)  # A NaN is not counted.
    among_all = correct_p_values(p_values, families)
    return np.where(counts_as_test, among_tests.p_values, among_all.p_values), among_tests.tests


def _scored_lines(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.outcome.is_scored]


def _best_first(lines: Sequence[Line]) -> list[Line]:
    """Sort lines from best to worst, with results that have no current score last.

    Tied lines are in the order of their labels, except that copies of another run's answers follow the others.
    """
    by_name = sorted(lines, key=lambda line: (line.row.copy_of is not None, line.label))
    by_score = sorted(by_name, key=lambda line: round(line.sort_value, TIE_DECIMALS), reverse=True)
    return sorted(by_score, key=lambda line: not line.outcome.is_scored or line.row.new is None)


def _group_by_examples(lines: Sequence[Line]) -> list[list[Line]]:
    """Group the lines that have the same metric and examples, and so can be ranked against each other.

    A line whose examples are unknown (it has no `example_set`) joins the first group of its dataset and metric.
    Results on a whole split are grouped first, so that it joins those rather than results on a part.
    """
    groups: dict[Hashable, list[Line]] = defaultdict(list)
    usual_group: dict[tuple[str, str], Hashable] = {}
    whole_first = sorted(lines, key=lambda line: line.row.partial)
    for line in whole_first:
        if line.score.example_set:
            groups[_group_key(line)].append(line)
            usual_group.setdefault((line.row.dataset, line.row.metric), _group_key(line))
    for line in whole_first:
        if not line.score.example_set:
            key = usual_group.setdefault((line.row.dataset, line.row.metric), _group_key(line))
            groups[key].append(line)
    return list(groups.values())


def _group_key(line: Line) -> Hashable:
    """Return a key that is equal for lines with the same metric and examples.

    A standard split has the same key whichever harness saved it. `view` is how the score was computed, such as on the
    original image, and `example_set` is a hash of its examples.
    """
    score = line.score
    if score.split:
        return score.split, line.quantity, score.view, score.example_set
    return line.row.dataset, line.row.metric, score.view, score.example_set


def _to_array(values: Iterable[float | None]) -> Floats:
    """Return the values as an array, with NaN for None."""
    return np.array(list(values), dtype=float)


def _assign_ranks(lines: Sequence[Line]) -> None:
    """Set each row's old and new rank, and flag as a reversal each row that changed order with another.

    Ties share a rank. A copy of another run's answers gets a rank too, but pushes no other row down.
    """
    rivals = [line.sort_value for line in lines if line.row.copy_of is None]
    for line, rank in zip(lines, _compute_ranks([line.sort_value for line in lines], rivals), strict=True):
        line.row.rank_new = rank
    with_old = [line for line in lines if line.ranked_old is not None]
    # A copy whose old score differs from its original's (`counts_in_correction`) did take a place in the old ranking.
    rivals = [line.old_sort_value for line in with_old if line.row.copy_of is None or line.counts_in_correction]
    for line, rank in zip(with_old, _compute_ranks([line.old_sort_value for line in with_old], rivals), strict=True):
        line.row.rank_old = rank
    old, new = _to_array(line.row.rank_old for line in with_old), _to_array(line.row.rank_new for line in with_old)
    was_overtaken = _was_overtaken(old, new)
    has_overtaken = _was_overtaken(-old, -new)  # to overtake is to be overtaken in the reversed rankings
    for line, swapped in zip(with_old, (was_overtaken | has_overtaken).tolist(), strict=True):
        line.row.reversal = swapped


def _compute_ranks(values: Sequence[float], rivals: Sequence[float]) -> list[int]:
    """Return the rank of each of `values`, which is one more than the number of `rivals` that are higher."""
    in_order = np.sort(np.round(_to_array(rivals), TIE_DECIMALS))
    not_better = in_order.searchsorted(np.round(_to_array(values), TIE_DECIMALS), "right")
    return [len(rivals) - number + 1 for number in not_better.tolist()]


def _was_overtaken(old_ranks: Floats, new_ranks: Floats) -> Mask:
    """Return, for each result, whether any result that ranked behind it now ranks ahead of it."""
    order = np.argsort(old_ranks)
    # For each position in the old order, this is the best new rank at that position or after it.
    best_from_here_on = np.minimum.accumulate(new_ranks[order][::-1])[::-1]
    best_from_here_on = np.append(best_from_here_on, np.inf)  # nothing is behind the last results
    first_position_behind = old_ranks[order].searchsorted(old_ranks, side="right")
    overtaken: Mask = best_from_here_on[first_position_behind] < new_ranks
    return overtaken


def add_labels(lines: Sequence[Line]) -> None:
    """Label each line with its run. Where a run has several lines, add the parts of their paths that differ."""
    by_run: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        line.label = line.row.run
        by_run[line.row.run].append(line)
    for run, group in by_run.items():
        if len(group) > 1:
            paths = [parts_of_path(line.outcome) for line in group]
            common = set(paths[0]).intersection(*paths)
            for line, path in zip(group, paths, strict=True):
                distinct_parts = "/".join(dict.fromkeys(part for part in path if part and part not in common))
                line.label = f"{run} ({distinct_parts})" if distinct_parts else run
