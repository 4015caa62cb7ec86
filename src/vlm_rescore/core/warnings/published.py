"""Warnings about the scores that a result's own files report."""

from __future__ import annotations

from vlm_rescore.core.warnings.base import ResultWarning


class PublishedUnreadable(ResultWarning):
    file_name: str
    detail: str


class PublishedDiffers(ResultWarning):
    metric: str
    published: float
    recomputed: float | None


class FilesMayNotMatch(ResultWarning):
    """Files that may not belong together, with no published figure to tell."""

    detail: str
