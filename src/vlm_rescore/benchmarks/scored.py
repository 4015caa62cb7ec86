"""The records in which a benchmark returns the per-row scores of one result."""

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
    from vlm_rescore.benchmarks.localization.resolved import ResolvedDecoding

TEXT, FLAG, REAL, WHOLE = pl.String(), pl.Boolean(), pl.Float64(), pl.Int32()


class DisagreeingRow(NamedTuple):
    """A row whose reported score differs from ours."""

    row: int
    is_gain: bool
    """Whether we count the row as correct, while the file does not."""


@dataclass(frozen=True)
class LocalizationDetails:
    """The details of a localization result: how its answers were decoded, and what the audit found."""

    decision: ResolvedDecoding
    findings: AuditFindings
    predictions: Predictions
    examples: Examples
    """The examples, by whose content the rows are paired with those of another result."""
    flips: Sequence[DrawnExample]
    """Some examples that rescoring changed from wrong to right, or from right to wrong."""
    texts: pl.Series
    schema: DumpSchema | None
    typical_example: DrawnExample
    """An example that shows how the answers were decoded."""
    disagreements: Mapping[DisagreementCause, Sequence[DisagreeingRow]]
    """The rows whose reported scores differ from ours, by cause."""
    cause_details: Mapping[DisagreementCause, str]
    """What the evaluation script did, for the causes that have details."""
    corrects_its_file: bool
    """Whether the reported scores were reproduced and are wrong, and not merely different from ours."""
    several_boxes: int
    """How many answers list several boxes, of which only the first is graded."""


@dataclass(frozen=True)
class Scored:
    """The per-row scores of one result, with everything else that its benchmark knows about it."""

    rows: pl.DataFrame
    """The columns id, subset, cluster and status, and the benchmark's `columns`."""
    dataset: str
    """The name of the dataset. Results are ranked against those on the same dataset."""
    warnings: Sequence[ResultWarning] = ()
    localization: LocalizationDetails | None = None
    examples_json: bytes | None = None
    """The encoded value of `examples` in the metrics file of a vlm-evaluation result."""
    published: Mapping[str, float] = field(default_factory=dict)
    """The scores that the file of predictions itself reports."""
    recomputed: Mapping[str, float] = field(default_factory=dict)
    """What each published score should equal, if it covers other rows than the old score does."""
    summary_clamped: Mapping[str, float] | None = None
    """For a crop in vlm-evaluation, the scores of the original scripts, which clamp the ground truth to the crop."""
    causes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For each metric, the parts of its change by cause, under the names that `MetricScore` gives them."""
    mismatch: Refusal | None = None
    """The refusal to raise if the published scores cannot be reproduced."""
    answers_id: str | None = None
    """For a harness that copies results, a hash that is equal for the copies."""
    config: Mapping[str, object] = field(default_factory=dict)
    """The settings of the run that the files of predictions record."""
    tags: Mapping[str, object] = field(default_factory=dict)
    """The value of `experiment_tags` in the metrics file."""
    partial: bool = False
    """Whether the result covers only a part of its dataset."""

    def example_set(self, metric: Metric) -> str | None:
        """Return a hash of the examples that a metric covers. Only scores with equal hashes are ranked together.

        A score on one band of image aspect ratios gets None, since only whole subsets and the whole set are hashed.
        """
        if self.localization is None:
            return example_set(self.rows, metric)
        if metric.view == "aspect":
            return None
        hash_by_subset = self.localization.examples.example_sets
        # A part of another score, such as ScreenSpot's web icons, is ranked separately even if it has all examples.
        if metric.cell:
            hash_of_all_examples = hash_by_subset[None]
            return hashlib.sha256(f"{metric.key} {hash_of_all_examples}".encode()).hexdigest()[:12]
        subset = metric.terms[0].group  # the subset that the metric averages over, or None for all examples
        return hash_by_subset[subset]


class FrameUnknown(Refusal):
    """The refusal of a result whose frame is unknown, together with what the audit suggests."""

    def __init__(self, why: Refusal, findings: AuditFindings) -> None:
        super().__init__(why.cause, why.file, why.detail, why.remedy)
        self.args = (why, findings)  # unpickling calls the constructor with these
        self.why, self.findings = why, findings


def rows_of(ids: Sequence[object] | pl.Series, subset: object = "all", **columns: object) -> pl.DataFrame:
    """Build per-row scores from columns. By default each row is its own cluster, and has the status `scored`."""
    labels = ids.cast(TEXT) if isinstance(ids, pl.Series) else pl.Series(map(str, ids), dtype=TEXT)
    return pl.DataFrame({"id": labels, "subset": subset, "cluster": labels, "status": "scored"} | columns)
