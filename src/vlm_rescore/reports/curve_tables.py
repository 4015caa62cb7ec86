"""Formats the output of `curve` as text, JSON or CSV."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict

from vlm_rescore.analysis.curve_records import Curve, Curves, Panel, Point
from vlm_rescore.reports import text
from vlm_rescore.reports.sentences import describe_lead
from vlm_rescore.reports.text import paragraphs, with_detail, wrapped


def render(curves: Curves, form: str) -> str:
    """Return the curves as JSON, as CSV, or as a table for each run and split."""
    if form == "json":
        return text.as_json(as_rows(curves))
    if form == "csv":
        rows = as_rows(curves)
        return text.as_csv(list(rows[0]) if rows else Point.__struct_fields__, (list(row.values()) for row in rows))
    parts = [_table(panel, curve) for panel in curves.panels for curve in panel.curves]
    return paragraphs(*parts, wrapped(legend(curves))) if parts else "There is no curve to show."


def as_rows(curves: Curves) -> list[dict[str, object]]:
    """Return a dictionary for each point, with an extra key for each `--label`."""
    labels = {curve.run: curve.labels for panel in curves.panels for curve in panel.curves}
    names = dict.fromkeys(
        name for run_labels in labels.values() for name in run_labels if name not in Point.__struct_fields__
    )
    return [asdict(point) | {name: labels.get(point.run, {}).get(name) for name in names} for point in curves.points()]


def title(panel: Panel, format_split: Callable[[str], str] = str) -> str:
    """Return a panel's title: its split, as `format_split` spells it, and any subset."""
    score = panel.score
    # A standard split implies its subset, unless the score is a part of that split, such as ScreenSpot's web icons.
    is_part_of_split = score.cell
    needs_subset = is_part_of_split or not score.split
    return with_detail(format_split(panel.split), score.key.subset if needs_subset else None)


def quantity(panel: Panel) -> str:
    """Return the heading of a panel's metric, such as `accuracy (%)`."""
    score = panel.score
    return text.metric_heading(score.key.quantity, fraction=score.fraction, lower_is_better=score.lower_is_better)


def describe_examples(panel: Panel) -> str:
    """Return a sentence that says how many examples the panel's scores are computed on."""
    shared = f"On the {panel.examples:,} examples that all points share"
    return f"{shared}, of up to {panel.most_examples:,}." if panel.examples < panel.most_examples else f"{shared}."


def describe_best_step(panel: Panel, curve: Curve) -> str:
    """Return sentences that say which step has the best score, and whether it is significantly better."""
    if curve.alternative is None or curve.lead is None:
        return ""
    best, fraction = curve.best, panel.score.fraction
    has_later_unscored_step = any(step > (curve.points[-1].step or 0) for step in curve.gaps)
    last = "the last with a score" if has_later_unscored_step else "the last"
    is_last = best is curve.points[-1]
    step = f"Step {best.step:,}, {last}," if is_last else f"Step {best.step:,}"
    opening = f"{step} has the best score, {text.format_score(best.value, fraction)}"
    alternative = f"{'the second best' if is_last else last}, step {curve.alternative.step:,}"
    selection_warning = "" if is_last else "It was chosen on these same examples, so its score is optimistic."
    if curve.lead.p_value is None:
        return text.joined(f"{opening}. Its lead over {alternative}, could not be tested.", selection_warning)
    verdict = "and is significantly better" if curve.lead.is_significant else "but is not significantly better"
    test = describe_lead(curve.lead, fraction, best.value)
    return text.joined(f"{opening}, {verdict} than {alternative} ({test}).", selection_warning)


def legend(curves: Curves) -> str:
    """Return the text below the tables, which explains the intervals and the symbols in use."""
    points = curves.points()
    sentences = ["The intervals cover the sampling of examples, but not the variation between seeds."]
    if any(point.suspect for point in points):
        sentences.append("†: the audit suspects that its decoding is wrong.")
    if any(point.inferred for point in points):
        sentences.append("§: its decoding was inferred from its answers.")
    return text.joined(*sentences)


def legend_warnings(curves: Curves) -> list[str]:
    """Return the warnings that the text tables include, for formats such as JSON that have no place for them.

    They say where a curve leaves out examples that some steps lack, and where the best step's lead is not significant.
    """
    about_examples = [
        f"{title(panel)}: {describe_examples(panel)}" for panel in curves.panels if panel.examples < panel.most_examples
    ]
    return about_examples + [
        f"{title(panel)}, {curve.run}: {describe_best_step(panel, curve)}"
        for panel in curves.panels
        for curve in panel.curves
        if curve.lead and not curve.lead.is_significant
    ]


def _table(panel: Panel, curve: Curve) -> str:
    """Return one curve as a text table with a row for each step, and the baseline first.

    `†` marks a step whose decoding the audit suspects, and `§` one whose decoding was inferred from its answers.
    """
    baseline_step = -1  # The baseline has no step of its own, and this sorts before all others.
    by_step = {step: [str(step), "-", "-", "no score"] for step in curve.gaps}
    for point in filter(None, [panel.baseline, *curve.points]):
        formatted = partial(text.format_score, fraction=panel.score.fraction, size=point.value)
        name = "baseline" if point.step is None else str(point.step)
        name += ("†" if point.suspect else "") + ("§" if point.inferred else "")
        interval = "-" if point.ci_low is None else f"{formatted(point.ci_low)} to {formatted(point.ci_high)}"
        is_best_of_several = point.best and curve.alternative is not None
        comment = "best score" if is_best_of_several else ""
        by_step[baseline_step if point.step is None else point.step] = [name, formatted(point.value), interval, comment]
    rows = [by_step[step] for step in sorted(by_step)]
    labels = ", ".join(f"{name}={value}" for name, value in curve.labels.items())
    heading = wrapped(f"{title(panel)}: {with_detail(curve.run, labels)}")
    table = text.grid(["step", quantity(panel), "95% interval", ""], rows)
    return "\n".join([heading, table, wrapped(text.joined(describe_examples(panel), describe_best_step(panel, curve)))])
