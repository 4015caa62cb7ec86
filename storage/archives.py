"""Reads zip files in memory, and refuses those that are unsafe or expand too far."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.formats import RESTORE_REMEDY
from vlm_rescore.storage.location import File

_MAX_MEMBER_BYTES = 2**30
MAX_UNZIPPED_BYTES = 32 * 2**30
MAX_ZIP_RATIO = 200


def expansion_limit(file: File) -> int:
    """Return the most bytes that a compressed file may expand to, which guards against zip bombs."""
    return min(MAX_UNZIPPED_BYTES, max(file.size * MAX_ZIP_RATIO, 256 * 2**20))


class Archive:
    """A zip file whose members are read in memory and never extracted. It is checked before any is read."""

    def __init__(self, file: File, zipped: zipfile.ZipFile) -> None:
        self._file, self._zipped = file, zipped
        self.members = {
            info.filename.replace("\\", "/"): info
            for info in zipped.infolist()
            # Finder adds these to every zip that it makes.
            if not info.is_dir() and not info.filename.startswith("__MACOSX/") and ".DS_Store" not in info.filename
        }
        self._refuse_if_unsafe()

    def _refuse_if_unsafe(self) -> None:
        """Refuse an archive that has a path leading out of it, has a name twice, or expands too far."""
        file, zipped = self._file, self._zipped
        if file.name.endswith(".xlsx"):
            remedy = "Save the workbook again, or save it as a .tsv file."
        else:
            remedy = "Zip the folder again from its parent folder, with nothing else in the archive."
        names = [name.replace("\\", "/") for name in zipped.namelist()]
        for name in names:
            if name.startswith("/") or ".." in name.split("/"):
                raise Refusal(Cause.UNSAFE_ZIP, file, f"the path {name!r} leads out of the archive", remedy)
        if len(set(names)) < len(names):
            raise Refusal(Cause.UNSAFE_ZIP, file, "it has two files with the same name", remedy)
        sizes = [info.file_size for info in self.members.values()]
        limit = expansion_limit(file)
        if sum(sizes) > limit or max(sizes, default=0) > _MAX_MEMBER_BYTES:
            detail = f"it expands to {sum(sizes):,} bytes, and the limits are {limit:,} in total and 1 GiB per file"
            raise Refusal(Cause.ZIP_EXPANDS_TOO_FAR, file, detail, remedy)

    def read(self, name: str) -> bytes:
        """Return the content of one member, and refuse if it is damaged."""
        try:
            with self._zipped.open(self.members[name]) as member:
                return member.read(self.members[name].file_size)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
            raise Refusal(Cause.DAMAGED_ZIP, f"{self._file}/{name}", str(error), RESTORE_REMEDY) from None


class _RetryingStream(io.RawIOBase):
    """A stream that retries failed reads and raises them as storage failures.

    Without it, zipfile would report an error of the storage as a damaged zip.
    """

    def __init__(self, file: File, stream: IO[bytes]) -> None:
        self._file, self._stream = file, stream

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        """Read up to `size` bytes. Each retry seeks back first, since a failed read may have moved the position."""
        position = self._stream.tell()

        def seek_and_read() -> bytes:
            self._stream.seek(position)
            return self._stream.read(size)

        return self._file.retrying("read", seek_and_read)


@contextmanager
def open_zip(file: File) -> Iterator[Archive]:
    """Open a zip file for reading, and refuse if it is damaged or unsafe."""
    with file.retrying("read", lambda: file.fs.open(file.path, "rb")) as stream:
        try:
            zipped = zipfile.ZipFile(_RetryingStream(file, stream))
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
            raise Refusal(Cause.DAMAGED_ZIP, file, str(error), RESTORE_REMEDY) from None
        yield Archive(file, zipped)
