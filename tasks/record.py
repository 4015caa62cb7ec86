"""Step 6: keep a batch's outcomes, and clear what interrupted batches left."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence

from vlm_rescore.errors import Refusal
from vlm_rescore.records import Outcome
from vlm_rescore.storage.store import Store
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.writes import remove
from vlm_rescore.tasks.discover import Survey
from vlm_rescore.tasks.plan import Planner

CHECKPOINT_SECONDS = 30


def vanished(survey: Survey, planner: Planner) -> list[Outcome]:
    """Known results that a search of their whole root no longer finds, where nothing kept it from looking."""
    roots, here = set(map(str, survey.searched)), {found.identity for found in survey.found}
    hidden = tuple(f"{folder}/" for folder in survey.unreadable)
    return [
        outcome.but(batch=planner.batch, time=planner.time, state="vanished", reason="it is no longer in the tree")
        for identity, outcome in planner.previous.items()
        if outcome.root in roots and identity not in here and outcome.state != "vanished"
        if not f"{outcome.folder}/".startswith(hidden)
    ]


def collect(outcomes: Iterable[Outcome], store: Store | None) -> list[Outcome]:
    """Gather outcomes as they come, saving them now and then, so that a batch that is killed keeps its progress."""
    gathered, saved = [], time.monotonic()
    for outcome in outcomes:
        gathered.append(outcome)
        if store and time.monotonic() - saved > CHECKPOINT_SECONDS:
            with contextlib.suppress(Refusal):  # `record` will meet the same fault, and report it
                store.add_outcomes(gathered)
            saved = time.monotonic()
    return gathered


def record(store: Store, outcomes: Sequence[Outcome]) -> None:
    store.add_outcomes(outcomes)
    with contextlib.suppress(Refusal):  # readers do without it
        store.refresh_cache()


def clear_leftovers(tree: Tree) -> None:
    for file in tree.leftovers():
        with contextlib.suppress(Refusal):  # a colleague's, in a folder that is not ours to change
            remove(file)
