"""Step 3 of reading a dump: decide which files of a folder make up which results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from vlm_rescore.core.errors import Failure, Refusal
from vlm_rescore.core.words import natural_order
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.harnesses.dumps import evaluations, shard_names
from vlm_rescore.harnesses.dumps.examples import examples_of
from vlm_rescore.harnesses.dumps.recognition import EXAMPLE_ROLES, FirstRows
from vlm_rescore.harnesses.dumps.rows import DumpRows, read_dump_rows
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.runs.results import ResultFiles, Where
from vlm_rescore.storage.location import File
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.user_tables.table import LIST_NAME
from vlm_rescore.storage.user_tables.text_columns import as_text

_MOST_REPEATED = 0.05
"""The share of examples that shards may repeat. A distributed sampler pads its shards to equal lengths."""
_SAME_TARGETS = 0.95

_Grouping = list[tuple[list[int], Where]]
"""For each result, the positions of its files in their series and the field values that select its rows."""


class DumpGroup(NamedTuple):
    """The files of one result. `where` selects its rows if the files hold several evaluations."""

    files: tuple[File, ...]
    schema: DumpSchema | None
    where: Where = ()
    missing: tuple[str, ...] = ()
    """The names of the shards that its series lacks."""

    @property
    def name(self) -> str:
        return shard_names.combined_name([file.name for file in self.files]) + evaluations.label_of(self.where)


class _Series(NamedTuple):
    """Files whose names suggest that they are the shards of one result."""

    files: list[File]
    is_named: bool
    """Whether the names say so explicitly, as `rank3` does. A bare number may mean anything."""


def group_dumps(dumps: Mapping[File, FirstRows], memory: Memory) -> list[DumpGroup]:
    """Return the results that some dumps make up, whatever the order of the files.

    A file's rows are read in full only if its name and its first rows do not decide this.
    """
    groups = []
    for files, is_named in _series_by_name(dumps):
        # `is_named` says that the names mark the files as shards, as `rank3` does and a bare number does not.
        is_certain = is_named or len(files) == 1
        schema = _fullest_schema([dumps[file] for file in files])
        # The rows are needed if a field such as `model` may tell evaluations apart, or if the names leave doubt. They
        # are not read if several fields could have the same role (`ties`).
        if schema and not schema.ties and (schema.evaluation_fields or not is_certain):
            cache_key = f"results by {schema}"
            parts = memory.recall(cache_key, files, _Grouping, partial(_group_by_rows, files, schema, is_certain))
        else:
            parts = _one_result_of_all(files) if is_certain else _one_result_per_file(files)
        for positions, where in parts:
            shards = tuple(files[position] for position in positions)
            is_a_series = len(shards) > 1 or is_named
            missing = shard_names.missing_shards([file.name for file in shards]) if is_a_series else ()
            groups.append(DumpGroup(shards, _fullest_schema([dumps[file] for file in shards]), where, tuple(missing)))
    return sorted(groups, key=lambda group: natural_order(group.name))


def _series_by_name(dumps: Mapping[File, FirstRows]) -> Iterator[_Series]:
    """Yield the files in series, each of which may be one result.

    The names in a series differ only in a shard number, or in the part of ScreenSpot that they name.
    """
    named: dict[Hashable, list[File]] = defaultdict(list)
    others = []
    for file in sorted(dumps, key=lambda file: natural_order(file.name)):
        schema, evaluation = dumps[file].schema, dumps[file].evaluation
        screenspot_family = schema.screens if schema else None
        if shard := shard_names.named_shard(file.name):
            named["shard", shard.without_time, evaluation].append(file)
        elif screenspot_family and (rest_of_name := shard_names.without_part(file.name)):
            named["part", rest_of_name, screenspot_family, evaluation].append(file)
        else:
            others.append(file)
    for files in named.values():
        for series in _split_by_timestamp(files):
            starts = {dumps[file].first_examples for file in series}
            # Files that start with the same examples are not shards. A hash of 0 means that the examples are unknown.
            have_same_examples = len(series) > 1 and len(starts) == 1 and starts != {0}
            if have_same_examples:
                others += series
            else:
                yield _Series(series, is_named=True)
    yield from _series_by_bare_number(others, dumps)


def _split_by_timestamp(files: list[File]) -> list[list[File]]:
    """Return the files as one series or, if a shard number occurs twice, as one series for each timestamp."""
    shards = {file: shard_names.named_shard(file.name) for file in files}
    numbers = [shard.number for shard in shards.values() if shard]
    if len(set(numbers)) == len(numbers):
        return [files]
    by_pattern = defaultdict(list)
    for file, shard in shards.items():
        by_pattern[shard.pattern if shard else None].append(file)  # The pattern includes the name's timestamp.
    return list(by_pattern.values())


def _series_by_bare_number(files: Sequence[File], dumps: Mapping[File, FirstRows]) -> Iterator[_Series]:
    """Yield series such as `preds_0`, `preds_1`, ..., and then each remaining file as a series of its own."""
    candidates: dict[Hashable, dict[File, int]] = defaultdict(dict)
    for file in files if len(files) > 1 else ():
        for shard in shard_names.possible_shards(file.name):
            candidates[shard.pattern, dumps[file].evaluation][file] = shard.number
    unassigned = dict.fromkeys(files)
    for numbers in sorted(candidates.values(), key=len, reverse=True):
        series = [file for file in numbers if file in unassigned]
        # Shard numbers start at 0 or 1, and up to about half of them may be missing.
        counts_up = min(numbers.values()) <= 1 and max(numbers.values()) <= 2 * len(numbers)
        if len(series) > 1 and counts_up:
            yield _Series(series, is_named=False)
            for file in series:
                del unassigned[file]
    yield from (_Series([file], is_named=False) for file in unassigned)


def _fullest_schema(starts: Sequence[FirstRows]) -> DumpSchema | None:
    """Return the most complete of the shards' schemas. A field may be empty in the first rows of some shards."""
    schemas = [start.schema for start in starts if start.schema]
    kinds = Counter(schema.kind for schema in schemas)

    def completeness(schema: DumpSchema) -> tuple[int, ...]:
        # Prefer targets that are lists, then the commonest kind of target, and then the most recognized fields.
        return isinstance(KINDS[schema.kind], ListKind), kinds[schema.kind], len(schema.roles)

    return max(schemas, key=completeness, default=None)


def _one_result_of_all(files: Sequence[File]) -> _Grouping:
    """Return the grouping in which all rows of all the files make up one result."""
    return [(list(range(len(files))), ())]


def _one_result_per_file(files: Sequence[File]) -> _Grouping:
    return [([position], ()) for position in range(len(files))]


def _group_by_rows(files: Sequence[File], schema: DumpSchema, is_certain: bool) -> _Grouping:
    """Group the files of a series into results by reading all their rows.

    `is_certain` says that the names already show the files to be shards, so that only several evaluations can part
    them.
    """
    field_names = [field.name for field in schema.evaluation_fields]
    try:
        rows = read_dump_rows(files, schema)
        parts: _Grouping = []
        for positions in _group_by_evaluation(rows, field_names):
            group_rows = _rows_of_files(rows, positions)
            if is_certain or _are_shards(group_rows, schema):
                parts += [(positions, where) for where in evaluations.evaluations_in(group_rows, field_names)]
                continue
            for position in positions:
                file_rows = _rows_of_files(group_rows, [position])
                parts += [([position], where) for where in evaluations.evaluations_in(file_rows, field_names)]
    except Failure:  # This kind of `Refusal` means that the file system or a process failed, and not the rows.
        raise
    except Refusal:  # Scoring reads the same rows, and reports the refusal then.
        return _one_result_of_all(files) if is_certain else _one_result_per_file(files)
    return parts


def _rows_of_files(rows: DumpRows, positions: Sequence[int]) -> DumpRows:
    """Return the rows that come from the files at the given positions."""
    if len(positions) == len(rows.origins.files):
        return rows
    return rows.of_rows(pl.Series(rows.origins.file_of_row).is_in(positions).arg_true().to_numpy())


def _group_by_evaluation(rows: DumpRows, field_names: Sequence[str]) -> list[list[int]]:
    """Return the positions of the files, grouped by the evaluation that they belong to.

    `field_names` identify an evaluation, as `model` and `step` do, and only those that are constant within each file
    count. Seeds are ignored, because the ranks of one evaluation often have different seeds.
    """
    # LIST_NAME is not a field of the dump. It holds the JSON keys that lead to the list that a row is in.
    names = [name for name in field_names if name != LIST_NAME and "seed" not in name]
    file_column = LIST_NAME  # any name that is not in `names` would do
    fields = [as_text(rows.others[name]).alias(name) for name in names]
    table = pl.DataFrame([pl.Series(file_column, rows.origins.file_of_row), *fields])
    constant = [name for name in names if table.n_unique([file_column, name]) == len(rows.origins.files)]
    groups = defaultdict(list)
    for position, *values in table.select(file_column, *constant).unique(maintain_order=True).rows():
        groups[tuple(values)].append(position)
    return list(groups.values())


def _are_shards(rows: DumpRows, schema: DumpSchema) -> bool:
    """Return whether the files hold different examples of the same set."""
    files = pl.Series("file", rows.origins.file_of_row)

    def share_in_several_files(hashes: pl.Series) -> float:
        pairs = pl.DataFrame({"file": files, "hash": hashes}).unique()
        return int(pairs["hash"].is_duplicated().sum()) / pairs.height

    # Shards repeat only a few examples. The limit is doubled, since a repeat is counted in both of its files.
    if share_in_several_files(evaluations.row_hashes(rows, EXAMPLE_ROLES)) > 2 * _MOST_REPEATED:
        return False
    # Shards share some objects, since an object has several expressions. Files that share nearly all objects are
    # evaluations with different prompts.
    if share_in_several_files(evaluations.target_hashes(rows)) >= _SAME_TARGETS:
        return False
    if "ground truth" not in rows.values:
        return True
    # Files that hold different standard splits are separate results.
    result = ResultFiles(rows.origins.files[0].parent, tuple(rows.origins.files))
    _, truth = examples_of(rows, schema, result)
    identified = truth.table.with_columns(files).drop_nulls("image_id")
    splits_by_file = identified.group_by("file").agg(pl.col("split").unique().sort())
    return splits_by_file["split"].n_unique() <= 1
