"""Step 4 of reading a dump: turn the fields that describe its examples into a table, and attach the ground truth."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.datasets import splits
from vlm_rescore.datasets.box_formats import BoxFormat
from vlm_rescore.datasets.example_rows import ExampleRows, labels_table
from vlm_rescore.datasets.example_sets import digest_of, prepare_once
from vlm_rescore.datasets.ground_truth import GroundTruth
from vlm_rescore.datasets.listed_targets import read_lists
from vlm_rescore.datasets.true_shapes import TrueShapes, read_shapes
from vlm_rescore.datasets.truth_matching import find_ground_truth, sources_of_truth
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.harnesses.dumps import field_names
from vlm_rescore.harnesses.dumps.rows import ANSWER_ROLES, DumpRows
from vlm_rescore.harnesses.dumps.undecoded import digest_of_column
from vlm_rescore.runs.dump_schema import DumpField, DumpSchema
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.user_tables.table import LIST_NAME
from vlm_rescore.storage.user_tables.text_columns import as_numbers, as_text

_PROMPT = r"(?s)^.*(?:describes|description): *|\.$"
"""Matches the prompt around a referring expression, such as "... this sentence describes: " and its full stop."""


def examples_of(rows: DumpRows, schema: DumpSchema, result: ResultFiles) -> tuple[ExampleRows, GroundTruth]:
    """Return what the rows say of their examples, and their ground truth.

    Both are computed once for all dumps whose rows differ only in the model's answers and their scores.
    """

    def prepare() -> tuple[ExampleRows, GroundTruth]:
        examples = example_rows(rows, schema)
        return examples, find_ground_truth(examples, result)

    column_hashes = {role: digest_of_column(values) for role, values in rows.values.items() if role not in ANSWER_ROLES}
    list_names = rows.others.get(LIST_NAME, ())  # For each row, the name of the JSON list that it stands in.
    list_names = list_names if len(set(list_names)) > 1 else ()  # Only several lists can be subsets.
    content_hash = digest_of((column_hashes, rows.ids, list_names))
    layout = schema.kind, schema.is_osworld, schema.get("ground truth"), schema.get("size")
    cache_key = content_hash, layout, sources_of_truth(_path_ending(rows), result)
    examples, truth = prepare_once(cache_key, prepare)
    # Cached examples may come from another dump, so they are given this dump's files and line numbers.
    return replace(examples, origins=rows.origins), truth


def _path_ending(rows: DumpRows) -> str:
    """Return the file's name and its two nearest folders, which may name a standard set."""
    return "/".join(rows.origins.files[0].path.split("/")[-3:])


def example_rows(rows: DumpRows, schema: DumpSchema) -> ExampleRows:
    """Return the images, expressions, labels, sizes and targets that the rows state, or refuse incomplete rows."""
    truth, kind = schema.get("ground truth"), KINDS[schema.kind]
    are_clicks = kind.has_outlines  # Only the targets of clicks may be polygons.
    list_kind = kind if isinstance(kind, ListKind) else None
    shapes = None
    if truth and list_kind:
        shapes = read_lists(list_kind, rows.values["ground truth"], truth.name, rows.origins.refusal)
    elif truth:
        shapes = read_shapes(rows.values["ground truth"], truth.name, rows.origins.refusal, are_clicks=are_clicks)

    image, expression, element = rows.text("image"), rows.text("expression"), _unify_spelling(rows.text("element"))
    if image is not None:
        image = image.str.strip_chars().replace("", None)
    if expression is not None:  # Remove the prompt around the referring expression.
        expression = expression.str.replace_all(_PROMPT, "")
    if element is not None:  # The type of a GUI element is text, icon or unknown.
        element = element.str.to_lowercase().replace_strict({"text": "text", "icon": "icon"}, default=None)
    named_splits = _named_splits(rows)
    if "subset" in rows.values:
        subset = _unify_spelling(rows.text("subset"))
    else:
        subset = _subsets_from_other_fields(rows, named_splits)
    _check_filled(rows, "subset", subset)
    _check_filled(rows, "image", image)

    width, height = _sizes(rows, schema.get("size"), shapes)
    table = labels_table(
        len(rows),
        id=as_text(rows.ids),
        own_id=rows.text("id"),
        sample=rows.text("sample"),
        image=image,
        expression=expression,
        subset=subset,
        group=_unify_spelling(rows.text("group")),
        element=element,
        width=width,
        height=height,
    )
    path_ending = _path_ending(rows)
    # The file's path and the first row's split may later show which standard dataset the rows come from.
    dataset_hint = path_ending if named_splits is None else f"{path_ending} {named_splits[0] or ''}"
    return ExampleRows(
        table,
        rows.origins,
        shapes,
        declared=declared_format(truth),
        name=dataset_hint,
        are_clicks=are_clicks,
        is_osworld=schema.is_osworld,
        list_kind=list_kind,
    )


def _check_filled(rows: DumpRows, name: str, column: pl.Series | None) -> None:
    """Refuse the first row that lacks a value which other rows have, as a spreadsheet's line of totals does."""
    if column is not None and 0 < column.null_count() < len(rows):
        row = column.is_null().arg_true()[0]
        detail = f"the row has no {name}, though other rows do"
        raise rows.origins.refusal(Cause.INCOMPLETE_ROW, row, detail, "Fill it in, or remove the line.")


def declared_format(field: DumpField | None) -> BoxFormat:
    """Return the order and units that a field's name declares, such as `xywh` in `gt_xywh`.

    If it declares several orders or several units, the first in the alphabet is taken.
    """
    words: set[Any] = set(field.format if field else ())
    return BoxFormat(min(words & field_names.ORDERS, default=None), min(words & field_names.UNITS, default=None))


def _unify_spelling(labels: pl.Series | None) -> pl.Series | None:
    """Return the labels, with those that differ only in case, spacing or Unicode form spelled the commonest way."""
    if labels is None:
        return None
    counts: Counter[str] = Counter()
    spellings = {}
    for label, rows in labels.drop_nulls().value_counts().rows():
        spellings[label] = " ".join(unicodedata.normalize("NFC", label).split())
        counts[spellings[label]] += rows
    commonest: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        commonest.setdefault(spelling.casefold(), spelling)
    return labels.replace({label: commonest[spelling.casefold()] or None for label, spelling in spellings.items()})


def _named_splits(rows: DumpRows) -> pl.Series | None:
    """Return each row's split as `dataset_split`, or the one of those two fields that the dump has."""
    split, dataset = _unify_spelling(rows.text("split")), _unify_spelling(rows.text("dataset"))
    if split is None:
        return dataset
    if dataset is None or splits.family_named(split[0] or ""):  # A split such as `refcoco_val` names its dataset.
        return split
    return dataset + "_" + split


def _subsets_from_other_fields(rows: DumpRows, named_splits: pl.Series | None) -> pl.Series | None:
    """Return subsets for a dump without a subset field, or None.

    Rows form subsets if they name several splits of RefCOCO, or if they stand in several named lists of a JSON file.
    """
    if named_splits is not None and named_splits.n_unique() > 1 and splits.family_named(named_splits[0] or ""):
        return named_splits
    # A list's name is the path of JSON keys that leads to it. Its subset is that path without the keys that all share.
    lists = {name: name.split("/") for name in set(rows.others.get(LIST_NAME, ())) if name}
    shared = set.intersection(*map(set, lists.values())) if lists else set()
    subset_of_list = {name: "/".join(key for key in keys if key not in shared) for name, keys in lists.items()}
    has_generic_name = any(field_names.words_of(name) <= field_names.ROW_LISTS for name in subset_of_list.values())
    if len(subset_of_list) < 2 or has_generic_name:
        return None  # Lists such as `results` and `failures` are not subsets.
    return as_text(rows.others[LIST_NAME]).replace(subset_of_list)


def _sizes(rows: DumpRows, pair: DumpField | None, shapes: TrueShapes | None) -> Sequence[pl.Series | None]:
    """Return each image's width and height, or None for a side that no field gives.

    `pair` is a field that holds both sides. A video's duration is returned as its width. `shapes` is the ground
    truth, which may show the order of the sides in `pair`.
    """
    if "duration" in rows.values:
        return as_text(rows.values["duration"]).cast(pl.Float64, strict=False), None
    if "width" in rows.values or "height" in rows.values or pair is None:
        return [
            _numbers(rows, rows.values[side], side) if side in rows.values else None for side in ("width", "height")
        ]
    return _sizes_from_pair(rows, pair, shapes)


def _sizes_from_pair(rows: DumpRows, pair: DumpField, shapes: TrueShapes | None) -> list[pl.Series]:
    """Return the images' widths and heights from a field that holds both, as `[640, 480]` or "640x480".

    `hw` or `wh` in the field's name settles their order. Otherwise the width is taken to come first, or the height in
    a field named `shape`. That guess is reversed if more ground-truth boxes (`shapes`) then start inside their image.
    """
    pairs = [re.findall(r"[\d.]+", size) if isinstance(size, str) else size or () for size in rows.values["size"]]
    sides = [
        _numbers(rows, [size[side_index] if len(size) > 1 else None for size in pairs], pair.name)
        for side_index in (0, 1)
    ]
    words_in_name = set(pair.format)
    if words_in_name & {"hw", "shape"}:
        sides = sides[::-1]
    if shapes is None or words_in_name & {"hw", "wh"}:
        return sides
    sizes, top_left = np.array([side.to_numpy() for side in sides]), shapes.numbers[:2]
    inside_as_given = (top_left < sizes).all(axis=0).sum()
    inside_if_swapped = (top_left < sizes[::-1]).all(axis=0).sum()
    return sides[::-1] if inside_if_swapped > inside_as_given else sides


def _numbers(rows: DumpRows, values: Sequence[Any], name: str) -> pl.Series:
    """Return the values as numbers, or refuse the first that is not one. `name` is the field, for the message."""
    if all(value is None or type(value) in (int, float) for value in values):
        return pl.Series(np.array(values, float), nan_to_null=True)
    return as_numbers(as_text(values).alias(name), rows.origins.lines.tolist(), rows.origins.files[0])
