"""What a benchmark makes of one result."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from vlm_rescore.core.audit_records import DisagreementCause
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.datasets.examples import Examples
from vlm_rescore.grounding.audit.findings import AuditFindings
from vlm_rescore.grounding.predictions import Predictions
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.stats.metrics import Metric, example_set

if TYPE_CHECKING:
    from vlm_rescore.benchmarks.localization.resolver import ResolvedDecoding

TEXT, FLAG, REAL, WHOLE = pl.String(), pl.Boolean(), pl.Float64(), pl.Int32()


class Disagreeing(NamedTuple):
    """A row that its own file marks otherwise."""

    row: int
    is_gain: bool


@dataclass(frozen=True)
class Grounded:
    """How the answers of a localization result were read."""

    decision: ResolvedDecoding
    findings: AuditFindings
    predictions: Predictions
    examples: Examples
    """With these, rows pair with another result's by their content, and not by their ids."""
    flips: Sequence[DrawnExample]
    texts: pl.Series
    schema: DumpSchema | None
    specimen: DrawnExample
    """One that shows how the answers were read."""
    disagreements: Mapping[DisagreementCause, Sequence[Disagreeing]]
    cause_details: Mapping[DisagreementCause, str]
    corrects_its_file: bool
    several_boxes: int
    """How many answers list several boxes, of which only the first is graded."""


@dataclass(frozen=True)
class Scored:
    rows: pl.DataFrame
    """id, subset, cluster, status, and the benchmark's `columns`."""
    dataset: str
    """Results are ranked against those of the same dataset."""
    warnings: Sequence[ResultWarning] = ()
    grounded: Grounded | None = None
    examples_json: bytes | None = None
    """`examples` in the metrics file of a vlm-evaluation result."""
    published: Mapping[str, float] = field(default_factory=dict)
    """Where the predictions' own file has the figures."""
    recomputed: Mapping[str, float] = field(default_factory=dict)
    """What a published figure should equal, where it covers other rows than `old` does."""
    summary_clamped: Mapping[str, float] | None = None
    """For a crop of vlm-evaluation: the original scripts' scores, which clamp each true box to the crop."""
    causes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For a metric, the parts of its change, as `MetricScore` names them."""
    doubt: Refusal | None = None
    """What blocks the result if its published figures cannot be reproduced."""
    answers_id: str | None = None
    """Where a harness copies its results: equal for the copies."""
    config: Mapping[str, object] = field(default_factory=dict)
    """What the predictions' own files say of the run."""
    tags: Mapping[str, object] = field(default_factory=dict)
    """`experiment_tags` in the metrics file."""
    partial: bool = False

    def example_set(self, metric: Metric) -> str | None:
        """Only figures with the same one are ranked against each other."""
        if self.grounded is None:
            return example_set(self.rows, metric)
        if metric.view == "aspect":
            return None
        if metric.cell:  # which may happen to hold all the examples, and is still another figure
            return hashlib.sha256(f"{metric.key} {self.grounded.examples.example_sets[None]}".encode()).hexdigest()[:12]
        return self.grounded.examples.example_sets[metric.terms[0].group]


class FrameUnknown(Refusal):
    """Why nothing names a result's frame, together with what its answers suggest."""

    def __init__(self, why: Refusal, findings: AuditFindings) -> None:
        super().__init__(why.cause, why.file, why.detail, why.remedy)
        self.args = (why, findings)
        self.why, self.findings = why, findings


def rows_of(ids: Sequence[object] | pl.Series, subset: object = "all", **columns: object) -> pl.DataFrame:
    """Rows from columns. Unless told otherwise, each is its own cluster, and its status is `scored`."""
    labels = ids.cast(TEXT) if isinstance(ids, pl.Series) else pl.Series(map(str, ids), dtype=TEXT)
    return pl.DataFrame({"id": labels, "subset": subset, "cluster": labels, "status": "scored"} | columns)
