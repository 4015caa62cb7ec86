"""Render the output of `explain`: how each of a run's scores came about."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from vlm_rescore.analysis import history
from vlm_rescore.analysis.pairing import StoredRows
from vlm_rescore.analysis.selection import ResultScore, Selection, match_one_model, select_results, select_scores
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.reports.decoding_text import decoding_facts, describe_decoding_of
from vlm_rescore.reports.disagreements import describe_disagreement
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.sentences import parts_of_change
from vlm_rescore.reports.text import format_score, grid, headed, metric_heading, paragraphs, tally, with_detail
from vlm_rescore.storage.store.store import Store

_MOST_CHANGES = 4
_PROTOCOLS = {
    "old": "the old protocol",
    "new": "the new protocol",
    "clamped": "the original scripts, which clamp the ground truth to the crop",
    "neither": "neither the old protocol nor the new one",
}
Fact = tuple[str, str]
"""A heading and its text."""


def explain(store: Store, run: str, selection: Selection) -> str:
    """Return the main scores of each of a run's results, with the facts behind them and its recent changes.

    If the audit suggests a decoding, the text ends with the command that pins it, which saves it for later scoring.
    """
    all_outcomes = store.latest().values()
    outcomes = select_results(match_one_model("RUN", run, all_outcomes), selection)
    scores = select_scores(store, outcomes, Selection())
    changes, rows = history.changes(store), StoredRows(store)
    parts = []
    for outcome in outcomes:
        main_scores = [scored for scored in scores if scored.outcome == outcome and scored.score.headline]
        runs_with_same_truth = {other.run for other in all_outcomes if other.truth_id == outcome.truth_id}
        recent = [change for change in changes if change.after.identity == outcome.identity][-_MOST_CHANGES:]
        all_facts = [
            *facts(outcome, main_scores, sorted(runs_with_same_truth)),
            *_row_counts(rows, outcome),
            *(("Warning", warning) for warning in outcome.warnings),
            ("History", "; ".join(f"{change.after.time:%Y-%m-%d %H:%M} {change.why}" for change in recent)),
        ]
        lines = [terminal(f"{outcome.run}: {outcome.title}")]
        if main_scores:
            lines.append(_score_table(main_scores))
        lines.append(headed(all_facts))
        if outcome.suggestion:
            lines.append(f"To pin what the audit found:\n    {terminal(outcome.suggestion)}")
        parts.append("\n".join(lines))
    return paragraphs(*parts)


def facts(outcome: ResultOutcome, scores: Sequence[ResultScore], runs_with_same_truth: Sequence[str]) -> list[Fact]:
    """Return where a result's scores come from: its state, its files and its decoding."""
    peers = [run for run in runs_with_same_truth if run != outcome.run]
    return [*_state_facts(outcome), *_file_facts(outcome, peers), *_decoding_and_audit_facts(outcome, scores)]


def _score_table(scores: Sequence[ResultScore]) -> str:
    """Return a table with the reported, old, new and image-space score of each metric."""
    rows = []
    for _, score, in_image in scores:
        values = (score.published, score.old, score.new, in_image.new if in_image else None)
        cells = (format_score(value, score.fraction, size=score.new) for value in values)
        heading = metric_heading(score.metric, fraction=score.fraction)
        rows.append([heading, *cells, f"{score.n:,}", score.split or "-"])
    return grid(["metric", "published", "old", "new", "image", "n", "split"], rows)


def _state_facts(outcome: ResultOutcome) -> Iterator[Fact]:
    """Yield why a result has no current score, if so, and which protocol its reported scores match."""
    if problem := outcome.problem:
        yield outcome.state.capitalize(), f"{problem}. {problem.remedy}"
    if not outcome.is_scored and outcome.score_id:
        yield "State", f"{outcome.state}; the scores are from the last time that it was scored"
    if outcome.outdated:
        yield "Outdated", outcome.outdated
    if outcome.published_matches:
        yield "Reported", f"the reported scores match {_PROTOCOLS[outcome.published_matches]}"


def _file_facts(outcome: ResultOutcome, peers: Sequence[str]) -> Iterator[Fact]:
    """Yield a result's files, its ground truth and its signature. `peers` are the other runs with that ground truth."""
    names_by_role: dict[str, list[str]] = defaultdict(list)
    for file in outcome.inputs:
        if file.role != "metadata":  # The metadata files hold the ground truth, which gets a line of its own.
            names_by_role[file.role].append(file.name)
    if outcome.inputs:
        files = "; ".join(f"{role} {abbreviate(names, most=2)}" for role, names in names_by_role.items())
        yield "Files", f"{files}. Source: {outcome.source}" if outcome.source else files
    truth_files = [f"{file.file} ({file.sha256[:8]})" for file in outcome.files("metadata")]
    truth = abbreviate(truth_files, most=2, longest=300)
    if outcome.truth_id:
        source = truth or "the result's file and the standard splits"
        description = f"from {source}; id {outcome.truth_id[:12]}"
        if peers:
            description += with_detail(f", shared with {count(len(peers), 'other run')}", abbreviate(peers, most=2))
        yield "Ground truth", description
    elif truth:
        yield "Ground truth", f"from {truth}"
    if outcome.signature:
        yield "Signature", outcome.signature


def _decoding_and_audit_facts(outcome: ResultOutcome, scores: Sequence[ResultScore]) -> Iterator[Fact]:
    """Yield the decoding, the disagreements with the file, the audit, and the causes of the largest change."""
    if outcome.frame:
        decoding = with_detail(describe_decoding_of(outcome), outcome.pin)
        if outcome.reading:
            yield from decoding_facts(decoding, outcome.reading)
        else:
            yield "Decoding", decoding
    for disagreement in outcome.disagreements:
        yield "Disagreement", f"the file's per-row scores differ from ours: {describe_disagreement(disagreement)}"
        yield from (("", example) for example in disagreement.examples)
    if outcome.audit:
        yield "Audit", f"{outcome.audit.verdict}: {outcome.audit.reason}"
    metrics = [scored.score for scored in scores]
    moved_most = max(metrics, key=lambda score: abs((score.new or 0) - (score.old or 0)), default=None)
    # `by_frame` is set only if the change has been split into its causes, of which the model's frame is one.
    if moved_most and moved_most.by_frame is not None:
        yield "Change", f"{moved_most.metric}: {parts_of_change(moved_most) or 'none'}"


def _row_counts(rows: StoredRows, outcome: ResultOutcome) -> Iterator[Fact]:
    """Yield the number of rows with each status and each reason for being invalid, if the store has the rows."""
    table = rows.rows(outcome) if outcome.score_id else None
    if table is not None:
        statuses = sorted(Counter(table["status"]).items())
        reasons = Counter(table["reason"].drop_nulls()).most_common() if "reason" in table else []
        yield "Counts", with_detail(tally(statuses), tally(reasons))
