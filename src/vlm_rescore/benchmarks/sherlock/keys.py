"""Parse Sherlock's answer keys into index arrays. A key is up to 400 MB of JSON, so the arrays are cached."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.cache import Arrays, Cache
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

MAX_CANDIDATES = 10
_KEY_FILE = re.compile(r"([a-z]+)_(comparison|localization|retrieval_\d+)_(?:answer_key|instance_ids)\.json")


class _Pair(msgspec.Struct, array_like=True, gc=False):
    """An entry of a retrieval key."""

    image: str
    text: str


class _Box(msgspec.Struct, gc=False):
    """An entry of a localization key: an inference paired with a ground truth box or an automatic proposal."""

    type: Literal["gt", "auto"]
    image: str
    inst_id: str
    bbox_idx: int
    correct: bool = False
    IoU: float = 0.0


class _Candidate(msgspec.Struct):
    """An inference of the comparison task, with two annotators' ratings."""

    source_iid: str
    annot1: float
    annot2: float


class _Item(msgspec.Struct):
    """An image region of the comparison task, with its candidate inferences."""

    Input_iid: str
    candidates: Annotated[list[_Candidate], msgspec.Meta(max_length=MAX_CANDIDATES)]


class _Test(msgspec.Struct):
    """The item and the candidate that a test id stands for."""

    Input_iid: str
    candidate: str


class _Comparison(msgspec.Struct):
    """A comparison key."""

    test_id_map: dict[str, _Test]
    annotations: list[_Item]


def files_by_split(place: Location, tree: Tree) -> dict[str, list[File]]:
    """Return each split's answer keys and instance ids, from the file or folder `place` and its subfolders."""
    if named := place.as_file():
        files = [named]
    else:
        folders = [place, *(place / name for name in tree[place].folders)]
        files = [file for folder in folders for file in tree[folder].files.values()]
    splits: dict[str, list[File]] = {}
    for file in files:
        if match := _KEY_FILE.fullmatch(file.name):
            splits.setdefault(match[1], []).append(file)
    return splits


def split_named(path: str) -> str | None:
    """Return `val` or `test` if the path names one of those sets, and otherwise None."""
    return next(reversed(re.findall(r"(val|test)(?:idation)?_set_", path)), None)


def load_key(task: str, key: File, ids: File, cache: Cache) -> Arrays:
    """Return the answer key of a task, such as `comparison` or `retrieval_3`, as arrays, which are cached.

    `ids` lists the instance ids in the order of a predictions file's scores. The arrays named `*position` are indices
    into that order, and `length` is the number of ids.
    """
    parsers = {"retrieval": _parse_retrieval, "localization": _parse_localization, "comparison": _parse_comparison}
    parse = parsers[task.partition("_")[0]]

    def derive() -> Arrays:
        order = pl.Series(read_json(ids, list[str]), dtype=pl.String)
        return parse(key, order) | {"length": np.array(len(order))}

    return cache.arrays([key, ids], derive)


def _key_refusal(key: File, detail: str) -> Refusal:
    """Return the refusal for an answer key that is inconsistent."""
    return Refusal(Cause.FAULTY_ANSWER_KEY, key, detail, "Restore the leaderboard's answer key and instance ids.")


def _entries_with_positions(key: File, order: pl.Series, entries: dict[str, Any], *fields: str) -> pl.DataFrame:
    """Return an answer key's entries as a table, with each id's position in `order`, the ids of the saved scores."""
    rows = list(entries.values())
    table = pl.DataFrame({"id": list(entries)} | {name: [getattr(row, name) for row in rows] for name in fields})
    if not rows or len(rows) != len(order):
        raise _key_refusal(key, f"it has {len(rows):,} ids, but the instance_ids file has {len(order):,}")
    table = table.join(order.to_frame("id").with_row_index("position"), on="id", maintain_order="left")
    if table["id"].n_unique() != len(rows):
        raise _key_refusal(key, "its ids are not those of the instance_ids file")
    return table


def _string_array(column: pl.Series) -> Any:
    return np.array(column.to_list(), dtype=str)


def _parse_retrieval(key: File, order: pl.Series) -> Arrays:
    """Return the instances, and the matrix of score positions with a row for each image and a column for each text."""
    table = _entries_with_positions(key, order, read_json(key, dict[str, _Pair]), "image", "text")
    instances = table["image"].unique().sort()
    # An image and its correct text share an id. Each id becomes its index in `instances`, or null if no image has it.
    cells = table.select(pl.col("image", "text").cast(pl.Enum(instances), strict=False).to_physical())
    position = np.full((len(instances), len(instances)), -1, dtype=np.int32)
    if not cells["text"].has_nulls():
        position[cells["image"].to_numpy(), cells["text"].to_numpy()] = table["position"].to_numpy()
    if position.size != table.height or position.min() < 0:
        raise _key_refusal(key, "it does not pair every image with every text exactly once")
    return {"instances": _string_array(instances), "position": position}


def _parse_localization(key: File, order: pl.Series) -> Arrays:
    """Return a localization key's ground truth boxes (`gt_*`) and automatic proposals (`auto_*`) as flat arrays.

    The task is to match each inference, a sentence about an image, to a box. In the arrays, `*_image` is an index into
    `images`, and `*_position` is the index of a score in a predictions file.
    """
    # A row pairs an inference (`inst_id`) with a box (`bbox_idx`) of its `image`. `type` says which kind of box it is.
    pairs = _entries_with_positions(key, order, read_json(key, dict[str, _Box]), *_Box.__struct_fields__)

    # The ground truth pairs of each image must form a full grid of inferences by boxes.
    gt_pairs = pairs.filter(type="gt").sort("image", "inst_id", "bbox_idx")
    grid_sizes = gt_pairs.group_by("image", maintain_order=True).agg(
        inferences=pl.col("inst_id").n_unique(), boxes=pl.col("bbox_idx").n_unique(), pairs=pl.len()
    )
    if (grid_sizes["inferences"] * grid_sizes["boxes"] != grid_sizes["pairs"]).any():
        raise _key_refusal(key, "it does not pair each inference with each ground truth box of its image")

    auto_pairs = pairs.filter(type="auto").sort("image", "inst_id", maintain_order=True)
    proposals_per_inference = auto_pairs.group_by("image", "inst_id", maintain_order=True).len()
    images = pairs["image"].unique().sort()
    return {
        "images": _string_array(images),
        # One entry for each image's grid:
        "gt_image": images.search_sorted(grid_sizes["image"]).to_numpy(),
        "gt_shape": grid_sizes.select("inferences", "boxes").to_numpy(),
        # One entry for each pair of an inference and a ground truth box:
        "gt_position": gt_pairs["position"].to_numpy(),
        "gt_correct": gt_pairs["correct"].to_numpy(),
        # One entry for each inference:
        "auto_image": images.search_sorted(proposals_per_inference["image"]).to_numpy(),
        "auto_boxes": proposals_per_inference["len"].to_numpy().astype(np.intp),
        # One entry for each pair of an inference and a proposal:
        "auto_position": auto_pairs["position"].to_numpy(),
        "auto_hit": (auto_pairs["IoU"] > 0.5).to_numpy(),
    }


def _parse_comparison(key: File, order: pl.Series) -> Arrays:
    """Return the image regions, with the index of each candidate's saved score and its two annotators' ratings.

    A region with fewer than `MAX_CANDIDATES` candidates is padded with the index -1 and ratings of NaN.
    """
    parsed = read_json(key, _Comparison)
    table = _entries_with_positions(key, order, parsed.test_id_map, "Input_iid", "candidate")
    position_of = {
        (item, source): at for item, source, at in table.select("Input_iid", "candidate", "position").iter_rows()
    }
    position = np.full((len(parsed.annotations), MAX_CANDIDATES), -1)
    labels = np.full((2, *position.shape), np.nan)
    for row, item in enumerate(parsed.annotations):
        for column, candidate in enumerate(item.candidates):
            if (item.Input_iid, candidate.source_iid) not in position_of:
                raise _key_refusal(key, f"candidate {candidate.source_iid} of {item.Input_iid} has no test id")
            position[row, column] = position_of[item.Input_iid, candidate.source_iid]
            labels[:, row, column] = candidate.annot1, candidate.annot2
    return {"items": np.array([item.Input_iid for item in parsed.annotations]), "position": position, "labels": labels}
