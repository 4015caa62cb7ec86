"""The `pin` command: write and clear pins, and say which results they apply to."""

from __future__ import annotations

import getpass
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from vlm_rescore.api.options import ColumnFields, Paths, as_choices, as_urls, as_usage_errors
from vlm_rescore.core.commands import as_flags
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.runs.pins import PIN_FILE, Pin, key_matches, nearest_pin, read_pin
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.writes import remove, write
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover

Choices = Mapping[str, object]
"""The values to write in a pin, such as `frame` and `answers`."""


@dataclass(frozen=True)
class PinTarget:
    """What a pin is for: a folder, or some files below it."""

    folder: Location
    files: str | None = None
    """The file's name or the glob, as a key of the pin's `files`. It is None for the whole folder."""

    @classmethod
    def of(cls, path: Location, glob: str | None = None) -> PinTarget:
        """Return what a decoding is recorded for: a file, a folder, or the files below a folder that match `glob`."""
        if path.is_folder():
            return cls(path, glob)
        if glob or not path.as_file():
            raise UsageError(f"There is no folder {path}." if glob else f"There is no folder or file {path}.")
        # Without the "./", the name would also match files of the same name in subfolders.
        return cls(folder=path.real().parent, files=f"./{path.real().name}")

    def __str__(self) -> str:
        return f"{self.folder}/{self.files.removeprefix('./')}" if self.files else str(self.folder)

    def read_folder_pin(self) -> Pin:
        """Return the choices of decoding in the folder's `rescore_pin.json`, or an empty `Pin` without that file."""
        file = (self.folder / PIN_FILE).as_file()
        return read_pin(file) if file else Pin()

    def entry_in(self, folder_pin: Pin) -> Pin:
        """Return the part of the folder's pin that is about this target."""
        return (folder_pin.files or {}).get(self.files, Pin()) if self.files else folder_pin

    def covers(self, result: ResultFiles) -> bool:
        """Return whether a result below `folder` has a predictions file that matches the name or glob in `files`."""
        if not self.files:  # The whole folder is meant.
            return True
        relative_paths = (file.below(self.folder.real()) for file in result.predictions)
        return any(key_matches(self.files, path) for path in relative_paths if path)


def pin(
    paths: Paths,
    *,
    frame: str | None = None,
    answers: str | int | None = None,
    min_pixels: int | None = None,
    max_pixels: int | None = None,
    longest_side: int | None = None,
    screen: str | None = None,
    scale_factor: float | None = None,
    column: ColumnFields | None = None,
    files: str | None = None,
    reason: str | None = None,
    clear: bool = False,
    dry_run: bool = False,
) -> list[str]:
    """Set or clear the pins of `paths`, and return lines that say what was done and which results it affects.

    A pin records in `rescore_pin.json` how to decode the answers in a folder, a file, or the files that match the glob
    `files`. Files can also be pinned without any choice of decoding, which marks them as results to score.
    """
    choices = as_choices(
        column,
        frame=frame,
        answers=answers,
        min_pixels=min_pixels,
        max_pixels=max_pixels,
        longest_side=longest_side,
        screen=screen,
        scale_factor=scale_factor,
    )
    targets = [PinTarget.of(locate(url), files) for url in as_urls(paths)]
    are_files = all(target.files for target in targets)
    has_nothing_to_set = not (clear or choices or are_files)
    if not targets or has_nothing_to_set or (clear and choices):
        raise UsageError("Give a PATH with --frame, --answers, a pixel limit or --files, or else a PATH with --clear.")
    if "columns" in choices and not are_files:
        raise UsageError("--column needs --files, or a PATH that is a file.")
    if clear:
        changes = [_clear_pin(target, dry_run=dry_run) for target in targets]
    else:
        changes = _set_pins([(target, {**choices, "reason": reason}) for target in targets], dry_run=dry_run)
    lines = []
    for target, line in zip(targets, changes, strict=True):
        lines.append(line)
        if not dry_run:
            lines += _describe_effect(target, cleared=clear)
    return lines


def accept(outcomes: Sequence[ResultOutcome], store: Location, *, dry_run: bool) -> list[str]:
    """Pin each decoding that was inferred or that the audit clearly suggests, with the audit's evidence as the reason.

    Pinning records a decoding in `rescore_pin.json` for later batches. Results that are gone or have no suggestion are
    skipped. Return lines that say what was pinned, and why the other results were not.
    """
    requests: list[tuple[PinTarget, Choices]] = []
    not_pinned = []
    for outcome in outcomes:
        audit = outcome.audit
        if not (outcome.pin_path and audit and outcome.is_present):
            continue
        target = catch_refusal(PinTarget.of, store.locate_with_credentials(outcome.pin_path))
        if not (audit.is_clear or outcome.is_inferred):
            not_pinned.append(f"Not pinned: {outcome.title}: {audit.reason}")
        elif isinstance(target, Refusal):
            not_pinned.append(f"Not pinned: {target}")
        elif _was_pinned_since(target, outcome):
            not_pinned.append(f"Not pinned: {outcome.title}: it was pinned after this audit, so run again first")
        else:
            choices = outcome.choices_to_pin
            requests.append((target, {**choices, "reason": f"Accepted from the audit: {audit.reason}"}))
    pinned = _set_pins(requests, dry_run=dry_run) or ["The audit has no clear suggestion to pin."]
    return pinned + not_pinned


def _set_pins(requests: Sequence[tuple[PinTarget, Choices]], *, dry_run: bool) -> list[str]:
    """Record each choice of decoding in its folder's `rescore_pin.json`, and return a line for each.

    A target is a whole folder or, with `target.files`, a file name or glob in it. Its earlier choices are amended. If
    any request is invalid, nothing is written.
    """
    signature = {"who": _user_name(), "when": datetime.now(UTC).isoformat(timespec="seconds")}
    by_folder: dict[Location, Pin] = {}
    lines = []
    for target, choices in requests:
        folder_pin = by_folder.get(target.folder) or target.read_folder_pin()
        with as_usage_errors():
            amended = target.entry_in(folder_pin).amended({**choices, **signature})
        if target.files:
            by_folder[target.folder] = _with_files(folder_pin, {**(folder_pin.files or {}), target.files: amended})
        else:
            by_folder[target.folder] = amended
        flags = as_flags(amended.choices) or "as results to score"  # Files can be pinned without any decoding.
        lines.append(f"{'Would pin' if dry_run else 'Pinned'} {target}: {flags}")
    if not dry_run:
        for folder, folder_pin in by_folder.items():
            _save(folder, folder_pin)
    return lines


def _clear_pin(target: PinTarget, *, dry_run: bool) -> str:
    """Remove a recorded choice of decoding from `rescore_pin.json`, and return a line that says what was done.

    That file has choices for the whole folder, and under `files` more for particular file names or globs.
    `target.files` is one such name or glob, or is empty if the folder's own choices are meant. All other choices are
    kept.
    """
    file = (target.folder / PIN_FILE).as_file()
    try:
        folder_pin = target.read_folder_pin()
    except Refusal:
        if target.files:
            raise
        folder_pin = Pin()  # A pin that cannot be read must still be possible to clear.
    pins_by_glob = folder_pin.files or {}
    if not file or (target.files and target.files not in pins_by_glob):
        return f"{target} has no pin of its own"
    if dry_run:
        return f"Would clear the pin of {target}"
    kept_folder_choices = folder_pin if target.files else Pin()
    kept_pins_by_glob = {glob: entry for glob, entry in pins_by_glob.items() if glob != target.files}
    remaining = _with_files(kept_folder_choices, kept_pins_by_glob)
    if remaining.choices or remaining.files:
        _save(target.folder, remaining)
    else:
        remove(file)
    return f"Cleared the pin of {target}"


def _describe_effect(target: PinTarget, *, cleared: bool) -> Iterator[str]:
    """Yield lines that say which results a pin (a recorded decoding) applies to, and which follow another pin.

    A nearer pin takes precedence over the one that was just set, and another may take the place of one that was
    cleared.
    """
    discovery = discover(Batch(roots=[target.folder.real()]))
    target_file = str(target.folder.real() / PIN_FILE)
    target_pin = target.entry_in(target.read_folder_pin())
    affected = 0
    runs_by_other_pin: dict[str, list[str]] = defaultdict(list)
    for discovered in discovery.results:
        run_files = discovered.benchmark.run_files(discovered.result, discovery.tree)  # These include the pin files.
        result = replace(discovered.result, run_files=run_files)
        nearest = catch_refusal(nearest_pin, result) if target.covers(result) else None
        if nearest is None or isinstance(nearest, Refusal):
            continue
        file, applied = nearest
        # One file can hold several pins, for the folder and for particular files, so the content is compared too.
        has_same_content = applied.when == target_pin.when and applied.choices == target_pin.choices
        if not cleared and str(file) == target_file and has_same_content:
            affected += 1
        else:
            runs_by_other_pin[f"{file} ({as_flags(applied.choices)})"].append(discovered.run_name)
    if not cleared:
        yield f"  It applies to {count(affected, 'result')} there."
    relation = "is still pinned by" if cleared else "is not affected, because it has a nearer pin:"
    for other_pin, runs in runs_by_other_pin.items():
        yield f"  {abbreviate(dict.fromkeys(runs))} ({count(len(runs), 'result')}) {relation} {other_pin}"


def _was_pinned_since(target: PinTarget, outcome: ResultOutcome) -> bool:
    """Return whether a decoding was recorded for the file or folder after the batch that produced this outcome."""
    folder_pin = target.read_folder_pin()
    pinned_at = target.entry_in(folder_pin).when  # ISO 8601 text, which sorts by time
    return pinned_at is not None and pinned_at > outcome.time.isoformat(timespec="seconds")


def _with_files(folder_pin: Pin, files: Mapping[str, Pin]) -> Pin:
    """Return a folder's pin with these entries for single files."""
    return folder_pin.model_copy(update={"files": files or None})


def _save(folder: Location, folder_pin: Pin) -> None:
    write(folder / PIN_FILE, folder_pin.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
