"""A checksum of a whole Parquet file, kept in the file's own footer.

Parquet's checksums cover the pages but not the footer, where a damaged name would look like a column that is absent.
"""

from __future__ import annotations

import zlib

_LABEL = "crc32 of this file: "
_DIGITS = 8
PLACEHOLDER = {"vlm-rescore": _LABEL + "0" * _DIGITS}
"""The footer metadata to write a file with. `fill_in` then replaces its zeros with the checksum."""


def fill_in(file: memoryview) -> bytes:
    """Return a file that was written with `PLACEHOLDER`, with its checksum filled in."""
    data = bytearray(file)
    offset = _offset(data)
    assert offset is not None
    data[offset : offset + _DIGITS] = _checksum(data, offset)
    return bytes(data)


def is_present(data: bytes) -> bool:
    """Return whether a file has a checksum, as every file has since format 4."""
    return _offset(data) is not None


def check(data: bytes) -> bool:
    """Raise a `ValueError` if a file does not match its checksum, and return whether it has one."""
    offset = _offset(data)
    if offset is not None and data[offset : offset + _DIGITS] != _checksum(data, offset):
        raise ValueError("it does not match its checksum")
    return offset is not None


def _checksum(data: bytes | bytearray, offset: int) -> bytes:
    """Return the CRC-32 of all of a file except the checksum itself, which is at `offset`."""
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[offset + _DIGITS :], zlib.crc32(view[:offset]))


def _offset(data: bytes | bytearray) -> int | None:
    """Return where the checksum is in the file, or None if it has none."""
    # A Parquet file ends with the length of its footer and the letters PAR1.
    footer_start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    label_start = data.rfind(_LABEL.encode(), max(0, footer_start))
    return None if label_start < 0 else label_start + len(_LABEL)
