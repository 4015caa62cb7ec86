"""Metrics files of ours that no result writes any more.

One is removed if its result now has a file of another name. Otherwise it is marked as stale, and kept.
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

_REASON = "no result in this folder writes this file any more"


def clear_orphans(plan: Plan, outcomes: Sequence[ResultOutcome]) -> list[Action]:
    """Remove or flag the metrics files that no result writes any more."""
    batch = plan.batch
    if batch.dry_run or batch.store_only:
        return []
    orphans = _orphans(plan, outcomes)
    if not orphans:
        return []
    with_a_file: dict[str, list[ResultOutcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.is_scored and outcome.files("output"):
            with_a_file[outcome.folder].append(outcome)
    on_record = {file.file for outcome in plan.stored.previous.values() for file in outcome.files("output")}

    def cleared(file: File) -> Literal["removed", "marked"] | None:
        if not with_a_file[str(file.parent)] and metrics_file.is_marked_stale(file, _REASON):
            return None  # Nothing more can happen to it, so a file of many megabytes is not read every night.
        place = file.with_path(file.path)
        dataset, predictions = metrics_file.sources_of(place)
        if not (str(file) in on_record or metrics_names.may_be_ours(file.name, batch.suffix, [dataset, *predictions])):
            return None
        in_other_files = (own for outcome in with_a_file[str(file.parent)] for own in outcome.files("predictions"))
        if any(own.name in predictions for own in in_other_files):
            remove(place)
            return "removed"
        return "marked" if metrics_file.mark_stale(place, _REASON) else None

    answers = dict(zip(orphans, catch_refusals(cleared, orphans, batch.timeout), strict=True))
    done: list[Action] = [OrphanFlaggedAsStale(str(file)) for file, answer in answers.items() if answer == "marked"]
    if removed := [str(file) for file, answer in answers.items() if answer == "removed"]:
        done.append(MetricsFilesReplaced(removed))
    return done


def _orphans(plan: Plan, outcomes: Sequence[ResultOutcome]) -> list[File]:
    in_use = {file.file for outcome in outcomes if outcome.is_present for file in outcome.files("output")}
    name = metrics_names.file_name(plan.batch.suffix)
    stopped = {outcome.identity: outcome for outcome in outcomes if outcome.problem}
    for found in plan.discovery.results:
        if found.alone and (outcome := stopped.get(found.identity)):  # only the plain name was marked for it
            in_use.difference_update(file.file for file in outcome.files("output"))
            in_use.add(str(found.result.folder / name))
    return [file for file in plan.discovery.metrics_files if str(file) not in in_use]
