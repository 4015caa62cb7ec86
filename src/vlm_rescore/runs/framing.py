"""Which frame a result is scored in: a pin's, else the transform file's, else the config's. Never a guess."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from vlm_rescore.errors import Failure, Refusal
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.frames import FRAMES, Frame
from vlm_rescore.grounding.readings import Reading
from vlm_rescore.runs.configs import CONFIG_FILES, POLICY, TAGS, Config, agreed_config
from vlm_rescore.runs.pins import PIN_FILE, Pin, read_pin
from vlm_rescore.runs.transforms import TRANSFORM_FILE, Transform, from_config, read_transform
from vlm_rescore.storage.location import File
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks.jobs import Found, Framing, Inputs

T = TypeVar("T")

_PIN_IT = f"record the frame with `vlm-rescore pin PATH --frame FRAME`, where FRAME is one of {', '.join(FRAMES)}."


@dataclass(frozen=True)
class Sources:
    """The files that may name a result's frame."""

    found: Found
    configs: list[File]
    transform: File | None
    pins: list[File]

    @classmethod
    def of(cls, found: Found, tree: Tree) -> Sources:
        here = tree[found.result.folder]
        configs = [file for run in found.runs for file in tree[run].pick(*CONFIG_FILES)]
        pins = list(here.pick(PIN_FILE)) or [file for run in found.runs for file in tree[run].pick(PIN_FILE)]
        return cls(found, configs, here.files.get(TRANSFORM_FILE), pins)

    def inputs(self) -> Inputs:
        roles = {"config": self.configs, "transform": [self.transform] if self.transform else [], "pin": self.pins}
        return [(role, file) for role, files in roles.items() for file in files]

    def to_backfill(self) -> Transform | None:
        """The transform file that the config calls for, unless it is there, or someone else's is."""
        configured = _or_refusal(self._configured)
        if isinstance(configured, Refusal) or configured.policy not in FRAMES:
            return None
        stated = _or_refusal(self._stated)
        is_outdated = isinstance(stated, Transform) and stated.is_ours and stated != configured
        return configured if stated is None or is_outdated else None

    def framing(self, chosen: Pin | None = None) -> Framing:
        pin = self._pin().amended(chosen.choices) if chosen else self._pin()
        config = _or_refusal(lambda: agreed_config(self.configs))
        answers = pin.answers or "strict"
        frame, source, unknown, warnings = None, None, None, []
        try:
            transform, file = self._transform()
            warnings = self._doubts(transform)
            frame = self._frame(transform, file)
            source = "transform" if file == self.transform else "config"
        except Failure:
            raise
        except Refusal as refusal:
            unknown = refusal
        usual = CONVENTIONS[answers].frame
        if pin.frame:
            frame, source, unknown, warnings = Frame(pin.frame, frame.target_hw if frame else None), "pin", None, []
        elif usual and unknown and unknown.cause in ("missing config", "missing policy"):
            frame, source, unknown = Frame(usual), "convention", None
        return Framing(
            reading=Reading(frame, answers, pin.min_pixels, pin.max_pixels),
            source=source,
            unknown=unknown,
            pin=pin.model_dump(exclude_none=True) if self.pins else None,
            tags=config.model_dump(include=set(TAGS), exclude_none=True) if isinstance(config, Config) else {},
            warnings=tuple(warnings),
        )

    def _pin(self) -> Pin:
        pins = [read_pin(file) for file in self.pins] or [Pin()]
        if any(pin.choices != pins[0].choices for pin in pins):
            detail = f"several runs have its model id, and {self.pins[0]} and {self.pins[-1]} differ"
            raise Refusal("pins disagree", self.found.result.folder, detail, "Pin the result folder itself.")
        return pins[0]

    def _stated(self) -> Transform | None:
        return read_transform(self.transform) if self.transform else None

    def _configured(self) -> Transform:
        if not self.configs:
            result = self.found.result
            file, detail = (
                (self.found.runs[0], "it has no config.json or config.yaml")
                if self.found.runs
                else (result.folder, f"no run's config has the model_id or run_id {result.model_id}")
            )
            raise Refusal("missing config", file, detail, f"Restore the run's config, or {_PIN_IT}")
        return from_config(agreed_config(self.configs), self.configs, self.found.result.model_id)

    def _transform(self) -> tuple[Transform, File]:
        """A file that we backfilled only echoes the config, so it counts only once the config is gone."""
        stated = self._stated()
        if self.transform and stated and stated.policy and not (stated.is_ours and self.configs):
            return stated, self.transform
        return self._configured(), self.configs[0]

    def _frame(self, transform: Transform, file: File) -> Frame:
        if transform.policy is None:
            raise Refusal("missing policy", file, f"it has no {POLICY}", f"Add it to the config, or {_PIN_IT}")
        if transform.policy not in FRAMES:
            detail = f"the policy is {transform.policy[:60]!r}"
            raise Refusal("unknown policy", file, detail, f"If that is a slip, correct it. Otherwise {_PIN_IT}")
        return Frame(transform.policy, transform.target_resolution)

    def _doubts(self, transform: Transform) -> list[str]:
        configured = _or_refusal(self._configured)
        if isinstance(configured, Refusal) or configured.policy == transform.policy:
            return []
        if configured.policy is None:
            why = "the original backfill script wrote letterbox whenever it found none"
            return [f"{TRANSFORM_FILE} says {transform.policy} and was used, but the config has no {POLICY}; {why}"]
        return [f"{TRANSFORM_FILE} says {transform.policy} and was used, but the config says {configured.policy}"]


def _or_refusal(read: Callable[[], T]) -> T | Refusal:
    """A file that may turn out not to be needed blocks nothing yet."""
    try:
        return read()
    except Refusal as refusal:
        return refusal
