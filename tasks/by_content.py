"""The parts of discovery that concern dumps, which are recognized by their content."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.harnesses.dumps.finding import Candidates, as_result, find_dumps
from vlm_rescore.harnesses.dumps.grouping import DumpGroup
from vlm_rescore.harnesses.dumps.recognition import first_rows_key
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.memory import Memory
from vlm_rescore.tasks.batch import Workers

_FEWEST_FOR_WORKERS = 200
"""The fewest new files worth starting workers for. Fewer are read in less time than a worker takes to start."""


def recognize_in_workers(folders: Iterable[Candidates], memory: Memory, workers: Workers) -> None:
    """Have the workers recognize the dumps in new folders, and cache their schemas in `memory` for `find_dumps`.

    Each of `folders` maps its files to the columns that the user has declared for them, or to None. Nothing is done if
    the new files are too few to be worth starting workers for.
    """

    def are_new(files: Candidates) -> bool:
        return not any(memory.remembers(first_rows_key(columns or {}), [file]) for file, columns in files.items())

    new_folders = [files for files in folders if files and are_new(files)]
    if sum(map(len, new_folders)) >= _FEWEST_FOR_WORKERS:
        workers.start(len(new_folders))
        for _, encoded_answers in workers.map(_recognize_folder, new_folders):
            # After a refusal the search opens the files itself, and reports it.
            if not isinstance(encoded_answers, Refusal):
                memory.learn(encoded_answers)


def _recognize_folder(files: Candidates) -> Mapping[bytes, bytes]:
    """Look for dumps in one folder, and return the cache entries that this produced."""
    memory = Memory()
    find_dumps(files, memory)
    return memory.encoded_answers


def broken_dumps(
    scored_before: Sequence[ResultOutcome], unrecognized: Candidates, files: Candidates
) -> dict[str, list[ResultFiles]]:
    """Return, by benchmark, the dumps that were scored before and now have a file that is not recognized.

    `files` are the possible dumps that are there now, and `unrecognized` are those that were not recognized. The dumps
    remain results, so that the batch reports them as blocked, and not as gone from the tree.
    """
    by_name = {file.name: file for file in files}
    broken: dict[str, list[ResultFiles]] = {}
    for outcome in scored_before:
        predictions = tuple(by_name[file.name] for file in outcome.files("predictions") if file.name in by_name)
        if any(file in unrecognized for file in predictions):
            result = replace(as_result(DumpGroup(predictions, schema=None)), name=outcome.name)
            broken.setdefault(outcome.benchmark, []).append(result)
    return broken
