"""Finding an example's image under a dataset root, given only its name or the end of its path."""

from __future__ import annotations

import contextlib
import io
import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain

from PIL import Image

from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage import image_names
from vlm_rescore.storage.location import File, Location, locate
from vlm_rescore.storage.tree import Tree

_USUAL_COCO_FOLDER = "download/refcoco/train2014"
_MOST_FOLDERS = 500


class ImageSearch:
    """Finds images under some folders, and remembers where it found the last ones."""

    def __init__(self, roots: Sequence[Location]) -> None:
        self._roots, self._tree = roots, Tree()
        # These folders are tried before any is listed, since one may hold many thousand images. The folder of each
        # image that is found joins them.
        self._likely_folders = [root / _USUAL_COCO_FOLDER for root in roots]

    def picture(self, name: str, size: tuple[int, int]) -> tuple[File, Image.Image] | None:
        """Return the image with this name, resized to `size`, and its file. Return None if there is none.

        An image with another aspect ratio is taken to be a different image with the same name.
        """
        for place in self._places(name.replace("\\", "/")):
            try:
                file = place.file()
                picture = Image.open(io.BytesIO(file.read())).convert("RGB")
            except (Refusal, OSError, Image.DecompressionBombError):
                continue
            if math.isclose(picture.width / picture.height, size[0] / size[1], rel_tol=0.02):
                self._likely_folders.insert(0, file.parent)
                return file, picture.resize(size)
        return None

    def _places(self, name: str) -> Iterator[Location]:
        """Yield the paths at which an image may be, the likeliest first."""
        is_absolute = name.startswith("/") or "://" in name
        if is_absolute and image_names.may_be_opened(name, *(root.prefix for root in self._roots)):
            yield self._roots[0].locate_with_credentials(name) if self._roots else locate(name)
        parts = name.strip("/").split("/")
        # The image may have moved, so ever shorter endings of its path are tried under each root.
        for start in range(len(parts)):
            yield from (root / "/".join(parts[start:]) for root in self._roots)
        # A name that is only a number is taken to be a COCO image id.
        file_names = [f"COCO_train2014_{name:0>12}.jpg", f"{name:0>12}.jpg"] if name.isdecimal() else parts[-1:]
        for folder in chain(dict.fromkeys(self._likely_folders), self._folders()):
            yield from (folder / file_name for file_name in file_names)

    def _folders(self) -> Iterator[Location]:
        """Yield the folders under the roots, breadth first. A folder is listed only after the caller has tried it."""
        waiting = deque(self._roots)
        for _ in range(_MOST_FOLDERS):
            if not waiting:
                return
            folder = waiting.popleft()
            yield folder
            with contextlib.suppress(Refusal):
                waiting += [folder / name for name in self._tree[folder].folders if not name.startswith(".")]
