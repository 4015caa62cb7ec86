"""The store's scores, with their per-row scores, their ground truth and the examples that the report draws."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from sys import intern

import polars as pl
from msgspec.structs import replace

from vlm_rescore.core.errors import NotFound
from vlm_rescore.core.records import Record
from vlm_rescore.core.scores import MetricScore, StoredScore, View
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.parquet import encode_records, encode_rows, select_or_null, to_records
from vlm_rescore.storage.store import packs
from vlm_rescore.storage.store.files import DECODING_ERRORS, StoreFiles
from vlm_rescore.storage.store.packs import Columns, ScoreTables, row_schema

SCORES_CACHE = "scores.bin"


class PackedTables(StoreFiles):
    """Reads and writes the `scores`, `examples`, `flips` and `truths` of a store."""

    def __init__(self, at: Location) -> None:
        super().__init__(at)
        self._files_by_score: dict[str, dict[str, File]] = {}
        """For each table that has been listed, the file that holds each score."""
        self._rows_in_pack = lru_cache(maxsize=4)(self._read_pack)

    def add_scores(self, batch_id: str, results: Sequence[ScoreTables], columns: Mapping[str, Columns]) -> None:
        """Store the results together, in one file for each table.

        The tables are `scores`, `examples` (the per-row scores) and `flips` (the examples that the report draws).
        `columns` has the columns that each benchmark declares for its rows.
        """
        by_benchmark: dict[str, list[ScoreTables]] = defaultdict(list)
        for result in results:
            by_benchmark[result.scores[0].benchmark].append(result)
        contents = {"scores": encode_records([score for result in results for score in result.scores])}
        for benchmark, of_benchmark in by_benchmark.items():
            rows = packs.concatenate_rows(of_benchmark, row_schema(columns[benchmark]))
            contents[f"examples/{benchmark}"] = encode_rows(rows)
        if flips := [flip for result in results for flip in result.flips]:
            contents["flips"] = encode_records(flips)
        name = packs.pack_name(batch_id, [result.scores[0].score_id for result in results])
        concurrently(lambda table: self.put(f"{table}/{name}", contents[table]), list(contents))

    def add_truth(self, truth_id: str, table: pl.DataFrame) -> None:
        """Store a table of ground truth, unless it is already stored."""
        if not (self.at / f"truths/{truth_id}.parquet").as_file():
            self.put(f"truths/{truth_id}.parquet", encode_rows(table))

    def scores(self, ids: Collection[str], *views: View, only_headlines_of: View | None = None) -> list[MetricScore]:
        """Return the scores with these ids in these views, in the order of `ids`.

        A view is one way to compute a result's metrics, such as `official`. Of the view `only_headlines_of`, only the
        headline metrics (the benchmark's main ones) are returned.
        """
        if not ids:
            return []
        wants_all_metrics = pl.col("view").ne_missing(only_headlines_of)  # It is true for every view if that is None.
        is_wanted = pl.col("view").is_in(views) & (pl.col("headline") | wants_all_metrics)
        by_id: dict[str, list[MetricScore]] = {score_id: [] for score_id in ids}
        for table in self._score_slices(ids):  # One table of all of them would take tens of megabytes.
            for score in to_records(table.filter(is_wanted), MetricScore):
                by_id[score.score_id].append(_with_shared_text(score))
        return list(chain.from_iterable(by_id.values()))

    def rows(self, benchmark: str, score_id: str, columns: Columns) -> pl.DataFrame | None:
        """Return a result's row labels and `columns`, or None if its rows were pruned or are damaged.

        A column that was not stored is null.
        """
        schema = row_schema(columns)
        rows = self._stored_rows(benchmark, score_id, tuple(schema))
        return None if rows is None else select_or_null(rows, schema).drop("score_id")

    def columns(self, benchmark: str, score_id: str, names: Sequence[str]) -> pl.DataFrame | None:
        """Return a result's rows with `score_id` and the named columns, or None if any of those cannot be read."""
        rows = self._stored_rows(benchmark, score_id, ("score_id", *names))
        return rows if rows is not None and set(names) <= set(rows.columns) else None

    def truth(self, truth_id: str | None) -> pl.DataFrame | None:
        """Return a table of ground truth, or None if it is missing or damaged."""
        return self._read(self.at / f"truths/{truth_id}.parquet") if truth_id else None

    @cached_property
    def file_index(self) -> Memory:
        """A cache of which of the store's files are intact, and which scores each pack holds. Only a batch saves it."""
        return Memory(self.cache, "packs.bin")

    def ids_by_file(self, files: Iterable[File]) -> dict[File, list[str]]:
        """Return the ids of the scores in each file, sorted by the file's name. A missing or damaged pack has none."""
        index = self.file_index

        def ids_in(file: File) -> list[str]:
            try:
                return packs.ids_in(file, index)
            except NotFound:
                return []
            except (KeyError, *DECODING_ERRORS):
                self.damaged[str(file)] = file
                return []

        in_order = sorted(files, key=lambda file: file.name)
        return dict(zip(in_order, concurrently(ids_in, in_order), strict=True))

    def _file_of_each_score(self, table: str) -> dict[str, File]:
        """Return the file of `table` that holds each score. If several do, the last one counts."""
        if table not in self._files_by_score:
            ids_by_file = self.ids_by_file(self.files(table).values())
            self._files_by_score[table] = {score_id: file for file, ids in ids_by_file.items() for score_id in ids}
        return self._files_by_score[table]

    def _stored_rows(self, benchmark: str, score_id: str, names: tuple[str, ...]) -> pl.DataFrame | None:
        """Return a result's rows with those of the named columns that were stored, or None if it has no rows."""
        file = self._file_of_each_score(f"examples/{benchmark}").get(score_id)
        return self._rows_in_pack(file, names).get(score_id) if file else None

    def _read_pack(self, file: File, names: tuple[str, ...]) -> dict[str, pl.DataFrame]:
        """Return the rows of each score in a file of `examples`, with the named columns."""
        rows = self._read(file, columns=names)
        if rows is None:
            return {}
        if "score_id" not in rows:  # Formats 1 to 3 have no checksum of the footer, so damage can hide a column.
            self.damaged[str(file)] = file
            return {}
        return packs.split_by_score(rows)

    def _read_by_score(self, record: type[Record], table: str, ids: Collection[str]) -> Iterator[pl.DataFrame]:
        """Yield the rows of `table` that belong to these scores, file by file, with the columns of `record`."""
        file_of_score = self._file_of_each_score(table) if ids else {}
        wanted_by_file = defaultdict(list)
        for score_id in sorted(file_of_score.keys() & ids):
            wanted_by_file[file_of_score[score_id]].append(score_id)
        # A file named after its only score (store formats 1 and 2) needs no filter. Those are faster to read together.
        yield self.table(record, [file for file, wanted in wanted_by_file.items() if wanted == [file.stem]])
        for file, wanted in wanted_by_file.items():
            if wanted != [file.stem]:
                yield self.table(record, [file]).filter(pl.col("score_id").is_in(wanted))

    def _score_slices(self, ids: Collection[str], rescored: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """Yield the scores with these ids in slices, from the cache of scores if it has them.

        Those in `rescored` are always read from the files of the `scores` table.
        """
        uncached = set(ids)
        may_be_cached = uncached.difference(rescored)
        for table in self._cached_table(SCORES_CACHE, MetricScore).slices(None):
            in_slice = set(table["score_id"].unique())
            wanted = in_slice & may_be_cached
            uncached -= wanted
            yield table if wanted == in_slice else table.filter(pl.col("score_id").is_in(list(wanted)))
        for table in self._read_by_score(StoredScore, "scores", uncached):
            yield table.select(MetricScore.__struct_fields__)


def _with_shared_text(score: MetricScore) -> MetricScore:
    """Return the score with its text interned. Many scores have the same text, which is a third of their memory."""
    return replace(
        score,
        score_id=intern(score.score_id),
        metric=intern(score.metric),
        split=score.split and intern(score.split),
        example_set=score.example_set and intern(score.example_set),
    )
