"""`rescore_pin.json`: a person's decision about how a run's answers are to be read."""

from __future__ import annotations

import getpass
import os
import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.errors import UsageError
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.frames import FRAMES
from vlm_rescore.grounding.readings import Reading
from vlm_rescore.runs.configs import CONFIG_FILES
from vlm_rescore.runs.settings import Name, read_settings, validated
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.writes import remove, write

PIN_FILE = "rescore_pin.json"


class Pin(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)  # a misspelt key must not pass for an absent one

    frame: Name = None
    answers: Name = None
    min_pixels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None
    reason: str | None = None
    who: str | None = None
    when: str | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for key, value, known in (("frame", self.frame, FRAMES), ("answers", self.answers, CONVENTIONS)):
            if value and value not in known:
                raise ValueError(f"{key} is {value[:60]!r}, and must be one of {', '.join(known)}")
        convention = Reading(None, self.answers or "strict", self.min_pixels, self.max_pixels).convention
        if (self.min_pixels or self.max_pixels) and convention.scale != "resized pixels":
            raise ValueError("min_pixels and max_pixels go with the answers qwen2.5-vl")
        if convention.min_pixels > convention.max_pixels:
            raise ValueError("min_pixels is above max_pixels")
        return self

    @property
    def choices(self) -> dict[str, object]:
        return self.model_dump(exclude_none=True, exclude={"reason", "who", "when"})

    def amended(self, changes: Mapping[str, object]) -> Pin:
        """What `changes` does not mention stays, except the pixel limits of a convention that it replaces."""
        kept = self.choices if changes.get("answers", self.answers) == self.answers else {"frame": self.frame}
        return Pin.model_validate({**kept, **changes})

    def flags(self) -> str:
        return shlex.join(
            part for key, value in self.choices.items() for part in (f"--{key.replace('_', '-')}", str(value))
        )


def read_pin(file: File) -> Pin:
    return validated(Pin, read_settings(file), file)


def set_pins(folders: Sequence[Location], wanted: dict[str, object], reason: str | None) -> list[str]:
    """Pin all of `folders` or, if one cannot be, none."""
    tree, pins = Tree(), {}
    signed = {"reason": reason, "who": _user(), "when": datetime.now(UTC).isoformat(timespec="seconds")}
    for folder in folders:
        listing = tree[folder]
        is_run = listing.pick(*CONFIG_FILES) or "eval_results" in listing.folders
        if not is_run and not any(each.framed and each.find(listing, tree) for each in BENCHMARKS.values()):
            raise UsageError(
                f"{folder} is neither a run (with a config or eval_results/) nor a RefCOCO or OCID-Ref result folder."
            )
        pins[folder] = next(map(read_pin, listing.pick(PIN_FILE)), Pin()).amended(wanted | signed)
    for folder, pin in pins.items():
        write(folder / PIN_FILE, pin.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")
    return [f"Pinned {folder}: {pin.flags()}" for folder, pin in pins.items()]


def clear_pins(folders: Sequence[Location]) -> list[str]:
    if missing := [folder for folder in folders if not folder.is_folder()]:
        raise UsageError(f"There is no folder {missing[0]}.")
    pinned = {folder: (folder / PIN_FILE).as_file() for folder in folders}
    for file in filter(None, pinned.values()):
        remove(file)
    return [f"Cleared the pin of {folder}" if file else f"{folder} has no pin" for folder, file in pinned.items()]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"
