"""Warnings about the scores that a result's own files report."""

from __future__ import annotations

from vlm_rescore.core.warnings.base import ResultWarning


class PublishedUnreadable(ResultWarning):
    """The file with the scores that the harness reported cannot be read. The new scores do not depend on it."""

    file_name: str
    detail: str

    remedy = "Restore that file if you want the reported scores beside the new ones."

    def __str__(self) -> str:
        return f"the reported scores are unknown, because {self.file_name} cannot be read: {self.detail}"


class PublishedDiffers(ResultWarning):
    """The scores that the result's files report match neither the old protocol nor the corrected one."""

    metric: str
    published: float
    recomputed: float | None
    """The score under the old protocol."""

    remedy = "Check that the reported scores come from these predictions and this ground truth."

    def __str__(self) -> str:
        recomputed = "no score" if self.recomputed is None else f"{self.recomputed:.6g}"
        return (
            f"the reported scores match neither the old protocol nor the new one: {self.metric} is reported as "
            f"{self.published:.6g}, and the old protocol gives {recomputed}"
        )


class FilesMayNotMatch(ResultWarning):
    """A result's files may come from different evaluations, and there is no reported score to check them against."""

    detail: str

    code = "DoubtUnsettled"
    remedy = "If the files do not belong together, evaluate again into an empty folder."

    def __str__(self) -> str:
        return f"{self.detail}, and there is no reported score to show that they belong together"
