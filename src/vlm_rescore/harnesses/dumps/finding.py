"""Finding the dumps in a folder, among the files that no other harness recognizes by name."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from vlm_rescore.core.errors import Refusal
from vlm_rescore.harnesses.dumps.grouping import DumpGroup, group_dumps
from vlm_rescore.harnesses.dumps.recognition import OUR_FILES, FirstRows, may_be_a_dump, recognize
from vlm_rescore.harnesses.dumps.target_kinds import with_kind_of_truth_files
from vlm_rescore.runs import pins
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import File
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.tree import Folder, Tree

SOURCE = "table"

Candidates = Mapping[File, Mapping[str, str] | None]
"""Files that may be dumps. The value is None, or the chosen columns if a pin declares the file to be a dump."""


class FoundDumps(NamedTuple):
    """The results in a folder, and the files that could not be opened."""

    results: list[ResultFiles]
    unreadable: list[tuple[File, Refusal]]


def candidates_in(folder: Folder, tree: Tree) -> Candidates:
    """Return the files of a folder that are named like tables, or that a pin names.

    A pin is a user's declaration of how to read the results in a folder. A file that one names is mapped to the columns
    that it chooses, if any. Other files are mapped to None.
    """
    file_pins = pins.pins_with_files(folder.at, tree) if folder.files else []
    candidates: dict[File, Mapping[str, str] | None] = {}
    for name, file in folder.files.items():
        # A pin lists its files by their paths relative to its own folder.
        entries = [entry for pin_folder, pin in file_pins if (entry := pin.entry_for(file.below(pin_folder) or ""))]
        if entries and not name.startswith(OUR_FILES):  # A pin's glob may also match this package's own files.
            candidates[file] = next((entry.columns for entry in entries if entry.columns), {})
        elif may_be_a_dump(name):
            candidates[file] = None
    return candidates


def find_dumps(candidates: Candidates, memory: Memory) -> FoundDumps:
    """Return the results in the dumps (tables of answers) of one folder, and the files that could not be opened.

    `candidates` maps each file to None or, if the user has declared it to be a dump in a pin file, to the columns
    chosen there. A dump without ground truth is given the folder's files that hold only ground truth.
    """
    if not candidates:
        return FoundDumps([], [])
    dumps, truth_files, unreadable = {}, {}, []
    for file, pinned_columns in candidates.items():
        is_declared_a_dump = pinned_columns is not None
        # This is None for a file that holds neither answers nor ground truth.
        first_rows = catch_refusal(partial(recognize, memory=memory, chosen=pinned_columns or {}), file)
        if isinstance(first_rows, Refusal):
            unreadable.append((file, first_rows))
        elif first_rows and first_rows.is_a_dump:
            dumps[file] = first_rows
        elif is_declared_a_dump:  # No answers were found. It is kept so that scoring reports what it lacks.
            dumps[file] = FirstRows(schema=None)
        elif first_rows and first_rows.schema:  # It holds ground truth and no answers.
            truth_files[file] = first_rows.schema
    return FoundDumps([as_result(group, truth_files) for group in group_dumps(dumps, memory)], unreadable)


def as_result(group: DumpGroup, truth_files: Mapping[File, DumpSchema] = {}) -> ResultFiles:
    """Return a group of files as a result. `truth_files` are the folder's files that hold only ground truth."""
    folder, schema = group.files[0].parent, group.schema
    if schema:  # Separate ground truth may show that the targets are sets of boxes or time spans.
        schema = _interned(with_kind_of_truth_files(schema, list(truth_files.values())))
    return ResultFiles(
        folder,
        group.files,
        name=group.name,
        source=SOURCE,
        run=folder,
        model_id=folder.name,
        schema=schema,
        where=group.where,
        missing_shards=group.missing,
        truth=() if schema and schema.has("ground truth") else tuple(truth_files),
    )


@lru_cache(maxsize=256)
def _interned(schema: DumpSchema) -> DumpSchema:
    """Return the first equal schema that was seen, so that thousands of results share one object."""
    return schema


def truth_files_beside(file: File, tree: Tree) -> tuple[File, ...]:
    """Return the files in the folder of a dump that hold ground truth and no answers."""
    others = (other for name, other in tree[file.parent].files.items() if may_be_a_dump(name) and name != file.name)
    # `recognize` returns `FirstRows` only for a file with answers (a dump) or with ground truth.
    first_rows = {other: catch_refusal(partial(recognize, memory=tree.memory, chosen={}), other) for other in others}
    return tuple(other for other, rows in first_rows.items() if isinstance(rows, FirstRows) and not rows.is_a_dump)
