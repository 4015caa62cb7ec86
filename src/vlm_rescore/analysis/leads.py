"""Tests whether the best of several results is significantly ahead of another."""

from __future__ import annotations

from collections.abc import Iterable

from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.rows import Lead, Section
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.scores import Estimate
from vlm_rescore.stats import statistics
from vlm_rescore.storage.store.store import Store


def assess_lead(delta: float, change: Estimate | None, alternatives: int) -> Lead:
    """Return the margin and the p-value of a lead of `delta`, given the paired estimate `change`.

    Any of the `alternatives` might have come out on top by chance, so the p-value is multiplied by their number
    (Bonferroni's correction).
    """
    if change is None or change.delta_se is None:
        return Lead(delta, None, None, alternatives)
    p_value = statistics.p_value(delta, change.delta_se, change.clusters)
    margin = statistics.margin(change.delta_se, change.clusters)
    return Lead(delta, margin, min(1.0, alternatives * p_value), alternatives)


def add_leads(store: Store, sections: Iterable[Section]) -> None:
    """In each section whose first place changed, test the new leader against the former one and set `section.lead`."""
    stored_rows = StoredRows(store)
    for section in sections:
        if not section.has_new_leader:
            continue
        before, now = section.leaders()
        former, leader = before[0], now[0]
        shared = SharedExamples.of(stored_rows, [leader.result_score, former.result_score], leader.row.space)
        change = shared.difference(leader.result_score, former.result_score) if shared else None
        ranked = [line for line in section.lines if line.row.rank_new and line.row.copy_of is None]
        alternatives = len(ranked) - 1  # any of them but the former leader might have taken the lead
        section.lead = assess_lead((leader.ranked_new or 0) - (former.ranked_new or 0), change, max(1, alternatives))
