"""Warnings from the search for results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from vlm_rescore.core.warnings.base import Notice


class SameFolder(Notice):
    folder: str
    counted_as: str


class SymlinkLoop(Notice):
    link: str


class BrokenLink(Notice):
    link: str


class NotSearched(Notice):
    folder: str
    detail: str


class UnreadableFolder(Notice):
    folder: str
    file: str
    detail: str


class UnreadableFile(Notice):
    file: str
    detail: str


class StrayRankFiles(Notice):
    folder: str
    layout: str


class LogsLeftOut(Notice):
    holding: Literal["captions", "tasks that we do not score"]
    files: list[str]


class PickleNotLoaded(Notice):
    file: str


class UnknownLavisFile(Notice):
    file: str
    keys: Sequence[str]


class TolokaWithoutHeader(Notice):
    file: str


class OutOfReach(Notice):
    results: Sequence[str]


class SetAside(Notice):
    damaged_file: str
    kept_at: str
