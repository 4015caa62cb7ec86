"""The record of what one batch found out about one result, which is a row of the `outcomes` table."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from datetime import datetime
from sys import intern
from typing import Literal, Self

from msgspec.structs import force_setattr

from vlm_rescore.core.audit_records import Audit, DecodingSummary, Disagreement
from vlm_rescore.core.commands import pin_command
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.records import Record

Identity = tuple[str, str, str]
"""What identifies a result: its runs root, its folder relative to that root, and its name within the folder."""
State = Literal[
    "scored", "new", "stale", "framed", "current", "blocked", "failed", "skipped", "vanished", "unreachable"
]
"""The state of a result.

`new` occurs only in a plan, and `framed` only in `backfill`. `unreachable` means that the result's runs root is gone.
`stale` occurs in a plan, and for a result whose score is outdated or whose latest outcome is missing from the store.
"""
Role = Literal["predictions", "published", "metadata", "images", "config", "transform", "pin", "output"]
"""What a file is to a result."""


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
        """Return the record of a refusal."""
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
        # Many records repeat these strings, so interning them saves memory.
        force_setattr(self, "file", intern(self.file))
        force_setattr(self, "stamp", intern(self.stamp))
        force_setattr(self, "sha256", intern(self.sha256))

    @property
    def name(self) -> str:
        """The file's name, without its folder."""
        return self.file.rpartition("/")[2]


class ConfigField(Record, frozen=True):
    """One setting from a run's config."""

    key: str
    """A dotted path, such as `model.image_resize_strategy`."""
    value: str

    def __post_init__(self) -> None:
        force_setattr(self, "key", intern(self.key))
        force_setattr(self, "value", intern(self.value))


class ResultOutcome(Record, frozen=True, kw_only=True):
    """What one batch found out about one result."""

    batch: str
    """The id of the batch."""
    time: datetime
    root: str
    """The runs root."""
    result: str
    """The result's folder, relative to `root`."""
    name: str
    """What distinguishes the result from others in its folder, such as a file name. It may be empty."""
    run: str
    """The name of the model or checkpoint that gave the answers."""
    benchmark: str
    dataset: str
    state: State
    reason: str = ""
    """Why it has this state, in words."""
    problem: Problem | None = None
    """The refusal that stopped it, if any."""
    warnings: tuple[str, ...] = ()
    """The messages of its warnings."""
    score_id: str | None = None
    """The id of its latest score, which is kept even if the result is blocked later."""
    protocol: int | None = None
    """The version of the scoring rules that computed that score."""
    frame: str | None = None
    """The frame that its answers were decoded in, such as `letterbox`."""
    answers: str | None = None
    """The coordinate convention that its answers were decoded with."""
    published_matches: str | None = None
    """Which of our scores the reported scores equal: `old`, `new`, `clamped` or `neither`."""
    signature: str | None = None
    audit: Audit | None = None
    suggestion: str | None = None
    """The `pin` command that the audit suggests."""
    inputs: tuple[Input, ...] = ()
    """The files that its latest score was computed from and written to."""
    source: str | None = None
    """The harness that saved the predictions."""
    step: int | None = None
    """The training step of the checkpoint, where a folder's name tells it."""
    config: tuple[ConfigField, ...] = ()
    truth_id: str | None = None
    """A hash that is equal for results with the same examples and the same ground truth."""
    partial: bool = False
    """Whether the harness evaluated only a part of a split."""
    pin: str | None = None
    """Who pinned its decoding, when and why."""
    refused_inputs: str | None = None
    """A hash of the listing of the files that were refused. They are not read again until the listing changes."""

    warning_codes: tuple[str, ...] = ()
    """The code of each of `warnings`."""

    pin_path: str | None = None
    """The file or folder that `suggestion` would pin."""
    file: str | None = None
    """The name of its first predictions file."""
    recipe: str | None = None
    """A hash that is equal for runs whose configs differ only in seed and name. It is empty if that is unknown."""
    answers_id: str | None = None
    """A hash of the answers, for harnesses that copy their results. It is equal for the copies."""
    decided_by: str | None = None
    """Where its decoding came from, such as `pin`, `config` or `inferred`."""
    reading: DecodingSummary | None = None
    """How its answers were decoded."""
    disagreements: tuple[Disagreement, ...] = ()
    """Why the file's own per-row scores differ from ours, with the most common cause first."""
    run_decoding: str | None = None
    """The decoding that the checkpoints of its training run suggest together, as JSON."""
    training_run: str | None = None
    """`run` without its step, and so the same for all checkpoints of one training run."""
    kind: str | None = None
    """The kind of target, for a localization result."""
    corrects_its_file: bool = False
    """Whether we may call the reported score wrong: we reproduced it, and our decoding is confirmed or declared."""
    outdated: str | None = None
    """Why its latest score, which an earlier release computed, must no longer be quoted."""
    renamed_to: str | None = None
    """The result's new name, if this is its last outcome under a former name."""

    def __post_init__(self) -> None:
        # Many outcomes repeat these strings, so interning them saves memory.
        force_setattr(self, "batch", intern(self.batch))
        force_setattr(self, "root", intern(self.root))
        force_setattr(self, "result", intern(self.result))
        force_setattr(self, "run", intern(self.run))
        force_setattr(self, "benchmark", intern(self.benchmark))
        force_setattr(self, "dataset", intern(self.dataset))

    def __hash__(self) -> int:
        # Hashing the inputs and the config too would be slow, and the identity is distinctive enough.
        return hash((self.root, self.result, self.name))

    @property
    def identity(self) -> Identity:
        """What identifies the result across batches."""
        return self.root, self.result, self.name

    @property
    def short_hash(self) -> str:
        """A short hash of its folder and name, which stays the same when its runs root moves."""
        return f"{zlib.crc32(f'{self.result}/{self.name}'.encode()):08x}"

    @property
    def folder(self) -> str:
        """The full path of the result's folder."""
        return self.root if self.result == "." else f"{self.root}/{self.result}"

    @property
    def title(self) -> str:
        """The result's folder and name, as messages give them."""
        return f"{self.result} ({self.name})" if self.name else self.result

    @property
    def cause(self) -> str | None:
        """The cause of the refusal that stopped it, if any."""
        return self.problem.cause if self.problem else None

    @property
    def is_scored(self) -> bool:
        """Whether it has an up-to-date score, from this batch or an earlier one."""
        return self.state in ("scored", "current")

    @property
    def is_blocked_or_failed(self) -> bool:
        """Whether it makes the batch exit 1, which a skipped result does not."""
        return self.state in ("blocked", "failed")

    @property
    def is_present(self) -> bool:
        """Whether its files are still in a runs root that can be reached."""
        return self.state not in ("vanished", "unreachable")

    @property
    def comparable_state(self) -> State:
        """Its state, with `current` counted as `scored`, so that the states in two batches can be compared."""
        return "scored" if self.is_scored else self.state

    @property
    def is_suspect(self) -> bool:
        """Whether it has a score, and the audit found that its decoding is probably wrong."""
        return self.is_scored and self.audit is not None and self.audit.verdict == "suspect"

    @property
    def is_inferred(self) -> bool:
        """Whether its decoding was inferred from its answers."""
        return self.decided_by == "inferred"

    @property
    def stored_ids(self) -> set[str]:
        """The ids of its latest score and its ground truth, which name their files in the store."""
        return {stored_id for stored_id in (self.score_id, self.truth_id) if stored_id}

    def files(self, role: Role) -> list[Input]:
        """Return those of its `inputs` that have this role."""
        return [file for file in self.inputs if file.role == role]

    def with_pin_suggestion(self, pin_path: str) -> Self:
        """Return a copy with the `pin` command that would save a decoding for `pin_path`, if there is one to save."""
        if not self.choices_to_pin:
            return self
        return self.replace(pin_path=pin_path, suggestion=pin_command(pin_path, self.choices_to_pin))

    @property
    def choices_to_pin(self) -> Mapping[str, object]:
        """The decoding to suggest, as options of the `pin` command, which saves a decoding for later scoring.

        It is the decoding in use if that was inferred and is not in doubt, and otherwise the audit's suggestion.
        """
        is_in_doubt = self.problem or self.is_suspect
        if self.is_inferred and self.reading and not is_in_doubt:
            return {"frame": self.frame, "answers": self.answers, **self.reading.limits}
        return self.audit.best if self.audit else {}

    def differs_from(self, before: ResultOutcome | None) -> bool:
        """Return whether its state, its score or the cause of its refusal differs from an earlier outcome."""
        if before is None or (self.comparable_state, self.score_id) != (before.comparable_state, before.score_id):
            return True
        return self.cause != before.cause

    def refused(self, refusal: Refusal) -> Self:
        """Return a copy that records that a refusal stopped the result."""
        return self.replace(state=refusal.state, reason=str(refusal.cause), problem=Problem.of(refusal))

    def vanished(self) -> Self:
        """Return a copy that records that the result's files are gone. Any refusal of those files is dropped."""
        return self.replace(state="vanished", reason="its files are gone", problem=None, refused_inputs=None)
