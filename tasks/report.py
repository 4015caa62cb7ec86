"""The step that writes the HTML report."""

from __future__ import annotations

from vlm_rescore.core.actions import ReportWritten
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import Problem
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.store.store import Store
from vlm_rescore.storage.tree import list_folder
from vlm_rescore.storage.writes import make_folder, remove, write_below

KEPT_REPORTS = 30


def write_report(result: BatchResult, store: Location, archive: Location | None = None) -> BatchResult:
    """Write `report.html` in the store, and return the batch's result with the report's path or the fault.

    If `archive` is given, a copy goes in its `reports/` folder, which keeps those of the last batches. In a dry run, or
    if the store does not exist, nothing is written and the result is returned as it is.
    """

    def write(at: Location) -> str:
        """Write the report in the store `at`, and return its path, or that of its copy if there is an archive."""
        from vlm_rescore.reports.page.render import render_report

        # The report summarizes this batch if its result names a store, and otherwise the store's last batch.
        batch = result if result.store else None
        page = render_report(Store(at), batch=batch).encode()
        write_below(at, "report.html", page)
        if archive is None:
            return str(at / "report.html")
        make_folder(archive)
        write_below(archive, f"reports/{result.id}.html", page)
        oldest_first = list_folder(archive / "reports").ending(".html")  # A batch's id starts with its time.
        for old in oldest_first[:-KEPT_REPORTS]:
            remove(old)
        return str(archive / f"reports/{result.id}.html")

    if result.dry_run or not store.is_folder():
        return result
    path = catch_refusal(write, store)
    if isinstance(path, Refusal):
        return result.replace(problems=(*result.problems, Problem.of(path)))
    written = str(ReportWritten(str(store / "report.html")))
    return result.replace(done=(*result.done, written), report=path)
