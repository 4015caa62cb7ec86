"""Building and checking `metadata-full-v2.json`.

A file that we wrote is rebuilt when v1 or the images change. Anyone else's is checked against them, and never replaced.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import Any

import msgspec

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets.images import ImageSizes
from vlm_rescore.datasets.metadata import V1, Entry, missing, read_image_sizes, require_sizes
from vlm_rescore.runs.results import Metadata, NewFile
from vlm_rescore.storage import migration
from vlm_rescore.storage.formats import decode_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import list_folder

_CHECKSUM_KEY = "vlm_rescore_checksum"
"""The key of the checksum that marks a file as ours and unedited.

It goes inside the last entry, because the harness takes every top-level key for an example.
"""
_CHECKSUM_AT_END = re.compile(rb',"%b":"[0-9a-f]{16}"\}\}\Z' % _CHECKSUM_KEY.encode())


def bring_up_to_date(place: Location, suffix: str) -> Metadata:
    """Check the v2 metadata in `place`. Return a digest of the image sizes, the files used, and any v2 file to write.

    v1 is the harness's metadata file. v2 is a copy of it with image sizes and boxes in pixels added.

    - If v2 is missing, it is built from v1.
    - If we wrote v2, as its checksum shows, it is rebuilt when it is outdated.
    - If someone else wrote v2, or v1 is missing, v2 is checked and its entries are left as they are.
    """
    v2_location, folder = place / f"metadata-full-{suffix}.json", list_folder(place)
    v1, v2 = folder.input(V1), folder.input(v2_location.name)
    source = v1 or v2
    if source is None:
        raise missing(place / V1)
    source_bytes = source.read()
    entries = decode_json(source_bytes, dict[str, Entry], source)
    # A size that v1 states is trusted. Without v1, every image is read, to check the sizes in v2.
    entries_to_measure = (entry for entry in entries.values() if not (v1 and entry.size))
    images = read_image_sizes(entries_to_measure, source)
    files_used = {place / V1: v1, v2_location: v2, **images.files}
    if v2 is None:
        content = _with_checksum(_build(source_bytes, entries, images, source))
        return Metadata(images.digest, files_used, NewFile(v2_location, content, replaces=False))

    saved = v2.read()
    saved_entries = decode_json(saved, dict[str, Entry], v2)
    our_content = _without_checksum(saved) if v1 else None
    may_rebuild = our_content is not None  # That takes both a v1 and a valid checksum of ours in v2.
    if not may_rebuild:
        _check(saved_entries, entries, images, v2)
    _add_recorded_sizes(images, saved_entries)
    if v1 is None:
        return Metadata(images.digest, files_used)

    rebuilt = _build(source_bytes, entries, images, v1)
    is_outdated = may_rebuild and our_content != rebuilt
    # A file with just the bytes that we would write is ours too, and gets its checksum. It is usable as it is, so that
    # write is optional.
    lacks_only_checksum = saved == rebuilt
    if is_outdated or lacks_only_checksum:
        new_file = NewFile(v2_location, _with_checksum(rebuilt), replaces=True)
        return Metadata(images.digest, files_used, new_file, optional=lacks_only_checksum)
    return Metadata(images.digest, files_used)


def _add_recorded_sizes(images: ImageSizes, v2_entries: dict[str, Entry]) -> None:
    """Give each image that was not measured the size that v2 records. Images are often purged from scratch storage."""
    for entry in v2_entries.values():
        if entry.size:
            images.sizes.setdefault(entry.img_path, entry.size)


def _build(original: bytes, entries: dict[str, Entry], images: ImageSizes, v1: File) -> bytes:
    """Return the content of v2: the entries of v1, each with its image's size and its box in pixels."""
    whole = decode_json(original, dict[str, dict[str, Any]], v1)
    for key, entry in require_sizes(entries, images, v1).items():
        whole[key].update(image_width=entry.image_width, image_height=entry.image_height, bbox_xyxy=entry.bbox_xyxy)
    return msgspec.json.encode(whole)


def _with_checksum(body: bytes) -> bytes:
    """Return a JSON object with its checksum added to its last entry, just before the two closing braces."""
    if body == b"{}":
        return body
    checksum = hashlib.sha256(body).hexdigest()[:16]
    return body.removesuffix(b"}}") + f',"{_CHECKSUM_KEY}":"{checksum}"}}}}'.encode()


def _without_checksum(saved: bytes) -> bytes | None:
    """Return a file's content without its checksum if we wrote it and nobody has edited it, and otherwise None."""
    tail_start = max(0, len(saved) - 100)  # The checksum and its key fit in the last 100 bytes.
    checksum_at_end = _CHECKSUM_AT_END.search(saved, tail_start)
    # The match includes the braces that close the last entry and the file, so they are put back.
    body = saved[: checksum_at_end.start()] + b"}}" if checksum_at_end else saved.rstrip()
    # Version 0.2 wrote its checksum as trailing whitespace.
    return body if saved in (_with_checksum(body), migration.metadata_as_signed_by_0_2(body)) else None


def _check(saved: dict[str, Entry], originals: dict[str, Entry], images: ImageSizes, v2: File) -> None:
    """Refuse a v2 file that is incomplete, or that disagrees with v1 or with the images."""

    def where(is_faulty: Callable[[Entry], bool]) -> list[str]:
        return [key for key, entry in saved.items() if is_faulty(entry)]

    faults = {
        "entries lack an image size or bbox_xyxy": where(lambda entry: not (entry.size and entry.bbox_xyxy)),
        f"ids of {V1} are absent": [key for key in originals if key not in saved],
        f"ids are not in {V1}": [key for key in saved if key not in originals],
    }
    in_both = [key for key in originals if key in saved]
    for name in ("bbox", "img_path", "ref_expression", "subset", "size"):
        faults[f"entries have a different {name} in {V1}"] = [
            key for key in in_both if getattr(originals[key], name) not in (None, getattr(saved[key], name))
        ]
    faults["entries have a size that differs from that of their image"] = where(
        lambda entry: images.sizes.get(entry.img_path, entry.size) != entry.size
    )
    faults["entries have a bbox_xyxy that disagrees with their bbox"] = where(_boxes_disagree)
    if found := [f"{len(keys):,} {fault} ({abbreviate(keys)})" for fault, keys in faults.items() if keys]:
        remedy = "The harness may be using it, so it is never replaced. Move it away to have it rebuilt."
        raise Refusal(Cause.V2_METADATA_MISMATCH, v2, "; ".join(found), remedy)


def _boxes_disagree(entry: Entry) -> bool:
    """Return whether an entry's `bbox` and `bbox_xyxy` differ by more than their rounding explains."""
    if not (entry.size and entry.bbox_xyxy):
        return False
    width, height = entry.size
    edges = zip(entry.bbox, entry.bbox_xyxy, (width, height, width, height), strict=True)
    # The tolerance is that of a fraction rounded to two decimals, plus one pixel.
    return any(abs(fraction * side - pixels) > 0.005 * side + 1 for fraction, pixels, side in edges)
