"""The Parquet store, which docs/store.md describes.

It needs no lock, because no two writers ever disagree about a file. Each batch writes files of its own: first its
scores, and then the outcomes that point to them. A file of ground truth is named by a hash of its content.
"""

from __future__ import annotations

from collections.abc import Collection

import polars as pl

from vlm_rescore.core.drawn_examples import Flip
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.storage.parquet import to_records
from vlm_rescore.storage.store.cached_tables import CachedTable, versions_of
from vlm_rescore.storage.store.outcome_tables import IDENTITY_COLUMNS, OUTCOMES_CACHE, OutcomeTables
from vlm_rescore.storage.store.packed_tables import SCORES_CACHE, PackedTables
from vlm_rescore.storage.store.roots import DEFAULT_NAME


class Store(OutcomeTables, PackedTables):
    """A store, with the methods for its history from `OutcomeTables` and those for its scores from `PackedTables`."""

    def require(self) -> Store:
        """Return this store, or raise a usage error if it does not exist."""
        if self.format() is None:
            default = f"RUNS_ROOT/{DEFAULT_NAME}"
            raise UsageError(f"There is no store at {self.at}. `run` creates one, by default at {default}.")
        return self

    def flips(self, ids: Collection[str]) -> list[Flip]:
        """Return the saved examples that rescoring turned right or wrong in these scores, with present image paths."""
        present_path = self.roots.to_present().text
        flips = to_records(pl.concat(self._read_by_score(Flip, "flips", ids)), Flip)
        return [flip.replace(image=present_path(flip.image)) for flip in flips]

    def refresh_cache(self, rescored: Collection[str] = ()) -> None:
        """Cache each result's last outcome and scores, so that reading stays quick after years of nightly batches.

        `rescored` has the ids of the scores that were just written, which replace any cached ones.
        """
        files = list(self.files("outcomes").values())
        self._files_by_score.clear()  # Which file holds each score may have changed since it was looked up.
        sources = versions_of(files)
        if not rescored and self._is_cache_made_from(sources):
            return
        self.cache.put(OUTCOMES_CACHE, CachedTable.of(self._last_outcomes(files, columns=None), sources).encode())
        # This reads only a few columns back from the cache just written, as whole outcomes take too much memory.
        outcomes = pl.concat(self._last_outcomes(files, ["batch", *IDENTITY_COLUMNS, "score_id"]))
        ids = outcomes["score_id"].drop_nulls().to_list()
        self.cache.put(SCORES_CACHE, CachedTable.of(self._score_slices(ids, rescored), sources).encode())

    def _is_cache_made_from(self, sources: set[str]) -> bool:
        """Return whether both cached tables were made from exactly these versions of the files of outcomes."""
        outcomes = self._cached_table(OUTCOMES_CACHE, ResultOutcome)
        return outcomes.sources == self._cached_table(SCORES_CACHE, MetricScore).sources == sources
