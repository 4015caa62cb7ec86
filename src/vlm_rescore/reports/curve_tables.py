"""`curve` as text: a table for each split, and what can be said of each best step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict

from vlm_rescore.analysis.curves import Curve, Curves, Panel, Point
from vlm_rescore.reports import text
from vlm_rescore.reports.sentences import lead_test
from vlm_rescore.reports.text import paragraphs, with_detail, wrapped


def render(found: Curves, form: str) -> str:
    if form == "json":
        return text.as_json(as_rows(found))
    if form == "csv":
        rows = as_rows(found)
        return text.as_csv(list(rows[0]) if rows else Point.__struct_fields__, (list(row.values()) for row in rows))
    parts = [_table(panel, curve) for panel in found.panels for curve in panel.curves]
    return paragraphs(*parts, wrapped(legend(found))) if parts else "There is no curve to show."


def as_rows(found: Curves) -> list[dict[str, object]]:
    """With a key for each label."""
    labels = {curve.run: curve.labels for panel in found.panels for curve in panel.curves}
    names = dict.fromkeys(name for own in labels.values() for name in own if name not in Point.__struct_fields__)
    return [asdict(point) | {name: labels.get(point.run, {}).get(name) for name in names} for point in found.points()]


def title(panel: Panel, name: Callable[[str], str] = str) -> str:
    """`name` spells its split."""
    return with_detail(name(panel.split), panel.score.key.subset if panel.score.cell or not panel.score.split else None)


def quantity(panel: Panel) -> str:
    score = panel.score
    return text.metric_heading(score.key.quantity, fraction=score.fraction, lower_is_better=score.lower_is_better)


def examples_used(panel: Panel) -> str:
    shared = f"On the {panel.examples:,} examples that all points share"
    return f"{shared}, of up to {panel.most_examples:,}." if panel.examples < panel.most_examples else f"{shared}."


def best_step(panel: Panel, curve: Curve) -> str:
    """Say which step has the best score, and whether its test supports calling it better."""
    if curve.rival is None or curve.lead is None:
        return ""
    best, fraction = curve.best, panel.score.fraction
    last = "the last with a score" if any(step > (curve.points[-1].step or 0) for step in curve.gaps) else "the last"
    is_last = best is curve.points[-1]
    step = f"Step {best.step:,}, {last}," if is_last else f"Step {best.step:,}"
    said = f"{step} has the best score, {text.figure(best.value, fraction)}"
    rival = f"{'the second best' if is_last else last}, step {curve.rival.step:,}"
    chosen = "" if is_last else "It was chosen on these same examples, so its score is optimistic."
    if curve.lead.p_value is None:
        return text.joined(f"{said}. Its lead over {rival}, could not be tested.", chosen)
    verdict = "and is significantly better" if curve.lead.is_significant else "but is not significantly better"
    return text.joined(f"{said}, {verdict} than {rival} ({lead_test(curve.lead, fraction, best.value)}).", chosen)


def legend(found: Curves) -> str:
    points = found.points()
    said = ["The intervals cover the sampling of examples, but not the variation between seeds."]
    if any(point.suspect for point in points):
        said.append("†: the audit suspects that its decoding is wrong.")
    if any(point.inferred for point in points):
        said.append("§: its decoding was inferred from its answers.")
    return text.joined(*said)


def remarks(found: Curves) -> list[str]:
    """Return the warnings that the tables give in words, for a format that has none."""
    said = [f"{title(panel)}: {examples_used(panel)}" for panel in found.panels if panel.examples < panel.most_examples]
    return said + [
        f"{title(panel)}, {curve.run}: {best_step(panel, curve)}"
        for panel in found.panels
        for curve in panel.curves
        if curve.lead and not curve.lead.is_significant
    ]


def _table(panel: Panel, curve: Curve) -> str:
    by_step = {step: [str(step), "-", "-", "no score"] for step in curve.gaps}
    for point in filter(None, [panel.baseline, *curve.points]):
        quoted = partial(text.figure, fraction=panel.score.fraction, size=point.value)
        name = "baseline" if point.step is None else str(point.step)
        name += "".join(mark for mark, holds in (("†", point.suspect), ("§", point.inferred)) if holds)
        interval = "-" if point.ci_low is None else f"{quoted(point.ci_low)} to {quoted(point.ci_high)}"
        mark = "best score" if point.best and curve.rival else ""
        by_step[-1 if point.step is None else point.step] = [name, quoted(point.value), interval, mark]
    rows = [by_step[step] for step in sorted(by_step)]
    labels = ", ".join(f"{name}={value}" for name, value in curve.labels.items())
    heading = wrapped(f"{title(panel)}: {with_detail(curve.run, labels)}")
    table = text.grid(["step", quantity(panel), "95% interval", ""], rows)
    return "\n".join([heading, table, wrapped(text.joined(examples_used(panel), best_step(panel, curve)))])
