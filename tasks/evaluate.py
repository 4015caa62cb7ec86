"""Scoring one result in memory: the part that `run` and `score` share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from vlm_rescore.analysis.metrics import estimate, summary
from vlm_rescore.benchmarks.base import Benchmark, Result, Scored
from vlm_rescore.errors import Refusal
from vlm_rescore.records import Estimate


@dataclass(frozen=True)
class Evaluation:
    scored: Scored
    estimates: list[Estimate]
    published: dict[str, float]
    published_matches: str | None
    warnings: list[str]

    def counts(self) -> dict[str, int]:
        status = self.scored.rows["status"]
        possible = status.dtype.categories if isinstance(status.dtype, pl.Enum) else ()
        return dict(sorted((dict.fromkeys(possible, 0) | dict(status.value_counts().iter_rows())).items()))

    def invalid_reasons(self) -> dict[str, int]:
        reasons = self.scored.rows.get_column("reason", default=pl.Series())
        return dict(sorted(reasons.drop_nulls().value_counts().iter_rows()))

    def figures(self) -> dict[str, object]:
        """The figures, as both the metrics file and `score` give them."""
        figures = {
            "summary": summary(self.estimates),
            "old_summary": summary(self.estimates, old=True),
            "published": self.published or None,
            "published_matches": self.published_matches,
            "counts": self.counts(),
        }
        if self.scored.audit:
            figures["invalid_reasons"] = self.invalid_reasons()
            figures["image_space"] = summary(self.estimates, "image")
            figures["audit"] = msgspec.to_builtins(self.scored.audit)
        return {**figures, "warnings": self.warnings}


def evaluate(benchmark: Benchmark[Any], result: Result, warned: Sequence[str] = ()) -> Evaluation:
    """`warned` is what was said of the result's frame, and comes first among its warnings."""
    scored = benchmark.score(benchmark.load(result))
    estimates, warnings = estimate(scored.rows, benchmark.metrics(scored.rows)), [*warned, *scored.warnings]
    try:
        published = _numbers(benchmark.published(result, scored))
    except Refusal as refusal:  # the predictions are sound, so the new figures are too
        published = {}
        warnings.append(f"the published figures are unknown: {refusal.file}: {refusal.detail}")
    differing = {
        which: [
            (key, published[key], value)
            for key, value in summary(estimates, old=which == "old").items()
            if key in published
            and not (value is not None and math.isclose(published[key], value, rel_tol=benchmark.tolerance))
        ]
        for which in ("old", "new")
    }
    matches = None
    if published.keys() & summary(estimates).keys():
        matches = next((which for which, keys in differing.items() if not keys), "neither")
    if matches == "neither":
        key, theirs, ours = differing["old"][0]
        warnings.append(
            f"the published figures match neither old nor new: {key} is {theirs:.6g}, and recomputed {ours or 0:.6g}"
        )
    return Evaluation(scored, estimates, published, matches, warnings)


def _numbers(values: Mapping[str, object]) -> dict[str, float]:
    numbers = {}
    for key, value in values.items():
        try:
            number = msgspec.convert(value, float, strict=False)
        except msgspec.ValidationError:
            continue
        if math.isfinite(number):
            numbers[key] = number
    return numbers
