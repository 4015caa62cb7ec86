"""`rescore_pin.json`: a person's decision about how the answers in and below a folder are to be read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from sys import intern
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_validator

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.runs.settings import Name, read_settings, validated
from vlm_rescore.storage import migration
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

PIN_FILE = "rescore_pin.json"
CHOICES = ("frame", "answers", "min_pixels", "max_pixels", "longest_side", "screen", "scale_factor")


class Pin(BaseModel):
    # Unknown keys are forbidden, so that a misspelt key is not mistaken for an absent one.
    model_config = ConfigDict(defer_build=True, extra="forbid", frozen=True)

    frame: Name = None
    answers: Name = None
    min_pixels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None
    longest_side: PositiveInt | None = None
    screen: Name = None
    scale_factor: PositiveFloat | None = None
    columns: dict[str, str] | None = None
    """For a table, the field that holds each column."""
    reason: str | None = None
    who: str | None = None
    when: str | None = None
    files: dict[str, Pin] | None = None
    """Pins for single files, by `./name` or by a glob. One that is no harness's log is scored as a table."""

    @model_validator(mode="before")
    @classmethod
    def _in_todays_form(cls, values: object) -> object:
        return migration.pin_values(values)

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        Decoding.named(**self.choices).check_limits()  # type: ignore[arg-type]
        return self

    @property
    def choices(self) -> dict[str, object]:
        return self.model_dump(exclude_none=True, include=set(CHOICES))

    def amended(self, changes: Mapping[str, object]) -> Pin:
        """What `changes` does not mention stays, except the pixel limits of a convention that it replaces."""
        kept = self.choices if changes.get("answers", self.answers) == self.answers else {"frame": self.frame}
        return Pin.model_validate({**kept, "columns": self.columns, "files": self.files, **changes})

    def entry_for(self, path: str) -> Pin | None:
        """The entry of `files` for the file at `path` below this pin: its own, else that of the longest glob."""
        files = self.files or {}
        keys = [key for key in files if key_matches(key, path)]
        if f"./{path}" in keys:
            return files[f"./{path}"]
        return files[max(keys, key=len)] if keys else None


def key_matches(key: str, path: str) -> bool:
    """Whether a key of `files` stands for the file at `path`. A glob with no slash matches at any depth."""
    return key == f"./{path}" or fnmatchcase(path if "/" in key else path.rpartition("/")[2], key)


def read_pin(file: File) -> Pin:
    return validated(Pin, read_settings(file), file)


def pin_files(folder: Location, tree: Tree) -> tuple[File, ...]:
    try:
        return tree.lookup(folder, PIN_FILE)
    except Failure as failure:
        if folder.is_local or failure.cause != Cause.PERMISSION_DENIED:  # a bucket's top is often closed to its users
            raise
        return ()


def _pins_from(folder: Location, tree: Tree) -> tuple[tuple[File, ...], ...]:
    """In and above a folder, nearest first."""
    known: dict[str, tuple[tuple[File, ...], ...]] = tree.memo.setdefault("pins", {})
    key = intern(str(folder))
    if key not in known:
        above = () if folder.is_top else _pins_from(folder.parent, tree)
        own = pin_files(folder, tree)
        known[key] = (own, *above) if own else above
    return known[key]


def pins_above(result: ResultFiles, tree: Tree) -> tuple[tuple[File, ...], ...]:
    """The pins in and above a result's folder. For a result kept apart, its run's come before those over both."""
    own = _pins_from(result.folder, tree)
    runs_elsewhere = [run for run in result.runs if not result.folder.below(run)]
    if not runs_elsewhere:
        return own
    over_both = _pins_from(runs_elsewhere[0].parent, tree)
    levels = [level for level in own if level not in over_both]
    if of_runs := tuple(file for run in runs_elsewhere for file in pin_files(run, tree)):
        levels.append(of_runs)
    return (*levels, *over_both)


def naming_files(folder: Location, tree: Tree) -> list[tuple[Location, Pin]]:
    """The pins in and above a folder that name files, each after its own folder. A faulty pin names none."""
    pins = []
    with contextlib.suppress(Refusal):
        for (file,) in _pins_from(folder, tree):
            key = f"pin {file}"
            if key not in tree.memo:
                tree.memo[key] = catch_refusal(read_pin, file)
            pin = tree.memo[key]
            if isinstance(pin, Pin) and pin.files:
                pins.append((file.parent, pin))
    return pins


def nearest_pin(result: ResultFiles) -> tuple[File, Pin] | None:
    """The pin that decides how a result is read, and its file."""
    for level in result.run_files.pins:
        applied = (_as_it_applies(file, result) for file in level)
        pins = [pin for pin in applied if pin]
        if any(pin.choices != pins[0].choices for pin in pins):
            detail = f"several runs have its model id, and {level[0]} and {level[-1]} differ"
            raise Refusal(Cause.PINS_DISAGREE, result.folder, detail, "Pin the result folder itself.")
        if pins:
            return level[0], pins[0]
    return None


def pin_of(result: ResultFiles) -> Pin | None:
    nearest = nearest_pin(result)
    return nearest[1] if nearest else None


def entries_for(result: ResultFiles) -> Iterator[Pin]:
    """The entries of `files` that name a result's file, nearest first."""
    for file, *_ in result.run_files.pins:
        if entry := _entry(file, read_pin(file), result):
            yield entry


def _entry(file: File, pin: Pin, result: ResultFiles) -> Pin | None:
    """Of a dump's shards, any may be named."""
    named = result.predictions
    paths = filter(None, (predictions.below(file.parent) for predictions in named if pin.files))
    return next(filter(None, map(pin.entry_for, paths)), None)


def _as_it_applies(file: File, result: ResultFiles) -> Pin | None:
    pin = read_pin(file)
    entry = _entry(file, pin, result)
    if entry and entry.choices:
        return entry
    if pin.files and not pin.choices:  # it speaks only of single files
        return None
    return pin.model_copy(update={"files": None})
