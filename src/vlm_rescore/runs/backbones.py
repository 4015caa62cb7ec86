"""The input sizes of vision backbones."""

from __future__ import annotations

import re

_SIZES = {
    r"clip-vit-[bl]|siglip-vit-so400m|dinov2-vit-l": (224, 224),
    r"(in1k|in1kft|in21k)-vit-(t|s|b|b2|l)|mambavision-b(-s3)?": (224, 224),
    r"vmamba-(tiny|small|base)-(vanilla|s\dl\d+)": (224, 224),
    r"vmamba-.*-det-maskrcnn-.*": (800, 1333),
    r"vmamba-.*-seg-ade20k": (512, 512),
    r"vitdet-[bhl]-maskrcnn": (1024, 1024),
    **{rf"vit-adapter-.*-{side}": (side, side) for side in (512, 640, 896)},
}
"""The height and width for each backbone whose id does not give its size as `<n>px`."""


def resolution(backbone: str | None, model_id: str | None) -> tuple[tuple[int, int], str] | None:
    """Return the model's input height and width with a description of their source, or None if they are unknown."""
    for pattern, size in _SIZES.items():
        if re.fullmatch(pattern, (backbone or "").lower()):
            return size, "the table of backbones"
    for source, name in (("the backbone id", backbone), ("the model id", model_id)):
        if match := re.search(r"([1-9]\d{1,4})px", name or ""):
            return (int(match[1]), int(match[1])), source
    return None
