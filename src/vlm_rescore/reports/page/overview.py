"""Builds the data for the report's leaderboard and charts, which covers every result briefly."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from vlm_rescore.analysis.fields import BUILT_IN_FIELDS, field_reader, last_key_part, training_run_of
from vlm_rescore.analysis.rows import Line
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.datasets.examples import ASPECTS
from vlm_rescore.reports import sentences
from vlm_rescore.reports.page.contents import Column, Contents
from vlm_rescore.reports.page.curves import build_curves

_MAX_FIELD_VALUES = 50
"""A field with more distinct values than this is probably a name, and is not offered for grouping."""


def build_overview(contents: Contents, baseline: str | None) -> dict[str, Any]:
    """Return the data that the page needs as soon as it opens. `baseline` names the baseline of the training curves."""
    fields = _fields(contents.outcomes)
    return {
        "store": shlex.quote(str(contents.store.at)),
        "spaces": contents.spaces,
        "correction": sentences.correction(
            line.row.comparisons for column in contents.columns for line in column.section.lines
        ),
        "fields": list(fields),
        "bands": ASPECTS,
        "results": _result_entries(contents, fields),
        "curves": build_curves(contents, baseline),
        "columns": [_column(contents, column) for column in contents.columns],
    }


def _result_entries(contents: Contents, fields: dict[str, list[str | None]]) -> list[dict[str, Any]]:
    """Return what the overview shows of each result. `fields` has each result's value for each grouping field."""
    outcomes = contents.outcomes
    originals = contents.copies.originals(
        outcome for outcome in outcomes if outcome.identity not in contents.earlier_checkpoints
    )
    return [
        {
            "run": outcome.run,
            "shortName": contents.names.of_run(outcome.run),
            # The index of the result that this one is a copy of, and that counts in its place.
            "copyOf": contents.index[originals[outcome.identity].identity] if outcome.identity in originals else None,
            # An index that all results with identical answers share.
            "answersOf": contents.index[contents.copies.answers(outcome)],
            "trainingRun": training_run_of(outcome),
            "step": outcome.step,
            "table": contents.table_of(outcome),
            "state": outcome.comparable_state,
            "flags": _flags(outcome),
            "fields": [values[index] for values in fields.values()],
            "isEarlierCheckpoint": outcome.identity in contents.earlier_checkpoints,
            "aspects": _aspects(contents.aspects[outcome.score_id]) if outcome.is_scored else None,
            "benchmark": outcome.benchmark,
            "dataset": outcome.dataset,
            "frame": outcome.frame,
            "answers": outcome.answers,
        }
        for index, outcome in enumerate(outcomes)
    ]


def _flags(outcome: ResultOutcome) -> list[str]:
    """Return the words that a reader must see before quoting a result's score, such as `suspect` or `partial`."""
    applies = {
        outcome.state: not outcome.is_scored,  # A result without a score is flagged with its state, such as `blocked`.
        "suspect": outcome.is_suspect,
        "inferred": outcome.is_inferred,
        "pinned": outcome.pin,
        "partial": outcome.partial,
        "warning": outcome.warnings,
    }
    return [flag for flag, holds in applies.items() if holds]


def _column(contents: Contents, column: Column) -> dict[str, Any]:
    """Return one column of the leaderboard, with a cell for each of its results.

    A cell has the result's old and new rank in each space, or way of scoring: official, or on the original image.
    """
    section = column.section
    rows_by_space = {
        space: {line.score: line.row for line in ranked_section.lines}
        for space, ranked_section in column.sections.items()
    }

    def cell(line: Line) -> dict[str, Any]:
        """Return one result's entry in the column. `variant` is what its label adds to its run's name."""
        return {
            "result": contents.index[line.outcome.identity],
            "variant": line.label.removeprefix(line.row.run).strip(),
            "metric": line.row.metric,
            "old": line.row.old,
            "new": line.row.new,
            "image": line.row.new_in_image_space,
            "isSubset": contents.families[line.result_score].is_of_subsets,
            "isSignificant": line.is_significant,
            "ranks": {
                space: (rows[line.score].rank_old, rows[line.score].rank_new) for space, rows in rows_by_space.items()
            },
        }

    return {
        "name": column.name,
        "table": column.table,
        "measure": section.key.quantity,
        "isFraction": section.score.fraction,
        "lowerIsBetter": section.score.lower_is_better,
        "hasOld": not section.has_one_protocol,
        "n": section.score.n,
        "clusters": section.score.clusters,
        "cells": list(map(cell, section.lines)),
    }


def _fields(outcomes: list[ResultOutcome]) -> dict[str, list[str | None]]:
    """Return, by field name, each result's value for the built-in fields and config keys that can group results.

    A field can do so if it has several distinct values, but not too many. A dotted config key is shortened to its last
    part, unless another field has the same name.
    """
    configs = [{field.key: field.value for field in outcome.config} for outcome in outcomes]
    keys = sorted({key for config in configs for key in config})
    times_named = Counter([*BUILT_IN_FIELDS, *map(last_key_part, keys)])
    fields = {name: list(map(field_reader(name, outcomes=()), outcomes)) for name in BUILT_IN_FIELDS}
    for key in keys:
        name = last_key_part(key)
        if times_named[name] > 1:
            name = f"config.{key}" if key in BUILT_IN_FIELDS else key
        fields[name] = [config.get(key) for config in configs]
    return {name: values for name, values in fields.items() if 1 < len({*values} - {None}) <= _MAX_FIELD_VALUES}


def _aspects(scores: Sequence[MetricScore]) -> list[tuple[int, int, int]] | None:
    """Return the old hits, the new hits and the number of examples in each band of image aspect ratio.

    Each of `scores` is a result's accuracy in one band, and its `metric` names the band. Without any, return None.
    """
    bands = dict.fromkeys(ASPECTS, (0, 0, 0))
    for score in scores:
        bands[score.metric] = round((score.old or 0) * score.n), round((score.new or 0) * score.n), score.n
    return list(bands.values()) if scores else None
