"""The store's history: its batches, the outcomes that each batch stored, and the roots that they were found in."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter

import msgspec
import polars as pl

from vlm_rescore.core.batches import BatchRecord
from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.storage import migration
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.parquet import empty_table, encode_records, to_records
from vlm_rescore.storage.store import renames, states
from vlm_rescore.storage.store.cached_tables import CachedTable, versions_of
from vlm_rescore.storage.store.files import StoreFiles
from vlm_rescore.storage.store.roots import Root, Roots

OUTCOMES_CACHE = "latest.bin"
IDENTITY_COLUMNS = ["root", "result", "name"]


class OutcomeTables(StoreFiles):
    """Reads and writes the `batches`, `outcomes` and `roots` of a store."""

    def add_outcomes(self, outcomes: Sequence[ResultOutcome]) -> None:
        """Store a batch's outcomes so far, replacing those that the same batch stored earlier."""
        if outcomes:
            stored = list(map(self.roots.to_stored().outcome, outcomes))
            self.put(f"outcomes/{outcomes[0].batch}.parquet", encode_records(stored))

    def add_batch(self, batch: BatchRecord) -> None:
        """Store the record of a batch, replacing its earlier one."""
        self.put(f"batches/{batch.batch}.parquet", encode_records([self.roots.to_stored().batch(batch)]))

    def add_root(self, root: Root) -> None:
        """Store the record of a root, unless the same record is already stored."""
        if root != self.roots.known.get(root.name):
            self.put(root.file, msgspec.json.format(msgspec.json.encode(root)) + b"\n")

    @cached_property
    def roots(self) -> Roots:
        """The runs roots and dataset roots that the store knows, and where each is now."""
        known = {}
        for file in self.files("roots").values():
            try:
                root = msgspec.json.decode(Location.read(file), type=Root)
                known[root.name] = root
            except msgspec.DecodeError:
                self.damaged[str(file)] = file
        # Store format 1 has no records of roots, so they are made from the roots that its outcomes name.
        outcomes = pl.concat(self._last_outcomes(self._outcome_files, ["batch", *IDENTITY_COLUMNS]))
        known |= {root.name: root for root in migration.unrecorded_roots(outcomes, list(known), self.at)}
        return Roots(self.at, known.values())

    def batches(self) -> list[BatchRecord]:
        """Return the records of all batches, oldest first."""
        batch_files = self.files("batches")
        # Stored paths are translated to where their roots are now.
        batches = list(map(self.roots.to_present().batch, self.records(BatchRecord, batch_files.values())))
        # In store format 1, a batch left only its outcomes, so its record is made from them.
        without_record = [file for batch_id, file in self.files("outcomes").items() if batch_id not in batch_files]
        batches += migration.unrecorded_batches(self.table(ResultOutcome, without_record))
        return sorted(batches, key=lambda batch: batch.batch)

    def recorded(
        self, until: str | None = None, *, brief: bool = False, without: Container[Identity] = ()
    ) -> dict[Identity, ResultOutcome]:
        """Return each result's last stored outcome.

        Args:
            until: The id of a batch. The outcomes of later batches are ignored.
            brief: Leave out each outcome's inputs and its audit's candidates, which are most of its size. It has
                no effect with `until`.
            without: The results to leave out, which saves the time and memory of decoding them.
        """
        if until:  # The history already has each result under its latest name, and is in order of time.
            earlier = (outcome for outcome in self.history() if outcome.batch <= until)
            return {outcome.identity: outcome for outcome in earlier if outcome.identity not in without}
        columns = [name for name in ResultOutcome.__struct_fields__ if not (brief and name == "inputs")]
        to_present = self.roots.to_present()

        def is_wanted(stored: Identity) -> bool:
            root, result, name = stored
            return (to_present.text(root), result, name) not in without

        outcomes = []
        for table in self._last_outcomes(self._outcome_files, columns, is_wanted):
            table = table.filter(pl.col("renamed_to").is_null())  # The others stand for a result's former name.
            if brief:  # Empty the audit's list of candidates, which is stored as `readings`.
                table = table.with_columns(pl.col("audit").struct.with_fields(pl.field("readings").list.head(0)))
            outcomes += to_records(table, ResultOutcome)
        outcomes.sort(key=attrgetter("root", "result", "name"))
        return {outcome.identity: outcome for outcome in map(to_present.outcome, outcomes)}

    def latest(
        self, until: str | None = None, *, brief: bool = False, without: Container[Identity] = ()
    ) -> dict[Identity, ResultOutcome]:
        """Return each result's last stored outcome, with its state brought up to date.

        For example, a result is `current` if a later batch found it unchanged, and `unreachable` if its root is gone.
        Batches after the id `until` are ignored, and so are the results in `without`. Unless `until` is given, `brief`
        leaves out each outcome's inputs and its audit's candidates.
        """
        newest_first = [batch for batch in reversed(self.batches()) if not until or batch.batch <= until]
        finished = [batch for batch in newest_first if batch.finished]
        # A batch writes its outcomes before its record. They are listed again now, so that none seems to be lost.
        self.__dict__.pop("_outcome_files", None)  # This resets the cached property.
        recorded = self.recorded(until, brief=brief, without=without)
        lost = self._lost_outcomes(newest_first)
        self._note_missing_outcome_files(newest_first, finished)
        gone_roots = None if until else self.roots.gone
        return {
            identity: states.with_current_state(outcome, finished, lost, gone_roots)
            for identity, outcome in recorded.items()
        }

    def history(self) -> list[ResultOutcome]:
        """Return every stored outcome, oldest first, with its result's latest name and its root's present path."""
        return list(map(self.roots.to_present().outcome, renames.under_latest_names(self.history_as_stored())))

    def history_as_stored(self) -> list[ResultOutcome]:
        """Return every stored outcome, oldest first, with the names and paths that it was stored under."""
        return self.records(ResultOutcome, self.files("outcomes").values())

    def unannounced(self, recorded: Mapping[Identity, ResultOutcome]) -> dict[Identity, ResultOutcome | None]:
        """Return the results whose outcome in `recorded` no published summary has reported.

        Each is mapped to its last outcome that was reported, or to None if there is none.
        """
        was_announced = states.announcement_test(self.batches())
        last_announced: dict[Identity, ResultOutcome | None] = {
            identity: None for identity, outcome in recorded.items() if not was_announced(outcome)
        }
        if last_announced:
            for outcome in self.history():
                if outcome.identity in last_announced and was_announced(outcome):
                    last_announced[outcome.identity] = outcome
        return last_announced

    def announced_before(self, batch_id: str) -> dict[Identity, ResultOutcome]:
        """Return each result's last outcome that a published summary had reported when that batch began."""
        was_announced = states.announcement_test([batch for batch in self.batches() if batch.batch < batch_id])
        earlier = (outcome for outcome in self.history() if outcome.batch < batch_id)
        return {outcome.identity: outcome for outcome in earlier if was_announced(outcome)}

    def mark_announced(self, batch_id: str) -> None:
        """Record that a finished batch's summary was published."""
        path = f"batches/{batch_id}.parquet"
        for batch in self.records(BatchRecord, [self.at / path]):
            if batch.unannounced:
                self.put(path, encode_records([batch.replace(unannounced=False)]))

    @cached_property
    def _outcome_files(self) -> list[File]:
        """The files of outcomes, listed only once because several reads need the same list."""
        return list(self.files("outcomes").values())

    def _lost_outcomes(self, newest_first: Sequence[BatchRecord]) -> dict[str, BatchRecord]:
        """Map the hash of each result in an absent or damaged file of outcomes to the last batch with such a file."""
        present = {file.stem for file in self._outcome_files}
        damaged = {file.stem for file in self._outcome_files if str(file) in self.damaged}
        lost: dict[str, BatchRecord] = {}
        for batch in reversed(newest_first):
            if batch.batch not in present or batch.batch in damaged:
                lost |= dict.fromkeys(batch.outcomes, batch)  # A batch's record lists the hashes of its results.
        return lost

    def _note_missing_outcome_files(self, batches: Sequence[BatchRecord], finished: Sequence[BatchRecord]) -> None:
        """Add each absent file of outcomes to `missing`, unless later batches have searched all of its folders."""
        present = {file.stem for file in self._outcome_files}
        for batch in batches:
            if batch.outcomes and batch.batch not in present:
                was_redone = all(states.was_searched_after(folder, batch.batch, finished) for folder in batch.searched)
                if not was_redone:
                    self.missing.add(str(self.at / f"outcomes/{batch.batch}.parquet"))

    def _last_outcomes(
        self,
        files: Sequence[File],
        columns: Sequence[str] | None,
        is_wanted: Callable[[Identity], bool] = lambda _: True,
    ) -> Iterator[pl.DataFrame]:
        """Yield the last outcome in `files` of each wanted result, in one or more slices of a table.

        Files that the cached table was made from are not read again. Only one slice is decoded at a time, since the
        outcomes of a large store take hundreds of megabytes as one table.
        """
        empty = empty_table(ResultOutcome)
        cached = self._cached_table(OUTCOMES_CACHE, ResultOutcome)
        if not cached.sources <= versions_of(files):  # One of the files that it was made from has changed or gone.
            cached = CachedTable.of([empty], ())
        cached.extend(self.slices(ResultOutcome, [file for file in files if not cached.was_made_from(file)]))

        keys_by_slice = [table.rows() for table in cached.slices(["batch", *IDENTITY_COLUMNS])]
        last_batch: dict[Identity, str] = {}
        for key in chain.from_iterable(keys_by_slice):
            batch_id, identity = key[0], key[1:]
            last_batch[identity] = max(batch_id, last_batch.get(identity, ""))
        yield empty.select(columns or empty.columns)  # Callers concatenate the slices, which needs at least one.
        for index, keys in enumerate(keys_by_slice):
            is_kept = []
            for key in keys:
                batch_id, identity = key[0], key[1:]
                is_kept.append(batch_id == last_batch[identity] and is_wanted(identity))
            if any(is_kept):
                table = cached.slice(index, columns)
                yield table if all(is_kept) else table.filter(is_kept)
