"""Read and write `image_transform.json`, which says how images were fitted to the model's input."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.grounding.frame_names import FRAMES
from vlm_rescore.runs import backbones
from vlm_rescore.runs.configs import POLICY, Config
from vlm_rescore.runs.settings import Name, Resolution, read_settings, validated
from vlm_rescore.storage.location import File, locate
from vlm_rescore.storage.writes import make_folder, write

TRANSFORM_FILE = "image_transform.json"


class BackfillRecord(BaseModel):
    """The record that we leave in a transform file that we wrote, with the source of each value."""

    model_config = ConfigDict(defer_build=True)

    tool: str = ""
    sources: dict[str, str] = {}
    checksum: str = ""
    """The checksum of the values as we wrote them. If someone edits them, the file is never replaced."""


class Transform(BaseModel):
    """The content of an `image_transform.json`."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True, extra="allow")

    policy: Name = None
    target_resolution: Resolution = None
    vision_backbone: str | None = None
    model_id: str | None = None
    model_family: str | None = None
    backfilled: BackfillRecord | None = None

    @property
    def checksum(self) -> str:
        """Return a hash of all the values except our own record."""
        return hashlib.sha256(self.model_dump_json(exclude={"backfilled"}).encode()).hexdigest()[:16]

    @property
    def is_ours(self) -> bool:
        """Return whether we wrote the file, and nobody has edited it since."""
        return self.backfilled is not None and self.backfilled.checksum == self.checksum

    def encode(self) -> bytes:
        """Return the file's bytes."""
        return self.model_dump_json(indent=2, exclude=set() if self.backfilled else {"backfilled"}).encode() + b"\n"


def read_transform(file: File) -> Transform:
    """Read and validate a transform file."""
    return validated(Transform, read_settings(file), file)


def from_config(config: Config, files: Sequence[File], model_id: str) -> Transform:
    """Return the image transform that a run's config implies, with a record of where each value came from.

    A missing input size is looked up from the backbone or the model id. A config that names no model family is taken
    to be Prismatic's, since the resize policy is one of Prismatic's keys.
    """
    config_names = " and ".join(sorted({file.name for file in files}))
    size, size_source = config.size, config_names
    if size is None:
        known = backbones.resolution(config.vision_backbone_id, f"{config.model_id} {model_id}")
        size, size_source = known or (None, "unknown")
    transform = Transform(
        policy=config.image_resize_strategy,
        target_resolution=size,
        vision_backbone=config.vision_backbone_id,
        model_id=model_id or config.model_id,
        model_family=config.model_family or "prismatic",
    )
    sources = {
        "policy": f"{POLICY} in {config_names}",
        "target_resolution": size_source,
        "vision_backbone": config_names if config.vision_backbone_id else "unknown",
        "model_id": "the result folder's name" if model_id else config_names,
        "model_family": config_names if config.model_family else f"{POLICY}, which is a Prismatic key",
    }
    transform.backfilled = BackfillRecord(tool="vlm-rescore", sources=sources, checksum=transform.checksum)
    return transform


def write_declared_transform(folder: str, **values: object) -> None:
    """Write the transform that a harness declares. An existing file is kept if it agrees, and refused if not."""
    target = locate(folder) / TRANSFORM_FILE
    transform = validated(Transform, values, target)
    if transform.policy not in FRAMES:
        raise Refusal(
            Cause.UNKNOWN_POLICY, target, f"the policy is {transform.policy}", f"Use one of {', '.join(FRAMES)}."
        )
    make_folder(target.parent)
    if not write(target, transform.encode(), replace=False):
        existing = read_transform(target.file())
        if (existing.policy, existing.target_resolution) != (transform.policy, transform.target_resolution):
            detail = f"it already has the policy {existing.policy} and the resolution {existing.target_resolution}"
            raise Refusal(
                Cause.ANOTHER_TRANSFORM, target, detail, "Evaluate into a new folder, or move that file away."
            )
