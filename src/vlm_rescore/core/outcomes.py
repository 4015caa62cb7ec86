"""The record of what one batch found out about one result, which is a row of the `outcomes` table."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, Self

from vlm_rescore.core.audit_records import Audit, DecodingSummary, Disagreement
from vlm_rescore.core.commands import pin_command
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.records import Record

Identity = tuple[str, str, str]
"""Runs root, folder relative to it, and name within the folder."""
State = Literal[
    "scored", "new", "stale", "framed", "current", "blocked", "failed", "skipped", "vanished", "unreachable"
]
"""Only a plan has `new`, and only `backfill` has `framed`. `unreachable` is said of a root that is gone. `stale` is
said in a plan, and of a result whose score is outdated or whose latest outcome is missing from the store."""
Role = Literal["predictions", "published", "metadata", "images", "config", "transform", "pin", "output"]


class Problem(Record, frozen=True):
    """A `Refusal`, as it is stored."""

    cause: str
    file: str
    detail: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.file}: {self.detail}"

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        return cls(str(refusal.cause), refusal.file, refusal.detail, refusal.remedy)


class Input(Record, frozen=True):
    """A file that a score depends on, or the metrics file that it was written to."""

    role: Role
    file: str
    size: int
    stamp: str
    """The file's times or ETag, which change whenever it does."""
    sha256: str

    def __post_init__(self) -> None:
        self._share("file", "stamp", "sha256")

    @property
    def name(self) -> str:
        return self.file.rpartition("/")[2]


class ConfigField(Record, frozen=True):
    key: str
    """A dotted path, such as `model.image_resize_strategy`."""
    value: str

    def __post_init__(self) -> None:
        self._share("key", "value")


class ResultOutcome(Record, frozen=True, kw_only=True):
    """What one batch found out about one result."""

    batch: str
    time: datetime
    root: str
    result: str
    name: str
    run: str
    benchmark: str
    dataset: str
    state: State
    reason: str = ""
    problem: Problem | None = None
    warnings: tuple[str, ...] = ()
    score_id: str | None = None
    """The latest score, which outlives a later block."""
    protocol: int | None = None
    frame: str | None = None
    answers: str | None = None
    published_matches: str | None = None
    signature: str | None = None
    audit: Audit | None = None
    suggestion: str | None = None
    """The `pin` command that the audit's evidence calls for."""
    inputs: tuple[Input, ...] = ()
    """Those of the latest score."""
    source: str | None = None
    """The harness that saved the predictions."""
    step: int | None = None
    """The training step of the checkpoint, where a folder's name tells it."""
    config: tuple[ConfigField, ...] = ()
    truth_id: str | None = None
    """Equal for scores on the same examples, with the same true boxes."""
    partial: bool = False
    """Whether the harness evaluated only a part of a split."""
    pin: str | None = None
    """Who pinned it, when and why."""
    refused_inputs: str | None = None
    """A hash of the listing of the files that were refused. They are not read again until it changes."""

    warning_codes: tuple[str, ...] = ()
    """The kind of each of `warnings`."""

    pin_path: str | None = None
    """The file or folder that `suggestion` would pin."""
    file: str | None = None
    """The name of its first predictions file."""
    recipe: str | None = None
    """Equal for runs whose configs differ only in seed and name. Empty if that cannot be told."""
    answers_id: str | None = None
    """Where a harness copies its results: equal for the copies."""
    decided_by: str | None = None
    """Where its decoding came from."""
    reading: DecodingSummary | None = None
    disagreements: tuple[Disagreement, ...] = ()
    run_decoding: str | None = None
    """What its training run's checkpoints suggested together, as JSON."""
    training_run: str | None = None
    """`run` without its step, and so the same for all checkpoints of one training run."""
    kind: str | None = None
    """The kind of target, for a result of localization."""
    corrects_its_file: bool = False
    """Whether we may say that the file's own score is wrong: it was reproduced, and our decoding is beyond doubt."""
    outdated: str | None = None
    """Why its latest score, which an earlier release computed, must no longer be quoted."""
    renamed_to: str | None = None
    """In the last outcome under a former name: what the result has been called since."""

    def __post_init__(self) -> None:
        self._share("batch", "root", "result", "run", "benchmark", "dataset")

    def __hash__(self) -> int:
        """Hashing its inputs and its config too would be slow, and tell no more."""
        return hash((self.root, self.result, self.name))

    @property
    def identity(self) -> Identity:
        return self.root, self.result, self.name

    @property
    def mark(self) -> str:
        """Short, and the same wherever its root is."""
        return f"{zlib.crc32(f'{self.result}/{self.name}'.encode()):08x}"

    @property
    def folder(self) -> str:
        return self.root if self.result == "." else f"{self.root}/{self.result}"

    @property
    def title(self) -> str:
        return f"{self.result} ({self.name})" if self.name else self.result

    @property
    def cause(self) -> str | None:
        return self.problem.cause if self.problem else None

    @property
    def is_scored(self) -> bool:
        return self.state in ("scored", "current")

    @property
    def is_blocked_or_failed(self) -> bool:
        return self.state in ("blocked", "failed")

    @property
    def is_present(self) -> bool:
        return self.state not in ("vanished", "unreachable")

    @property
    def standing(self) -> State:
        """Its state, with no regard to which batch scored it."""
        return "scored" if self.is_scored else self.state

    @property
    def is_suspect(self) -> bool:
        return self.is_scored and self.audit is not None and self.audit.verdict == "suspect"

    @property
    def is_inferred(self) -> bool:
        return self.decided_by == "inferred"

    @property
    def stored_ids(self) -> set[str]:
        """Those of its latest score and of its truth, which name their files in the store."""
        return {stored_id for stored_id in (self.score_id, self.truth_id) if stored_id}

    def files(self, role: Role) -> list[Input]:
        return [file for file in self.inputs if file.role == role]

    def suggesting(self, pin_path: str) -> Self:
        """With the command that pins `pin_path` as the audit suggests, if it suggests anything."""
        if not self.choices_to_pin:
            return self
        return self.replace(pin_path=pin_path, suggestion=pin_command(pin_path, self.choices_to_pin))

    @property
    def choices_to_pin(self) -> Mapping[str, object]:
        """An inferred decoding, to make it permanent, or else what the audit suggests."""
        if self.is_inferred and self.reading and not self.problem and not self.is_suspect:
            return {"frame": self.frame, "answers": self.answers, **self.reading.limits}
        return self.audit.best if self.audit else {}

    def differs_from(self, before: ResultOutcome | None) -> bool:
        """Whether someone who knew `before` should be told."""
        if before is None or (self.standing, self.score_id) != (before.standing, before.score_id):
            return True
        return self.cause != before.cause

    def refused(self, refusal: Refusal) -> Self:
        return self.replace(state=refusal.state, reason=str(refusal.cause), problem=Problem.of(refusal))

    def vanished(self) -> Self:
        """What was wrong with its files went with them."""
        return self.replace(state="vanished", reason="it is no longer in the tree", problem=None, refused_inputs=None)
