"""Merging a result's rank files, and lining its rows up with the metadata's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.errors import Refusal, count, some
from vlm_rescore.scoring.answers import Answers
from vlm_rescore.scoring.benchmarks.base import Result
from vlm_rescore.scoring.benchmarks.localization.metadata import V1, V2, Box, Truth, load_truth
from vlm_rescore.scoring.boxes import Indices
from vlm_rescore.scoring.readings import Reading
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import Location

FOREIGN_IDS = "ids are not the metadata's"
USE_ITS_METADATA = (
    "RefCOCO ids are salted hashes that change whenever the metadata is built again. "
    "Use the --dataset-root that this run was evaluated with."
)
_FINISH = "If the evaluation is still running, the next run will pick it up. Otherwise evaluate again."


class _Row(msgspec.Struct, gc=False):
    ref_exp: str
    model_output: str | None
    ground_truth_bbox: Box


@dataclass(frozen=True)
class Predictions:
    """A complete result, in the order of its truth."""

    folder: Location
    dataset: str
    truth: Truth
    reading: Reading
    answers: Answers
    keys: list[str]
    """The result's own ids."""
    interchangeable: Sequence[list[int]]
    """Groups of rows that were matched by content and could belong to any of several subsets."""
    warnings: Sequence[str]


def load_predictions(result: Result) -> Predictions:
    merged, warnings = _merge(result)
    truth = _truth_for(result, merged)
    rows, keys = list(merged.values()), truth.ids
    interchangeable: list[list[int]] = []
    try:
        places = np.fromiter(map(truth.position.__getitem__, merged), np.intp, len(merged))
    except KeyError:
        order, interchangeable = _match_by_content(result.folder, merged, truth)
        keys = pl.Series(list(merged)).gather(order).to_list()
        warnings.append(f"its ids are not those of {truth.file.name}, so rows were matched by expression and box")
    else:
        if len(merged) < len(keys):
            absent = [key for key in keys if key not in merged]
            files = count(len(result.predictions), "rank file")
            detail = (
                f"{len(absent):,} of the {len(keys):,} ids of {truth.file.name} are not in its {files}: {some(absent)}"
            )
            raise Refusal("missing ids", result.folder, detail, _FINISH)
        _check_same_examples(result.folder, rows, places, truth)
        order = np.empty_like(places)
        order[places] = np.arange(len(places))
    texts = pl.Series([row.model_output for row in rows], dtype=pl.String).gather(order)
    slim = truth.file.name not in (V1, V2)
    dataset = (
        result.dataset.partition("-slim")[0] + truth.file.stem.removeprefix("metadata") if slim else result.dataset
    )
    return Predictions(result.folder, dataset, truth, result.reading, Answers(texts), keys, interchangeable, warnings)


def _merge(result: Result) -> tuple[dict[str, _Row], list[str]]:
    if not result.predictions:
        raise Refusal(
            "no rank files", result.folder, "it has no results+rank-<n>.json", "Restore them, or evaluate again."
        )
    merged: dict[str, _Row] = {}
    conflicts: set[str] = set()
    for file in result.predictions:
        shard = read_json(file, dict[str, _Row])
        conflicts.update(key for key in merged.keys() & shard.keys() if merged[key] != shard[key])
        merged.update(shard)
    what = f"{count(len(conflicts), 'id')} with different answers in different rank files ({some(sorted(conflicts))})"
    # The sampler evens out the ranks by repeating fewer examples than there are ranks. More is something else.
    if len(conflicts) >= len(result.predictions):
        remedy = "Rank files of an earlier evaluation with more GPUs are probably left here. Move them away."
        raise Refusal("conflicting ids", result.folder, f"it has {what}", remedy)
    return merged, [f"it has {what}; the file that sorts last was used"] if conflicts else []


def _truth_for(result: Result, merged: dict[str, _Row]) -> Truth:
    files = {file.name: file for file in result.truth}
    v1, v2 = files.pop(V1, None), files.pop(V2, None)
    if not files:
        return load_truth(v1, v2, None)

    def agreement(truth: Truth) -> tuple[int, int]:
        return len(truth.position.keys() & merged.keys()), -abs(len(truth.ids) - len(merged))

    return max((load_truth(v1, v2, slim) for slim in files.values()), key=agreement)


def _check_same_examples(folder: Location, rows: list[_Row], places: Indices, truth: Truth) -> None:
    boxes = np.fromiter(chain.from_iterable([row.ground_truth_bbox for row in rows]), float, 4 * len(rows))
    differences = {
        "ref_exp": (pl.Series([row.ref_exp for row in rows]) != truth.expressions.gather(places)).to_numpy(),
        # The margin lets through a box that went through 32-bit floats on its way to the file.
        "ground_truth_bbox": (np.abs(boxes.reshape(-1, 4).T - truth.bbox.take(places, axis=1)) > 1e-6).any(axis=0),
    }
    for key, differs in differences.items():
        if differs.any():
            ids = [truth.ids[place] for place in places[differs]]
            detail = f"{key} is not what {truth.file} says for {count(len(ids), 'id')}: {some(ids)}"
            raise Refusal(
                "examples are not the metadata's", folder, detail, "Use the --dataset-root of this evaluation."
            )


def _match_by_content(folder: Location, merged: dict[str, _Row], truth: Truth) -> tuple[Indices, list[list[int]]]:
    """For each row of the truth, a row of the result with its expression and two-decimal box."""

    def grouped(expressions: Sequence[str], boxes: Sequence[Sequence[float]]) -> dict[tuple[object, ...], list[int]]:
        groups = defaultdict(list)
        for row, (expression, box) in enumerate(zip(expressions, boxes, strict=True)):
            groups[expression, *(round(edge, 2) for edge in box)].append(row)
        return groups

    def refusal(why: str) -> Refusal:
        foreign = [key for key in merged if key not in truth.position]
        detail = f"{len(foreign):,} of its {len(merged):,} ids are not in {truth.file} ({some(foreign)}), and {why}"
        return Refusal(FOREIGN_IDS, folder, detail, USE_ITS_METADATA)

    theirs = grouped([row.ref_exp for row in merged.values()], [row.ground_truth_bbox for row in merged.values()])
    ours = grouped(truth.expressions.to_list(), truth.bbox.T.tolist())
    if unmatched := [key[0] for key in ours | theirs if len(ours.get(key, ())) != len(theirs.get(key, ()))]:
        raise refusal(f"by expression and box it has other rows than those {len(truth.ids):,} ({some(unmatched)})")
    order, subsets, interchangeable = np.empty(len(merged), np.intp), truth.labels["subset"].to_list(), []
    scenes = np.concatenate([truth.scenes.sizes, truth.scenes.pixels]).T.tolist()
    for key, rows in ours.items():
        if any(scenes[row] != scenes[rows[0]] for row in rows):
            raise refusal(f"the expression {key[0]!r} with its box does not settle the image size and exact box")
        if any(subsets[row] != subsets[rows[0]] for row in rows):
            interchangeable.append(rows)
        order[rows] = theirs[key]
    return order, interchangeable
