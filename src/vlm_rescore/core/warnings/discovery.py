"""Warnings from a batch's search for results, and from opening its store."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Literal, Self

from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.words import abbreviate, count


class SameFolder(BatchWarning):
    """Two paths lead to the same folder, as through a symlink. Its results are counted once."""

    folder: str
    counted_as: str

    remedy = "Nothing is needed."

    def __str__(self) -> str:
        return f"{self.folder} is the same folder as {self.counted_as}, and is counted once"


class SymlinkLoop(BatchWarning):
    """A symlink leads back to a folder above it, so it was not followed."""

    link: str

    remedy = "Nothing is needed. To silence the warning, remove the link."

    def __str__(self) -> str:
        return f"{self.link} is a symlink loop, and was not followed"


class BrokenLink(BatchWarning):
    """A symlink points to something that does not exist or cannot be reached."""

    link: str

    remedy = "Mount or restore its target, or remove the link."

    def __str__(self) -> str:
        return f"{self.link} is a symlink whose target cannot be reached"


class NotSearched(BatchWarning):
    """A folder could not be listed, so any results in it were not found."""

    folder: str
    detail: str

    remedy = "Make the folder readable, or skip it with `--exclude`."
    may_hide_results = True

    def __str__(self) -> str:
        return f"{self.folder} was not searched: {self.detail}"


class UnreadableFolder(BatchWarning):
    """A file that shows whether a folder holds a result could not be read, so the folder was left out."""

    folder: str
    file: str
    detail: str

    remedy = "Make the file readable, or skip the folder with `--exclude`."
    may_hide_results = True

    def __str__(self) -> str:
        return f"{self.folder} may hold a result, but was left out because of {self.file}: {self.detail}"


class UnreadableFile(BatchWarning):
    """A file that may be a result could not be read, so it was left out."""

    file: str
    detail: str

    remedy = "Restore the file or make it readable, or skip its folder with `--exclude`."
    may_hide_results = True

    def __str__(self) -> str:
        return f"{self.file} may be a result, but was left out: {self.detail}"


class MisplacedRankFiles(BatchWarning):
    """A folder has vlm-evaluation's rank files, but is not where that harness puts them, so it was left out."""

    folder: str
    layout: str

    remedy = "Move the files into the folder layout that the warning gives."

    def __str__(self) -> str:
        return f"{self.folder} has rank files, but was left out because they must be in {self.layout}"


class LogsLeftOut(BatchWarning):
    """Some lmms-eval logs are of captioning or of other tasks that we do not score, so they were left out."""

    holding: Literal["captions", "tasks that we do not score"]
    files: list[str]

    remedy = "Nothing is needed."

    def __str__(self) -> str:
        return f"left out {count(len(self.files), 'log')} of {self.holding}: {abbreviate(self.files, 2, longest=400)}"

    @property
    def merge_key(self) -> Hashable:
        # A lab may have thousands of such logs, so they are not listed one by one.
        return self.holding

    @classmethod
    def merge(cls, warnings: Sequence[Self]) -> Self:
        return cls(warnings[0].holding, [file for warning in warnings for file in warning.files])


class PickleNotLoaded(BatchWarning):
    """A VLMEvalKit result is a pickle. Loading one could run code, so it was left out."""

    file: str

    remedy = "Save the result as `.tsv` or `.json`."

    def __str__(self) -> str:
        return f"{self.file} was left out, because loading a pickle could run code. Save it as .tsv or .json"


class UnknownLavisFile(BatchWarning):
    """A file is named like a LAVIS result, but is empty, is malformed, or has the keys of no task that we score."""

    file: str
    keys: Sequence[str]

    remedy = "If it is a result of a supported task, restore it. Otherwise nothing is needed."

    def __str__(self) -> str:
        reason = "it is empty or malformed"
        if self.keys:
            reason = f"no task that we score has the keys {abbreviate(self.keys, 6)}"
        return f"{self.file} may be a LAVIS result, but was skipped: {reason}"


class TolokaWithoutHeader(BatchWarning):
    """A file is named like a Toloka answer file, but lacks its header, so it was skipped."""

    file: str

    remedy = "If it is one, add the header `image,left,top,right,bottom`."

    def __str__(self) -> str:
        return f"{self.file} may be a Toloka result, but was skipped: it has no header with the columns image and left"


class OutOfReach(BatchWarning):
    """Some results in the store are in folders that cannot be reached now.

    The store keeps them as they were last seen.
    """

    results: Sequence[str]

    remedy = "Mount the folders or make them readable, and run again."

    def __str__(self) -> str:
        return (
            f"{count(len(self.results), 'result')} could not be reached, so the store keeps what it last saw: "
            f"{abbreviate(self.results)}"
        )


class SetAside(BatchWarning):
    """A damaged file of the store was moved to the store's `damaged` folder.

    Its results are scored again if their files still exist.
    """

    damaged_file: str
    kept_at: str

    remedy = "Nothing is needed. The damaged file can be deleted."

    def __str__(self) -> str:
        return (
            f"{self.damaged_file} was damaged, and was moved to {self.kept_at}. Its results are scored again if their "
            "files still exist."
        )
