"""Reads `.npy` files of numbers, without unpickling anything."""

from __future__ import annotations

import io
import math
import tokenize
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.formats import RESTORE_REMEDY
from vlm_rescore.storage.location import File


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype[Any]
    data_offset: int


def decode_npy(data: bytes, source: object) -> NDArray[Any]:
    """Return a numeric `.npy` file as a view of `data`. `source` names the data in a refusal.

    Nothing is copied or allocated, so a header that claims a huge shape does no harm.
    """
    shape, is_fortran_order, dtype, data_offset = _parse_header(data, source)
    expected = math.prod(shape) * dtype.itemsize
    if expected != len(data) - data_offset or min(shape, default=0) < 0:
        detail = f"its shape {shape} needs {expected:,} bytes of data, but it has {len(data) - data_offset:,}"
        raise Refusal(Cause.TRUNCATED_NPY, source, detail, RESTORE_REMEDY)
    return np.frombuffer(data, dtype, offset=data_offset).reshape(shape, order="F" if is_fortran_order else "C")


def npy_shape(file: File) -> tuple[int, ...]:
    """Return the shape of the array in a `.npy` file, reading only its header."""
    return _parse_header(file.head(4096), file).shape


def _parse_header(data: bytes, source: object) -> _Header:
    """Parse the header of a `.npy` file, and refuse a file that holds anything but numbers."""
    # The first 16 KiB are enough, since NumPy refuses a header of more than 10,000 bytes.
    stream, remedy = io.BytesIO(data[:16384]), "Save a plain array of numbers with numpy.save."
    try:
        major, _ = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(stream)
    except (ValueError, SyntaxError, tokenize.TokenError):
        raise Refusal(
            Cause.NOT_AN_ARRAY, source, "it has no valid .npy header, so it may be a pickle", remedy
        ) from None
    if dtype.hasobject:
        raise Refusal(Cause.PICKLED_ARRAY, source, "it holds pickled objects, which could run code", remedy)
    if dtype.kind not in "fiu":
        raise Refusal(Cause.NOT_AN_ARRAY, source, f"it holds values of type {dtype}, not numbers", remedy)
    return _Header(shape, is_fortran_order, dtype, stream.tell())
