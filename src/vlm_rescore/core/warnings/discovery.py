"""Warnings from the search for results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from vlm_rescore.core.warnings.base import BatchWarning


class SameFolder(BatchWarning):
    folder: str
    counted_as: str


class SymlinkLoop(BatchWarning):
    link: str


class BrokenLink(BatchWarning):
    link: str


class NotSearched(BatchWarning):
    folder: str
    detail: str


class UnreadableFolder(BatchWarning):
    folder: str
    file: str
    detail: str


class UnreadableFile(BatchWarning):
    file: str
    detail: str


class MisplacedRankFiles(BatchWarning):
    folder: str
    layout: str


class LogsLeftOut(BatchWarning):
    holding: Literal["captions", "tasks that we do not score"]
    files: list[str]


class PickleNotLoaded(BatchWarning):
    file: str


class UnknownLavisFile(BatchWarning):
    file: str
    keys: Sequence[str]


class TolokaWithoutHeader(BatchWarning):
    file: str


class OutOfReach(BatchWarning):
    results: Sequence[str]


class SetAside(BatchWarning):
    damaged_file: str
    kept_at: str
