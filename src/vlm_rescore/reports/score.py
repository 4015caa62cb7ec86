"""One result's scores, as `score` returns them and as its metrics file has them."""

from __future__ import annotations

import re
from collections import Counter

import msgspec
import polars as pl

from vlm_rescore.benchmarks.evaluation import Evaluation
from vlm_rescore.reports import audits
from vlm_rescore.reports.decoding_text import summarize_decoding
from vlm_rescore.reports.disagreements import summarize_disagreements
from vlm_rescore.stats.metrics import summary

_MAX_FLAT_KEY_LENGTH = 200


class Score:
    """The scores of one result, with its per-row scores, its audit and its warnings."""

    def __init__(self, evaluation: Evaluation) -> None:
        scored = evaluation.scored
        self.benchmark = evaluation.benchmark
        """The name of the benchmark that scored it."""
        self.dataset = scored.dataset
        """The name of its dataset or split."""
        self.estimates = evaluation.estimates
        """Each metric with its old and new score and its standard error."""
        self.summary = summary(self.estimates)
        """The corrected scores, under the benchmark's official keys."""
        self.old_summary = summary(self.estimates, old=True)
        """The scores under the harness's own protocol, recomputed. For a dump, the mean of its per-row scores."""
        self.summary_clamped = scored.summary_clamped
        """For vlm-evaluation's crops: the original scripts' scores, with ground truth clamped to the crop."""
        self.image_space = summary(self.estimates, "image")
        """For boxes: the scores on the original image, at several IoU thresholds."""
        self.published = evaluation.published
        """The scores that the result's own files report, by metric."""
        self.published_matches = evaluation.published_matches
        """Which scores the reported ones equal: `old`, `new`, `clamped` or `neither`. None if there are none."""
        self.audit = audits.to_record(scored.localization.findings) if scored.localization else None
        """For localization: the audit of the decoding, with its `verdict` and its `reason`."""
        self.warnings = [str(warning) for warning in evaluation.warnings]
        """The messages of its warnings."""
        self.warning_codes = [warning.code for warning in evaluation.warnings]
        """The code of each of `warnings`."""
        self.rows = scored.rows
        """A Polars table of the per-row scores, with one row for each example."""
        self.localization = localization = scored.localization
        """For localization: the predictions and the decoding behind the scores."""
        self.answers = localization.decision.decoding.convention.name if localization else None
        """The coordinate convention that the answers were decoded with."""
        self.decided_by = localization.decision.decided_by if localization else None
        """Where the decoding came from, such as `flag`, `name` or `inferred`."""
        self.reading = summarize_decoding(localization) if localization else None
        """How the answers were decoded, with one example."""
        self.disagreements = summarize_disagreements(localization) if localization else ()
        """The rows whose per-row scores in the file differ from ours, by cause."""

    def __repr__(self) -> str:
        return f"Score({self.benchmark!r}, {self.summary})"

    def flat(self) -> dict[str, float]:
        """Return the scores as a flat dict for a logger, with keys that MLflow, TensorBoard and W&B all accept.

        The keys have only letters, digits and `_`: `accuracy@0.5__RefCOCO+` in image space becomes
        `image_accuracy_at_0_5__RefCOCO_plus`.
        """
        scores = {**self.summary, **{f"image_{key}": value for key, value in self.image_space.items()}}
        if self.localization:
            # This is the share of the answers in which the decoding found a prediction.
            scores["read_share"] = float(self.localization.predictions.was_read.mean())
        flat = {}
        for key, value in scores.items():
            spelled_out = key.replace("@", "_at_").replace("+", "_plus")
            name = re.sub(r"[^A-Za-z0-9_]", "_", spelled_out)[:_MAX_FLAT_KEY_LENGTH]
            while name in flat:  # two subsets may differ only in characters that were replaced
                name += "_"
            if value is not None:
                flat[name] = float(value)
        return flat

    def counts(self) -> dict[str, int]:
        """Return the number of examples with each status, such as `correct` or `invalid`."""
        status = self.rows["status"]
        counts = dict(status.value_counts().iter_rows())
        possible = status.dtype.categories if isinstance(status.dtype, pl.Enum) else counts
        return {name: counts.get(name, 0) for name in sorted(possible)}

    def invalid_reasons(self) -> dict[str, int]:
        """Return the number of answers that are invalid for each reason."""
        problems = self.localization.predictions.problems.values() if self.localization else ()
        return {str(problem): times for problem, times in sorted(Counter(problems).items())}

    def to_json_entries(self) -> dict[str, object]:
        """Return the entries that the metrics file and `score --format json` have in common."""
        entries: dict[str, object] = {
            "summary": self.summary,
            **({"summary_clamped": self.summary_clamped} if self.summary_clamped else {}),
            "old_summary": self.old_summary,
            "published": self.published or None,
            "published_matches": self.published_matches,
            "counts": self.counts(),
        }
        if self.localization:
            entries |= {
                "kind": self.localization.typical_example.kind,
                "frame": str(self.localization.decision.decoding.frame),
                "answers": self.answers,
                "decided_by": self.decided_by,
                "reading": msgspec.to_builtins(self.reading),
                "disagreements": msgspec.to_builtins(self.disagreements),
                "corrects_its_file": self.localization.corrects_its_file,
                "image_space": self.image_space,
                "invalid_reasons": self.invalid_reasons(),
                "read_as": self.localization.predictions.syntaxes,
                **({"several_boxes": self.localization.several_boxes} if self.localization.several_boxes else {}),
                "trimmed": self.localization.predictions.trimmed,
                "audit": msgspec.to_builtins(self.audit),
            }
        return entries | {"warnings": self.warnings}
