"""`audit`, `score`, `store history` and the scores of `run --try-one`, as text for a terminal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from vlm_rescore.analysis.comparison import old_and_new
from vlm_rescore.analysis.history import BatchRow, Move
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.core.audit_records import Audit
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.commands import as_flags, store_command
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.scores import Estimate, View
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.reports import attention, comparison_tables, readings
from vlm_rescore.reports.escaping import terminal
from vlm_rescore.reports.score import Score
from vlm_rescore.reports.sentences import move_cells
from vlm_rescore.reports.summary import actions, remarks
from vlm_rescore.reports.summary.context import Context
from vlm_rescore.reports.summary.terminal import item_lines
from vlm_rescore.reports.text import (
    figure,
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

_MOST_ROWS, _MOST_DETAILS = 40, 3


def audit_rows(outcomes: Sequence[ResultOutcome]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for outcome, audit in attention.audited(outcomes):
        in_use = {key: None if outcome.problem else getattr(outcome, key) for key in ("frame", "answers", "decided_by")}
        verdict: tuple[str, ...] = (
            "verdict",
            "reason",
            "best_frame",
            "best_answers",
            "best_min_pixels",
            "best_max_pixels",
        )
        verdict += ("best_longest_side", "best_screen", "best_scale_factor")
        rows.append(
            {key: getattr(outcome, key) for key in ("run", "result", "name", "root", "dataset", "source", "state")}
            | in_use
            | {key: getattr(audit, key) for key in verdict}
            | {"suggestion": outcome.suggestion, "readings": audit.readings}
        )
    return rows


def audit_table(outcomes: Sequence[ResultOutcome], store: Location, *, everything: bool) -> str:
    """Trouble first."""
    audited = attention.audited(outcomes)
    if not audited:
        return "No such result has been audited. The audit is of boxes and points."
    audited.sort(key=lambda pair: ("suspect", "inconclusive", "confirmed").index(pair[1].verdict))
    frameless = [(outcome, audit) for outcome, audit in audited if outcome.problem]
    framed = [(outcome, audit) for outcome, audit in audited if not outcome.problem]
    rows = [
        [
            f"{outcome.run} ({outcome.name or outcome.dataset})",
            outcome.state if outcome.problem else f"{outcome.frame}/{outcome.answers}",
            "no frame" if outcome.problem else audit.verdict,
            f"{audit.best_frame}/{audit.best_answers}" if audit.best_frame else "-",
        ]
        for outcome, audit in frameless + framed
    ]
    verdicts = f"{tally(Counter(verdict for _, _, verdict, _ in rows).items())}."
    context = Context(BatchResult(id="", dry_run=False, outcomes=tuple(outcomes), store=store))
    items = [
        *(actions.trouble_item(context, own) for own in attention.troubles(one for one, _ in frameless)[::-1]),
        *actions.suspect_items(context, outcomes),
        *remarks.inconclusive_items(context, [one for one, audit in framed if audit.verdict == "inconclusive"]),
    ]
    parts = ["\n".join(item_lines(item, len(item.details) if everything else _MOST_DETAILS)) for item in items]
    if everything or len(rows) <= _MOST_ROWS:
        return paragraphs(*parts, grid(["run", "in use", "verdict", "best"], rows), wrapped(verdicts))
    return paragraphs(*parts, wrapped(f"{verdicts} List them with --verdict or --run."))


def single_score(score: Score) -> str:
    """Where little was read, the diagnosis comes first, and the figures are only named."""
    examples, audit = wrapped(_counts(score)), score.audit
    if audit is None:
        return paragraphs(_figures("metric", "official", score), examples)
    how = _how_it_was_read(score)
    if audit.read_share is not None and audit.read_share < 0.5:
        lead = score.estimates[0]
        as_read = f"As read now, {lead.metric} is {figure(lead.new, lead.fraction)}%, which says little of the model."
        return paragraphs(audit_verdict(audit), wrapped(as_read), how, examples)
    tables = [_figures("metric", "official", score)]
    if score.image_space:
        tables.append(_figures("in image space", "image", score))
    rivals = alternative_decodings(audit, with_iou=bool(score.image_space))
    if audit.verdict == "suspect":
        return paragraphs(audit_verdict(audit), *tables, how, examples, rivals)
    return paragraphs(*tables, how, examples, rivals, audit_verdict(audit))


def _how_it_was_read(score: Score) -> str:
    assert score.grounded and score.reading
    decision = score.grounded.decision
    said = readings.lines(
        readings.decoding_in_words(str(decision.decoding.frame), score.answers, score.reading, score.decided_by),
        score.reading,
    )
    if score.disagreements:
        said.append(("Its scores", f"differ from ours: {'; '.join(map(readings.cause_in_words, score.disagreements))}"))
    return headed(said)


def alternative_decodings(audit: Audit, *, with_iou: bool, most: int = 5) -> str:
    table = [["reading", "accuracy", "mean IoU"]]
    for evidence in audit.readings[:most]:
        table.append(
            [f"{evidence.frame}/{evidence.answers}", figure(evidence.accuracy, True), figure(evidence.mean_iou, True)]
        )
    headers, *rows = table if with_iou else [row[:2] for row in table]
    return grid(headers, rows)


def _counts(score: Score) -> str:
    said = f"Examples: {tally(score.counts().items())}"
    if reasons := score.invalid_reasons():
        said += f". Invalid: {tally(reasons.items())}"
    if score.grounded:
        predictions = score.grounded.predictions
        if predictions.syntaxes:
            said += f". Read: {tally(predictions.syntaxes.items())}"
        if predictions.trimmed:
            said += f", of which {predictions.trimmed:,} trimmed"
        if several := score.grounded.several_boxes:
            said += f". With several boxes, graded by the first: {several:,}"
    return f"{said}."


def audit_verdict(audit: Audit) -> str:
    advice = f"\nTo score it so: {as_flags(audit.best)}" if audit.verdict == "suspect" and audit.best else ""
    return wrapped(f"Audit: {audit.verdict}: {audit.reason}.") + advice


def _figures(title: str, view: View, score: Score) -> str:
    def cells(estimate: Estimate) -> dict[str, str]:
        quoted = partial(figure, fraction=estimate.fraction, size=estimate.new)
        return {
            title: metric_heading(estimate.metric, fraction=estimate.fraction),
            "published": quoted(score.published.get(estimate.metric) if view == "official" else None),
            "old": quoted(None if estimate.gained is None else estimate.old),
            "value": quoted(estimate.new),
            "std. error": quoted(estimate.se),
            "n": f"{estimate.n:,}",
        }

    headers, *rows = without_empty_columns([cells(estimate) for estimate in score.estimates if estimate.view == view])
    return grid(headers, rows)


def scores_of(batch: BatchResult) -> str:
    """Return the table of a batch's old and new scores. It has no ranks: the summary ranks against the whole store."""
    scored = [outcome for outcome in batch.outcomes if outcome.is_scored]
    if not scored or not batch.store:
        return ""
    compared = old_and_new(Store(batch.store), scored, Selection())
    for section in compared.sections:
        for line in section.lines:
            line.row.rank_old = line.row.rank_new = None
    return comparison_tables.as_terminal(compared, 0)


def next_steps(batch: BatchResult, curve: object) -> str:
    """Return how the demo ends."""
    commands = (("table",), ("explain", "simulated-grpo/base"), ("pin", "--accept", "--dry-run"))
    lines = ["Then try:", *(f"  {store_command(batch.store, *words)}" for words in commands), ""]
    return "\n".join(map(terminal, [*lines, f"Open the report: {batch.report}", f"and a training curve: {curve}"]))


def batch_history(rows: Sequence[BatchRow]) -> str:
    lines = []
    for row in rows:
        kinds = {"added": row.added, "rescored": row.rescored, "stopped": row.stopped, "vanished": row.vanished}
        changes = tally((kind, number) for kind, number in kinds.items() if number)
        said = [count(row.results, "result"), f"{changes}: {abbreviate(row.runs)}" if changes else "no change"]
        if not row.finished:
            said.append("not finished")
        said += [f"failed: {cause}" for cause in row.problems]
        lines.append(terminal(f"{row.batch}  {'; '.join(said)}"))
    return "\n".join(lines) or "No batch has run yet."


def run_history(moves: Sequence[Move]) -> str:
    by_result: dict[str, list[list[str]]] = defaultdict(list)
    for move in moves:
        outcome = move.change.after
        by_result[outcome.title].append([f"{outcome.batch} {move.metric}", *move_cells(move)])
    headers = ["batch", "was", "now", "change", "why"]
    return paragraphs(*(f"{terminal(title)}\n{grid(headers, body)}" for title, body in by_result.items()))
