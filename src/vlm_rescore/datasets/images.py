"""Image sizes, from the images' headers."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from vlm_rescore.core.errors import Failure, NotFound
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location

Size = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class ImageSizes:
    sizes: dict[str, Size]
    """By name, of those that could be read."""
    files: dict[Location, File | None]
    failure: Failure | None
    """Why one that may well be there could not be read."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self.sizes.items())).encode()).hexdigest()


def image_at(dataset_root: Location, path: str) -> Location:
    return dataset_root.with_path(path) if path.startswith("/") else dataset_root / path


def read_sizes(images: Mapping[str, Location]) -> ImageSizes:
    sizes, files, failure = {}, {}, None
    headers = concurrently(_read_header, list(images.values()))
    for (name, location), (file, size) in zip(images.items(), headers, strict=True):
        files[location] = file
        if isinstance(size, Failure):
            failure = failure or size
        elif size:
            sizes[name] = size
    return ImageSizes(sizes, files, failure)


def _read_header(at: Location) -> tuple[File | None, Size | Failure | None]:
    """With no EXIF rotation, as the harnesses load an image."""
    from PIL import Image, UnidentifiedImageError

    def read() -> Size | None:
        with at.fs.open(at.path, "rb", block_size=2**16) as stream:
            try:
                return Image.open(stream).size
            except UnidentifiedImageError:
                return None

    try:
        return at.as_file(), at.retrying("read", read)
    except NotFound:
        return None, None
    except Failure as failure:
        return None, failure
