"""Renders the HTML report, which is a single file that makes no network request.

The summary is plain HTML, so it shows even without JavaScript. The scripts in `templates/` draw the rest from data in
the page. They read `overview` at once, and unpack the larger parts only when a run or a pair of runs is opened.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import resources

import jinja2
import msgspec
from markupsafe import Markup

from vlm_rescore.analysis import history
from vlm_rescore.analysis.labels import Label
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.version import __version__
from vlm_rescore.reports.page import details, links, overview, pairs, thumbnails
from vlm_rescore.reports.page.contents import Contents
from vlm_rescore.reports.summary import new_results
from vlm_rescore.reports.summary.build import summarize
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.model import Section, Summary
from vlm_rescore.storage.concurrency import in_thread
from vlm_rescore.storage.store.store import Store

_SCRIPTS = ("basics", "charts", "curves", "overview", "run", "statistics", "pair", "main")


def render_report(
    store: Store, labels: Sequence[Label] = (), *, baseline: str | None = None, batch: BatchResult | None = None
) -> str:
    """Return the report of a store. It opens with the summary of `batch`, which by default is the store's last."""
    contents = Contents(store, labels)
    flips = contents.flips.values()
    pictures = in_thread(lambda: thumbnails.make_thumbnails(flips, store))  # Pillow lets other threads run meanwhile.
    data = {
        "overview": _as_json(overview.build_overview(contents, baseline)),
        "pairs": _as_compressed_json(pairs.build_blocks(contents)),
        # These come last, because `result` waits for the thread that makes the thumbnails.
        "details": _as_compressed_json(details.build_details(contents, pictures.result())),
        "pictures": _as_json(pictures.result()),
    }
    batch = history.last_batch(store) if batch is None else batch
    summary = summarize(batch, complete=True)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        version=__version__,
        spaces=contents.spaces,
        as_of=max((record.time for record in contents.batches), default=None),
        summary=summary,
        sections=_sections(contents, summary, batch),
        label_warnings=map(str, contents.label_warnings),
        pieces=partial(links.split_at_run_names, contents, summary.names),
        data=data,
        style=_read_asset("report.css"),
        script=Markup("\n").join(_read_asset(f"{name}.js") for name in _SCRIPTS),
    )


def _sections(contents: Contents, summary: Summary, batch: BatchResult) -> list[Section]:
    """Return the sections of the summary of `batch`, for the report.

    If the batch changed nothing, the section on new results is taken from the last batch that changed something. Its
    opening sentence (`answer`) then tells of both batches.
    """
    if batch.changed or not contents.changes:
        return list(summary.sections)
    last_change = contents.changes[-1]
    earlier_batch = next(record for record in contents.batches if record.batch == last_change.after.batch)
    earlier = new_results.section(Context(history.read_batch(contents.store, earlier_batch)))
    addition = f" The batch of {earlier_batch.time:%Y-%m-%d %H:%M} UTC had {earlier.answer}" if earlier.items else ""
    return [
        replace(earlier, answer=section.answer + addition) if section.key == earlier.key else section
        for section in summary.sections
    ]


def _read_asset(name: str) -> Markup:
    """Return a script or a style sheet from `templates/`, to be embedded without escaping."""
    return Markup((resources.files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _as_json(value: object) -> Markup:
    """Encode a value as JSON for a script element. `<` is escaped, so that no name or answer can end the element."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def _as_compressed_json(value: object) -> Markup:
    """Encode a value as compressed JSON in base64, for the page to unpack on demand."""
    return _as_json(base64.b64encode(zlib.compress(msgspec.json.encode(value), 3)).decode())
