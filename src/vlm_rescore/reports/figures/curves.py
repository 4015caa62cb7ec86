"""Draws training curves for a paper, with a panel for each split."""

from __future__ import annotations

import colorsys
import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vlm_rescore.analysis.curve_records import Curve, Curves, Panel, Point
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import shortest_endings
from vlm_rescore.datasets.splits import paper_name
from vlm_rescore.reports import curve_tables
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.figures import paper

# Okabe and Ito's colours, which people with any kind of colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9")
_MARKERS = ("o", "s", "^", "D", "v")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
_BASELINE_COLOUR = "#555555"
_BASELINE_ENTRY, _GAP_ENTRY = "", "/"
"""The legend's keys for the baseline and for a missing score. No run can have these names."""
_PANEL_INCHES, _LEGEND_LINE_INCHES = 1.55, 0.135
_MAX_STACKED, _MAX_COLUMNS = 4, 3
_LEGEND_CHARACTERS = 52


def draw(curves: Curves, *, bands: bool) -> Figure:
    """Return the figure of all panels with one legend. With `bands`, each curve has its 95% interval around it."""
    panels = curves.panels
    columns = min(math.ceil(len(panels) / _MAX_STACKED), _MAX_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    names = _legend_labels(curves)
    legend_height = _LEGEND_LINE_INCHES * sum(name.count("\n") + 1 for name in names.values())
    width = paper.COLUMN_INCHES if columns == 1 else paper.PAGE_INCHES
    figure = Figure((width, rows * _PANEL_INCHES + legend_height + 0.3), layout="constrained")
    lines: dict[str, Any] = {}
    runs = [run for run in names if run not in (_BASELINE_ENTRY, _GAP_ENTRY)]
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        lines |= _draw_panel(axes, panel, runs, bands=bands)
        is_lowest_in_column = number + columns > len(panels)
        if is_lowest_in_column:
            axes.set_xlabel("Training step")
    legend = figure.legend(
        [lines[run] for run in names], ["-"] * len(names), loc="outside lower center", handlelength=3
    )
    for entry, name in zip(legend.get_texts(), names.values(), strict=True):
        entry.set_text(name)  # Given to `legend`, a name that starts with an underscore would have been dropped.
    return figure


def _distinct_names(by_run: dict[str, Curve]) -> dict[str, str]:
    """Return a name for each run: the user's labels if they tell all the runs apart, or else a short unique name."""
    by_labels = [", ".join(f"{name} {value}" for name, value in curve.labels.items()) for curve in by_run.values()]
    if all(by_labels) and len(set(by_labels)) == len(by_run):
        return dict(zip(by_run, by_labels, strict=True))
    short_names = ShortNames(point.checkpoint for curve in by_run.values() for point in curve.points)
    # Take the shorter of two unique names. The ending `@all`, which selects every checkpoint, is not shown.
    return {
        run: min(ending, short_names.of_training_run(run).removesuffix("@all"), key=len)
        for run, ending in zip(by_run, shortest_endings(list(by_run)), strict=True)
    }


def _legend_labels(curves: Curves) -> dict[str, str]:
    """Return the legend's text for each run, and for the baseline and the mark of a missing score if they are drawn."""
    by_run = {curve.run: curve for panel in curves.panels for curve in panel.curves}
    names = _distinct_names(by_run)
    for run, curve in by_run.items():
        if any(point.suspect for point in curve.points):
            names[run] += " (suspect)"
    if baselines := {panel.baseline.run.rpartition("/")[2] for panel in curves.panels if panel.baseline}:
        names[_BASELINE_ENTRY] = f"{', '.join(sorted(baselines))} (baseline)"
    if any(curve.gaps for panel in curves.panels for curve in panel.curves):
        names[_GAP_ENTRY] = "checkpoint with no score"
    return {run: textwrap.fill(terminal(name), _LEGEND_CHARACTERS) for run, name in names.items()}


def _colours(runs: int) -> list[str]:
    """Return a colour for each run. Beyond the usual seven, hues are evenly spaced, and dark and light in turn."""
    if runs <= len(_COLOURS):
        return list(_COLOURS)
    return [to_hex(colorsys.hls_to_rgb(index / runs, 0.55 if index % 2 else 0.3, 0.8)) for index in range(runs)]


def _draw_panel(axes: Axes, panel: Panel, runs: list[str], *, bands: bool) -> dict[str, Any]:
    """Draw a panel's curves and its baseline, with a cross on the x axis at each checkpoint that has no score.

    Return the lines for the legend: one for each run, and any for the baseline and the crosses. A run's position in
    `runs` decides its style, so that it looks the same in every panel. `bands` adds confidence intervals.
    """
    unit = 100 if panel.score.fraction else 1
    lines, colours = {}, _colours(len(runs))
    for curve in panel.curves:
        index = runs.index(curve.run)
        colour = colours[index]
        lines[curve.run] = _draw_curve(axes, curve, unit, colour, bands=bands)
        lines[curve.run].set(marker=_MARKERS[index % len(_MARKERS)], linestyle=_DASHES[index % len(_DASHES)])
        if curve.gaps:
            on_the_axis: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(curve.gaps, [0] * len(curve.gaps), "x", color=colour, markersize=4, **on_the_axis)
            lines[_GAP_ENTRY] = Line2D([], [], color=_BASELINE_COLOUR, marker="x", markersize=4, linestyle="none")
    if panel.baseline:
        baseline_line = axes.axhline(
            unit * panel.baseline.value, color=_BASELINE_COLOUR, linewidth=0.8, linestyle=(0, (7, 3))
        )
        lines[_BASELINE_ENTRY] = baseline_line
        axes.autoscale(axis="y")  # Otherwise the baseline may be hidden by the x axis.
    _label_axes(axes, panel)
    return lines


def _draw_curve(axes: Axes, curve: Curve, unit: int, colour: str, *, bands: bool) -> Line2D:
    """Draw a run's scores, multiplied by `unit`, and return the line. With `bands`, also draw their intervals."""
    by_step = dict.fromkeys(curve.gaps, (math.nan,) * 3)  # NaN breaks the line at a step that has no score.
    by_step |= {point.step or 0: _with_interval(point) for point in curve.points}
    steps = sorted(by_step)
    values, lows, highs = unit * np.array([by_step[step] for step in steps]).T
    if bands:
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.15, linewidth=0)
        # A band needs two neighbouring points, so a point with no neighbour gets an error bar instead.
        has_score = np.pad(~np.isnan(values), 1, constant_values=False)
        previous_has_score, next_has_score = has_score[:-2], has_score[2:]
        alone = ~(previous_has_score | next_has_score)
        axes.vlines(np.array(steps)[alone], lows[alone], highs[alone], color=colour, linewidth=0.8)
    (line,) = axes.plot(steps, values, color=colour, linewidth=1.1, markersize=2.8 if len(steps) < 20 else 2)
    return line


def _label_axes(axes: Axes, panel: Panel) -> None:
    """Set a panel's title, the label of its y axis, its ticks and its grid."""
    quantity = curve_tables.quantity(panel)
    axes.set_title(f"{terminal(curve_tables.title(panel, paper_name))} (n = {panel.examples:,})")
    axes.set_ylabel(quantity[0].upper() + quantity[1:])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="#e6e6e6", linewidth=0.5)
    axes.set_axisbelow(True)


def _with_interval(point: Point) -> tuple[float, float, float]:
    """Return a point's value with the ends of its interval, which are the value itself if it has none."""
    if point.ci_low is None or point.ci_high is None:
        return point.value, point.value, point.value
    return point.value, point.ci_low, point.ci_high
