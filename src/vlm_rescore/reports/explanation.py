"""`explain`: how each of a run's numbers came about."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from vlm_rescore.analysis import history
from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.selection import ResultScore, Selection, one_model, select_results, select_scores
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.reports import readings, sentences
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.text import figure, grid, headed, metric_heading, paragraphs, tally, with_detail
from vlm_rescore.storage.store.store import Store


def explain(store: Store, run: str, selection: Selection) -> str:
    everyone = store.latest().values()
    outcomes = select_results(one_model("RUN", run, everyone), selection)
    figures, changes, rows = select_scores(store, outcomes, Selection()), history.changes(store), StoredRows(store)
    parts = []
    for outcome in outcomes:
        own = [figure for figure in figures if figure.outcome == outcome and figure.score.headline]
        peers = {other.run for other in everyone if other.truth_id == outcome.truth_id}
        past = [change for change in changes if change.after.identity == outcome.identity]
        said = [*facts(outcome, own, sorted(peers)), *_counts(rows, outcome)]
        said += [("Warning", warning) for warning in outcome.warnings]
        said.append(("History", "; ".join(f"{change.after.time:%Y-%m-%d %H:%M} {change.why}" for change in past[-4:])))
        lines = [terminal(f"{outcome.run}: {outcome.title}")]
        if own:
            lines.append(_table(own))
        lines.append(headed(said))
        if outcome.suggestion:
            lines.append(f"To pin what the audit found:\n    {terminal(outcome.suggestion)}")
        parts.append("\n".join(lines))
    return paragraphs(*parts)


def facts(
    outcome: ResultOutcome, figures: Sequence[ResultScore], runs_on_its_truth: Sequence[str]
) -> list[tuple[str, str]]:
    """Where a result's figures come from, each fact under its heading."""
    peers = [run for run in runs_on_its_truth if run != outcome.run]
    return [*_standing(outcome), *_files(outcome, peers), *_reading(outcome, figures)]


def _table(figures: Sequence[ResultScore]) -> str:
    rows = []
    for _, score, in_image in figures:
        values = (score.published, score.old, score.new, in_image.new if in_image else None)
        quoted = (figure(value, score.fraction, size=score.new) for value in values)
        heading = metric_heading(score.metric, fraction=score.fraction)
        rows.append([heading, *quoted, f"{score.n:,}", score.split or "-"])
    return grid(["metric", "published", "old", "new", "image", "n", "split"], rows)


def _standing(outcome: ResultOutcome) -> Iterator[tuple[str, str]]:
    if problem := outcome.problem:
        yield outcome.state.capitalize(), f"{problem}. {problem.remedy}"
    if not outcome.is_scored and outcome.score_id:
        yield "State", f"{outcome.state}; the figures are those of its last scoring"
    if outcome.outdated:
        yield "Outdated", outcome.outdated
    if outcome.published_matches:
        yield "Published", f"matches {outcome.published_matches}"


def _files(outcome: ResultOutcome, peers: Sequence[str]) -> Iterator[tuple[str, str]]:
    names: dict[str, list[str]] = defaultdict(list)
    for file in outcome.inputs:
        if file.role != "metadata":
            names[file.role].append(file.name)
    if outcome.inputs:
        files = "; ".join(f"{role} {abbreviate(own, 2)}" for role, own in names.items())
        yield "Files", f"{files}. Source: {outcome.source}" if outcome.source else files
    truth = abbreviate([f"{file.file} ({file.sha256[:8]})" for file in outcome.files("metadata")], 2, 300)
    if outcome.truth_id:
        shared = with_detail(f"shared with {count(len(peers), 'other run')}", abbreviate(peers, 2))
        yield "Truth", f"{outcome.truth_id[:12]}, {shared}; from {truth or 'its file and the packaged splits'}"
    elif truth:
        yield "Truth", truth
    if outcome.signature:
        yield "Signature", outcome.signature


def _reading(outcome: ResultOutcome, figures: Sequence[ResultScore]) -> Iterator[tuple[str, str]]:
    if outcome.frame:
        decoding = with_detail(readings.decoding_of(outcome), outcome.pin)
        yield from readings.lines(decoding, outcome.reading) if outcome.reading else [("Decoding", decoding)]
    for disagreement in outcome.disagreements:
        yield "Its scores", f"differ from ours: {readings.cause_in_words(disagreement)}"
        yield from (("", example) for example in disagreement.examples)
    if outcome.audit:
        yield "Audit", f"{outcome.audit.verdict}: {outcome.audit.reason}"
    scores = [figure.score for figure in figures]
    moved_most = max(scores, key=lambda score: abs((score.new or 0) - (score.old or 0)), default=None)
    if moved_most and moved_most.by_frame is not None:
        yield "Change", f"{moved_most.metric}: {sentences.causes(moved_most) or 'none'}"


def _counts(rows: StoredRows, outcome: ResultOutcome) -> Iterator[tuple[str, str]]:
    table = rows.rows(outcome) if outcome.score_id else None
    if table is not None:
        statuses = sorted(Counter(table["status"]).items())
        reasons = Counter(table["reason"].drop_nulls()).most_common() if "reason" in table else []
        yield "Counts", with_detail(tally(statuses), tally(reasons))
