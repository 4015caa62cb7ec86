"""The records that pass between layers. The store derives its Parquet schemas from them (see docs/store.md)."""

from __future__ import annotations

from datetime import datetime
from typing import Self

from msgspec import Struct, structs

from vlm_rescore.errors import Refusal

Identity = tuple[str, str, str]
"""Runs root, folder relative to it, and name within the folder."""


class Problem(Struct, frozen=True):
    cause: str
    file: str
    detail: str
    remedy: str

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        return cls(refusal.cause, refusal.file, refusal.detail, refusal.remedy)


class Input(Struct, frozen=True):
    """A file that a score depends on, or the metrics file that it was written to."""

    role: str
    file: str
    size: int
    stamp: str
    sha256: str


class Evidence(Struct, frozen=True):
    """How well one reading of the answers fits the truth, in image space."""

    frame: str
    answers: str
    accuracy: float
    mean_iou: float
    fit: float
    z: float | None
    """The paired statistic of this reading's fit against the one in use (or, with none in use, the best)."""
    same_as: tuple[str, ...]


class Audit(Struct, frozen=True):
    verdict: str
    reason: str
    best_frame: str | None
    best_answers: str | None
    readings: tuple[Evidence, ...]


class Outcome(Struct, frozen=True, kw_only=True):
    """What one batch found out about one result."""

    batch: str
    time: datetime
    root: str
    result: str
    name: str
    run: str
    benchmark: str
    dataset: str
    state: str
    """scored, current, blocked, failed, skipped or vanished. A plan also has new and stale; `backfill`, framed."""
    reason: str = ""
    problem: Problem | None = None
    warnings: tuple[str, ...] = ()
    score_id: str | None = None
    """The latest score, which outlives a later block."""
    protocol: int | None = None
    frame: str | None = None
    frame_source: str | None = None
    answers: str | None = None
    published_matches: str | None = None
    signature: str | None = None
    audit: Audit | None = None
    suggestion: str | None = None
    """The `pin` command that the audit's evidence calls for."""
    inputs: tuple[Input, ...] = ()

    @property
    def identity(self) -> Identity:
        return self.root, self.result, self.name

    @property
    def folder(self) -> str:
        return self.root if self.result == "." else f"{self.root}/{self.result}"

    @property
    def title(self) -> str:
        return f"{self.result} ({self.name})" if self.name else self.result

    @property
    def is_scored(self) -> bool:
        return self.state in ("scored", "current")

    @property
    def is_trouble(self) -> bool:
        return self.state in ("blocked", "failed")

    def but(self, **changes: object) -> Self:
        return structs.replace(self, **changes)

    def refused(self, refusal: Refusal) -> Self:
        return self.but(state=refusal.state, reason=refusal.cause, problem=Problem.of(refusal))


class Estimate(Struct, frozen=True, kw_only=True):
    """One metric under the old and the new protocol, with standard errors that respect clusters."""

    view: str
    metric: str
    old: float | None
    new: float | None
    n: int
    clusters: int
    se: float | None
    delta_se: float | None
    gained: int | None
    lost: int | None
    lower_is_better: bool
    fraction: bool
    headline: bool


class Score(Estimate, frozen=True, kw_only=True):
    published: float | None
    score_id: str
    root: str
    result: str
    name: str
    run: str
    benchmark: str
    dataset: str


class Example(Struct, frozen=True, kw_only=True):
    """One box answer, with all that is needed to draw it. Boxes are xyxy, 0..1 of the model's frame."""

    id: str
    image: str
    width: int
    height: int
    expression: str
    answer: str
    canvas_xywh: tuple[float, ...]
    """The model's frame, in pixels of the original image."""
    predicted: tuple[float, ...] | None
    old_truth: tuple[float, ...]
    new_truth: tuple[float, ...]
    old_iou: float
    new_iou: float
    old_hit: bool
    new_hit: bool


class Flip(Example, frozen=True, kw_only=True):
    score_id: str


class Batch(Struct, frozen=True, kw_only=True):
    """What a flow has to tell."""

    id: str
    dry_run: bool
    outcomes: tuple[Outcome, ...] = ()
    done: tuple[str, ...] = ()
    """What the steps other than rescoring did, or would do."""
    notices: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    """Faults that belong to no single result."""

    @property
    def ok(self) -> bool:
        return not self.problems and not any(outcome.is_trouble for outcome in self.outcomes)
