"""Scoring one result in memory: the part that `run` and `score` share."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.scored import Scored
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, NotFound, Refusal
from vlm_rescore.core.scores import Estimate
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.published import FilesMayNotMatch, PublishedDiffers, PublishedUnreadable
from vlm_rescore.grounding.memo import Memo
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Groups, Metric, estimate, summary

Match = Literal["old", "new", "clamped", "neither"]


@dataclass(frozen=True)
class Evaluation:
    """The scores of one result, and how they compare with the published ones."""

    benchmark: str
    scored: Scored
    metrics: list[Metric]
    estimates: list[Estimate]
    """The value of each of `metrics`."""
    published: dict[str, float]
    """The scores that the harness saved."""
    published_matches: Match | None
    """Which of our scores the published ones equal, or None if nothing was published."""
    warnings: list[ResultWarning]


def evaluate(benchmark: Benchmark[Any], result: ResultFiles) -> Evaluation:
    """Load and score a result, and compare its scores with those that the harness published.

    The published scores are tried against the harness's own protocol (`old`), then ours (`new`), and then one that
    clamps the ground truth to the crop (`clamped`). If none matches, that is a warning, or a refusal if there is
    already a sign that the result's files do not belong together.
    """
    scored = benchmark.score(benchmark.load(result))
    rows, warnings = scored.rows, list(scored.warnings)
    # For localization, the metrics and the groups of rows depend only on the examples, so they are cached with them.
    cache = scored.localization.examples.targets.derived if scored.localization else Memo()
    metrics, groups = cache.get(benchmark, lambda: (benchmark.metrics(rows), Groups(rows["cluster"])))
    estimates = estimate(rows, metrics, groups)
    try:
        published = _numbers(benchmark.published(result, scored))
    except Refusal as refusal:
        # Our scores do not depend on the published ones, so a malformed or forbidden file only gives a warning.
        is_io_error = isinstance(refusal, Failure | NotFound)
        if is_io_error and refusal.cause != Cause.PERMISSION_DENIED:
            raise
        published = {}
        warnings.append(PublishedUnreadable(posixpath.basename(refusal.file), refusal.detail))

    old = {**summary(estimates, old=True), **scored.recomputed}
    difference_from_old = _first_difference(published, old, benchmark.tolerance)
    matches: Match | None
    if published.keys().isdisjoint(old):
        matches = None
        if scored.mismatch:
            warnings.append(FilesMayNotMatch(scored.mismatch.detail))
    elif difference_from_old is None:
        matches = "old"
    elif _first_difference(published, summary(estimates), benchmark.tolerance) is None:
        matches = "new"
    elif scored.summary_clamped and _first_difference(published, scored.summary_clamped, benchmark.tolerance) is None:
        matches = "clamped"
    elif mismatch := scored.mismatch:
        metric = difference_from_old.metric
        detail = f"{mismatch.detail}, and the published {metric} matches neither the old nor the new score"
        raise Refusal(mismatch.cause, mismatch.file, detail, mismatch.remedy)
    else:
        matches = "neither"
        warnings.append(difference_from_old)
    return Evaluation(benchmark.name, scored, metrics, estimates, published, matches, warnings)


def _first_difference(
    published: Mapping[str, float], computed: Mapping[str, float | None], tolerance: float
) -> PublishedDiffers | None:
    """Return a warning about the first published score that differs from the computed one, if any does."""
    for key, value in computed.items():
        if key in published and (value is None or not math.isclose(published[key], value, rel_tol=tolerance)):
            return PublishedDiffers(key, published[key], value)
    return None


def _numbers(values: Mapping[str, object]) -> dict[str, float]:
    """Return those of the values that are finite numbers, or texts of such numbers."""
    numbers = {}
    for key, value in values.items():
        try:
            number = msgspec.convert(value, float, strict=False)
        except msgspec.ValidationError:
            continue
        if math.isfinite(number):
            numbers[key] = number
    return numbers
