"""`pin`: writing and clearing pins, and saying which will really apply."""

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
from vlm_rescore.runs.pins import PIN_FILE, Pin, names_the_file, nearest_pin, read_pin
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.writes import remove, write
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover

Choices = Mapping[str, object]


@dataclass(frozen=True)
class Target:
    """A folder, or some files below it."""

    folder: Location
    files: str | None = None
    """The key in the pin's `files`."""

    @classmethod
    def of(cls, path: Location, glob: str | None = None) -> Target:
        if path.is_folder():
            return cls(path, glob)
        if glob or not path.as_file():
            raise UsageError(f"There is no folder {path}." if glob else f"There is no folder or file {path}.")
        return cls(path.real().parent, f"./{path.real().name}")

    def __str__(self) -> str:
        return f"{self.folder}/{self.files.removeprefix('./')}" if self.files else str(self.folder)

    def pin_of_folder(self) -> Pin:
        file = (self.folder / PIN_FILE).as_file()
        return read_pin(file) if file else Pin()

    def part_of(self, whole: Pin) -> Pin:
        """What its folder's pin says of it."""
        return (whole.files or {}).get(self.files, Pin()) if self.files else whole

    def holds(self, result: ResultFiles) -> bool:
        paths = filter(None, (file.below(self.folder.real()) for file in result.predictions))
        return not self.files or any(names_the_file(self.files, path) for path in paths)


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
    """Set or clear pins, and say what will apply."""
    chosen = as_choices(
        column,
        frame=frame,
        answers=answers,
        min_pixels=min_pixels,
        max_pixels=max_pixels,
        longest_side=longest_side,
        screen=screen,
        scale_factor=scale_factor,
    )
    targets = [Target.of(locate(url), files) for url in as_urls(paths)]
    are_files = all(target.files for target in targets)
    is_clear_what_to_do = not chosen if clear else chosen or are_files
    if not (targets and is_clear_what_to_do):
        raise UsageError("Give a PATH, and --frame, --answers, a pixel limit or --files to set a pin, or else --clear.")
    if "columns" in chosen and not are_files:
        raise UsageError("--column goes with --files, or with a PATH that is a file.")
    if clear:
        done = [_clear_pin(target, dry_run=dry_run) for target in targets]
    else:
        done = _set_pins([(target, {**chosen, "reason": reason}) for target in targets], dry_run=dry_run)
    said = []
    for target, line in zip(targets, done, strict=True):
        said.append(line)
        if not dry_run:
            said += _what_applies(target, cleared=clear)
    return said


def accept(outcomes: Sequence[ResultOutcome], store: Location, *, dry_run: bool) -> list[str]:
    """Pin the audit's clear suggestions, each with its evidence as the reason. Say why the others are passed over."""
    wanted: list[tuple[Target, Choices]] = []
    passed_over = []
    for outcome in outcomes:
        audit = outcome.audit
        if not (outcome.pin_path and audit and outcome.is_present):
            continue
        target = catch_refusal(Target.of, store.reached(outcome.pin_path))
        if not (audit.is_clear or outcome.is_inferred):
            passed_over.append(f"Not pinned: {outcome.title}: {audit.reason}")
        elif isinstance(target, Refusal):
            passed_over.append(f"Not pinned: {target}")
        elif _was_pinned_since(target, outcome):
            passed_over.append(f"Not pinned: {outcome.title}: it was pinned after this audit, so run again first")
        else:
            choices = outcome.choices_to_pin
            wanted.append((target, {**choices, "reason": f"Accepted from the audit: {audit.reason}"}))
    pinned = _set_pins(wanted, dry_run=dry_run) or ["The audit has nothing clear to suggest."]
    return pinned + passed_over


def _set_pins(wanted: Sequence[tuple[Target, Choices]], *, dry_run: bool) -> list[str]:
    """Pin all of the targets or, if one cannot be, none."""
    signed = {"who": _user(), "when": datetime.now(UTC).isoformat(timespec="seconds")}
    by_folder: dict[Location, Pin] = {}
    said = []
    for target, choices in wanted:
        whole = by_folder.get(target.folder) or target.pin_of_folder()
        with as_usage_errors():
            own = target.part_of(whole).amended({**choices, **signed})
        by_folder[target.folder] = (
            _with_files(whole, {**(whole.files or {}), target.files: own}) if target.files else own
        )
        said.append(
            f"{'Would pin' if dry_run else 'Pinned'} {target}: {as_flags(own.choices) or 'as results to score'}"
        )
    if not dry_run:
        for folder, whole in by_folder.items():
            _save(folder, whole)
    return said


def _clear_pin(target: Target, *, dry_run: bool) -> str:
    file = (target.folder / PIN_FILE).as_file()
    try:
        whole = target.pin_of_folder()
    except Refusal:
        if target.files:
            raise
        whole = Pin()  # clearing is the way out of a pin that cannot be read
    entries = whole.files or {}
    if not file or (target.files and target.files not in entries):
        return f"{target} has no pin of its own"
    if dry_run:
        return f"Would clear the pin of {target}"
    others = {key: entry for key, entry in entries.items() if key != target.files}
    kept = _with_files(whole if target.files else Pin(), others)
    if kept.choices or kept.files:
        _save(target.folder, kept)
    else:
        remove(file)
    return f"Cleared the pin of {target}"


def _what_applies(target: Target, *, cleared: bool) -> Iterator[str]:
    """A nearer pin wins over the one that was just set, and another may take the place of one that was cleared."""
    discovery = discover(Batch(roots=[target.folder.real()]))
    own_file, own = str(target.folder.real() / PIN_FILE), target.part_of(target.pin_of_folder())
    under_ours = 0
    runs_by_other_pin: dict[str, list[str]] = defaultdict(list)
    for found in discovery.results:
        result = replace(found.result, run_files=found.benchmark.run_files(found.result, discovery.tree))
        nearest = catch_refusal(nearest_pin, result) if target.holds(result) else None
        if nearest is None or isinstance(nearest, Refusal):
            continue
        file, applied = nearest
        if not cleared and (str(file), applied.when, applied.choices) == (own_file, own.when, own.choices):
            under_ours += 1
        else:
            runs_by_other_pin[f"{file} ({as_flags(applied.choices)})"].append(found.run_name)
    if not cleared:
        yield f"  It applies to {count(under_ours, 'result')} there."
    how = "is still pinned by" if cleared else "is not affected, as a nearer pin wins:"
    for other_pin, runs in runs_by_other_pin.items():
        yield f"  {abbreviate(dict.fromkeys(runs))} ({count(len(runs), 'result')}) {how} {other_pin}"


def _was_pinned_since(target: Target, outcome: ResultOutcome) -> bool:
    when = target.part_of(target.pin_of_folder()).when
    return when is not None and when > outcome.time.isoformat(timespec="seconds")


def _with_files(whole: Pin, files: Mapping[str, Pin]) -> Pin:
    return whole.model_copy(update={"files": files or None})


def _save(folder: Location, whole: Pin) -> None:
    write(folder / PIN_FILE, whole.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"
