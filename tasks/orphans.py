"""Deals with orphans: metrics files that we wrote, and that no result writes any more.

An orphan is removed if its result now has a metrics file of another name. Otherwise it is kept, and marked as stale.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from vlm_rescore.core.actions import Action, MetricsFilesReplaced, OrphanFlaggedAsStale
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.storage.concurrency import catch_refusals
from vlm_rescore.storage.location import File
from vlm_rescore.storage.writes import remove
from vlm_rescore.tasks import metrics_file, metrics_names
from vlm_rescore.tasks.plan import Plan

_STALE_REASON = "no result in this folder writes this file any more"


def clear_orphans(plan: Plan, outcomes: Sequence[ResultOutcome]) -> list[Action]:
    """Remove or mark the metrics files that we wrote and no result writes any more, and return what was done."""
    batch = plan.batch
    if batch.dry_run or batch.store_only:
        return []
    orphans = _unused_metrics_files(plan, outcomes)
    if not orphans:
        return []
    scored_by_folder = _predictions_with_current_metrics(outcomes)
    recorded_outputs = {file.file for outcome in plan.stored.previous.values() for file in outcome.files("output")}

    def clear(file: File) -> Literal["removed", "marked"] | None:
        scored = scored_by_folder.get(str(file.parent), set())
        return _clear_orphan(file, scored, batch.suffix, is_recorded_output=str(file) in recorded_outputs)

    fates = dict(zip(orphans, catch_refusals(clear, orphans, batch.timeout), strict=True))
    done: list[Action] = [OrphanFlaggedAsStale(str(file)) for file, fate in fates.items() if fate == "marked"]
    if removed := [str(file) for file, fate in fates.items() if fate == "removed"]:
        done.append(MetricsFilesReplaced(removed))
    return done


def _predictions_with_current_metrics(outcomes: Sequence[ResultOutcome]) -> dict[str, set[str]]:
    """Return, for each folder, the names of the predictions files whose scores are in a current metrics file."""
    names_by_folder: dict[str, set[str]] = defaultdict(set)
    for outcome in outcomes:
        if outcome.is_scored and outcome.files("output"):
            names_by_folder[outcome.folder].update(file.name for file in outcome.files("predictions"))
    return names_by_folder


def _clear_orphan(
    file: File, scored_predictions: set[str], suffix: str, *, is_recorded_output: bool
) -> Literal["removed", "marked"] | None:
    """Remove an unused metrics file if it has been replaced, or else mark it as stale. Return None if it is untouched.

    It has been replaced if it scored one of `scored_predictions`: the files in its folder that have current metrics.
    It is touched only if the store records it as our output, or if it has a name that we could have given it.
    """
    if not scored_predictions and metrics_file.is_marked_stale(file, _STALE_REASON):
        return None  # It is already marked and nothing replaces it, so its many megabytes need not be read.
    location = file.with_path(file.path)  # Unlike `file`, this reads whichever version is there now.
    dataset, predictions = metrics_file.dataset_and_predictions(location)
    has_our_name = metrics_names.may_be_ours(file.name, suffix, [dataset, *predictions])
    if not (is_recorded_output or has_our_name):
        return None
    if scored_predictions.intersection(predictions):
        remove(location)
        return "removed"
    return "marked" if metrics_file.mark_stale(location, _STALE_REASON) else None


def _unused_metrics_files(plan: Plan, outcomes: Sequence[ResultOutcome]) -> list[File]:
    """Return the files that are named like our metrics files, and belong to no result that is still in the tree."""
    in_use = {file.file for outcome in outcomes if outcome.is_present for file in outcome.files("output")}
    plain_name = metrics_names.file_name(plan.batch.suffix)
    refused = {outcome.identity: outcome for outcome in outcomes if outcome.problem}
    for discovered in plan.discovery.results:
        outcome = refused.get(discovered.identity)
        if outcome and discovered.is_alone:
            # The folder's only result was refused. Its worker marks the file with the plain name as stale, so that one
            # needs no clearing. Any other file that it once wrote counts as unused, or it would go on looking current.
            in_use.difference_update(file.file for file in outcome.files("output"))
            in_use.add(str(discovered.result.folder / plain_name))
    return [file for file in plan.discovery.metrics_files if str(file) not in in_use]
