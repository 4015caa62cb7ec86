"""The last step: a batch's news counts as told only once its summary has been published."""

from __future__ import annotations

import contextlib

from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal
from vlm_rescore.storage.store.store import Store


def mark_announced(result: BatchResult) -> None:
    if result.store and not result.dry_run:
        with contextlib.suppress(Refusal):  # the next batch then repeats the news, which does no harm
            Store(result.store).mark_announced(result.id)
