"""Arrays that are slow to derive from a large file, kept in the store's `cache/` for every later result."""

from __future__ import annotations

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlm_rescore import __version__
from vlm_rescore.errors import Refusal
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.writes import make_folder, write

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ArrayCache:
    folder: Location | None = None
    """None where nothing may be written."""

    def get(self, sources: Sequence[File], derive: Callable[[], Arrays]) -> Arrays:
        if self.folder is None:
            return derive()
        key = hashlib.sha256(repr((__version__, *sources)).encode()).hexdigest()[:24]
        at = self.folder / f"{sources[0].stem}.{key}.npz"
        # A cache that is missing, damaged or unwritable costs time and nothing else.
        with contextlib.suppress(Refusal, zipfile.BadZipFile, ValueError, EOFError):
            return dict(np.load(io.BytesIO(at.file().read())))
        arrays, stream = derive(), io.BytesIO()
        np.savez(stream, allow_pickle=False, **arrays)
        with contextlib.suppress(Refusal):
            make_folder(self.folder)
            write(at, stream.getvalue())
        return arrays
