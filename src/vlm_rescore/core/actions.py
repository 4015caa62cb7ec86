"""Records of what a batch wrote or, in a dry run, would write. `str()` of each is its message."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from vlm_rescore.core.words import abbreviate, count


class Action(Struct):
    """Something that a batch did other than scoring, or would do in a dry run."""


class MetadataWritten(Action):
    """A dataset's metadata was written with image sizes and pixel boxes."""

    file: str
    follows_its_inputs: bool
    """Whether it replaces an earlier file whose inputs have changed."""
    dry_run: bool

    def __str__(self) -> str:
        reason = ", because the files that it is built from have changed" if self.follows_its_inputs else ""
        return f"{_wrote(self.dry_run)} {self.file}{reason}"


class MetadataIsBuilt(Action):
    """A dataset's metadata did not need to be written."""

    benchmark: str

    def __str__(self) -> str:
        return f"The metadata of {self.benchmark} is already built"


class TransformWritten(Action):
    """One result's `image_transform.json` was written."""

    file: str
    policy: str | None

    def __str__(self) -> str:
        return f"{self.file}: {self.policy}"


class TransformsWritten(Action):
    """The total of the `image_transform.json` files that a batch wrote."""

    results: int
    dry_run: bool

    def __str__(self) -> str:
        if not self.results:
            return "No image_transform.json needed to be written"
        return f"{_wrote(self.dry_run)} image_transform.json for {count(self.results, 'result')}"


class ReportWritten(Action):
    """The HTML report was written."""

    file: str

    def __str__(self) -> str:
        return f"Wrote {self.file}"


class MetricsFilesReplaced(Action):
    """Metrics files that we wrote earlier were removed, because their results now have files with other names."""

    files: Sequence[str]

    def __str__(self) -> str:
        return (
            f"Removed {count(len(self.files), 'metrics file')} that vlm-rescore wrote earlier and now writes under "
            f"another name: {abbreviate(self.files, 1, longest=400)}"
        )


class OrphanFlaggedAsStale(Action):
    """A metrics file that belongs to no result any more was marked as stale."""

    file: str

    def __str__(self) -> str:
        return f"Marked as stale, because it no longer belongs to any result: {self.file}"


def _wrote(dry_run: bool) -> str:
    return "Would write" if dry_run else "Wrote"
