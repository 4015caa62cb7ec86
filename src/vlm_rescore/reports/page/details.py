"""Builds the data that the page shows for each result when its run is opened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from vlm_rescore.analysis import history
from vlm_rescore.analysis.history import ScoreChange
from vlm_rescore.analysis.rows import Line
from vlm_rescore.analysis.selection import has_two_spaces
from vlm_rescore.core.audit_records import Audit
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.reports import explanation
from vlm_rescore.reports.drawings import describe_grades, draw_as_graded
from vlm_rescore.reports.page.contents import Contents
from vlm_rescore.reports.sentences import change_cells, format_like_score, interval, p_value
from vlm_rescore.reports.text import format_score, metric_heading, with_detail, without_empty_columns

Table = list[list[str]]
"""Rows of formatted cells, with the headings as the first row."""
_MAX_EXAMPLES, _MAX_DECODINGS, _MAX_HISTORY = 3, 6, 30


def build_details(contents: Contents, pictures: Collection[str]) -> list[dict[str, Any]]:
    """Return the data that the HTML report shows about each result, in the order of `contents.outcomes`.

    `pictures` names the embedded images. A line is one row of a table of scores, and a flip is an example that
    rescoring turned right or wrong.
    """
    lines: dict[Identity, list[Line]] = defaultdict(list)
    for section in contents.sections["official"]:
        for line in section.lines:
            lines[line.outcome.identity].append(line)
    history_of: dict[Identity, list[ScoreChange]] = defaultdict(list)
    for score_change in history.score_changes(contents.store, contents.changes):
        history_of[score_change.change.after.identity].append(score_change)
    runs_by_ground_truth: dict[str | None, dict[str, None]] = defaultdict(dict)  # Each value is an ordered set.
    for outcome in contents.outcomes:
        runs_by_ground_truth[outcome.truth_id][outcome.run] = None
    return [
        {
            "folder": with_detail(outcome.folder, outcome.name),
            "scores": _score_table(lines[outcome.identity]),
            "facts": explanation.facts(
                outcome,
                scores=[line.result_score for line in lines[outcome.identity]],
                runs_with_same_truth=list(runs_by_ground_truth[outcome.truth_id]),
            ),
            "warnings": outcome.warnings,
            "command": outcome.suggestion,
            "decodings": _decoding_table(outcome.audit, with_iou=has_two_spaces(outcome)) if outcome.audit else [],
            "history": _history_table(history_of[outcome.identity]),
            "config": [(field.key, field.value) for field in outcome.config],
            **_flip_counts(contents.aspects[outcome.score_id], lines[outcome.identity]),
            "examples": list(_examples(contents.flips.get(outcome.identity, []), pictures)),
        }
        for outcome in contents.outcomes
    ]


def _flip_counts(aspect_bands: Sequence[MetricScore], lines: Sequence[Line]) -> dict[str, int]:
    """Return how many of a result's examples rescoring turned right and wrong.

    `aspect_bands` are its scores by image aspect ratio, which cover every example once. A result without them has,
    among its rows of scores in `lines`, one accuracy for all its examples.
    """
    scores = aspect_bands or [line.score for line in lines if line.score.metric == "accuracy"]
    return {"gained": sum(score.gained or 0 for score in scores), "lost": sum(score.lost or 0 for score in scores)}


def _score_table(lines: Sequence[Line]) -> Table:
    """Return the table of a result's old and new scores on every metric."""

    def cells(line: Line) -> dict[str, str]:
        row = line.row
        # Without old per-row scores, `old` merely repeats `new`, so it is not shown.
        has_old = bool(row.delta) or row.gained is not None
        return {
            "Metric": metric_heading(row.metric, fraction=line.score.fraction, lower_is_better=row.lower_is_better),
            "n": f"{row.n:,}",
            "Published": format_like_score(line, row.published),
            "Old": format_like_score(line, row.old if has_old else None),
            "New": format_like_score(line, row.new),
            "95% interval": interval(line, row.new_ci_low, row.new_ci_high),
            "Image space": format_like_score(line, row.new_in_image_space),
            "Change": format_like_score(line, row.delta if has_old else None, "+"),
            "Interval of the change": interval(line, row.ci_low, row.ci_high, "+"),
            "p": p_value(row.p_value),
            "Gained / lost": "-" if row.gained is None else f"{row.gained:,} / {row.lost:,}",
        }

    return without_empty_columns(list(map(cells, lines)), always=["New"]) if lines else []


def _decoding_table(audit: Audit, *, with_iou: bool) -> Table:
    """Return the table of how well each decoding that the audit tried fits the answers.

    Decodings that give the same predictions share a row. `z` is the paired test statistic of a decoding's fit against
    that of the decoding in use or, if there is none, the best one.
    """
    rows = [
        [
            " = ".join([f"{candidate.frame}/{candidate.answers}", *candidate.same_as]),
            *(format_score(value, fraction=True) for value in (candidate.accuracy, candidate.mean_iou)),
            "-" if candidate.z is None else f"{candidate.z:+.1f}",
        ]
        for candidate in audit.readings[:_MAX_DECODINGS]
    ]
    if with_iou:
        return [["Frame / answers", "Accuracy@0.5", "Mean IoU", "z"], *rows]
    return [["Frame / answers", "Accuracy", "z"], *([name, accuracy, z] for name, accuracy, _, z in rows)]


def _history_table(score_changes: Sequence[ScoreChange]) -> Table:
    """Return the table of the most recent of `score_changes`, which are in order of time."""
    newest_first = score_changes[::-1]
    cells = [
        [f"{score_change.change.after.time:%Y-%m-%d %H:%M}", score_change.metric or "-", *change_cells(score_change)]
        for score_change in newest_first[:_MAX_HISTORY]
    ]
    return [["Batch (UTC)", "Metric", "Was", "Now", "Change", "Why"], *cells]


def _examples(flips: Sequence[Flip], pictures: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield a few examples that rescoring turned right and a few it turned wrong, preferring those in `pictures`."""
    for is_gain in (True, False):
        candidates = [flip for flip in flips if flip.new_hit == is_gain]
        candidates.sort(key=lambda flip: flip.image in pictures, reverse=True)
        for flip in candidates[:_MAX_EXAMPLES]:
            yield {
                "isGain": is_gain,
                "id": flip.id,
                "expression": flip.expression,
                "answer": flip.answer,
                "grades": describe_grades(flip),
                "image": flip.image if flip.image in pictures else None,
                "drawing": draw_as_graded(flip),
            }
