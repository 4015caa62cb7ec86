"""Makes the small copies of images that the report embeds. An image is embedded once, however many results show it."""

from __future__ import annotations

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence

from PIL import Image

from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.storage import image_names
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.store.store import Store

_SIDE, _QUALITY = 320, 60
_MAX_IMAGES, _MAX_BYTES = 160, 4_000_000
_TIMEOUT_SECONDS = 30


def make_thumbnails(flips_by_result: Iterable[Sequence[Flip]], store: Store) -> dict[str, str]:
    """Return data URLs, by image path, for the examples that rescoring turned from miss to hit or from hit to miss.

    The images that the most results use come first, up to a limit on their number and total size.
    """
    uses: Counter[str] = Counter()
    for flips in flips_by_result:
        uses.update({flip.image for flip in flips if "/" in flip.image})  # A bare file name cannot be located.
    roots = [f"{path}/" for path in store.roots.paths.values()]
    reachable = sorted(image for image in uses if image_names.may_be_opened(image, *roots))
    images = sorted(reachable, key=lambda image: uses[image], reverse=True)[:_MAX_IMAGES]
    embedded, bytes_left = {}, _MAX_BYTES
    urls = catch_refusals(lambda image: _thumbnail(store.at.locate_with_credentials(image)), images, _TIMEOUT_SECONDS)
    for image, url in zip(images, urls, strict=True):
        if isinstance(url, str) and len(url) <= bytes_left:
            embedded[image] = url
            bytes_left -= len(url)
    return embedded


def _thumbnail(file: Location) -> str:
    """Return a small JPEG of an image as a data URL."""
    image = Image.open(io.BytesIO(file.read()))
    image.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=1)
    stream = io.BytesIO()
    image.convert("RGB").save(stream, "JPEG", quality=_QUALITY, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
