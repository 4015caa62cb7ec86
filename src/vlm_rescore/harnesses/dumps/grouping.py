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
    """Return the results that some prediction files make up, whatever the order of the files.

    Several files may be the shards of one result, and one file may hold several results. For each result, `where` has
    the field values that select its rows, such as `step=100`.
    """
    groups = []
    for files, is_named_as_shards in _series_by_name(dumps):
        schema = _fullest_schema([dumps[file] for file in files])
        known_to_be_shards = is_named_as_shards or len(files) == 1
        for positions, where in _group_series(files, schema, known_to_be_shards, memory):
            shards = tuple(files[position] for position in positions)
            is_a_series = len(shards) > 1 or is_named_as_shards
            missing = shard_names.missing_shards([file.name for file in shards]) if is_a_series else ()
            groups.append(DumpGroup(shards, _fullest_schema([dumps[file] for file in shards]), where, tuple(missing)))
    return sorted(groups, key=lambda group: natural_order(group.name))


def _group_series(
    files: Sequence[File], schema: DumpSchema | None, known_to_be_shards: bool, memory: Memory
) -> _Grouping:
    """Group similarly named files into results, reading their rows only if their names do not decide it.

    The rows are needed if the files may not be shards, or if a field such as `model` may tell evaluations apart.
    """
    # `ties` lists the roles, such as the ground truth, that several fields could have. Such a dump is not read here.
    if schema and not schema.ties and (schema.evaluation_fields or not known_to_be_shards):
        cache_key = f"results by {schema}"
        return memory.recall(cache_key, files, _Grouping, partial(_group_by_rows, files, schema, known_to_be_shards))
    return _one_result_of_all(files) if known_to_be_shards else _one_result_per_file(files)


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
    """Yield series such as `preds_0`, `preds_1`, ..., and then each remaining file as a series of its own.

    The files of a series differ in one number of their names, and agree in top-level fields such as `model`. A name
    with several numbers may fit several series, and the largest one takes it.
    """
    shard_numbers_by_series: dict[Hashable, dict[File, int]] = defaultdict(dict)
    if len(files) > 1:
        for file in files:
            for shard in shard_names.possible_shards(file.name):
                shard_numbers_by_series[shard.pattern, dumps[file].evaluation][file] = shard.number
    unassigned = dict.fromkeys(files)  # an ordered set
    for number_by_file in sorted(shard_numbers_by_series.values(), key=len, reverse=True):
        series = [file for file in number_by_file if file in unassigned]
        numbers = number_by_file.values()
        # Shard numbers start at 0 or 1, and up to about half of them may be missing.
        is_numbered_like_shards = min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)
        if len(series) > 1 and is_numbered_like_shards:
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


def _group_by_rows(files: Sequence[File], schema: DumpSchema, known_to_be_shards: bool) -> _Grouping:
    """Group similarly named files into results by reading all their rows.

    Files of one evaluation stay together if they are shards, and are otherwise taken one by one. Their rows are then
    divided if they hold several evaluations. Each result is returned as the positions of its files in `files`, and the
    field values that select its rows, such as `step=100`.
    """
    field_names = [field.name for field in schema.evaluation_fields]
    try:
        rows = read_dump_rows(files, schema)
        results: _Grouping = []
        for positions in _group_by_evaluation(rows, field_names):
            group_rows = _rows_of_files(rows, positions)
            if known_to_be_shards or _are_shards(group_rows, schema):
                results += [(positions, where) for where in evaluations.evaluations_in(group_rows, field_names)]
            else:
                for position in positions:
                    file_rows = _rows_of_files(group_rows, [position])
                    results += [([position], where) for where in evaluations.evaluations_in(file_rows, field_names)]
    except Failure:  # This subclass of `Refusal` means that the file system or a process failed.
        raise
    except Refusal:  # The rows are invalid, which scoring will report. So the files' names decide.
        return _one_result_of_all(files) if known_to_be_shards else _one_result_per_file(files)
    return results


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
    """Return whether the files that `rows` come from are the shards of one result.

    They are, unless they repeat many examples, share nearly all their objects, or hold different standard splits.
    """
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
    return _have_the_same_splits(rows, schema, files)


def _have_the_same_splits(rows: DumpRows, schema: DumpSchema, file_of_row: pl.Series) -> bool:
    """Return whether the examples of every file are from the same standard splits, such as RefCOCO's testA."""
    files = tuple(rows.origins.files)
    _, truth = examples_of(rows, schema, ResultFiles(folder=files[0].parent, predictions=files))
    # The table has a row for each of `rows`. Only examples of a standard split have an `image_id`, which is COCO's.
    identified = truth.table.with_columns(file=file_of_row).drop_nulls("image_id")
    splits_by_file = identified.group_by("file").agg(pl.col("split").unique().sort())
    return splits_by_file["split"].n_unique() <= 1
