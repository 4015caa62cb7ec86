"""What is known of a result's decoding before its answers are looked at. `resolve_decoding` weighs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.grounding.conventions import Convention
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.runs.pins import CHOICES, Pin, pin_of
from vlm_rescore.runs.results import ResultFiles

DecidedBy = Literal["flag", "pin", "transform", "config", "log", "name", "inferred", "saved", "default"]


@dataclass(frozen=True)
class RunFrame:
    """The frame in a run's transform file or config, or why there is none."""

    frame: Frame | None = None
    source: Literal["transform", "config"] | None = None
    fault: Refusal | None = None
    warnings: Sequence[ResultWarning] = ()

    @property
    def is_broken(self) -> bool:
        """Whether a file cannot be read or names a wrong frame, as opposed to naming none."""
        return self.fault is not None and self.fault.cause not in (Cause.MISSING_CONFIG, Cause.MISSING_POLICY)


@dataclass(frozen=True)
class Declarations:
    """What a person declared. It is never overruled."""

    choices: Mapping[str, object] = field(default_factory=dict)
    """The nearest pin's, with any flags over them, as `Decoding.named` takes them."""
    source: Literal["flag", "pin"] | None = None
    pin: Pin | None = None
    run: RunFrame = RunFrame()

    @property
    def frame(self) -> Frame | None:
        if "frame" not in self.choices:
            return self.run.frame
        return Frame.named(str(self.choices["frame"]), self.run.frame.target_hw if self.run.frame else None)

    @property
    def decoding(self) -> Decoding | None:
        """The declared convention and size limits, in the declared frame if there is one."""
        if "answers" not in self.choices:
            return None
        named = Decoding.named(**self.choices)  # type: ignore[arg-type]
        return Decoding(self.frame, named.convention, named.limits)


@dataclass(frozen=True, kw_only=True)
class DecodingHints:
    """What a result's own files suggest."""

    otherwise: Refusal | None = None
    """What stops the result if nothing settles its decoding. With None, that is the fault of its run's config."""
    protocol: Convention | None = None
    """The convention that the harness's protocol prescribes. Its results must have a declared frame."""
    model: Decoding | None = None
    """How the model answers that a log, a field or the path names."""
    is_logged: bool = False
    """Whether a harness recorded that model. A name in a path may as well be that of a fine-tuned one."""
    resizing_is_unknown: bool = False
    """Whether `resized_twice` in the model's limits is only the likelier."""


def read_declarations(result: ResultFiles, run: RunFrame) -> Declarations:
    pinned = pin_of(result)
    declared = (pinned or Pin()).amended(result.chosen)
    source: Literal["flag", "pin"] = "flag" if result.chosen.keys() & CHOICES else "pin"
    return Declarations(
        declared.choices, source if declared.choices else None, declared if pinned and result.chosen else pinned, run
    )
