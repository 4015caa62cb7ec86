"""Render the terminal output of `audit`, `score`, `store history`, `run --try-one` and `demo`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from vlm_rescore.analysis.comparison import old_and_new
from vlm_rescore.analysis.history import BatchRow, ScoreChange
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.core.audit_records import LIMIT_FIELDS, Audit
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.commands import as_flags, store_command
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import Estimate, View
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.reports import comparison_tables
from vlm_rescore.reports.decoding_text import decoding_facts, describe_decoding
from vlm_rescore.reports.disagreements import describe_disagreement
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.refusals_and_warnings import group_by_refusal, with_audits
from vlm_rescore.reports.score import Score
from vlm_rescore.reports.sentences import change_cells
from vlm_rescore.reports.summary import actions, information
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.terminal import item_lines
from vlm_rescore.reports.text import (
    format_score,
    grid,
    headed,
    metric_heading,
    paragraphs,
    tally,
    without_empty_columns,
    wrapped,
)
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.store.store import Store

_MOST_ROWS, _MOST_DETAILS, _MOST_CANDIDATES = 40, 3, 5
_VERDICTS_BY_SEVERITY = ("suspect", "inconclusive", "confirmed")
_RESULT_KEYS = ("run", "result", "name", "root", "dataset", "source", "state")
_DECODING_KEYS = ("frame", "answers", "decided_by")
_AUDIT_KEYS = ("verdict", "reason", "best_frame", "best_answers", *(f"best_{name}" for name in LIMIT_FIELDS))


def audit_rows(outcomes: Sequence[ResultOutcome]) -> list[dict[str, object]]:
    """Return a row for each audited result, for the JSON output of `audit`.

    The decoding is null for a result that could not be scored. `readings` holds the audit's candidate decodings.
    """
    return [
        {key: getattr(outcome, key) for key in _RESULT_KEYS}
        | {key: None if outcome.problem else getattr(outcome, key) for key in _DECODING_KEYS}
        | {key: getattr(audit, key) for key in _AUDIT_KEYS}
        | {"suggestion": outcome.suggestion, "readings": audit.readings}
        for outcome, audit in with_audits(outcomes)
    ]


def audit_table(outcomes: Sequence[ResultOutcome], store: Location, *, everything: bool) -> str:
    """Return the output of `audit`: the refused, suspect and inconclusive results, and then a table.

    The table has the worst verdicts first. Unless `everything` is set, long lists are cut and a long table is left out.
    """
    audited = with_audits(outcomes)
    if not audited:
        return "None of the selected results has been audited. Only results of localization are."
    audited.sort(key=lambda pair: _VERDICTS_BY_SEVERITY.index(pair[1].verdict))
    refused = [(outcome, audit) for outcome, audit in audited if outcome.problem]
    scored = [(outcome, audit) for outcome, audit in audited if not outcome.problem]
    rows = [_audit_cells(outcome, audit) for outcome, audit in refused + scored]
    verdict_counts = Counter(verdict for _name, _decoding, verdict, _best_fit in rows)
    verdicts = f"{tally(verdict_counts.items())}."
    # The messages are those of a batch's summary, so the results are wrapped in a batch that has no id.
    context = Context(BatchResult(id="", dry_run=False, outcomes=tuple(outcomes), store=store))
    refusals = group_by_refusal(outcome for outcome, _ in refused)
    inconclusive = [outcome for outcome, audit in scored if audit.verdict == "inconclusive"]
    items = [
        *(actions.refusal_item(context, group) for group in refusals),
        *actions.suspect_items(context, outcomes),
        *information.inconclusive_items(context, inconclusive),
    ]
    parts = ["\n".join(item_lines(item, len(item.details) if everything else _MOST_DETAILS)) for item in items]
    if everything or len(rows) <= _MOST_ROWS:
        return paragraphs(*parts, grid(["run", "decoding", "verdict", "best fit"], rows), wrapped(verdicts))
    return paragraphs(*parts, wrapped(f"{verdicts} List them with --verdict or --run."))


def _audit_cells(outcome: ResultOutcome, audit: Audit) -> list[str]:
    """Return a result's name, its decoding, its verdict and the decoding that fits best, for the table of `audit`."""
    name = f"{outcome.run} ({outcome.name or outcome.dataset})"
    best_fit = f"{audit.best_frame}/{audit.best_answers}" if audit.best_frame else "-"
    if outcome.problem:
        return [name, outcome.state, "not scored", best_fit]
    return [name, f"{outcome.frame}/{outcome.answers}", audit.verdict, best_fit]


def single_score(score: Score) -> str:
    """Return the output of `score`.

    A suspect verdict comes first. If most answers gave no prediction, the tables are left out, since their scores would
    say little about the model.
    """
    counts, audit = wrapped(_describe_counts(score)), score.audit
    if audit is None:
        return paragraphs(_score_table("metric", "official", score), counts)
    decoding, verdict = _describe_decoding(score), _describe_verdict(audit)
    if audit.read_share is not None and audit.read_share < 0.5:
        main = score.estimates[0]
        value = format_score(main.new, main.fraction)
        only_score = f"With this decoding, {main.metric} is {value}%, which says little about the model."
        return paragraphs(verdict, wrapped(only_score), decoding, counts)
    tables = [_score_table("metric", "official", score)]
    if score.image_space:
        tables.append(_score_table("in image space", "image", score))
    candidates = _candidate_table(audit, with_iou=bool(score.image_space))
    if audit.verdict == "suspect":
        return paragraphs(verdict, *tables, decoding, counts, candidates)
    return paragraphs(*tables, decoding, counts, candidates, verdict)


def _describe_decoding(score: Score) -> str:
    """Return how the answers were decoded, and why the file's per-row scores differ from ours."""
    assert score.localization and score.reading
    frame = str(score.localization.decision.decoding.frame)
    facts = decoding_facts(describe_decoding(frame, score.answers, score.reading, score.decided_by), score.reading)
    if score.disagreements:
        causes = "; ".join(map(describe_disagreement, score.disagreements))
        facts.append(("Disagreement", f"the file's per-row scores differ from ours: {causes}"))
    return headed(facts)


def _candidate_table(audit: Audit, *, with_iou: bool) -> str:
    """Return a table of the candidate decodings that fit best, with the scores that each would give."""
    table = [["candidate decoding", "accuracy", "mean IoU"]]
    for candidate in audit.readings[:_MOST_CANDIDATES]:
        scores = [format_score(value, fraction=True) for value in (candidate.accuracy, candidate.mean_iou)]
        table.append([f"{candidate.frame}/{candidate.answers}", *scores])
    headers, *rows = table if with_iou else [row[:2] for row in table]
    return grid(headers, rows)


def _describe_counts(score: Score) -> str:
    """Return how many examples have each status, why answers are invalid, and how the others were written."""
    text = f"Examples: {tally(score.counts().items())}"
    if reasons := score.invalid_reasons():
        text += f". Why answers are invalid: {tally(reasons.items())}"
    if score.localization:
        predictions = score.localization.predictions
        if predictions.syntaxes:
            text += f". Answer formats: {tally(predictions.syntaxes.items())}"
        if predictions.trimmed:
            text += f". Predictions trimmed to the frame: {predictions.trimmed:,}"
        if several := score.localization.several_boxes:
            text += f". Answers with several boxes, of which only the first was scored: {several:,}"
    return f"{text}."


def _describe_verdict(audit: Audit) -> str:
    """Return the audit's verdict and its reason and, for a suspect result, the flags that it suggests."""
    verdict = wrapped(f"Audit: {audit.verdict}: {audit.reason}.")
    if audit.verdict == "suspect" and audit.best:
        return f"{verdict}\nTo score it with that decoding, use: {as_flags(audit.best)}"
    return verdict


def _score_table(title: str, view: View, score: Score) -> str:
    """Return a table of the official or the image-space scores, as `view` says. `title` heads the first column."""

    def cells(estimate: Estimate) -> dict[str, str]:
        formatted = partial(format_score, fraction=estimate.fraction, size=estimate.new)
        return {
            title: metric_heading(estimate.metric, fraction=estimate.fraction),
            "published": formatted(score.published.get(estimate.metric) if view == "official" else None),
            # The old score is shown only if the examples were also graded under the old protocol.
            "old": formatted(None if estimate.gained is None else estimate.old),
            "value": formatted(estimate.new),
            "std. error": formatted(estimate.se),
            "n": f"{estimate.n:,}",
        }

    headers, *rows = without_empty_columns([cells(estimate) for estimate in score.estimates if estimate.view == view])
    return grid(headers, rows)


def batch_scores(batch: BatchResult) -> str:
    """Return the table of a batch's old and new scores. It has no ranks: the summary ranks against the whole store."""
    scored = [outcome for outcome in batch.outcomes if outcome.is_scored]
    if not scored or not batch.store:
        return ""
    compared = old_and_new(Store(batch.store), scored, Selection())
    for section in compared.sections:
        for line in section.lines:
            line.row.rank_old = line.row.rank_new = None
    return comparison_tables.as_terminal(compared, top=0)


def next_steps(batch: BatchResult, curve: object) -> str:
    """Return the last lines of the demo: commands to try, and the paths of its report and its training curve."""
    commands = (("table",), ("explain", "simulated-grpo/base"), ("pin", "--accept", "--dry-run"))
    lines = ["Then try:", *(f"  {store_command(batch.store, *words)}" for words in commands), ""]
    return "\n".join(map(terminal, [*lines, f"Open the report: {batch.report}", f"See a training curve: {curve}"]))


def batch_history(rows: Sequence[BatchRow]) -> str:
    """Return a line for each batch, with what it changed."""
    lines = []
    for row in rows:
        kinds = {"added": row.added, "rescored": row.rescored, "stopped": row.stopped, "vanished": row.vanished}
        changes = tally((kind, number) for kind, number in kinds.items() if number)
        parts = [count(row.results, "result"), f"{changes}: {abbreviate(row.runs)}" if changes else "no change"]
        if not row.finished:
            parts.append("not finished")
        parts += [f"failed: {cause}" for cause in row.problems]
        lines.append(terminal(f"{row.batch}  {'; '.join(parts)}"))
    return "\n".join(lines) or "No batch has run yet."


def run_history(score_changes: Sequence[ScoreChange]) -> str:
    """Return a table for each of a run's results, with each change of its scores."""
    by_result: dict[str, list[list[str]]] = defaultdict(list)
    for score_change in score_changes:
        outcome = score_change.change.after
        by_result[outcome.title].append([f"{outcome.batch} {score_change.metric}", *change_cells(score_change)])
    headers = ["batch", "was", "now", "change", "why"]
    return paragraphs(*(f"{terminal(title)}\n{grid(headers, body)}" for title, body in by_result.items()))
