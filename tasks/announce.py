"""The last step of a batch. Until its summary has been published, its changes count as not yet reported."""

from __future__ import annotations

import contextlib

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.store.store import Store


def mark_announced(result: BatchResult) -> None:
    """Record in the store that the batch's summary has been published."""
    if result.store and not result.dry_run:
        with contextlib.suppress(Refusal):  # The next batch then reports the changes again, which does no harm.
            Store(result.store).mark_announced(result.id)
