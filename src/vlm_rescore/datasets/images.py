"""Reading the sizes of images from their headers."""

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
    """The sizes of some images, and what happened when they were read."""

    sizes: dict[str, Size]
    """The size of each image that could be read, by name."""
    files: dict[Location, File | None]
    """The file that was found at each location, or None."""
    failure: Failure | None
    """The first storage failure. An image that is missing or undecodable is not a failure."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self.sizes.items())).encode()).hexdigest()


def image_at(dataset_root: Location, path: str) -> Location:
    """Return the location of an image, whose path is absolute or relative to the dataset root."""
    return dataset_root.with_path(path) if path.startswith("/") else dataset_root / path


def read_sizes(images: Mapping[str, Location]) -> ImageSizes:
    """Read the size of each named image."""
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
    """Return an image's file and its size. EXIF rotation is ignored, as in the harnesses.

    The size is None if the file is not an image, and both are None if it is missing. If the storage fails, the file is
    None and the failure takes the size's place.
    """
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
