"""The Parquet store (docs/store.md).

It needs no lock, because no two writers ever disagree about a file. Each batch writes files of its own: first its
scores, and then the outcomes that point to them. A truth's file is named by a hash of its content.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import msgspec
import polars as pl
import pyarrow as pa

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.errors import NotFound, Refusal, UsageError
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.core.records import Record
from vlm_rescore.core.scores import MetricScore, StoredScore, View
from vlm_rescore.storage import migration, parquet
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.concurrency import concurrently
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.parquet import empty_table, encode_records, encode_rows, to_records, with_columns
from vlm_rescore.storage.store import packs, renames
from vlm_rescore.storage.store.cached_tables import CachedTable
from vlm_rescore.storage.store.packs import ScoreTables
from vlm_rescore.storage.store.roots import Root, Roots
from vlm_rescore.storage.tree import list_folder
from vlm_rescore.storage.writes import write_below

R = TypeVar("R", bound=Record)

FORMAT = 4
DEFAULT_NAME = ".vlm-rescore"
ROW_LABELS = ("id", "subset", "cluster", "status")
RECORDS: dict[str, type[Record]] = {
    "batches": BatchRecord,
    "outcomes": ResultOutcome,
    "scores": StoredScore,
    "flips": Flip,
}
Columns = Mapping[str, pl.DataType]
UNDECODABLE = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    msgspec.DecodeError,
    OSError,
    ValueError,
)
_IDENTITY = ["root", "result", "name"]


class Marker(msgspec.Struct):
    """`store.json`."""

    format: int


class Store:
    def __init__(self, at: Location) -> None:
        self.at, self.cache = at, Cache(at)
        self.damaged: dict[str, Location] = {}
        """The files that reading has had to pass over."""
        self.missing: set[str] = set()
        """Those that it needed, and did not find."""
        self._holders: dict[str, dict[str, File]] = {}
        self._rows_by_score = lru_cache(maxsize=4)(self._read_pack)

    def format(self) -> int | None:
        """None where there is no store, and 0 if its marker is damaged. A newer one is refused."""
        marker = self.at / "store.json"
        try:
            found = msgspec.json.decode(marker.read(), type=Marker).format
        except NotFound:
            return 0 if self.files("outcomes") else None
        except msgspec.DecodeError:
            return 0
        if found > FORMAT:
            detail = f"it has format {found}, and this version of vlm-rescore reads up to {FORMAT}"
            raise Refusal(Cause.STORE_IS_TOO_NEW, marker, detail, "Upgrade vlm-rescore, or name another --store.")
        return found

    def require(self) -> Store:
        if self.format() is None:
            default = f"RUNS_ROOT/{DEFAULT_NAME}"
            raise UsageError(f"There is no store at {self.at}. `run` makes one, by default at {default}.")
        return self

    def files(self, table: str) -> dict[str, File]:
        """By id. Batch ids start with their time, so the oldest comes first."""
        return {file.stem: file for file in list_folder(self.at / table).ending(".parquet", ".json")}

    def put(self, path: str, data: bytes) -> None:
        write_below(self.at, path, data)

    def add_scores(self, batch_id: str, results: Sequence[ScoreTables], columns: Mapping[str, Columns]) -> None:
        """Keep them as one pack. `columns` are those that each benchmark declares for its rows."""
        by_benchmark: dict[str, list[ScoreTables]] = defaultdict(list)
        for result in results:
            by_benchmark[result.scores[0].benchmark].append(result)
        tables = {"scores": encode_records([score for result in results for score in result.scores])}
        for benchmark, own in by_benchmark.items():
            tables[f"examples/{benchmark}"] = encode_rows(packs.joined_rows(own, row_schema(columns[benchmark])))
        if flips := [flip for result in results for flip in result.flips]:
            tables["flips"] = encode_records(flips)
        name = packs.name_of(batch_id, [result.scores[0].score_id for result in results])
        concurrently(lambda table: self.put(f"{table}/{name}", tables[table]), list(tables))

    @cached_property
    def pack_memory(self) -> Memory:
        """The files that were found undamaged, and the scores in each. Only a batch saves it."""
        return Memory(self.cache, "packs.bin")

    def holdings(self, files: Iterable[File]) -> dict[File, list[str]]:
        """Return the ids of the scores in each file, sorted by its name. A damaged file has none."""
        memory = self.pack_memory

        def ids_in(file: File) -> list[str]:
            try:
                return packs.ids_in(file, memory)
            except NotFound:
                return []
            except (KeyError, *UNDECODABLE):
                self.damaged[str(file)] = file
                return []

        in_order = sorted(files, key=lambda file: file.name)
        return dict(zip(in_order, concurrently(ids_in, in_order), strict=True))

    def add_truth(self, truth_id: str, table: pl.DataFrame) -> None:
        if not (self.at / f"truths/{truth_id}.parquet").as_file():
            self.put(f"truths/{truth_id}.parquet", encode_rows(table))

    def add_outcomes(self, outcomes: Sequence[ResultOutcome]) -> None:
        """Keep a batch's outcomes so far, in place of those that it kept before."""
        if outcomes:
            stored = list(map(self.roots.to_stored().outcome, outcomes))
            self.put(f"outcomes/{outcomes[0].batch}.parquet", encode_records(stored))

    def add_batch(self, batch: BatchRecord) -> None:
        self.put(f"batches/{batch.batch}.parquet", encode_records([self.roots.to_stored().batch(batch)]))

    def add_root(self, root: Root) -> None:
        if root != self.roots.known.get(root.name):
            self.put(root.file, msgspec.json.format(msgspec.json.encode(root)) + b"\n")

    @cached_property
    def roots(self) -> Roots:
        known = {}
        for file in self.files("roots").values():
            try:
                root = msgspec.json.decode(Location.read(file), type=Root)
                known[root.name] = root
            except msgspec.DecodeError:
                self.damaged[str(file)] = file
        outcomes = pl.concat(self._fold(self._outcomes, ["batch", *_IDENTITY]))
        for name, folders in migration.unrecorded_roots(outcomes, list(known)):
            known[name] = Root(name, name, f"{name}/{DEFAULT_NAME}" if self.at.name == DEFAULT_NAME else "", folders)
        return Roots(self.at, known.values())

    def batches(self) -> list[BatchRecord]:
        """Oldest first."""
        recorded = self.files("batches")
        batches = list(map(self.roots.to_present().batch, self.records(BatchRecord, recorded.values())))
        unrecorded = [file for batch_id, file in self.files("outcomes").items() if batch_id not in recorded]
        batches += migration.unrecorded_batches(self.table(ResultOutcome, unrecorded))
        return sorted(batches, key=lambda batch: batch.batch)

    def recorded(self, until: str | None = None, *, brief: bool = False) -> dict[Identity, ResultOutcome]:
        """Each result's last stored outcome, now or as of a batch.

        `brief` ones lack their inputs and their audit's readings, which are most of their size.
        """
        if until:
            return {outcome.identity: outcome for outcome in self.history() if outcome.batch <= until}
        columns = [name for name in ResultOutcome.__struct_fields__ if not (brief and name == "inputs")]
        recorded: dict[Identity, ResultOutcome] = {}
        present = self.roots.to_present()
        for table in self._fold(self._outcomes, columns):
            table = table.filter(pl.col("renamed_to").is_null())
            if brief:
                table = table.with_columns(pl.col("audit").struct.with_fields(pl.field("readings").list.head(0)))
            recorded |= {
                outcome.identity: outcome for outcome in map(present.outcome, to_records(table, ResultOutcome))
            }
        return recorded

    def latest(self, until: str | None = None, *, brief: bool = False) -> dict[Identity, ResultOutcome]:
        """`recorded`, with the states that are not stored: a later batch found no change, or the root is gone."""
        newest_first = [batch for batch in reversed(self.batches()) if not until or batch.batch <= until]
        finished = [batch for batch in newest_first if batch.finished]

        self.__dict__.pop("_outcomes", None)  # listed after the batches, each of which wrote its outcomes first
        recorded = self.recorded(until, brief=brief)
        lost_in = self._lost_outcomes(newest_first)

        def now(outcome: ResultOutcome) -> ResultOutcome:
            lost = lost_in.get(outcome.mark) if lost_in else None
            was_lost = lost and lost.batch > outcome.batch and is_within(outcome.folder, lost.searched)
            if lost and was_lost and not _was_seen_since(outcome.folder, lost.batch, finished):
                return outcome.replace(state="stale", reason="its latest outcome is missing from the store")
            if outcome.root in self.roots.gone and outcome.state != "vanished" and not until:
                return outcome.replace(state="unreachable", reason="its runs root is gone")
            if outcome.outdated and outcome.is_scored and not until:
                return outcome.replace(state="stale", reason="its score is outdated")
            if outcome.state == "scored" and _was_seen_since(outcome.folder, outcome.batch, finished):
                return outcome.replace(state="current", reason="unchanged")
            return outcome

        return {identity: now(outcome) for identity, outcome in recorded.items()}

    def _lost_outcomes(self, newest_first: Sequence[BatchRecord]) -> dict[str, BatchRecord]:
        """By a result's mark, the last batch that stored an outcome of it which cannot be read now."""
        there = {file.stem for file in self._outcomes}
        unreadable = {file.stem for file in self._outcomes if str(file) in self.damaged}
        finished = [batch for batch in newest_first if batch.finished]
        lost_in: dict[str, BatchRecord] = {}
        for batch in reversed(newest_first):
            if batch.batch not in there or batch.batch in unreadable:
                lost_in |= dict.fromkeys(batch.outcomes, batch)
            if batch.outcomes and batch.batch not in there:
                was_redone = all(_was_seen_since(folder, batch.batch, finished) for folder in batch.searched)
                if not was_redone:
                    self.missing.add(str(self.at / f"outcomes/{batch.batch}.parquet"))
        return lost_in

    def history(self) -> list[ResultOutcome]:
        """Every stored outcome, oldest first, under its result's latest name."""
        return list(map(self.roots.to_present().outcome, renames.under_latest_names(self.history_as_stored())))

    def history_as_stored(self) -> list[ResultOutcome]:
        return self.records(ResultOutcome, self.files("outcomes").values())

    def unannounced(self, recorded: Mapping[Identity, ResultOutcome]) -> dict[Identity, ResultOutcome | None]:
        """The results whose latest outcome no published summary has told of, each with the last one that was told."""
        was_told = _announced_by(self.batches())
        told: dict[Identity, ResultOutcome | None] = {key: None for key, now in recorded.items() if not was_told(now)}
        for outcome in self.history() if told else ():
            if outcome.identity in told and was_told(outcome):
                told[outcome.identity] = outcome
        return told

    def announced_before(self, batch_id: str) -> dict[Identity, ResultOutcome]:
        """Return each result's last outcome that had been announced when that batch began."""
        was_told = _announced_by([batch for batch in self.batches() if batch.batch < batch_id])
        return {one.identity: one for one in self.history() if one.batch < batch_id and was_told(one)}

    def mark_announced(self, batch_id: str) -> None:
        """Record that a finished batch's summary was published."""
        path = f"batches/{batch_id}.parquet"
        for batch in self.records(BatchRecord, [self.at / path]):
            if batch.unannounced:
                self.put(path, encode_records([batch.replace(unannounced=False)]))

    def scores(self, ids: Collection[str], *views: View, only_headlines_of: View | None = None) -> list[MetricScore]:
        """In the order of `ids`."""
        if not ids:
            return []
        is_wanted = pl.col("view").is_in(views) & (pl.col("headline") | pl.col("view").ne_missing(only_headlines_of))
        in_order = pl.col("score_id").cast(pl.Enum(list(ids)))
        wanted = pl.concat(table.filter(is_wanted) for table in self._scores(ids))
        return to_records(wanted.sort(in_order, maintain_order=True), MetricScore)

    def rows(self, benchmark: str, score_id: str, columns: Columns) -> pl.DataFrame | None:
        """None if they were pruned, or are damaged."""
        rows = self.columns(benchmark, score_id, None)
        return None if rows is None else with_columns(rows, row_schema(columns)).drop("score_id")

    def columns(self, benchmark: str, score_id: str, names: Sequence[str] | None) -> pl.DataFrame | None:
        """A few columns of `rows`, many times faster."""
        file = self._holder(f"examples/{benchmark}").get(score_id)
        return self._rows_by_score(file, tuple(names) if names else None).get(score_id) if file else None

    def truth(self, truth_id: str | None) -> pl.DataFrame | None:
        return self._read(self.at / f"truths/{truth_id}.parquet") if truth_id else None

    def flips(self, ids: Collection[str]) -> list[Flip]:
        present = self.roots.to_present().text
        flips = to_records(pl.concat(self._of_scores(Flip, "flips", ids)), Flip)
        return [flip.replace(image=present(flip.image)) for flip in flips]

    def refresh_cache(self, rescored: Collection[str] = ()) -> None:
        """Fold the history into two files, so that reading stays quick after years of nightly batches."""
        files = list(self.files("outcomes").values())
        self._holders.clear()
        sources = set(map(_version, files))
        if not rescored and self._is_cached_from(sources):
            return
        self.cache.put("latest.bin", CachedTable.of(self._fold(files, None), sources).encode())
        ids = pl.concat(self._fold(files, ["batch", *_IDENTITY, "score_id"]))["score_id"].drop_nulls().to_list()
        self.cache.put("scores.bin", CachedTable.of(self._scores(ids, rescored), sources).encode())

    def records(self, record: type[R], files: Iterable[Location]) -> list[R]:
        return to_records(self.table(record, files), record)

    def table(self, record: type[Record], files: Iterable[Location]) -> pl.DataFrame:
        """The rows of `files`, in the schema that `record` declares."""
        files = list(files)
        if len(files) > 1:
            with contextlib.suppress(NotFound, *UNDECODABLE):  # many times faster, where all are sound and alike
                checked = map(parquet.checked_table, concurrently(Location.read, files))
                return migration.as_current(pl.DataFrame(pa.concat_tables(checked)), record)
        tables = (self._read(file, record) for file in files)
        return pl.concat([empty_table(record), *(table for table in tables if table is not None)])

    def _read(
        self, file: Location, record: type[Record] | None = None, columns: list[str] | None = None
    ) -> pl.DataFrame | None:
        try:
            table = parquet.read(Location.read(file), columns)
            return migration.as_current(table, record) if record else table
        except NotFound:
            return None
        except UNDECODABLE:
            self.damaged[str(file)] = file
            return None

    def _holder(self, table: str) -> dict[str, File]:
        """The file of `table` that counts for each score."""
        if table not in self._holders:
            holdings = self.holdings(self.files(table).values())
            self._holders[table] = {score_id: file for file, ids in holdings.items() for score_id in ids}
        return self._holders[table]

    def _read_pack(self, file: File, names: tuple[str, ...] | None) -> dict[str, pl.DataFrame]:
        rows = self._read(file, columns=["score_id", *names] if names else None)
        return {} if rows is None else packs.split_by_score(rows)

    def _of_scores(self, record: type[Record], table: str, ids: Collection[str]) -> Iterator[pl.DataFrame]:
        """The rows of `ids`, a pack at a time."""
        holder, wanted = self._holder(table) if ids else {}, defaultdict(list)
        for score_id in sorted(holder.keys() & ids):
            wanted[holder[score_id]].append(score_id)
        yield self.table(record, [file for file, own in wanted.items() if own == [file.stem]])
        for file, own in wanted.items():
            if own != [file.stem]:
                yield self.table(record, [file]).filter(pl.col("score_id").is_in(own))

    @cached_property
    def _outcomes(self) -> list[File]:
        return list(self.files("outcomes").values())

    def _fold(self, files: Sequence[File], columns: Sequence[str] | None) -> Iterable[pl.DataFrame]:
        """Each result's last outcome in `files`, in slices."""
        cached = self._cached("latest", ResultOutcome)
        if not cached.sources <= set(map(_version, files)):
            cached = CachedTable.of([empty_table(ResultOutcome)], ())
        unread = [file for file in files if _version(file) not in cached.sources]
        if not unread:
            return cached.slices(columns)
        table = pl.concat(cached.slices(columns))
        for start in range(0, len(unread), 32):
            table = pl.concat([table, self.table(ResultOutcome, unread[start : start + 32]).select(table.columns)])
            keys = table.select("batch", *_IDENTITY).with_row_index("row")
            kept = keys.sort("batch").unique(_IDENTITY, keep="last").sort(_IDENTITY)["row"]
            table = table if kept.equals(keys["row"]) else table.gather(kept)
        return [table]

    def _scores(self, ids: Collection[str], rescored: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """In slices."""
        unread, may_be_cached = set(ids), pl.Series(list(set(ids).difference(rescored)), dtype=pl.String).implode()
        for table in self._cached("scores", MetricScore).slices(None):
            table = table.filter(pl.col("score_id").is_in(may_be_cached))
            unread.difference_update(table["score_id"].unique())
            yield table
        yield from (
            table.select(MetricScore.__struct_fields__) for table in self._of_scores(StoredScore, "scores", unread)
        )

    def _is_cached_from(self, sources: set[str]) -> bool:
        return self._cached("latest", ResultOutcome).sources == self._cached("scores", MetricScore).sources == sources

    def _cached(self, name: str, record: type[Record]) -> CachedTable:
        return CachedTable.decode(self.cache.get(f"{name}.bin"), empty_table(record))


def row_schema(columns: Columns) -> Columns:
    return {**dict.fromkeys(("score_id", *ROW_LABELS), pl.String()), **columns}


def is_within(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple([f"{folder}/" for folder in folders]))


def _announced_by(batches: Sequence[BatchRecord]) -> Callable[[ResultOutcome], bool]:
    """Return a test of whether the summary of one of `batches`, which are in order, has told of an outcome."""
    announced = [batch for batch in reversed(batches) if batch.is_announced]
    silent = {batch.batch for batch in batches if not batch.is_announced}
    return lambda outcome: outcome.batch not in silent or _was_seen_since(outcome.folder, outcome.batch, announced)


def _was_seen_since(folder: str, batch_id: str, newest_first: Iterable[BatchRecord]) -> bool:
    for batch in newest_first:
        if batch.batch <= batch_id:
            break
        if is_within(folder, batch.searched) and not is_within(folder, batch.unreachable):
            return True
    return False


def _version(file: File) -> str:
    return f"{file.name}:{file.size}:{file.stamp}"
