"""The three ScreenSpot sets, whose ground truth ships with the package (see CREDIT)."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import resources

import polars as pl

from vlm_rescore.grounding.boxes import EDGES

SETS = ("screenspot", "screenspot_v2", "screenspot_pro")
_OTHER_WORDS_FOR_PARTS = ("pc", "macos", "powerpoint", "development")
"""Other words for the parts that the shipped table calls desktop, mac, ppt and Dev."""
_LONGEST_FILE_NAME = 300


def instruction_hash(instruction: str | None) -> int:
    """Return a hash of an instruction that ignores case and spacing. The package ships hashes, not the text."""
    return zlib.crc32(" ".join((instruction or "").casefold().split()).encode(errors="replace"))


@cache
def examples() -> pl.DataFrame:
    """Return the examples of all sets.

    The columns are number, split, image, key (see `image_keys`), instruction (its hash), subset, element, width, height
    and `EDGES` in pixels.
    """
    table = pl.read_parquet((resources.files(__package__) / "screenspot.parquet").read_bytes())
    table = table.with_columns(pl.col("width", "height", *EDGES).cast(pl.Float64), key=image_keys(table["image"]))
    return table.with_row_index("number")


@cache
def size(split: str) -> int:
    """Return the number of examples in a set."""
    return examples().filter(split=split).height


@cache
def _families() -> dict[str | int, str]:
    """Return `screenspot` or `screenspot_pro` for each image key and each instruction hash."""
    rows = examples().select("key", "instruction", pl.col("split").str.strip_suffix("_v2")).rows()
    return {name: family for *names, family in rows for name in names}


def family_of(images: Sequence[str | None], instructions: Sequence[str | None]) -> str | None:
    """Return `screenspot` (the first set or v2) or `screenspot_pro` if the images or instructions are that set's.

    The most common match decides. Rows that all have the same image, or the same instruction, do not count as evidence.
    """
    for names in ([_key(image or "") for image in images], list(map(instruction_hash, instructions))):
        if len(set(names)) > 1:
            [(family, _count)] = Counter(map(_families().get, names)).most_common(1)
            if family:
                return family
    return None


@cache
def part_words() -> frozenset[str]:
    """Return the words in the names of the sets' parts: their platforms, groups, applications and kinds of element."""
    table = examples()
    applications = table.filter(split="screenspot_pro")["image"].str.split("/").list.first()
    names = {*table["subset"], *table["element"], *applications, *_OTHER_WORDS_FOR_PARTS}
    return frozenset(word for name in names for word in re.findall("[a-z]+", name.lower()))


def set_named(text: str) -> str | None:
    """Return the last ScreenSpot set that `text` mentions, or None."""
    mentions = re.findall(r"screen[-_ ]?spot[-_ ]?(v2|pro(?![a-z]))?", text.lower())
    return "_".join(filter(None, ("screenspot", mentions[-1]))) if mentions else None


@cache
def _screenshots() -> pl.DataFrame:
    return examples().unique("key", keep="last").select("key", "width", "height", "subset")


def screenshots(images: pl.Series) -> pl.DataFrame:
    """Return the width, height and subset of each screenshot, or nulls."""
    keys = image_keys(images).to_frame("key")
    return keys.join(_screenshots(), on="key", how="left", maintain_order="left").drop("key")


def image_keys(images: pl.Series) -> pl.Series:
    """Return the part of each screenshot's name that is the same in every copy of the set."""
    return pl.Series([image and _key(image) for image in images.to_list()], dtype=pl.String)


@lru_cache(maxsize=8192)
def _key(image: str) -> str:
    """Return an image's name without its folders, extension, punctuation, and any prefix before "screenshot"."""
    name = re.sub(r"\.[a-z]+$", "", re.split(r"[/\\]", image[-_LONGEST_FILE_NAME:].lower())[-1])
    return re.sub(r"[\W_]", "", name[max(0, name.find("screenshot")) :])
