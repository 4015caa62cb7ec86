"""What is known about a result's decoding before its answers are examined. `resolve_decoding` decides from it."""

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
    """The frame that a run's transform file or config declares, or the reason why there is none."""

    frame: Frame | None = None
    source: Literal["transform", "config"] | None = None
    fault: Refusal | None = None
    warnings: Sequence[ResultWarning] = ()

    @property
    def is_broken(self) -> bool:
        """Return whether a file is unreadable or names an invalid frame, as opposed to naming no frame."""
        return self.fault is not None and self.fault.cause not in (Cause.MISSING_CONFIG, Cause.MISSING_POLICY)


@dataclass(frozen=True)
class Declarations:
    """The decoding that a user declared, by a flag, a pin, a transform file or a config. It is never overruled."""

    choices: Mapping[str, object] = field(default_factory=dict)
    """The nearest pin's values, overridden by any flags, as keyword arguments of `Decoding.named`."""
    source: Literal["flag", "pin"] | None = None
    pin: Pin | None = None
    run: RunFrame = RunFrame()

    @property
    def frame(self) -> Frame | None:
        """Return the frame of a flag or a pin, or else that of the run's transform file or config."""
        if "frame" not in self.choices:
            return self.run.frame
        return Frame.named(str(self.choices["frame"]), self.run.frame.target_hw if self.run.frame else None)

    @property
    def decoding(self) -> Decoding | None:
        """Return the declared decoding, or None if no coordinate convention (`answers`) is declared."""
        if "answers" not in self.choices:
            return None
        chosen = Decoding.named(**self.choices)  # type: ignore[arg-type]
        # Unlike `chosen.frame`, `self.frame` also draws on the run's transform file or config.
        return Decoding(self.frame, chosen.convention, chosen.limits)


@dataclass(frozen=True, kw_only=True)
class DecodingHints:
    """What a result's own files suggest about its decoding."""

    refusal_if_unresolved: Refusal | None = None
    """The refusal to raise if the decoding cannot be resolved. If None, the fault in the run's config is raised."""
    prescribed_convention: Convention | None = None
    """The convention that the harness's protocol prescribes. Such a result must have a declared frame."""
    model: Decoding | None = None
    """The usual decoding of the model that a log, a field or the path names."""
    is_logged: bool = False
    """Whether a harness logged that model. A name in a path is weaker evidence, as it may be a fine-tuned model."""
    resizing_is_unknown: bool = False
    """Whether `resized_twice` in the model's limits is only a guess, because the log does not say."""


def read_declarations(result: ResultFiles, run: RunFrame) -> Declarations:
    """Return what is declared about a result's decoding, by flags, a pin and its run's frame.

    A pin is a setting that the user saved for a path. The flags, in `result.chosen`, override the nearest pin.
    """
    pin = pin_of(result)
    with_flags = (pin or Pin()).amended(result.chosen)
    if pin and result.chosen:  # The pin is recorded as the flags changed it.
        pin = with_flags
    has_decoding_flag = result.chosen.keys() & CHOICES
    source: Literal["flag", "pin"] = "flag" if has_decoding_flag else "pin"
    return Declarations(with_flags.choices, source if with_flags.choices else None, pin, run)
