"""Merging the rank files of a vlm-evaluation result, and aligning their rows with the metadata."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import STILL_WRITTEN, Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.examples import MatchedByContent, RanksDisagree
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.datasets.example_sets import digest_of, prepare_once
from vlm_rescore.datasets.metadata import V1, V2, Box, MetadataIndex, load_index
from vlm_rescore.grounding.boxes import EDGES, Boxes, as_boxes
from vlm_rescore.harnesses.saved_answers import AmbiguousRows
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.formats import decode_json, read_json
from vlm_rescore.storage.location import File, Location

T = TypeVar("T")

_USE_SAME_DATASET_ROOT = "Use the --dataset-root that this run was evaluated with."
_IDS_CHANGE = (
    f"RefCOCO ids are salted hashes that change whenever the metadata is built again. {_USE_SAME_DATASET_ROOT}"
)


class _Row(msgspec.Struct, gc=False):
    """A row of a rank file. Its example is left undecoded, since most results repeat those of an earlier one."""

    ref_exp: msgspec.Raw
    model_output: str | None
    ground_truth_bbox: msgspec.Raw


class _RankFile(NamedTuple):
    file: File
    ids: list[str]
    answers: list[str | None]
    expressions: bytes
    """The items of a JSON list, without its brackets. The same goes for `boxes`."""
    boxes: bytes


class _Alignment(NamedTuple):
    """How the rows of some rank files, one file after another, line up with the metadata."""

    metadata: MetadataIndex
    order: pl.Series
    """For each example of the metadata, the row that answers it."""
    own_ids: Sequence[str] | None = None
    """The rows' ids in that order, if they were matched by content."""
    ambiguous_rows: Sequence[AmbiguousRows] = ()


@dataclass(frozen=True)
class MergedRanks:
    """A complete result, in the order of its metadata."""

    index: MetadataIndex
    answers: pl.Series
    warnings: Sequence[ResultWarning]
    own_ids: Sequence[str] | None = None
    ambiguous_rows: Sequence[AmbiguousRows] = ()


def merge(result: ResultFiles) -> MergedRanks:
    """Return a result's answers in the order of its metadata, or refuse rank files that do not match it."""
    if not result.predictions:
        detail = "it has no results+rank-<n>.json"
        raise Refusal(Cause.NO_RANK_FILES, result.folder, detail, "Restore them, or evaluate again.")
    ranks = list(map(_read_rank, result.predictions))
    answers = pl.Series("answer", [answer for rank in ranks for answer in rank.answers], pl.String)

    # Evaluations on the same number of GPUs save the same examples in the same order, so those are decoded only once.
    content = digest_of([(msgspec.json.encode(rank.ids), rank.expressions, rank.boxes) for rank in ranks])
    examples = prepare_once((content, result.truth, result.images_digest), lambda: _SavedExamples(ranks))
    warnings = _check_repeats(result, examples.repeated, answers)
    alignment = examples.alignment(result)
    if alignment.own_ids is not None:
        warnings.append(MatchedByContent(alignment.metadata.file.name))
    in_order = answers.gather(alignment.order).fill_null("")
    return MergedRanks(alignment.metadata, in_order, warnings, alignment.own_ids, alignment.ambiguous_rows)


def _read_rank(file: File) -> _RankFile:
    """Read one rank file, decoding only its ids and answers."""
    saved = read_json(file, dict[str, _Row])
    return _RankFile(
        file,
        list(saved),
        [row.model_output for row in saved.values()],
        b",".join([row.ref_exp for row in saved.values()]),
        b",".join([row.ground_truth_bbox for row in saved.values()]),
    )


class _SavedExamples:
    """The examples that some rank files answer."""

    def __init__(self, ranks: Sequence[_RankFile]) -> None:
        """Number the rows of all rank files, and find those whose id repeats. The last row of each id is scored."""
        rows = pl.concat(map(_examples_in, ranks), rechunk=True).with_row_index("row")
        self.repeated = rows.filter(pl.col("id").is_duplicated()).select("row", "id")
        self._distinct = rows.filter(pl.col("id").is_last_distinct())
        self._cached_alignment: _Alignment | None = None

    def alignment(self, result: ResultFiles) -> _Alignment:
        """Match the rows to the metadata by id if it has all of their ids, and otherwise by expression and box.

        Only a match by id is cached for other results with the same rows. The other kind may hold refusals that name
        this result's folder.
        """
        if self._cached_alignment:
            return self._cached_alignment
        rows = self._distinct  # Its columns are `row` (the position in all rank files), id, expression and box edges.
        metadata = _index_for(result, rows["id"])
        known_rows = metadata.examples.table.select("id").join(rows, on="id", maintain_order="left")
        are_all_ids_known = known_rows.height == rows.height
        if are_all_ids_known:
            _check_examples(result, known_rows, metadata)
            self._cached_alignment = _Alignment(metadata, order=known_rows["row"])
            return self._cached_alignment
        positions, ambiguous_rows = _match_by_content(result.folder, rows, metadata)
        own_ids = rows["id"][positions].to_list()
        return _Alignment(metadata, order=rows["row"][positions], own_ids=own_ids, ambiguous_rows=ambiguous_rows)


def _examples_in(rank: _RankFile) -> pl.DataFrame:
    """Return the id, expression and ground-truth box of each row of a rank file."""

    def decode(field: str, items: bytes, shape: type[T]) -> T:
        """Decode comma-separated JSON values as a list, and name their `field` in any refusal."""
        try:
            return decode_json(b"[%b]" % items, shape, rank.file)
        except Refusal as refusal:
            raise Refusal(refusal.cause, rank.file, f"{field}: {refusal.detail}", refusal.remedy) from None

    texts = {"id": rank.ids, "expression": decode("ref_exp", rank.expressions, list[str])}
    boxes = as_boxes(decode("ground_truth_bbox", rank.boxes, list[Box]))
    return pl.DataFrame(texts, dict.fromkeys(texts, pl.String)).with_columns(**dict(zip(EDGES, boxes, strict=True)))


def _check_repeats(result: ResultFiles, repeated: pl.DataFrame, answers: pl.Series) -> list[ResultWarning]:
    """Warn of a few ids that have different answers in different rank files, and refuse more than a few."""
    answers_by_id = defaultdict(set)
    for example_id, answer in zip(repeated["id"], answers.gather(repeated["row"]), strict=True):
        answers_by_id[example_id].add(answer)
    conflicts = sorted(example_id for example_id, different in answers_by_id.items() if len(different) > 1)
    # The sampler evens out the ranks by repeating fewer examples than there are ranks. More is something else.
    if len(conflicts) >= len(result.predictions):
        which = abbreviate(conflicts)
        detail = f"it has {count(len(conflicts), 'id')} with different answers in different rank files ({which})"
        remedy = "Rank files of an earlier evaluation with more GPUs are probably left here. Move them away."
        raise Refusal(Cause.CONFLICTING_IDS, result.folder, detail, remedy)
    return [RanksDisagree(conflicts)] if conflicts else []


def _index_for(result: ResultFiles, ids: pl.Series) -> MetadataIndex:
    """Return the metadata of the result's examples.

    A result on a subset of the dataset (a `metadata-slim-<n>.json`) gets the subset that has most of its ids, and among
    equals the one nearest in size. Other results get the full metadata.
    """
    files = {file.name: file for file in result.truth}
    # V1 is the harness's full metadata, and V2 is our copy of it with image sizes and boxes in pixels.
    v1, v2 = files.pop(V1, None), files.pop(V2, None)
    slims = [load_index(v1, v2, slim, result.images_digest) for slim in files.values()]
    if not slims:
        return load_index(v1, v2, None, result.images_digest)
    slims.sort(key=lambda index: abs(len(index.ids) - len(ids)))
    return max(slims, key=lambda index: ids.is_in(index.ids.implode()).sum())


def _check_examples(result: ResultFiles, rows: pl.DataFrame, index: MetadataIndex) -> None:
    """Refuse unless every example of the metadata has a row with the same expression and box.

    `rows` must be in the order of the metadata.
    """
    if rows.height < len(index.ids):
        absent = _without(index.ids, rows["id"])
        files = count(len(result.predictions), "rank file")
        detail = f"{len(absent):,} of the {len(index.ids):,} ids of {index.file.name} are not in its {files}"
        remedy = f"{STILL_WRITTEN} Otherwise evaluate again."
        raise Refusal(Cause.MISSING_IDS, result.folder, f"{detail}: {abbreviate(absent)}", remedy)
    saved, expected = rows["expression"], index.examples.table["expression"]
    reworded = [row for row in (saved != expected).arg_true() if _words(saved[row]) != _words(expected[row])]
    # The margin lets through a box that went through 32-bit floats on its way to the file.
    moved = np.flatnonzero(np.abs(rows.select(EDGES).to_numpy().T - index.boxes).max(axis=0) > 1e-6).tolist()
    for name, differing in (("ref_exp", reworded), ("ground_truth_bbox", moved)):
        if differing:
            ids = index.ids[differing].to_list()
            detail = f"{name} differs from {index.file} for {count(len(ids), 'id')}: {abbreviate(ids)}"
            raise Refusal(Cause.FOREIGN_EXAMPLES, result.folder, detail, _USE_SAME_DATASET_ROOT)


def _without(ids: pl.Series, others: pl.Series) -> list[str]:
    """Return the ids that are not among `others`."""
    return ids.filter(~ids.is_in(others.implode())).to_list()


def _words(expression: str) -> list[str]:
    return unicodedata.normalize("NFC", expression).split()


def _match_by_content(
    folder: Location, rows: pl.DataFrame, index: MetadataIndex
) -> tuple[list[int], list[AmbiguousRows]]:
    """Return a row for each example of the metadata, matched by expression and box, and any ambiguous groups.

    A group is ambiguous if examples of different subsets share an expression and a box. This refuses if the rows and
    the examples do not pair up.
    """

    def refusal(reason: str) -> Refusal:
        foreign = _without(rows["id"], index.ids)
        detail = (
            f"{len(foreign):,} of its {len(rows):,} ids are not in {index.file} ({abbreviate(foreign)}), and {reason}"
        )
        return Refusal(Cause.FOREIGN_IDS, folder, detail, _IDS_CHANGE)

    saved = _rows_by_content(rows["expression"], rows.select(EDGES).to_numpy().T)
    expected = _rows_by_content(index.examples.table["expression"], index.boxes)
    unmatched = [
        expression
        for expression, box in expected | saved
        if len(expected[expression, box]) != len(saved[expression, box])
    ]
    if unmatched:
        raise refusal(
            f"its expressions and boxes differ from those {len(index.ids):,} examples ({abbreviate(unmatched)})"
        )

    targets, subsets = index.examples.official_targets, index.examples.table["subset"].to_list()
    sizes_and_boxes = np.concatenate([targets.sizes, targets.boxes]).T.tolist()
    order, ambiguous_rows = [0] * len(index.ids), []
    for (expression, box), group in expected.items():
        if any(sizes_and_boxes[example] != sizes_and_boxes[group[0]] for example in group):
            raise refusal(
                f"the expression {expression!r} and its box fit several examples with different images or exact boxes"
            )
        if any(subsets[example] != subsets[group[0]] for example in group):
            detail = (
                f"matching by content cannot tell which subset earned the right answer to {expression!r}, "
                f"which several subsets of {index.file} share"
            )
            ambiguous_rows.append(AmbiguousRows(group, Refusal(Cause.FOREIGN_IDS, folder, detail, _IDS_CHANGE)))
        for example, row in zip(group, saved[expression, box], strict=True):
            order[example] = row
    return order, ambiguous_rows


def _rows_by_content(expressions: pl.Series, boxes: Boxes) -> dict[tuple[str, tuple[float, ...]], list[int]]:
    """Return the positions of the rows that have each expression and box, with the box rounded to two decimals."""
    rows = defaultdict(list)
    for row, (expression, box) in enumerate(zip(expressions, boxes.T.tolist(), strict=True)):
        rows[expression, tuple(round(edge, 2) for edge in box)].append(row)
    return rows
