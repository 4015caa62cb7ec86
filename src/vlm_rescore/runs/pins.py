"""Read `rescore_pin.json`, which holds a user's decision on how to decode the answers in and below a folder."""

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
"""The keys of a pin that describe a decoding."""


class Pin(BaseModel):
    """The content of a pin file, or of one entry of its `files`."""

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
    """The field of a dump that holds each column."""
    reason: str | None = None
    who: str | None = None
    when: str | None = None
    files: dict[str, Pin] | None = None
    """Pins for single files, by `./name` or by a glob. Such a file counts as a dump, unless a harness wrote it."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, values: object) -> object:
        """Convert a pin that an earlier release wrote."""
        return migration.pin_values(values)

    @model_validator(mode="after")
    def _check_decoding(self) -> Self:
        """Reject an unknown frame or convention, and size limits that do not fit the convention."""
        Decoding.named(**self.choices).check_limits()  # type: ignore[arg-type]
        return self

    @property
    def choices(self) -> dict[str, object]:
        """Return the parts of the decoding that this pin sets."""
        return self.model_dump(exclude_none=True, include=set(CHOICES))

    def amended(self, changes: Mapping[str, object]) -> Pin:
        """Return these saved decoding settings with `changes` applied.

        If the coordinate convention (`answers`) changes, the old size limits are dropped and only the frame is kept.
        """
        keeps_convention = changes.get("answers", self.answers) == self.answers
        inherited = self.choices if keeps_convention else {"frame": self.frame}
        return Pin.model_validate({**inherited, "columns": self.columns, "files": self.files, **changes})

    def entry_for(self, path: str) -> Pin | None:
        """Return the entry of `files` for a relative `path`: its own, or else that of the longest glob."""
        files = self.files or {}
        keys = [key for key in files if key_matches(key, path)]
        if f"./{path}" in keys:
            return files[f"./{path}"]
        return files[max(keys, key=len)] if keys else None


def key_matches(key: str, path: str) -> bool:
    """Return whether a key of `files` matches the file at `path`. A glob without a slash matches at any depth."""
    return key == f"./{path}" or fnmatchcase(path if "/" in key else path.rpartition("/")[2], key)


def read_pin(file: File) -> Pin:
    """Read and validate a pin file."""
    return validated(Pin, read_settings(file), file)


def pin_files(folder: Location, tree: Tree) -> tuple[File, ...]:
    """Return a folder's pin file as a tuple of one, or an empty tuple."""
    try:
        return tree.lookup(folder, PIN_FILE)
    except Failure as failure:
        if folder.is_local or failure.cause != Cause.PERMISSION_DENIED:  # Users often may not list a bucket's top.
            raise
        return ()


def _pins_in_and_above(folder: Location, tree: Tree) -> tuple[tuple[File, ...], ...]:
    """Return the files of saved decoding settings (pins) in and above a folder, nearest first.

    Each is in a tuple of its own, because a result's pins are kept as groups of equally near files.
    """
    memo: dict[str, tuple[tuple[File, ...], ...]] = tree.memo.setdefault("pins", {})
    key = intern(str(folder))
    if key not in memo:
        above = () if folder.is_top else _pins_in_and_above(folder.parent, tree)
        in_folder = pin_files(folder, tree)
        memo[key] = (in_folder, *above) if in_folder else above
    return memo[key]


def pins_above(result: ResultFiles, tree: Tree) -> tuple[tuple[File, ...], ...]:
    """Return the pin files that may apply to a result, nearest first, with equally near ones grouped.

    A pin file fixes how the answers below its folder are decoded. For a result outside its run's folder, the order is
    the pins that are above the result alone, then the run's own pin, then the pins above the run's folder.
    """
    above_result = _pins_in_and_above(result.folder, tree)
    runs_elsewhere = [run_folder for run_folder in result.runs if not result.folder.below(run_folder)]
    if not runs_elsewhere:
        return above_result
    # A result may match several runs. Their own pins count as equally near, and only the first run's parents are read.
    above_first_run = _pins_in_and_above(runs_elsewhere[0].parent, tree)
    above_result_alone = [group for group in above_result if group not in above_first_run]
    in_run_folders = tuple(file for run_folder in runs_elsewhere for file in pin_files(run_folder, tree))
    if not in_run_folders:
        return (*above_result_alone, *above_first_run)
    return (*above_result_alone, in_run_folders, *above_first_run)


def pins_with_files(folder: Location, tree: Tree) -> list[tuple[Location, Pin]]:
    """Return each pin in or above `folder` that has entries for single files, with the folder that it is in.

    A pin is a file in which the user fixes how answers are decoded. Invalid ones are skipped.
    """
    pins = []
    with contextlib.suppress(Refusal):
        for (file,) in _pins_in_and_above(folder, tree):
            key = f"pin {file}"
            if key not in tree.memo:
                tree.memo[key] = catch_refusal(read_pin, file)
            pin = tree.memo[key]
            if isinstance(pin, Pin) and pin.files:
                pins.append((file.parent, pin))
    return pins


def nearest_pin(result: ResultFiles) -> tuple[File, Pin] | None:
    """Return the file and the content of the pin that decides a result's decoding, or None if there is none.

    Equally near pins come from several runs that the result may belong to, and must agree.
    """
    for level in result.run_files.pins:
        pins = [(file, pin) for file in level if (pin := _applicable_pin(file, result))]
        if not pins:
            continue
        first_file, first_pin = pins[0]
        for file, pin in pins:
            if pin.choices != first_pin.choices:
                detail = f"several runs have its model id, and their pins {first_file} and {file} differ"
                raise Refusal(Cause.PINS_DISAGREE, result.folder, detail, "Pin the result folder itself.")
        return first_file, first_pin
    return None


def pin_of(result: ResultFiles) -> Pin | None:
    """Return the pin that decides a result's decoding, or None."""
    nearest = nearest_pin(result)
    return nearest[1] if nearest else None


def entries_for(result: ResultFiles) -> Iterator[Pin]:
    """Yield the decoding settings that pin files have for this result's own file, from the nearest folder upwards.

    Of several equally near pin files, only the first is read.
    """
    for equally_near in result.run_files.pins:
        file = equally_near[0]
        if entry := _entry_for_result(file, read_pin(file), result):
            yield entry


def _entry_for_result(file: File, pin: Pin, result: ResultFiles) -> Pin | None:
    """Return the settings that `pin`, read from `file`, has for one of the result's prediction files, or None."""
    if not pin.files:
        return None
    for predictions in result.predictions:
        relative_path = predictions.below(file.parent)
        if relative_path and (entry := pin.entry_for(relative_path)):
            return entry
    return None


def _applicable_pin(file: File, result: ResultFiles) -> Pin | None:
    """Return the decoding settings that a pin file gives a result, or None if it is only about other files.

    A pin file holds a user's settings for its whole folder, and entries for single files (`files`). An entry for the
    result's own file wins if it sets a part of the decoding (`choices`). Otherwise the folder's settings apply.
    """
    pin = read_pin(file)
    entry = _entry_for_result(file, pin, result)
    if entry and entry.choices:
        return entry
    if pin.files and not pin.choices:  # The pin is only about other files.
        return None
    return pin.model_copy(update={"files": None})
