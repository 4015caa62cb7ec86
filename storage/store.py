"""The Parquet store (docs/store.md).

It needs no lock, because no two writers ever disagree about a file. A score's files are named by a hash of all that
determines them, and a batch's outcomes are written by that batch alone, after the scores that they point to.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence

import msgspec
import polars as pl

from vlm_rescore.errors import NotFound, Refusal, UsageError
from vlm_rescore.records import Flip, Identity, Outcome, Score
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.parquet import encode_records, encode_rows, to_records
from vlm_rescore.storage.tree import Tree, concurrently, list_folder
from vlm_rescore.storage.writes import make_folder, write

FORMAT = 1
DEFAULT_NAME = ".vlm-rescore"
ROW_LABELS = ("id", "subset", "cluster", "status")
_IDENTITY = ["root", "result", "name"]


class _Marker(msgspec.Struct):
    format: int


class Store:
    def __init__(self, at: Location) -> None:
        self.at = at

    def exists(self) -> bool:
        """Whether there is a store here. One of a newer format is refused before anything else is touched."""
        marker = (self.at / "store.json").as_file()
        if marker and (found := read_json(marker, _Marker).format) > FORMAT:
            detail = f"it has format {found}, and this version of vlm-rescore reads up to {FORMAT}"
            raise Refusal("store is too new", marker, detail, "Upgrade vlm-rescore, or name another --store.")
        return marker is not None

    def require(self) -> Store:
        if not self.exists():
            raise UsageError(
                f"There is no store at {self.at}. `run` makes one, by default at RUNS_ROOT/{DEFAULT_NAME}."
            )
        return self

    def create(self) -> None:
        if not self.exists():
            make_folder(self.at)
            write(self.at / "store.json", msgspec.json.encode(_Marker(FORMAT)) + b"\n", replace=False)

    def put(self, path: str, data: bytes) -> None:
        make_folder((self.at / path).parent)
        write(self.at / path, data)

    def add_score(
        self, scores: Sequence[Score], rows: pl.DataFrame, columns: Mapping[str, pl.DataType], flips: Sequence[Flip]
    ) -> None:
        """Keep one result's figures, and its rows in the `columns` that its benchmark declares."""
        score_id = scores[0].score_id
        if rows.select(ROW_LABELS).null_count().sum_horizontal().item():
            raise ValueError(f"every row needs each of {ROW_LABELS}")
        stored = rows.select(
            pl.lit(score_id, pl.Enum([score_id])).alias("score_id"),
            *(pl.col(name) if rows[name].dtype == pl.Enum else pl.col(name).cast(pl.String) for name in ROW_LABELS),
            *(pl.col(name).cast(kind) for name, kind in columns.items()),
        )
        tables = {f"examples/{scores[0].benchmark}": encode_rows(stored), "scores": encode_records(scores)}
        tables |= {"flips": encode_records(flips)} if flips else {}
        concurrently(lambda table: self.put(f"{table}/{score_id}.parquet", tables[table]), list(tables))

    def add_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """Keep a batch's outcomes so far, in place of those that it kept before."""
        if outcomes:
            self.put(f"outcomes/{outcomes[0].batch}.parquet", encode_records(outcomes))

    def score_ids(self, tree: Tree) -> set[str]:
        """The scores that are here whole. Listing through `tree` also shows it the store's leftovers."""
        for table in ("outcomes", "flips", "cache"):
            tree[self.at / table]
        tree[self.at]
        examples = tree[self.at / "examples"]
        with_rows = {file.stem for name in examples.folders for file in tree[examples.at / name].ending(".parquet")}
        return with_rows & {file.stem for file in tree[self.at / "scores"].ending(".parquet")}

    def batches(self) -> dict[str, File]:
        """Oldest first, since an id starts with its time."""
        return {file.stem: file for file in list_folder(self.at / "outcomes").ending(".parquet")}

    def latest(self, until: str | None = None) -> dict[Identity, Outcome]:
        """Each result's latest outcome, now or as of a batch."""
        files = [file for batch, file in self.batches().items() if until is None or batch <= until]
        return {outcome.identity: outcome for outcome in to_records(self._latest(files), Outcome)}

    def scores(self, ids: Collection[str], view: str) -> list[Score]:
        table = self._scores(ids)
        return to_records(table.filter(pl.col("view") == view), Score) if table.height else []

    def rows(self, score: Score) -> pl.DataFrame:
        return _read([(self.at / f"examples/{score.benchmark}/{score.score_id}.parquet").file()]).drop("score_id")

    def flips(self, score_id: str) -> list[Flip]:
        file = (self.at / f"flips/{score_id}.parquet").as_file()
        return to_records(_read([file]), Flip) if file else []

    def refresh_cache(self) -> None:
        """Fold the history into two files, so that reading stays quick after years of nightly batches."""
        files = list(self.batches().values())
        latest = self._latest(files)
        if latest.height:
            self._cache("latest", latest, files)
            self._cache("scores", self._scores(latest["score_id"].drop_nulls().to_list()), [])

    def _latest(self, files: Sequence[File]) -> pl.DataFrame:
        table, folded = self._cached("latest")
        if not folded <= {_version(file) for file in files}:
            table, folded = pl.DataFrame(), set()
        unread = [file for file in files if _version(file) not in folded]
        for start in range(0, len(unread), 32):
            table = pl.concat([table, _read(unread[start : start + 32])], how="diagonal")
            table = table.sort("batch").unique(_IDENTITY, keep="last").sort(_IDENTITY)
        return table

    def _scores(self, ids: Collection[str]) -> pl.DataFrame:
        table, _ = self._cached("scores")
        table = table.filter(pl.col("score_id").is_in(list(ids))) if table.height else table
        unread = set(ids) - set(table["score_id"].unique() if table.height else ())
        files = (
            [file for file in list_folder(self.at / "scores").ending(".parquet") if file.stem in unread]
            if unread
            else []
        )
        return pl.concat([table, _read(files)], how="diagonal") if files else table

    def _cache(self, name: str, table: pl.DataFrame, files: Sequence[File]) -> None:
        """A line that lists the files folded in, then Arrow IPC: no glob for Parquet finds these rows twice."""
        folded = msgspec.json.encode([_version(file) for file in files])
        self.put(f"cache/{name}.bin", folded + b"\n" + table.write_ipc(None, compression="lz4").getvalue())

    def _cached(self, name: str) -> tuple[pl.DataFrame, set[str]]:
        with contextlib.suppress(NotFound, msgspec.DecodeError, pl.exceptions.PolarsError, OSError):
            folded, _, table = (self.at / f"cache/{name}.bin").file().read().partition(b"\n")
            return pl.read_ipc(table), msgspec.json.decode(folded, type=set[str])
        return pl.DataFrame(), set()


def _version(file: File) -> str:
    return f"{file.name}:{file.size}"  # a running batch rewrites its file, each time with more rows


def _read(files: Sequence[File]) -> pl.DataFrame:
    contents = concurrently(File.read, files)
    try:
        return pl.read_parquet(contents)
    except pl.exceptions.PolarsError as error:
        for file in files if len(files) > 1 else ():
            _read([file])  # to name the one at fault
        remedy = "Restore the file, or move it away and run again."
        raise Refusal("damaged store", files[0], str(error).splitlines()[0], remedy) from None
