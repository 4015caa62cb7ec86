"""One result's scores, as `score` returns them and as its metrics file has them."""

from __future__ import annotations

import re
from collections import Counter

import msgspec
import polars as pl

from vlm_rescore.benchmarks.evaluation import Evaluation
from vlm_rescore.reports import audits, readings
from vlm_rescore.stats.metrics import summary


class Score:
    def __init__(self, evaluation: Evaluation) -> None:
        scored = evaluation.scored
        self.benchmark = evaluation.benchmark
        self.dataset = scored.dataset
        self.estimates = evaluation.estimates
        """Each figure with its standard error."""
        self.summary = summary(self.estimates)
        """The corrected figures, under the benchmark's official keys."""
        self.old_summary = summary(self.estimates, old=True)
        """The harness's own protocol, recomputed."""
        self.summary_clamped = scored.summary_clamped
        """For a crop of vlm-evaluation: the original scripts' scores, which clamp each true box to the crop."""
        self.image_space = summary(self.estimates, "image")
        """For boxes: the scores on the original image, at several thresholds."""
        self.published = evaluation.published
        self.published_matches = evaluation.published_matches
        self.audit = audits.in_words(scored.grounded.findings) if scored.grounded else None
        self.warnings = [str(warning) for warning in evaluation.warnings]
        self.warning_codes = [warning.code for warning in evaluation.warnings]
        self.rows = scored.rows
        """One for each example."""
        self.grounded = grounded = scored.grounded
        self.answers = grounded.decision.decoding.convention.name if grounded else None
        """The convention that the answers were read in."""
        self.decided_by = grounded.decision.decided_by if grounded else None
        self.reading = readings.reading_of(grounded) if grounded else None
        self.disagreements = readings.disagreements_of(grounded) if grounded else ()
        """Where the file's own marks differ from ours, by cause."""

    def __repr__(self) -> str:
        return f"Score({self.benchmark!r}, {self.summary})"

    def flat(self) -> dict[str, float]:
        """For a logger. Keys have only letters, digits and `_`, which MLflow, TensorBoard and W&B all take.

        `accuracy@0.5__RefCOCO+` in image space is `image_accuracy_at_0_5__RefCOCO_plus`.
        """
        figures = {**self.summary, **{f"image_{key}": value for key, value in self.image_space.items()}}
        if self.grounded:
            figures["read_share"] = float(self.grounded.predictions.was_read.mean())
        flat = {}
        for key, value in figures.items():
            name = re.sub(r"[^A-Za-z0-9_]", "_", key.replace("@", "_at_").replace("+", "_plus"))[:200]
            while name in flat:  # as for subsets that differ only in other characters
                name += "_"
            if value is not None:
                flat[name] = float(value)
        return flat

    def counts(self) -> dict[str, int]:
        status = self.rows["status"]
        counts = dict(status.value_counts().iter_rows())
        possible = status.dtype.categories if isinstance(status.dtype, pl.Enum) else counts
        return {name: counts.get(name, 0) for name in sorted(possible)}

    def invalid_reasons(self) -> dict[str, int]:
        problems = self.grounded.predictions.problems.values() if self.grounded else ()
        return {str(problem): times for problem, times in sorted(Counter(problems).items())}

    def figures(self) -> dict[str, object]:
        """The keys that the metrics file and `score --format json` share."""
        figures: dict[str, object] = {
            "summary": self.summary,
            **({"summary_clamped": self.summary_clamped} if self.summary_clamped else {}),
            "old_summary": self.old_summary,
            "published": self.published or None,
            "published_matches": self.published_matches,
            "counts": self.counts(),
        }
        if self.grounded:
            figures |= {
                "kind": self.grounded.specimen.kind,
                "frame": str(self.grounded.decision.decoding.frame),
                "answers": self.answers,
                "decided_by": self.decided_by,
                "reading": msgspec.to_builtins(self.reading),
                "disagreements": msgspec.to_builtins(self.disagreements),
                "corrects_its_file": self.grounded.corrects_its_file,
                "image_space": self.image_space,
                "invalid_reasons": self.invalid_reasons(),
                "read_as": self.grounded.predictions.syntaxes,
                **({"several_boxes": self.grounded.several_boxes} if self.grounded.several_boxes else {}),
                "trimmed": self.grounded.predictions.trimmed,
                "audit": msgspec.to_builtins(self.audit),
            }
        return figures | {"warnings": self.warnings}
