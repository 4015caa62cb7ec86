"""Decodes JSON as harnesses write it, and refuses what cannot be decoded with a message that names the file."""

from __future__ import annotations

import json
from typing import TypeVar

import msgspec

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import STILL_WRITTEN, Refusal
from vlm_rescore.storage.location import File

T = TypeVar("T")

MAX_SETTINGS_BYTES = 4 * 2**20
RESTORE_REMEDY = f"{STILL_WRITTEN} Otherwise restore it or produce it again."


def decode_json(data: bytes, shape: type[T], source: object) -> T:
    """Decode JSON as the type `shape`. `source` names the data in a refusal.

    Numbers may be written as strings, and Python's NaN and Infinity are read as null.
    """
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            # Harnesses write with Python's json, whose dialect is wider than the standard that msgspec keeps to.
            standard = json.dumps(json.loads(data, parse_constant=lambda _: None), ensure_ascii=False)
            return msgspec.json.decode(standard.encode(errors="replace"), type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(
            Cause.UNEXPECTED_CONTENT, source, str(error), "Correct the file so that it has the documented format."
        ) from None
    except RecursionError:
        raise Refusal(
            Cause.NESTED_TOO_DEEPLY,
            source,
            "its JSON is nested hundreds of levels deep",
            "Check that this is the right file.",
        ) from None
    except ValueError as error:
        raise Refusal(Cause.MALFORMED_JSON, source, str(error), RESTORE_REMEDY) from None


def read_json(file: File, shape: type[T]) -> T:
    """Read a JSON file as the type `shape`."""
    return decode_json(file.read(), shape, file)


def read_json_lines(file: File, row: type[T]) -> list[T]:
    """Read a JSON Lines file, each of whose lines has the type `row`."""
    return decode_json_lines(file.read(), row, file)


def decode_json_lines(data: bytes, row: type[T], source: object) -> list[T]:
    """Decode JSON Lines, each of whose lines has the type `row`. `source` names the data in a refusal."""
    try:
        return msgspec.json.Decoder(row, strict=False).decode_lines(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # Decoding line by line is slower, but it accepts Python's dialect and names the line that is wrong.
        lines = enumerate(data.splitlines(), 1)
        return [decode_json(line, row, f"{source}, line {number}") for number, line in lines if line.strip()]
