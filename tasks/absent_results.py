"""Works out what has become of the stored results that a batch's search did not find."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vlm_rescore.core.outcomes import Identity, ResultOutcome
from vlm_rescore.storage.location import is_within
from vlm_rescore.tasks.discovered import DiscoveredResult, Discovery
from vlm_rescore.tasks.open_store import StoreSnapshot


class AbsentResults(NamedTuple):
    """The last outcomes of the stored results that the search did not find."""

    gone: list[ResultOutcome]
    """Those whose folder was searched, and no longer holds them."""
    out_of_reach: list[ResultOutcome]
    """Those whose folder or files could not be read, and which may still be there."""


def absent_results(stored: StoreSnapshot, discovery: Discovery) -> AbsentResults:
    """Return the stored results that were in the searched folders and were not found.

    A result is `out_of_reach` if its folder or a predictions file could not be read. Otherwise it is `gone`, unless
    the user excluded it from the search. Results that an earlier batch recorded as vanished are left out.
    """
    present = {discovered.identity for discovered in discovery.results}
    searched = list(map(str, discovery.searched))
    unreachable = list(map(str, discovery.unreachable))
    excluded = list(map(str, discovery.excluded))
    # A root is the folder that a result's name is relative to. Results stored under any other root are left alone.
    roots_of_this_search = {root for root, _, _ in present}.union(searched)
    absent = AbsentResults([], [])
    for identity, outcome in stored.previous.items():
        if identity in present or outcome.state == "vanished":
            continue
        was_searched_for = outcome.root in roots_of_this_search and is_within(outcome.folder, searched)
        if not was_searched_for:
            continue
        paths = [outcome.folder, *(predictions.file for predictions in outcome.files("predictions"))]
        if any(is_within(path, unreachable) for path in paths):
            absent.out_of_reach.append(outcome)
        elif not any(is_within(path, excluded) for path in paths):
            absent.gone.append(outcome)
    return absent


def renamed_results(
    gone: Sequence[ResultOutcome], results: Sequence[DiscoveredResult]
) -> dict[Identity, ResultOutcome]:
    """Return those of `gone` whose predictions now belong to a result of another name, with `renamed_to` set.

    A result counts as renamed if it shares a predictions file with one of the `results` found in the same folder.
    """
    folders = {(outcome.root, outcome.result) for outcome in gone}  # `result` is the folder's path below the root.
    name_by_file: dict[tuple[str, str, str], str] = {}
    for discovered in results:
        root, folder, name = discovered.identity
        if (root, folder) in folders:
            for file in discovered.result.predictions:
                name_by_file.setdefault((root, folder, file.name), name)
    renamed = {}
    for outcome in gone:
        # `file` names the first predictions file as it was last found. `files` lists those behind the latest score,
        # if there is one.
        first_predictions_name = outcome.file or ""
        scored_names = (file.name for file in outcome.files("predictions"))
        for file_name in (first_predictions_name, *scored_names):
            new_name = name_by_file.get((outcome.root, outcome.result, file_name))
            if new_name is not None:
                renamed[outcome.identity] = outcome.replace(renamed_to=new_name)
                break
    return renamed
