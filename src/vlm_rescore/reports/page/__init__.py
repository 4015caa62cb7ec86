"""The HTML report: one file, with no request to anywhere."""

from __future__ import annotations

import base64
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2

from vlm_rescore import __version__
from vlm_rescore.analysis.comparison import old_and_new
from vlm_rescore.analysis.rows import Comparison, Line, Section
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.errors import UsageError, count, some
from vlm_rescore.grounding.truth import ASPECTS
from vlm_rescore.records import Flip, Outcome
from vlm_rescore.reports import picture, sentences, summary
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store import Store

_SLOPES, _GALLERY, _LABEL_HEIGHT = 10, 12, 17


@dataclass(frozen=True)
class Slope:
    line: Line
    old_y: float
    new_y: float
    label_y: float


def render_report(store: Store) -> str:
    outcomes = list(store.latest().values())
    comparison = old_and_new(store, outcomes, Selection())
    moved = [
        section for section in comparison.shown() if any(line.row.delta and line.row.rank_new for line in section.lines)
    ]
    audited = summary.audited(outcomes)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        version=__version__,
        quoted=sentences.quoted,
        title_of=sentences.title,
        as_of=max((outcome.time for outcome in outcomes), default=None),
        findings=list(_findings(outcomes, comparison, moved)),
        charts=[(section, _slopes(section)) for section in moved],
        sections=comparison.shown(),
        aspects=_aspects(store, outcomes),
        verdicts=Counter(audit.verdict for _, audit in audited).most_common(),
        doubts=sorted(
            (each for each, audit in audited if audit.verdict != "confirmed"),
            key=lambda each: not each.suggestion,
        ),
        confirmed=[each for each, audit in audited if audit.verdict == "confirmed"],
        troubles=summary.troubles(outcomes),
        gallery=list(_gallery(store, moved)),
    )


def _findings(outcomes: Sequence[Outcome], comparison: Comparison, moved: Sequence[Section]) -> Iterator[str]:
    scored = [outcome for outcome in outcomes if outcome.is_scored]
    lines = [line for section in moved for line in section.lines if line.row.rank_new]
    yield f"{count(len(scored), 'result')} of {count(len({each.run for each in scored}), 'run')} have a current score."
    if lines:
        most = max(lines, key=lambda line: abs(line.row.delta or 0))
        yield (
            f"Rescoring moved {sum(line.is_significant for line in lines):,} of {len(lines):,} figures "
            f"by more than chance would. The largest change is {sentences.quoted(most, most.row.delta, '+')} points, "
            f"for {most.label} on {most.row.metric.rpartition('__')[2]}"
            + (f": {causes}." if (causes := sentences.causes(most.score)) else ".")
        )
    places: dict[str, list[str]] = defaultdict(list)
    for section in moved:
        for said in filter(None, (sentences.new_best(section), sentences.absent_leader(section))):
            places[said].append(section.metric.rpartition("__")[2])
    yield from (f"{some(where, 4)}: {said}" for said, where in places.items())
    if lines and not places:
        yield "Every best run is still the best."
    if comparison.caption:
        yield comparison.caption
    if swapped := len({line.outcome.identity for line in lines if line.row.reversal}):
        yield f"{count(swapped, 'result')} swapped order with another on some metric."
    if doubted := len(summary.suspects(outcomes)):
        yield f"{count(doubted, 'result')} suspect: the answers may be misread. See the audit before quoting them."
    for state, number in Counter(each.state for each in outcomes if not each.is_scored).items():
        yield f"{count(number, 'result')} {state}, and not ranked."
    yield from (f"{warning}." for warning in comparison.warnings if "without a score" not in warning)


def _slopes(section: Section) -> list[Slope]:
    """The leaders now and the leader before, on a scale of 0 (the top) to 200."""
    ranked = [line for line in section.lines if line.row.rank_new and line.ranked_old is not None]
    lines = ranked[:_SLOPES] + [line for line in ranked[_SLOPES:] if line.row.rank_old == 1][:1]
    values = [value for line in lines for value in (line.ranked_old or 0, line.ranked_new or 0)]
    high, span = max(values, default=0), (max(values, default=0) - min(values, default=0)) or 1
    slopes: list[Slope] = []
    for index, line in enumerate(lines):
        old_y, new_y = (200 * (high - (value or 0)) / span for value in (line.ranked_old, line.ranked_new))
        label_y = min(new_y, 200 - _LABEL_HEIGHT * (len(lines) - 1 - index))
        slopes.append(
            Slope(line, old_y, new_y, max(label_y, slopes[-1].label_y + _LABEL_HEIGHT) if slopes else label_y)
        )
    return slopes


def _aspects(store: Store, outcomes: Sequence[Outcome]) -> dict[str, list[tuple[str, float, float, int]]]:
    """For each benchmark and frame: each band's old and new accuracy, pooled over the results, and its examples."""
    groups = {each.score_id: f"{each.benchmark}, {each.frame}" for each in outcomes if each.is_scored and each.frame}
    totals: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0, 0.0]))
    for score in store.scores({key for key in groups if key}, "aspect"):
        total = totals[groups[score.score_id]][score.metric]
        total[:] = total[0] + (score.old or 0) * score.n, total[1] + (score.new or 0) * score.n, total[2] + score.n
    return {
        group: [(band, old / n, new / n, int(n)) for band in ASPECTS if band in bands for old, new, n in [bands[band]]]
        for group, bands in sorted(totals.items())
    }


def _gallery(store: Store, moved: Sequence[Section]) -> Iterator[tuple[str, Flip, str]]:
    """Flipped examples of the results that moved most."""
    lines = sorted(
        (line for section in moved for line in section.lines if line.row.rank_new),
        key=lambda line: -abs(line.row.delta or 0),
    )
    seen: set[tuple[str, str]] = set()
    for score_id, run in list({line.outcome.score_id: line.label for line in lines}.items())[: 4 * _GALLERY]:
        for flip in store.flips(score_id or ""):
            if len(seen) < _GALLERY and (flip.id, flip.answer) not in seen:
                seen.add((flip.id, flip.answer))
                image = None
                with contextlib.suppress(UsageError):  # it lies on a kind of storage that cannot be opened from here
                    image = locate(flip.image)
                yield run, flip, base64.b64encode(picture.encode(picture.draw(flip, image), "JPEG")).decode()
