"""Whether the run with the highest score is significantly better than the one that had it before."""

from __future__ import annotations

from collections.abc import Iterable

from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.rows import Lead, Section
from vlm_rescore.analysis.shared_examples import SharedExamples
from vlm_rescore.core.scores import Estimate
from vlm_rescore.stats import statistics
from vlm_rescore.storage.store.store import Store


def lead_of(delta: float, change: Estimate | None, rivals: int) -> Lead:
    """Test a lead. Any of the `rivals` might have come out on top, so it counts as that many tests (Bonferroni)."""
    if change is None or change.delta_se is None:
        return Lead(delta, None, None, rivals)
    p_value = statistics.p_value(delta, change.delta_se, change.clusters)
    return Lead(delta, statistics.margin(change.delta_se, change.clusters), min(1.0, rivals * p_value), rivals)


def add_leads(store: Store, sections: Iterable[Section]) -> None:
    """Give each section whose first place changed hands the test of its new leader against the former one."""
    stored = StoredRows(store)
    for section in sections:
        if not section.has_new_leader:
            continue
        before, now = section.leaders()
        former, leader = before[0], now[0]
        shared = SharedExamples.of(stored, [leader.figure, former.figure], leader.row.space)
        change = shared.difference(leader.figure, former.figure) if shared else None
        rivals = sum(bool(line.row.rank_new) and line.row.copy_of is None for line in section.lines) - 1
        section.lead = lead_of((leader.ranked_new or 0) - (former.ranked_new or 0), change, max(1, rivals))
