"""The names of the frames. They have a module of their own, so that they can be imported without NumPy."""

from __future__ import annotations

from typing import Literal, get_args

FrameName = Literal["resize-naive", "letterbox", "resize-crop", "pad-bottom-right", "whole-video"]
WHOLE_VIDEO: FrameName = "whole-video"
"""The only frame of time spans."""
FRAMES: tuple[FrameName, ...] = tuple(name for name in get_args(FrameName) if name != WHOLE_VIDEO)
"""The frames that an image can have."""


def normalize_name(name: str) -> str:
    """Return the standard spelling of a frame's or convention's name, such as `resize-crop` for `Resize_Crop`."""
    return "-".join(name.lower().replace("_", " ").split())
