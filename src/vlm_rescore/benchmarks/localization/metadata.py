"""The harness's metadata files: building v2 from v1, and reading either as columns of truth."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vlm_rescore.analysis.metrics import codes
from vlm_rescore.errors import NotFound, Refusal, count, some
from vlm_rescore.grounding import figures as grounding
from vlm_rescore.grounding.boxes import Boxes, Indices
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.readings import Scenes
from vlm_rescore.storage.formats import decode_json, read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import concurrently

V1, V2 = "metadata-full.json", "metadata-full-v2.json"
Box = tuple[float, float, float, float]
_SUBSETS = {name.lower(): name for name in ("RefCOCO", "RefCOCO+", "RefCOCOg")} | {
    f"{level.lower()} clutter": f"OCIDRef-{level}" for level in ("Minimum", "Medium", "Maximum")
}
_Side = Annotated[int, msgspec.Meta(gt=0)]


class Entry(msgspec.Struct, gc=False):
    ref_expression: str
    img_path: str
    bbox: Box
    refer_dataset: str | None = None
    clutter_split: str | None = None
    image_width: _Side | None = None
    image_height: _Side | None = None
    bbox_xyxy: Box | None = None

    @property
    def subset(self) -> str | None:
        return _SUBSETS.get((self.clutter_split or self.refer_dataset or "").strip().lower())

    def complete(self, width: int, height: int) -> None:
        """Add what v2 has and this entry lacks. What it already has is exact, and stays."""
        width, height = self.image_width, self.image_height = self.image_width or width, self.image_height or height
        left, top, right, bottom = self.bbox
        # Python's round, which is correct for the decimal digits; NumPy's scales first and can land elsewhere.
        pixels = round(left * width, 2), round(top * height, 2), round(right * width, 2), round(bottom * height, 2)
        self.bbox_xyxy = self.bbox_xyxy or pixels


@dataclass(frozen=True)
class Truth:
    """A metadata file as columns, in its own order."""

    file: File
    ids: pl.Series
    expressions: pl.Series
    bbox: Boxes
    bbox_texts: pl.Series
    scenes: Scenes
    labels: pl.DataFrame
    """id, subset, cluster (the image) and aspect."""
    encoded: dict[Frame | None, pl.Series] = field(default_factory=dict)
    """The JSON that comes before each answer in `examples` and, for each frame, the JSON that comes after it."""

    def places(self, ids: pl.Series) -> pl.Series:
        """The row of each id, or null. Ids are 64-bit hashes, and stay text throughout."""
        hashes, (known, rows) = ids.hash().to_numpy(), self._by_hash
        order, places = hashes.argsort(), np.empty(len(ids), np.intp)
        # Searching for sorted values reads memory in order, which makes this several times faster than a hash table.
        places[order] = rows.take(known.searchsorted(hashes[order]), mode="clip")
        return pl.Series(places).set(self.ids.gather(places) != ids, None)

    @cached_property
    def _by_hash(self) -> tuple[NDArray[np.uint64], Indices]:
        hashes = self.ids.hash().to_numpy()
        return np.sort(hashes), hashes.argsort()


def missing(file: Location) -> Refusal:
    return Refusal("missing metadata", file, "there is no such file", "Check --dataset-root, which holds datasets/.")


def image_at(metadata: Location, img_path: str) -> Location:
    if img_path.startswith("/"):
        return Location(metadata.fs, metadata.prefix, img_path)
    return metadata.parent.parent.parent / img_path


def build_v2(v1: File) -> bytes:
    data = v1.read()
    whole = decode_json(data, dict[str, dict[str, Any]], v1)
    for key, entry in _with_sizes(decode_json(data, dict[str, Entry], v1), v1).items():
        whole[key] |= {
            "image_width": entry.image_width,
            "image_height": entry.image_height,
            "bbox_xyxy": entry.bbox_xyxy,
        }
    return msgspec.json.encode(whole)


def _with_sizes(entries: dict[str, Entry], v1: File) -> dict[str, Entry]:
    paths = list({entry.img_path: None for entry in entries.values() if not (entry.image_width and entry.image_height)})
    sizes = dict(zip(paths, concurrently(lambda path: _image_size(image_at(v1, path)), paths), strict=True))
    if bad := [str(image_at(v1, path)) for path, size in sizes.items() if size is None]:
        detail = f"{count(len(bad), 'image')} that it names cannot be found or decoded: {some(bad)}"
        raise Refusal("missing image", v1, detail, "Restore the images under the dataset root; their sizes are needed.")
    for entry in entries.values():
        entry.complete(*sizes.get(entry.img_path) or (0, 0))
    return entries


def _image_size(at: Location) -> tuple[int, int] | None:
    """From the header, with no EXIF rotation, as the harness loads it."""
    from PIL import Image, UnidentifiedImageError

    def read() -> tuple[int, int] | None:
        with at.fs.open(at.path, "rb", block_size=2**16) as stream:
            try:
                return Image.open(stream).size
            except UnidentifiedImageError:
                return None

    try:
        return at.attempt("read", read)
    except NotFound:
        return None


@lru_cache(maxsize=2)
def full_entries(v1: File | None, v2: File | None) -> dict[str, Entry]:
    """The v2 entries: those of the file, once checked against v1, or else built in memory."""
    if v2 is None:
        assert v1 is not None
        return _with_sizes(read_json(v1, dict[str, Entry]), v1)
    entries = read_json(v2, dict[str, Entry])
    faults = {
        "entries lack an image size or bbox_xyxy": [
            key for key, entry in entries.items() if not (entry.image_width and entry.image_height and entry.bbox_xyxy)
        ]
    }
    if v1 is not None:
        originals = read_json(v1, dict[str, Entry])
        pairs = [(key, entry, entries[key]) for key, entry in originals.items() if key in entries]
        faults |= {
            f"ids of {v1.name} are absent": [key for key in originals if key not in entries],
            f"ids are not in {v1.name}": [key for key in entries if key not in originals],
            f"entries have another bbox than in {v1.name}": [key for key, a, b in pairs if a.bbox != b.bbox],
            f"entries have another img_path than in {v1.name}": [
                key for key, a, b in pairs if a.img_path != b.img_path
            ],
        }
    if found := [f"{len(keys):,} {fault} ({some(keys)})" for fault, keys in faults.items() if keys]:
        remedy = "It may be the harness's live index, so it is never replaced. Move it away to have it rebuilt."
        raise Refusal("v2 metadata does not fit v1", v2, "; ".join(found), remedy)
    return entries


@lru_cache(maxsize=8)
def load_truth(v1: File | None, v2: File | None, slim: File | None) -> Truth:
    entries, file = full_entries(v1, v2), slim or v1 or v2
    assert file is not None
    if slim:
        entries = _slim_entries(slim, entries)
    rows = list(entries.values())
    subsets = pl.Series([entry.subset for entry in rows], dtype=pl.String)
    if not rows or subsets.has_nulls():
        odd = [key for key, entry in entries.items() if not entry.subset]
        detail = f"the refer_dataset or clutter_split of {some(odd)} is none that we know" if odd else "it is empty"
        raise Refusal("unexpected content", file, detail, "Restore the harness's metadata file.")
    images = pl.Series([entry.img_path for entry in rows])
    sizes = _columns([(entry.image_width, entry.image_height) for entry in rows])
    labels = {
        "id": pl.Series(list(entries)),
        "subset": _enum(subsets),
        "cluster": _enum(images),
        "aspect": grounding.aspects(sizes),
    }
    return Truth(
        file=file,
        ids=labels["id"],
        expressions=pl.Series([entry.ref_expression for entry in rows]),
        bbox=_columns([entry.bbox for entry in rows]),
        bbox_texts=pl.Series(msgspec.json.Encoder().encode_lines([entry.bbox for entry in rows]).decode().split()),
        scenes=Scenes(_columns([entry.bbox_xyxy for entry in rows]), sizes, codes(labels["cluster"])[1]),
        labels=pl.DataFrame(labels),
    )


def _slim_entries(slim: File, full: dict[str, Entry]) -> dict[str, Entry]:
    entries = read_json(slim, dict[str, Entry])
    by_image = {entry.img_path: entry for entry in full.values()}
    for key, entry in entries.items():
        if not (sized := by_image.get(entry.img_path)):
            detail = f"its image {entry.img_path} is not in {V1}"
            raise Refusal("slim metadata does not fit", slim, detail, "Restore the slim file made with this metadata.")
        if (twin := full.get(key)) and (twin.img_path, twin.bbox) == (entry.img_path, entry.bbox):
            entry.bbox_xyxy = entry.bbox_xyxy or twin.bbox_xyxy
        entry.complete(sized.image_width or 0, sized.image_height or 0)
    return entries


def _columns(rows: list[Any]) -> Boxes:
    return np.fromiter(chain.from_iterable(rows), float).reshape(len(rows), -1).T.copy()


def _enum(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.Enum(labels.unique().sort()))
