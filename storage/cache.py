"""The `cache/` folder of a store, which holds everything that is cached from one process to the next.

Each file ends with a hash of the release that wrote it and of the key that it was saved under, and with a checksum. A
file that is missing, damaged, outdated or unwritable is ignored, so it costs time and never changes an answer.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.version import __version__
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.writes import write_below

Arrays = dict[str, NDArray[Any]]

_TRAILER_BYTES = 20
# A store's folder may also hold a user's files, so only the names that some release has used are ever removed.
CACHE_FILE = re.compile(
    r"(?:checked|packs|latest|scores|orphans|files-[0-9a-f]{16}|metadata-(?:refcoco|ocid-ref))\.bin|.+\.[0-9a-f]{24}\.npz"
)


@dataclass(frozen=True)
class Cache:
    """The cache of one store. Without a store it is always empty."""

    store: Location | None = None
    writable: bool = True

    def get(self, name: str, key: object = None) -> bytes | None:
        """Return the data that this release saved under `name` with the same `key`, or None."""
        if self.store is None:
            return None
        try:
            saved = (self.store / f"cache/{name}").read()
        except Refusal:
            return None
        data, trailer = saved[:-_TRAILER_BYTES], saved[-_TRAILER_BYTES:]
        return data if trailer == _trailer(data, key) else None

    def put(self, name: str, data: bytes, key: object = None) -> None:
        """Save `data` under `name`, replacing what was there. The `repr` of `key` says what it was computed from."""
        if self.store and self.writable:
            with contextlib.suppress(Refusal):  # A failed write only costs the time to compute the data again.
                write_below(self.store, f"cache/{name}", data + _trailer(data, key))

    def arrays(self, sources: Sequence[File], derive: Callable[[], Arrays]) -> Arrays:
        """Return the arrays that `derive` computes from `sources`. It is called only if those files have changed."""
        path_hash = hashlib.sha256(ascii(str(sources[0])).encode()).hexdigest()[:24]
        name = f"{sources[0].stem}.{path_hash}.npz"
        key = [file.version for file in sources]
        if data := self.get(name, key):
            return dict(np.load(io.BytesIO(data)))
        arrays = derive()
        if self.store and self.writable:
            stream = io.BytesIO()
            np.savez(stream, allow_pickle=False, **arrays)
            self.put(name, stream.getvalue(), key)
        return arrays


def _trailer(data: bytes, key: object) -> bytes:
    """Return the bytes that end a cache file: a hash of this release and `key`, and a checksum of `data`."""
    return hashlib.sha256(ascii((__version__, key)).encode()).digest()[:16] + zlib.crc32(data).to_bytes(4)
