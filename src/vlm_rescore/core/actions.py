"""Records of what a batch wrote or, in a dry run, would write."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.warnings.base import Message


class Action(Message):
    """What a batch wrote or, in a dry run, would write."""


class MetadataWritten(Action):
    file: str
    follows_its_inputs: bool
    dry_run: bool


class MetadataIsBuilt(Action):
    benchmark: str


class TransformWritten(Action):
    file: str
    policy: str | None


class TransformsWritten(Action):
    results: int
    dry_run: bool


class ReportWritten(Action):
    file: str


class MetricsFilesReplaced(Action):
    files: Sequence[str]


class OrphanFlaggedAsStale(Action):
    file: str
